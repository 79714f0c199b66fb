// RUN: mw-opt "%s" -p loop-solve-tags,loop-simplify | filecheck "%s"

// The maximum is NumPy's scalar just if it has grown.
// CHECK-LABEL: @maximum(
// CHECK:       %total = scf.for {{.*}} -> (f64)
// CHECK:       %[[HAS_GROWN:.*]] = arith.cmpf ogt, %total, %zero
// CHECK-NEXT:  arith.select %[[HAS_GROWN]], %numpy, %python
func.func @maximum(%a: memref<?xf64>, %n: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f64
  %a1 = loop.view %a, %c0, %c1 : !loop.view<1, f64>
  %python = arith.constant 0 : i8
  %numpy = arith.constant 1 : i8
  %kind, %total = scf.for %i = %c0 to %n step %c1 iter_args(%tag = %python, %most = %zero) -> (i8, f64) : i64 {
    %v = loop.load %a1, %i : f64
    %grows = arith.cmpf ogt, %v, %most : f64
    %was_python = arith.cmpi eq, %tag, %python : i8
    %old = arith.select %was_python, %python, %numpy : i8
    %new = arith.select %grows, %numpy, %old : i8
    %greater = arith.select %grows, %v, %most : f64
    scf.yield %new, %greater : i8, f64
  }
  %end = loop.state 0 (%kind, %total)
  loop.leave %end reason 0
  func.return
}
