// RUN: REFUSALS

func.func @cotangent_of_another_shape(%x: tensor<4xf32>, %g: tensor<3xf32>) {
  // expected-error@below {{trace.pullback: the cotangents must be [4xf32]}}
  %0 = trace.pullback(%x) with(%g) to(%x) : tensor<4xf32>
  func.return
}

// -----

func.func @integers(%x: tensor<4xi64>) {
  // expected-error@below {{trace.pullback: a tensor of int64 has no gradient}}
  %0 = trace.pullback(%x) with(%x) to(%x) : tensor<4xi64>
  func.return
}

// -----

func.func @variable_that_a_pass_could_fold(%x: tensor<4xf32>) {
  %0 = trace.exp %x : tensor<4xf32>
  // expected-error@below {{trace.pullback: each variable must be an argument or a trace.variable}}
  %1 = trace.pullback(%0) with(%x) to(%0) : tensor<4xf32>
  func.return
}

// -----

func.func @stand_in_of_another_shape(%x: tensor<4xf32>, %y: tensor<3xf32>) {
  // expected-error@below {{trace.detach: an operand is 3xf32, but the result 4xf32}}
  %0 = trace.detach %x, %y : tensor<4xf32>
  func.return
}
