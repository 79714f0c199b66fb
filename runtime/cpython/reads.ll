; Makes a list of reads from Python objects again, and tests what each finds. reads.py fills the
; table, and names the ways to read and to test.

%Read = type {
  i64, ; 0 the position of the object to read from
  i64, ; 1 how to read
  ptr, ; 2 a reader to call, or the default for an absent key
  ptr, ; 3 the key
  ptr, ; 4 the type of what is found
  i64, ; 5 how to test it
  ptr, ; 6 a function to call on it first
  ptr  ; 7 what is expected: an object, a position, a length or a layout
}

; their number, the reads, and the exceptions which mean that something is absent
%Reads = type { i64, ptr, ptr }

declare ptr @PyList_GetItem(ptr, i64)
declare ptr @PyObject_GetItem(ptr, ptr)
declare ptr @PyObject_GetAttr(ptr, ptr)
declare ptr @PyDict_GetItem(ptr, ptr)
declare i32 @PyObject_RichCompareBool(ptr, ptr, i32)
declare i64 @PyObject_Size(ptr)
declare ptr @PyErr_Occurred()
declare i32 @PyErr_ExceptionMatches(ptr)
declare void @PyErr_Clear()

; A new reference, or null with an exception set.
define internal ptr @perform(%Read %read, ptr %found) {
entry:
  %position = extractvalue %Read %read, 0
  %how = extractvalue %Read %read, 1
  %reader = extractvalue %Read %read, 2
  %key = extractvalue %Read %read, 3
  %source = call ptr @PyList_GetItem(ptr %found, i64 %position)
  switch i64 %how, label %call [
    i64 0, label %borrowed
    i64 1, label %item
    i64 2, label %attribute
    i64 3, label %entry_or_default
    i64 4, label %again
  ]
again:
  br label %borrowed
item:
  %element = call ptr @PyObject_GetItem(ptr %source, ptr %key)
  ret ptr %element
attribute:
  %field = call ptr @PyObject_GetAttr(ptr %source, ptr %key)
  ret ptr %field
entry_or_default:
  %stored = call ptr @PyDict_GetItem(ptr %source, ptr %key)
  %absent = icmp eq ptr %stored, null
  %either = select i1 %absent, ptr %reader, ptr %stored
  br label %borrowed
borrowed:
  %value = phi ptr [ %key, %entry ], [ %either, %entry_or_default ], [ %source, %again ]
  call void @Py_IncRef(ptr %value)
  ret ptr %value
call:
  %result = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr %reader, ptr %source, ptr %key, ptr null)
  ret ptr %result
}

; It may be false with an exception set.
define internal i1 @holds(%Read %read, ptr %value, ptr %found) {
entry:
  %kind = extractvalue %Read %read, 4
  %how = extractvalue %Read %read, 5
  %expected = extractvalue %Read %read, 7
  %type = call ptr @type_of(ptr %value)
  %alike = icmp eq ptr %type, %kind
  br i1 %alike, label %choose, label %no
choose:
  switch i64 %how, label %summarise [
    i64 0, label %yes
    i64 1, label %identical
    i64 2, label %earlier
    i64 3, label %layout
    i64 4, label %equal
    i64 5, label %earlier
    i64 6, label %length
  ]
length:
  %items = call i64 @PyObject_Size(ptr %value)
  %wanted = ptrtoint ptr %expected to i64
  %as_long = icmp eq i64 %items, %wanted
  ret i1 %as_long
earlier:
  %position = ptrtoint ptr %expected to i64
  %before = call ptr @PyList_GetItem(ptr %found, i64 %position)
  br label %identical
identical:
  %other = phi ptr [ %expected, %choose ], [ %before, %earlier ]
  %same = icmp eq ptr %value, %other
  %must_differ = icmp eq i64 %how, 5
  %as_expected = xor i1 %same, %must_differ
  ret i1 %as_expected
layout:
  %fits = call i1 @has_layout(ptr %value, ptr %expected)
  ret i1 %fits
summarise:
  %function = extractvalue %Read %read, 6
  %summary = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr %function, ptr %value, ptr null)
  %got = icmp ne ptr %summary, null
  br i1 %got, label %equal, label %no
equal:
  %compared = phi ptr [ %value, %choose ], [ %summary, %summarise ]
  %owned = phi ptr [ null, %choose ], [ %summary, %summarise ]
  %answer = call i32 @PyObject_RichCompareBool(ptr %compared, ptr %expected, i32 2)
  call void @Py_DecRef(ptr %owned)
  %is_equal = icmp eq i32 %answer, 1
  ret i1 %is_equal
yes:
  ret i1 true
no:
  ret i1 false
}

; A Python function from the first object to a list of it and all that was found. If a read does not
; hold, it gives the number of those that did.
define ptr @mw_read_again(ptr %self, ptr %first) {
entry:
  %address = call ptr @table_of(ptr %self)
  %table = load %Reads, ptr %address
  %count = extractvalue %Reads %table, 0
  %reads = extractvalue %Reads %table, 1
  %length = add i64 %count, 1
  %found = call ptr @PyList_New(i64 %length)
  %listed = icmp ne ptr %found, null
  br i1 %listed, label %start, label %raise
start:
  call void @Py_IncRef(ptr %first)
  call i32 @PyList_SetItem(ptr %found, i64 0, ptr %first)
  br label %look
look:
  %at = phi i64 [ 0, %start ], [ %next, %test ]
  %over = icmp eq i64 %at, %count
  br i1 %over, label %done, label %each
each:
  %read.address = getelementptr %Read, ptr %reads, i64 %at
  %read = load %Read, ptr %read.address
  %value = call ptr @perform(%Read %read, ptr %found)
  %got = icmp ne ptr %value, null
  br i1 %got, label %test, label %miss
test:
  %next = add i64 %at, 1
  call i32 @PyList_SetItem(ptr %found, i64 %next, ptr %value)
  %held = call i1 @holds(%Read %read, ptr %value, ptr %found)
  br i1 %held, label %look, label %miss
done:
  ret ptr %found
miss:
  call void @Py_DecRef(ptr %found)
  %error = call ptr @PyErr_Occurred()
  %raised = icmp ne ptr %error, null
  br i1 %raised, label %classify, label %count_held
classify:
  %absent = extractvalue %Reads %table, 2
  %matches = call i32 @PyErr_ExceptionMatches(ptr %absent)
  %expected = icmp ne i32 %matches, 0
  br i1 %expected, label %forgive, label %raise
forgive:
  call void @PyErr_Clear()
  br label %count_held
count_held:
  %number = call ptr @PyLong_FromSsize_t(i64 %at)
  ret ptr %number
raise:
  ret ptr null
}

%Shortcut = type {
  ptr, ; 0 the `self` of mw_read_again
  ptr, ; 1 the `self` of mw_call, whose arguments are what the reads found
  ptr, ; 2 what to call if there are keywords, or a read does not hold
  ptr, ; 3 two counters: calls, and their nanoseconds
  i64, ; 4 the length of the tuple to give, or 0 for one result alone
  ptr  ; 5 for each result, its position among the program's, and null or a key to index it with
}

@PyList_Type = external global i8

declare ptr @PyObject_Call(ptr, ptr, ptr)
declare i64 @PyDict_Size(ptr)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)

define internal ptr @pick(ptr %results, ptr %picks, i64 %number) {
entry:
  %address = getelementptr { i64, ptr }, ptr %picks, i64 %number
  %pick = load { i64, ptr }, ptr %address
  %position = extractvalue { i64, ptr } %pick, 0
  %key = extractvalue { i64, ptr } %pick, 1
  %array = call ptr @PyList_GetItem(ptr %results, i64 %position)
  %whole = icmp eq ptr %key, null
  br i1 %whole, label %share, label %index
share:
  call void @Py_IncRef(ptr %array)
  ret ptr %array
index:
  %item = call ptr @PyObject_GetItem(ptr %array, ptr %key)
  ret ptr %item
}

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
  %fallback = extractvalue %Shortcut %table, 2
  %answer = call ptr @PyObject_Call(ptr %fallback, ptr %arguments, ptr %keywords)
  ret ptr %answer
call:
  %program = extractvalue %Shortcut %table, 1
  %started = call i64 @now(i32 1) ; CLOCK_MONOTONIC
  %results = call ptr @mw_call(ptr %program, ptr %found)
  %ended = call i64 @now(i32 1) ; CLOCK_MONOTONIC
  call void @Py_DecRef(ptr %found)
  %failed = icmp eq ptr %results, null
  br i1 %failed, label %raise, label %count
count:
  %counters = extractvalue %Shortcut %table, 3
  %taken = sub i64 %ended, %started
  %steps = insertelement <2 x i64> <i64 1, i64 0>, i64 %taken, i32 1
  %before = load <2 x i64>, ptr %counters, align 8
  %after = add <2 x i64> %before, %steps
  store <2 x i64> %after, ptr %counters, align 8
  %length = extractvalue %Shortcut %table, 4
  %picks = extractvalue %Shortcut %table, 5
  %alone = icmp eq i64 %length, 0
  br i1 %alone, label %one, label %several
one:
  %only = call ptr @pick(ptr %results, ptr %picks, i64 0)
  br label %done
several:
  %tuple = call ptr @PyTuple_New(i64 %length)
  %made = icmp ne ptr %tuple, null
  br i1 %made, label %each, label %done
each:
  %at = phi i64 [ 0, %several ], [ %next, %place ]
  %item = call ptr @pick(ptr %results, ptr %picks, i64 %at)
  %got = icmp ne ptr %item, null
  br i1 %got, label %place, label %abandon
place:
  call i32 @PyTuple_SetItem(ptr %tuple, i64 %at, ptr %item)
  %next = add i64 %at, 1
  %more = icmp ult i64 %next, %length
  br i1 %more, label %each, label %done
abandon:
  call void @Py_DecRef(ptr %tuple)
  br label %done
done:
  %result = phi ptr [ %only, %one ], [ null, %several ], [ %tuple, %place ], [ null, %abandon ]
  call void @Py_DecRef(ptr %results)
  ret ptr %result
raise:
  ret ptr null
}
