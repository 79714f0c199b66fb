// RUN: REFUSALS

// A chunk that does not exist
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: chunk.copy: o[2] is not within the buffer's 2 chunks
chunk.program @p allgather f32 {
  chunk.rank 0 input [3] output [3, 2] {
    chunk.block {
      chunk.copy i[0] -> o[2]
    }
  }
  chunk.rank 1 input [2] output [3, 2] {
  }
}

// -----

// Chunks of different lengths
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: chunk.put: i[0] has lengths [3] but o[1] on 1 has [2]
chunk.program @p allgather f32 {
  chunk.rank 0 input [3] output [3, 2] {
    chunk.block {
      chunk.put i[0] -> o[1] on 1
    }
  }
  chunk.rank 1 input [2] output [3, 2] {
  }
}

// -----

// A put that stays at home
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: chunk.put: o[0] must lie on a peer
chunk.program @p allgather f32 {
  chunk.rank 0 input [3] output [3, 2] {
    chunk.block {
      chunk.put i[0] -> o[0]
    }
  }
  chunk.rank 1 input [2] output [3, 2] {
  }
}

// -----

// A write to the input
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: chunk.copy: the input buffer is read-only
chunk.program @p allgather f32 {
  chunk.rank 0 input [3] output [3, 2] {
    chunk.block {
      chunk.copy o[0] -> i[0]
    }
  }
  chunk.rank 1 input [2] output [3, 2] {
  }
}

// -----

// A signal to oneself
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: chunk.signal: rank 0 of 2 has no peer 0
chunk.program @p allgather f32 {
  chunk.rank 0 input [3] output [3, 2] {
    chunk.block {
      chunk.signal [0]
    }
  }
  chunk.rank 1 input [2] output [3, 2] {
  }
}

// -----

// A reduction of no stated kind
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: chunk.reduce: a program for allgather has no reduction
chunk.program @p allgather f32 {
  chunk.rank 0 input [3] output [3, 2] {
    chunk.block {
      chunk.reduce i[0], o[0] -> o[0]
    }
  }
  chunk.rank 1 input [2] output [3, 2] {
  }
}

// -----

// An unknown collective
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: chunk.program: 'gossip' is not one of allreduce
chunk.program @p gossip f32 {
  chunk.rank 0 input [3] output [3, 2] {
    chunk.block {
      chunk.sync
    }
  }
  chunk.rank 1 input [2] output [3, 2] {
  }
}

// -----

// A launch on buffers of the wrong size
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: chunk.launch: rank 1 needs 2 elements in 'i', not 3
dist.mesh @m [2]
chunk.program @p allgather f32 {
  chunk.rank 0 input [3] output [3, 2] {
    chunk.block {
      chunk.sync
    }
  }
  chunk.rank 1 input [2] output [3, 2] {
  }
}
func.func @f(%x: !kernel.buffer<3xf32>) {
  %y = kernel.alloc : !kernel.buffer<5xf32>
  chunk.launch @p(%x, %y) over @m [0]
  func.return
}
