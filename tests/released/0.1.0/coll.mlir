builtin.module {
  dist.mesh @mesh [2]
  func.func @main(%x: tensor<3x2xf32>, %w: tensor<2x2xf32>) -> tensor<3x2xf32> attributes {dist.signature = (!dist.tensor<3x4xf32, @mesh, "S[1]">, !dist.tensor<4x2xf32, @mesh, "S[0]">) -> !dist.tensor<3x2xf32, @mesh, "R">} {
    %0 = trace.matmul %x, %w : tensor<3x2xf32>
    %1 = coll.all_reduce sum %0 over @mesh [0] : tensor<3x2xf32>
    %2 = trace.tanh %1 : tensor<3x2xf32>
    func.return %2 : tensor<3x2xf32>
  }
}
