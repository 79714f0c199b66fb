// RUN: ROUNDTRIP

func.func @static(%x: tensor<4x6xf32>, %rows: tensor<3xi64>) {
  %half = trace.constant -0.5 : tensor<f32>
  // CHECK: %half = trace.constant -0.5 : tensor<f32>
  %odd = trace.constant [nan, -inf, -0.0, 1.0e-40] : tensor<2x2xf32>
  // CHECK: %odd = trace.constant [nan, -inf, -0.0, 1.0e-40] : tensor<2x2xf32>
  %big = trace.constant 18446744073709551615 : tensor<2xui64>
  // CHECK: %big = trace.constant 18446744073709551615 : tensor<2xui64>
  %yes = trace.constant true : tensor<i1>
  // CHECK: %yes = trace.constant true : tensor<i1>
  %sum = trace.add %x, %half : tensor<4x6xf32>
  // CHECK: %sum = trace.add %x, %half : tensor<4x6xf32>
  %exp = trace.exp %sum : tensor<4x6xf32>
  // CHECK: %exp = trace.exp %sum : tensor<4x6xf32>
  %less = trace.less %x, %exp : tensor<4x6xi1>
  // CHECK: %less = trace.less %x, %exp : tensor<4x6xi1>
  %where = trace.where %less, %x, %half : tensor<4x6xf32>
  // CHECK: %where = trace.where %less, %x, %half : tensor<4x6xf32>
  %cast = trace.cast %x : tensor<4x6xui8>
  // CHECK: %cast = trace.cast %x : tensor<4x6xui8>
  %wide = trace.broadcast %x : tensor<2x4x6xf32>
  // CHECK: %wide = trace.broadcast %x : tensor<2x4x6xf32>
  %flat = trace.reshape %x : tensor<24xf32>
  // CHECK: %flat = trace.reshape %x : tensor<24xf32>
  %turned = trace.transpose %x [1, 0] : tensor<6x4xf32>
  // CHECK: %turned = trace.transpose %x [1, 0] : tensor<6x4xf32>
  %corner = trace.slice %x [1, 2] : tensor<2x2xf32>
  // CHECK: %corner = trace.slice %x [1, 2] : tensor<2x2xf32>
  %back = trace.slice %x [3, 0] step [-1, 2] : tensor<4x3xf32>
  // CHECK: %back = trace.slice %x [3, 0] step [-1, 2] : tensor<4x3xf32>
  %both = trace.concatenate %x, %back axis 1 : tensor<4x9xf32>
  // CHECK: %both = trace.concatenate %x, %back axis 1 : tensor<4x9xf32>
  %taken = trace.take %x, %rows axis 0 : tensor<3x6xf32>
  // CHECK: %taken = trace.take %x, %rows axis 0 : tensor<3x6xf32>
  %some = trace.take %x, %rows axis 0 rows [4, 8] : tensor<3x6xf32>
  // CHECK: %some = trace.take %x, %rows axis 0 rows [4, 8] : tensor<3x6xf32>
  %peak = trace.reduce max %x axes [1] : tensor<4xf32>
  // CHECK: %peak = trace.reduce max %x axes [1] : tensor<4xf32>
  %gram = trace.matmul %x, %turned : tensor<4x4xf32>
  // CHECK: %gram = trace.matmul %x, %turned : tensor<4x4xf32>
  %named = trace.matmul %wide, %x as "bmk,nk->nbm" : tensor<4x2x4xf32>
  // CHECK: %named = trace.matmul %wide, %x as "bmk,nk->nbm" : tensor<4x2x4xf32>
  %mean = trace.mean %x axes [0, 1] : tensor<f32>
  // CHECK: %mean = trace.mean %x axes [0, 1] : tensor<f32>
  %var = trace.var %x axes [0] ddof 1 : tensor<6xf32>
  // CHECK: %var = trace.var %x axes [0] ddof 1 : tensor<6xf32>
  %soft = trace.softmax %x axes [1] : tensor<4x6xf32>
  // CHECK: %soft = trace.softmax %x axes [1] : tensor<4x6xf32>
  %best = trace.argreduce min %x axes [1] : tensor<4xi64>
  // CHECK: %best = trace.argreduce min %x axes [1] : tensor<4xi64>
  %patched = trace.update %x, %corner [2, 0] step [1, 3] : tensor<4x6xf32>
  // CHECK: %patched = trace.update %x, %corner [2, 0] step [1, 3] : tensor<4x6xf32>
  %added = trace.scatter sum %x, %rows, %taken axis 0 : tensor<4x6xf32>
  // CHECK: %added = trace.scatter sum %x, %rows, %taken axis 0 : tensor<4x6xf32>
  %running = trace.scan prod %x axis 1 : tensor<4x6xf32>
  // CHECK: %running = trace.scan prod %x axis 1 : tensor<4x6xf32>
  %z = trace.complex %x, %half : tensor<4x6xcomplex<f32>>
  // CHECK: %z = trace.complex %x, %half : tensor<4x6xcomplex<f32>>
  %re = trace.real %z : tensor<4x6xf32>
  // CHECK: %re = trace.real %z : tensor<4x6xf32>
  %im = trace.imag %z : tensor<4x6xf32>
  // CHECK: %im = trace.imag %z : tensor<4x6xf32>
  %brain = trace.cast %x : tensor<4x6xbf16>
  // CHECK: %brain = trace.cast %x : tensor<4x6xbf16>
  func.return
}

func.func @symbolic(%x: !trace.tensor<[n]x6xf32>) {
// CHECK: func.func @symbolic(%x: !trace.tensor<[n]x6xf32>) {
  %flat = trace.reshape %x : !trace.tensor<[6*n]xf32>
  // CHECK: %flat = trace.reshape %x : !trace.tensor<[6*n]xf32>
  %rest = trace.slice %x [at + 1, 0] : !trace.tensor<[max(0, n - 1)]x6xf32>
  // CHECK: %rest = trace.slice %x [at + 1, 0] : !trace.tensor<[max(0, n - 1)]x6xf32>
  %count = trace.iota n : tensor<i64>
  // CHECK: %count = trace.iota n : tensor<i64>
  %steps = trace.iota 1 : !trace.tensor<[ceildiv(n, 2)]xi64>
  // CHECK: %steps = trace.iota 1 : !trace.tensor<[ceildiv(n, 2)]xi64>
  func.return
}

// CHECK-LABEL: @gradients
// CHECK-NEXT: %v = trace.variable %x : tensor<4xf32>
// CHECK-NEXT: %a = trace.again %v : tensor<4xf32>
// CHECK-NEXT: %d = trace.detach %x, %a : tensor<4xf32>
// CHECK-NEXT: %dv, %dx = trace.pullback(%d) with(%x) to(%v, %x) : tensor<4xf32>, tensor<4xf32>
func.func @gradients(%x: tensor<4xf32>) {
  %v = trace.variable %x : tensor<4xf32>
  %a = trace.again %v : tensor<4xf32>
  %d = trace.detach %x, %a : tensor<4xf32>
  %dv, %dx = trace.pullback(%d) with(%x) to(%v, %x) : tensor<4xf32>, tensor<4xf32>
  func.return
}

func.func @strong_zeros(%g: tensor<4xf32>, %x: tensor<4xf32>) {
  %a = trace.strong_multiply %g, %x : tensor<4xf32>
  // CHECK: %a = trace.strong_multiply %g, %x : tensor<4xf32>
  %b = trace.strong_divide %g, %x : tensor<4xf32>
  // CHECK-NEXT: %b = trace.strong_divide %g, %x : tensor<4xf32>
  %c = trace.absorbing_multiply %g, %x : tensor<4xf32>
  // CHECK-NEXT: %c = trace.absorbing_multiply %g, %x : tensor<4xf32>
  func.return
}

func.func private @half(%x: f32) -> f32 {
  func.return %x : f32
}

func.func @calls(%x: tensor<9xf32>) {
  %rows = trace.strided %x [n, 1] : tensor<2x3xf32>
  // CHECK: %rows = trace.strided %x [n, 1] : tensor<2x3xf32>
  %each = trace.vectorize @half(%x) : tensor<9xf32>
  // CHECK: %each = trace.vectorize @half(%x) : tensor<9xf32>
  func.return
}

// CHECK-LABEL: @scalars
func.func @scalars(%x: tensor<f32>) -> tensor<f32> {
  // CHECK: %item = trace.item %x : f32
  %item = trace.item %x : f32
  // CHECK: %boxed = trace.from_scalar %item : tensor<f32>
  %boxed = trace.from_scalar %item : tensor<f32>
  func.return %boxed : tensor<f32>
}
