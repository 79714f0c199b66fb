// RUN: mw-opt "%s" -p trace-differentiate --split-input-file --verify-diagnostics | filecheck "%s"

// Only the variable gets a gradient, and a broadcast is summed away. Rows and columns in which
// the cotangent is zero take no part in a product.
// CHECK-LABEL: @layer
// CHECK-NEXT: %[[H:.*]] = trace.matmul %x, %w
// CHECK-NEXT: %[[S:.*]] = trace.add %[[H]], %b
// CHECK-NEXT: %y = trace.exp
// CHECK-NEXT: %[[G:.*]] = trace.strong_multiply %g, %y
// CHECK-NEXT: %db = trace.reduce sum %[[G]] axes [0]
// CHECK: trace.not_equal %[[G]]
// CHECK: %[[X:.*]] = trace.where %{{.*}}, %x,
// CHECK-NEXT: %[[DW:.*]] = trace.matmul %[[X]], %[[G]] as "mk,mn->kn"
// CHECK: %dw = trace.where %{{.*}}, %[[DW]],
// CHECK: func.return %dw, %db
func.func @layer(%x: tensor<2x3xf32>, %w: tensor<3x4xf32>, %b: tensor<4xf32>, %g: tensor<2x4xf32>) -> (tensor<3x4xf32>, tensor<4xf32>) {
  %v = trace.variable %w : tensor<3x4xf32>
  %0 = trace.matmul %x, %v : tensor<2x4xf32>
  %1 = trace.add %0, %b : tensor<2x4xf32>
  %y = trace.exp %1 : tensor<2x4xf32>
  %dw, %db = trace.pullback(%y) with(%g) to(%v, %b) : tensor<3x4xf32>, tensor<4xf32>
  func.return %dw, %db : tensor<3x4xf32>, tensor<4xf32>
}

// -----

// With no choice after it, a product needs no masks. Halves have cotangents of f32.
// CHECK-LABEL: @mean_of_halves
// CHECK-NOT: trace.where
// CHECK: trace.strong_divide {{.*}} : tensor<1x1xf32>
// CHECK-NOT: trace.where
// CHECK: %[[DW:.*]] = trace.matmul {{.*}} : tensor<3x400xf32>
// CHECK-NEXT: %dw = trace.cast %[[DW]] : tensor<3x400xf16>
func.func @mean_of_halves(%x: tensor<200x3xf16>, %w: tensor<3x400xf16>) -> tensor<3x400xf16> {
  %0 = trace.matmul %x, %w : tensor<200x400xf16>
  %1 = trace.mean %0 axes [0, 1] : tensor<f16>
  %g = trace.constant 1.0 : tensor<f16>
  %dw = trace.pullback(%1) with(%g) to(%w) : tensor<3x400xf16>
  func.return %dw : tensor<3x400xf16>
}

// -----

// Slices that fill their tensor are joined. A detached use adds nothing.
// CHECK-LABEL: @halves
// CHECK: %dx = trace.concatenate %g, %h axis 0 : !trace.tensor<[n + 2]xf32>
// CHECK-NEXT: func.return %dx
func.func @halves(%x: !trace.tensor<[n + 2]xf32>, %g: tensor<2xf32>, %h: !trace.tensor<[n]xf32>) -> !trace.tensor<[n + 2]xf32> {
  %0 = trace.slice %x [0] : tensor<2xf32>
  %1 = trace.slice %x [2] : !trace.tensor<[n]xf32>
  %2 = trace.detach %x : !trace.tensor<[n + 2]xf32>
  %dx = trace.pullback(%1, %0, %2) with(%h, %g, %x) to(%x) : !trace.tensor<[n + 2]xf32>
  func.return %dx : !trace.tensor<[n + 2]xf32>
}

// -----

// The cotangent of a copy is a term of a sum, and an all-gather turns into a reduce-scatter.
// CHECK-LABEL: @gather.pullback
// CHECK: coll.reduce_scatter sum {{.*}} over @mesh [0] split 0
// CHECK-LABEL: @main
// CHECK: %[[G:.*]] = dist.redistribute %g : !dist.tensor<4xf32, @mesh, "P[sum]">
// CHECK: dist.call_local @gather.pullback(%x, %[[G]]) : !dist.tensor<4xf32, @mesh, "S[0]">
dist.mesh @mesh [2]
func.func private @gather(%x: tensor<2xf32>) -> tensor<4xf32> {
  %0 = coll.all_gather %x over @mesh [0] join 0 : tensor<4xf32>
  func.return %0 : tensor<4xf32>
}
func.func @main(%x: !dist.tensor<4xf32, @mesh, "S[0]">, %g: tensor<4xf32>) -> tensor<4xf32> {
  %y = dist.call_local @gather(%x) : !dist.tensor<4xf32, @mesh, "R">
  %dx = trace.pullback(%y) with(%g) to(%x) : tensor<4xf32>
  func.return %dx : tensor<4xf32>
}

// -----

func.func private @core(memref<?xf32>, memref<?xf32>) -> i64
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error@below {{dist.call @core has no gradient}}
  %y = dist.call @core(%x) : tensor<4xf32>
  %dx = trace.pullback(%y) with(%x) to(%x) : tensor<4xf32>
  func.return %dx : tensor<4xf32>
}
