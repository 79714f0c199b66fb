// RUN: REFUSALS -p convert-coll-to-kernel

// An op without a rule for its kernels, also in a region
func.func @f(%x: tensor<8xf32>, %c: tensor<i1>) -> tensor<8xf32> {
  %flag = trace.item %c : i1
  %y = scf.if %flag -> (tensor<8xf32>) {
    // expected-error@below {{convert-coll-to-kernel cannot handle arith.negf}}
    %0 = arith.negf %x : tensor<8xf32>
    %1 = trace.exp %0 : tensor<8xf32>
    scf.yield %1 : tensor<8xf32>
  } else {
    scf.yield %x : tensor<8xf32>
  }
  func.return %y : tensor<8xf32>
}

// -----

// A composite
func.func @f(%x: tensor<8xf32>) -> tensor<f32> {
  // expected-error@below {{cannot handle trace.mean; run trace-decompose first}}
  %0 = trace.mean %x axes [0] : tensor<f32>
  func.return %0 : tensor<f32>
}

// -----

// Arithmetic on complex numbers
func.func @f(%z: tensor<8xcomplex<f32>>) -> tensor<8xcomplex<f32>> {
  // expected-error@below {{cannot handle trace.add; run trace-legalize-dtypes first}}
  %0 = trace.add %z, %z : tensor<8xcomplex<f32>>
  func.return %0 : tensor<8xcomplex<f32>>
}

// -----

// A call of a function without a body
func.func private @elsewhere(tensor<8xf32>) -> tensor<8xf32>
func.func @f(%x: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error@below {{convert-coll-to-kernel cannot handle func.call}}
  %0 = func.call @elsewhere(%x) : (tensor<8xf32>) -> tensor<8xf32>
  func.return %0 : tensor<8xf32>
}

// -----

// A call of a function that overwrites its argument
func.func private @g(%x: tensor<8xf32>) -> tensor<8xf32> attributes {abi.in_place = #trace<numbers [0]>} {
  func.return %x : tensor<8xf32>
}
func.func @f(%x: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error@below {{@g has abi.in_place, so only an inlined call can run it}}
  %0 = func.call @g(%x) : (tensor<8xf32>) -> tensor<8xf32>
  func.return %0 : tensor<8xf32>
}
