; The memory that a loop function allocates. It all belongs to a heap, and goes with that.
; A large block comes from memory.ll. Small ones are cut from such blocks, and are never freed alone.

%Heap = type {
  ptr, ; 0 the list of its large blocks
  ptr, ; 1 where the next small block may start
  i64, ; 2 the bytes that are left from there
  i64  ; 3 the size of the large block that is being cut up
}

; The rest of memory.ll's %Header. A small block has only the last two words before it.
%Owned = type {
  i64,       ; 0 the capacity
  ptr,       ; 1 the next in the list
  ptr,       ; 2 the word that points to this one
  [3 x i64],
  i64,       ; 4 the bytes that it can hold
  i64        ; 5 the bytes in use, which generated code writes
}

; From here on a block is worth a header of 64 bytes, and gains from its alignment.
@least_large = internal constant i64 512
; The blocks for cutting double in size, so that a run with few small arrays takes little.
@least_cut = internal constant i64 2048
@most_cut = internal constant i64 1048576
; No machine has so many bytes, and sums of them cannot overflow.
@most_elements = internal constant i64 72057594037927936

define internal ptr @owned(ptr %block, i64 %word) {
  %header = call ptr @header(ptr %block)
  %address = getelementptr i64, ptr %header, i64 %word
  ret ptr %address
}

define internal void @link_block(ptr %word, ptr %block) {
entry:
  store ptr %block, ptr %word
  %any = icmp ne ptr %block, null
  br i1 %any, label %back, label %done
back:
  %holder = call ptr @owned(ptr %block, i64 2)
  store ptr %word, ptr %holder
  br label %done
done:
  ret void
}

define internal ptr @large_block(ptr %heap, i64 %bytes) {
entry:
  %block = call ptr @take(i64 %bytes)
  %got = icmp ne ptr %block, null
  br i1 %got, label %link, label %done
link:
  %first = load ptr, ptr %heap
  %next = call ptr @owned(ptr %block, i64 1)
  call void @link_block(ptr %next, ptr %first)
  call void @link_block(ptr %heap, ptr %block)
  br label %done
done:
  ret ptr %block
}

; The size is a multiple of 16.
define internal ptr @small_block(ptr %heap, i64 %bytes) {
entry:
  %top.address = getelementptr %Heap, ptr %heap, i32 0, i32 1
  %left.address = getelementptr %Heap, ptr %heap, i32 0, i32 2
  %size.address = getelementptr %Heap, ptr %heap, i32 0, i32 3
  %whole = add i64 %bytes, 16
  %old.top = load ptr, ptr %top.address
  %old.left = load i64, ptr %left.address
  %fits = icmp ule i64 %whole, %old.left
  br i1 %fits, label %cut, label %refill
refill:
  %old.size = load i64, ptr %size.address
  %least = load i64, ptr @least_cut
  %most = load i64, ptr @most_cut
  %doubled = shl i64 %old.size, 1
  %capped = call i64 @llvm.smin.i64(i64 %doubled, i64 %most)
  %size = call i64 @llvm.smax.i64(i64 %capped, i64 %least)
  store i64 %size, ptr %size.address
  %new = call ptr @large_block(ptr %heap, i64 %size)
  %got = icmp ne ptr %new, null
  br i1 %got, label %cut, label %none
none:
  ret ptr null
cut:
  %top = phi ptr [ %old.top, %entry ], [ %new, %refill ]
  %left = phi i64 [ %old.left, %entry ], [ %size, %refill ]
  %new.top = getelementptr i8, ptr %top, i64 %whole
  %new.left = sub i64 %left, %whole
  store ptr %new.top, ptr %top.address
  store i64 %new.left, ptr %left.address
  %block = getelementptr i8, ptr %top, i64 16
  ret ptr %block
}

; Takes a large block out of its heap.
define internal void @disown(ptr %block) {
  %next.address = call ptr @owned(ptr %block, i64 1)
  %holder.address = call ptr @owned(ptr %block, i64 2)
  %next = load ptr, ptr %next.address
  %holder = load ptr, ptr %holder.address
  call void @link_block(ptr %holder, ptr %next)
  ret void
}

define void @mw_free_block(ptr %block) {
entry:
  %address = getelementptr i64, ptr %block, i64 -2
  %capacity = load i64, ptr %address
  %least = load i64, ptr @least_large
  %large = icmp uge i64 %capacity, %least
  br i1 %large, label %free, label %done
free:
  call void @disown(ptr %block)
  call void @give(ptr %block)
  br label %done
done:
  ret void
}

; Replaces a slot's block, which is none if its limit is 0, by one for `count` elements. It gives the
; new block and limit, or zeros. A block that has been outgrown once gets half as much again.
define { ptr, i64 } @mw_grow_block(ptr %heap, ptr %old, i64 %limit, i64 %count, i64 %size) {
entry:
  %most = load i64, ptr @most_elements
  %possible = icmp ult i64 %count, %most
  %needed = mul i64 %count, %size
  %outgrown = icmp ne i64 %limit, 0
  br i1 %possible, label %inspect, label %none
inspect:
  br i1 %outgrown, label %free, label %measure
free:
  call void @mw_free_block(ptr %old)
  %half = lshr i64 %needed, 1
  br label %measure
measure:
  %spare = phi i64 [ 0, %inspect ], [ %half, %free ]
  %wanted = add i64 %needed, %spare
  %raised = add i64 %wanted, 15
  %bytes = and i64 %raised, -16
  %least = load i64, ptr @least_large
  %is_large = icmp uge i64 %bytes, %least
  %allocate = select i1 %is_large, ptr @large_block, ptr @small_block
  %block = call ptr %allocate(ptr %heap, i64 %bytes)
  %got = icmp ne ptr %block, null
  br i1 %got, label %done, label %none
done:
  %capacity.address = getelementptr i64, ptr %block, i64 -2
  store i64 %bytes, ptr %capacity.address
  %elements = udiv i64 %bytes, %size
  %new.limit = add i64 %elements, 1
  %with.block = insertvalue { ptr, i64 } undef, ptr %block, 0
  %slot = insertvalue { ptr, i64 } %with.block, i64 %new.limit, 1
  ret { ptr, i64 } %slot
none:
  ret { ptr, i64 } zeroinitializer
}

define void @mw_free_heap(ptr %heap) {
entry:
  br label %look
look:
  %block = load ptr, ptr %heap
  %any = icmp ne ptr %block, null
  br i1 %any, label %free, label %done
free:
  call void @disown(ptr %block)
  call void @give(ptr %block)
  br label %look
done:
  ret void
}
