// RUN: mw-opt "%s" -p lower-to-chunk | filecheck "%s"
// RUN: mw-run "%s" --check

dist.mesh @m [2]

// The powers are written straight into the buffer that also gets the neighbour's row.
// CHECK: %[[WIDE:.*]] = kernel.alloc : !kernel.buffer<5x3xf32>
// CHECK: kernel.map batch [4, 3] ins(%x[i0, i1]) outs(%[[WIDE]][i0 + pick(axis0, 0, 1), i1])
// CHECK: chunk.launch @exchange
// CHECK: kernel.map batch [3]
// CHECK-NOT: kernel.map batch [4
// CHECK: kernel.map batch [3, 3] ins(%[[WIDE]][i0 + 2, i1], %[[WIDE]][i0, i1])
func.func @main(%x: !dist.tensor<8x3xf32, @m, "S[0]">) -> tensor<6x3xf32> {
  %w = trace.exp %x : tensor<8x3xf32>
  %below = trace.slice %w [2, 0] : tensor<6x3xf32>
  %above = trace.slice %w [0, 0] : tensor<6x3xf32>
  %y = trace.subtract %below, %above : tensor<6x3xf32>
  func.return %y : tensor<6x3xf32>
}
