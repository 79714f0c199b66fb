// RUN: mw-opt "%s" -p loop-fuse,loop-forward-loads,loop-simplify | filecheck "%s"

// The array between the loops is never made.
// CHECK-LABEL: @temporary(
// CHECK-NOT:   loop.alloc
// CHECK:       scf.for
// CHECK-NEXT:  %[[V:.*]] = loop.load %a1
// CHECK-NEXT:  %square = arith.mulf %[[V]], %[[V]]
// CHECK-NEXT:  loop.store %a1
// CHECK-NEXT:  } {loop.independent}
// CHECK-NEXT:  func.return
func.func @temporary(%a: memref<?xf64>, %n: i64, %m: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %m within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %a1 = loop.view %a, %c0, %c1 : !loop.view<1, f64>
  %start = loop.state 0 ()
  %t = loop.alloc %start, %m : memref<?xf64>
  %view = loop.view %t, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %v = loop.load %a1, %i : f64
    loop.store %view, %i, %v
  }
  scf.for %j = %c0 to %n step %c1 : i64 {
    %w = loop.load %view, %j : f64
    %square = arith.mulf %w, %w : f64
    loop.store %a1, %j, %square
  }
  func.return
}

// Fused, one trip would write what another reads.
// CHECK-LABEL: @shifted(
// CHECK:       loop.alloc
// CHECK:       scf.for %i
// CHECK:       scf.for %j
func.func @shifted(%a: memref<?xf64>, %n: i64, %m: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %m within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %a1 = loop.view %a, %c0, %c1 : !loop.view<1, f64>
  %start = loop.state 0 ()
  %t = loop.alloc %start, %m : memref<?xf64>
  %view = loop.view %t, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %next = arith.addi %i, %c1 : i64
    %v = loop.load %a1, %next : f64
    loop.store %view, %i, %v
  }
  scf.for %j = %c0 to %n step %c1 : i64 {
    %w = loop.load %view, %j : f64
    %square = arith.mulf %w, %w : f64
    loop.store %a1, %j, %square
  }
  func.return
}
