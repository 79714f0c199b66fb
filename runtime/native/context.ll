; What generated code is given, and what the code for threads and for MPI ranks both use.
; thread_pool.py mirrors these structures.

; Where threads wait for a counter: they spin at first, and then sleep on the condition.
%Gate = type {
  i64,        ; 0 threads asleep
  i64,        ; 1 times to yield the CPU before sleeping
  [16 x i64], ; 2 pthread mutex
  [16 x i64]  ; 3 pthread condition
}

%Context = type {
  i64,       ; 0 rank, within the mesh of the function that is running
  ptr,       ; 1 arena
  ptr,       ; 2 addresses of the inputs and outputs
  ptr,       ; 3 values of the symbols
  i64,       ; 4 threads of this rank
  ptr,       ; 5 their pool
  ptr,       ; 6 the abort flag of all ranks, which holds the first failing status and its detail
  ptr,       ; 7 the contexts of all ranks, as an array
  i64,       ; 8 their number
  ptr,       ; 9 signals received, per peer
  ptr,       ; 10 signals waited for, per peer
  [3 x ptr], ; 11 input, output and scratch of the collective in progress
  ptr,       ; 12 the entry point
  %Gate,     ; 13 where this rank waits for signals
  i64,       ; 14 its position among all ranks
  ptr,       ; 15 the position of each rank of the running function's mesh, or null if it is all
  ptr,       ; 16 for each peer, the bytes that this rank has read from it and written to it
  ptr,       ; 17 for an MPI rank, the %World of mpi/ranks.ll
  ptr        ; 18 the %Watch of interrupts.ll, or null if the call cannot be interrupted
}

declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare ptr @PyLong_AsVoidPtr(ptr)
declare ptr @PyLong_FromSsize_t(i64)
declare ptr @PyTuple_GetItem(ptr, i64)
declare void @Py_DecRef(ptr)
declare i32 @clock_gettime(i32, ptr)
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @pthread_self()
declare i32 @sched_yield()

define internal ptr @watch_of(ptr %context) {
  %address = getelementptr %Context, ptr %context, i32 0, i32 18
  %watch = load ptr, ptr %address
  ret ptr %watch
}

; From a rank of the running function's mesh to its position among all.
define internal i64 @position(ptr %context, i64 %rank) {
entry:
  %members.address = getelementptr %Context, ptr %context, i32 0, i32 15
  %members = load ptr, ptr %members.address
  %all = icmp eq ptr %members, null
  br i1 %all, label %same, label %listed
same:
  ret i64 %rank
listed:
  %address = getelementptr i64, ptr %members, i64 %rank
  %position = load i64, ptr %address
  ret i64 %position
}

; In nanoseconds.
define internal i64 @now(i32 %clock) {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 %clock, ptr %time)
  %fraction.address = getelementptr i64, ptr %time, i64 1
  %seconds = load i64, ptr %time
  %fraction = load i64, ptr %fraction.address
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  ret i64 %now
}

; What follows the header of a Python object.
define internal ptr @body(ptr %object) alwaysinline {
  %size = load i64, ptr @mw_python
  %body = getelementptr i8, ptr %object, i64 %size
  ret ptr %body
}

; A function's `self` is a tuple: the address of its table, and then what must stay alive.
define internal ptr @table_of(ptr %self) alwaysinline {
  %number = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %table = call ptr @PyLong_AsVoidPtr(ptr %number)
  ret ptr %table
}

