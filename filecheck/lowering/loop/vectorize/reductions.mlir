// RUN: mw-opt "%s" --split-input-file -p "loop-vectorize{lanes=4}" | filecheck "%s"

// The lanes start from the identity, and the initial value joins their total.
// CHECK-LABEL: @sum(
// CHECK: arith.constant -0.0
// CHECK: iter_args({{.*}}) -> (vector<4xf64>)
// CHECK: %[[TOTAL:.*]] = simd.lane
// CHECK: arith.addf %x, %[[TOTAL]]
func.func @sum(%a.data: memref<?xf64>, %x: f64, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %a = loop.view %a.data, %c0, %c1 : !loop.view<1, f64>
  %result = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %x) -> (f64) : i64 {
    %0 = loop.load %a, %i : f64
    %1 = arith.addf %sum, %0 : f64
    scf.yield %1 : f64
  }
  %end = loop.state 1 (%result)
  loop.leave %end reason 0
  func.return
}

// -----

// A user's sum in float32 keeps its order.
// CHECK-LABEL: @single_sum(
// CHECK-NOT: vector
func.func @single_sum(%a.data: memref<?xf32>, %x: f32, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %a = loop.view %a.data, %c0, %c1 : !loop.view<1, f32>
  %result = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %x) -> (f32) : i64 {
    %0 = loop.load %a, %i : f32
    %1 = arith.addf %sum, %0 : f32
    scf.yield %1 : f32
  }
  %end = loop.state 1 (%result)
  loop.leave %end reason 0
  func.return
}

// -----

// So does a product.
// CHECK-LABEL: @product(
// CHECK-NOT: vector
func.func @product(%a.data: memref<?xf64>, %x: f64, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %a = loop.view %a.data, %c0, %c1 : !loop.view<1, f64>
  %result = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %x) -> (f64) : i64 {
    %0 = loop.load %a, %i : f64
    %1 = arith.mulf %sum, %0 : f64
    scf.yield %1 : f64
  }
  %end = loop.state 1 (%result)
  loop.leave %end reason 0
  func.return
}

// -----

// And a sum whose partial results are seen.
// CHECK-LABEL: @running_sum(
// CHECK-NOT: vector
func.func @running_sum(%a.data: memref<?xf64>, %x: f64, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %a = loop.view %a.data, %c0, %c1 : !loop.view<1, f64>
  %result = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %x) -> (f64) : i64 {
    %0 = loop.load %a, %i : f64
    %1 = arith.addf %sum, %0 : f64
    loop.store %a, %i, %1
    scf.yield %1 : f64
  }
  %end = loop.state 1 (%result)
  loop.leave %end reason 0
  func.return
}

// -----

// Each lane must stay so small that the total cannot wrap.
// CHECK-LABEL: @exact_sum(
// CHECK: scf.while
// CHECK: arith.addi {{.*}} : vector<4xi64>
// CHECK: simd.compare ugt
// CHECK: loop.exact add
func.func @exact_sum(%a.data: memref<?xi64>, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %a = loop.view %a.data, %c0, %c1 : !loop.view<1, i64>
  %result = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %c0) -> (i64) : i64 {
    %trip = loop.state 0 (%i, %sum)
    %0 = loop.load %a, %i : i64
    %1 = loop.exact add %trip, %sum, %0 reason 1
    scf.yield %1 : i64
  }
  %end = loop.state 1 (%result)
  loop.leave %end reason 0
  func.return
}

// -----

// Its terms are small, so a bound on the trips will do.
// CHECK-LABEL: @sum_of_bytes(
// CHECK: arith.cmpi sle
// CHECK-NOT: scf.while
// CHECK: arith.addi {{.*}} : vector<4xi64>
func.func @sum_of_bytes(%a.data: memref<?xi8>, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %a = loop.view %a.data, %c0, %c1 : !loop.view<1, i8>
  %result = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %c0) -> (i64) : i64 {
    %trip = loop.state 0 (%i, %sum)
    %0 = loop.load %a, %i : i8
    %1 = arith.extui %0 : i8 to i64
    %2 = loop.exact add %trip, %sum, %1 reason 1
    scf.yield %2 : i64
  }
  %end = loop.state 1 (%result)
  loop.leave %end reason 0
  func.return
}

// -----

// Of the lanes with the least value, the one with the earliest stamp wins.
// CHECK-LABEL: @argmin(
// CHECK-> (vector<4xf64>, vector<4xi64>, vector<4xi64>)
// CHECK: simd.compare oeq
// CHECK: vector.reduction <minui>
// CHECK: %[[LANE:.*]] = arith.andi
// CHECK: simd.lane %{{.*}}, %[[LANE]] : f64
// CHECK: simd.lane %{{.*}}, %[[LANE]] : i64
func.func @argmin(%a.data: memref<?xf64>, %x: f64, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %a = loop.view %a.data, %c0, %c1 : !loop.view<1, f64>
  %result:2 = scf.for %i = %c0 to %n step %c1 iter_args(%least = %x, %at = %c0) -> (f64, i64) : i64 {
    %0 = loop.load %a, %i : f64
    %wins = arith.cmpf olt, %0, %least : f64
    %1 = arith.select %wins, %0, %least : f64
    %2 = arith.select %wins, %i, %at : i64
    scf.yield %1, %2 : f64, i64
  }
  %end = loop.state 1 (%result#0, %result#1)
  loop.leave %end reason 0
  func.return
}

// -----

// In `max(x, m)` a NaN wins, and then loses to anything. So a group with one fails.
// CHECK-LABEL: @nan_wins(
// CHECK: scf.while
// CHECK: simd.compare uno
func.func @nan_wins(%a.data: memref<?xf64>, %x: f64, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %a = loop.view %a.data, %c0, %c1 : !loop.view<1, f64>
  %result = scf.for %i = %c0 to %n step %c1 iter_args(%most = %x) -> (f64) : i64 {
    %0 = loop.load %a, %i : f64
    %stays = arith.cmpf ogt, %most, %0 : f64
    %1 = arith.select %stays, %most, %0 : f64
    scf.yield %1 : f64
  }
  %end = loop.state 1 (%result)
  loop.leave %end reason 0
  func.return
}

// -----

// Each lane sees its neighbour's value.
// CHECK-LABEL: @previous(
// CHECK: %[[NEW:.*]] = vector.load
// CHECK: vector.shuffle %{{.*}}, %[[NEW]] [3, 4, 5, 6]
func.func @previous(%a.data: memref<?xf64>, %x: f64, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %a = loop.view %a.data, %c0, %c1 : !loop.view<1, f64>
  %result = scf.for %i = %c0 to %n step %c1 iter_args(%before = %x) -> (f64) : i64 {
    %0 = loop.load %a, %i : f64
    %1 = arith.subf %0, %before : f64
    loop.store %a, %i, %1
    scf.yield %0 : f64
  }
  %end = loop.state 1 (%result)
  loop.leave %end reason 0
  func.return
}
