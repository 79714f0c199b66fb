// RUN: mw-opt "%s" -p convert-coll-to-kernel | filecheck "%s"

// Views and constants need no kernel and no memory.
// CHECK-LABEL: @views
// CHECK-NEXT: %y = kernel.alloc : !kernel.buffer<3x2x2xf32>
// CHECK-NEXT: kernel.map batch [3, 2, 2] ins(%x[2*i1 + i2, 2*i0 + 1]) outs(%y[i0, i1, i2])
// CHECK: arith.constant 2.000000e+00 : f32
// CHECK-NOT: trace.
func.func @views(%x: tensor<4x6xf32>) -> tensor<3x2x2xf32> {
  %0 = trace.slice %x [0, 1] step [1, 2] : tensor<4x3xf32>
  %1 = trace.transpose %0 [1, 0] : tensor<3x4xf32>
  %2 = trace.reshape %1 : tensor<3x2x2xf32>
  %two = trace.constant 2.0 : tensor<f32>
  %y = trace.multiply %2, %two : tensor<3x2x2xf32>
  func.return %y : tensor<3x2x2xf32>
}

// BLAS reads each head where it lies.
// CHECK-LABEL: @heads
// CHECK-NEXT: kernel.alloc
// CHECK-NEXT: kernel.matmul batch [3] core [n, n, 2] ins(%q[i1, 2*i0 + i3], %q[i2, 2*i0 + i3])
func.func @heads(%q: !trace.tensor<[n]x6xf32>) -> !trace.tensor<3x[n]x[n]xf32> {
  %0 = trace.reshape %q : !trace.tensor<[n]x3x2xf32>
  %1 = trace.matmul %0, %0 as "qhd,khd->hqk" : !trace.tensor<3x[n]x[n]xf32>
  func.return %1 : !trace.tensor<3x[n]x[n]xf32>
}

// What the verifier could not decide is checked at run time, and a result never aliases an input.
// CHECK-LABEL: @checked
// CHECK-NEXT: kernel.require n - 3, "the slice leaves dimension 0, which has n elements"
// CHECK-NEXT: kernel.alloc
// CHECK-NEXT: kernel.map batch [3] ins(%x[i0])
func.func @checked(%x: !trace.tensor<[n]xi32>) -> tensor<3xi32> {
  %0 = trace.slice %x [0] : tensor<3xi32>
  func.return %0 : tensor<3xi32>
}

// CHECK-LABEL: @lookup
// CHECK: kernel.map batch [2, 6] ins(%table[:, i1], %rows[i0])
// CHECK: kernel.check
// CHECK: kernel.load
// CHECK: kernel.map batch [2] core [6]
// CHECK: kernel.reduce umax
func.func @lookup(%table: tensor<4x6xui8>, %rows: tensor<2xi64>) -> tensor<2xui8> {
  %0 = trace.take %table, %rows axis 0 : tensor<2x6xui8>
  %1 = trace.reduce max %0 axes [1] : tensor<2xui8>
  func.return %1 : tensor<2xui8>
}
