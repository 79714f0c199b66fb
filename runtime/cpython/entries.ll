; Takes a loop function from Python's objects to Python's objects. entries.py fills the tables.

%Entry = type {
  ptr, ;  0 the `self` of mw_read_again
  ptr, ;  1 the steps that make the arguments of what those reads found
  i64, ;  2 bytes of the frame
  ptr, ;  3 the entry point
  ptr, ;  4 the number of locks, and their positions among what was found
  ptr, ;  5 the names of the methods that acquire and release one
  ptr, ;  6 by the number of an exit, its first %Recipe or null
  ptr, ;  7 called with what was found, the frame's owner and address, and an exception
  ptr, ;  8 what a miss gives
  ptr, ;  9 two counters: calls by a shortcut, and the nanoseconds of all runs
  i64  ; 10 the two words for this run's nanoseconds and status
}

; the steps that must hold, the `self` of mw_make, and the next to try
%Recipe = type { ptr, ptr, ptr }

declare ptr @PyObject_CallMethodObjArgs(ptr, ptr, ...)
declare ptr @PyCapsule_New(ptr, ptr, ptr)
declare ptr @PyCapsule_GetPointer(ptr, ptr)
declare ptr @PyLong_FromVoidPtr(ptr)
declare void @PyErr_NormalizeException(ptr, ptr, ptr)
declare i32 @PyException_SetTraceback(ptr, ptr)
declare ptr @PyTuple_Pack(i64, ...)
declare ptr @PySequence_Tuple(ptr)
declare ptr @PyDict_Values(ptr)

define internal void @free_frame(ptr %frame) {
  %heap = getelementptr i64, ptr %frame, i64 2 ; HEAP
  call void @mw_free_heap(ptr %heap)
  call void @PyMem_Free(ptr %frame)
  ret void
}

define internal void @free_owned_frame(ptr %capsule) {
  %frame = call ptr @PyCapsule_GetPointer(ptr %capsule, ptr null)
  call void @free_frame(ptr %frame)
  ret void
}

; Clears the exception that is set, and gives it.
define internal ptr @caught() {
entry:
  %type = alloca ptr
  %value = alloca ptr
  %traceback = alloca ptr
  call void @PyErr_Fetch(ptr %type, ptr %value, ptr %traceback)
  call void @PyErr_NormalizeException(ptr %type, ptr %value, ptr %traceback)
  %kind = load ptr, ptr %type
  %error = load ptr, ptr %value
  %frames = load ptr, ptr %traceback
  %any = icmp ne ptr %frames, null
  br i1 %any, label %attach, label %done
attach:
  call i32 @PyException_SetTraceback(ptr %error, ptr %frames)
  br label %done
done:
  call void @Py_DecRef(ptr %kind)
  call void @Py_DecRef(ptr %frames)
  ret ptr %error
}

define internal i1 @use_lock(ptr %locks, i64 %number, ptr %found, ptr %method) {
  %position = call i64 @word(ptr %locks, i64 %number)
  %lock = call ptr @item_of(ptr %found, i64 %position)
  %result = call ptr (ptr, ptr, ...) @PyObject_CallMethodObjArgs(ptr %lock, ptr %method, ptr null)
  call void @Py_DecRef(ptr %result)
  %worked = icmp ne ptr %result, null
  ret i1 %worked
}

; Runs the function with its locks held. It gives what a signal's handler has raised, or null.
define internal ptr @run_frame(ptr %address, ptr %frame, ptr %found) alwaysinline {
entry:
  %outcome = alloca [2 x i64]
  %watch = alloca %Watch
  %table = load %Entry, ptr %address
  %locks = extractvalue %Entry %table, 4
  %methods = extractvalue %Entry %table, 5
  %count = load i64, ptr %locks
  br label %look
look:
  %held = phi i64 [ 0, %entry ], [ %next, %acquire ]
  %has_all = icmp eq i64 %held, %count
  br i1 %has_all, label %run, label %acquire
acquire:
  %next = add i64 %held, 1
  %acquiring = load ptr, ptr %methods
  %acquired = call i1 @use_lock(ptr %locks, i64 %next, ptr %found, ptr %acquiring)
  br i1 %acquired, label %look, label %catch
run:
  %function = extractvalue %Entry %table, 3
  %thread = call ptr @mw_leave_python(ptr %watch)
  %started = call i64 @now(i32 1) ; CLOCK_MONOTONIC
  call i32 @run_alone(ptr %function, ptr %frame, ptr null, i64 0, ptr %outcome, ptr %watch)
  %ended = call i64 @now(i32 1) ; CLOCK_MONOTONIC
  %interrupted = call i1 @mw_return_to_python(ptr %watch, ptr %thread)
  %taken = sub i64 %ended, %started
  %status = load i64, ptr %outcome
  %position = extractvalue %Entry %table, 10
  %report = getelementptr i64, ptr %frame, i64 %position
  store i64 %taken, ptr %report
  call void @set_word(ptr %report, i64 1, i64 %status)
  %counters = extractvalue %Entry %table, 9
  %before = call i64 @word(ptr %counters, i64 1)
  %after = add i64 %before, %taken
  call void @set_word(ptr %counters, i64 1, i64 %after)
  br i1 %interrupted, label %catch, label %unwind
catch:
  %raised = call ptr @caught()
  br label %unwind
unwind:
  %error = phi ptr [ null, %run ], [ %raised, %catch ], [ %error, %release ], [ %error, %forgive ]
  %left = phi i64 [ %held, %run ], [ %held, %catch ], [ %fewer, %release ], [ %fewer, %forgive ]
  %has_none = icmp eq i64 %left, 0
  br i1 %has_none, label %done, label %release
release:
  %fewer = sub i64 %left, 1
  %releasing = call ptr @object_at(ptr %methods, i64 1)
  %released = call i1 @use_lock(ptr %locks, i64 %left, ptr %found, ptr %releasing)
  br i1 %released, label %unwind, label %forgive
forgive:
  call void @PyErr_Clear() ; Another thread has released it.
  br label %unwind
done:
  ret ptr %error
}

; A Python function from the first object of the reads to what the exit makes.
define ptr @mw_enter_loop(ptr %self, ptr %root) {
entry:
  %address = call ptr @table_of(ptr %self)
  %table = load %Entry, ptr %address
  %reads = extractvalue %Entry %table, 0
  %found = call ptr @mw_read_again(ptr %reads, ptr %root)
  %raised = icmp eq ptr %found, null
  br i1 %raised, label %done, label %judge
judge:
  %type = call ptr @type_of(ptr %found)
  %held = icmp eq ptr %type, @PyList_Type
  br i1 %held, label %allocate, label %miss
allocate:
  %bytes = extractvalue %Entry %table, 2
  %frame = call ptr @PyMem_Malloc(i64 %bytes)
  %allocated = icmp ne ptr %frame, null
  br i1 %allocated, label %fill, label %starved
starved:
  call ptr @PyErr_NoMemory()
  br label %done
fill:
  store [6 x i64] zeroinitializer, ptr %frame ; The words before VALUES
  %steps = extractvalue %Entry %table, 1
  %fits = call i1 @run_steps(ptr %steps, ptr %frame, ptr %found)
  br i1 %fits, label %run, label %misfit
misfit:
  call void @PyMem_Free(ptr %frame)
  %failure = call ptr @PyErr_Occurred()
  %failed = icmp ne ptr %failure, null
  br i1 %failed, label %classify, label %miss
classify:
  %reads.table = call ptr @table_of(ptr %reads)
  %absent = call ptr @object_at(ptr %reads.table, i64 2)
  %matches = call i32 @PyErr_ExceptionMatches(ptr %absent)
  %expected = icmp ne i32 %matches, 0
  br i1 %expected, label %forgive, label %done
forgive:
  call void @PyErr_Clear()
  br label %miss
miss:
  %missing = extractvalue %Entry %table, 8
  call void @Py_IncRef(ptr %missing)
  br label %done
run:
  %error = call ptr @run_frame(ptr %address, ptr %frame, ptr %found)
  %number = call ptr @PyLong_FromVoidPtr(ptr %frame)
  %numbered = icmp ne ptr %number, null
  br i1 %numbered, label %choose, label %free
choose:
  %exit = load i64, ptr %frame
  %recipes = extractvalue %Entry %table, 6
  %first = call ptr @object_at(ptr %recipes, i64 %exit)
  %is_calm = icmp eq ptr %error, null
  br i1 %is_calm, label %look, label %hand_over
look:
  %recipe = phi ptr [ %first, %choose ], [ %following, %try ]
  %over = icmp eq ptr %recipe, null
  br i1 %over, label %hand_over, label %try
try:
  %parts = load %Recipe, ptr %recipe
  %tests = extractvalue %Recipe %parts, 0
  %following = extractvalue %Recipe %parts, 2
  %applies = call i1 @run_steps(ptr %tests, ptr %frame, ptr %found)
  br i1 %applies, label %follow, label %look
follow:
  %maker = extractvalue %Recipe %parts, 1
  %made = call ptr @make(ptr %maker, ptr %found, ptr %number)
  br label %free
hand_over:
  %owner = call ptr @PyCapsule_New(ptr %frame, ptr null, ptr @free_owned_frame)
  %owned = icmp ne ptr %owner, null
  br i1 %owned, label %finish, label %free
finish:
  %finisher = extractvalue %Entry %table, 7
  %finished = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr %finisher, ptr %found, ptr %owner, ptr %number, ptr %error, ptr null)
  call void @Py_DecRef(ptr %owner)
  br label %release
free:
  %usual = phi ptr [ null, %run ], [ %made, %follow ], [ null, %hand_over ]
  call void @free_frame(ptr %frame)
  br label %release
release:
  %either = phi ptr [ %usual, %free ], [ %finished, %finish ]
  call void @Py_DecRef(ptr %number)
  call void @Py_DecRef(ptr %error)
  br label %done
done:
  %result = phi ptr [ null, %entry ], [ null, %starved ], [ null, %classify ], [ %missing, %miss ], [ %either, %release ]
  call void @Py_DecRef(ptr %found)
  ret ptr %result
}

%WholeCall = type {
  ptr, ; 0 the function that is called
  ptr, ; 1 the `self` of mw_read_again, for all but the arguments' own guards
  ptr, ; 2 pairs of the `self` of mw_enter_loop and what to call with an unusual result, and a null
  ptr, ; 3 the type of such a result
  ptr, ; 4 what a miss gives
  ptr, ; 5 what to call after one
  ptr  ; 6 the counter of calls
}

; The function, the arguments, the keywords and their values.
define internal ptr @root_of(ptr %function, ptr %arguments, ptr %keywords) alwaysinline {
entry:
  %is_plain = icmp eq ptr %keywords, null
  br i1 %is_plain, label %plain, label %named
plain:
  %empty = call ptr @PyTuple_New(i64 0)
  call void @Py_IncRef(ptr %empty)
  br label %pack
named:
  %list = call ptr @PyDict_Values(ptr %keywords)
  %listed = icmp ne ptr %list, null
  br i1 %listed, label %convert, label %done
convert:
  %given = call ptr @PySequence_Tuple(ptr %list)
  call void @Py_DecRef(ptr %list)
  %converted = icmp ne ptr %given, null
  br i1 %converted, label %name, label %done
name:
  %keys = call ptr @PySequence_Tuple(ptr %keywords)
  %has_keys = icmp ne ptr %keys, null
  br i1 %has_keys, label %pack, label %done
pack:
  %names = phi ptr [ %empty, %plain ], [ %keys, %name ]
  %values = phi ptr [ %empty, %plain ], [ %given, %name ]
  %packed = call ptr (i64, ...) @PyTuple_Pack(i64 4, ptr %function, ptr %arguments, ptr %names, ptr %values)
  call void @Py_DecRef(ptr %names)
  br label %done
done:
  %root = phi ptr [ null, %named ], [ null, %convert ], [ null, %name ], [ %packed, %pack ]
  %spare = phi ptr [ null, %named ], [ null, %convert ], [ %given, %name ], [ %values, %pack ]
  call void @Py_DecRef(ptr %spare)
  ret ptr %root
}

; A Python function that stands for a whole call, which the first entry that fits it makes.
define ptr @mw_whole_call(ptr %self, ptr %arguments, ptr %keywords) {
entry:
  %address = call ptr @table_of(ptr %self)
  %table = load %WholeCall, ptr %address
  %function = extractvalue %WholeCall %table, 0
  %entries = extractvalue %WholeCall %table, 2
  %missing = extractvalue %WholeCall %table, 4
  %root = call ptr @root_of(ptr %function, ptr %arguments, ptr %keywords)
  %rooted = icmp ne ptr %root, null
  br i1 %rooted, label %read, label %done
read:
  %reads = extractvalue %WholeCall %table, 1
  %found = call ptr @mw_read_again(ptr %reads, ptr %root)
  %raised = icmp eq ptr %found, null
  br i1 %raised, label %done, label %judge
judge:
  %type = call ptr @type_of(ptr %found)
  call void @Py_DecRef(ptr %found)
  %held = icmp eq ptr %type, @PyList_Type
  br i1 %held, label %look, label %general
look:
  %pair = phi ptr [ %entries, %judge ], [ %next, %miss ]
  %variant = load ptr, ptr %pair
  %over = icmp eq ptr %variant, null
  br i1 %over, label %general, label %enter
enter:
  %made = call ptr @mw_enter_loop(ptr %variant, ptr %root)
  %missed = icmp eq ptr %made, %missing
  br i1 %missed, label %miss, label %count
miss:
  call void @Py_DecRef(ptr %made)
  %next = getelementptr ptr, ptr %pair, i64 2
  br label %look
count:
  %counter = extractvalue %WholeCall %table, 6
  %before = load i64, ptr %counter
  %after = add i64 %before, 1
  store i64 %after, ptr %counter
  %failed = icmp eq ptr %made, null
  br i1 %failed, label %done, label %inspect
inspect:
  %kind = call ptr @type_of(ptr %made)
  %unusual = extractvalue %WholeCall %table, 3
  %is_unusual = icmp eq ptr %kind, %unusual
  br i1 %is_unusual, label %finish, label %done
finish:
  %finisher = call ptr @object_at(ptr %pair, i64 1)
  %finished = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr %finisher, ptr %root, ptr %made, ptr null)
  call void @Py_DecRef(ptr %made)
  %is_undone = icmp eq ptr %finished, %missing
  br i1 %is_undone, label %undone, label %done
undone:
  call void @Py_DecRef(ptr %finished)
  br label %general
general:
  %fallback = extractvalue %WholeCall %table, 5
  %answer = call ptr @PyObject_Call(ptr %fallback, ptr %arguments, ptr %keywords)
  br label %done
done:
  %result = phi ptr [ null, %entry ], [ null, %read ], [ null, %count ], [ %made, %inspect ], [ %finished, %finish ], [ %answer, %general ]
  call void @Py_DecRef(ptr %root)
  ret ptr %result
}

%LoopGate = type {
  i64, ; 0 how many more visits it is to turn away
  i64, ; 1 but only until this time
  i64, ; 2 a range of fewer trips never passes
  i64, ; 3 one of more always does
  ptr, ; 4 the type of a range's iterator
  i64  ; 5 the position of its length
}

; A Python function from a loop's iterator to whether its hook is to be asked.
define ptr @mw_loop_gate(ptr %self, ptr %iterator) {
entry:
  %address = call ptr @table_of(ptr %self)
  %type = call ptr @type_of(ptr %iterator)
  %range = call ptr @object_at(ptr %address, i64 4)
  %is_range = icmp eq ptr %type, %range
  br i1 %is_range, label %measure, label %count
measure:
  %position = call i64 @word(ptr %address, i64 5)
  %trips = call i64 @word(ptr %iterator, i64 %position)
  %least = call i64 @word(ptr %address, i64 2)
  %is_short = icmp slt i64 %trips, %least
  br i1 %is_short, label %done, label %compare
compare:
  %most = call i64 @word(ptr %address, i64 3)
  %is_long = icmp sgt i64 %trips, %most
  br i1 %is_long, label %done, label %count
count:
  %visits = load i64, ptr %address
  %is_shut = icmp sgt i64 %visits, 0
  br i1 %is_shut, label %time, label %done
time:
  %until = call i64 @word(ptr %address, i64 1)
  %now = call i64 @now(i32 6) ; CLOCK_MONOTONIC_COARSE
  %is_over = icmp sge i64 %now, %until
  br i1 %is_over, label %done, label %refuse
refuse:
  %fewer = sub i64 %visits, 1
  store i64 %fewer, ptr %address
  br label %done
done:
  %passes = phi i64 [ 0, %measure ], [ 1, %compare ], [ 1, %count ], [ 1, %time ], [ 0, %refuse ]
  %answer = call ptr @PyBool_FromLong(i64 %passes)
  ret ptr %answer
}
