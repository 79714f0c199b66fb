// RUN: REFUSALS

// An axis that the mesh lacks
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: coll.all_reduce: axes [2] are not increasing axes of the mesh (2, 3)
dist.mesh @m [2, 3]
func.func @f(%x: tensor<4x6xf32>) {
  %0 = coll.all_reduce sum %x over @m [2] : tensor<4x6xf32>
  func.return
}

// -----

// A changed shape
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: coll.all_reduce: expected shapes (4, 6) -> (4, 6) for this group
dist.mesh @m [2, 3]
func.func @f(%x: tensor<4x6xf32>) {
  %0 = coll.all_reduce sum %x over @m [0] : tensor<9x6xf32>
  func.return
}

// -----

// A changed dtype
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: coll.all_reduce: the operand and the result must have one dtype
dist.mesh @m [2, 3]
func.func @f(%x: tensor<4x6xf32>) {
  %0 = coll.all_reduce sum %x over @m [0] : tensor<4x6xi8>
  func.return
}

// -----

// Uneven pieces given as even
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: coll.reduce_scatter: expected shapes (4, 6) -> (part(4, 3, axis1), 6)
dist.mesh @m [2, 3]
func.func @f(%x: tensor<4x6xf32>) {
  %0 = coll.reduce_scatter sum %x over @m [1] split 0 : tensor<2x6xf32>
  func.return
}

// -----

// Members with different shapes
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: coll.all_reduce: shape (axis0,) must be the same for all members
dist.mesh @m [2, 3]
func.func @f(%x: !trace.tensor<[axis0]xf32>) {
  %0 = coll.all_reduce sum %x over @m [0] : !trace.tensor<[axis0]xf32>
  func.return
}

// -----

// A root outside the group
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: coll.broadcast: root 2 is not a member of the group
dist.mesh @m [2, 3]
func.func @f(%x: tensor<4x6xf32>) {
  %0 = coll.broadcast %x over @m [0] root 2 : tensor<4x6xf32>
  func.return
}

// -----

// A target beyond the source
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: coll.exchange: the target must lie within the source
dist.mesh @m [2, 3]
func.func @f(%x: tensor<4x6xf32>) {
  %0 = coll.exchange %x from <8x6xf32, @m, "S[0], R"> to <8x6xf32, @m, "S[0], R"> at [1, 0] : tensor<4x6xf32>
  func.return
}
