// A tensor-parallel MLP: the first weight is split by columns and the second by rows.
dist.mesh @mesh [4] names ["model"]

func.func @main(%x: tensor<32x64xf32>,
                %w1: !dist.tensor<64x256xf32, @mesh, "S[1]">,
                %b1: tensor<256xf32>,
                %w2: !dist.tensor<256x64xf32, @mesh, "S[0]">) -> tensor<32x64xf32> {
  %0 = trace.matmul %x, %w1 : tensor<32x256xf32>
  %1 = trace.add %0, %b1 : tensor<32x256xf32>
  %h = trace.tanh %1 : tensor<32x256xf32>
  %2 = trace.matmul %h, %w2 : tensor<32x64xf32>
  %y = trace.softmax %2 axes [1] : tensor<32x64xf32>
  func.return %y : tensor<32x64xf32>
}
