; Python functions that make objects of a frame's words, given its address. words.py fills the tables.

%Box = type {
  i64, ; 0 the position of the words
  i64, ; 1 whether the number is a float
  ptr  ; 2 for a scalar of NumPy's its dtype, or else null
}

declare ptr @PyFloat_FromDouble(double)
declare ptr @PyByteArray_FromStringAndSize(ptr, i64)
declare void @PyErr_SetNone(ptr)

@PyExc_ValueError = external global ptr

define internal ptr @boxed(ptr %box, ptr %from) {
entry:
  %dtype = call ptr @object_at(ptr %box, i64 2)
  %is_plain = icmp eq ptr %dtype, null
  br i1 %is_plain, label %plain, label %scalar
scalar:
  %new = call ptr @python(i32 6)
  %made = call ptr %new(ptr %from, ptr %dtype, ptr null)
  ret ptr %made
plain:
  %flag = call i64 @word(ptr %box, i64 1)
  %is_float = trunc i64 %flag to i1
  br i1 %is_float, label %float, label %integer
float:
  %value = load double, ptr %from
  %float.made = call ptr @PyFloat_FromDouble(double %value)
  ret ptr %float.made
integer:
  %word = load i64, ptr %from
  %integer.made = call ptr @PyLong_FromSsize_t(i64 %word)
  ret ptr %integer.made
}

define internal ptr @words_for(ptr %table, ptr %frame) alwaysinline {
  %words = call ptr @PyLong_AsVoidPtr(ptr %frame)
  %position = load i64, ptr %table
  %from = getelementptr i64, ptr %words, i64 %position
  ret ptr %from
}

define ptr @mw_box_number(ptr %self, ptr %frame) {
  %box = call ptr @table_of(ptr %self)
  %from = call ptr @words_for(ptr %box, ptr %frame)
  %number = call ptr @boxed(ptr %box, ptr %from)
  ret ptr %number
}

; The words are the address of the numbers, and their count.
define ptr @mw_box_list(ptr %self, ptr %frame) {
entry:
  %box = call ptr @table_of(ptr %self)
  %from = call ptr @words_for(ptr %box, ptr %frame)
  %numbers = load ptr, ptr %from
  %count = call i64 @word(ptr %from, i64 1)
  %list = call ptr @PyList_New(i64 %count)
  %listed = icmp ne ptr %list, null
  br i1 %listed, label %look, label %done
look:
  %at = phi i64 [ 0, %entry ], [ %next, %each ]
  %over = icmp eq i64 %at, %count
  br i1 %over, label %done, label %each
each:
  %next = add i64 %at, 1
  %address = getelementptr i64, ptr %numbers, i64 %at
  %item = call ptr @boxed(ptr %box, ptr %address)
  call i32 @PyList_SetItem(ptr %list, i64 %at, ptr %item)
  %made = icmp ne ptr %item, null
  br i1 %made, label %look, label %abandon
abandon:
  call void @Py_DecRef(ptr %list)
  ret ptr null
done:
  ret ptr %list
}

; For a dense array that is all of a block. Its table has the position of the words (the address, the
; extents, the strides), the number of dimensions, the dtype, and the least bytes to adopt.
define ptr @mw_box_array(ptr %self, ptr %frame) {
entry:
  %layout = alloca %Layout
  %table = call ptr @table_of(ptr %self)
  %from = call ptr @words_for(ptr %table, ptr %frame)
  %rank = call i64 @word(ptr %table, i64 1)
  %dtype = call ptr @object_at(ptr %table, i64 2)
  %least = call i64 @word(ptr %table, i64 3)
  %block = load ptr, ptr %from
  %shape = getelementptr i64, ptr %from, i64 1
  %strides = getelementptr i64, ptr %shape, i64 %rank
  %with.dtype = insertvalue %Layout zeroinitializer, ptr %dtype, 0
  %with.rank = insertvalue %Layout %with.dtype, i64 %rank, 1
  %with.shape = insertvalue %Layout %with.rank, ptr %shape, 2
  %filled = insertvalue %Layout %with.shape, ptr %strides, 3
  store %Layout %filled, ptr %layout
  %size = call i64 @word(ptr %block, i64 -1)
  %is_large = icmp uge i64 %size, %least
  br i1 %is_large, label %measure, label %make
measure:
  %capacity = call i64 @word(ptr %block, i64 -2)
  %twice = mul i64 %size, 2
  %is_snug = icmp ule i64 %capacity, %twice
  br i1 %is_snug, label %adopt, label %make
adopt:
  %adopted = call ptr @mw_adopt_block(ptr %layout, ptr %block)
  ret ptr %adopted
make:
  %array = call ptr @array_at(ptr %layout, ptr null)
  %made = icmp ne ptr %array, null
  br i1 %made, label %copy, label %done
copy:
  %body = call ptr @body(ptr %array)
  %data = load ptr, ptr %body
  call void @llvm.memcpy.p0.p0.i64(ptr %data, ptr %block, i64 %size, i1 false)
  br label %done
done:
  ret ptr %array
}

; The other way: from a list to a bytearray with a word for each item. Its table has the type that
; all must have, and whether that is a float. It raises ValueError if an item does not fit.
define ptr @mw_pack(ptr %self, ptr %list) {
entry:
  %table = call ptr @table_of(ptr %self)
  %kind = load ptr, ptr %table
  %flag = call i64 @word(ptr %table, i64 1)
  %is_float = trunc i64 %flag to i1
  %count = call i64 @PyObject_Size(ptr %list)
  %size = mul i64 %count, 8
  %bytes = call ptr @PyByteArray_FromStringAndSize(ptr null, i64 %size)
  %made = icmp ne ptr %bytes, null
  br i1 %made, label %start, label %done
start:
  %words = call ptr @PyByteArray_AsString(ptr %bytes)
  br label %look
look:
  %at = phi i64 [ 0, %start ], [ %next, %float ], [ %next, %integer ]
  %over = icmp eq i64 %at, %count
  br i1 %over, label %done, label %each
each:
  %next = add i64 %at, 1
  %to = getelementptr i64, ptr %words, i64 %at
  %item = call ptr @item_of(ptr %list, i64 %at)
  %type = call ptr @type_of(ptr %item)
  %alike = icmp eq ptr %type, %kind
  br i1 %alike, label %choose, label %misfit
choose:
  br i1 %is_float, label %float, label %integer
float:
  %body = call ptr @body(ptr %item)
  %bits = load i64, ptr %body
  store i64 %bits, ptr %to
  br label %look
integer:
  %fits = call i1 @take_number(ptr %item, ptr %to)
  br i1 %fits, label %look, label %misfit
misfit:
  call void @PyErr_Clear()
  call void @Py_DecRef(ptr %bytes)
  %error = load ptr, ptr @PyExc_ValueError
  call void @PyErr_SetNone(ptr %error)
  ret ptr null
done:
  ret ptr %bytes
}
