; Memory for the stacks on which loops keep what their gradients need. Generated code takes records
; from a pool by itself, and calls these functions when the pool is full or no longer needed.

%StackPool = type {
  ptr, ; 0 the next record
  i64, ; 1 the bytes that are left from there
  ptr  ; 2 the newest block, which links to the one before it
}

; Of all pools of the process together. memory_limit.py chooses the most.
@stacked_bytes = internal global i64 0
@mw_most_stacked = global i64 0
; Blocks grow fourfold from a page to these 64 MiB, so that few are needed and all can be parked.
@largest_stack_block = internal constant i64 67108864

; Makes room for at least one record, or else fails the call. It gives the call's status.
define i32 @mw_grow_pool(ptr %context, ptr %pool, i64 %record) {
entry:
  %room.address = getelementptr %StackPool, ptr %pool, i32 0, i32 1
  %newest.address = getelementptr %StackPool, ptr %pool, i32 0, i32 2
  %newest = load ptr, ptr %newest.address
  %any = icmp ne ptr %newest, null
  br i1 %any, label %measure, label %choose
measure:
  %capacity = call i64 @capacity(ptr %newest)
  %fourfold = shl i64 %capacity, 2
  br label %choose
choose:
  %wanted = phi i64 [ 4096, %entry ], [ %fourfold, %measure ]
  %largest = load i64, ptr @largest_stack_block
  %capped = call i64 @llvm.smin.i64(i64 %wanted, i64 %largest)
  %waste = urem i64 %capped, %record
  %whole = sub i64 %capped, %waste
  %bytes = call i64 @llvm.smax.i64(i64 %whole, i64 %record)
  %stacked = load atomic i64, ptr @stacked_bytes monotonic, align 8
  %most = load i64, ptr @mw_most_stacked
  %left = sub i64 %most, %stacked
  %fits = icmp sle i64 %bytes, %left
  br i1 %fits, label %allocate, label %fail
allocate:
  %block = call ptr @take(i64 %bytes)
  %got = icmp ne ptr %block, null
  br i1 %got, label %add, label %fail
add:
  %taken = call i64 @capacity(ptr %block)
  atomicrmw add ptr @stacked_bytes, i64 %taken monotonic
  %link = call ptr @link(ptr %block)
  store ptr %newest, ptr %link
  store ptr %block, ptr %pool
  store i64 %bytes, ptr %room.address
  store ptr %block, ptr %newest.address
  br label %done
fail:
  call void @mw_fail(ptr %context, i32 -1, i64 0)
  br label %done
done:
  %status = call i32 @status(ptr %context)
  ret i32 %status
}

define void @mw_empty_pool(ptr %pool) {
entry:
  %newest.address = getelementptr %StackPool, ptr %pool, i32 0, i32 2
  %newest = load ptr, ptr %newest.address
  store %StackPool zeroinitializer, ptr %pool
  br label %check
check:
  %block = phi ptr [ %newest, %entry ], [ %older, %free ]
  %any = icmp ne ptr %block, null
  br i1 %any, label %free, label %done
free:
  %link = call ptr @link(ptr %block)
  %older = load ptr, ptr %link
  %capacity = call i64 @capacity(ptr %block)
  atomicrmw sub ptr @stacked_bytes, i64 %capacity monotonic
  call void @give(ptr %block)
  br label %check
done:
  ret void
}
