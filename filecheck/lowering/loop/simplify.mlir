// RUN: mw-opt "%s" -p loop-simplify | filecheck "%s"

// A division stays behind whatever has ruled out a zero, and the state stays for the polls.
// CHECK-LABEL: @invariants(
// CHECK:       %root = math.sqrt %v
// CHECK-NEXT:  %sum = arith.addf %root, %root
// CHECK-NEXT:  scf.for
// CHECK-NEXT:  loop.state 0(%i)
// CHECK-NEXT:  %share = arith.divui
// CHECK-NEXT:  loop.store %a1, %share, %sum
func.func @invariants(%a: memref<?xf64>, %n: i64, %m: i64, %v: f64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %m within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %a1 = loop.view %a, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %trip = loop.state 0 (%i)
    %root = math.sqrt %v : f64
    %again = math.sqrt %v : f64
    %sum = arith.addf %root, %again : f64
    %share = arith.divui %n, %m : i64
    %same = arith.addi %share, %c0 : i64
    loop.store %a1, %same, %sum
  }
  func.return
}

// Both arms are computed.
// CHECK-LABEL: @cheap_branch(
// CHECK-NOT:   scf.if
// CHECK:       arith.select %is_set, %next, %n
func.func @cheap_branch(%a: memref<?xf64>, %n: i64, %is_set: i1) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f64
  %a1 = loop.view %a, %c0, %c1 : !loop.view<1, f64>
  %chosen = scf.if %is_set -> (i64) {
    %next = arith.addi %n, %c1 : i64
    scf.yield %next : i64
  } else {
    scf.yield %n : i64
  }
  loop.store %a1, %chosen, %zero
  func.return
}

// An array that is only written goes, and with it a sum that feeds only itself.
// CHECK-LABEL: @dead(
// CHECK-NOT:   loop.alloc
// CHECK:       scf.for %i = %c0 to %n step %c1 : i64 {
// CHECK-NEXT:  loop.store %a1, %i, %one
// CHECK-NEXT:  }
func.func @dead(%a: memref<?xf64>, %n: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f64
  %one = arith.constant 1.0 : f64
  %a1 = loop.view %a, %c0, %c1 : !loop.view<1, f64>
  %start = loop.state 0 ()
  %t = loop.alloc %start, %n : memref<?xf64>
  %view = loop.view %t, %c0, %c1 : !loop.view<1, f64>
  %total = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %zero) -> (f64) : i64 {
    %more = arith.addf %sum, %one : f64
    loop.store %view, %i, %more
    loop.store %a1, %i, %one
    scf.yield %more : f64
  }
  func.return
}

// A sum of squares has a root.
// CHECK-LABEL: @squares(
// CHECK-NOT:   loop.check
// CHECK:       func.return
func.func @squares(%a: memref<?xf64>, %n: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f64
  %a1 = loop.view %a, %c0, %c1 : !loop.view<1, f64>
  %total = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %zero) -> (f64) : i64 {
    %v = loop.load %a1, %i : f64
    %square = arith.mulf %v, %v : f64
    %more = arith.addf %sum, %square : f64
    scf.yield %more : f64
  }
  %end = loop.state 0 ()
  %has_root = arith.cmpf uge, %total, %zero : f64
  loop.check %end, %has_root reason 1
  func.return
}
