; The links between ranks that are MPI processes. links.py mirrors these structures.

; The start of each rank's segment of the window.
%Head = type {
  [16 x i64], ; 0 nonzero while the rank sleeps, on this word as a futex
  [16 x i64]  ; 1 input, output and scratch of the collective in progress, from the segment's start
}

; What one rank tells another, alone on its cache line.
%Line = type {
  i64,       ; 0 signals
  i64,       ; 1 calls begun
  [2 x i64]  ; 2 the digests of the last two, since the sender may be one call ahead
}

%Peer = type {
  ptr, ; 0 its segment
  ptr, ; 1 its line to this rank
  ptr, ; 2 this rank's line to it
  i64, ; 3 signals waited for
  i64  ; 4 signals sent
}

%World = type {
  ptr, ; 0 a peer for each rank of the communicator
  ptr, ; 1 this rank's segment
  ptr, ; 2 the peers that agree on each call through memory
  i64, ; 3 their number
  i64, ; 4 calls begun
  i64, ; 5 nonzero until the peers' digests for this call are checked
  i64, ; 6 this call's digest
  ptr, ; 7 the communicator's rank of each position
  ptr, ; 8 the program's communicators
  i64, ; 9 the thread that has the world, or zero
  i64, ; 10 the thread that may take it without asking Python
  i64, ; 11 the digest of the name of the thread that has it
  i64, ; 12 polls before each yield
  i64, ; 13 yields before sleeping
  ptr, ; 14 a Python function of the nanoseconds slept, which raises to end the wait
  i64, ; 15 where the stage in use lies in each segment
  i64, ; 16 the bits in which the two stages' places differ
  i64, ; 17 the communicator for messages
  i64, ; 18 requests started
  i64, ; 19 requests finished
  ptr, ; 20 their handles
  i64, ; 21 the most bytes in one message
  i64, ; 22 MPI_SUM
  ptr, ; 23 MPI's types, with bytes first
  ptr  ; 24 the context
}

; In nanoseconds. After each, Python handles its signals and looks for other ranks' failures.
@longest_nap = internal constant i64 20000000
; The number of that system call, which depends on the CPU.
@mw_futex = global i64 0
; When mw_poll next asks Python.
@next_poll = internal global i64 0
@ask_format = internal constant [2 x i8] c"L\00"

declare i64 @syscall(i64, ...)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare i32 @MPI_Test(ptr, ptr, ptr)

; Every field of these structures is a word.
define internal i64 @word(ptr %base, i64 %field) alwaysinline {
  %address = getelementptr i64, ptr %base, i64 %field
  %value = load i64, ptr %address
  ret i64 %value
}

define internal ptr @pointer(ptr %base, i64 %field) alwaysinline {
  %address = getelementptr ptr, ptr %base, i64 %field
  %value = load ptr, ptr %address
  ret ptr %value
}

define internal void @set(ptr %base, i64 %field, i64 %value) alwaysinline {
  %address = getelementptr i64, ptr %base, i64 %field
  store i64 %value, ptr %address
  ret void
}

define internal i64 @count_up(ptr %base, i64 %field) alwaysinline {
  %before = call i64 @word(ptr %base, i64 %field)
  %after = add i64 %before, 1
  call void @set(ptr %base, i64 %field, i64 %after)
  ret i64 %after
}

define internal ptr @world_of(ptr %context) {
  %address = getelementptr %Context, ptr %context, i32 0, i32 17
  %world = load ptr, ptr %address
  ret ptr %world
}

; From a rank of the running function's mesh to one of the communicator.
define internal i64 @device(ptr %context, i64 %rank) {
  %position = call i64 @position(ptr %context, i64 %rank)
  %world = call ptr @world_of(ptr %context)
  %devices = call ptr @pointer(ptr %world, i64 7)
  %device = call i64 @word(ptr %devices, i64 %position)
  ret i64 %device
}

define internal ptr @peer(ptr %context, i64 %rank) {
  %world = call ptr @world_of(ptr %context)
  %peers = call ptr @pointer(ptr %world, i64 0)
  %device = call i64 @device(ptr %context, i64 %rank)
  %peer = getelementptr %Peer, ptr %peers, i64 %device
  ret ptr %peer
}

; Whether requests are still under way.
define internal i1 @progress(ptr %world) {
entry:
  %flag = alloca i32
  %status = alloca [16 x i64]
  %started = call i64 @word(ptr %world, i64 18)
  %requests = call ptr @pointer(ptr %world, i64 20)
  br label %look
look:
  %finished = call i64 @word(ptr %world, i64 19)
  %more = icmp slt i64 %finished, %started
  br i1 %more, label %test, label %done
test:
  %request = getelementptr i64, ptr %requests, i64 %finished
  call i32 @MPI_Test(ptr %request, ptr %flag, ptr %status)
  %answer = load i32, ptr %flag
  %over = icmp ne i32 %answer, 0
  br i1 %over, label %next, label %done
next:
  call i64 @count_up(ptr %world, i64 19)
  br label %look
done:
  ret i1 %more
}

define internal i1 @has_reached(ptr %counter, i64 %target) alwaysinline {
  %count = load atomic i64, ptr %counter seq_cst, align 8
  %reached = icmp sge i64 %count, %target
  ret i1 %reached
}

; Python handles its signals there, and looks for failures. An exception stays set until the call ends.
define internal i1 @may_go_on(ptr %world, i64 %slept) {
  %state = call i32 @PyGILState_Ensure()
  %function = call ptr @pointer(ptr %world, i64 14)
  %result = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %function, ptr @ask_format, i64 %slept)
  call void @Py_DecRef(ptr %result)
  call void @PyGILState_Release(i32 %state)
  %fine = icmp ne ptr %result, null
  ret i1 %fine
}

; Nothing wakes a rank for a message, so with one under way its naps are short, and grow slowly.
define internal i32 @sleep(ptr %world, ptr %counter, i64 %target) noinline {
entry:
  %timeout = alloca [2 x i64]
  %head = call ptr @pointer(ptr %world, i64 1)
  %futex = load i64, ptr @mw_futex
  %longest = load i64, ptr @longest_nap
  %began = call i64 @now(i32 1) ; CLOCK_MONOTONIC
  br label %look
look:
  %asked = phi i64 [ %began, %entry ], [ %asked, %woken ], [ %now, %ask ]
  %polls = call i1 @progress(ptr %world)
  ; Saying so before the last look means that a waker sees the sleeper, or the sleeper the count.
  store atomic i64 1, ptr %head seq_cst, align 8
  %reached = call i1 @has_reached(ptr %counter, i64 %target)
  br i1 %reached, label %done, label %nap
nap:
  %now = call i64 @now(i32 1) ; CLOCK_MONOTONIC
  %slept = sub i64 %now, %began
  %fraction = lshr i64 %slept, 6
  %grown = add i64 %fraction, 20000
  %short = call i64 @llvm.smin.i64(i64 %grown, i64 500000)
  %length = select i1 %polls, i64 %short, i64 %longest
  call void @set(ptr %timeout, i64 0, i64 0)
  call void @set(ptr %timeout, i64 1, i64 %length)
  ; FUTEX_WAIT, whose timeout no change of the wall clock affects.
  call i64 (i64, ...) @syscall(i64 %futex, ptr %head, i64 0, i64 1, ptr %timeout)
  br label %woken
woken:
  %unasked = sub i64 %now, %asked
  %due = icmp uge i64 %unasked, %longest
  br i1 %due, label %ask, label %look
ask:
  %fine = call i1 @may_go_on(ptr %world, i64 %slept)
  br i1 %fine, label %look, label %done
done:
  %status = phi i32 [ 0, %look ], [ -2, %ask ]
  store atomic i64 0, ptr %head monotonic, align 8
  ret i32 %status
}

; Until the counter reaches the target. It polls, then gives up the core between polls, then sleeps.
define internal i32 @await(ptr %world, ptr %counter, i64 %target) {
entry:
  %looks = call i64 @word(ptr %world, i64 12)
  %yields = call i64 @word(ptr %world, i64 13)
  br label %round
round:
  %yielded = phi i64 [ 0, %entry ], [ %yielded.next, %yield ]
  %polls = call i1 @progress(ptr %world)
  %most = select i1 %polls, i64 1, i64 %looks
  br label %poll
poll:
  %look = phi i64 [ 0, %round ], [ %look.next, %again ]
  %reached = call i1 @has_reached(ptr %counter, i64 %target)
  br i1 %reached, label %done, label %again
again:
  %look.next = add i64 %look, 1
  %soon = icmp slt i64 %look.next, %most
  br i1 %soon, label %poll, label %yield
yield:
  call i32 @sched_yield()
  %yielded.next = add i64 %yielded, 1
  %patient = icmp slt i64 %yielded.next, %yields
  br i1 %patient, label %round, label %rest
rest:
  %status = call i32 @sleep(ptr %world, ptr %counter, i64 %target)
  ret i32 %status
done:
  ret i32 0
}

; After a store that is sequentially consistent.
define internal void @wake(ptr %peer) {
entry:
  %head = call ptr @pointer(ptr %peer, i64 0)
  %flag = load atomic i64, ptr %head seq_cst, align 8
  %sleeps = icmp ne i64 %flag, 0
  br i1 %sleeps, label %claim, label %done
claim:
  %was = atomicrmw xchg ptr %head, i64 0 seq_cst
  %first = icmp ne i64 %was, 0
  br i1 %first, label %post, label %done
post:
  %futex = load i64, ptr @mw_futex
  call i64 (i64, ...) @syscall(i64 %futex, ptr %head, i64 1, i64 1) ; FUTEX_WAKE
  br label %done
done:
  ret void
}

define internal ptr @digest_in(ptr %line, i64 %call) alwaysinline {
  %parity = and i64 %call, 1
  %address = getelementptr %Line, ptr %line, i32 0, i32 2, i64 %parity
  ret ptr %address
}

; Tells the peers which call this rank begins.
define internal void @announce(ptr %world, i64 %digest) {
entry:
  %call = call i64 @count_up(ptr %world, i64 4)
  %peers = call ptr @pointer(ptr %world, i64 2)
  %count = call i64 @word(ptr %world, i64 3)
  call void @set(ptr %world, i64 5, i64 1)
  call void @set(ptr %world, i64 6, i64 %digest)
  br label %look
look:
  %at = phi i64 [ 0, %entry ], [ %next, %tell ]
  %more = icmp slt i64 %at, %count
  br i1 %more, label %tell, label %done
tell:
  %peer = call ptr @pointer(ptr %peers, i64 %at)
  %line = call ptr @pointer(ptr %peer, i64 2)
  %slot = call ptr @digest_in(ptr %line, i64 %call)
  %calls = getelementptr %Line, ptr %line, i32 0, i32 1
  store i64 %digest, ptr %slot
  store atomic i64 %call, ptr %calls release, align 8
  %next = add i64 %at, 1
  br label %look
done:
  ret void
}

; Waits for all peers to begin a call, and gives -3 unless each has begun this one.
define internal i32 @settle(ptr %world) {
entry:
  %pending = call i64 @word(ptr %world, i64 5)
  %is_pending = icmp ne i64 %pending, 0
  br i1 %is_pending, label %begin, label %settled
settled:
  ret i32 0
begin:
  %peers = call ptr @pointer(ptr %world, i64 2)
  %count = call i64 @word(ptr %world, i64 3)
  %call = call i64 @word(ptr %world, i64 4)
  %digest = call i64 @word(ptr %world, i64 6)
  call void @set(ptr %world, i64 5, i64 0)
  fence seq_cst
  br label %rouse
rouse:
  %roused = phi i64 [ 0, %begin ], [ %roused.next, %wake ]
  %sleepers = icmp slt i64 %roused, %count
  br i1 %sleepers, label %wake, label %look
wake:
  %sleeper = call ptr @pointer(ptr %peers, i64 %roused)
  call void @wake(ptr %sleeper)
  %roused.next = add i64 %roused, 1
  br label %rouse
look:
  %at = phi i64 [ 0, %rouse ], [ %next, %compare ]
  %verdict = phi i32 [ 0, %rouse ], [ %verdict.next, %compare ]
  %more = icmp slt i64 %at, %count
  br i1 %more, label %hear, label %done
hear:
  %peer = call ptr @pointer(ptr %peers, i64 %at)
  %line = call ptr @pointer(ptr %peer, i64 1)
  %calls = getelementptr %Line, ptr %line, i32 0, i32 1
  %status = call i32 @await(ptr %world, ptr %calls, i64 %call)
  %heard = icmp eq i32 %status, 0
  br i1 %heard, label %compare, label %done
compare:
  %slot = call ptr @digest_in(ptr %line, i64 %call)
  %theirs = load i64, ptr %slot
  %same = icmp eq i64 %theirs, %digest
  %verdict.next = select i1 %same, i32 %verdict, i32 -3
  %next = add i64 %at, 1
  br label %look
done:
  %outcome = phi i32 [ %verdict, %look ], [ %status, %hear ]
  ret i32 %outcome
}

; A place that has not changed is not stored, and so stays in the peers' caches.
define internal void @publish_one(ptr %head, i64 %which, ptr %buffer) {
entry:
  %address = getelementptr %Head, ptr %head, i32 0, i32 1, i64 %which
  %start = ptrtoint ptr %head to i64
  %place = ptrtoint ptr %buffer to i64
  %offset = sub i64 %place, %start
  %old = load i64, ptr %address
  %same = icmp eq i64 %old, %offset
  br i1 %same, label %done, label %change
change:
  store i64 %offset, ptr %address
  br label %done
done:
  ret void
}

define void @mw_publish(ptr %context, ptr %input, ptr %output, ptr %scratch) {
  %world = call ptr @world_of(ptr %context)
  %head = call ptr @pointer(ptr %world, i64 1)
  call void @publish_one(ptr %head, i64 0, ptr %input)
  call void @publish_one(ptr %head, i64 1, ptr %output)
  call void @publish_one(ptr %head, i64 2, ptr %scratch)
  ret void
}

define ptr @mw_peer_buffer(ptr %context, i64 %rank, i64 %which, i64 %bytes, i64 %writes) {
  %peer = call ptr @peer(ptr %context, i64 %rank)
  %head = call ptr @pointer(ptr %peer, i64 0)
  %address = getelementptr %Head, ptr %head, i32 0, i32 1, i64 %which
  %offset = load i64, ptr %address
  %buffer = getelementptr i8, ptr %head, i64 %offset
  ret ptr %buffer
}

; Every rank turns to the other stage equally often, so all use the same one.
define void @mw_turn_stage(ptr %context) {
  %world = call ptr @world_of(ptr %context)
  %place = call i64 @word(ptr %world, i64 15)
  %bits = call i64 @word(ptr %world, i64 16)
  %other = xor i64 %place, %bits
  call void @set(ptr %world, i64 15, i64 %other)
  ret void
}

define ptr @mw_stage(ptr %context, i64 %rank) {
  %world = call ptr @world_of(ptr %context)
  %peer = call ptr @peer(ptr %context, i64 %rank)
  %head = call ptr @pointer(ptr %peer, i64 0)
  %place = call i64 @word(ptr %world, i64 15)
  %stage = getelementptr i8, ptr %head, i64 %place
  ret ptr %stage
}

define void @mw_signal(ptr %context, i64 %rank) {
  %peer = call ptr @peer(ptr %context, i64 %rank)
  %line = call ptr @pointer(ptr %peer, i64 2)
  %sent = call i64 @count_up(ptr %peer, i64 4)
  store atomic i64 %sent, ptr %line seq_cst, align 8
  call void @wake(ptr %peer)
  ret void
}

define i32 @mw_wait(ptr %context, i64 %rank) {
entry:
  %world = call ptr @world_of(ptr %context)
  %verdict = call i32 @settle(ptr %world)
  %agreed = icmp eq i32 %verdict, 0
  br i1 %agreed, label %wait, label %refuse
wait:
  %peer = call ptr @peer(ptr %context, i64 %rank)
  %line = call ptr @pointer(ptr %peer, i64 1)
  %ticket = call i64 @count_up(ptr %peer, i64 3)
  %status = call i32 @await(ptr %world, ptr %line, i64 %ticket)
  ret i32 %status
refuse:
  ret i32 %verdict
}

; Generated code calls it in loops, which may never wait for a peer and so never hear of its failure.
define i32 @mw_poll(ptr %context) {
entry:
  %now = call i64 @now(i32 1) ; CLOCK_MONOTONIC
  %next = load atomic i64, ptr @next_poll monotonic, align 8
  %due = icmp sge i64 %now, %next
  br i1 %due, label %ask, label %done
ask:
  %period = load i64, ptr @longest_nap
  %later = add i64 %now, %period
  store atomic i64 %later, ptr @next_poll monotonic, align 8
  %world = call ptr @world_of(ptr %context)
  %fine = call i1 @may_go_on(ptr %world, i64 0)
  %status = select i1 %fine, i32 0, i32 -2
  ret i32 %status
done:
  ret i32 0
}
