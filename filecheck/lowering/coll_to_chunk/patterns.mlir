// RUN: mw-opt "%s" --split-input-file --verify-diagnostics -p convert-coll-to-chunk,chunk-prove | filecheck "%s"

// The 15 elements are cut into a chunk for each rank.
// CHECK-LABEL: @LowerGroupOp.all_reduce
// CHECK-NEXT: %y = kernel.alloc : !kernel.buffer<3x5xf32>
// CHECK-NEXT: chunk.launch @allreduce(%x, %y) over @m [0]
// CHECK: chunk.program @allreduce allreduce f32 reduce max {
// CHECK-NEXT: chunk.rank 0 input [8, 7] output [8, 7]
dist.mesh @m [2]
func.func @LowerGroupOp.all_reduce(%x: !kernel.buffer<3x5xf32>) -> !kernel.buffer<3x5xf32> {
  %y = coll.all_reduce max %x over @m [0] : !kernel.buffer<3x5xf32>
  func.return %y : !kernel.buffer<3x5xf32>
}

// -----

// Rows are joined where they arrive.
// CHECK-LABEL: @LowerGroupOp.all_gather
// CHECK-NEXT: %y = kernel.alloc : !kernel.buffer<6x5xf32>
// CHECK-NEXT: chunk.launch @allgather(%x, %y) over @m [0]
// CHECK: chunk.rank 0 input [15] output [15, 15]
dist.mesh @m [2]
func.func @LowerGroupOp.all_gather(%x: !kernel.buffer<3x5xf32>) -> !kernel.buffer<6x5xf32> {
  %y = coll.all_gather %x over @m [0] join 0 : !kernel.buffer<6x5xf32>
  func.return %y : !kernel.buffer<6x5xf32>
}

// -----

// Columns are packed first.
// CHECK-LABEL: @LowerGroupOp.reduce_scatter
// CHECK: kernel.map batch [3, 2] ins(%x[i0, i1]) outs(%[[PACKED:.*]][2*i0 + i1])
// CHECK: kernel.map batch [3, 2] ins(%x[i0, i1 + 2]) outs(%[[PACKED]][2*i0 + i1 + 6])
// CHECK: chunk.launch @reducescatter(%[[PACKED]], %y) over @m [0]
// CHECK: chunk.rank 0 input [6, 6] output [6]
dist.mesh @m [2]
func.func @LowerGroupOp.reduce_scatter(%x: !kernel.buffer<3x4xf32>) -> !kernel.buffer<3x2xf32> {
  %y = coll.reduce_scatter sum %x over @m [0] split 1 : !kernel.buffer<3x2xf32>
  func.return %y : !kernel.buffer<3x2xf32>
}

// -----

// Rows leave as they lie, and columns are unpacked.
// CHECK-LABEL: @LowerGroupOp.all_to_all
// CHECK: chunk.launch @alltoall(%x, %[[PACKED:.*]]) over @m [0]
// CHECK: kernel.map batch [2, 3] ins(%[[PACKED]][3*i0 + i1 + 6]) outs(%y[i0, i1 + 3])
// CHECK: chunk.rank 0 input [6, 6] output [6, 6]
dist.mesh @m [2]
func.func @LowerGroupOp.all_to_all(%x: !kernel.buffer<4x3xf32>) -> !kernel.buffer<2x6xf32> {
  %y = coll.all_to_all %x over @m [0] split 0 join 1 : !kernel.buffer<2x6xf32>
  func.return %y : !kernel.buffer<2x6xf32>
}

// -----

// CHECK-LABEL: @LowerGroupOp.rooted
// CHECK: chunk.launch @broadcast(%x, %y) over @m [0]
// CHECK: chunk.launch @scatter(%y, %z) over @m [0]
// CHECK: chunk.program @broadcast broadcast f32 root 1 {
// CHECK: chunk.program @scatter scatter f32 root 0 {
// CHECK-NEXT: chunk.rank 0 input [2, 2] output [2]
dist.mesh @m [2]
func.func @LowerGroupOp.rooted(%x: !kernel.buffer<4xf32>) -> !kernel.buffer<2xf32> {
  %y = coll.broadcast %x over @m [0] root 1 : !kernel.buffer<4xf32>
  %z = coll.scatter %y over @m [0] root 0 split 0 : !kernel.buffer<2xf32>
  func.return %z : !kernel.buffer<2xf32>
}

// -----

// Only the edges are packed. What a rank keeps goes straight into the second operand.
// CHECK-LABEL: @LowerExchange
// CHECK: kernel.map ins(%x[pick(axis0, 3, 0, 0)])
// CHECK: chunk.launch @exchange(
// CHECK: outs(%wide[pick(axis0, 5, 0, 0)])
// CHECK: kernel.map batch [4] ins(%x[i0]) outs(%wide[i0 + 1])
// CHECK-NOT: kernel.map
// CHECK: chunk.rank 1 input [1, 0, 1] output [1, 0, 1]
dist.mesh @m [3]
func.func @LowerExchange(%x: !kernel.buffer<4xf32>) -> !kernel.buffer<6xf32> {
  %wide = kernel.alloc : !kernel.buffer<6xf32>
  %0 = coll.exchange %x, %wide from <12xf32, @m, "S[0]"> to <12xf32, @m, "S[0]"> halo [1] [1] : !kernel.buffer<6xf32>
  func.return %0 : !kernel.buffer<6xf32>
}

// -----

dist.mesh @m [129]
func.func @too_many_ranks(%x: !kernel.buffer<4xf32>) -> !kernel.buffer<4xf32> {
  // expected-error@+1 {{a chunk program can span 128 ranks, not 129}}
  %y = coll.all_reduce sum %x over @m [0] : !kernel.buffer<4xf32>
  func.return %y : !kernel.buffer<4xf32>
}
