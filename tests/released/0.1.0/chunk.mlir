builtin.module {
  dist.mesh @mesh [2]
  func.func @main(%x: !kernel.buffer<3x2xf32>, %w: !kernel.buffer<2x2xf32>) -> !kernel.buffer<3x2xf32> attributes {dist.signature = (!dist.tensor<3x4xf32, @mesh, "S[1]">, !dist.tensor<4x2xf32, @mesh, "S[0]">) -> !dist.tensor<3x2xf32, @mesh, "R">} {
    %0 = kernel.alloc : !kernel.buffer<3x2xf32>
    kernel.matmul core [3, 2, 2] ins(%x[i0, i2], %w[i2, i1]) outs(%0[i0, i1])
    %1 = kernel.alloc : !kernel.buffer<3x2xf32>
    chunk.launch @allreduce(%0, %1) over @mesh [0]
    %2 = kernel.alloc : !kernel.buffer<3x2xf32>
    kernel.map batch [3, 2] ins(%1[i0, i1]) outs(%2[i0, i1]) {
    ^bb0(%3: f32):
      %4 = math.tanh %3 : f32
      kernel.yield %4
    }
    func.return %2 : !kernel.buffer<3x2xf32>
  }
  chunk.program @allreduce allreduce f32 reduce sum {
    chunk.rank 0 input [3, 3] output [3, 3] {
      chunk.block {
        chunk.signal [1] relaxed
        chunk.wait [1] relaxed
        chunk.sync
        chunk.reduce i[0], i[0] on 1 -> o[0], o[0] on 1
        chunk.sync
        chunk.signal [1]
        chunk.wait [1]
      }
    }
    chunk.rank 1 input [3, 3] output [3, 3] {
      chunk.block {
        chunk.signal [0] relaxed
        chunk.wait [0] relaxed
        chunk.sync
        chunk.reduce i[1], i[1] on 0 -> o[1], o[1] on 0
        chunk.sync
        chunk.signal [0]
        chunk.wait [0]
      }
    }
  }
}
