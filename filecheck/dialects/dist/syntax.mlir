// RUN: ROUNDTRIP

dist.mesh @line [3]
// CHECK: dist.mesh @line [3]
dist.mesh @grid [2, 4] names ["data", "model"]
// CHECK: dist.mesh @grid [2, 4] names ["data", "model"]

dist.mesh @far [2] devices [9, 8]
// CHECK: dist.mesh @far [2] devices [9, 8]

kernel.func @fill ins(%a: !kernel.buffer<[m]xf32>) outs(%b: !kernel.buffer<[m]xi64>) sizes [k] {
// CHECK: kernel.func @fill ins(%a: !kernel.buffer<[m]xf32>) outs(%b: !kernel.buffer<[m]xi64>) sizes [k] {
  kernel.map batch [m] ins() outs(%b[i0]) {
    %at = kernel.index k + i0
    kernel.yield %at
  }
}

func.func @f(%x: !dist.tensor<[n]x8xf32, @grid, "S[0], R">, %y: tensor<8xf32>) {
// CHECK: func.func @f(%x: !dist.tensor<[n]x8xf32, @grid, "S[0], R">, %y: tensor<8xf32>) {
  %split = dist.annotate %y : !dist.tensor<8xf32, @grid, "R, S[0]">
  // CHECK: %split = dist.annotate %y : !dist.tensor<8xf32, @grid, "R, S[0]">
  %sum = trace.reduce sum %x axes [0] : !dist.tensor<8xf32, @grid, "P[sum], R">
  // CHECK: %sum = trace.reduce sum %x axes [0] : !dist.tensor<8xf32, @grid, "P[sum], R">
  %moved = dist.redistribute %sum : !dist.tensor<8xf32, @grid, "S[0], S[0]">
  // CHECK: %moved = dist.redistribute %sum : !dist.tensor<8xf32, @grid, "S[0], S[0]">
  %away = dist.redistribute %sum : !dist.tensor<8xf32, mesh[2], " r ">
  // CHECK: %away = dist.redistribute %sum : !dist.tensor<8xf32, mesh[2], "R">
  %own = dist.redistribute_replica_to_shard %away over @far [0] split 0 : !dist.tensor<8xf32, @far, "S[0]">
  // CHECK: %own = dist.redistribute_replica_to_shard %away over @far [0] split 0 : !dist.tensor<8xf32, @far, "S[0]">
  %listed = trace.constant [[1, 2], [3, 4]] : !dist.tensor<2x2xf32, @line, "S[0]">
  // CHECK: %listed = trace.constant [1, 2, 3, 4] : !dist.tensor<2x2xf32, @line, "S[0]">
  %whole = dist.call @fill(%own) sizes [n + 1] : tensor<8xi64>
  // CHECK: %whole = dist.call @fill(%own) sizes [n + 1] : tensor<8xi64>
  %local = dist.call_local @fill(%own) sizes [axis0] : !dist.tensor<8xi64, @far, "S[0]">
  // CHECK: %local = dist.call_local @fill(%own) sizes [axis0] : !dist.tensor<8xi64, @far, "S[0]">
  func.return
}
