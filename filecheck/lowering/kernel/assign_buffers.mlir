// RUN: mw-opt "%s" -p convert-coll-to-kernel,kernel-assign-buffers | filecheck "%s"

// Four intermediates share two slots: one is computed in place, and one reuses a dead slot.
// CHECK-LABEL: @chain
// CHECK-NEXT: %slot = kernel.alloc : !kernel.buffer<[32*n]xui8>
// CHECK-NEXT: %slot_1 = kernel.alloc : !kernel.buffer<[32*n]xui8>
// CHECK-NEXT: %a = kernel.view %slot : !kernel.buffer<[n]x8xf32>
// CHECK: kernel.map batch [n, 8] ins(%a[i0, i1]) outs(%a[i0, i1])
// CHECK: %c = kernel.view %slot_1
// CHECK: %d = kernel.view %slot :
// CHECK: %y = kernel.alloc
func.func @chain(%x: !trace.tensor<[n]x8xf32>, %w: tensor<8x8xf32>) -> !trace.tensor<[n]x8xf32> {
  %a = trace.matmul %x, %w : !trace.tensor<[n]x8xf32>
  %b = trace.tanh %a : !trace.tensor<[n]x8xf32>
  %c = trace.matmul %b, %w : !trace.tensor<[n]x8xf32>
  %d = trace.matmul %c, %w : !trace.tensor<[n]x8xf32>
  %y = trace.exp %d : !trace.tensor<[n]x8xf32>
  func.return %y : !trace.tensor<[n]x8xf32>
}

// CHECK-LABEL: @transposed_is_not_in_place
// CHECK: kernel.map batch [8, 8] ins(%a[i1, i0]) outs(%b[i0, i1])
func.func @transposed_is_not_in_place(%w: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %a = trace.exp %w : tensor<8x8xf32>
  %t = trace.transpose %a [1, 0] : tensor<8x8xf32>
  %b = trace.exp %t : tensor<8x8xf32>
  %y = trace.matmul %b, %w : tensor<8x8xf32>
  func.return %y : tensor<8x8xf32>
}
