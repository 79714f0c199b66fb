// RUN: REFUSALS

// Shapes that do not broadcast
func.func @f(%x: tensor<4x6xf32>, %y: tensor<5xf32>) {
  // expected-error@below {{trace.add: shapes (4, 6) and (5,) do not match: 6 is not 5}}
  %0 = trace.add %x, %y : tensor<4x6xf32>
  func.return
}

// -----

// Two symbols are never assumed equal
func.func @f(%x: !trace.tensor<[n]xf32>, %y: !trace.tensor<[m]xf32>) {
  // expected-error@below {{trace.add: shapes (n,) and (m,) do not match}}
  %0 = trace.add %x, %y : !trace.tensor<[n]xf32>
  func.return
}

// -----

// Mixed dtypes
func.func @f(%x: tensor<4x6xf32>, %y: tensor<6xi32>) {
  // expected-error@below {{trace.add: operands have dtypes float32 and int32; use trace.cast}}
  %0 = trace.add %x, %y : tensor<4x6xf32>
  func.return
}

// -----

// A float function on integers
func.func @f(%x: tensor<4xi32>) {
  // expected-error@below {{trace.exp: exp is not defined for int32}}
  %0 = trace.exp %x : tensor<4xi32>
  func.return
}

// -----

// A missing operand
func.func @f(%x: tensor<4x6xf32>) {
  // expected-error@below {{trace.add: expected 2 operands, found 1}}
  %0 = trace.add %x : tensor<4x6xf32>
  func.return
}

// -----

// A wrong result shape
func.func @f(%x: tensor<4x6xf32>) {
  // expected-error@below {{trace.reduce: shapes (4, 6) and (4,) do not match: 6 is not 4}}
  %0 = trace.reduce sum %x axes [0] : tensor<4xf32>
  func.return
}

// -----

// An axis out of range
func.func @f(%x: tensor<4x6xf32>) {
  // expected-error@below {{trace.reduce: axis 2 is out of range for 2 dimensions}}
  %0 = trace.reduce sum %x axes [2] : tensor<4xf32>
  func.return
}

// -----

// An unknown reduction
func.func @f(%x: tensor<4x6xf32>) {
  // expected-error@below {{trace.reduce: 'mean' is not one of the reductions}}
  %0 = trace.reduce mean %x axes [1] : tensor<4xf32>
  func.return
}

// -----

// A reshape that loses elements
func.func @f(%x: tensor<4x6xf32>) {
  // expected-error@below {{trace.reshape: cannot reshape (4, 6) to (5, 4)}}
  %0 = trace.reshape %x : tensor<5x4xf32>
  func.return
}

// -----

// A slice past the end
func.func @f(%x: tensor<4x6xf32>) {
  // expected-error@below {{trace.slice: the slice leaves dimension 1, which has 6 elements}}
  %0 = trace.slice %x [0, 4] : tensor<4x3xf32>
  func.return
}

// -----

// Inner dimensions that differ
func.func @f(%x: tensor<4x6xf32>) {
  // expected-error@below {{trace.matmul: shapes (4, 6) and (4, 6) do not match: 6 is not 4}}
  %0 = trace.matmul %x, %x : tensor<4x6xf32>
  func.return
}

// -----

// A constant out of range
func.func @f() {
  // expected-error@below {{trace.constant: 300 is not a value of type uint8}}
  %0 = trace.constant 300 : tensor<ui8>
  func.return
}

// -----

// An unnamed dynamic extent
func.func @f(%x: tensor<?xf32>) {
  // expected-error@below {{trace.exp: a dynamic extent needs a name}}
  %0 = trace.exp %x : tensor<?xf32>
  func.return
}

// -----

// Use before definition
func.func @f(%x: tensor<4x6xf32>) {
  // expected-error@below {{%1 is used before its definition}}
  %0 = trace.exp %1 : tensor<4x6xf32>
  %1 = trace.exp %x : tensor<4x6xf32>
  func.return
}

// -----

// An update that leaves its operand
func.func @f(%x: tensor<4xf32>, %v: tensor<2xf32>) {
  // expected-error@below {{trace.update: the slice leaves dimension 0, which has 4 elements}}
  %0 = trace.update %x, %v [3] : tensor<4xf32>
  func.return
}

// -----

// A scatter of too few values
func.func @f(%x: tensor<4xf32>, %at: tensor<3xi64>, %v: tensor<2xf32>) {
  // expected-error@below {{trace.scatter: the values must have shape (3,), not (2,)}}
  %0 = trace.scatter set %x, %at, %v axis 0 : tensor<4xf32>
  func.return
}

// -----

// The largest complex number
func.func @f(%z: tensor<4xcomplex<f32>>) {
  // expected-error@below {{trace.scan: the only reduction of complex64 is sum}}
  %0 = trace.scan max %z axis 0 : tensor<4xcomplex<f32>>
  func.return
}

// -----

// The real part of a real number
func.func @f(%x: tensor<4xf32>) {
  // expected-error@below {{trace.real: expected a complex operand, found float32}}
  %0 = trace.real %x : tensor<4xf32>
  func.return
}

// -----

// A result in the place of an argument of another type
// expected-error-re@below {{{{.*}}result 0 does not have the type of argument 0}}
func.func @f(%x: tensor<4xf32>) -> tensor<4xf64> attributes {abi.in_place = #trace<numbers [0]>} {
  %0 = trace.cast %x : tensor<4xf64>
  func.return %0 : tensor<4xf64>
}

// -----

// An offset that a kernel's loop would capture
func.func @f(%x: tensor<4xf32>) {
  // expected-error@below {{trace.slice: i0 names a kernel's loop}}
  %0 = trace.slice %x [i0] : tensor<2xf32>
  func.return
}

// -----

// An extent that a tile would capture
// expected-error@below {{func.func: tile0 names a tile}}
func.func @f(%x: !trace.tensor<[tile0]xf32>) {
  func.return
}
