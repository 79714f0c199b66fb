// RUN: REFUSALS

// A chunk that does not exist
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: chunk.copy: o[2] is out of bounds: the buffer has 2 chunks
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

// A port that leads elsewhere
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: chunk.post: each target needs a port that leads to its rank
chunk.program @p allgather f32 {
  chunk.rank 0 input [3] output [3, 2] {
    chunk.block {
      chunk.post i[0] -> o[0] on 1 via [1]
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
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: chunk.reduce: the program states no reduction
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

// -----

// A semaphore that is not declared
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: chunk.acquire: expected one or more of the rank's 0 semaphores
chunk.program @p allgather f32 {
  chunk.rank 0 input [n] output [n, n] scratch [n] {
    chunk.block {
      chunk.acquire [0]
    }
  }
  chunk.rank 1 input [n] output [n, n] scratch [n] {
  }
}

// -----

// A switch group without its user
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: chunk.group_store: the group of o[0] on [1] must have rank 0
chunk.program @p allgather f32 {
  chunk.rank 0 input [n] output [n, n] scratch [n] {
    chunk.block {
      chunk.group_store i[0] -> o[0] on [1]
    }
  }
  chunk.rank 1 input [n] output [n, n] scratch [n] {
  }
}

// -----

// A port that would have to pack
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: chunk.post: a port neither packs nor unpacks
chunk.program @p allgather f32 {
  chunk.rank 0 input [n] output [n, n] scratch [n] {
    chunk.block {
      chunk.post i[0] -> p[0] on 1 via [port 1]
    }
  }
  chunk.rank 1 input [n] output [n, n] scratch [n] {
  }
}

// -----

// A slice beyond its block group
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: chunk.copy: expected part [k, g] with k below g
chunk.program @p allgather f32 {
  chunk.rank 0 input [n] output [n, n] scratch [n] {
    chunk.block {
      chunk.copy i[0] -> o[0] part [2, 2]
    }
  }
  chunk.rank 1 input [n] output [n, n] scratch [n] {
  }
}

// -----

// Nested pipelines
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: chunk.pipeline: expected only data and synchronisation ops; pipelines do not nest
chunk.program @p allgather f32 {
  chunk.rank 0 input [n] output [n, n] scratch [n] {
    chunk.block {
      chunk.pipeline unit 16 chunks 1 {
        chunk.pipeline unit 16 chunks 1 {
        }
      }
    }
  }
  chunk.rank 1 input [n] output [n, n] scratch [n] {
  }
}
