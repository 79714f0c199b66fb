// RUN: mw-opt "%s" -p trace-differentiate --split-input-file --verify-diagnostics

// The loop only captures the variable.
func.func @captured(%x: tensor<4xf32>, %y: tensor<4xf32>, %n: tensor<i64>) -> tensor<4xf32> {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %trips = trace.item %n : i64
  // expected-error@below {{scf.for has no gradient}}
  %r = scf.for %i = %c0 to %trips step %c1 iter_args(%a = %y) -> (tensor<4xf32>) : i64 {
    %b = trace.multiply %a, %x : tensor<4xf32>
    scf.yield %b : tensor<4xf32>
  }
  %g = trace.pullback (%r) with (%y) to (%x) : tensor<4xf32>
  func.return %g : tensor<4xf32>
}

// -----

// The variable reaches the first result only on the second trip.
func.func @swapped(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  // expected-error@below {{scf.for has no gradient}}
  %r, %s = scf.for %i = %c0 to %c2 step %c1 iter_args(%a = %y, %b = %y) -> (tensor<4xf32>, tensor<4xf32>) {
    scf.yield %b, %x : tensor<4xf32>, tensor<4xf32>
  }
  %g = trace.pullback (%r) with (%y) to (%x) : tensor<4xf32>
  func.return %g : tensor<4xf32>
}

// -----

func.func @branch(%x: tensor<4xf32>, %y: tensor<4xf32>, %flag: tensor<i1>) -> tensor<4xf32> {
  %c = trace.item %flag : i1
  // expected-error@below {{scf.if has no gradient}}
  %r = scf.if %c -> (tensor<4xf32>) {
    scf.yield %y : tensor<4xf32>
  } else {
    scf.yield %x : tensor<4xf32>
  }
  %g = trace.pullback (%r) with (%y) to (%x) : tensor<4xf32>
  func.return %g : tensor<4xf32>
}

// -----

// The pullback is inside the loop, but its variable came in by the carried value.
func.func @carried(%x: tensor<4xf32>) -> tensor<4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  // expected-error@below {{scf.for has no gradient}}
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

func.func private @f(%x: tensor<f32>) -> tensor<f32> {
  func.return %x : tensor<f32>
}

func.func @call(%x: tensor<f32>) -> tensor<f32> {
  // expected-error@below {{func.call @f has no gradient}}
  %r = func.call @f(%x) : (tensor<f32>) -> tensor<f32>
  %g = trace.pullback (%r) with (%x) to (%x) : tensor<f32>
  func.return %g : tensor<f32>
}
