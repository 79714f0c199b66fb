; What generated code calls to move data between hosts.
;
; MPI's handles are integers in one library and pointers in another. Each is passed as a word,
; which the 64-bit calling conventions read rightly as either.

; The length of the table of requests, as in links.py.
@most_requests = internal constant i64 4096

declare i32 @MPI_Isend(ptr, i32, i64, i32, i32, i64, ptr)
declare i32 @MPI_Irecv(ptr, i32, i64, i32, i32, i64, ptr)
declare i32 @MPI_Iallreduce(ptr, ptr, i32, i64, i64, i64, ptr)
declare i32 @MPI_Ireduce_scatter_block(ptr, ptr, i32, i64, i64, i64, ptr)
declare i32 @MPI_Iallgather(ptr, i32, i64, ptr, i32, i64, i64, ptr)
declare i32 @MPI_Ialltoall(ptr, i32, i64, ptr, i32, i64, i64, ptr)

define i32 @mw_mpi_complete(ptr %context) {
entry:
  %world = call ptr @world_of(ptr %context)
  %started = call i64 @word(ptr %world, i64 18)
  %finished = getelementptr i64, ptr %world, i64 19
  %status = call i32 @await(ptr %world, ptr %finished, i64 %started)
  call void @set(ptr %world, i64 18, i64 0)
  call void @set(ptr %world, i64 19, i64 0)
  ret i32 %status
}

define internal ptr @new_request(ptr %world) {
  %requests = call ptr @pointer(ptr %world, i64 20)
  %started = call i64 @count_up(ptr %world, i64 18)
  %number = sub i64 %started, 1
  %request = getelementptr i64, ptr %requests, i64 %number
  ret ptr %request
}

; MPI counts in 32 bits, so a long message goes as several. An empty one goes too, as a signal.
define internal i32 @start(ptr %context, ptr %function, i64 %rank, ptr %data, i64 %bytes) {
entry:
  %world = call ptr @world_of(ptr %context)
  %device.wide = call i64 @device(ptr %context, i64 %rank)
  %device = trunc i64 %device.wide to i32
  %comm = call i64 @word(ptr %world, i64 17)
  %longest = call i64 @word(ptr %world, i64 21)
  %types = call ptr @pointer(ptr %world, i64 23)
  %byte = call i64 @word(ptr %types, i64 0)
  %most = load i64, ptr @most_requests
  br label %piece
piece:
  %offset = phi i64 [ 0, %entry ], [ %end, %send ]
  %started = call i64 @word(ptr %world, i64 18)
  %full = icmp sge i64 %started, %most
  br i1 %full, label %drain, label %send
drain:
  %status = call i32 @mw_mpi_complete(ptr %context)
  %drained = icmp eq i32 %status, 0
  br i1 %drained, label %send, label %failed
send:
  %left = sub i64 %bytes, %offset
  %size = call i64 @llvm.smin.i64(i64 %left, i64 %longest)
  %count = trunc i64 %size to i32
  %address = getelementptr i8, ptr %data, i64 %offset
  %request = call ptr @new_request(ptr %world)
  call i32 %function(ptr %address, i32 %count, i64 %byte, i32 %device, i32 0, i64 %comm, ptr %request)
  %end = add i64 %offset, %size
  %more = icmp slt i64 %end, %bytes
  br i1 %more, label %piece, label %done
done:
  ret i32 0
failed:
  ret i32 %status
}

define i32 @mw_mpi_send(ptr %context, i64 %rank, ptr %data, i64 %bytes) {
  %status = call i32 @start(ptr %context, ptr @MPI_Isend, i64 %rank, ptr %data, i64 %bytes)
  ret i32 %status
}

define i32 @mw_mpi_receive(ptr %context, i64 %rank, ptr %data, i64 %bytes) {
  %status = call i32 @start(ptr %context, ptr @MPI_Irecv, i64 %rank, ptr %data, i64 %bytes)
  ret i32 %status
}

; The kinds and the types are those of abi.py.
define i32 @mw_mpi_collective(ptr %context, i64 %kind, i64 %group, i64 %which, i64 %elements, ptr %input, ptr %output) {
entry:
  %world = call ptr @world_of(ptr %context)
  %comms = call ptr @pointer(ptr %world, i64 8)
  %types = call ptr @pointer(ptr %world, i64 23)
  %comm = call i64 @word(ptr %comms, i64 %group)
  %type = call i64 @word(ptr %types, i64 %which)
  %count = trunc i64 %elements to i32
  %request = call ptr @new_request(ptr %world)
  %is_second = trunc i64 %kind to i1
  %sums = icmp ult i64 %kind, 2
  br i1 %sums, label %reduce, label %move
reduce:
  %sum = call i64 @word(ptr %world, i64 22)
  %reducer = select i1 %is_second, ptr @MPI_Ireduce_scatter_block, ptr @MPI_Iallreduce
  call i32 %reducer(ptr %input, ptr %output, i32 %count, i64 %type, i64 %sum, i64 %comm, ptr %request)
  br label %done
move:
  %mover = select i1 %is_second, ptr @MPI_Ialltoall, ptr @MPI_Iallgather
  call i32 %mover(ptr %input, i32 %count, i64 %type, ptr %output, i32 %count, i64 %type, i64 %comm, ptr %request)
  br label %done
done:
  %status = call i32 @mw_mpi_complete(ptr %context)
  ret i32 %status
}
