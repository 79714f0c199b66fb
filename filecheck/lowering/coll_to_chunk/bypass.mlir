// RUN: mw-opt "%s" -p lower-to-chunk | filecheck "%s"
// RUN: mw-run "%s" --check

dist.mesh @m [2]

// A large shard is not copied beside the neighbour's row. Only the rows next to the halo are, for the two edges.
// CHECK: %below = kernel.alloc : !kernel.buffer<257x512xf32>
// CHECK-NOT: kernel.map batch [256
// CHECK: chunk.launch @exchange
// CHECK-NOT: kernel.map batch [256
// CHECK: kernel.map batch [1, 512] ins(%x[{{.*}}], %below[i0, i1]) outs(%y[i0, i1])
// CHECK: kernel.map batch [1, 512] ins(%below[i0 + 256, i1], %x[{{.*}}]) outs(%y[i0 + 254, i1])
// CHECK: kernel.map batch [253, 512] ins(%x[i0 - pick(axis0, 0, 1) + 3, i1], %x[i0 - pick(axis0, 0, 1) + 1, i1]) outs(%y[i0 + 1, i1])
func.func @main(%x: !dist.tensor<512x512xf32, @m, "S[0]">) -> tensor<510x512xf32> {
  %below = trace.slice %x [2, 0] : tensor<510x512xf32>
  %above = trace.slice %x [0, 0] : tensor<510x512xf32>
  %y = trace.subtract %below, %above : tensor<510x512xf32>
  func.return %y : tensor<510x512xf32>
}
