// RUN: mw-opt "%s" -t report | filecheck "%s"

dist.mesh @m [2, 2] names ["data", "model"]

// CHECK: @main on @m = Mesh((2, 2), names=('data', 'model')), with n = 128
// CHECK: all_reduce sum  model  1,024  report.mlir:15  %y = trace.matmul
// CHECK: Whole tensors that are gathered
// CHECK-NEXT: none
// CHECK: 0,2  1,632  1,024
// CHECK: %x: [n]x11xf32, S[0], S[1]
// CHECK: d0[64:128] |    2    |    3     |
// CHECK: %y  [n]x4xf32  S[0], P[sum]  trace.matmul
func.func @main(%x: !dist.tensor<[n]x11xf32, @m, "S[0], S[1]">, %w: tensor<11x4xf32>)
    -> !trace.tensor<[n]x4xf32> {
  %y = trace.matmul %x, %w : !trace.tensor<[n]x4xf32>
  func.return %y : !trace.tensor<[n]x4xf32>
}
