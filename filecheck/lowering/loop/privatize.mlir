// RUN: mw-opt "%s" -p loop-privatize | filecheck "%s"

// Each trip writes all that it reads.
// CHECK-LABEL: @scratch(
// CHECK:       %row = loop.state
// CHECK-NEXT:  %[[T:.*]] = loop.alloc %row, %m
// CHECK-NEXT:  %[[VIEW:.*]] = loop.view %[[T]]
// CHECK:       loop.store %[[VIEW]], %j
// CHECK:       loop.load %[[VIEW]], %q
func.func @scratch(%a: memref<?xf64>, %n: i64, %m: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %m within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %a2 = loop.view %a, %c0, %n, %c1 : !loop.view<2, f64>
  %start = loop.state 0 ()
  %t = loop.alloc %start, %m : memref<?xf64>
  %view = loop.view %t, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %row = loop.state 1 (%i, %t)
    scf.for %j = %c0 to %m step %c1 : i64 {
      %v = loop.load %a2, %i, %j : f64
      loop.store %view, %j, %v
    }
    scf.for %q = %c0 to %m step %c1 : i64 {
      %w = loop.load %view, %q : f64
      loop.store %a2, %i, %q, %w
    }
  }
  func.return
}

// A trip reads what earlier ones have written.
// CHECK-LABEL: @partly_written(
// CHECK:       scf.for %i
// CHECK-NOT:   loop.alloc
func.func @partly_written(%a: memref<?xf64>, %n: i64, %m: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %m within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %a2 = loop.view %a, %c0, %n, %c1 : !loop.view<2, f64>
  %start = loop.state 0 ()
  %t = loop.alloc %start, %m : memref<?xf64>
  %view = loop.view %t, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %row = loop.state 1 (%i, %t)
    scf.for %j = %i to %m step %c1 : i64 {
      %v = loop.load %a2, %i, %j : f64
      loop.store %view, %j, %v
    }
    scf.for %q = %c0 to %m step %c1 : i64 {
      %w = loop.load %view, %q : f64
      loop.store %a2, %i, %q, %w
    }
  }
  func.return
}

// Python gets the last trip's contents.
// CHECK-LABEL: @returned(
// CHECK:       scf.for %i
// CHECK-NOT:   loop.alloc
func.func @returned(%a: memref<?xf64>, %n: i64, %m: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %m within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %a2 = loop.view %a, %c0, %n, %c1 : !loop.view<2, f64>
  %start = loop.state 0 ()
  %t = loop.alloc %start, %m : memref<?xf64>
  %view = loop.view %t, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %row = loop.state 1 (%i, %t)
    scf.for %j = %c0 to %m step %c1 : i64 {
      %v = loop.load %a2, %i, %j : f64
      loop.store %view, %j, %v
    }
    scf.for %q = %c0 to %m step %c1 : i64 {
      %w = loop.load %view, %q : f64
      loop.store %a2, %i, %q, %w
    }
  }
  %end = loop.state 2 (%t)
  loop.leave %end reason 0
  func.return
}
