// RUN: REFUSALS

// An axis that the mesh lacks
dist.mesh @m [2, 3]
func.func @f(%x: tensor<4x6xf32>) {
  // expected-error@below {{coll.all_reduce: axes [2] are not increasing axes of the mesh (2, 3)}}
  %0 = coll.all_reduce sum %x over @m [2] : tensor<4x6xf32>
  func.return
}

// -----

// A changed shape
dist.mesh @m [2, 3]
func.func @f(%x: tensor<4x6xf32>) {
  // expected-error@below {{coll.all_reduce: expected shapes (4, 6) -> (4, 6) for this group}}
  %0 = coll.all_reduce sum %x over @m [0] : tensor<9x6xf32>
  func.return
}

// -----

// A changed dtype
dist.mesh @m [2, 3]
func.func @f(%x: tensor<4x6xf32>) {
  // expected-error@below {{coll.all_reduce: the operand and the result must have one dtype}}
  %0 = coll.all_reduce sum %x over @m [0] : tensor<4x6xi8>
  func.return
}

// -----

// Uneven pieces given as even
dist.mesh @m [2, 3]
func.func @f(%x: tensor<4x6xf32>) {
  // expected-error@below {{coll.reduce_scatter: expected shapes (4, 6) -> (part(4, 3, axis1), 6)}}
  %0 = coll.reduce_scatter sum %x over @m [1] split 0 : tensor<2x6xf32>
  func.return
}

// -----

// Members with different shapes
dist.mesh @m [2, 3]
func.func @f(%x: !trace.tensor<[axis0]xf32>) {
  // expected-error@below {{coll.all_reduce: shape (axis0,) must be the same for all members}}
  %0 = coll.all_reduce sum %x over @m [0] : !trace.tensor<[axis0]xf32>
  func.return
}

// -----

// A root outside the group
dist.mesh @m [2, 3]
func.func @f(%x: tensor<4x6xf32>) {
  // expected-error@below {{coll.broadcast: root 2 is not a member of the group}}
  %0 = coll.broadcast %x over @m [0] root 2 : tensor<4x6xf32>
  func.return
}

// -----

// A result without room for its halo
dist.mesh @m [2, 3]
func.func @f(%x: tensor<4x6xf32>) {
  // expected-error@below {{coll.exchange: a shard of 'S[0], R' is 6x6xf32, not 4x6xf32}}
  %0 = coll.exchange %x from <8x6xf32, @m, "S[0], R"> to <8x6xf32, @m, "S[0], R"> halo [1, 0] [1, 0] : tensor<4x6xf32>
  func.return
}

// -----

// Steps on both sides
dist.mesh @m [2]
func.func @f(%x: tensor<4xf32>) {
  // expected-error@below {{coll.exchange: in each dimension, one of the layouts needs a step of 1}}
  %0 = coll.exchange %x from <8xf32, @m, "S[0]"> step [2] to <8xf32, @m, "S[0]"> step [3] : tensor<4xf32>
  func.return
}

// -----

// A reshape whose shards are interleaved
dist.mesh @m [2]
func.func @f(%x: tensor<4x3xf32>) {
  // expected-error@below {{coll.exchange: these shards do not meet in boxes}}
  %0 = coll.exchange %x from <4x6xf32, @m, "S[1]"> to <6x4xf32, @m, "S[1]"> reshape : tensor<6x2xf32>
  func.return
}

// -----

// Another mesh, from a function that runs on one
dist.mesh @m [2]
dist.mesh @n [2] devices [2, 3]
func.func @f(%x: tensor<4xf32>) {
  // expected-error@below {{coll.exchange: only a function with dist.ranks can reach another mesh}}
  %0 = coll.exchange %x from <8xf32, @m, "S[0]"> to <8xf32, @n, "S[0]"> : tensor<4xf32>
  func.return
}
