// RUN: mw-opt "%s" -p loop-unroll,loop-simplify | filecheck "%s"

// Five trips are left to the vectoriser.
// CHECK-LABEL: @tiny(
// CHECK:       loop.store %a1, %c0, %zero
// CHECK-NEXT:  loop.store %a1, %c1, %zero
// CHECK-NEXT:  scf.for %j
func.func @tiny(%a: memref<?xf64>, %n: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c2 = arith.constant 2 : i64
  %c5 = arith.constant 5 : i64
  %zero = arith.constant 0.0 : f64
  %one = arith.constant 1.0 : f64
  %a1 = loop.view %a, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %c2 step %c1 : i64 {
    loop.store %a1, %i, %zero
  }
  scf.for %j = %c0 to %c5 step %c1 : i64 {
    loop.store %a1, %j, %one
  }
  func.return
}
