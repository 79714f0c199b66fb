// RUN: REFUSALS

// A core that does not exist
func.func @f(%x: tensor<3xf32>) {
  // expected-error@below {{trace.vectorize: there is no function @absent}}
  %0 = trace.vectorize @absent(%x) : tensor<3xf32>
  func.return
}

// -----

// A core of the wrong type
func.func private @core(memref<?xf32>, memref<?xf32>) -> i64
func.func @f(%x: tensor<3xf32>) {
  // expected-error@below {{trace.vectorize: @core must have type (memref<?xf32>, memref<?xf32>, index) -> i64}}
  %0 = trace.vectorize @core(%x) as "(n)->()" : tensor<f32>
  func.return
}

// -----

// Lengths that do not broadcast
func.func private @core(memref<?xf32>, memref<?xf32>) -> i64
func.func @f(%x: tensor<3xf32>) {
  // expected-error@below {{trace.vectorize: input 0 has length 3 along axis 0, but the batch has 4}}
  %0 = trace.vectorize @core(%x) : tensor<4xf32>
  func.return
}

// -----

// A result that accumulates without a reduction
func.func private @core(memref<?xf32>, memref<?xf32>) -> i64
func.func @f(%x: tensor<3xf32>) {
  // expected-error@below {{trace.vectorize: result 0 accumulates along axis 0; state `reduce`}}
  %0 = trace.vectorize @core(%x) : tensor<1xf32>
  func.return
}

// -----

// A result in the place of an input of another dtype
func.func private @core(memref<?xf32>, memref<?xf64>) -> i64
func.func @f(%x: tensor<3xf32>) {
  // expected-error@below {{trace.vectorize: result 0 must be like input 0}}
  %0 = trace.vectorize @core(%x) in_place [0] : tensor<3xf64>
  func.return
}

// -----

// Strides that leave the operand
func.func @f(%x: tensor<6xf32>) {
  // expected-error@below {{trace.strided: the strides leave the 6 rows of the operand}}
  %0 = trace.strided %x [4, 1] : tensor<2x3xf32>
  func.return
}
