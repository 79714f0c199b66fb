// RUN: mw-opt "%s" -p convert-coll-to-kernel,kernel-fuse | filecheck "%s"

// An elementwise body becomes one kernel, in place. No work enters the loop or leaves it.
// CHECK-LABEL: @elementwise(
// CHECK: math.exp
// CHECK: scf.for
// CHECK-NEXT: kernel.map batch [8] ins(%a[i0], %w[i0]) outs(%a[i0])
// CHECK-NOT: math.exp
// CHECK: arith.mulf
// CHECK-NEXT: math.tanh
// CHECK-NEXT: kernel.yield
// CHECK: kernel.map batch [8] ins(%a[i0]) outs(%z[i0])
func.func @elementwise(%x: tensor<8xf32>) -> tensor<8xf32> {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %four = arith.constant 4 : index
  %w = trace.exp %x : tensor<8xf32>
  %y = scf.for %i = %zero to %four step %one iter_args(%a = %x) -> (tensor<8xf32>) {
    %b = trace.multiply %a, %w : tensor<8xf32>
    %c = trace.tanh %b : tensor<8xf32>
    scf.yield %c : tensor<8xf32>
  }
  %z = trace.negative %y : tensor<8xf32>
  func.return %z : tensor<8xf32>
}

// A kernel does not move past a branch that overwrites its input.
// CHECK-LABEL: @overwritten(
// CHECK: math.tanh
// CHECK: scf.if
// CHECK: arith.addf
func.func @overwritten(%x: tensor<8xf32>, %v: tensor<2xf32>, %c: tensor<i1>) -> tensor<8xf32> {
  %flag = trace.item %c : i1
  %a = trace.exp %x : tensor<8xf32>
  %before = trace.tanh %a : tensor<8xf32>
  %after = scf.if %flag -> (tensor<8xf32>) {
    %b = trace.update %a, %v [3] : tensor<8xf32>
    scf.yield %b : tensor<8xf32>
  } else {
    scf.yield %a : tensor<8xf32>
  }
  %y = trace.add %before, %after : tensor<8xf32>
  func.return %y : tensor<8xf32>
}

// A stencil's last op stays with the rest of it, and leaves a plain copy for a swap to replace.
// CHECK-LABEL: @stencil(
// CHECK: scf.for
// CHECK: arith.addf
// CHECK-NEXT: math.tanh
// CHECK: kernel.map batch [8] ins(%b[i0]) outs(%a[i0])
// CHECK-NEXT: ^bb0
// CHECK-NEXT: kernel.yield
func.func @stencil(%x: tensor<8xf32>) -> tensor<8xf32> {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %four = arith.constant 4 : index
  %y = scf.for %i = %zero to %four step %one iter_args(%a = %x) -> (tensor<8xf32>) {
    %flipped = trace.slice %a [7] step [-1] : tensor<8xf32>
    %sum = trace.add %a, %flipped : tensor<8xf32>
    %b = trace.tanh %sum : tensor<8xf32>
    scf.yield %b : tensor<8xf32>
  }
  func.return %y : tensor<8xf32>
}
