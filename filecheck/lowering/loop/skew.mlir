// RUN: mw-opt "%s" -p loop-skew,loop-simplify | filecheck "%s"

// To read `a[i - 1, j + 1]`, a row must lag two columns.
// CHECK-LABEL: @ahead(
// CHECK-DAG:   %[[ROWS:.*]] = arith.constant 8 : i64
// CHECK-DAG:   %[[LAG:.*]] = arith.constant 2 : i64
// CHECK:       scf.for %{{.*}} = %c1 to %n step %[[ROWS]]
// CHECK:       scf.for %[[STEP:.*]] = %c1 to
// CHECK:       scf.for %[[ROW:.*]] = %{{.*}} to
// CHECK:       %[[BEHIND:.*]] = arith.muli %[[ROW]], %[[LAG]]
// CHECK-NEXT:  arith.subi %[[STEP]], %[[BEHIND]]
// CHECK:       } {loop.careful, loop.independent, loop.short}
func.func @ahead(%a: memref<?xf64>, %n: i64, %m: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %m within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %a2 = loop.view %a, %c0, %n, %c1 : !loop.view<2, f64>
  scf.for %i = %c1 to %n step %c1 : i64 {
    %above = arith.subi %i, %c1 : i64
    scf.for %j = %c1 to %m step %c1 : i64 {
      %left = arith.subi %j, %c1 : i64
      %column = arith.addi %j, %c1 : i64
      %last = loop.load %a2, %i, %left : f64
      %other = loop.load %a2, %above, %column : f64
      %sum = arith.divf %last, %other : f64
      loop.store %a2, %i, %j, %sum
    }
  }
  func.return
}

// No lag is enough for `a[i - 1, m - j]`.
// CHECK-LABEL: @mirrored(
// CHECK:       scf.for %i
// CHECK:       scf.for %j
// CHECK-NOT:   loop.careful
func.func @mirrored(%a: memref<?xf64>, %n: i64, %m: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %m within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %a2 = loop.view %a, %c0, %n, %c1 : !loop.view<2, f64>
  scf.for %i = %c1 to %n step %c1 : i64 {
    %above = arith.subi %i, %c1 : i64
    scf.for %j = %c1 to %m step %c1 : i64 {
      %left = arith.subi %j, %c1 : i64
      %column = arith.subi %m, %j : i64
      %last = loop.load %a2, %i, %left : f64
      %other = loop.load %a2, %above, %column : f64
      %sum = arith.divf %last, %other : f64
      loop.store %a2, %i, %j, %sum
    }
  }
  func.return
}
