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

; Of an array: its position, the offsets of its first byte and of its end, whether it is written
%Span = type { i64, i64, i64, i64 }

declare ptr @PyObject_GetItem(ptr, ptr)
declare ptr @PyObject_GetAttr(ptr, ptr)
declare ptr @PyObject_GenericGetAttr(ptr, ptr)
declare ptr @_PyType_Lookup(ptr, ptr)
declare ptr @PyDict_GetItem(ptr, ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare i32 @PyObject_RichCompareBool(ptr, ptr, i32)
declare i64 @PyObject_Size(ptr)
declare ptr @PyBool_FromLong(i64)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare ptr @PyMem_Malloc(i64)
declare void @PyMem_Free(ptr)
declare ptr @PyErr_NoMemory()
declare ptr @PyErr_Occurred()
declare i32 @PyErr_ExceptionMatches(ptr)
declare void @PyErr_Clear()

@PyExc_AttributeError = external global ptr

define internal ptr @object_at(ptr %objects, i64 %position) alwaysinline {
  %address = getelementptr ptr, ptr %objects, i64 %position
  %object = load ptr, ptr %address
  ret ptr %object
}

; `positions` begins with their number. Without a function, the result is a tuple of the objects.
define internal ptr @apply(ptr %function, ptr %positions, ptr %found) {
entry:
  %count = load i64, ptr %positions
  %packs = icmp eq ptr %function, null
  %slots = select i1 %packs, i64 0, i64 %count
  %operands = alloca ptr, i64 %slots
  br i1 %packs, label %allocate, label %look
allocate:
  %new = call ptr @PyTuple_New(i64 %count)
  %made = icmp ne ptr %new, null
  br i1 %made, label %look, label %raise
look:
  %tuple = phi ptr [ null, %entry ], [ %new, %allocate ], [ %tuple, %pack ], [ %tuple, %pass ]
  %at = phi i64 [ 0, %entry ], [ 0, %allocate ], [ %next, %pack ], [ %next, %pass ]
  %over = icmp eq i64 %at, %count
  br i1 %over, label %finish, label %each
each:
  %next = add i64 %at, 1
  %position.address = getelementptr i64, ptr %positions, i64 %next
  %position = load i64, ptr %position.address
  %object = call ptr @object_at(ptr %found, i64 %position)
  br i1 %packs, label %pack, label %pass
pack:
  call void @Py_IncRef(ptr %object)
  call i32 @PyTuple_SetItem(ptr %tuple, i64 %at, ptr %object)
  br label %look
pass:
  %operand = getelementptr ptr, ptr %operands, i64 %at
  store ptr %object, ptr %operand
  br label %look
finish:
  br i1 %packs, label %packed, label %call
packed:
  ret ptr %tuple
call:
  %result = call ptr @PyObject_Vectorcall(ptr %function, ptr %operands, i64 %count, ptr null)
  ret ptr %result
raise:
  ret ptr null
}

define internal { i64, i64 } @ends_of(%Span %span, ptr %found) alwaysinline {
  %position = extractvalue %Span %span, 0
  %first = extractvalue %Span %span, 1
  %end = extractvalue %Span %span, 2
  %array = call ptr @object_at(ptr %found, i64 %position)
  %body = call ptr @body(ptr %array)
  %data = load i64, ptr %body
  %low = add i64 %data, %first
  %high = add i64 %data, %end
  %half = insertvalue { i64, i64 } poison, i64 %low, 0
  %both = insertvalue { i64, i64 } %half, i64 %high, 1
  ret { i64, i64 } %both
}

; `table` is the number of spans, and then the spans.
define internal i1 @are_apart(ptr %table, ptr %found) {
entry:
  %count = load i64, ptr %table
  %spans = getelementptr i64, ptr %table, i64 1
  br label %outer
outer:
  %at = phi i64 [ 0, %entry ], [ %next, %first ], [ %next, %inner ]
  %over = icmp eq i64 %at, %count
  br i1 %over, label %yes, label %first
first:
  %next = add i64 %at, 1
  %span.address = getelementptr %Span, ptr %spans, i64 %at
  %span = load %Span, ptr %span.address
  %ends = call { i64, i64 } @ends_of(%Span %span, ptr %found)
  %low = extractvalue { i64, i64 } %ends, 0
  %high = extractvalue { i64, i64 } %ends, 1
  %flag = extractvalue %Span %span, 3
  %written = icmp ne i64 %flag, 0
  br i1 %written, label %inner, label %outer
inner:
  %other = phi i64 [ 0, %first ], [ %following, %second ]
  %compared = icmp eq i64 %other, %count
  br i1 %compared, label %outer, label %second
second:
  %following = add i64 %other, 1
  %other.address = getelementptr %Span, ptr %spans, i64 %other
  %other.span = load %Span, ptr %other.address
  %other.ends = call { i64, i64 } @ends_of(%Span %other.span, ptr %found)
  %other.low = extractvalue { i64, i64 } %other.ends, 0
  %other.high = extractvalue { i64, i64 } %other.ends, 1
  %begins = icmp ult i64 %low, %other.high
  %reaches = icmp ult i64 %other.low, %high
  %differs = icmp ne i64 %at, %other
  %meets = and i1 %begins, %reaches
  %overlaps = and i1 %meets, %differs
  br i1 %overlaps, label %no, label %inner
yes:
  ret i1 true
no:
  ret i1 false
}

; `names` has the default, and the string "__dict__".
define internal ptr @instance_entry(ptr %holder, ptr %key, ptr %names) {
entry:
  %default = call ptr @object_at(ptr %names, i64 0)
  %name = call ptr @object_at(ptr %names, i64 1)
  %dict = call ptr @PyObject_GenericGetAttr(ptr %holder, ptr %name)
  %has = icmp ne ptr %dict, null
  br i1 %has, label %look, label %classify
look:
  %stored = call ptr @PyDict_GetItem(ptr %dict, ptr %key)
  %absent = icmp eq ptr %stored, null
  %value = select i1 %absent, ptr %default, ptr %stored
  call void @Py_IncRef(ptr %value)
  call void @Py_DecRef(ptr %dict)
  ret ptr %value
classify:
  %kind = load ptr, ptr @PyExc_AttributeError
  %matches = call i32 @PyErr_ExceptionMatches(ptr %kind)
  %expected = icmp ne i32 %matches, 0
  br i1 %expected, label %forgive, label %raise
forgive:
  call void @PyErr_Clear()
  call void @Py_IncRef(ptr %default)
  ret ptr %default
raise:
  ret ptr null
}

; A new reference, or null with an exception set. `found` has the objects of the earlier reads.
define internal ptr @perform(%Read %read, ptr %found) alwaysinline {
entry:
  %position = extractvalue %Read %read, 0
  %how = extractvalue %Read %read, 1
  %reader = extractvalue %Read %read, 2
  %key = extractvalue %Read %read, 3
  %source = call ptr @object_at(ptr %found, i64 %position)
  switch i64 %how, label %call [
    i64 0, label %borrowed
    i64 1, label %item
    i64 2, label %attribute
    i64 3, label %of_dict
    i64 4, label %again
    i64 5, label %of_instance
    i64 6, label %of_class
    i64 7, label %applied
    i64 8, label %applied
    i64 9, label %apart
  ]
again:
  br label %borrowed
item:
  %element = call ptr @PyObject_GetItem(ptr %source, ptr %key)
  ret ptr %element
attribute:
  %field = call ptr @PyObject_GetAttr(ptr %source, ptr %key)
  ret ptr %field
of_instance:
  %kept = call ptr @instance_entry(ptr %source, ptr %key, ptr %reader)
  ret ptr %kept
of_dict:
  %in_dict = call ptr @PyDict_GetItem(ptr %source, ptr %key)
  br label %or_default
of_class:
  %in_class = call ptr @_PyType_Lookup(ptr %source, ptr %key)
  br label %or_default
or_default:
  %stored = phi ptr [ %in_dict, %of_dict ], [ %in_class, %of_class ]
  %absent = icmp eq ptr %stored, null
  %either = select i1 %absent, ptr %reader, ptr %stored
  br label %borrowed
borrowed:
  %value = phi ptr [ %key, %entry ], [ %either, %or_default ], [ %source, %again ]
  call void @Py_IncRef(ptr %value)
  ret ptr %value
applied:
  %computed = call ptr @apply(ptr %reader, ptr %key, ptr %found)
  ret ptr %computed
apart:
  %are_apart = call i1 @are_apart(ptr %key, ptr %found)
  %flag = zext i1 %are_apart to i64
  %answer = call ptr @PyBool_FromLong(i64 %flag)
  ret ptr %answer
call:
  %result = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr %reader, ptr %source, ptr %key, ptr null)
  ret ptr %result
}

; It may be false with an exception set.
define internal i1 @holds(%Read %read, ptr %value, ptr %found) alwaysinline {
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
  %before = call ptr @object_at(ptr %found, i64 %position)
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
  %body = call ptr @body(ptr %found)
  %objects = call ptr @object_at(ptr %body, i64 1) ; A list has its length, and then its items.
  store ptr %first, ptr %objects
  br label %look
look:
  %at = phi i64 [ 0, %start ], [ %next, %test ]
  %over = icmp eq i64 %at, %count
  br i1 %over, label %done, label %each
each:
  %read.address = getelementptr %Read, ptr %reads, i64 %at
  %read = load %Read, ptr %read.address
  %value = call ptr @perform(%Read %read, ptr %objects)
  %got = icmp ne ptr %value, null
  br i1 %got, label %test, label %miss
test:
  %next = add i64 %at, 1
  %place = getelementptr ptr, ptr %objects, i64 %next
  store ptr %value, ptr %place
  %held = call i1 @holds(%Read %read, ptr %value, ptr %objects)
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
