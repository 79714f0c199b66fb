// RUN: mw-opt "%s" -p loop-solve-recurrences,loop-simplify | filecheck "%s"

// The subscript becomes `k + 2 * i`. The state still has a value of the loop's.
// CHECK-LABEL: @induction(
// CHECK:       loop.state 0(%i, %[[OLD:.*]])
// CHECK-NEXT:  %[[TWICE:.*]] = arith.muli %i, %c2
// CHECK-NEXT:  %[[AT:.*]] = arith.addi %k, %[[TWICE]]
// CHECK-NEXT:  loop.store %a1, %[[AT]]
func.func @induction(%a: memref<?xf64>, %n: i64, %k: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %k within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c2 = arith.constant 2 : i64
  %zero = arith.constant 0.0 : f64
  %a1 = loop.view %a, %c0, %c1 : !loop.view<1, f64>
  %total = scf.for %i = %c0 to %n step %c1 iter_args(%at = %k) -> (i64) : i64 {
    %trip = loop.state 0 (%i, %at)
    loop.store %a1, %at, %zero
    %next = arith.addi %at, %c2 : i64
    scf.yield %next : i64
  }
  %end = loop.state 9 (%total)
  loop.leave %end reason 0
  func.return
}

// Every trip sets the same value.
// CHECK-LABEL: @settled(
// CHECK:       %[[HAS_TRIPS:.*]] = arith.cmpi slt, %c0, %n
// CHECK-NEXT:  arith.select %[[HAS_TRIPS]], %c1, %k
// CHECK-NOT:   scf.for
func.func @settled(%n: i64, %k: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %k within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %total = scf.for %i = %c0 to %n step %c1 iter_args(%tag = %k) -> (i64) : i64 {
    scf.yield %c1 : i64
  }
  %end = loop.state 9 (%total)
  loop.leave %end reason 0
  func.return
}

// Without trips the result is still the unrounded start.
// CHECK-LABEL: @narrow(
// CHECK:       arith.truncf %first
// CHECK-NEXT:  scf.for {{.*}} -> (f32)
// CHECK-NEXT:  loop.load
// CHECK-NEXT:  arith.addf
// CHECK-NEXT:  scf.yield
// CHECK:       arith.extf
func.func @narrow(%a: memref<?xf32>, %n: i64, %first: f64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %a1 = loop.view %a, %c0, %c1 : !loop.view<1, f32>
  %total = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %first) -> (f64) : i64 {
    %v = loop.load %a1, %i : f32
    %narrow = arith.truncf %sum : f64 to f32
    %more = arith.addf %narrow, %v : f32
    %wide = arith.extf %more : f32 to f64
    scf.yield %wide : f64
  }
  %end = loop.state 9 (%total)
  loop.leave %end reason 0
  func.return
}
