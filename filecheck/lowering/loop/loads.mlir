// RUN: mw-opt "%s" -p loop-forward-loads,loop-hoist-loads | filecheck "%s"

// The store to `a[n + 1]` cannot hit `a[n]`, but that to `a[m]` may hit either.
// CHECK-LABEL: @forwarded(
// CHECK:       loop.store %a1, %m, %one
// CHECK-NEXT:  %unknown = loop.load %a1, %next
func.func @forwarded(%a: memref<?xf64>, %n: i64, %m: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %m within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f64
  %one = arith.constant 1.0 : f64
  %a1 = loop.view %a, %c0, %c1 : !loop.view<1, f64>
  %next = arith.addi %n, %c1 : i64
  loop.store %a1, %n, %one
  loop.store %a1, %next, %zero
  %known = loop.load %a1, %n : f64
  loop.store %a1, %m, %known
  %unknown = loop.load %a1, %next : f64
  loop.store %a1, %c0, %unknown
  func.return
}

// The loop writes only beyond `a[k]`, which exists only if there are trips.
// CHECK-LABEL: @hoisted(
// CHECK:       %[[HAS_TRIPS:.*]] = arith.cmpi slt, %first, %n
// CHECK-NEXT:  scf.if %[[HAS_TRIPS]]
// CHECK-NEXT:  loop.load %a1, %k
// CHECK:       scf.for
// CHECK-NEXT:  %last = loop.load %a1, %c1
func.func @hoisted(%a: memref<?xf64>, %n: i64, %k: i64) attributes {loop.function} {
  loop.assume %n within [0, 2147483647]
  loop.assume %k within [0, 2147483647]
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %a1 = loop.view %a, %c0, %c1 : !loop.view<1, f64>
  %first = arith.addi %k, %c1 : i64
  scf.for %i = %first to %n step %c1 : i64 {
    %pivot = loop.load %a1, %k : f64
    %last = loop.load %a1, %c1 : f64
    %root = math.sqrt %pivot : f64
    %sum = arith.addf %root, %last : f64
    loop.store %a1, %i, %sum
  }
  func.return
}
