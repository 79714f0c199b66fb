// RUN: mw-opt "%s" --split-input-file -p "loop-vectorize{bits=512}" | filecheck "%s"

// The middle loop runs in lanes, and four rows share each load from `b`.
// CHECK-LABEL: @matrix_product(
// CHECK: iter_args({{.*}}) -> (vector<16xf64>, vector<16xf64>, vector<16xf64>, vector<16xf64>)
// CHECK-COUNT-4: loop.load %a
// CHECK: vector.maskedload %b.data
// CHECK-NOT: vector.maskedload
// CHECK-COUNT-4: vector.maskedstore %c.data
func.func @matrix_product(%a.data: memref<?xf64>, %b.data: memref<?xf64>, %c.data: memref<?xf64>, %x: f64, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %a = loop.view %a.data, %c0, %n, %c1 : !loop.view<2, f64>
  %b = loop.view %b.data, %c0, %n, %c1 : !loop.view<2, f64>
  %c = loop.view %c.data, %c0, %n, %c1 : !loop.view<2, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    scf.for %j = %c0 to %n step %c1 : i64 {
      %total = scf.for %k = %c0 to %n step %c1 iter_args(%sum = %x) -> (f64) : i64 {
        %0 = loop.load %a, %i, %k : f64
        %1 = loop.load %b, %k, %j : f64
        %2 = arith.mulf %0, %1 : f64
        %3 = arith.addf %sum, %2 : f64
        scf.yield %3 : f64
      }
      loop.store %c, %i, %j, %total
    }
  }
  func.return
}

// -----

// It reads nothing that it writes, so the last group may overlap the one before.
// CHECK-LABEL: @stencil(
// CHECK: scf.for %[[FIRST:.*]] = %c0 to %n
// CHECK: arith.minsi %[[FIRST]]
// CHECK: vector.store
func.func @stencil(%a.data: memref<?xf64>, %b.data: memref<?xf64>, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %a = loop.view %a.data, %c0, %c1 : !loop.view<1, f64>
  %b = loop.view %b.data, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %next = arith.addi %i, %c1 : i64
    %0 = loop.load %a, %i : f64
    %1 = loop.load %a, %next : f64
    %2 = arith.addf %0, %1 : f64
    loop.store %b, %i, %2
  }
  func.return
}

// -----

// It would be slower than scalar code.
// CHECK-LABEL: @scatter(
// CHECK-NOT: vector
func.func @scatter(%at.data: memref<?xi64>, %a.data: memref<?xf64>, %x: f64, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %at = loop.view %at.data, %c0, %c1 : !loop.view<1, i64>
  %a = loop.view %a.data, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %n step %c1 : i64 {
    %0 = loop.load %at, %i : i64
    loop.store %a, %0, %x
  }
  func.return
}

// -----

// They are too few.
// CHECK-LABEL: @two_trips(
// CHECK-NOT: vector
func.func @two_trips(%a.data: memref<?xf64>, %x: f64, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %c2 = arith.constant 2 : i64
  %a = loop.view %a.data, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %c2 step %c1 : i64 {
    %0 = loop.load %a, %i : f64
    %1 = arith.addf %0, %x : f64
    loop.store %a, %i, %1
  }
  func.return
}

// -----

// No trips are left for a scalar loop.
// CHECK-LABEL: @whole_groups(
// CHECK: vector.store
// CHECK-NOT: loop.store
func.func @whole_groups(%a.data: memref<?xf64>, %x: f64, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %a = loop.view %a.data, %c0, %c1 : !loop.view<1, f64>
  %c64 = arith.constant 64 : i64
  scf.for %i = %c0 to %c64 step %c1 : i64 {
    %0 = loop.load %a, %i : f64
    %1 = arith.addf %0, %x : f64
    loop.store %a, %i, %1
  }
  func.return
}

// -----

// The ranges of a launch are counted in groups, so that only the last has a tail.
// CHECK-LABEL: @threads(
// CHECK: %[[GROUPS:.*]] = arith.divui
// CHECK: loop.parallel %{{.*}}, %[[GROUPS]], %n
// CHECK: arith.muli %begin
// CHECK: vector.store
func.func @threads(%a.data: memref<?xf64>, %x: f64, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  loop.assume %n within [0, 2147483647]
  %a = loop.view %a.data, %c0, %c1 : !loop.view<1, f64>
  %done = loop.parallel %c0, %n, %n : i1 {
  ^bb0(%begin: i64, %end: i64):
    scf.for %i = %begin to %end step %c1 : i64 {
      %0 = loop.load %a, %i : f64
      %1 = arith.addf %0, %x : f64
      loop.store %a, %i, %1
    }
    loop.yield()
  }
  func.return
}
