// RUN: mw-opt "%s" -p trace-decompose | filecheck "%s"

// CHECK-LABEL: @softmax
// CHECK-NEXT: trace.reduce max %x axes [1]
// CHECK-NEXT: trace.reshape {{.*}} : tensor<4x1xf32>
// CHECK-NEXT: trace.subtract %x
// CHECK-NEXT: %[[E:.*]] = trace.exp
// CHECK-NEXT: trace.reduce sum %[[E]] axes [1]
// CHECK-NEXT: trace.reshape
// CHECK-NEXT: %y = trace.divide %[[E]]
func.func @softmax(%x: tensor<4x6xf32>) -> tensor<4x6xf32> {
  %y = trace.softmax %x axes [1] : tensor<4x6xf32>
  func.return %y : tensor<4x6xf32>
}

// The mean inside the variance is decomposed too, and the counts are run-time values.
// CHECK-LABEL: @variance
// CHECK-NOT: trace.mean
// CHECK: trace.iota n : tensor<i64>
// CHECK: trace.multiply %[[C:.*]], %[[C]]
// CHECK: trace.iota max(0, n - 1) : tensor<i64>
// CHECK: %y = trace.divide
func.func @variance(%x: !trace.tensor<[n]xf64>) -> tensor<f64> {
  %y = trace.var %x axes [0] ddof 1 : tensor<f64>
  func.return %y : tensor<f64>
}

// CHECK-LABEL: @argmax
// CHECK: trace.not_equal %x, %x
// CHECK: trace.iota 0 : tensor<4xi64>
// CHECK: %y = trace.reduce min {{.*}} axes [0] : tensor<6xi64>
func.func @argmax(%x: tensor<4x6xf32>) -> tensor<6xi64> {
  %y = trace.argreduce max %x axes [0] : tensor<6xi64>
  func.return %y : tensor<6xi64>
}
