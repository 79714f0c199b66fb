// RUN: mw-opt "%s" -p loop-interchange,loop-simplify | filecheck "%s"

// A triangle is turned over, and the store before it gets its own loop.
// CHECK-LABEL: @columns(
// CHECK:       scf.for %{{.*}} = %c0 to %m
// CHECK-NEXT:  loop.state 0(%c0)
// CHECK-NEXT:  loop.store %x1
// CHECK:       scf.for %[[I:.*]] = %c0 to %n
// CHECK-NEXT:  loop.state 0(%c0)
// CHECK-NEXT:  %[[NEXT:.*]] = arith.addi %c1, %[[I]]
// CHECK-NEXT:  %[[STOP:.*]] = arith.minsi %m, %[[NEXT]]
// CHECK-NEXT:  scf.for %[[J:.*]] = %c0 to %[[STOP]]
// CHECK-NEXT:  loop.load %b2, %[[I]], %[[J]]
// CHECK:       } {loop.careful}
func.func @columns(%a: memref<?xf64>, %b: memref<?xf64>, %x: memref<?xf64>, %n: i64, %m: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %m within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f64
  %a2 = loop.view %a, %c0, %n, %c1 : !loop.view<2, f64>
  %b2 = loop.view %b, %c0, %n, %c1 : !loop.view<2, f64>
  %x1 = loop.view %x, %c0, %c1 : !loop.view<1, f64>
  scf.for %j = %c0 to %m step %c1 : i64 {
    %column = loop.state 0 (%j)
    loop.store %x1, %j, %zero
    scf.for %i = %j to %n step %c1 : i64 {
      %trip = loop.state 1 (%j, %i)
      %v = loop.load %b2, %i, %j : f64
      loop.store %a2, %i, %j, %v
    }
  }
  func.return
}

// `a[i - 1, j + 1]` is read before it is written, and would be after.
// CHECK-LABEL: @antidiagonal(
// CHECK:       scf.for %j
// CHECK:       scf.for %i
// CHECK-NOT:   loop.careful
func.func @antidiagonal(%a: memref<?xf64>, %x: memref<?xf64>, %n: i64, %m: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %m within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f64
  %a2 = loop.view %a, %c0, %n, %c1 : !loop.view<2, f64>
  %x1 = loop.view %x, %c0, %c1 : !loop.view<1, f64>
  scf.for %j = %c0 to %m step %c1 : i64 {
    %column = loop.state 0 (%j)
    loop.store %x1, %j, %zero
    scf.for %i = %c1 to %n step %c1 : i64 {
      %trip = loop.state 1 (%j, %i)
      %above = arith.subi %i, %c1 : i64
      %right = arith.addi %j, %c1 : i64
      %v = loop.load %a2, %above, %right : f64
      loop.store %a2, %i, %j, %v
    }
  }
  func.return
}

// The sum goes inside, where it can stay in a register.
// CHECK-LABEL: @product(
// CHECK:       scf.for %i
// CHECK-NEXT:  scf.for %[[J:.*]] = %c0
// CHECK-NEXT:  scf.for %[[Q:.*]] = %c0
// CHECK:       loop.load %b2, %[[Q]], %[[J]]
func.func @product(%a: memref<?xf64>, %b: memref<?xf64>, %n: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %a2 = loop.view %a, %c0, %n, %c1 : !loop.view<2, f64>
  %b2 = loop.view %b, %c0, %n, %c1 : !loop.view<2, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    scf.for %q = %c0 to %n step %c1 : i64 {
      scf.for %j = %c0 to %n step %c1 : i64 {
        %old = loop.load %a2, %i, %j : f64
        %term = loop.load %b2, %q, %j : f64
        %new = arith.addf %old, %term : f64
        loop.store %a2, %i, %j, %new
      }
    }
  }
  func.return
}
