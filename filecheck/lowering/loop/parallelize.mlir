// RUN: mw-opt "%s" -p loop-parallelize,loop-simplify | filecheck "%s"

// Each range has its own sum.
// CHECK-LABEL: @sum(
// CHECK:       %[[NOTHING:.*]] = arith.constant -0.0
// CHECK:       loop.parallel %c0, %n, %{{.*}}, %first
// CHECK-NEXT:  ^bb0(%[[BEGIN:.*]]: i64, %[[END:.*]]: i64):
// CHECK-NEXT:  scf.for %i = %[[BEGIN]] to %[[END]] step %c1 iter_args(%sum = %[[NOTHING]])
// CHECK:       } combine {
// CHECK:       arith.addf
func.func @sum(%a: memref<?xf64>, %n: i64, %first: f64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %a1 = loop.view %a, %c0, %c1 : !loop.view<1, f64>
  %total = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %first) -> (f64) : i64 {
    %trip = loop.state 0 (%i, %sum)
    %v = loop.load %a1, %i : f64
    %more = arith.addf %sum, %v : f64
    scf.yield %more : f64
  } {loop.independent}
  %end = loop.state 9 (%total)
  loop.leave %end reason 0
  func.return
}

// A sum in float32 keeps its order.
// CHECK-LABEL: @single_precision(
// CHECK-NOT:   loop.parallel
// CHECK:       func.return
func.func @single_precision(%a: memref<?xf32>, %n: i64, %first: f32) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %a1 = loop.view %a, %c0, %c1 : !loop.view<1, f32>
  %total = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %first) -> (f32) : i64 {
    %trip = loop.state 0 (%i, %sum)
    %v = loop.load %a1, %i : f32
    %more = arith.addf %sum, %v : f32
    scf.yield %more : f32
  } {loop.independent}
  %end = loop.state 9 (%total)
  loop.leave %end reason 0
  func.return
}

// A strip that fails is taken back, from a log of the old values.
// CHECK-LABEL: @checked(
// CHECK:       loop.alloc {{.*}} memref<?xi64>
// CHECK:       loop.alloc {{.*}} memref<?xf64>
// CHECK:       scf.for %[[FIRST:.*]] = %c0 to %n step
// CHECK:       %[[HAS_FINISHED:.*]] = loop.parallel %[[FIRST]]
// CHECK:       %[[OLD:.*]] = loop.load %x1, %i
// CHECK-NEXT:  loop.store %{{.*}}, %[[OLD]]
// CHECK:       loop.store %x1, %i, %total
// CHECK:       scf.if %[[HAS_FINISHED]] {
// CHECK-NEXT:  } else {
// CHECK:       loop.store %x1
// CHECK:       loop.leave %{{.*}} reason -1
func.func @checked(%a: memref<?xf64>, %x: memref<?xf64>, %n: i64, %m: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %m within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f64
  %a2 = loop.view %a, %c0, %n, %c1 : !loop.view<2, f64>
  %x1 = loop.view %x, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %row = loop.state 0 (%i)
    %total = scf.for %j = %c0 to %m step %c1 iter_args(%sum = %zero) -> (f64) : i64 {
      %v = loop.load %a2, %i, %j : f64
      %is_divisor = arith.cmpf une, %v, %zero : f64
      loop.check %row, %is_divisor reason 1
      %more = arith.divf %sum, %v : f64
      scf.yield %more : f64
    }
    loop.store %x1, %i, %total
  } {loop.independent}
  func.return
}
