// RUN: mw-opt "%s" -p loop-hoist-checks,loop-simplify | filecheck "%s"

// `2 * n - 3 < m` is checked once, unless the nest has no trips.
// CHECK-LABEL: @triangle(
// CHECK:       %[[IS_EMPTY:.*]] = arith.cmpi slt, %n, %{{.*}}
// CHECK:       %[[FITS:.*]] = arith.cmpi slt, %{{.*}}, %m
// CHECK-NEXT:  %[[PASSES:.*]] = arith.ori %[[FITS]], %[[IS_EMPTY]]
// CHECK-NEXT:  %[[ENTRY:.*]] = loop.state 0(%c0)
// CHECK:       loop.check %[[ENTRY]], %[[PASSES]] reason -1
// CHECK-NEXT:  scf.for %i
// CHECK-NOT:   loop.check
func.func @triangle(%a: memref<?xf64>, %n: i64, %m: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %m within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f64
  %a1 = loop.view %a, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %row = loop.state 0 (%i)
    scf.for %j = %c0 to %i step %c1 : i64 {
      %trip = loop.state 1 (%i, %j)
      %index = arith.addi %i, %j : i64
      %exists = arith.cmpi ult, %index, %m : i64
      loop.check %trip, %exists reason 1
      loop.store %a1, %index, %zero
    }
  }
  func.return
}

// A check before the outer loop has failed for nothing.
// CHECK-LABEL: @careful(
// CHECK-NOT:   loop.check
// CHECK:       scf.for %i
// CHECK:       %[[ENTRY:.*]] = loop.state 1(%i, %c0)
// CHECK:       loop.check %[[ENTRY]], %{{.*}} reason -1
// CHECK-NEXT:  scf.for %j
// CHECK-NOT:   loop.check
func.func @careful(%a: memref<?xf64>, %n: i64, %m: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %m within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f64
  %a1 = loop.view %a, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %row = loop.state 0 (%i)
    scf.for %j = %c0 to %i step %c1 : i64 {
      %trip = loop.state 1 (%i, %j)
      %index = arith.addi %i, %j : i64
      %exists = arith.cmpi ult, %index, %m : i64
      loop.check %trip, %exists reason 1
      loop.store %a1, %index, %zero
    }
  } {loop.careful}
  func.return
}

// Nothing bounds a subscript that is read from memory.
// CHECK-LABEL: @data(
// CHECK-NOT:   loop.check
// CHECK:       scf.for %j
// CHECK:       loop.check %trip, %exists reason 1
func.func @data(%a: memref<?xf64>, %y: memref<?xi64>, %n: i64, %m: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %m within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f64
  %a1 = loop.view %a, %c0, %c1 : !loop.view<1, f64>
  %y1 = loop.view %y, %c0, %c1 : !loop.view<1, i64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %row = loop.state 0 (%i)
    scf.for %j = %c0 to %i step %c1 : i64 {
      %trip = loop.state 1 (%i, %j)
      %index = loop.load %y1, %j : i64
      %exists = arith.cmpi ult, %index, %m : i64
      loop.check %trip, %exists reason 1
      loop.store %a1, %index, %zero
    }
  }
  func.return
}

// A product is bounded by that of its factors' extremes.
// CHECK-LABEL: @flat(
// CHECK:       loop.exact mul %{{.*}} reason -1
// CHECK:       loop.check
// CHECK-NEXT:  scf.for %i
// CHECK-NOT:   loop.exact
// CHECK-NOT:   loop.check
func.func @flat(%a: memref<?xf64>, %n: i64, %m: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %m within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f64
  %a1 = loop.view %a, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %row = loop.state 0 (%i)
    scf.for %j = %c0 to %i step %c1 : i64 {
      %trip = loop.state 1 (%i, %j)
      %start = loop.exact mul %trip, %i, %n reason 2
      %index = loop.exact add %trip, %start, %j reason 2
      %exists = arith.cmpi ult, %index, %m : i64
      loop.check %trip, %exists reason 1
      loop.store %a1, %index, %zero
    }
  }
  func.return
}

// If `n` and `m` are equal, it is the condition that keeps `i + 1` in range.
// CHECK-LABEL: @guarded_by_data(
// CHECK-NOT:   loop.check
// CHECK:       scf.if
// CHECK:       loop.check %trip, %exists reason 1
func.func @guarded_by_data(%a: memref<?xf64>, %y: memref<?xi64>, %n: i64, %m: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %m within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %y1 = loop.view %y, %c0, %c1 : !loop.view<1, i64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %trip = loop.state 0 (%i)
    %flag = loop.load %y1, %i : i64
    %is_set = arith.cmpi ne, %flag, %c0 : i64
    scf.if %is_set {
      %next = arith.addi %i, %c1 : i64
      %exists = arith.cmpi ult, %next, %m : i64
      loop.check %trip, %exists reason 1
    }
  }
  func.return
}

// So many bytes cannot overflow, unless the sum starts out large.
// CHECK-LABEL: @sum_of_bytes(
// CHECK:       arith.sitofp %first
// CHECK:       loop.check %{{.*}} reason -1
// CHECK:       scf.for
// CHECK:       arith.addi %sum, %wide
func.func @sum_of_bytes(%y: memref<?xi8>, %n: i64, %first: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %y1 = loop.view %y, %c0, %c1 : !loop.view<1, i8>
  %total = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %first) -> (i64) : i64 {
    %trip = loop.state 0 (%i, %sum)
    %byte = loop.load %y1, %i : i8
    %wide = arith.extui %byte : i8 to i64
    %more = loop.exact add %trip, %sum, %wide reason 1
    scf.yield %more : i64
  }
  %end = loop.state 1 (%total)
  loop.leave %end reason 0
  func.return
}

// An index that wraps around is within range either way, so no check is left.
// CHECK-LABEL: @periodic(
// CHECK-NOT:   loop.check
// CHECK:       func.return
func.func @periodic(%n: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  scf.for %i = %c0 to %n step %c1 : i64 {
    %trip = loop.state 0 (%i)
    %before = arith.subi %i, %c1 : i64
    %is_negative = arith.cmpi slt, %before, %c0 : i64
    %extent = arith.select %is_negative, %n, %c0 : i64
    %index = arith.addi %before, %extent : i64
    %exists = arith.cmpi ult, %index, %n : i64
    loop.check %trip, %exists reason 1
  }
  func.return
}
