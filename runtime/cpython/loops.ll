; Calls a loop function from Python, and makes arrays of what it has allocated. See loops.py.

; What follows %Array in an ndarray: weak references, buffer information, and the memory's handler.
%WholeArray = type { %Array, ptr, ptr, ptr }

declare ptr @PyByteArray_AsString(ptr)

; A Python function from a frame, as a bytearray, to the call's status. Its table has the entry point.
define ptr @mw_call_loop(ptr %self, ptr %bytes) {
entry:
  %outcome = alloca [2 x i64]
  %watch = alloca %Watch
  %table = call ptr @table_of(ptr %self)
  %function = load ptr, ptr %table
  %frame = call ptr @PyByteArray_AsString(ptr %bytes)
  %thread = call ptr @mw_leave_python(ptr %watch)
  call i32 @run_alone(ptr %function, ptr %frame, ptr null, i64 0, ptr %outcome, ptr %watch)
  %interrupted = call i1 @mw_return_to_python(ptr %watch, ptr %thread)
  br i1 %interrupted, label %raise, label %done
raise:
  ret ptr null
done:
  %status = load i64, ptr %outcome
  %result = call ptr @PyLong_FromSsize_t(i64 %status)
  ret ptr %result
}

; A Python function that frees the heap of a frame. Its table has the heap's position.
define ptr @mw_free_frame(ptr %self, ptr %bytes) {
  %table = call ptr @table_of(ptr %self)
  %position = load i64, ptr %table
  %frame = call ptr @PyByteArray_AsString(ptr %bytes)
  %heap = getelementptr i64, ptr %frame, i64 %position
  call void @mw_free_heap(ptr %heap)
  %result = call ptr @PyLong_FromSsize_t(i64 0)
  ret ptr %result
}

define internal ptr @array_at(ptr %address, ptr %data) {
  %layout = load %Layout, ptr %address
  %dtype = extractvalue %Layout %layout, 0
  %rank.wide = extractvalue %Layout %layout, 1
  %rank = trunc i64 %rank.wide to i32
  %shape = extractvalue %Layout %layout, 2
  %strides = extractvalue %Layout %layout, 3
  %type = call ptr @python(i32 1)
  %new = call ptr @python(i32 2)
  %is_given = icmp ne ptr %data, null
  %flags = select i1 %is_given, i32 1024, i32 0 ; NPY_ARRAY_WRITEABLE
  call void @Py_IncRef(ptr %dtype)
  %array = call ptr %new(ptr %type, ptr %dtype, i32 %rank, ptr %shape, ptr %strides, ptr %data, i32 %flags, ptr null)
  ret ptr %array
}

; An array that takes a large block from its heap, and owns it as one from mw_new_array would.
define ptr @mw_adopt_block(ptr %layout, ptr %block) {
entry:
  %array = call ptr @array_at(ptr %layout, ptr %block)
  %made = icmp ne ptr %array, null
  br i1 %made, label %adopt, label %done
adopt:
  call void @disown(ptr %block)
  %body = call ptr @body(ptr %array)
  %flags.address = getelementptr %Array, ptr %body, i32 0, i32 6
  %handler.address = getelementptr %WholeArray, ptr %body, i32 0, i32 3
  %flags = load i32, ptr %flags.address
  %owning = or i32 %flags, 4 ; NPY_ARRAY_OWNDATA
  %handler = call ptr @python(i32 5)
  call void @Py_IncRef(ptr %handler)
  store ptr %handler, ptr %handler.address
  store i32 %owning, ptr %flags.address
  br label %done
done:
  ret ptr %array
}

; A list of new dense arrays, each a copy of one block, or an empty list if any block's size is
; not `bytes`.
define ptr @mw_copy_blocks(ptr %layout, ptr %blocks, i64 %count, i64 %bytes) {
entry:
  %list = call ptr @PyList_New(i64 %count)
  %listed = icmp ne ptr %list, null
  br i1 %listed, label %look, label %done
look:
  %at = phi i64 [ 0, %entry ], [ %next, %copy ]
  %over = icmp eq i64 %at, %count
  br i1 %over, label %done, label %measure
measure:
  %block.address = getelementptr ptr, ptr %blocks, i64 %at
  %block = load ptr, ptr %block.address
  %size.address = getelementptr i64, ptr %block, i64 -1
  %size = load i64, ptr %size.address
  %is_whole = icmp eq i64 %size, %bytes
  br i1 %is_whole, label %make, label %decline
decline:
  call void @Py_DecRef(ptr %list)
  %empty = call ptr @PyList_New(i64 0)
  ret ptr %empty
make:
  %array = call ptr @array_at(ptr %layout, ptr null)
  %made = icmp ne ptr %array, null
  br i1 %made, label %copy, label %abandon
copy:
  %body = call ptr @body(ptr %array)
  %data = load ptr, ptr %body
  call void @llvm.memcpy.p0.p0.i64(ptr %data, ptr %block, i64 %bytes, i1 false)
  call i32 @PyList_SetItem(ptr %list, i64 %at, ptr %array)
  %next = add i64 %at, 1
  br label %look
abandon:
  call void @Py_DecRef(ptr %list)
  ret ptr null
done:
  ret ptr %list
}
