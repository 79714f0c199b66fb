; Takes a call from Python into generated code, once the ranks agree on it.

%Job = type {
  ptr, ; 0 the world
  ptr, ; 1 the entry point, or null for only agreeing
  i64, ; 2 the digest
  ptr, ; 3 values of the symbols
  i64, ; 4 this rank's position
  ptr, ; 5 the communicator's rank of each position
  ptr, ; 6 communicators
  ptr  ; 7 a %Quick, or null
}

; For a collective on two arrays, which touches no peer and no result before its first wait.
%Quick = type {
  [2 x ptr], ; 0 their layouts
  [2 x i64], ; 1 their bytes
  i64        ; 2 nonzero if they may be the same array
}

@mw_python = external global i64

declare i1 @mw_is_array(ptr, ptr)
declare void @mw_note_step(ptr, ptr)
declare ptr @mw_leave_python(ptr)
declare i1 @mw_return_to_python(ptr, ptr)

; An entry point that leaves all to MPI. Its symbols are the kind, a part's bytes and a step's name.
define i32 @mw_by_mpi(ptr %context) {
entry:
  %world = call ptr @world_of(ptr %context)
  %verdict = call i32 @settle(ptr %world)
  %agreed = icmp eq i32 %verdict, 0
  br i1 %agreed, label %run, label %refuse
run:
  %buffers = call ptr @pointer(ptr %context, i64 2)
  %symbols = call ptr @pointer(ptr %context, i64 3)
  %input = call ptr @pointer(ptr %buffers, i64 0)
  %output = call ptr @pointer(ptr %buffers, i64 1)
  %kind = call i64 @word(ptr %symbols, i64 0)
  %bytes = call i64 @word(ptr %symbols, i64 1)
  %name = call ptr @pointer(ptr %symbols, i64 2)
  call void @mw_note_step(ptr %context, ptr %name)
  %status = call i32 @mw_mpi_collective(ptr %context, i64 %kind, i64 0, i64 0, i64 %bytes, ptr %input, ptr %output)
  call void @mw_note_step(ptr %context, ptr null)
  ret i32 %status
refuse:
  ret i32 %verdict
}

; Gives the world to the calling thread, if it is free.
define i32 @mw_claim(ptr %world) {
  %holder = getelementptr i64, ptr %world, i64 9
  %thread = call i64 @pthread_self()
  %attempt = cmpxchg ptr %holder, i64 0, i64 %thread acquire monotonic
  %won = extractvalue { i64, i1 } %attempt, 1
  %answer = zext i1 %won to i32
  ret i32 %answer
}

define internal i1 @suits(ptr %quick, ptr %arrays) {
entry:
  %input = call ptr @pointer(ptr %arrays, i64 0)
  %input.layout = call ptr @pointer(ptr %quick, i64 0)
  %input.fits = call i1 @mw_is_array(ptr %input, ptr %input.layout)
  %output = call ptr @pointer(ptr %arrays, i64 1)
  %output.layout = call ptr @pointer(ptr %quick, i64 1)
  %output.fits = call i1 @mw_is_array(ptr %output, ptr %output.layout)
  %fit = and i1 %input.fits, %output.fits
  br i1 %fit, label %compare, label %no
compare:
  %input.start = call i64 @data_of(ptr %input)
  %output.start = call i64 @data_of(ptr %output)
  %input.bytes = call i64 @word(ptr %quick, i64 2)
  %output.bytes = call i64 @word(ptr %quick, i64 3)
  %input.end = add i64 %input.start, %input.bytes
  %output.end = add i64 %output.start, %output.bytes
  %below = icmp ule i64 %input.end, %output.start
  %above = icmp ule i64 %output.end, %input.start
  %apart = or i1 %below, %above
  %flag = call i64 @word(ptr %quick, i64 4)
  %may = icmp ne i64 %flag, 0
  %same = icmp eq i64 %input.start, %output.start
  %in_place = and i1 %may, %same
  %suits = or i1 %apart, %in_place
  ret i1 %suits
no:
  ret i1 false
}

define internal i64 @data_of(ptr %array) {
  %address = call ptr @body(ptr %array)
  %data = load i64, ptr %address
  ret i64 %data
}

define internal i32 @run(ptr %job, ptr %buffers) {
entry:
  %world = call ptr @pointer(ptr %job, i64 0)
  %function = call ptr @pointer(ptr %job, i64 1)
  %stated = call i64 @word(ptr %job, i64 2)
  %symbols = call i64 @word(ptr %job, i64 3)
  %position = call i64 @word(ptr %job, i64 4)
  %devices = call i64 @word(ptr %job, i64 5)
  %comms = call i64 @word(ptr %job, i64 6)
  %quick = call ptr @pointer(ptr %job, i64 7)
  %thread = call i64 @word(ptr %world, i64 11)
  %digest = xor i64 %stated, %thread
  call void @announce(ptr %world, i64 %digest)
  %context = call ptr @pointer(ptr %world, i64 24)
  %buffers.address = getelementptr %Context, ptr %context, i32 0, i32 2
  %position.address = getelementptr %Context, ptr %context, i32 0, i32 14
  store ptr %buffers, ptr %buffers.address
  store i64 %position, ptr %position.address
  call void @set(ptr %context, i64 0, i64 %position)
  call void @set(ptr %context, i64 3, i64 %symbols)
  call void @set(ptr %world, i64 7, i64 %devices)
  call void @set(ptr %world, i64 8, i64 %comms)
  %is_quick = icmp ne ptr %quick, null
  br i1 %is_quick, label %enter, label %agree
agree:
  %verdict = call i32 @settle(ptr %world)
  %agreed = icmp eq i32 %verdict, 0
  %exists = icmp ne ptr %function, null
  %runs = and i1 %agreed, %exists
  br i1 %runs, label %enter, label %done
enter:
  %status = call i32 %function(ptr %context)
  %ran = icmp eq i32 %status, 0
  br i1 %ran, label %close, label %done
close:
  %late = call i32 @settle(ptr %world)
  br label %done
done:
  %outcome = phi i32 [ %verdict, %agree ], [ %status, %enter ], [ %late, %close ]
  ret i32 %outcome
}

; A Python function of arrays, which gives a status. The calling thread must have the world, unless
; the job is quick. That gives -4 if the world is taken or the arrays do not suit it, and after any
; other status but zero the thread keeps the world.
define ptr @mw_run_job(ptr %self, ptr %arrays, i64 %count) {
entry:
  %buffers = alloca i64, i64 %count
  %job = call ptr @table_of(ptr %self)
  %world = call ptr @pointer(ptr %job, i64 0)
  %quick = call ptr @pointer(ptr %job, i64 7)
  %is_quick = icmp ne ptr %quick, null
  br i1 %is_quick, label %inspect, label %look
inspect:
  %suits = call i1 @suits(ptr %quick, ptr %arrays)
  br i1 %suits, label %identify, label %done
identify:
  %thread = call i64 @pthread_self()
  %holder = call i64 @word(ptr %world, i64 9)
  %has = icmp eq i64 %thread, %holder
  br i1 %has, label %look, label %request
request:
  %favourite = call i64 @word(ptr %world, i64 10)
  %may = icmp eq i64 %thread, %favourite
  br i1 %may, label %claim, label %done
claim:
  %answer = call i32 @mw_claim(ptr %world)
  %won = icmp ne i32 %answer, 0
  br i1 %won, label %look, label %done
look:
  %at = phi i64 [ 0, %entry ], [ 0, %identify ], [ 0, %claim ], [ %next, %note ]
  %claimed = phi i1 [ false, %entry ], [ false, %identify ], [ true, %claim ], [ %claimed, %note ]
  %more = icmp slt i64 %at, %count
  br i1 %more, label %note, label %run
note:
  %array = call ptr @pointer(ptr %arrays, i64 %at)
  %data = call i64 @data_of(ptr %array)
  call void @set(ptr %buffers, i64 %at, i64 %data)
  %next = add i64 %at, 1
  br label %look
run:
  %context = call ptr @pointer(ptr %world, i64 24)
  %watch = call ptr @watch_of(ptr %context)
  %state = call ptr @mw_leave_python(ptr %watch)
  %status = call i32 @run(ptr %job, ptr %buffers)
  %interrupted = call i1 @mw_return_to_python(ptr %watch, ptr %state)
  br i1 %interrupted, label %raised, label %judge
judge:
  switch i32 %status, label %done [ i32 -2, label %raised
                                    i32 0, label %succeeded ]
succeeded:
  br i1 %claimed, label %release, label %done
release:
  call void @set(ptr %world, i64 9, i64 0)
  br label %done
done:
  %outcome = phi i32 [ -4, %inspect ], [ -4, %request ], [ -4, %claim ], [ %status, %judge ], [ 0, %succeeded ], [ 0, %release ]
  %outcome.wide = sext i32 %outcome to i64
  %result = call ptr @PyLong_FromSsize_t(i64 %outcome.wide)
  ret ptr %result
raised:
  ret ptr null
}
