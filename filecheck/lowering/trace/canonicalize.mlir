// RUN: mw-opt "%s" -p trace-canonicalize | filecheck "%s"

// CHECK-LABEL: @identities
// CHECK-NEXT: func.return %x
func.func @identities(%x: tensor<4x6xf32>) -> tensor<4x6xf32> {
  %one = trace.constant 1.0 : tensor<f32>
  %0 = trace.multiply %one, %x : tensor<4x6xf32>
  %1 = trace.transpose %0 [1, 0] : tensor<6x4xf32>
  %2 = trace.transpose %1 [1, 0] : tensor<4x6xf32>
  %3 = trace.reshape %2 : tensor<24xf32>
  %4 = trace.reshape %3 : tensor<4x6xf32>
  %5 = trace.slice %4 [0, 0] : tensor<4x6xf32>
  %dead = trace.exp %5 : tensor<4x6xf32>
  func.return %5 : tensor<4x6xf32>
}

// Each of these would change -0.0, an infinity or a rounding.
// CHECK-LABEL: @ieee
// CHECK: trace.add %x, %zero
// CHECK: trace.multiply %a, %zero
// CHECK: trace.subtract %b, %b
// CHECK: trace.divide %c, %three
func.func @ieee(%x: tensor<4xf32>) -> tensor<4xf32> {
  %zero = trace.constant 0.0 : tensor<f32>
  %three = trace.constant 3.0 : tensor<f32>
  %a = trace.add %x, %zero : tensor<4xf32>
  %b = trace.multiply %a, %zero : tensor<4xf32>
  %c = trace.subtract %b, %b : tensor<4xf32>
  %d = trace.divide %c, %three : tensor<4xf32>
  func.return %d : tensor<4xf32>
}

// CHECK-LABEL: @cheaper
// CHECK-NEXT: %[[SQUARE:.*]] = trace.multiply %x, %x
// CHECK-NEXT: %cube = trace.multiply %[[SQUARE]], %x
// CHECK-NEXT: %[[EIGHTH:.*]] = trace.constant 0.125
// CHECK-NEXT: %scaled = trace.multiply %cube, %[[EIGHTH]]
// CHECK-NEXT: %sum = trace.add %scaled, %[[SQUARE]]
func.func @cheaper(%x: tensor<4xf32>) -> tensor<4xf32> {
  %integer = trace.constant 3 : tensor<i64>
  %three = trace.cast %integer : tensor<f32>
  %eight = trace.constant 8.0 : tensor<f32>
  %cube = trace.power %x, %three : tensor<4xf32>
  %scaled = trace.divide %cube, %eight : tensor<4xf32>
  %again = trace.multiply %x, %x : tensor<4xf32>
  %sum = trace.add %scaled, %again : tensor<4xf32>
  func.return %sum : tensor<4xf32>
}

// CHECK-LABEL: @broadcast
// CHECK-NEXT: trace.add %x, %b
func.func @broadcast(%x: tensor<4x6xf32>, %b: tensor<6xf32>) -> tensor<4x6xf32> {
  %0 = trace.broadcast %b : tensor<4x6xf32>
  %1 = trace.add %x, %0 : tensor<4x6xf32>
  func.return %1 : tensor<4x6xf32>
}

// CHECK-LABEL: @one_piece
// CHECK-NEXT: trace.slice %y [2] step [-1] : tensor<3xf32>
// CHECK-NEXT: func.return
func.func @one_piece(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<3xf32> {
  %0 = trace.concatenate %x, %y axis 0 : tensor<8xf32>
  %1 = trace.slice %0 [6] step [-1] : tensor<3xf32>
  func.return %1 : tensor<3xf32>
}

// Beside a finite constant other than zero, a strong zero is an ordinary one.
// CHECK-LABEL: @strong_zeros
// CHECK: trace.multiply %g
// CHECK: trace.strong_divide
func.func @strong_zeros(%g: tensor<4xf32>) -> tensor<4xf32> {
  %three = trace.constant 3.0 : tensor<f32>
  %zero = trace.constant 0.0 : tensor<f32>
  %0 = trace.absorbing_multiply %g, %three : tensor<4xf32>
  %1 = trace.strong_divide %0, %zero : tensor<4xf32>
  func.return %1 : tensor<4xf32>
}
