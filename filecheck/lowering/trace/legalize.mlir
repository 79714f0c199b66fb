// RUN: mw-opt "%s" -p trace-legalize-dtypes,trace-canonicalize | filecheck "%s"

// WidenHalves: each op rounds its result, as NumPy's do. Moves stay in 16 bits.
// CHECK-LABEL: @halves
// CHECK: %[[TURNED:.*]] = trace.transpose %x [1, 0] : tensor<3x2xf16>
// CHECK-NEXT: %[[WIDE:.*]] = trace.cast %[[TURNED]] : tensor<3x2xf32>
// CHECK-NEXT: %[[EXP:.*]] = trace.exp %[[WIDE]] : tensor<3x2xf32>
// CHECK-NEXT: trace.cast %[[EXP]] : tensor<3x2xf16>
func.func @halves(%x: tensor<2x3xf16>) -> tensor<3x2xf16> {
  %0 = trace.transpose %x [1, 0] : tensor<3x2xf16>
  %1 = trace.exp %0 : tensor<3x2xf16>
  func.return %1 : tensor<3x2xf16>
}

// SplitComplex: the parts are put together only where the value leaves the function.
// CHECK-LABEL: @complex
// CHECK-NEXT: trace.real %z : tensor<4xf64>
// CHECK-NEXT: trace.imag %z : tensor<4xf64>
// CHECK-NOT: complex
// CHECK: %[[REAL:.*]] = trace.reduce sum %{{.*}} axes [0] : tensor<f64>
// CHECK-NEXT: %[[IMAG:.*]] = trace.reduce sum %{{.*}} axes [0] : tensor<f64>
// CHECK-NEXT: trace.complex %[[REAL]], %[[IMAG]] : tensor<complex<f64>>
func.func @complex(%z: tensor<4xcomplex<f64>>) -> tensor<complex<f64>> {
  %0 = trace.multiply %z, %z : tensor<4xcomplex<f64>>
  %1 = trace.reduce sum %0 axes [0] : tensor<complex<f64>>
  func.return %1 : tensor<complex<f64>>
}

// ForwardPart
// CHECK-LABEL: @part
// CHECK-NEXT: func.return %b
func.func @part(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
  %z = trace.complex %a, %b : tensor<4xcomplex<f32>>
  %0 = trace.imag %z : tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

dist.mesh @m [2]

// SplitCollective
// CHECK-LABEL: @collective
// CHECK-COUNT-2: coll.all_reduce sum %{{.*}} over @m [0] : tensor<4xf32>
func.func @collective(%z: tensor<4xcomplex<f32>>) -> tensor<4xcomplex<f32>> {
  %0 = coll.all_reduce sum %z over @m [0] : tensor<4xcomplex<f32>>
  func.return %0 : tensor<4xcomplex<f32>>
}

// SplitPlacement
// CHECK-LABEL: @placement
// CHECK-COUNT-2: dist.annotate %{{.*}} : !dist.tensor<4xf32, @m, "S[0]">
func.func @placement(%z: tensor<4xcomplex<f32>>) -> !dist.tensor<4xcomplex<f32>, @m, "S[0]"> {
  %0 = dist.annotate %z : !dist.tensor<4xcomplex<f32>, @m, "S[0]">
  func.return %0 : !dist.tensor<4xcomplex<f32>, @m, "S[0]">
}
