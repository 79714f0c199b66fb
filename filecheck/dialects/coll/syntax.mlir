// RUN: ROUNDTRIP

dist.mesh @m [2, 3]
// CHECK: dist.mesh @m [2, 3]

func.func @f(%x: tensor<4x6xf32>, %b: !kernel.buffer<5xi32>) {
// CHECK: func.func @f(%x: tensor<4x6xf32>, %b: !kernel.buffer<5xi32>) {
  %sum = coll.all_reduce sum %x over @m [0, 1] : tensor<4x6xf32>
  // CHECK: %sum = coll.all_reduce sum %x over @m [0, 1] : tensor<4x6xf32>
  %all = coll.all_gather %x over @m [0] join 1 : tensor<4x12xf32>
  // CHECK: %all = coll.all_gather %x over @m [0] join 1 : tensor<4x12xf32>
  %own = coll.reduce_scatter max %x over @m [1] split 0 : !trace.tensor<[part(4, 3, axis1)]x6xf32>
  // CHECK: %own = coll.reduce_scatter max %x over @m [1] split 0 : !trace.tensor<[part(4, 3, axis1)]x6xf32>
  %turned = coll.all_to_all %x over @m [1] split 1 join 0 : tensor<12x2xf32>
  // CHECK: %turned = coll.all_to_all %x over @m [1] split 1 join 0 : tensor<12x2xf32>
  %copy = coll.broadcast %b over @m [1] root 2 : !kernel.buffer<5xi32>
  // CHECK: %copy = coll.broadcast %b over @m [1] root 2 : !kernel.buffer<5xi32>
  %piece = coll.scatter %x over @m [0] root 0 split 0 : tensor<2x6xf32>
  // CHECK: %piece = coll.scatter %x over @m [0] root 0 split 0 : tensor<2x6xf32>
  %moved = coll.exchange %x from <8x18xf32, @m, "S[0], S[1]"> to <6x18xf32, @m, "S[1], S[0]"> at [1, 0] : tensor<2x9xf32>
  // CHECK: %moved = coll.exchange %x from <8x18xf32, @m, "S[0], S[1]"> to <6x18xf32, @m, "S[1], S[0]"> at [1, 0] : tensor<2x9xf32>
  %edges = coll.exchange %x from <8x18xf32, @m, "S[0], S[1]"> to <8x18xf32, @m, "S[0], S[1]"> halo [1, 0] [1, 2] corners : tensor<6x8xf32>
  // CHECK: %edges = coll.exchange %x from <8x18xf32, @m, "S[0], S[1]"> to <8x18xf32, @m, "S[0], S[1]"> halo [1, 0] [1, 2] corners : tensor<6x8xf32>
  %over = coll.exchange %x, %sum from <8x18xf32, @m, "S[0], S[1]"> at [7, 0] step [-1, 1] window [0, 2] [8, n] to <8x18xf32, @m, "S[0], S[1]"> : tensor<4x6xf32>
  // CHECK: %over = coll.exchange %x, %sum from <8x18xf32, @m, "S[0], S[1]"> at [7, 0] step [-1, 1] window [0, 2] [8, n] to <8x18xf32, @m, "S[0], S[1]"> : tensor<4x6xf32>
  %flat = coll.exchange %x from <8x18xf32, @m, "S[0], S[1]"> to <144xf32, @m, "S[0], S[0]"> reshape : tensor<24xf32>
  // CHECK: %flat = coll.exchange %x from <8x18xf32, @m, "S[0], S[1]"> to <144xf32, @m, "S[0], S[0]"> reshape : tensor<24xf32>
  func.return
}

dist.mesh @pair [2] devices [5, 1]
!held = !trace.tensor<[pick(3*axis0 + axis1, 0, 3, 0, 0, 0, 3)]xf32>
func.func private @stage(%x: tensor<3xf32>) -> tensor<3xf32>
    attributes {dist.signature = (!dist.tensor<6xf32, @pair, "S[0]">) -> !dist.tensor<6xf32, @pair, "S[0]">} {
  func.return %x : tensor<3xf32>
}
func.func @spanning(%x: !held) attributes {dist.ranks = @m} {
  %y = coll.run @stage(%x) on @pair : !held
  // CHECK: %y = coll.run @stage(%x) on @pair : !trace.tensor<[pick(3*axis0 + axis1, 0, 3, 0, 0, 0, 3)]xf32>
  func.return
}
