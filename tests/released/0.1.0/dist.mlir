builtin.module {
  dist.mesh @mesh [2]
  func.func @main(%x: !dist.tensor<3x4xf32, @mesh, "S[1]">, %w: !dist.tensor<4x2xf32, @mesh, "S[0]">) -> !dist.tensor<3x2xf32, @mesh, "R"> {
    %0 = trace.matmul %x, %w : !dist.tensor<3x2xf32, @mesh, "P[sum]">
    %1 = dist.redistribute %0 : !dist.tensor<3x2xf32, @mesh, "R">
    %2 = trace.tanh %1 : !dist.tensor<3x2xf32, @mesh, "R">
    func.return %2 : !dist.tensor<3x2xf32, @mesh, "R">
  }
}
