; Runs a table of steps on the words of a frame: they take words from Python's objects, work out
; others, and test them. words.py fills the table, and says what each step does.

%Step = type { i64, i64, i64, i64 }

%Strided = type {
  ptr, ; 0 dtype
  i64, ; 1 dimensions
  i64, ; 2 the flags ALIGNED and WRITEABLE
  i64, ; 3 bytes of an element
  ptr, ; 4 the dimensions, from the fastest
  i64, ; 5 how many of those fill their memory
  i64, ; 6 whether that is the layout of a C-contiguous array
  i64  ; 7 the two words for the span of its bytes
}

declare i32 @PyIndex_Check(ptr)
declare i64 @PyLong_AsLongLong(ptr)
declare double @PyFloat_AsDouble(ptr)
declare i32 @PyList_Append(ptr, ptr)
declare i32 @PyObject_GetBuffer(ptr, ptr, i32)
declare void @PyBuffer_Release(ptr)

define internal i64 @word(ptr %words, i64 %position) alwaysinline {
  %address = getelementptr i64, ptr %words, i64 %position
  %word = load i64, ptr %address
  ret i64 %word
}

define internal void @set_word(ptr %words, i64 %position, i64 %word) alwaysinline {
  %address = getelementptr i64, ptr %words, i64 %position
  store i64 %word, ptr %address
  ret void
}

; A list has its length, and then its items.
define internal ptr @item_of(ptr %list, i64 %position) alwaysinline {
  %body = call ptr @body(ptr %list)
  %items = call ptr @object_at(ptr %body, i64 1)
  %item = call ptr @object_at(ptr %items, i64 %position)
  ret ptr %item
}

; False, with an exception set, for an integer that does not fit.
define internal i1 @take_number(ptr %number, ptr %to) {
entry:
  %is_index = call i32 @PyIndex_Check(ptr %number)
  %is_float = icmp eq i32 %is_index, 0
  br i1 %is_float, label %float, label %integer
float:
  %value = call double @PyFloat_AsDouble(ptr %number)
  store double %value, ptr %to
  %float.is_sure = fcmp une double %value, -1.0
  br i1 %float.is_sure, label %yes, label %ask
integer:
  %word = call i64 @PyLong_AsLongLong(ptr %number)
  store i64 %word, ptr %to
  %is_sure = icmp ne i64 %word, -1
  br i1 %is_sure, label %yes, label %ask
ask:
  %error = call ptr @PyErr_Occurred()
  %fits = icmp eq ptr %error, null
  ret i1 %fits
yes:
  ret i1 true
}

; What the function gives for the object, which `found` then keeps. Null if it raises.
define internal ptr @kept_result(ptr %function, ptr %object, ptr %found) {
entry:
  %result = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr %function, ptr %object, ptr null)
  %got = icmp ne ptr %result, null
  br i1 %got, label %keep, label %no
keep:
  %status = call i32 @PyList_Append(ptr %found, ptr %result)
  call void @Py_DecRef(ptr %result)
  %kept = icmp eq i32 %status, 0
  br i1 %kept, label %yes, label %no
yes:
  ret ptr %result
no:
  ret ptr null
}

define internal i1 @take_numbers(ptr %function, ptr %object, ptr %found, ptr %to) {
entry:
  %numbers = call ptr @kept_result(ptr %function, ptr %object, ptr %found)
  %got = icmp ne ptr %numbers, null
  br i1 %got, label %measure, label %no
measure:
  %count = call i64 @PyObject_Size(ptr %numbers)
  br label %look
look:
  %at = phi i64 [ 0, %measure ], [ %next, %each ]
  %over = icmp eq i64 %at, %count
  br i1 %over, label %yes, label %each
each:
  %number = call ptr @PySequence_GetItem(ptr %numbers, i64 %at)
  %place = getelementptr i64, ptr %to, i64 %at
  %fits = call i1 @take_number(ptr %number, ptr %place)
  call void @Py_DecRef(ptr %number)
  %next = add i64 %at, 1
  br i1 %fits, label %look, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

; The address of the bytes that the function gives, and their number.
define internal i1 @take_buffer(ptr %function, ptr %object, ptr %found, ptr %to) {
entry:
  %view = alloca [10 x i64] ; A Py_buffer, which begins with the address, the object and the size
  %bytes = call ptr @kept_result(ptr %function, ptr %object, ptr %found)
  %got = icmp ne ptr %bytes, null
  br i1 %got, label %ask, label %no
ask:
  %status = call i32 @PyObject_GetBuffer(ptr %bytes, ptr %view, i32 0)
  %given = icmp eq i32 %status, 0
  br i1 %given, label %take, label %no
take:
  %address = load i64, ptr %view
  %size = call i64 @word(ptr %view, i64 2)
  store i64 %address, ptr %to
  call void @set_word(ptr %to, i64 1, i64 %size)
  call void @PyBuffer_Release(ptr %view)
  ret i1 true
no:
  ret i1 false
}

; Whether an array that is not C-contiguous has this order, and so many dense dimensions, and no
; element that could be written by two subscripts.
define internal i1 @has_order(ptr %shape, ptr %strides, ptr %wanted) {
entry:
  %strided = load %Strided, ptr %wanted
  %rank = extractvalue %Strided %strided, 1
  %flags = extractvalue %Strided %strided, 2
  %size = extractvalue %Strided %strided, 3
  %order = extractvalue %Strided %strided, 4
  %dense = extractvalue %Strided %strided, 5
  %writeable = and i64 %flags, 1024 ; NPY_ARRAY_WRITEABLE
  %is_constant = icmp eq i64 %writeable, 0
  br label %look
look:
  %at = phi i64 [ 0, %entry ], [ %next, %each ]
  %span = phi i64 [ %size, %entry ], [ %wider, %each ]
  %last.dim = phi i64 [ %rank, %entry ], [ %dim, %each ]
  %last.pace = phi i64 [ 0, %entry ], [ %pace, %each ]
  %over = icmp eq i64 %at, %rank
  br i1 %over, label %done, label %each
each:
  %dim = call i64 @word(ptr %order, i64 %at)
  %extent = call i64 @word(ptr %shape, i64 %dim)
  %stride = call i64 @word(ptr %strides, i64 %dim)
  %negated = sub i64 0, %stride
  %is_backwards = icmp slt i64 %stride, 0
  %distance = select i1 %is_backwards, i64 %negated, i64 %stride
  %is_still = icmp eq i64 %extent, 1
  %pace = select i1 %is_still, i64 -1, i64 %distance
  %is_slower = icmp ugt i64 %pace, %last.pace
  %is_level = icmp eq i64 %pace, %last.pace
  %is_earlier = icmp slt i64 %dim, %last.dim
  %is_ordered = select i1 %is_level, i1 %is_earlier, i1 %is_slower
  %adjoins = icmp eq i64 %stride, %span
  %is_dense = or i1 %adjoins, %is_still
  %must_be_dense = icmp slt i64 %at, %dense
  %is_free = icmp sgt i64 %at, %dense
  %agrees = icmp eq i1 %is_dense, %must_be_dense
  %is_as_dense = or i1 %agrees, %is_free
  %clears = icmp uge i64 %pace, %span
  %is_apart = or i1 %clears, %is_constant
  %rest = srem i64 %stride, %size
  %is_whole = icmp eq i64 %rest, 0
  %is_sound = and i1 %is_apart, %is_whole
  %is_alike = and i1 %is_ordered, %is_as_dense
  %holds = and i1 %is_sound, %is_alike
  %moves = sub i64 %extent, 1
  %reach = mul i64 %distance, %moves
  %wider = add i64 %span, %reach
  %next = add i64 %at, 1
  br i1 %holds, label %look, label %done
done:
  ret i1 %over
}

define internal i1 @take_array(ptr %object, ptr %wanted, ptr %words, ptr %to) {
entry:
  %body = call ptr @body(ptr %object)
  %array = load %Array, ptr %body
  %strided = load %Strided, ptr %wanted
  %data = load i64, ptr %body
  %rank.narrow = extractvalue %Array %array, 1
  %shape = extractvalue %Array %array, 2
  %strides = extractvalue %Array %array, 3
  %dtype = extractvalue %Array %array, 5
  %flags.narrow = extractvalue %Array %array, 6
  %rank = zext i32 %rank.narrow to i64
  %flags = zext i32 %flags.narrow to i64
  %dtype.wanted = extractvalue %Strided %strided, 0
  %rank.wanted = extractvalue %Strided %strided, 1
  %flags.wanted = extractvalue %Strided %strided, 2
  %size = extractvalue %Strided %strided, 3
  %flags.masked = and i64 %flags, 1280 ; NPY_ARRAY_ALIGNED and NPY_ARRAY_WRITEABLE
  %rank.same = icmp eq i64 %rank, %rank.wanted
  %flags.same = icmp eq i64 %flags.masked, %flags.wanted
  %alike = and i1 %rank.same, %flags.same
  br i1 %alike, label %dtypes, label %no
dtypes:
  %identical = icmp eq ptr %dtype, %dtype.wanted
  br i1 %identical, label %layouts, label %ask
ask:
  %equivalent = call ptr @python(i32 3)
  %answer = call i8 %equivalent(ptr %dtype, ptr %dtype.wanted)
  %equal = icmp ne i8 %answer, 0
  br i1 %equal, label %layouts, label %no
layouts:
  %is_contiguous = trunc i64 %flags to i1 ; NPY_ARRAY_C_CONTIGUOUS
  br i1 %is_contiguous, label %contiguous, label %ordered
contiguous:
  %flag = extractvalue %Strided %strided, 6
  %is_wanted = trunc i64 %flag to i1
  br i1 %is_wanted, label %look, label %no
ordered:
  %has_order = call i1 @has_order(ptr %shape, ptr %strides, ptr %wanted)
  br i1 %has_order, label %look, label %no
look:
  %dim = phi i64 [ 0, %contiguous ], [ 0, %ordered ], [ %next, %each ]
  %low = phi i64 [ %data, %contiguous ], [ %data, %ordered ], [ %lower, %each ]
  %high = phi i64 [ %data, %contiguous ], [ %data, %ordered ], [ %higher, %each ]
  %is_empty = phi i1 [ false, %contiguous ], [ false, %ordered ], [ %has_none, %each ]
  %over = icmp eq i64 %dim, %rank
  br i1 %over, label %done, label %each
each:
  %next = add i64 %dim, 1
  %extent = call i64 @word(ptr %shape, i64 %dim)
  %stride = call i64 @word(ptr %strides, i64 %dim)
  %step = sdiv i64 %stride, %size
  %step.position = add i64 %next, %rank
  call void @set_word(ptr %to, i64 %next, i64 %extent)
  call void @set_word(ptr %to, i64 %step.position, i64 %step)
  %moves = sub i64 %extent, 1
  %reach = mul i64 %stride, %moves
  %is_backwards = icmp slt i64 %reach, 0
  %down = select i1 %is_backwards, i64 %reach, i64 0
  %up = sub i64 %reach, %down
  %lower = add i64 %low, %down
  %higher = add i64 %high, %up
  %is_zero = icmp eq i64 %extent, 0
  %has_none = or i1 %is_empty, %is_zero
  br label %look
done:
  store i64 %data, ptr %to
  %last = add i64 %high, %size
  %end = select i1 %is_empty, i64 0, i64 %last
  %position = extractvalue %Strided %strided, 7
  %span = getelementptr i64, ptr %words, i64 %position
  store i64 %low, ptr %span
  call void @set_word(ptr %span, i64 1, i64 %end)
  ret i1 true
no:
  ret i1 false
}

; A span is its first address and its end. Those of one group may meet.
define internal i1 @spans_are_apart(ptr %spans, i64 %count, ptr %groups) {
entry:
  br label %outer
outer:
  %at = phi i64 [ 1, %entry ], [ %next, %inner ]
  %over = icmp sge i64 %at, %count
  br i1 %over, label %done, label %first
first:
  %next = add i64 %at, 1
  %span = getelementptr [2 x i64], ptr %spans, i64 %at
  %low = load i64, ptr %span
  %high = call i64 @word(ptr %span, i64 1)
  %group = call i64 @word(ptr %groups, i64 %at)
  br label %inner
inner:
  %other = phi i64 [ 0, %first ], [ %following, %second ]
  %compared = icmp eq i64 %other, %at
  br i1 %compared, label %outer, label %second
second:
  %following = add i64 %other, 1
  %other.span = getelementptr [2 x i64], ptr %spans, i64 %other
  %other.low = load i64, ptr %other.span
  %other.high = call i64 @word(ptr %other.span, i64 1)
  %other.group = call i64 @word(ptr %groups, i64 %other)
  %begins = icmp ult i64 %low, %other.high
  %reaches = icmp ult i64 %other.low, %high
  %differs = icmp ne i64 %group, %other.group
  %meets = and i1 %begins, %reaches
  %overlaps = and i1 %meets, %differs
  br i1 %overlaps, label %done, label %inner
done:
  ret i1 %over
}

; Whether all hold. It may be false with an exception set. The table ends with the operation 0.
define internal i1 @run_steps(ptr %steps, ptr %words, ptr %found) {
entry:
  br label %look
look:
  %address = phi ptr [ %steps, %entry ], [ %next, %judge ], [ %next, %write ]
  %next = getelementptr %Step, ptr %address, i64 1
  %operation = load i64, ptr %address
  %x = call i64 @word(ptr %address, i64 1)
  %y = call i64 @word(ptr %address, i64 2)
  %z = call i64 @word(ptr %address, i64 3)
  %to = getelementptr i64, ptr %words, i64 %x
  %pointer = inttoptr i64 %z to ptr
  switch i64 %operation, label %yes [
    i64 1, label %copy
    i64 2, label %within
    i64 3, label %number
    i64 4, label %array
    i64 5, label %apart
    i64 6, label %write
    i64 7, label %compare
    i64 8, label %sum
    i64 9, label %product
    i64 10, label %divide
    i64 11, label %load
    i64 12, label %numbers
    i64 13, label %identity
    i64 14, label %clock
    i64 15, label %buffer
  ]
copy:
  %copied = call i64 @word(ptr %words, i64 %y)
  br label %write
sum:
  %augend = call i64 @word(ptr %words, i64 %y)
  %addend = call i64 @word(ptr %words, i64 %z)
  %total = add i64 %augend, %addend
  br label %write
product:
  %first = call i64 @word(ptr %words, i64 %y)
  %second = call i64 @word(ptr %words, i64 %z)
  %multiple = mul i64 %first, %second
  br label %write
load:
  %memory = call ptr @object_at(ptr %words, i64 %y)
  %loaded = call i64 @word(ptr %memory, i64 %z)
  br label %write
identity:
  %object = call ptr @item_of(ptr %found, i64 %y)
  %id = ptrtoint ptr %object to i64
  %id.end = add i64 %id, 1
  call void @set_word(ptr %to, i64 1, i64 %id.end)
  br label %write
clock:
  %earlier = load i64, ptr %to
  %now = call i64 @now(i32 1) ; CLOCK_MONOTONIC
  %elapsed = sub i64 %now, %earlier
  br label %write
write:
  %result = phi i64 [ %y, %look ], [ %copied, %copy ], [ %total, %sum ], [ %multiple, %product ], [ %loaded, %load ], [ %id, %identity ], [ %elapsed, %clock ]
  store i64 %result, ptr %to
  br label %look
divide:
  %dividend = call i64 @word(ptr %words, i64 %y)
  %quotient = sdiv i64 %dividend, %z
  %rest = srem i64 %dividend, %z
  store i64 %quotient, ptr %to
  %is_exact = icmp eq i64 %rest, 0
  br label %judge
within:
  %value = load i64, ptr %to
  %above = icmp sge i64 %value, %y
  %below = icmp sle i64 %value, %z
  %is_within = and i1 %above, %below
  br label %judge
compare:
  %left = load i64, ptr %to
  %right = call i64 @word(ptr %words, i64 %y)
  %is_equal = icmp eq i64 %left, %right
  %must_be_equal = trunc i64 %z to i1
  %agrees = icmp eq i1 %is_equal, %must_be_equal
  br label %judge
number:
  %scalar = call ptr @item_of(ptr %found, i64 %y)
  %fits = call i1 @take_number(ptr %scalar, ptr %to)
  br label %judge
numbers:
  %source = call ptr @item_of(ptr %found, i64 %y)
  %all_fit = call i1 @take_numbers(ptr %pointer, ptr %source, ptr %found, ptr %to)
  br label %judge
buffer:
  %sequence = call ptr @item_of(ptr %found, i64 %y)
  %is_copied = call i1 @take_buffer(ptr %pointer, ptr %sequence, ptr %found, ptr %to)
  br label %judge
array:
  %ndarray = call ptr @item_of(ptr %found, i64 %y)
  %is_alike = call i1 @take_array(ptr %ndarray, ptr %pointer, ptr %words, ptr %to)
  br label %judge
apart:
  %are_apart = call i1 @spans_are_apart(ptr %to, i64 %y, ptr %pointer)
  br label %judge
judge:
  %holds = phi i1 [ %is_exact, %divide ], [ %is_within, %within ], [ %agrees, %compare ], [ %fits, %number ], [ %all_fit, %numbers ], [ %is_copied, %buffer ], [ %is_alike, %array ], [ %are_apart, %apart ]
  br i1 %holds, label %look, label %no
yes:
  ret i1 true
no:
  ret i1 false
}
