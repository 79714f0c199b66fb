// RUN: mw-opt "%s" -p convert-coll-to-chunk,chunk-prove | filecheck "%s"

dist.mesh @m [3]

// Only the edges are packed. A rank's own part goes straight into the second operand.
// CHECK-LABEL: @main
// CHECK: kernel.map ins(%x[pick(axis0, 3, 0, 0)])
// CHECK: chunk.launch @exchange(
// CHECK: outs(%wide[pick(axis0, 5, 0, 0)])
// CHECK: kernel.map batch [4] ins(%x[i0]) outs(%wide[i0 + 1])
// CHECK-NOT: kernel.map
// CHECK: chunk.rank 1 input [1, 0, 1] output [1, 0, 1]
func.func @main(%x: !kernel.buffer<4xf32>) -> !kernel.buffer<6xf32> {
  %wide = kernel.alloc : !kernel.buffer<6xf32>
  %0 = coll.exchange %x, %wide from <12xf32, @m, "S[0]"> to <12xf32, @m, "S[0]"> halo [1] [1] : !kernel.buffer<6xf32>
  func.return %0 : !kernel.buffer<6xf32>
}
