// RUN: mw-opt "%s" -p trace-differentiate --split-input-file --verify-diagnostics

// The pullback is inside the loop, but its variable came in by the carried value.
func.func @carried(%x: tensor<4xf32>) -> tensor<4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  // expected-error@below {{cannot pass through the earlier trips of the loop that it lies in}}
  %r = scf.for %i = %c0 to %c1 step %c1 iter_args(%a = %x) -> (tensor<4xf32>) {
    %b = trace.exp %a : tensor<4xf32>
    %g = trace.pullback (%b) with (%a) to (%x) : tensor<4xf32>
    scf.yield %g : tensor<4xf32>
  }
  func.return %r : tensor<4xf32>
}

// -----

func.func @scalar(%x: tensor<f32>) -> tensor<f32> {
  // expected-error@below {{trace.item has no gradient}}
  %s = trace.item %x : f32
  %t = arith.mulf %s, %s : f32
  %r = trace.from_scalar %t : tensor<f32>
  %g = trace.pullback (%r) with (%x) to (%x) : tensor<f32>
  func.return %g : tensor<f32>
}

// -----

// The scalar is carried.
func.func @carried_scalar(%x: tensor<f32>) -> tensor<f32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  // expected-error@below {{trace.item has no gradient}}
  %s = trace.item %x : f32
  %r, %t = scf.for %i = %c0 to %c1 step %c1 iter_args(%a = %x, %b = %s) -> (tensor<f32>, f32) {
    %boxed = trace.from_scalar %b : tensor<f32>
    scf.yield %boxed, %b : tensor<f32>, f32
  }
  %g = trace.pullback (%r) with (%x) to (%x) : tensor<f32>
  func.return %g : tensor<f32>
}

// -----

func.func @popped_twice(%x: tensor<f32>) -> tensor<f32> {
  %empty = stack.empty
  %full = stack.push %empty, %x
  %0, %a = stack.pop %full : tensor<f32>
  // expected-error@below {{a gradient passes only through a stack that is used once}}
  %1, %b = stack.pop %full : tensor<f32>
  %g = trace.pullback (%a, %b) with (%x, %x) to (%x) : tensor<f32>
  func.return %g : tensor<f32>
}
