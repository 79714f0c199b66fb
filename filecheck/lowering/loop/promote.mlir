// RUN: mw-opt "%s" -p loop-promote | filecheck "%s"

// Without trips the element need not exist.
// CHECK-LABEL: @sum(
// CHECK:       %[[HAS_TRIPS:.*]] = arith.cmpi slt, %c0, %n
// CHECK-NEXT:  scf.if %[[HAS_TRIPS]]
// CHECK-NEXT:  %[[FIRST:.*]] = loop.load %a1, %k
// CHECK-NEXT:  %[[LAST:.*]] = scf.for {{.*}} = %[[FIRST]])
// CHECK-NOT:   %a1
// CHECK:       }
// CHECK-NEXT:  loop.store %a1, %k, %[[LAST]]
func.func @sum(%a: memref<?xf64>, %x: memref<?xf64>, %n: i64, %k: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %k within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %a1 = loop.view %a, %c0, %c1 : !loop.view<1, f64>
  %x1 = loop.view %x, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %v = loop.load %x1, %i : f64
    %old = loop.load %a1, %k : f64
    %new = arith.addf %old, %v : f64
    loop.store %a1, %k, %new
  }
  func.return
}

// One trip may read the element as `a[i]`.
// CHECK-LABEL: @aliased(
// CHECK-NOT:   iter_args
// CHECK:       func.return
func.func @aliased(%a: memref<?xf64>, %n: i64, %k: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %k within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %a1 = loop.view %a, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %v = loop.load %a1, %i : f64
    %old = loop.load %a1, %k : f64
    %new = arith.addf %old, %v : f64
    loop.store %a1, %k, %new
  }
  func.return
}

// The element is touched only if the condition has held.
// CHECK-LABEL: @conditional(
// CHECK-NOT:   loop.load %a1
// CHECK:       %[[HAS_TERMS:.*]], %[[SUM:.*]] = scf.for {{.*}} -> (i1, f64)
// CHECK:       } {loop.careful}
// CHECK-NEXT:  scf.if %[[HAS_TERMS]]
// CHECK-NEXT:  %[[OLD:.*]] = loop.load %a1, %k
// CHECK-NEXT:  arith.addf %[[OLD]], %[[SUM]]
func.func @conditional(%a: memref<?xf64>, %x: memref<?xf64>, %n: i64, %k: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %k within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f64
  %a1 = loop.view %a, %c0, %c1 : !loop.view<1, f64>
  %x1 = loop.view %x, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %v = loop.load %x1, %i : f64
    %is_term = arith.cmpf ogt, %v, %zero : f64
    scf.if %is_term {
      %old = loop.load %a1, %k : f64
      %new = arith.addf %old, %v : f64
      loop.store %a1, %k, %new
    }
  }
  func.return
}

// Memory is still as it was before the loop, so Python goes on from there.
// CHECK-LABEL: @checked(
// CHECK:       %[[ENTRY:.*]] = loop.state 0(%c0)
// CHECK:       iter_args
// CHECK:       loop.check %[[ENTRY]], %is_divisor reason -1
func.func @checked(%a: memref<?xf64>, %x: memref<?xf64>, %n: i64, %k: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %k within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f64
  %a1 = loop.view %a, %c0, %c1 : !loop.view<1, f64>
  %x1 = loop.view %x, %c0, %c1 : !loop.view<1, f64>
  scf.for %round = %c0 to %n step %c1 : i64 {
    scf.for %i = %c0 to %n step %c1 : i64 {
      %trip = loop.state 0 (%i)
      %old = loop.load %a1, %k : f64
      %v = loop.load %x1, %i : f64
      %is_divisor = arith.cmpf une, %v, %zero : f64
      loop.check %trip, %is_divisor reason 1
      %new = arith.divf %old, %v : f64
      loop.store %a1, %k, %new
    }
  }
  func.return
}
