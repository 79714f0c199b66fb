// RUN: mw-opt "%s" --split-input-file -p "loop-vectorize{lanes=4 tail=masked}" | filecheck "%s"

// Its arm runs under a mask, which starts from that of the last trips.
// CHECK-LABEL: @cheap_branch(
// CHECK: %[[TAIL:.*]] = vector.create_mask
// CHECK: %[[HOLDS:.*]] = simd.compare olt
// CHECK: %[[MASK:.*]] = simd.select %[[TAIL]], %[[HOLDS]]
// CHECK-NOT: scf.if
// CHECK: vector.maskedstore {{.*}} %[[MASK]]
func.func @cheap_branch(%a.data: memref<?xf64>, %x: f64, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %a = loop.view %a.data, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %0 = loop.load %a, %i : f64
    %1 = arith.cmpf olt, %0, %x : f64
    scf.if %1 {
      loop.store %a, %i, %x
    }
  }
  func.return
}

// -----

// The uniform load may exist only if some lane takes the arm.
// CHECK-LABEL: @skipped_branch(
// CHECK: %[[ANY:.*]] = vector.reduction <maxui>
// CHECK: scf.if %[[ANY]]
// CHECK-NEXT: loop.load %b, %c0
func.func @skipped_branch(%a.data: memref<?xf64>, %b.data: memref<?xf64>, %x: f64, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %a = loop.view %a.data, %c0, %c1 : !loop.view<1, f64>
  %b = loop.view %b.data, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %0 = loop.load %a, %i : f64
    %1 = arith.cmpf olt, %0, %x : f64
    scf.if %1 {
      %2 = loop.load %b, %c0 : f64
      loop.store %a, %i, %2
    }
  }
  func.return
}

// -----

// Each lane keeps the order of its own sum.
// CHECK-LABEL: @outer_loop(
// CHECK: scf.for {{.*}} to %n step %{{.*}} iter_args({{.*}}) -> (vector<4xf32>)
// CHECK: vector.maskedload
// CHECK: arith.addf {{.*}} : vector<4xf32>
// CHECK: scf.yield
// CHECK: vector.maskedstore
func.func @outer_loop(%a.data: memref<?xf32>, %b.data: memref<?xf32>, %x: f32, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %a = loop.view %a.data, %c0, %n, %c1 : !loop.view<2, f32>
  %b = loop.view %b.data, %c0, %c1 : !loop.view<1, f32>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %total = scf.for %k = %c0 to %n step %c1 iter_args(%sum = %x) -> (f32) : i64 {
      %0 = loop.load %a, %k, %i : f32
      %1 = arith.addf %sum, %0 : f32
      scf.yield %1 : f32
    }
    loop.store %b, %i, %total
  }
  func.return
}

// -----

// One counter serves all lanes, so the rows stay contiguous.
// CHECK-LABEL: @triangle(
// CHECK: %[[MOST:.*]] = vector.reduction <maxsi>
// CHECK: scf.for %{{.*}} = %c0 to %[[MOST]]
// CHECK: simd.compare slt
// CHECK: vector.maskedstore
func.func @triangle(%a.data: memref<?xf64>, %x: f64, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %a = loop.view %a.data, %c0, %n, %c1 : !loop.view<2, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    scf.for %k = %c0 to %i step %c1 : i64 {
      loop.store %a, %k, %i, %x
    }
  }
  func.return
}

// -----

// It goes on while any lane does. The count is uniform within it, and each lane keeps its last.
// CHECK-LABEL: @escape_time(
// CHECK: scf.while {{.*}} : (vector<4xf64>, i64, vector<4xi1>, vector<4xi64>)
// CHECK: arith.addi {{.*}} : i64
// CHECK: simd.select {{.*}} : vector<4xi64>
// CHECK: %[[ANY:.*]] = vector.reduction <maxui>
// CHECK-NEXT: scf.condition(%[[ANY]])
func.func @escape_time(%a.data: memref<?xf64>, %b.data: memref<?xi64>, %limit: f64, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %a = loop.view %a.data, %c0, %c1 : !loop.view<1, f64>
  %b = loop.view %b.data, %c0, %c1 : !loop.view<1, i64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %0 = loop.load %a, %i : f64
    %last:2 = scf.while (%x = %0, %count = %c0) : (f64, i64) -> (f64, i64) {
      %square = arith.mulf %x, %x : f64
      %more = arith.addi %count, %c1 : i64
      %is_small = arith.cmpf olt, %square, %limit : f64
      scf.condition(%is_small) %square, %more : f64, i64
    } do {
    ^bb0(%y: f64, %k: i64):
      scf.yield %y, %k : f64, i64
    }
    loop.store %b, %i, %last#1
  }
  func.return
}

// -----

// A group that fails takes its store back. The check itself stays in the scalar loop.
// CHECK-LABEL: @check_after_store(
// CHECK: %[[OLD:.*]] = vector.maskedload %b.data
// CHECK: vector.maskedstore %b.data
// CHECK: scf.if
// CHECK-NEXT: vector.maskedstore %b.data{{.*}} %[[OLD]] :
// CHECK: scf.for %i
// CHECK: loop.check %trip, %{{.*}} reason 7
func.func @check_after_store(%a.data: memref<?xf64>, %b.data: memref<?xf64>, %x: f64, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %a = loop.view %a.data, %c0, %c1 : !loop.view<1, f64>
  %b = loop.view %b.data, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %trip = loop.state 0 (%i)
    %0 = loop.load %a, %i : f64
    loop.store %b, %i, %0
    %1 = arith.cmpf olt, %0, %x : f64
    loop.check %trip, %1 reason 7
  }
  func.return
}

// -----

// After its first trips, it skips the groups in which no lane would leave.
// CHECK-LABEL: @search(
// CHECK: scf.while (%i = %c0)
// CHECK: arith.cmpi eq, %i
// CHECK: scf.while
// CHECK: vector.maskedload
// CHECK: vector.reduction <maxui>
// CHECK: loop.load %a
func.func @search(%a.data: memref<?xi64>, %key: i64, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %a = loop.view %a.data, %c0, %c1 : !loop.view<1, i64>
  %found = scf.while (%i = %c0) : (i64) -> i64 {
    %trip = loop.state 0 (%i)
    %is_within = arith.cmpi slt, %i, %n : i64
    %goes_on = scf.if %is_within -> (i1) {
      %0 = loop.load %a, %i : i64
      %1 = arith.cmpi ne, %0, %key : i64
      scf.yield %1 : i1
    } else {
      %false = arith.constant false
      scf.yield %false : i1
    }
    %next = arith.addi %i, %c1 : i64
    scf.condition(%goes_on) %next : i64
  } do {
  ^bb0(%k: i64):
    scf.yield %k : i64
  }
  func.return
}
