builtin.module {
  dist.mesh @mesh [2]
  func.func @main(%x: !dist.tensor<3x4xf32, @mesh, "S[1]">, %w: !dist.tensor<4x2xf32, @mesh, "S[0]">) -> tensor<3x2xf32> {
    %0 = trace.matmul %x, %w : tensor<3x2xf32>
    %1 = trace.tanh %0 : tensor<3x2xf32>
    func.return %1 : tensor<3x2xf32>
  }
}
