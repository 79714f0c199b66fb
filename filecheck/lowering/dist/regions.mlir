// RUN: mw-opt "%s" -p dist-propagate,dist-propagate --split-input-file | filecheck "%s"

// The split of %w goes around the back edge to the carried value, and back to the open argument.
// CHECK-LABEL: @back_edge
// CHECK-SAME: %x: !dist.tensor<8xf32, @m, "S[0]">
// CHECK-NOT: dist.redistribute
// CHECK: iter_args(%u = %x, %v = %x) -> (!dist.tensor<8xf32, @m, "S[0]">, !dist.tensor<8xf32, @m, "S[0]">)
// CHECK-NOT: dist.redistribute
// CHECK: func.return
dist.mesh @m [4]
!t = tensor<8xf32>
func.func @back_edge(%x: !t, %w: !dist.tensor<8xf32, @m, "S[0]">) -> !t {
  %one = arith.constant 1 : index
  %ten = arith.constant 10 : index
  %0, %1 = scf.for %i = %one to %ten step %one iter_args(%u = %x, %v = %x) -> (!t, !t) {
    %sum = trace.add %u, %w : !t
    scf.yield %v, %sum : !t, !t
  }
  func.return %0 : !t
}

// -----

// A captured value is resharded before the loop. What steers the loop is replicated.
// CHECK-LABEL: @captured
// CHECK-NEXT: %[[W:.*]] = dist.redistribute %w : !dist.tensor<8x8xf32, @m, "R">
// CHECK-NEXT: scf.while
// CHECK-NEXT: %top = trace.reduce max %u axes [0, 1] : !dist.tensor<f32, @m, "P[max]">
// CHECK-NEXT: %[[TOP:.*]] = dist.redistribute %top : !dist.tensor<f32, @m, "R">
// CHECK-NEXT: trace.item %[[TOP]] : f32
// CHECK: trace.matmul %v, %[[W]]
dist.mesh @m [4]
!rows = !dist.tensor<8x8xf32, @m, "S[0]">
func.func @captured(%x: !rows, %w: !dist.tensor<8x8xf32, @m, "S[1]">) -> !rows {
  %0 = scf.while (%u = %x) : (!rows) -> !rows {
    %top = trace.reduce max %u axes [0, 1] : tensor<f32>
    %number = trace.item %top : f32
    %goes_on = arith.cmpf ord, %number, %number : f32
    scf.condition(%goes_on) %u : !rows
  } do {
  ^bb0(%v: !rows):
    %next = trace.matmul %v, %w : !rows
    scf.yield %next : !rows
  }
  func.return %0 : !rows
}

// -----

// All calls from one function share a callee's placements. Another function gets a copy.
// CHECK: func.func private @negate(%a: !dist.tensor<4x4xf32, @m, "S[0]">)
// CHECK: func.func private @negate_1(%a: !dist.tensor<4x4xf32, @m, "S[1]">)
// CHECK-LABEL: @rows
// CHECK-SAME: %y: !dist.tensor<4x4xf32, @m, "S[0]">
// CHECK-LABEL: @columns
// CHECK-NEXT: func.call @negate_1(%x)
dist.mesh @m [2]
!t = tensor<4x4xf32>
func.func private @negate(%a: !t) -> !t {
  %0 = trace.negative %a : !t
  func.return %0 : !t
}
func.func @rows(%x: !dist.tensor<4x4xf32, @m, "S[0]">, %y: !t) -> (!t, !t) {
  %0 = trace.exp %x : !t
  %1 = func.call @negate(%0) : (!t) -> !t
  %2 = func.call @negate(%y) : (!t) -> !t
  func.return %1, %2 : !t, !t
}
func.func @columns(%x: !t) -> !dist.tensor<4x4xf32, @m, "S[1]"> {
  %0 = func.call @negate(%x) : (!t) -> !t
  %1 = dist.annotate %0 : !dist.tensor<4x4xf32, @m, "S[1]">
  func.return %1 : !dist.tensor<4x4xf32, @m, "S[1]">
}
