; The integer functions that kernels call for each lane. Both take their operands as unsigned.

define i64 @mw_ipowi(i64 %base, i64 %exponent) {
entry:
  br label %step
step:
  %square = phi i64 [ %base, %entry ], [ %square.next, %step ]
  %bits = phi i64 [ %exponent, %entry ], [ %bits.next, %step ]
  %power = phi i64 [ 1, %entry ], [ %power.next, %step ]
  %odd = trunc i64 %bits to i1
  %factor = select i1 %odd, i64 %square, i64 1
  %power.next = mul i64 %power, %factor
  %square.next = mul i64 %square, %square
  %bits.next = lshr i64 %bits, 1
  %over = icmp eq i64 %bits.next, 0
  br i1 %over, label %done, label %step
done:
  ret i64 %power.next
}

define i64 @mw_gcd(i64 %left, i64 %right) {
entry:
  br label %test
test:
  %larger = phi i64 [ %left, %entry ], [ %smaller, %step ]
  %smaller = phi i64 [ %right, %entry ], [ %rest, %step ]
  %over = icmp eq i64 %smaller, 0
  br i1 %over, label %done, label %step
step:
  %rest = urem i64 %larger, %smaller
  br label %test
done:
  ret i64 %larger
}
