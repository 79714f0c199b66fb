; Memory for results, arenas and threads' scratch. Fresh pages cost more than a cheap kernel does,
; and malloc soon gives freed ones back, so a few large blocks are parked, in a cache of 32
; slots, for the next call. So few are quick to search.
; Nothing here takes a lock, so a fork cannot leave one held.

; It lies in the 64 bytes before a block.
%Header = type {
  i64, ; 0 the block's capacity
  ptr  ; 1 in a thread's list of scratch blocks, the next
}

; malloc reuses smaller blocks itself: glibc's maps fresh pages only from twice this size.
@least_parked = internal constant i64 65536
; memory_limit.py chooses it.
@most_parked = internal global i64 0
; A request that no parked block fits frees them down to these 64 MiB. So a program whose sizes
; keep changing peaks little above what it uses, and one with a few small sizes still finds them.
@most_parked_after_miss = internal constant i64 67108864
; A thread keeps its scratch for ever, but no block of over 16 MiB, which would not stay in a cache.
@most_scratch_kept = internal constant i64 16777216
; Two huge pages, so that the block holds a whole one. NumPy has the same threshold.
@least_for_huge_pages = internal constant i64 4194304

@parked = internal global [32 x ptr] zeroinitializer
@parked_bytes = internal global i64 0
@evictions = internal global i64 0
@scratch_key = internal global i64 0

declare i32 @posix_memalign(ptr, i64, i64)
declare void @free(ptr)
declare i32 @madvise(ptr, i64, i32)
declare i32 @pthread_key_create(ptr, ptr)
declare ptr @pthread_getspecific(i64)
declare i32 @pthread_setspecific(i64, ptr)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)

define internal ptr @header(ptr %block) {
  %header = getelementptr i8, ptr %block, i64 -64
  ret ptr %header
}

define internal i64 @capacity(ptr %block) {
  %header = call ptr @header(ptr %block)
  %capacity = load i64, ptr %header
  ret i64 %capacity
}

define internal void @release(ptr %block) {
  %header = call ptr @header(ptr %block)
  call void @free(ptr %header)
  ret void
}

define internal ptr @fresh(i64 %bytes) {
entry:
  %address = alloca ptr
  %whole = add i64 %bytes, 64
  %error = call i32 @posix_memalign(ptr %address, i64 64, i64 %whole)
  %failed = icmp ne i32 %error, 0
  br i1 %failed, label %none, label %got
none:
  ret ptr null
got:
  %header = load ptr, ptr %address
  %block = getelementptr i8, ptr %header, i64 64
  %least = load i64, ptr @least_for_huge_pages
  %large = icmp uge i64 %bytes, %least
  br i1 %large, label %advise, label %done
advise:
  %start = ptrtoint ptr %header to i64
  %negated = sub i64 0, %start
  %skipped = and i64 %negated, 65535 ; madvise needs whole pages, which have up to 64 KiB.
  %page = getelementptr i8, ptr %header, i64 %skipped
  %length = sub i64 %bytes, %skipped
  call i32 @madvise(ptr %page, i64 %length, i32 14) ; MADV_HUGEPAGE
  br label %done
done:
  store i64 %bytes, ptr %header
  ret ptr %block
}

; Puts a block, or null, into a slot, and gives what was there.
define internal ptr @swap(i64 %slot, ptr %block) {
entry:
  %address = getelementptr ptr, ptr @parked, i64 %slot
  %brings = icmp ne ptr %block, null
  br i1 %brings, label %add, label %exchange
add:
  %more = call i64 @capacity(ptr %block)
  atomicrmw add ptr @parked_bytes, i64 %more monotonic
  br label %exchange
exchange:
  %old = atomicrmw xchg ptr %address, ptr %block seq_cst
  %takes = icmp ne ptr %old, null
  br i1 %takes, label %subtract, label %done
subtract:
  %fewer = call i64 @capacity(ptr %old)
  atomicrmw sub ptr @parked_bytes, i64 %fewer monotonic
  br label %done
done:
  ret ptr %old
}

define internal void @park(i64 %slot, ptr %block) {
entry:
  %old = call ptr @swap(i64 %slot, ptr %block)
  %any = icmp ne ptr %old, null
  br i1 %any, label %evict, label %done
evict:
  call void @release(ptr %old)
  br label %done
done:
  ret void
}

define internal i1 @is_occupied(i64 %slot) {
  %address = getelementptr ptr, ptr @parked, i64 %slot
  %block = load atomic ptr, ptr %address monotonic, align 8
  %occupied = icmp ne ptr %block, null
  ret i1 %occupied
}

; The slots take turns to be emptied.
define internal i64 @next_victim() {
  %count = atomicrmw add ptr @evictions, i64 1 monotonic
  %slot = and i64 %count, 31
  ret i64 %slot
}

define internal void @trim(i64 %most) {
entry:
  br label %scan
scan:
  %tries = phi i64 [ 0, %entry ], [ %next, %evict ]
  %bytes = load atomic i64, ptr @parked_bytes monotonic, align 8
  %over = icmp sgt i64 %bytes, %most
  %untried = icmp ult i64 %tries, 32
  %again = and i1 %over, %untried
  br i1 %again, label %evict, label %done
evict:
  %slot = call i64 @next_victim()
  call void @park(i64 %slot, ptr null)
  %next = add i64 %tries, 1
  br label %scan
done:
  ret void
}

; A block aligned to 64 bytes, or null. A parked one may be larger by up to an eighth, so that
; sizes which differ a little share blocks, and yet a small array never holds a large one.
define internal ptr @take(i64 %bytes) {
entry:
  %least = load i64, ptr @least_parked
  %small = icmp ult i64 %bytes, %least
  %tolerance = lshr i64 %bytes, 3
  br i1 %small, label %allocate, label %scan
scan:
  %slot = phi i64 [ 0, %entry ], [ %next, %skip ]
  %occupied = call i1 @is_occupied(i64 %slot)
  br i1 %occupied, label %claim, label %skip
claim:
  %block = call ptr @swap(i64 %slot, ptr null)
  %won = icmp ne ptr %block, null
  br i1 %won, label %measure, label %skip
measure:
  %capacity = call i64 @capacity(ptr %block)
  %spare = sub i64 %capacity, %bytes
  %fits = icmp ule i64 %spare, %tolerance
  br i1 %fits, label %found, label %return
found:
  ret ptr %block
return:
  call void @park(i64 %slot, ptr %block)
  br label %skip
skip:
  %next = add i64 %slot, 1
  %more = icmp ult i64 %next, 32
  br i1 %more, label %scan, label %miss
miss:
  %most = load i64, ptr @most_parked_after_miss
  call void @trim(i64 %most)
  br label %allocate
allocate:
  %new = call ptr @fresh(i64 %bytes)
  ret ptr %new
}

define internal void @give(ptr %block) {
entry:
  %any = icmp ne ptr %block, null
  br i1 %any, label %measure, label %done
measure:
  %capacity = call i64 @capacity(ptr %block)
  %least = load i64, ptr @least_parked
  %most = load i64, ptr @most_parked
  %others = sub i64 %most, %capacity
  %small = icmp ult i64 %capacity, %least
  %huge = icmp slt i64 %others, 0
  %unwanted = or i1 %small, %huge
  br i1 %unwanted, label %free, label %clear
free:
  call void @release(ptr %block)
  br label %done
clear:
  call void @trim(i64 %others)
  br label %scan
scan:
  %slot = phi i64 [ 0, %clear ], [ %next, %skip ]
  %occupied = call i1 @is_occupied(i64 %slot)
  br i1 %occupied, label %skip, label %park
skip:
  %next = add i64 %slot, 1
  %more = icmp ult i64 %next, 32
  br i1 %more, label %scan, label %full
full:
  %victim = call i64 @next_victim()
  br label %park
park:
  %chosen = phi i64 [ %slot, %scan ], [ %victim, %full ]
  call void @park(i64 %chosen, ptr %block)
  br label %done
done:
  ret void
}

; NumPy's allocator interface. With it, a result owns its memory as any other array does.

define ptr @mw_array_malloc(ptr %unused, i64 %bytes) {
  %block = call ptr @take(i64 %bytes)
  ret ptr %block
}

define ptr @mw_array_calloc(ptr %unused, i64 %count, i64 %size) {
entry:
  %bytes = mul i64 %count, %size
  %block = call ptr @take(i64 %bytes)
  %got = icmp ne ptr %block, null
  br i1 %got, label %clear, label %done
clear:
  call void @llvm.memset.p0.i64(ptr %block, i8 0, i64 %bytes, i1 false)
  br label %done
done:
  ret ptr %block
}

define ptr @mw_array_realloc(ptr %unused, ptr %old, i64 %bytes) {
entry:
  %block = call ptr @take(i64 %bytes)
  %got = icmp ne ptr %block, null
  %had = icmp ne ptr %old, null
  %both = and i1 %got, %had
  br i1 %both, label %move, label %done
move:
  %capacity = call i64 @capacity(ptr %old)
  %kept = call i64 @llvm.smin.i64(i64 %capacity, i64 %bytes)
  call void @llvm.memcpy.p0.p0.i64(ptr %block, ptr %old, i64 %kept, i1 false)
  call void @give(ptr %old)
  br label %done
done:
  ret ptr %block
}

define void @mw_array_free(ptr %unused, ptr %block, i64 %bytes) {
  call void @give(ptr %block)
  ret void
}

; Each thread keeps its scratch blocks, which so stay in its own cache.

define internal ptr @link(ptr %block) {
  %header = call ptr @header(ptr %block)
  %link = getelementptr %Header, ptr %header, i32 0, i32 1
  ret ptr %link
}

define internal void @release_scratch(ptr %first) {
entry:
  br label %each
each:
  %block = phi ptr [ %first, %entry ], [ %next, %each ]
  %link = call ptr @link(ptr %block)
  %next = load ptr, ptr %link
  call void @release(ptr %block)
  %more = icmp ne ptr %next, null
  br i1 %more, label %each, label %done
done:
  ret void
}

define void @mw_init_memory(i64 %most) {
  store i64 %most, ptr @most_parked
  call i32 @pthread_key_create(ptr @scratch_key, ptr @release_scratch)
  ret void
}

; If there is no memory, it fails the call and gives null.
define ptr @mw_borrow(ptr %context, i64 %bytes) {
entry:
  %key = load i64, ptr @scratch_key
  %block = call ptr @pthread_getspecific(i64 %key)
  %any = icmp ne ptr %block, null
  br i1 %any, label %pop, label %allocate
pop:
  %link = call ptr @link(ptr %block)
  %next = load ptr, ptr %link
  call i32 @pthread_setspecific(i64 %key, ptr %next)
  %capacity = call i64 @capacity(ptr %block)
  %fits = icmp uge i64 %capacity, %bytes
  br i1 %fits, label %done, label %outgrown
outgrown:
  call void @release(ptr %block)
  br label %allocate
allocate:
  %new = call ptr @fresh(i64 %bytes)
  %got = icmp ne ptr %new, null
  br i1 %got, label %done, label %fail
fail:
  call void @mw_fail(ptr %context, i32 -1, i64 0)
  br label %done
done:
  %result = phi ptr [ %block, %pop ], [ %new, %allocate ], [ null, %fail ]
  ret ptr %result
}

define void @mw_give_back(ptr %block) {
entry:
  %capacity = call i64 @capacity(ptr %block)
  %most = load i64, ptr @most_scratch_kept
  %huge = icmp ugt i64 %capacity, %most
  br i1 %huge, label %free, label %push
free:
  call void @release(ptr %block)
  ret void
push:
  %key = load i64, ptr @scratch_key
  %next = call ptr @pthread_getspecific(i64 %key)
  %link = call ptr @link(ptr %block)
  store ptr %next, ptr %link
  call i32 @pthread_setspecific(i64 %key, ptr %block)
  ret void
}
