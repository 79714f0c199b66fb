// RUN: mw-opt "%s" -p loop-tile,loop-simplify | filecheck "%s"

// All rows go over one panel of `b` before the next.
// CHECK-LABEL: @product(
// CHECK:       scf.for %[[LEFT:.*]] = %c0 to %n step %[[WIDTH:.*]] : i64
// CHECK-DAG:   %[[RIGHT:.*]] = arith.addi %[[LEFT]], %[[WIDTH]]
// CHECK-DAG:   %[[START:.*]] = arith.maxsi %c0, %[[LEFT]]
// CHECK:       %[[STOP:.*]] = arith.minsi %n, %[[RIGHT]]
// CHECK-NEXT:  scf.for %{{.*}} = %c0 to %n step %c1
// CHECK-NEXT:  scf.for %{{.*}} = %[[START]] to %[[STOP]]
func.func @product(%a: memref<?xf64>, %b: memref<?xf64>, %n: i64, %m: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %m within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f64
  %a2 = loop.view %a, %c0, %n, %c1 : !loop.view<2, f64>
  %b2 = loop.view %b, %c0, %n, %c1 : !loop.view<2, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    scf.for %j = %c0 to %n step %c1 : i64 {
      %total = scf.for %q = %c0 to %m step %c1 iter_args(%sum = %zero) -> (f64) : i64 {
        %term = loop.load %b2, %q, %j : f64
        %more = arith.addf %sum, %term : f64
        scf.yield %more : f64
      }
      loop.store %a2, %i, %j, %total
    }
  }
  func.return
}
