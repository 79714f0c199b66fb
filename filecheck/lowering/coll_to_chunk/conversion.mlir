// RUN: mw-opt "%s" -p convert-coll-to-chunk,chunk-prove | filecheck "%s"

dist.mesh @m [2]

// CHECK-LABEL: @main
// CHECK: chunk.launch @allreduce(%x, %a) over @m [0]
// CHECK: chunk.launch @allreduce(%a, %b) over @m [0]
// The columns are not contiguous, so they arrive packed.
// CHECK: chunk.launch @allgather(%b, %[[PACKED:.*]]) over @m [0]
// CHECK-NEXT: kernel.map batch [3, 5] ins(%[[PACKED]][5*i0 + i1]) outs(%c[i0, i1])
// CHECK: kernel.map batch [3, 5] ins(%[[PACKED]][5*i0 + i1 + 15]) outs(%c[i0, i1 + 5])
func.func @main(%x: !kernel.buffer<3x5xf32>) -> !kernel.buffer<3x10xf32> {
  %a = coll.all_reduce max %x over @m [0] : !kernel.buffer<3x5xf32>
  %b = coll.all_reduce max %a over @m [0] : !kernel.buffer<3x5xf32>
  %c = coll.all_gather %b over @m [0] join 1 : !kernel.buffer<3x10xf32>
  func.return %c : !kernel.buffer<3x10xf32>
}

// CHECK: chunk.program @allreduce allreduce f32 reduce max {
// CHECK-NEXT: chunk.rank 0 input [8, 7] output [8, 7] {
// CHECK-NEXT: chunk.block {
// CHECK-NEXT: chunk.signal [1]
// CHECK-NEXT: chunk.wait [1]
// CHECK-NEXT: chunk.sync
// CHECK-NEXT: chunk.reduce i[0], i[0] on 1 -> o[0], o[0] on 1
// CHECK-NEXT: chunk.sync
// CHECK-NEXT: chunk.signal [1]
// CHECK-NEXT: chunk.wait [1]
// CHECK-NOT: allreduce
// CHECK: chunk.program @allgather allgather f32 {
// CHECK: chunk.put i[0] -> o[0] on 1
// CHECK-NEXT: chunk.copy i[0] -> o[0]
