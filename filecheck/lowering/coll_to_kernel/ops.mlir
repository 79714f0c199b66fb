// RUN: mw-opt "%s" -p convert-coll-to-kernel | filecheck "%s"

// convert_by_rule, with the rule of each op. One that only indexes shows in its reader's index, or in
// that of the copy that gives a result a buffer of its own.

// trace.constant
// CHECK-LABEL: @constant(
// CHECK-NEXT: %c = kernel.constant [3, 4]
// CHECK-NEXT: kernel.alloc
// CHECK-NEXT: kernel.map batch [2] ins(%c[i0])
func.func @constant() -> tensor<2xi32> {
  %c = trace.constant [3, 4] : tensor<2xi32>
  func.return %c : tensor<2xi32>
}

// trace.constant of one number
// CHECK-LABEL: @splat(
// CHECK-NEXT: kernel.alloc
// CHECK-NEXT: kernel.map batch [4] ins() outs
// CHECK-NEXT: arith.constant 2.000000e+00
func.func @splat() -> tensor<4xf32> {
  %c = trace.constant 2.0 : tensor<4xf32>
  func.return %c : tensor<4xf32>
}

// trace.iota
// CHECK-LABEL: @iota(
// CHECK-NEXT: kernel.alloc
// CHECK-NEXT: kernel.map batch [4] ins() outs
// CHECK-NEXT: kernel.index i0 + 3
func.func @iota() -> tensor<4xi64> {
  %c = trace.iota 3 : tensor<4xi64>
  func.return %c : tensor<4xi64>
}

// trace.add, as any other ufunc
// CHECK-LABEL: @function(
// CHECK-NEXT: kernel.alloc
// CHECK-NEXT: kernel.map batch [4, 6] ins(%x[i0, i1], %row[i1]) outs(%y[i0, i1])
// CHECK: arith.addf
func.func @function(%x: tensor<4x6xf32>, %row: tensor<6xf32>) -> tensor<4x6xf32> {
  %y = trace.add %x, %row : tensor<4x6xf32>
  func.return %y : tensor<4x6xf32>
}

// trace.cast
// CHECK-LABEL: @cast(
// CHECK-NEXT: kernel.alloc
// CHECK-NEXT: kernel.map batch [4] ins(%x[i0]) outs(%y[i0])
// CHECK: arith.sitofp %{{.*}} : i32 to f64
func.func @cast(%x: tensor<4xi32>) -> tensor<4xf64> {
  %y = trace.cast %x : tensor<4xf64>
  func.return %y : tensor<4xf64>
}

// trace.where
// CHECK-LABEL: @where(
// CHECK-NEXT: kernel.alloc
// CHECK-NEXT: kernel.map batch [4] ins(%m[i0], %a[i0], %b[]) outs(%y[i0])
// CHECK: arith.select
func.func @where(%m: tensor<4xi1>, %a: tensor<4xf32>, %b: tensor<f32>) -> tensor<4xf32> {
  %y = trace.where %m, %a, %b : tensor<4xf32>
  func.return %y : tensor<4xf32>
}

// trace.again
// CHECK-LABEL: @again(
// CHECK-NEXT: kernel.alloc
// CHECK-NEXT: kernel.map batch [4] ins(%x[i0]) outs(%y[i0])
// CHECK: math.exp
func.func @again(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = trace.again %x : tensor<4xf32>
  %y = trace.exp %0 : tensor<4xf32>
  func.return %y : tensor<4xf32>
}

// trace.real
// CHECK-LABEL: @real(
// CHECK-NEXT: %y = kernel.view %z : !kernel.buffer<4x2xf32>
// CHECK: kernel.map batch [4] ins(%y[i0, 0])
func.func @real(%z: tensor<4xcomplex<f32>>) -> tensor<4xf32> {
  %y = trace.real %z : tensor<4xf32>
  func.return %y : tensor<4xf32>
}

// trace.imag
// CHECK-LABEL: @imag(
// CHECK-NEXT: %y = kernel.view %z : !kernel.buffer<4x2xf32>
// CHECK: kernel.map batch [4] ins(%y[i0, 1])
func.func @imag(%z: tensor<4xcomplex<f32>>) -> tensor<4xf32> {
  %y = trace.imag %z : tensor<4xf32>
  func.return %y : tensor<4xf32>
}

// trace.complex
// CHECK-LABEL: @complex(
// CHECK: %[[PARTS:.*]] = kernel.view %z : !kernel.buffer<4x2xf32>
// CHECK-NEXT: ins(%a[i0]) outs(%[[PARTS]][i0, 0])
// CHECK: ins(%b[i0]) outs(%[[PARTS]][i0, 1])
func.func @complex(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xcomplex<f32>> {
  %z = trace.complex %a, %b : tensor<4xcomplex<f32>>
  func.return %z : tensor<4xcomplex<f32>>
}

// trace.broadcast
// CHECK-LABEL: @broadcast(
// CHECK-NEXT: kernel.alloc
// CHECK-NEXT: kernel.map batch [4, 6] ins(%x[i0, 0])
func.func @broadcast(%x: tensor<4x1xf32>) -> tensor<4x6xf32> {
  %y = trace.broadcast %x : tensor<4x6xf32>
  func.return %y : tensor<4x6xf32>
}

// trace.transpose
// CHECK-LABEL: @transpose(
// CHECK-NEXT: kernel.alloc
// CHECK-NEXT: kernel.map batch [6, 4] ins(%x[i1, i0])
func.func @transpose(%x: tensor<4x6xf32>) -> tensor<6x4xf32> {
  %y = trace.transpose %x [1, 0] : tensor<6x4xf32>
  func.return %y : tensor<6x4xf32>
}

// trace.reshape
// CHECK-LABEL: @reshape(
// CHECK-NEXT: %[[FLAT:.*]] = kernel.view %x : !kernel.buffer<24xf32>
// CHECK-NEXT: kernel.alloc
// CHECK-NEXT: kernel.map batch [24] ins(%[[FLAT]][i0]) outs(%y[i0])
func.func @reshape(%x: tensor<4x6xf32>) -> tensor<24xf32> {
  %0 = trace.reshape %x : tensor<24xf32>
  %y = trace.exp %0 : tensor<24xf32>
  func.return %y : tensor<24xf32>
}

// trace.slice
// CHECK-LABEL: @slice(
// CHECK-NEXT: kernel.alloc
// CHECK-NEXT: kernel.map batch [3] ins(%x[-2*i0 + 7])
func.func @slice(%x: tensor<8xf32>) -> tensor<3xf32> {
  %y = trace.slice %x [7] step [-2] : tensor<3xf32>
  func.return %y : tensor<3xf32>
}

// trace.strided
// CHECK-LABEL: @strided(
// CHECK-NEXT: kernel.alloc
// CHECK-NEXT: kernel.map batch [3, 4] ins(%x[2*i0 + i1])
func.func @strided(%x: tensor<8xf32>) -> tensor<3x4xf32> {
  %y = trace.strided %x [2, 1] : tensor<3x4xf32>
  func.return %y : tensor<3x4xf32>
}

// trace.update
// CHECK-LABEL: @update(
// CHECK: math.exp
// CHECK-NOT: kernel.alloc
// CHECK: kernel.map batch [2] ins(%v[i0]) outs(%y[2*i0 + 3])
// CHECK: func.return %y
func.func @update(%x: tensor<8xf32>, %v: tensor<2xf32>) -> tensor<8xf32> {
  %y = trace.exp %x : tensor<8xf32>
  %0 = trace.update %y, %v [3] step [2] : tensor<8xf32>
  func.return %0 : tensor<8xf32>
}

// trace.concatenate
// CHECK-LABEL: @concatenate(
// CHECK-NEXT: kernel.alloc
// CHECK-NEXT: kernel.map batch [3] ins(%a[i0]) outs(%y[i0])
// CHECK: kernel.map batch [5] ins(%b[i0]) outs(%y[i0 + 3])
func.func @concatenate(%a: tensor<3xf32>, %b: tensor<5xf32>) -> tensor<8xf32> {
  %y = trace.concatenate %a, %b axis 0 : tensor<8xf32>
  func.return %y : tensor<8xf32>
}

// trace.concatenate, as one kernel that its reader can absorb
// CHECK-LABEL: @concatenate_for_a_reader(
// CHECK-NEXT: kernel.alloc
// CHECK-NEXT: kernel.map batch [80] ins(%a[:], %b[:]) outs(%j[i0])
// CHECK: kernel.load
// CHECK-NEXT: kernel.index i0 - 30
// CHECK-NEXT: kernel.load
func.func @concatenate_for_a_reader(%a: tensor<30xf32>, %b: tensor<50xf32>) -> tensor<80xf32> {
  %j = trace.concatenate %a, %b axis 0 : tensor<80xf32>
  %y = trace.exp %j : tensor<80xf32>
  func.return %y : tensor<80xf32>
}

// trace.reduce
// CHECK-LABEL: @reduce(
// CHECK-NEXT: kernel.alloc
// CHECK-NEXT: kernel.map batch [6] core [4] ins(%x[i1, i0]) outs(%y[i0])
// CHECK: kernel.reduce max
func.func @reduce(%x: tensor<4x6xf32>) -> tensor<6xf32> {
  %y = trace.reduce max %x axes [0] : tensor<6xf32>
  func.return %y : tensor<6xf32>
}

// trace.reduce, where the order matters
// CHECK-LABEL: @reduce_in_order(
// CHECK: arith.constant 1.000000e+00
// CHECK: kernel.scan prod batch [4] core [6] ins(%x[i0, i1]) outs(%y[i0])
func.func @reduce_in_order(%x: tensor<4x6xf32>) -> tensor<4xf32> {
  %y = trace.reduce prod %x axes [1] : tensor<4xf32>
  func.return %y : tensor<4xf32>
}

// trace.scan
// CHECK-LABEL: @scan(
// CHECK-NEXT: kernel.alloc
// CHECK-NEXT: kernel.scan sum batch [6] core [4] ins(%x[i1, i0]) outs(%y[i1, i0])
func.func @scan(%x: tensor<4x6xf32>) -> tensor<4x6xf32> {
  %y = trace.scan sum %x axis 0 : tensor<4x6xf32>
  func.return %y : tensor<4x6xf32>
}

// trace.matmul
// CHECK-LABEL: @matmul(
// CHECK-NEXT: kernel.alloc
// CHECK-NEXT: kernel.matmul core [4, 8, 6] ins(%a[i0, i2], %b[i2, i1]) outs(%y[i0, i1])
func.func @matmul(%a: tensor<4x6xf32>, %b: tensor<6x8xf32>) -> tensor<4x8xf32> {
  %y = trace.matmul %a, %b : tensor<4x8xf32>
  func.return %y : tensor<4x8xf32>
}

// trace.matmul of a dtype that BLAS lacks
// CHECK-LABEL: @matmul_of_integers(
// CHECK-NEXT: kernel.alloc
// CHECK-NEXT: kernel.map batch [4, 8] core [6] ins(%a[i0, i2], %b[i2, i1]) outs(%y[i0, i1])
// CHECK: arith.muli
// CHECK-NEXT: kernel.reduce sum
func.func @matmul_of_integers(%a: tensor<4x6xi32>, %b: tensor<6x8xi32>) -> tensor<4x8xi32> {
  %y = trace.matmul %a, %b : tensor<4x8xi32>
  func.return %y : tensor<4x8xi32>
}

// trace.take
// CHECK-LABEL: @take(
// CHECK-NEXT: kernel.alloc
// CHECK-NEXT: kernel.map batch [2, 6] ins(%table[:, i1], %rows[i0]) outs(%y[i0, i1])
// CHECK: kernel.check
// CHECK: kernel.load
func.func @take(%table: tensor<4x6xf32>, %rows: tensor<2xi64>) -> tensor<2x6xf32> {
  %y = trace.take %table, %rows axis 0 : tensor<2x6xf32>
  func.return %y : tensor<2x6xf32>
}

// trace.scatter
// CHECK-LABEL: @scatter(
// CHECK-NEXT: %[[ROWS:.*]] = kernel.alloc : !kernel.buffer<2xi64>
// CHECK: kernel.check
// CHECK: kernel.map batch [8] ins(%x[i0]) outs(%y[i0])
// CHECK: kernel.scatter sum core [2] ins(%[[ROWS]][i0], %v[i0]) outs(%y[:])
func.func @scatter(%x: tensor<8xf32>, %at: tensor<2xi64>, %v: tensor<2xf32>) -> tensor<8xf32> {
  %y = trace.scatter sum %x, %at, %v axis 0 : tensor<8xf32>
  func.return %y : tensor<8xf32>
}
