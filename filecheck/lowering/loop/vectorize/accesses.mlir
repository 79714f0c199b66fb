// RUN: mw-opt "%s" --split-input-file -p "loop-vectorize{lanes=4}" | filecheck "%s"

// The scalar loop stays for the last trips.
// CHECK-LABEL: @contiguous(
// CHECK: %[[REACHED:.*]] = scf.if
// CHECK: vector.load %a.data
// CHECK: arith.mulf {{.*}} : vector<4xf64>
// CHECK: vector.store
// CHECK: scf.for %i = %[[REACHED]] to %n
// CHECK: } {loop.short}
func.func @contiguous(%a.data: memref<?xf64>, %x: f64, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %a = loop.view %a.data, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %0 = loop.load %a, %i : f64
    %1 = arith.mulf %0, %x : f64
    loop.store %a, %i, %1
  }
  func.return
}

// -----

// A subscript that falls.
// CHECK-LABEL: @reversed(
// CHECK: vector.load
// CHECK: vector.shuffle {{.*}} [7, 6, 5, 4]
func.func @reversed(%a.data: memref<?xf64>, %b.data: memref<?xf64>, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %a = loop.view %a.data, %c0, %c1 : !loop.view<1, f64>
  %b = loop.view %b.data, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %back = arith.subi %n, %i : i64
    %0 = loop.load %a, %back : f64
    loop.store %b, %i, %0
  }
  func.return
}

// -----

// A stride that is known at run time, and a subscript that is read.
// CHECK-LABEL: @column(
// CHECK: %[[AT:.*]] = simd.load_each %a.data, %{{.*}}, %{{.*}} : vector<4xi64>
// CHECK: simd.load_each %b.data, %[[AT]] : vector<4xf64>
func.func @column(%a.data: memref<?xi64>, %b.data: memref<?xf64>, %c.data: memref<?xf64>, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %a = loop.view %a.data, %c0, %n, %c1 : !loop.view<2, i64>
  %b = loop.view %b.data, %c0, %c1 : !loop.view<1, f64>
  %c = loop.view %c.data, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %0 = loop.load %a, %i, %c0 : i64
    %1 = loop.load %b, %0 : f64
    loop.store %c, %i, %1
  }
  func.return
}

// -----

// Both parts are stored at once.
// CHECK-LABEL: @complex(
// CHECK: vector.shuffle {{.*}} [0, 4, 1, 5, 2, 6, 3, 7]
// CHECK-NEXT: vector.store {{.*}} vector<8xf64>
// CHECK-NOT: vector.store
func.func @complex(%z.data: memref<?xf64>, %x: f64, %y: f64, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %c2 = arith.constant 2 : i64
  %z = loop.view %z.data, %c0, %c2, %c1 : !loop.view<2, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    loop.store %z, %i, %c1, %y
    loop.store %z, %i, %c0, %x
  }
  func.return
}

// -----

// `a[(i + 1) % n]` is taken to be contiguous. The scalar loop does the group in which it is not.
// CHECK-LABEL: @periodic(
// CHECK: scf.while
// CHECK: scf.while
// CHECK: arith.remui {{.*}} : i64
// CHECK: vector.reduction <maxui>
// CHECK: vector.load %a.data
// CHECK: scf.for %i
// CHECK: scf.condition
func.func @periodic(%a.data: memref<?xf64>, %b.data: memref<?xf64>, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %a = loop.view %a.data, %c0, %c1 : !loop.view<1, f64>
  %b = loop.view %b.data, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %next = arith.addi %i, %c1 : i64
    %at = arith.remui %next, %n : i64
    %0 = loop.load %a, %at : f64
    loop.store %b, %i, %0
  }
  func.return
}

// -----

// `a[i] = a[i + 1]`: all lanes read before any writes.
// CHECK-LABEL: @read_ahead(
// CHECK-NOT: scf.while
// CHECK: vector.load
func.func @read_ahead(%a.data: memref<?xf64>, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %a = loop.view %a.data, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %next = arith.addi %i, %c1 : i64
    %0 = loop.load %a, %next : f64
    loop.store %a, %i, %0
  }
  func.return
}

// -----

// `a[i + 1] = a[i]`: each trip needs the one before.
// CHECK-LABEL: @recurrence(
// CHECK-NOT: vector
func.func @recurrence(%a.data: memref<?xf64>, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %a = loop.view %a.data, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %next = arith.addi %i, %c1 : i64
    %0 = loop.load %a, %i : f64
    loop.store %a, %next, %0
  }
  func.return
}

// -----

// `a[i + d] = a[i]`: each group tests whether `d` is 1, 2 or 3.
// CHECK-LABEL: @unknown_distance(
// CHECK: %[[SPAN:.*]] = arith.constant 2 : i64
// CHECK: %[[MEETS:.*]] = arith.cmpi ule, %{{.*}}, %[[SPAN]]
// CHECK: scf.if %[[MEETS]]
// CHECK: else
// CHECK: vector.load
func.func @unknown_distance(%a.data: memref<?xf64>, %d: i64, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %a = loop.view %a.data, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %next = arith.addi %i, %d : i64
    %0 = loop.load %a, %i : f64
    loop.store %a, %next, %0
  }
  func.return
}
