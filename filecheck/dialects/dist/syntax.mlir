// RUN: ROUNDTRIP

dist.mesh @line [3]
// CHECK: dist.mesh @line [3]
dist.mesh @grid [2, 4] names ["data", "model"]
// CHECK: dist.mesh @grid [2, 4] names ["data", "model"]

func.func @f(%x: !dist.tensor<[n]x8xf32, @grid, "S[0], R">, %y: tensor<8xf32>) {
// CHECK: func.func @f(%x: !dist.tensor<[n]x8xf32, @grid, "S[0], R">, %y: tensor<8xf32>) {
  %split = dist.annotate %y : !dist.tensor<8xf32, @grid, "R, S[0]">
  // CHECK: %split = dist.annotate %y : !dist.tensor<8xf32, @grid, "R, S[0]">
  %sum = trace.reduce sum %x axes [0] : !dist.tensor<8xf32, @grid, "P[sum], R">
  // CHECK: %sum = trace.reduce sum %x axes [0] : !dist.tensor<8xf32, @grid, "P[sum], R">
  %moved = dist.redistribute %sum : !dist.tensor<8xf32, @grid, "S[0], S[0]">
  // CHECK: %moved = dist.redistribute %sum : !dist.tensor<8xf32, @grid, "S[0], S[0]">
  func.return
}
