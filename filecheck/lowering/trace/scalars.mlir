// RUN: mw-opt "%s" -p trace-legalize-scalars --split-input-file --verify-diagnostics | filecheck "%s"

// CHECK-LABEL: func.func @ExtractToTake(%x: tensor<3x4xf32>) -> tensor<f32>
// CHECK: %[[ROW:.*]] = trace.take %x, %{{.*}} axis 0 : tensor<4xf32>
// CHECK: %[[ONE:.*]] = trace.take %[[ROW]], %{{.*}} axis 0 : tensor<f32>
// CHECK-NEXT: trace.item %[[ONE]] : f32
func.func @ExtractToTake(%x: tensor<3x4xf32>) -> f32 {
  %i = arith.constant 2 : index
  %0 = tensor.extract %x[%i, %i] : tensor<3x4xf32>
  func.return %0 : f32
}

// CHECK-LABEL: func.func @InsertToScatter
// CHECK: %[[ROW:.*]] = trace.take %x, %[[I:.*]] axis 0
// CHECK: %[[NEW:.*]] = trace.scatter set %[[ROW]], {{.*}} : tensor<4xf32>
// CHECK-NEXT: trace.scatter set %x, %[[I]], %[[NEW]] axis 0 : tensor<3x4xf32>
func.func @InsertToScatter(%x: tensor<3x4xf32>, %v: f32, %i: index) -> tensor<3x4xf32> {
  %0 = tensor.insert %v into %x[%i, %i] : tensor<3x4xf32>
  func.return %0 : tensor<3x4xf32>
}

// CHECK-LABEL: func.func @FromElementsToConcatenate
// CHECK: %[[JOINED:.*]] = trace.concatenate {{.*}} : tensor<2xi32>
// CHECK-NEXT: trace.reshape %[[JOINED]] : tensor<2x1xi32>
func.func @FromElementsToConcatenate(%a: i32, %b: i32) -> tensor<2x1xi32> {
  %0 = tensor.from_elements %a, %b : tensor<2x1xi32>
  func.return %0 : tensor<2x1xi32>
}

// CHECK-LABEL: func.func @SplatToBroadcast
// CHECK: %[[ONE:.*]] = trace.from_scalar %{{.*}} : tensor<f64>
// CHECK-NEXT: trace.broadcast %[[ONE]] : tensor<5xf64>
func.func @SplatToBroadcast(%a: f64) -> tensor<5xf64> {
  %0 = tensor.splat %a : tensor<5xf64>
  func.return %0 : tensor<5xf64>
}

// CHECK-LABEL: func.func @DenseToConstant
// CHECK-NEXT: trace.constant [1, 2, 3, 4] : tensor<4xi32>
// CHECK-NEXT: trace.reshape {{.*}} : tensor<2x2xi32>
func.func @DenseToConstant() -> tensor<2x2xi32> {
  %0 = arith.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>
  func.return %0 : tensor<2x2xi32>
}

// CHECK-LABEL: func.func @signature(%x: tensor<4xf32>, %n: tensor<i64>) -> tensor<i64>
// CHECK-NEXT: %[[N:.*]] = trace.item %n : i64
// CHECK-NEXT: arith.index_cast %[[N]] : i64 to index
// CHECK: func.call @signature_too(%x, %{{.*}}) : (tensor<4xf32>, tensor<i64>) -> tensor<i64>
func.func @signature(%x: tensor<4xf32>, %n: index) -> index {
  %0 = func.call @signature_too(%x, %n) : (tensor<4xf32>, index) -> index
  func.return %0 : index
}
func.func @signature_too(%x: tensor<4xf32>, %n: index) -> index {
  func.return %n : index
}

// -----

func.func @no_scalar_holds_a_half(%x: tensor<f16>) {
  // expected-error@below {{not f16; use trace.cast}}
  %0 = tensor.extract %x[] : tensor<f16>
  func.return
}

// -----

func.func @too_few_indices(%x: tensor<3xf32>) {
  // expected-error@below {{needs an index for each dimension}}
  %0 = tensor.extract %x[] : tensor<3xf32>
  func.return
}

// -----

func.func @another_tensor_op() -> tensor<3xf32> {
  // expected-error@below {{tensor.empty does not compile on tensors}}
  %0 = tensor.empty() : tensor<3xf32>
  func.return %0 : tensor<3xf32>
}
