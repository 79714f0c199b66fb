; Lets Python handle its signals during a long call. An exception from a handler, such as Ctrl-C's,
; ends the call. That is possible until mw_commit, which comes before the call first overwrites an
; argument, so that it has either changed nothing or done everything.
;
; A loop may never end, so a call that has one uses mw_hold instead. An exception then waits until
; all ranks have come to the end of one trip, or until that has taken too long.

; The state of a call's interruption, which all its ranks share.
%Watch = type {
  i64,       ; 0 0 open, 1 while the handlers run, 2 committed, 3 held, 4 held with an exception
  i64,       ; 1 when they are due, or 0 before the first poll
  [3 x ptr], ; 2 the exception that one has raised
  i64,       ; 3 until when that is held
  i64        ; 4 twice the most trips that any rank has begun, plus 1 if no more may begin
}

; The only thread in which Python runs handlers.
@mw_main_thread = global i64 0
; Too short for a person to notice, and long enough that taking the GIL costs nothing.
@poll_nanoseconds = internal constant i64 50000000
; With a poll's delay before and after it, Ctrl-C is still answered well within half a second.
@hold_nanoseconds = internal constant i64 200000000

declare i32 @usleep(i32)
declare i32 @PyErr_CheckSignals()

; Releases the GIL for a call, and gives the thread's state.
define ptr @mw_leave_python(ptr %watch) {
  %due = getelementptr %Watch, ptr %watch, i32 0, i32 1
  %type = getelementptr %Watch, ptr %watch, i32 0, i32 2
  %trips = getelementptr %Watch, ptr %watch, i32 0, i32 4
  store i64 0, ptr %watch
  store i64 0, ptr %trips
  store i64 0, ptr %due
  store ptr null, ptr %type
  %thread = call ptr @PyEval_SaveThread()
  ret ptr %thread
}

; Takes the GIL again. If the call was interrupted, it sets the exception and gives true.
define i1 @mw_return_to_python(ptr %watch, ptr %thread) {
entry:
  call void @PyEval_RestoreThread(ptr %thread)
  %type.address = getelementptr %Watch, ptr %watch, i32 0, i32 2, i32 0
  %type = load ptr, ptr %type.address
  %raised = icmp ne ptr %type, null
  br i1 %raised, label %restore, label %done
restore:
  %value.address = getelementptr %Watch, ptr %watch, i32 0, i32 2, i32 1
  %traceback.address = getelementptr %Watch, ptr %watch, i32 0, i32 2, i32 2
  %value = load ptr, ptr %value.address
  %traceback = load ptr, ptr %traceback.address
  call void @PyErr_Restore(ptr %type, ptr %value, ptr %traceback)
  br label %done
done:
  ret i1 %raised
}

define internal i1 @handles_signals() {
  %thread = call i64 @pthread_self()
  %main = load i64, ptr @mw_main_thread
  %same = icmp eq i64 %thread, %main
  ret i1 %same
}

; Runs the handlers, if this is the thread and the time for it.
define internal void @poll_signals(ptr %context) {
entry:
  %watch = call ptr @watch_of(ptr %context)
  %watched = icmp ne ptr %watch, null
  %handles = call i1 @handles_signals()
  %may = and i1 %watched, %handles
  br i1 %may, label %time, label %done
time:
  %due.address = getelementptr %Watch, ptr %watch, i32 0, i32 1
  %due = load i64, ptr %due.address
  %now = call i64 @now(i32 6) ; CLOCK_MONOTONIC_COARSE
  %reached = icmp sge i64 %now, %due
  br i1 %reached, label %schedule, label %done
schedule:
  %period = load i64, ptr @poll_nanoseconds
  %next = add i64 %now, %period
  store i64 %next, ptr %due.address
  %late = icmp ne i64 %due, 0
  br i1 %late, label %inspect, label %done
inspect:
  %status = call i32 @status(ptr %context)
  %running = icmp eq i32 %status, 0
  br i1 %running, label %choose, label %done
choose:
  %deadline.address = getelementptr %Watch, ptr %watch, i32 0, i32 3
  %mode = load atomic i64, ptr %watch seq_cst, align 8
  switch i64 %mode, label %done [ i64 0, label %claim
                                  i64 3, label %claim
                                  i64 4, label %waiting ]
waiting:
  %deadline = load i64, ptr %deadline.address
  %overdue = icmp sge i64 %now, %deadline
  br i1 %overdue, label %give.up, label %done
give.up:
  call void @mw_fail(ptr %context, i32 -2, i64 0)
  br label %done
claim:
  %attempt = cmpxchg ptr %watch, i64 %mode, i64 1 seq_cst seq_cst
  %open = extractvalue { i64, i1 } %attempt, 1
  br i1 %open, label %handle, label %done
handle:
  %state = call i32 @PyGILState_Ensure()
  %answer = call i32 @PyErr_CheckSignals()
  %raised = icmp ne i32 %answer, 0
  br i1 %raised, label %interrupt, label %reopen
interrupt:
  %type = getelementptr %Watch, ptr %watch, i32 0, i32 2, i32 0
  %value = getelementptr %Watch, ptr %watch, i32 0, i32 2, i32 1
  %traceback = getelementptr %Watch, ptr %watch, i32 0, i32 2, i32 2
  call void @PyErr_Fetch(ptr %type, ptr %value, ptr %traceback)
  %held = icmp eq i64 %mode, 3
  br i1 %held, label %hold, label %abort
hold:
  %patience = load i64, ptr @hold_nanoseconds
  %until = add i64 %now, %patience
  store i64 %until, ptr %deadline.address
  %trips = getelementptr %Watch, ptr %watch, i32 0, i32 4
  atomicrmw or ptr %trips, i64 1 seq_cst
  br label %reopen
abort:
  call void @mw_fail(ptr %context, i32 -2, i64 0)
  br label %reopen
reopen:
  %next.mode = phi i64 [ %mode, %handle ], [ 4, %hold ], [ 0, %abort ]
  call void @PyGILState_Release(i32 %state)
  store atomic i64 %next.mode, ptr %watch seq_cst, align 8
  br label %done
done:
  ret void
}

; Generated code calls it in loops. It gives the call's status, which any rank may have set.
define i32 @mw_poll(ptr %context) {
  call void @poll_signals(ptr %context)
  %status = call i32 @status(ptr %context)
  ret i32 %status
}

; The first rank to come here takes an open call to this mode. It gives the call's status.
define internal i32 @close_watch(ptr %context, i64 %mode) {
entry:
  %watch = call ptr @watch_of(ptr %context)
  %watched = icmp ne ptr %watch, null
  br i1 %watched, label %close, label %done
close:
  %attempt = cmpxchg ptr %watch, i64 0, i64 %mode seq_cst seq_cst
  %found = extractvalue { i64, i1 } %attempt, 0
  %handling = icmp eq i64 %found, 1
  br i1 %handling, label %wait, label %done
wait:
  call i32 @usleep(i32 50)
  br label %close
done:
  %status = call i32 @status(ptr %context)
  ret i32 %status
}

; Generated code calls one of these two before it first overwrites an argument.

define i32 @mw_commit(ptr %context) {
  %status = call i32 @close_watch(ptr %context, i64 2)
  ret i32 %status
}

; MPI ranks share no watch in which to agree on a trip, so their calls stay open.
define i32 @mw_hold(ptr %context) {
  %world.address = getelementptr %Context, ptr %context, i32 0, i32 17
  %world = load ptr, ptr %world.address
  %on.threads = icmp eq ptr %world, null
  %mode = select i1 %on.threads, i64 3, i64 0
  %status = call i32 @close_watch(ptr %context, i64 %mode)
  ret i32 %status
}

; Whether a rank may begin the trip with this number. After an exception it may only catch up with
; the rank that is furthest ahead, so all stop at the same trip, and none is left waiting.
define i1 @mw_may_begin_trip(ptr %context, i64 %number) {
entry:
  %watch = call ptr @watch_of(ptr %context)
  %watched = icmp ne ptr %watch, null
  %address = getelementptr %Watch, ptr %watch, i32 0, i32 4
  %wanted = shl i64 %number, 1
  br i1 %watched, label %look, label %allow
look:
  %found = load atomic i64, ptr %address seq_cst, align 8
  %begun = icmp sle i64 %wanted, %found
  br i1 %begun, label %allow, label %lead
lead:
  %closed = trunc i64 %found to i1
  br i1 %closed, label %refuse, label %claim
claim:
  %attempt = cmpxchg ptr %address, i64 %found, i64 %wanted seq_cst seq_cst
  %won = extractvalue { i64, i1 } %attempt, 1
  br i1 %won, label %allow, label %look
allow:
  ret i1 true
refuse:
  ret i1 false
}
