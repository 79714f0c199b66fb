// RUN: REFUSALS

// A chunk that does not exist
chunk.program @p allgather f32 {
  chunk.rank 0 input [3] output [3, 2] {
    chunk.block {
      // expected-error@below {{chunk.copy: o[2] is out of bounds: the buffer has 2 chunks}}
      chunk.copy i[0] -> o[2]
    }
  }
  chunk.rank 1 input [2] output [3, 2] {
  }
}

// -----

// Chunks of different lengths
chunk.program @p allgather f32 {
  chunk.rank 0 input [3] output [3, 2] {
    chunk.block {
      // expected-error@below {{chunk.put: i[0] has lengths [3] but o[1] on 1 has [2]}}
      chunk.put i[0] -> o[1] on 1
    }
  }
  chunk.rank 1 input [2] output [3, 2] {
  }
}

// -----

// A put that stays at home
chunk.program @p allgather f32 {
  chunk.rank 0 input [3] output [3, 2] {
    chunk.block {
      // expected-error@below {{chunk.put: o[0] must lie on a peer}}
      chunk.put i[0] -> o[0]
    }
  }
  chunk.rank 1 input [2] output [3, 2] {
  }
}

// -----

// A port that leads elsewhere
chunk.program @p allgather f32 {
  chunk.rank 0 input [3] output [3, 2] {
    chunk.block {
      // expected-error@below {{chunk.post: each target needs a port that leads to its rank}}
      chunk.post i[0] -> o[0] on 1 via [1]
    }
  }
  chunk.rank 1 input [2] output [3, 2] {
  }
}

// -----

// A signal to oneself
chunk.program @p allgather f32 {
  chunk.rank 0 input [3] output [3, 2] {
    chunk.block {
      // expected-error@below {{chunk.signal: rank 0 of 2 has no peer 0}}
      chunk.signal [0]
    }
  }
  chunk.rank 1 input [2] output [3, 2] {
  }
}

// -----

// A reduction of no stated kind
chunk.program @p allgather f32 {
  chunk.rank 0 input [3] output [3, 2] {
    chunk.block {
      // expected-error@below {{chunk.reduce: the program states no reduction}}
      chunk.reduce i[0], o[0] -> o[0]
    }
  }
  chunk.rank 1 input [2] output [3, 2] {
  }
}

// -----

// An unknown collective
// expected-error@below {{chunk.program: 'gossip' is not one of allreduce}}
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
  // expected-error@below {{chunk.launch: rank 1 needs 2 elements in 'i', not 3}}
  chunk.launch @p(%x, %y) over @m [0]
  func.return
}

// -----

// A semaphore that is not declared
chunk.program @p allgather f32 {
  chunk.rank 0 input [n] output [n, n] scratch [n] {
    chunk.block {
      // expected-error@below {{chunk.acquire: expected one or more of the rank's 0 semaphores}}
      chunk.acquire [0]
    }
  }
  chunk.rank 1 input [n] output [n, n] scratch [n] {
  }
}

// -----

// A switch group without its user
chunk.program @p allgather f32 {
  chunk.rank 0 input [n] output [n, n] scratch [n] {
    chunk.block {
      // expected-error@below {{chunk.group_store: the group of o[0] on [1] must have rank 0}}
      chunk.group_store i[0] -> o[0] on [1]
    }
  }
  chunk.rank 1 input [n] output [n, n] scratch [n] {
  }
}

// -----

// A port that would have to pack
chunk.program @p allgather f32 {
  chunk.rank 0 input [n] output [n, n] scratch [n] {
    chunk.block {
      // expected-error@below {{chunk.post: a port neither packs nor unpacks}}
      chunk.post i[0] -> p[0] on 1 via [port 1]
    }
  }
  chunk.rank 1 input [n] output [n, n] scratch [n] {
  }
}

// -----

// A slice beyond its block group
chunk.program @p allgather f32 {
  chunk.rank 0 input [n] output [n, n] scratch [n] {
    chunk.block {
      // expected-error@below {{chunk.copy: expected part [k, g] with k below g}}
      chunk.copy i[0] -> o[0] part [2, 2]
    }
  }
  chunk.rank 1 input [n] output [n, n] scratch [n] {
  }
}

// -----

// Nested pipelines
chunk.program @p allgather f32 {
  chunk.rank 0 input [n] output [n, n] scratch [n] {
    chunk.block {
      // expected-error@below {{chunk.pipeline: expected only data and synchronisation ops; pipelines do not nest}}
      chunk.pipeline unit 16 chunks 1 {
        chunk.pipeline unit 16 chunks 1 {
        }
      }
    }
  }
  chunk.rank 1 input [n] output [n, n] scratch [n] {
  }
}

// -----

// A rank with the wrong number, on which its ops rely
// expected-error@below {{chunk.program: expected only chunk.rank ops, numbered in order}}
chunk.program @p custom f32 {
  chunk.rank 3 input [1] output [1] semaphores [0] {
    chunk.block {
      chunk.release [0]
    }
  }
}
