; The ends of a replay: making its result, and the shortcut, which is all of one in a single call.

; Makes reads with no tests, from two objects at positions 0 and 1, and gives what the last finds.
define internal ptr @make(ptr %self, ptr %first, ptr %second) {
entry:
  %address = call ptr @table_of(ptr %self)
  %table = load %Reads, ptr %address
  %count = extractvalue %Reads %table, 0
  %reads = extractvalue %Reads %table, 1
  %length = add i64 %count, 2
  %bytes = mul i64 %length, 8
  %objects = call ptr @PyMem_Malloc(i64 %bytes)
  %allocated = icmp ne ptr %objects, null
  br i1 %allocated, label %start, label %starved
starved:
  %nothing = call ptr @PyErr_NoMemory()
  ret ptr %nothing
start:
  %second.place = getelementptr ptr, ptr %objects, i64 1
  %made = getelementptr ptr, ptr %objects, i64 2
  store ptr %first, ptr %objects
  store ptr %second, ptr %second.place
  br label %each
each:
  %at = phi i64 [ 0, %start ], [ %next, %each ]
  %read.address = getelementptr %Read, ptr %reads, i64 %at
  %read = load %Read, ptr %read.address
  %value = call ptr @perform(%Read %read, ptr %objects)
  %place = getelementptr ptr, ptr %made, i64 %at
  store ptr %value, ptr %place
  %next = add i64 %at, 1
  %got = icmp ne ptr %value, null
  %more = icmp ult i64 %next, %count
  %goes_on = and i1 %got, %more
  br i1 %goes_on, label %each, label %look
look:
  %earlier = phi i64 [ 0, %each ], [ %following, %release ]
  %over = icmp eq i64 %earlier, %at
  br i1 %over, label %done, label %release
release:
  %part = call ptr @object_at(ptr %made, i64 %earlier)
  call void @Py_DecRef(ptr %part)
  %following = add i64 %earlier, 1
  br label %look
done:
  call void @PyMem_Free(ptr %objects)
  ret ptr %value
}

define ptr @mw_make(ptr %self, ptr %pair) {
  %first = call ptr @PyTuple_GetItem(ptr %pair, i64 0)
  %second = call ptr @PyTuple_GetItem(ptr %pair, i64 1)
  %result = call ptr @make(ptr %self, ptr %first, ptr %second)
  ret ptr %result
}

%Shortcut = type {
  ptr, ; 0 the `self` of mw_read_again
  ptr, ; 1 the `self` of mw_call, whose arguments are what the reads found
  ptr, ; 2 the `self` of mw_make, which starts from those and from the program's results
  ptr, ; 3 what to call if there are keywords, or a read does not hold
  ptr  ; 4 two counters: calls, and their nanoseconds
}

@PyList_Type = external global i8

declare ptr @PyObject_Call(ptr, ptr, ptr)
declare i64 @PyDict_Size(ptr)

; A Python function that makes the reads, calls the program if they hold, and gives its results.
define ptr @mw_shortcut(ptr %self, ptr %arguments, ptr %keywords) {
entry:
  %address = call ptr @table_of(ptr %self)
  %table = load %Shortcut, ptr %address
  %plain = icmp eq ptr %keywords, null
  br i1 %plain, label %read, label %count_keywords
count_keywords:
  %named = call i64 @PyDict_Size(ptr %keywords)
  %none = icmp eq i64 %named, 0
  br i1 %none, label %read, label %general
read:
  %reads = extractvalue %Shortcut %table, 0
  %found = call ptr @mw_read_again(ptr %reads, ptr %arguments)
  %raised = icmp eq ptr %found, null
  br i1 %raised, label %raise, label %judge
judge:
  %type = call ptr @type_of(ptr %found)
  %held = icmp eq ptr %type, @PyList_Type
  br i1 %held, label %call, label %miss
miss:
  call void @Py_DecRef(ptr %found)
  br label %general
general:
  %fallback = extractvalue %Shortcut %table, 3
  %answer = call ptr @PyObject_Call(ptr %fallback, ptr %arguments, ptr %keywords)
  ret ptr %answer
call:
  %program = extractvalue %Shortcut %table, 1
  %started = call i64 @now(i32 1) ; CLOCK_MONOTONIC
  %results = call ptr @mw_call(ptr %program, ptr %found)
  %ended = call i64 @now(i32 1) ; CLOCK_MONOTONIC
  %failed = icmp eq ptr %results, null
  br i1 %failed, label %done, label %count
count:
  %counters = extractvalue %Shortcut %table, 4
  %taken = sub i64 %ended, %started
  %steps = insertelement <2 x i64> <i64 1, i64 0>, i64 %taken, i32 1
  %before = load <2 x i64>, ptr %counters, align 8
  %after = add <2 x i64> %before, %steps
  store <2 x i64> %after, ptr %counters, align 8
  %recipe = extractvalue %Shortcut %table, 2
  %made = call ptr @make(ptr %recipe, ptr %found, ptr %results)
  call void @Py_DecRef(ptr %results)
  br label %done
done:
  %result = phi ptr [ null, %call ], [ %made, %count ]
  call void @Py_DecRef(ptr %found)
  ret ptr %result
raise:
  ret ptr null
}
