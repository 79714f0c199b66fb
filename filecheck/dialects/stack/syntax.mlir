// RUN: ROUNDTRIP

// CHECK-LABEL: @tensors
// CHECK-NEXT:    %empty = stack.empty
// CHECK-NEXT:    %full = stack.push %empty, %x
// CHECK-NEXT:    %rest, %top = stack.pop %full : tensor<4xf32>
func.func @tensors(%x: tensor<4xf32>) -> tensor<4xf32> {
  %empty = stack.empty
  %full = stack.push %empty, %x
  %rest, %top = stack.pop %full : tensor<4xf32>
  func.return %top : tensor<4xf32>
}

// CHECK-LABEL: @buffers
// CHECK:         %rest = stack.pop_into %full, %top
func.func @buffers(%x: !kernel.buffer<4xf32>) -> !kernel.buffer<4xf32> {
  %empty = stack.empty
  %full = stack.push %empty, %x
  %top = kernel.alloc : !kernel.buffer<4xf32>
  %rest = stack.pop_into %full, %top
  func.return %top : !kernel.buffer<4xf32>
}
