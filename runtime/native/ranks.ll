; Runs ranks as threads, and links them. mpi/ranks.ll has the same links for processes.

; A peer reads these only after a signal, which orders the stores.
define void @mw_publish(ptr %context, ptr %input, ptr %output, ptr %scratch) {
  %input.address = getelementptr %Context, ptr %context, i32 0, i32 11, i32 0
  %output.address = getelementptr %Context, ptr %context, i32 0, i32 11, i32 1
  %scratch.address = getelementptr %Context, ptr %context, i32 0, i32 11, i32 2
  store ptr %input, ptr %input.address
  store ptr %output, ptr %output.address
  store ptr %scratch, ptr %scratch.address
  ret void
}

; Runs an entry point as a rank of a smaller mesh, if this rank is one of its members.
define i32 @mw_enter(ptr %context, ptr %stage, ptr %members, i64 %count, ptr %buffers, ptr %arena) {
entry:
  %self.address = getelementptr %Context, ptr %context, i32 0, i32 14
  %self = load i64, ptr %self.address
  %arena.address = getelementptr %Context, ptr %context, i32 0, i32 1
  %buffers.address = getelementptr %Context, ptr %context, i32 0, i32 2
  %members.address = getelementptr %Context, ptr %context, i32 0, i32 15
  br label %check
check:
  %rank = phi i64 [ 0, %entry ], [ %next, %onward ]
  %address = getelementptr i64, ptr %members, i64 %rank
  %member = load i64, ptr %address
  %found = icmp eq i64 %member, %self
  br i1 %found, label %run, label %onward
onward:
  %next = add i64 %rank, 1
  %more = icmp slt i64 %next, %count
  br i1 %more, label %check, label %absent
absent:
  ret i32 0
run:
  %outer.arena = load ptr, ptr %arena.address
  %outer.buffers = load ptr, ptr %buffers.address
  store i64 %rank, ptr %context
  store ptr %arena, ptr %arena.address
  store ptr %buffers, ptr %buffers.address
  store ptr %members, ptr %members.address
  %status = call i32 %stage(ptr %context)
  store i64 %self, ptr %context
  store ptr %outer.arena, ptr %arena.address
  store ptr %outer.buffers, ptr %buffers.address
  store ptr null, ptr %members.address
  ret i32 %status
}

; For one access of this many bytes, which is counted.
define ptr @mw_peer_buffer(ptr %context, i64 %rank, i64 %which, i64 %bytes, i64 %writes) {
  %position = call i64 @position(ptr %context, i64 %rank)
  %moved.address = getelementptr %Context, ptr %context, i32 0, i32 16
  %moved = load ptr, ptr %moved.address
  %tally = getelementptr [2 x i64], ptr %moved, i64 %position, i64 %writes
  %before = load i64, ptr %tally
  %after = add i64 %before, %bytes
  store i64 %after, ptr %tally
  %peer = call ptr @peer(ptr %context, i64 %position)
  %address = getelementptr %Context, ptr %peer, i32 0, i32 11, i64 %which
  %buffer = load ptr, ptr %address
  ret ptr %buffer
}

define void @mw_signal(ptr %context, i64 %rank) {
  %self.address = getelementptr %Context, ptr %context, i32 0, i32 14
  %self = load i64, ptr %self.address
  %position = call i64 @position(ptr %context, i64 %rank)
  %peer = call ptr @peer(ptr %context, i64 %position)
  %counters.address = getelementptr %Context, ptr %peer, i32 0, i32 9
  %counters = load ptr, ptr %counters.address
  %counter = getelementptr i64, ptr %counters, i64 %self
  atomicrmw add ptr %counter, i64 1 seq_cst
  %gate = getelementptr %Context, ptr %peer, i32 0, i32 13
  call void @wake(ptr %gate)
  ret void
}

define i32 @mw_wait(ptr %context, i64 %rank) {
  %position = call i64 @position(ptr %context, i64 %rank)
  %counters.address = getelementptr %Context, ptr %context, i32 0, i32 9
  %counters = load ptr, ptr %counters.address
  %counter = getelementptr i64, ptr %counters, i64 %position
  %tickets.address = getelementptr %Context, ptr %context, i32 0, i32 10
  %tickets = load ptr, ptr %tickets.address
  %ticket.address = getelementptr i64, ptr %tickets, i64 %position
  %previous = load i64, ptr %ticket.address
  %ticket = add i64 %previous, 1
  store i64 %ticket, ptr %ticket.address
  %gate = getelementptr %Context, ptr %context, i32 0, i32 13
  %flag = call ptr @abort_flag(ptr %context)
  call void @await(ptr %gate, ptr %counter, i64 %ticket, ptr %flag, ptr %context)
  %status = call i32 @status(ptr %context)
  ret i32 %status
}

define internal void @run_rank(ptr %first, i64 %rank) {
  %context = call ptr @peer(ptr %first, i64 %rank)
  %entry.address = getelementptr %Context, ptr %context, i32 0, i32 12
  %entry = load ptr, ptr %entry.address
  %status = call i32 %entry(ptr %context)
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %fail, label %done
fail:
  call void @mw_fail(ptr %context, i32 %status, i64 0)
  br label %done
done:
  ret void
}

; With the caller, the pool has a thread per rank, so ranks that wait for each other all get one.
; The caller holds the GIL, and finds an exception set if the call was interrupted.
define i32 @mw_run(ptr %pool, ptr %contexts) {
  %ranks.address = getelementptr %Context, ptr %contexts, i32 0, i32 8
  %ranks = load i64, ptr %ranks.address
  %watch = call ptr @watch_of(ptr %contexts)
  %thread = call ptr @mw_leave_python(ptr %watch)
  call void @submit(ptr %pool, ptr @run_rank, ptr %contexts, i64 %ranks, ptr %contexts)
  call i1 @mw_return_to_python(ptr %watch, ptr %thread)
  %status = call i32 @status(ptr %contexts)
  ret i32 %status
}
