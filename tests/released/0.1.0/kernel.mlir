builtin.module {
  dist.mesh @mesh [2]
  func.func @main(%x: !kernel.buffer<3x2xf32>, %w: !kernel.buffer<2x2xf32>) -> !kernel.buffer<3x2xf32> attributes {dist.signature = (!dist.tensor<3x4xf32, @mesh, "S[1]">, !dist.tensor<4x2xf32, @mesh, "S[0]">) -> !dist.tensor<3x2xf32, @mesh, "R">} {
    %0 = kernel.alloc : !kernel.buffer<3x2xf32>
    kernel.matmul core [3, 2, 2] ins(%x[i0, i2], %w[i2, i1]) outs(%0[i0, i1])
    %1 = coll.all_reduce sum %0 over @mesh [0] : !kernel.buffer<3x2xf32>
    %2 = kernel.alloc : !kernel.buffer<3x2xf32>
    kernel.map batch [3, 2] ins(%1[i0, i1]) outs(%2[i0, i1]) {
    ^bb0(%3: f32):
      %4 = math.tanh %3 : f32
      kernel.yield %4
    }
    func.return %2 : !kernel.buffer<3x2xf32>
  }
}
