// RUN: REFUSALS

// A core that does not exist
// CHECK: error: trace.vectorize: there is no function @absent
func.func @f(%x: tensor<3xf32>) {
  %0 = trace.vectorize @absent(%x) : tensor<3xf32>
  func.return
}

// -----

// A core of the wrong type
// CHECK: error: trace.vectorize: @core must have type (memref<?xf32>, memref<?xf32>, index) -> i64
func.func private @core(memref<?xf32>, memref<?xf32>) -> i64
func.func @f(%x: tensor<3xf32>) {
  %0 = trace.vectorize @core(%x) as "(n)->()" : tensor<f32>
  func.return
}

// -----

// Lengths that do not broadcast
// CHECK: error: trace.vectorize: input 0 has length 3 along axis 0, but the batch has 4
func.func private @core(memref<?xf32>, memref<?xf32>) -> i64
func.func @f(%x: tensor<3xf32>) {
  %0 = trace.vectorize @core(%x) : tensor<4xf32>
  func.return
}

// -----

// A result that accumulates without a reduction
// CHECK: error: trace.vectorize: result 0 accumulates along axis 0; state `reduce`
func.func private @core(memref<?xf32>, memref<?xf32>) -> i64
func.func @f(%x: tensor<3xf32>) {
  %0 = trace.vectorize @core(%x) : tensor<1xf32>
  func.return
}

// -----

// A result in the place of an input of another dtype
// CHECK: error: trace.vectorize: result 0 must be like input 0
func.func private @core(memref<?xf32>, memref<?xf64>) -> i64
func.func @f(%x: tensor<3xf32>) {
  %0 = trace.vectorize @core(%x) in_place [0] : tensor<3xf64>
  func.return
}

// -----

// Strides that leave the operand
// CHECK: error: trace.strided: the strides leave the 6 rows of the operand
func.func @f(%x: tensor<6xf32>) {
  %0 = trace.strided %x [4, 1] : tensor<2x3xf32>
  func.return
}
