// RUN: mw-opt "%s" -p 'lower-to-kernel,kernel-tile{cores=2}' | filecheck "%s"
// RUN: mw-run "%s" --function stencils --check | filecheck "%s" --check-prefix RUNS
// RUN: mw-run "%s" --function attention --check | filecheck "%s" --check-prefix RUNS

// RUNS: check passed

// The tiles of the first stencil overlap by the two rows that the second one reaches.
// CHECK-LABEL: @stencils
// CHECK: kernel.tiles [16] ins(%x) outs(
// CHECK: kernel.alloc : !kernel.buffer<66x1024xf32>
// CHECK-NEXT: kernel.map batch [min(-64*tile0 + 996, 64) + 2, 1024] ins(%x_1[i0 + 64*tile0, i1],
// CHECK: kernel.map batch [min(-64*tile0 + 996, 64), 1024]
func.func @stencils(%x: tensor<1000x1024xf32>) -> tensor<996x1024xf32> {
  %0 = trace.slice %x [0, 0] : tensor<998x1024xf32>
  %1 = trace.slice %x [2, 0] : tensor<998x1024xf32>
  %2 = trace.subtract %0, %1 : tensor<998x1024xf32>
  %3 = trace.slice %2 [0, 0] : tensor<996x1024xf32>
  %4 = trace.slice %2 [2, 0] : tensor<996x1024xf32>
  %5 = trace.multiply %3, %4 : tensor<996x1024xf32>
  func.return %5 : tensor<996x1024xf32>
}

// The scores of all heads never exist together.
// CHECK-LABEL: @attention
// CHECK-NOT: 8x256x256
// CHECK: kernel.tiles [8] ins(%q)
// CHECK: kernel.matmul batch [1] core [256, 256, 16]
// CHECK: kernel.map batch [1, 256] core [256]
// CHECK: kernel.matmul batch [1] core [256, 16, 256]
func.func @attention(%q: tensor<8x256x16xf32>) -> tensor<8x256x16xf32> {
  %0 = trace.matmul %q, %q as "bmk,bnk->bmn" : tensor<8x256x256xf32>
  %1 = trace.softmax %0 axes [2] : tensor<8x256x256xf32>
  %2 = trace.matmul %1, %q : tensor<8x256x16xf32>
  func.return %2 : tensor<8x256x16xf32>
}

// A buffer that is needed afterwards stays whole.
// CHECK-LABEL: @returned
// CHECK-NOT: kernel.tiles
func.func @returned(%x: tensor<1024x1024xf32>) -> (tensor<1024x1024xf32>, tensor<1024x1024xf32>) {
  %0 = trace.matmul %x, %x : tensor<1024x1024xf32>
  %1 = trace.tanh %0 : tensor<1024x1024xf32>
  func.return %0, %1 : tensor<1024x1024xf32>, tensor<1024x1024xf32>
}
