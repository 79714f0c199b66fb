// RUN: REFUSALS

// Too few entries
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: dist.annotate: placement 'S[0]' needs one entry per axis of the mesh (2, 4): 2, not 1
dist.mesh @m [2, 4]
func.func @f(%x: tensor<8xf32>) {
  %0 = dist.annotate %x : !dist.tensor<8xf32, @m, "S[0]">
  func.return
}

// -----

// A dimension out of range
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: dist.annotate: placement 'S[1], R' splits dimension 1 of a 1-dimensional tensor
dist.mesh @m [2, 4]
func.func @f(%x: tensor<8xf32>) {
  %0 = dist.annotate %x : !dist.tensor<8xf32, @m, "S[1], R">
  func.return
}

// -----

// An unknown letter
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: 'X' in placement 'X, R' is not R, S[dimension]
dist.mesh @m [2, 4]
func.func @f(%x: tensor<8xf32>) {
  %0 = dist.annotate %x : !dist.tensor<8xf32, @m, "X, R">
  func.return
}

// -----

// Two kinds of partial
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: placement 'P[sum], P[max]' mixes reductions
dist.mesh @m [2, 4]
func.func @f(%x: tensor<8xf32>) {
  %0 = dist.annotate %x : !dist.tensor<8xf32, @m, "P[sum], P[max]">
  func.return
}

// -----

// An undeclared mesh
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: dist.annotate: @other is not a mesh of this module
dist.mesh @m [2, 4]
func.func @f(%x: tensor<8xf32>) {
  %0 = dist.annotate %x : !dist.tensor<8xf32, @other, "R">
  func.return
}

// -----

// A changed global shape
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: dist.annotate: the operand is 8xf32, so the result cannot be 4xf32
dist.mesh @m [2, 4]
func.func @f(%x: tensor<8xf32>) {
  %0 = dist.annotate %x : !dist.tensor<4xf32, @m, "S[0], R">
  func.return
}

// -----

// An empty mesh
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: dist.mesh: a mesh needs one or more axes of size 1 or more
dist.mesh @m [2, 4]
dist.mesh @none [0]

// -----

// Two meshes in one function
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: func.func: a function runs on one mesh, but this one uses ['m', 'n']
dist.mesh @m [2, 4]
dist.mesh @n [2]
func.func @f(%x: !dist.tensor<8xf32, @m, "R, R">, %y: !dist.tensor<8xf32, @n, "R">) {
  func.return
}

// -----

// A signature that does not fit the shards
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: func.func: argument 0 is 8xf32, but a shard of
dist.mesh @m [2, 4]
func.func @f(%x: tensor<8xf32>) attributes {dist.signature = (!dist.tensor<8xf32, @m, "S[0], R">) -> ()} {
  func.return
}
