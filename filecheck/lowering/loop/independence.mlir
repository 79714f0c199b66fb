// RUN: mw-opt "%s" -p loop-mark-independent,loop-simplify | filecheck "%s"

// Each trip reads what the last has written.
// CHECK-LABEL: @recurrence(
// CHECK-NOT:   loop.independent
// CHECK:       func.return
func.func @recurrence(%a: memref<?xf64>, %n: i64, %k: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %k within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %a2 = loop.view %a, %c0, %n, %c1 : !loop.view<2, f64>
  scf.for %j = %c1 to %n step %c1 : i64 {
    %trip = loop.state 0 (%j)
    %left = arith.subi %j, %c1 : i64
    %v = loop.load %a2, %k, %left : f64
    loop.store %a2, %k, %j, %v
  }
  func.return
}

// It is guessed that `k` is not `m`.
// CHECK-LABEL: @two_rows(
// CHECK:       %[[DIFFER:.*]] = arith.cmpi ne
// CHECK:       loop.check %{{.*}}, %[[DIFFER]] reason -1
// CHECK:       } {loop.independent}
func.func @two_rows(%a: memref<?xf64>, %n: i64, %m: i64, %k: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %m within [0, 2147483647]
  loop.assume %k within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %a2 = loop.view %a, %c0, %n, %c1 : !loop.view<2, f64>
  scf.for %j = %c1 to %n step %c1 : i64 {
    %trip = loop.state 0 (%j)
    %left = arith.subi %j, %c1 : i64
    %v = loop.load %a2, %m, %left : f64
    loop.store %a2, %k, %j, %v
  }
  func.return
}

// The trips before `k`, that trip and those after it are independent in themselves.
// CHECK-LABEL: @pivot_row(
// CHECK:       scf.for %[[PIECE:.*]] = %c0 to
// CHECK:       arith.cmpi eq, %[[PIECE]], %c0
// CHECK:       scf.for %i
// CHECK:       } {loop.independent}
// CHECK-NEXT:  } {loop.independent}
// CHECK-NEXT:  } {loop.careful}
func.func @pivot_row(%a: memref<?xf64>, %n: i64, %k: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %k within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %a2 = loop.view %a, %c0, %n, %c1 : !loop.view<2, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    scf.for %j = %c0 to %n step %c1 : i64 {
      %v = loop.load %a2, %k, %j : f64
      loop.store %a2, %i, %j, %v
    }
  }
  func.return
}
