; Calls a program of one rank, from Python or from other native code. executable.py fills the tables.

%Python = type {
  i64, ; 0 the size of an object's header, whose last word is its type
  ptr, ; 1 numpy.ndarray
  ptr, ; 2 PyArray_NewFromDescr
  ptr, ; 3 PyArray_EquivTypes
  ptr, ; 4 PyDataMem_SetHandler
  ptr, ; 5 the handler of memory.ll
  ptr  ; 6 PyArray_Scalar
}

; An ndarray after its header: data, dimensions, shape, strides, base, dtype, flags
%Array = type { ptr, i32, ptr, ptr, ptr, ptr, i32 }

%Layout = type {
  ptr, ; 0 dtype
  i64, ; 1 dimensions
  ptr, ; 2 shape
  ptr, ; 3 strides, or null for any
  i64, ; 4 the flags that matter
  i64  ; 5 their values
}

%Buffer = type {
  ptr, ; 0 layout, or null for a scalar, whose value follows its header
  i64, ; 1 an input's position among the arguments; for a result, that of the input that it is
  ptr, ; 2 or else the input itself, or null for a new result
  i64  ; 3 bytes
}

%Call = type {
  ptr, ; 0 the entry point
  i64, ; 1 bytes of arena
  ptr, ; 2 values of the symbols
  i64, ; 3 inputs
  i64, ; 4 inputs and results
  ptr, ; 5 a buffer for each
  ptr, ; 6 called with arguments that do not fit
  ptr  ; 7 called with the status and the detail of a failure
}

@mw_python = global %Python zeroinitializer
; A context whose threads these calls share.
@mw_shared_context = global ptr null

declare void @Py_IncRef(ptr)
declare ptr @PyList_New(i64)
declare i32 @PyList_SetItem(ptr, i64, ptr)
declare ptr @PySequence_GetItem(ptr, i64)
declare ptr @PyObject_CallFunctionObjArgs(ptr, ...)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_Restore(ptr, ptr, ptr)

; Its context is its own, so any number of threads may be here. `outcome` gets the failure's detail
; in its second word.
define i32 @mw_run_alone(ptr %function, ptr %buffers, ptr %symbols, i64 %bytes, ptr %outcome) {
  %status = call i32 @run_alone(ptr %function, ptr %buffers, ptr %symbols, i64 %bytes, ptr %outcome, ptr null)
  ret i32 %status
}

define internal i32 @run_alone(ptr %function, ptr %buffers, ptr %symbols, i64 %bytes, ptr %outcome, ptr %watch) alwaysinline {
entry:
  %context = alloca %Context
  store i64 0, ptr %outcome
  %needs = icmp sgt i64 %bytes, 0
  br i1 %needs, label %allocate, label %run
allocate:
  %block = call ptr @take(i64 %bytes)
  %got = icmp ne ptr %block, null
  br i1 %got, label %run, label %starved
starved:
  ret i32 -1
run:
  %arena = phi ptr [ null, %entry ], [ %block, %allocate ]
  %shared = load atomic ptr, ptr @mw_shared_context acquire, align 8
  %threads.from = getelementptr %Context, ptr %shared, i32 0, i32 4
  %pool.from = getelementptr %Context, ptr %shared, i32 0, i32 5
  %threads = load i64, ptr %threads.from
  %pool = load ptr, ptr %pool.from
  %with.arena = insertvalue %Context zeroinitializer, ptr %arena, 1
  %with.buffers = insertvalue %Context %with.arena, ptr %buffers, 2
  %with.symbols = insertvalue %Context %with.buffers, ptr %symbols, 3
  %with.threads = insertvalue %Context %with.symbols, i64 %threads, 4
  %with.pool = insertvalue %Context %with.threads, ptr %pool, 5
  %with.abort = insertvalue %Context %with.pool, ptr %outcome, 6
  %with.contexts = insertvalue %Context %with.abort, ptr %context, 7
  %with.watch = insertvalue %Context %with.contexts, ptr %watch, 18
  %filled = insertvalue %Context %with.watch, i64 1, 8
  store %Context %filled, ptr %context
  %status = call i32 %function(ptr %context)
  call void @give(ptr %arena)
  ret i32 %status
}

define internal ptr @python(i32 %field) alwaysinline {
  %address = getelementptr ptr, ptr @mw_python, i32 %field
  %value = load ptr, ptr %address
  ret ptr %value
}

define internal ptr @type_of(ptr %object) alwaysinline {
  %body = call ptr @body(ptr %object)
  %address = getelementptr ptr, ptr %body, i64 -1
  %type = load ptr, ptr %address
  ret ptr %type
}

define internal i1 @same_words(ptr %left, ptr %right, i64 %count) alwaysinline {
entry:
  br label %look
look:
  %at = phi i64 [ 0, %entry ], [ %next, %compare ]
  %over = icmp eq i64 %at, %count
  br i1 %over, label %done, label %compare
compare:
  %left.address = getelementptr i64, ptr %left, i64 %at
  %right.address = getelementptr i64, ptr %right, i64 %at
  %left.word = load i64, ptr %left.address
  %right.word = load i64, ptr %right.address
  %next = add i64 %at, 1
  %same = icmp eq i64 %left.word, %right.word
  br i1 %same, label %look, label %done
done:
  ret i1 %over
}

define internal i1 @has_layout(ptr %object, ptr %address) alwaysinline {
entry:
  %body = call ptr @body(ptr %object)
  %array = load %Array, ptr %body
  %layout = load %Layout, ptr %address
  %rank.narrow = extractvalue %Array %array, 1
  %flags.narrow = extractvalue %Array %array, 6
  %rank = zext i32 %rank.narrow to i64
  %flags = zext i32 %flags.narrow to i64
  %rank.wanted = extractvalue %Layout %layout, 1
  %mask = extractvalue %Layout %layout, 4
  %flags.wanted = extractvalue %Layout %layout, 5
  %flags.masked = and i64 %flags, %mask
  %rank.same = icmp eq i64 %rank, %rank.wanted
  %flags.same = icmp eq i64 %flags.masked, %flags.wanted
  %alike = and i1 %rank.same, %flags.same
  br i1 %alike, label %shapes, label %no
shapes:
  %shape = extractvalue %Array %array, 2
  %shape.wanted = extractvalue %Layout %layout, 2
  %shape.same = call i1 @same_words(ptr %shape, ptr %shape.wanted, i64 %rank)
  br i1 %shape.same, label %steps, label %no
steps:
  %strides = extractvalue %Array %array, 3
  %strides.wanted = extractvalue %Layout %layout, 3
  %any = icmp eq ptr %strides.wanted, null
  %count = select i1 %any, i64 0, i64 %rank
  %strides.same = call i1 @same_words(ptr %strides, ptr %strides.wanted, i64 %count)
  br i1 %strides.same, label %dtypes, label %no
dtypes:
  %dtype = extractvalue %Array %array, 5
  %dtype.wanted = extractvalue %Layout %layout, 0
  %identical = icmp eq ptr %dtype, %dtype.wanted
  br i1 %identical, label %yes, label %ask
ask:
  %equivalent = call ptr @python(i32 3)
  %answer = call i8 %equivalent(ptr %dtype, ptr %dtype.wanted)
  %equal = icmp ne i8 %answer, 0
  ret i1 %equal
yes:
  ret i1 true
no:
  ret i1 false
}

define i1 @mw_is_array(ptr %object, ptr %layout) {
entry:
  %type = call ptr @type_of(ptr %object)
  %ndarray = call ptr @python(i32 1)
  %is_array = icmp eq ptr %type, %ndarray
  br i1 %is_array, label %measure, label %no
measure:
  %fits = call i1 @has_layout(ptr %object, ptr %layout)
  ret i1 %fits
no:
  ret i1 false
}

; An uninitialised array, or null with an exception set.
define ptr @mw_new_array(ptr %address, i64 %bytes) {
entry:
  %error = alloca [3 x ptr]
  %layout = load %Layout, ptr %address
  %set_handler = call ptr @python(i32 4)
  %least = load i64, ptr @least_parked
  %large = icmp uge i64 %bytes, %least
  br i1 %large, label %switch, label %make
switch:
  %handler = call ptr @python(i32 5)
  %previous = call ptr %set_handler(ptr %handler)
  %switched = icmp ne ptr %previous, null
  br i1 %switched, label %make, label %done
make:
  %usual = phi ptr [ null, %entry ], [ %previous, %switch ]
  %dtype = extractvalue %Layout %layout, 0
  %rank.wide = extractvalue %Layout %layout, 1
  %rank = trunc i64 %rank.wide to i32
  %shape = extractvalue %Layout %layout, 2
  %type = call ptr @python(i32 1)
  %new = call ptr @python(i32 2)
  call void @Py_IncRef(ptr %dtype)
  %array = call ptr %new(ptr %type, ptr %dtype, i32 %rank, ptr %shape, ptr null, ptr null, i32 0, ptr null)
  br i1 %large, label %restore, label %done
restore:
  %value = getelementptr ptr, ptr %error, i64 1
  %traceback = getelementptr ptr, ptr %error, i64 2
  call void @PyErr_Fetch(ptr %error, ptr %value, ptr %traceback)
  %ours = call ptr %set_handler(ptr %usual)
  call void @Py_DecRef(ptr %ours)
  call void @Py_DecRef(ptr %usual)
  %saved.type = load ptr, ptr %error
  %saved.value = load ptr, ptr %value
  %saved.traceback = load ptr, ptr %traceback
  call void @PyErr_Restore(ptr %saved.type, ptr %saved.value, ptr %saved.traceback)
  br label %done
done:
  %result = phi ptr [ null, %switch ], [ %array, %make ], [ %array, %restore ]
  ret ptr %result
}

; A Python function from a list or tuple of arguments to the list of results.
define ptr @mw_call(ptr %self, ptr %arguments) {
entry:
  %outcome = alloca [2 x i64]
  %watch = alloca %Watch
  %table = call ptr @table_of(ptr %self)
  %call = load %Call, ptr %table
  %inputs = extractvalue %Call %call, 3
  %count = extractvalue %Call %call, 4
  %buffers = extractvalue %Call %call, 5
  %addresses = alloca ptr, i64 %count
  %outputs = sub i64 %count, %inputs
  %results = call ptr @PyList_New(i64 %outputs)
  %listed = icmp ne ptr %results, null
  br i1 %listed, label %look, label %abandon
look:
  %at = phi i64 [ 0, %entry ], [ %next, %note ]
  %over = icmp eq i64 %at, %count
  br i1 %over, label %run, label %each
each:
  %buffer.address = getelementptr %Buffer, ptr %buffers, i64 %at
  %buffer = load %Buffer, ptr %buffer.address
  %layout = extractvalue %Buffer %buffer, 0
  %position = extractvalue %Buffer %buffer, 1
  %fixed = extractvalue %Buffer %buffer, 2
  %is_scalar = icmp eq ptr %layout, null
  %is_input = icmp ult i64 %at, %inputs
  %is_argument = icmp sge i64 %position, 0
  br i1 %is_argument, label %fetch, label %other
other:
  br i1 %is_input, label %note, label %allocate
allocate:
  %bytes = extractvalue %Buffer %buffer, 3
  %new = call ptr @mw_new_array(ptr %layout, i64 %bytes)
  %made = icmp ne ptr %new, null
  br i1 %made, label %keep, label %abandon
fetch:
  %argument = call ptr @PySequence_GetItem(ptr %arguments, i64 %position)
  %there = icmp ne ptr %argument, null
  br i1 %there, label %fetched, label %abandon
fetched:
  br i1 %is_input, label %inspect, label %keep
inspect:
  call void @Py_DecRef(ptr %argument) ; The arguments keep it alive.
  br i1 %is_scalar, label %note, label %measure
measure:
  %fits = call i1 @mw_is_array(ptr %argument, ptr %layout)
  br i1 %fits, label %note, label %misfit
keep:
  %result = phi ptr [ %new, %allocate ], [ %argument, %fetched ]
  %number = sub i64 %at, %inputs
  call i32 @PyList_SetItem(ptr %results, i64 %number, ptr %result)
  br label %note
note:
  %array = phi ptr [ %fixed, %other ], [ %argument, %inspect ], [ %argument, %measure ], [ %result, %keep ]
  %body = call ptr @body(ptr %array)
  %elements = load ptr, ptr %body
  %data = select i1 %is_scalar, ptr %body, ptr %elements
  %address = getelementptr ptr, ptr %addresses, i64 %at
  store ptr %data, ptr %address
  %next = add i64 %at, 1
  br label %look
run:
  %function = extractvalue %Call %call, 0
  %arena = extractvalue %Call %call, 1
  %symbols = extractvalue %Call %call, 2
  %thread = call ptr @mw_leave_python(ptr %watch)
  %status = call i32 @run_alone(ptr %function, ptr %addresses, ptr %symbols, i64 %arena, ptr %outcome, ptr %watch)
  %interrupted = call i1 @mw_return_to_python(ptr %watch, ptr %thread)
  br i1 %interrupted, label %abandon, label %judge
judge:
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %report, label %done
done:
  ret ptr %results
report:
  call void @Py_DecRef(ptr %results)
  %status.wide = sext i32 %status to i64
  %detail.address = getelementptr i64, ptr %outcome, i64 1
  %detail = load i64, ptr %detail.address
  %first = call ptr @PyLong_FromSsize_t(i64 %status.wide)
  %second = call ptr @PyLong_FromSsize_t(i64 %detail)
  %fail = extractvalue %Call %call, 7
  %raised = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr %fail, ptr %first, ptr %second, ptr null)
  call void @Py_DecRef(ptr %first)
  call void @Py_DecRef(ptr %second)
  ret ptr %raised
misfit:
  call void @Py_DecRef(ptr %results)
  %mend = extractvalue %Call %call, 6
  %mended = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr %mend, ptr %arguments, ptr null)
  ret ptr %mended
abandon:
  call void @Py_DecRef(ptr %results)
  ret ptr null
}
