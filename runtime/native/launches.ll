; Runs the ranges of a loop.parallel. Each thread starts on its own share of them, which so stays in
; its cache from one launch to the next, and then takes what is left of the others' shares.

%Launch = type {
  ptr, ; 0 context
  ptr, ; 1 the body: i64 (context, captures, begin, end, partial results, budget)
  ptr, ; 2 its captures
  i64, ; 3 the first trip
  i64, ; 4 the number of trips
  i64, ; 5 the trips of a range
  i64, ; 6 the number of ranges
  ptr, ; 7 their partial results
  i64, ; 8 how many each has
  i64, ; 9 the budget of work between two polls
  i64, ; 10 the number of shares
  ptr  ; 11 the shares
}

; The next range and the end, alone on their cache lines.
%Share = type { i64, i64, [14 x i64] }

declare i64 @llvm.umin.i64(i64, i64)
declare i64 @llvm.umax.i64(i64, i64)
declare i64 @llvm.ctlz.i64(i64, i1)

; A range that does not finish sets the call's status to 1, so that the others' polls end them too.
define internal void @run_shares(ptr %address, i64 %first) {
entry:
  %launch = load %Launch, ptr %address
  %context = extractvalue %Launch %launch, 0
  %body = extractvalue %Launch %launch, 1
  %captures = extractvalue %Launch %launch, 2
  %low = extractvalue %Launch %launch, 3
  %trips = extractvalue %Launch %launch, 4
  %length = extractvalue %Launch %launch, 5
  %partials = extractvalue %Launch %launch, 7
  %width = extractvalue %Launch %launch, 8
  %whole.budget = extractvalue %Launch %launch, 9
  %count = extractvalue %Launch %launch, 10
  %shares = extractvalue %Launch %launch, 11
  %flag = call ptr @abort_flag(ptr %context)
  br label %look
look:
  %at = phi i64 [ %first, %entry ], [ %at, %ran ], [ %at.next, %move ]
  %budget = phi i64 [ %whole.budget, %entry ], [ %left, %ran ], [ %budget, %move ]
  %share = getelementptr %Share, ptr %shares, i64 %at
  %end.address = getelementptr %Share, ptr %share, i32 0, i32 1
  %end = load i64, ptr %end.address
  %next = load atomic i64, ptr %share monotonic, align 8
  %any = icmp slt i64 %next, %end
  br i1 %any, label %claim, label %move
claim:
  %range = atomicrmw add ptr %share, i64 1 monotonic
  %won = icmp slt i64 %range, %end
  br i1 %won, label %inspect, label %move
inspect:
  %status = load atomic i64, ptr %flag monotonic, align 8
  %running = icmp eq i64 %status, 0
  br i1 %running, label %run, label %done
run:
  %skipped = mul i64 %range, %length
  %remaining = sub i64 %trips, %skipped
  %taken = call i64 @llvm.umin.i64(i64 %remaining, i64 %length)
  %from = add i64 %low, %skipped
  %to = add i64 %from, %taken
  %row = mul i64 %range, %width
  %results = getelementptr i64, ptr %partials, i64 %row
  %left = call i64 %body(ptr %context, ptr %captures, i64 %from, i64 %to, ptr %results, i64 %budget)
  br label %ran
ran:
  %finished = icmp sge i64 %left, 0
  br i1 %finished, label %look, label %fail
fail:
  call void @mw_fail(ptr %context, i32 1, i64 0)
  br label %done
move:
  %following = add i64 %at, 1
  %wraps = icmp eq i64 %following, %count
  %at.next = select i1 %wraps, i64 0, i64 %following
  %around = icmp eq i64 %at.next, %first
  br i1 %around, label %done, label %look
done:
  ret void
}

; The trips of a range, which does about 2^14 operations if that makes at most `most` ranges. Long
; ranges are whole multiples of up to 64 trips, and so of vectors and cache lines.
define internal i64 @range_length(i64 %trips, i64 %work, i64 %most) {
  %worthwhile = lshr i64 %work, 14
  %capped = call i64 @llvm.umin.i64(i64 %worthwhile, i64 %most)
  %ranges = call i64 @llvm.umax.i64(i64 %capped, i64 1)
  %last = sub i64 %trips, 1
  %less = udiv i64 %last, %ranges
  %zeros = call i64 @llvm.ctlz.i64(i64 %less, i1 false)
  %bits = sub i64 61, %zeros
  %some = call i64 @llvm.smax.i64(i64 %bits, i64 0)
  %shift = call i64 @llvm.smin.i64(i64 %some, i64 6)
  %unit = shl i64 1, %shift
  %mask = sub i64 %unit, 1
  %rounded = or i64 %less, %mask
  %length = add i64 %rounded, 1
  ret i64 %length
}

; Gives the number of ranges, or -1 if not all have finished. A thread is worth its start from about
; 2^15 operations. A launch that finds the pool in use runs alone.
define i64 @mw_launch_ranges(ptr %context, ptr %body, ptr %captures, i64 %low, i64 %high, i64 %work, ptr %partials, i64 %width, i64 %most, i64 %budget) {
entry:
  %address = alloca %Launch
  %any = icmp slt i64 %low, %high
  br i1 %any, label %divide, label %empty
empty:
  ret i64 0
divide:
  %trips = sub i64 %high, %low
  %length = call i64 @range_length(i64 %trips, i64 %work, i64 %most)
  %last = sub i64 %trips, 1
  %last.range = udiv i64 %last, %length
  %ranges = add i64 %last.range, 1
  %threads.address = getelementptr %Context, ptr %context, i32 0, i32 4
  %pool.address = getelementptr %Context, ptr %context, i32 0, i32 5
  %threads = load i64, ptr %threads.address
  %pool = load ptr, ptr %pool.address
  %use = getelementptr %Pool, ptr %pool, i32 0, i32 8
  %worthwhile = lshr i64 %work, 15
  %possible = call i64 @llvm.smin.i64(i64 %ranges, i64 %threads)
  %wanted = call i64 @llvm.smin.i64(i64 %possible, i64 %worthwhile)
  %several = icmp sgt i64 %wanted, 1
  br i1 %several, label %claim, label %prepare
claim:
  %attempt = cmpxchg ptr %use, i64 0, i64 1 acquire monotonic
  %free = extractvalue { i64, i1 } %attempt, 1
  br label %prepare
prepare:
  %is_shared = phi i1 [ false, %divide ], [ %free, %claim ]
  %count = select i1 %is_shared, i64 %wanted, i64 1
  %shares = alloca %Share, i64 %count, align 128
  %with.0 = insertvalue %Launch undef, ptr %context, 0
  %with.1 = insertvalue %Launch %with.0, ptr %body, 1
  %with.2 = insertvalue %Launch %with.1, ptr %captures, 2
  %with.3 = insertvalue %Launch %with.2, i64 %low, 3
  %with.4 = insertvalue %Launch %with.3, i64 %trips, 4
  %with.5 = insertvalue %Launch %with.4, i64 %length, 5
  %with.6 = insertvalue %Launch %with.5, i64 %ranges, 6
  %with.7 = insertvalue %Launch %with.6, ptr %partials, 7
  %with.8 = insertvalue %Launch %with.7, i64 %width, 8
  %with.9 = insertvalue %Launch %with.8, i64 %budget, 9
  %with.10 = insertvalue %Launch %with.9, i64 %count, 10
  %launch = insertvalue %Launch %with.10, ptr %shares, 11
  store %Launch %launch, ptr %address
  br label %deal
deal:
  %at = phi i64 [ 0, %prepare ], [ %at.next, %deal ]
  %begin = phi i64 [ 0, %prepare ], [ %end, %deal ]
  %at.next = add i64 %at, 1
  %scaled = mul i64 %ranges, %at.next
  %end = udiv i64 %scaled, %count
  %share = getelementptr %Share, ptr %shares, i64 %at
  %end.address = getelementptr %Share, ptr %share, i32 0, i32 1
  store i64 %begin, ptr %share
  store i64 %end, ptr %end.address
  %more = icmp slt i64 %at.next, %count
  br i1 %more, label %deal, label %start
start:
  br i1 %is_shared, label %shared, label %alone
alone:
  call void @run_shares(ptr %address, i64 0)
  br label %judge
shared:
  call void @submit(ptr %pool, ptr @run_shares, ptr %address, i64 %count, ptr %context)
  store atomic i64 0, ptr %use release, align 8
  br label %judge
judge:
  %flag = call ptr @abort_flag(ptr %context)
  %status = load i64, ptr %flag
  %finished = icmp eq i64 %status, 0
  br i1 %finished, label %done, label %failed
done:
  ret i64 %ranges
failed:
  ; A failed check ends only the launch, but may have hidden an interrupt at the same moment.
  %watch = call ptr @watch_of(ptr %context)
  %error.address = getelementptr %Watch, ptr %watch, i32 0, i32 2
  %error = load ptr, ptr %error.address
  %interrupted = icmp ne ptr %error, null
  %by_check = icmp eq i64 %status, 1
  %other = select i1 %by_check, i64 0, i64 %status
  %lasting = select i1 %interrupted, i64 -2, i64 %other
  store i64 %lasting, ptr %flag
  ret i64 -1
}

; For a loop.strip whose trips the budget does not cover. It polls, and gives the end of the strip
; and the new budget, which is -1 if the call is to end.
define { i64, i64 } @mw_next_strip(ptr %context, i64 %start, i64 %stop, i64 %step, i64 %weight, i64 %budget, i64 %whole.budget) {
entry:
  %any = icmp slt i64 %start, %stop
  br i1 %any, label %poll, label %done
poll:
  %status = call i32 @mw_poll(ptr %context)
  %running = icmp eq i32 %status, 0
  br i1 %running, label %measure, label %done
measure:
  %distance = sub i64 %stop, %start
  %trips = udiv i64 %distance, %step
  %most = udiv i64 %whole.budget, %weight
  %is_last = icmp ule i64 %trips, %most
  %covered = mul i64 %most, %step
  %pause = add i64 %start, %covered
  %work = mul i64 %trips, %weight
  %rest = sub i64 %whole.budget, %work
  %strip.end = select i1 %is_last, i64 %stop, i64 %pause
  %strip.left = select i1 %is_last, i64 %rest, i64 0
  br label %done
done:
  %end = phi i64 [ %stop, %entry ], [ %stop, %poll ], [ %strip.end, %measure ]
  %left = phi i64 [ %budget, %entry ], [ -1, %poll ], [ %strip.left, %measure ]
  %with.end = insertvalue { i64, i64 } undef, i64 %end, 0
  %strip = insertvalue { i64, i64 } %with.end, i64 %left, 1
  ret { i64, i64 } %strip
}
