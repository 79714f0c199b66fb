; Waiting, failures and a thread pool. thread_pool.py mirrors these structures.

%Pool = type {
  [16 x i64], ; 0 tasks not yet claimed, alone on its cache lines
  [16 x i64], ; 1 tasks finished, likewise
  ptr,        ; 2 the job: void (ptr argument, i64 task)
  ptr,        ; 3 its argument
  i64,        ; 4 its number of tasks
  i64,        ; 5 nonzero when the workers should end
  %Gate,      ; 6 where workers wait
  %Gate,      ; 7 where the submitter waits
  i64         ; 8 nonzero while a launch has the pool
}

; context, task function, its frame, items, tasks, items between two polls for signals
%Ranges = type { ptr, ptr, ptr, i64, i64, i64 }

@never = internal constant i64 0

declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_condattr_init(ptr)
declare i32 @pthread_condattr_setclock(ptr, i32)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_timedwait(ptr, ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)

define void @mw_init_gate(ptr %gate) {
  %settings = alloca [2 x i64]
  %mutex = getelementptr %Gate, ptr %gate, i32 0, i32 2
  %condition = getelementptr %Gate, ptr %gate, i32 0, i32 3
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_condattr_init(ptr %settings)
  call i32 @pthread_condattr_setclock(ptr %settings, i32 1) ; CLOCK_MONOTONIC
  call i32 @pthread_cond_init(ptr %condition, ptr %settings)
  ret void
}

define internal i1 @is_over(ptr %counter, i64 %target, ptr %cancel) {
  %count = load atomic i64, ptr %counter seq_cst, align 8
  %flag = load atomic i64, ptr %cancel seq_cst, align 8
  %reached = icmp sge i64 %count, %target
  %cancelled = icmp ne i64 %flag, 0
  %over = or i1 %reached, %cancelled
  ret i1 %over
}

; With the mutex held. The main thread wakes by itself now and then, to poll for signals.
define internal void @sleep(ptr %condition, ptr %mutex, ptr %context) {
entry:
  %until = alloca [2 x i64]
  %in_call = icmp ne ptr %context, null
  %handles = call i1 @handles_signals()
  %is_timed = and i1 %in_call, %handles
  br i1 %is_timed, label %timed, label %sleep
sleep:
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  ret void
timed:
  %now = call i64 @now(i32 6) ; CLOCK_MONOTONIC_COARSE
  %period = load i64, ptr @poll_nanoseconds
  %end = add i64 %now, %period
  %seconds = udiv i64 %end, 1000000000
  %fraction = urem i64 %end, 1000000000
  %fraction.address = getelementptr i64, ptr %until, i64 1
  store i64 %seconds, ptr %until
  store i64 %fraction, ptr %fraction.address
  call i32 @pthread_cond_timedwait(ptr %condition, ptr %mutex, ptr %until)
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call void @poll_signals(ptr %context)
  call i32 @pthread_mutex_lock(ptr %mutex)
  ret void
}

; Returns once the counter reaches the target or the flag is set. It polls for a while, giving up
; the CPU after every 128 checks, and then sleeps. A worker between jobs has no context.
define internal void @await(ptr %gate, ptr %counter, i64 %target, ptr %cancel, ptr %context) {
entry:
  %yields.address = getelementptr %Gate, ptr %gate, i32 0, i32 1
  %yields = load i64, ptr %yields.address
  %most.checks = shl i64 %yields, 7
  %mutex = getelementptr %Gate, ptr %gate, i32 0, i32 2
  %condition = getelementptr %Gate, ptr %gate, i32 0, i32 3
  br label %poll
poll:
  %checks = phi i64 [ 0, %entry ], [ %next, %count ], [ %next, %yield ]
  %over = call i1 @is_over(ptr %counter, i64 %target, ptr %cancel)
  br i1 %over, label %done, label %count
count:
  %next = add i64 %checks, 1
  %phase = and i64 %next, 127
  %due = icmp eq i64 %phase, 0
  br i1 %due, label %yield, label %poll
yield:
  call i32 @sched_yield()
  %spins = icmp slt i64 %next, %most.checks
  br i1 %spins, label %poll, label %lock
lock:
  ; It counts itself as asleep before the last check, so a waker sees it or it sees the new count.
  call i32 @pthread_mutex_lock(ptr %mutex)
  atomicrmw add ptr %gate, i64 1 seq_cst
  br label %recheck
recheck:
  %over.now = call i1 @is_over(ptr %counter, i64 %target, ptr %cancel)
  br i1 %over.now, label %unlock, label %sleep
sleep:
  call void @sleep(ptr %condition, ptr %mutex, ptr %context)
  br label %recheck
unlock:
  atomicrmw sub ptr %gate, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %done
done:
  ret void
}

define internal void @wake(ptr %gate) {
  %sleepers = load atomic i64, ptr %gate seq_cst, align 8
  %any = icmp ne i64 %sleepers, 0
  br i1 %any, label %broadcast, label %done
broadcast:
  %mutex = getelementptr %Gate, ptr %gate, i32 0, i32 2
  %condition = getelementptr %Gate, ptr %gate, i32 0, i32 3
  call i32 @pthread_mutex_lock(ptr %mutex)
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_broadcast(ptr %condition)
  br label %done
done:
  ret void
}

; Claims and runs tasks until none is left. The job is read only after a claim, and it cannot be
; replaced before that task finishes, so a thread that wakes late never runs a stale job.
define internal void @drain(ptr %pool) {
entry:
  %finished.address = getelementptr %Pool, ptr %pool, i32 0, i32 1
  %job.address = getelementptr %Pool, ptr %pool, i32 0, i32 2
  %argument.address = getelementptr %Pool, ptr %pool, i32 0, i32 3
  %tasks.address = getelementptr %Pool, ptr %pool, i32 0, i32 4
  %submitter = getelementptr %Pool, ptr %pool, i32 0, i32 7
  br label %check
check:
  %left = load atomic i64, ptr %pool seq_cst, align 8
  %any = icmp sgt i64 %left, 0
  br i1 %any, label %claim, label %done
claim:
  %fewer = sub i64 %left, 1
  %attempt = cmpxchg ptr %pool, i64 %left, i64 %fewer seq_cst seq_cst
  %won = extractvalue { i64, i1 } %attempt, 1
  br i1 %won, label %run, label %check
run:
  %job = load ptr, ptr %job.address
  %argument = load ptr, ptr %argument.address
  %tasks = load i64, ptr %tasks.address
  %task = sub i64 %tasks, %left
  call void %job(ptr %argument, i64 %task)
  %before = atomicrmw add ptr %finished.address, i64 1 seq_cst
  %finished = add i64 %before, 1
  %last = icmp eq i64 %finished, %tasks
  br i1 %last, label %report, label %check
report:
  call void @wake(ptr %submitter)
  br label %check
done:
  ret void
}

define ptr @mw_worker(ptr %pool) {
entry:
  %stop = getelementptr %Pool, ptr %pool, i32 0, i32 5
  %gate = getelementptr %Pool, ptr %pool, i32 0, i32 6
  br label %idle
idle:
  call void @await(ptr %gate, ptr %pool, i64 1, ptr %stop, ptr null)
  call void @drain(ptr %pool)
  %flag = load atomic i64, ptr %stop seq_cst, align 8
  %stopped = icmp ne i64 %flag, 0
  br i1 %stopped, label %done, label %idle
done:
  ret ptr null
}

define void @mw_stop(ptr %pool) {
  %stop = getelementptr %Pool, ptr %pool, i32 0, i32 5
  %gate = getelementptr %Pool, ptr %pool, i32 0, i32 6
  store atomic i64 1, ptr %stop seq_cst, align 8
  call void @wake(ptr %gate)
  ret void
}

define internal void @submit(ptr %pool, ptr %job, ptr %argument, i64 %tasks, ptr %context) {
  %finished = getelementptr %Pool, ptr %pool, i32 0, i32 1
  %job.address = getelementptr %Pool, ptr %pool, i32 0, i32 2
  %argument.address = getelementptr %Pool, ptr %pool, i32 0, i32 3
  %tasks.address = getelementptr %Pool, ptr %pool, i32 0, i32 4
  %workers = getelementptr %Pool, ptr %pool, i32 0, i32 6
  %submitter = getelementptr %Pool, ptr %pool, i32 0, i32 7
  store ptr %job, ptr %job.address
  store ptr %argument, ptr %argument.address
  store i64 %tasks, ptr %tasks.address
  store atomic i64 0, ptr %finished monotonic, align 8
  store atomic i64 %tasks, ptr %pool seq_cst, align 8
  call void @wake(ptr %workers)
  call void @drain(ptr %pool)
  call void @await(ptr %submitter, ptr %finished, i64 %tasks, ptr @never, ptr %context)
  ret void
}

define internal ptr @abort_flag(ptr %context) alwaysinline {
  %address = getelementptr %Context, ptr %context, i32 0, i32 6
  %flag = load ptr, ptr %address
  ret ptr %flag
}

define internal i32 @status(ptr %context) alwaysinline {
  %flag = call ptr @abort_flag(ptr %context)
  %wide = load atomic i64, ptr %flag seq_cst, align 8
  %status = trunc i64 %wide to i32
  ret i32 %status
}

define internal ptr @peer(ptr %context, i64 %rank) {
  %address = getelementptr %Context, ptr %context, i32 0, i32 7
  %contexts = load ptr, ptr %address
  %peer = getelementptr %Context, ptr %contexts, i64 %rank
  ret ptr %peer
}

; Keeps the first failure of a call, and cancels every rank's waits.
define void @mw_fail(ptr %context, i32 %status, i64 %detail) {
entry:
  %flag = call ptr @abort_flag(ptr %context)
  %wide = sext i32 %status to i64
  %attempt = cmpxchg ptr %flag, i64 0, i64 %wide seq_cst seq_cst
  %first = extractvalue { i64, i1 } %attempt, 1
  %ranks.address = getelementptr %Context, ptr %context, i32 0, i32 8
  %ranks = load i64, ptr %ranks.address
  br i1 %first, label %note, label %done
note:
  %detail.address = getelementptr i64, ptr %flag, i64 1
  store i64 %detail, ptr %detail.address
  br label %each
each:
  %rank = phi i64 [ 0, %note ], [ %next, %each ]
  %peer = call ptr @peer(ptr %context, i64 %rank)
  %gate = getelementptr %Context, ptr %peer, i32 0, i32 13
  call void @wake(ptr %gate)
  %next = add i64 %rank, 1
  %more = icmp slt i64 %next, %ranks
  br i1 %more, label %each, label %done
done:
  ret void
}

define internal void @run_slices(ptr %context, ptr %function, ptr %frame, i64 %begin, i64 %end, i64 %step) {
entry:
  br label %poll
poll:
  %from = phi i64 [ %begin, %entry ], [ %to, %run ]
  call void @poll_signals(ptr %context)
  %status = call i32 @status(ptr %context)
  %interrupted = icmp eq i32 %status, -2
  br i1 %interrupted, label %done, label %run
run:
  %left = sub i64 %end, %from
  %length = call i64 @llvm.smin.i64(i64 %left, i64 %step)
  %to = add i64 %from, %length
  call void %function(ptr %context, ptr %frame, i64 %from, i64 %to)
  %more = icmp slt i64 %to, %end
  br i1 %more, label %poll, label %done
done:
  ret void
}

define internal void @run_range(ptr %address, i64 %task) {
  %ranges = load %Ranges, ptr %address
  %context = extractvalue %Ranges %ranges, 0
  %function = extractvalue %Ranges %ranges, 1
  %frame = extractvalue %Ranges %ranges, 2
  %items = extractvalue %Ranges %ranges, 3
  %tasks = extractvalue %Ranges %ranges, 4
  %step = extractvalue %Ranges %ranges, 5
  %scaled.begin = mul i64 %items, %task
  %scaled.end = add i64 %scaled.begin, %items
  %begin = udiv i64 %scaled.begin, %tasks
  %end = udiv i64 %scaled.end, %tasks
  call void @run_slices(ptr %context, ptr %function, ptr %frame, i64 %begin, i64 %end, i64 %step)
  ret void
}

; Runs a task function over [0, items). A task is worth handing over from about 2^18 operations.
; Much work gives each thread up to eight, so that one which is held up does not hold up the rest.
; A launch that finds the pool in use runs alone. Signals are polled for before every 2^30
; operations, except by the launches within a tile, which state no work, and by those of about a
; thousand operations at most, which take no longer than a poll.
define i32 @mw_parallel(ptr %context, ptr %function, ptr %frame, i64 %items, i64 %work) {
entry:
  %address = alloca %Ranges
  %threads.address = getelementptr %Context, ptr %context, i32 0, i32 4
  %threads = load i64, ptr %threads.address
  %worthwhile = lshr i64 %work, 18
  %possible = call i64 @llvm.smin.i64(i64 %items, i64 %worthwhile)
  %any = icmp sgt i64 %items, 0
  br i1 %any, label %weigh, label %done
weigh:
  %noticeable = icmp sgt i64 %work, 1024
  br i1 %noticeable, label %choose, label %whole
whole:
  call void %function(ptr %context, ptr %frame, i64 0, i64 %items)
  br label %done
choose:
  %pauses = lshr i64 %work, 30
  %slices = add i64 %pauses, 1
  %step.less = udiv i64 %items, %slices
  %step = add i64 %step.less, 1
  %busy = call i64 @llvm.smin.i64(i64 %possible, i64 %threads)
  %alone = icmp sle i64 %busy, 1
  br i1 %alone, label %serial, label %claim
claim:
  %pool.address = getelementptr %Context, ptr %context, i32 0, i32 5
  %pool = load ptr, ptr %pool.address
  %use = getelementptr %Pool, ptr %pool, i32 0, i32 8
  %attempt = cmpxchg ptr %use, i64 0, i64 1 acquire monotonic
  %free = extractvalue { i64, i1 } %attempt, 1
  br i1 %free, label %shared, label %serial
serial:
  call void @run_slices(ptr %context, ptr %function, ptr %frame, i64 0, i64 %items, i64 %step)
  br label %done
shared:
  %long = lshr i64 %work, 23
  %long.possible = call i64 @llvm.smin.i64(i64 %items, i64 %long)
  %rounds.possible = udiv i64 %long.possible, %threads
  %rounds = call i64 @llvm.smin.i64(i64 %rounds.possible, i64 8)
  %plenty = icmp sgt i64 %rounds, 0
  %many = mul i64 %rounds, %threads
  %tasks = select i1 %plenty, i64 %many, i64 %busy
  %with.context = insertvalue %Ranges undef, ptr %context, 0
  %with.function = insertvalue %Ranges %with.context, ptr %function, 1
  %with.frame = insertvalue %Ranges %with.function, ptr %frame, 2
  %with.items = insertvalue %Ranges %with.frame, i64 %items, 3
  %with.tasks = insertvalue %Ranges %with.items, i64 %tasks, 4
  %ranges = insertvalue %Ranges %with.tasks, i64 %step, 5
  store %Ranges %ranges, ptr %address
  call void @submit(ptr %pool, ptr @run_range, ptr %address, i64 %tasks, ptr %context)
  store atomic i64 0, ptr %use release, align 8
  br label %done
done:
  %status = call i32 @status(ptr %context)
  ret i32 %status
}
