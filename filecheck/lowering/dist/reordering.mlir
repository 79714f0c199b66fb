// RUN: mw-opt "%s" -p lower-to-kernel | filecheck "%s"

dist.mesh @mesh [3]

// The factors are gathered, and multiplied one after another.
// CHECK-LABEL: @product
// CHECK: coll.all_gather
// CHECK: kernel.scan prod core [6]
func.func @product(%x: !dist.tensor<6xf32, @mesh, "S[0]">) -> tensor<f32> {
  %0 = trace.reduce prod %x axes [0] : tensor<f32>
  func.return %0 : tensor<f32>
}

// So are those of a partial product.
// CHECK-LABEL: @partial_product
// CHECK: coll.all_gather
// CHECK: kernel.scan prod batch [4] core [3]
func.func @partial_product(%x: !dist.tensor<4xf32, @mesh, "P[prod]">) -> tensor<4xf32> {
  %0 = trace.exp %x : tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// A sum is completed before it grows.
// CHECK-LABEL: @grown
// CHECK-NOT: arith.mulf
// CHECK: coll.all_reduce sum
// CHECK: arith.mulf
func.func @grown(%x: !dist.tensor<64xf32, @mesh, "P[sum]">) -> tensor<f32> {
  %c = trace.constant 3.0 : tensor<f32>
  %0 = trace.multiply %x, %c : tensor<64xf32>
  %1 = trace.reduce sum %0 axes [0] : tensor<f32>
  func.return %1 : tensor<f32>
}
