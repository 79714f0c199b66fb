; The draws for which NumPy and CPython export no function. Each changes a generator's state in place.

declare double @log(double)
declare double @exp(double)
declare double @llvm.sqrt.f64(double)
declare i64 @llvm.ctlz.i64(i64, i1)

; NumPy's bitgen_t, and the part of a RandomState that keeps the second of a pair of normal deviates.
%bit_generator = type { ptr, ptr, ptr, ptr }
%legacy_state = type { ptr, i32, double }

define internal double @unit(ptr %generator) {
  %state = load ptr, ptr %generator
  %place = getelementptr %bit_generator, ptr %generator, i32 0, i32 3
  %next_double = load ptr, ptr %place
  %unit = call double %next_double(ptr %state)
  ret double %unit
}

define internal double @signed_unit(ptr %generator) {
  %unit = call double @unit(ptr %generator)
  %doubled = fmul double %unit, 2.0
  %signed = fsub double %doubled, 1.0
  ret double %signed
}

; Marsaglia's polar method.
define double @mw_legacy_normal(ptr %legacy) {
entry:
  %has.place = getelementptr %legacy_state, ptr %legacy, i32 0, i32 1
  %kept.place = getelementptr %legacy_state, ptr %legacy, i32 0, i32 2
  %generator = load ptr, ptr %legacy
  %has = load i32, ptr %has.place
  %is_kept = icmp ne i32 %has, 0
  br i1 %is_kept, label %second, label %try
second:
  %kept = load double, ptr %kept.place
  store i32 0, ptr %has.place
  store double 0.0, ptr %kept.place
  ret double %kept
try:
  %x = call double @signed_unit(ptr %generator)
  %y = call double @signed_unit(ptr %generator)
  %xx = fmul double %x, %x
  %yy = fmul double %y, %y
  %square = fadd double %xx, %yy
  %is_inside = fcmp olt double %square, 1.0
  %is_off_centre = fcmp one double %square, 0.0
  %is_accepted = and i1 %is_inside, %is_off_centre
  br i1 %is_accepted, label %first, label %try
first:
  %logarithm = call double @log(double %square)
  %scaled = fmul double %logarithm, -2.0
  %ratio = fdiv double %scaled, %square
  %factor = call double @llvm.sqrt.f64(double %ratio)
  %later = fmul double %factor, %x
  store double %later, ptr %kept.place
  store i32 1, ptr %has.place
  %now = fmul double %factor, %y
  ret double %now
}

; The inversion method, for a chance up to 0.5 and a mean up to 30.
define i64 @mw_legacy_binomial(ptr %generator, i64 %count, double %chance) {
entry:
  %trials = sitofp i64 %count to double
  %failure = fsub double 1.0, %chance
  %logarithm = call double @log(double %failure)
  %exponent = fmul double %trials, %logarithm
  %of_none = call double @exp(double %exponent)
  %mean = fmul double %trials, %chance
  %variance = fmul double %mean, %failure
  %padded = fadd double %variance, 1.0
  %deviation = call double @llvm.sqrt.f64(double %padded)
  %margin = fmul double %deviation, 10.0
  %reach = fadd double %mean, %margin
  %far = fptosi double %reach to i64
  %is_nearer = icmp slt i64 %far, %count
  %bound = select i1 %is_nearer, i64 %far, i64 %count
  br label %try
try:
  %unit = call double @unit(ptr %generator)
  br label %test
test:
  %successes = phi i64 [ 0, %try ], [ %more, %step ]
  %rest = phi double [ %unit, %try ], [ %rest.next, %step ]
  %mass = phi double [ %of_none, %try ], [ %mass.next, %step ]
  %is_beyond = fcmp ogt double %rest, %mass
  br i1 %is_beyond, label %step, label %done
step:
  %more = add i64 %successes, 1
  %rest.next = fsub double %rest, %mass
  %left = sub i64 %count, %successes
  %left.real = sitofp i64 %left to double
  %more.real = sitofp i64 %more to double
  %rate = fmul double %left.real, %chance
  %above = fmul double %rate, %mass
  %below = fmul double %more.real, %failure
  %mass.next = fdiv double %above, %below
  %is_too_far = icmp sgt i64 %more, %bound
  br i1 %is_too_far, label %try, label %test
done:
  ret i64 %successes
}

; The Mersenne Twister of a random.Random: the position of the next word, and the words.
%twister = type { i32, [624 x i32] }

; Renews the words from %first to %end, each from itself and those at two distances from it.
define internal void @twist_some(ptr %state, i64 %first, i64 %end, i64 %near, i64 %far) alwaysinline {
entry:
  br label %step
step:
  %position = phi i64 [ %first, %entry ], [ %following, %step ]
  %following = add i64 %position, 1
  %place = getelementptr inbounds %twister, ptr %state, i64 0, i32 1, i64 %position
  %following.place = getelementptr inbounds i32, ptr %place, i64 %near
  %distant.place = getelementptr inbounds i32, ptr %place, i64 %far
  %word = load i32, ptr %place
  %following.word = load i32, ptr %following.place
  %distant.word = load i32, ptr %distant.place
  %top = and i32 %word, u0x80000000
  %rest = and i32 %following.word, u0x7FFFFFFF
  %joined = or i32 %top, %rest
  %halved = lshr i32 %joined, 1
  %is_odd = trunc i32 %joined to i1
  %feedback = select i1 %is_odd, i32 u0x9908B0DF, i32 0
  %twisted = xor i32 %halved, %feedback
  %new = xor i32 %distant.word, %twisted
  store i32 %new, ptr %place
  %is_last = icmp eq i64 %following, %end
  br i1 %is_last, label %done, label %step
done:
  ret void
}

; The distances are 1 and 397, modulo 624. Apart, the stretches that do not wrap are vectorised.
define internal void @twist(ptr %state) noinline {
  call void @twist_some(ptr %state, i64 0, i64 227, i64 1, i64 397)
  call void @twist_some(ptr %state, i64 227, i64 623, i64 1, i64 -227)
  call void @twist_some(ptr %state, i64 623, i64 624, i64 -623, i64 -227)
  ret void
}

; The upper %count bits of the next word, for a count from 1 to 32.
define internal i64 @next_bits(ptr %state, i64 %count) alwaysinline {
entry:
  %stored = load i32, ptr %state
  %is_spent = icmp uge i32 %stored, 624
  br i1 %is_spent, label %renew, label %temper
renew:
  call void @twist(ptr %state)
  br label %temper
temper:
  %position = phi i32 [ %stored, %entry ], [ 0, %renew ]
  %following = add i32 %position, 1
  store i32 %following, ptr %state
  %place = getelementptr %twister, ptr %state, i32 0, i32 1, i32 %position
  %a = load i32, ptr %place
  %a.moved = lshr i32 %a, 11
  %b = xor i32 %a, %a.moved
  %b.moved = shl i32 %b, 7
  %b.masked = and i32 %b.moved, u0x9D2C5680
  %c = xor i32 %b, %b.masked
  %c.moved = shl i32 %c, 15
  %c.masked = and i32 %c.moved, u0xEFC60000
  %d = xor i32 %c, %c.masked
  %d.moved = lshr i32 %d, 18
  %word = xor i32 %d, %d.moved
  %wide = zext i32 %word to i64
  %dropped = sub i64 32, %count
  %bits = lshr i64 %wide, %dropped
  ret i64 %bits
}

; random()
define double @mw_twister_unit(ptr %state) {
  %high = call i64 @next_bits(ptr %state, i64 27)
  %low = call i64 @next_bits(ptr %state, i64 26)
  %raised = shl i64 %high, 26
  %bits = or i64 %raised, %low
  %whole = sitofp i64 %bits to double
  %unit = fdiv double %whole, 9007199254740992.0
  ret double %unit
}

; getrandbits(count), for a count from 1 to 64.
define i64 @mw_twister_bits(ptr %state, i64 %count) {
entry:
  %is_short = icmp ule i64 %count, 32
  br i1 %is_short, label %one, label %two
one:
  %only = call i64 @next_bits(ptr %state, i64 %count)
  ret i64 %only
two:
  %low = call i64 @next_bits(ptr %state, i64 32)
  %rest = sub i64 %count, 32
  %high = call i64 @next_bits(ptr %state, i64 %rest)
  %raised = shl i64 %high, 32
  %bits = or i64 %raised, %low
  ret i64 %bits
}

; randrange(bound), for a positive bound.
define i64 @mw_twister_below(ptr %state, i64 %bound) {
entry:
  %zeros = call i64 @llvm.ctlz.i64(i64 %bound, i1 true)
  %count = sub i64 64, %zeros
  br label %try
try:
  %bits = call i64 @mw_twister_bits(ptr %state, i64 %count)
  %is_below = icmp ult i64 %bits, %bound
  br i1 %is_below, label %done, label %try
done:
  ret i64 %bits
}
