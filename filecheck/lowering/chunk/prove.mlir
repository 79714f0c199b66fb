// RUN: mw-opt "%s" -p chunk-prove --split-input-file --verify-diagnostics | filecheck "%s"

// CHECK: chunk.program @p allgather
chunk.program @p allgather f32 {
  chunk.rank 0 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [1]
      chunk.wait [1]
      chunk.sync
      chunk.put i[0] -> o[0] on 1
      chunk.copy i[0] -> o[0]
      chunk.sync
      chunk.signal [1]
      chunk.wait [1]
    }
  }
  chunk.rank 1 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [0]
      chunk.wait [0]
      chunk.sync
      chunk.put i[0] -> o[1] on 0
      chunk.copy i[0] -> o[1]
      chunk.sync
      chunk.signal [0]
      chunk.wait [0]
    }
  }
}

// -----

// CHECK: error: deadlock: block 0 of rank 0 waits for rank 1; block 0 of rank 1 waits for rank 0
chunk.program @p allgather f32 {
  chunk.rank 0 input [4] output [4, 4] {
    chunk.block {
      chunk.wait [1]
      chunk.signal [1]
    }
  }
  chunk.rank 1 input [4] output [4, 4] {
    chunk.block {
      chunk.wait [0]
      chunk.signal [0]
    }
  }
}

// -----

// CHECK: error: block 0 of rank 0 touches o[0] of rank 1 before that rank is known to have started
chunk.program @p allgather f32 {
  chunk.rank 0 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [1]
      chunk.wait [1]
      chunk.put i[0] -> o[0] on 1
      chunk.copy i[0] -> o[0]
      chunk.sync
      chunk.signal [1]
      chunk.wait [1]
    }
  }
  chunk.rank 1 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [0]
      chunk.wait [0]
      chunk.sync
      chunk.put i[0] -> o[1] on 0
      chunk.copy i[0] -> o[1]
      chunk.sync
      chunk.signal [0]
      chunk.wait [0]
    }
  }
}

// -----

// CHECK: error: block 0 of rank 0 may touch o[0] of rank 1 after that rank has finished
chunk.program @p allgather f32 {
  chunk.rank 0 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [1]
      chunk.wait [1]
      chunk.sync
      chunk.put i[0] -> o[0] on 1
      chunk.copy i[0] -> o[0]
      chunk.signal [1]
      chunk.wait [1]
    }
  }
  chunk.rank 1 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [0]
      chunk.wait [0]
      chunk.sync
      chunk.put i[0] -> o[1] on 0
      chunk.copy i[0] -> o[1]
      chunk.sync
      chunk.signal [0]
      chunk.wait [0]
    }
  }
}

// -----

// CHECK: error: race on o[1] of rank 0
chunk.program @p allgather f32 {
  chunk.rank 0 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [1]
      chunk.wait [1]
      chunk.sync
      chunk.put i[0] -> o[0] on 1
      chunk.copy i[0] -> o[0]
      chunk.copy i[0] -> o[1]
      chunk.sync
      chunk.signal [1]
      chunk.wait [1]
    }
  }
  chunk.rank 1 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [0]
      chunk.wait [0]
      chunk.sync
      chunk.put i[0] -> o[1] on 0
      chunk.copy i[0] -> o[1]
      chunk.sync
      chunk.signal [0]
      chunk.wait [0]
    }
  }
}

// -----

// CHECK: error: block 0 of rank 0 reads o[1] of rank 0, which is not written
chunk.program @p allgather f32 {
  chunk.rank 0 input [4] output [4, 4] {
    chunk.block {
      chunk.copy o[1] -> o[0]
      chunk.signal [1]
      chunk.wait [1]
      chunk.sync
      chunk.put i[0] -> o[0] on 1
      chunk.copy i[0] -> o[0]
      chunk.sync
      chunk.signal [1]
      chunk.wait [1]
    }
  }
  chunk.rank 1 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [0]
      chunk.wait [0]
      chunk.sync
      chunk.put i[0] -> o[1] on 0
      chunk.copy i[0] -> o[1]
      chunk.sync
      chunk.signal [0]
      chunk.wait [0]
    }
  }
}

// -----

// CHECK: error: o[0] of rank 0 ends with nothing, not i[0] of rank 0
chunk.program @p allgather f32 {
  chunk.rank 0 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [1]
      chunk.wait [1]
      chunk.sync
      chunk.put i[0] -> o[0] on 1
      chunk.sync
      chunk.signal [1]
      chunk.wait [1]
    }
  }
  chunk.rank 1 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [0]
      chunk.wait [0]
      chunk.sync
      chunk.put i[0] -> o[1] on 0
      chunk.copy i[0] -> o[1]
      chunk.sync
      chunk.signal [0]
      chunk.wait [0]
    }
  }
}

// -----

// CHECK: error: rank 1 misses a signal from rank 0
chunk.program @p allgather f32 {
  chunk.rank 0 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [1]
      chunk.wait [1]
      chunk.sync
      chunk.put i[0] -> o[0] on 1
      chunk.copy i[0] -> o[0]
      chunk.sync
      chunk.signal [1]
      chunk.wait [1]
      chunk.signal [1]
    }
  }
  chunk.rank 1 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [0]
      chunk.wait [0]
      chunk.sync
      chunk.put i[0] -> o[1] on 0
      chunk.copy i[0] -> o[1]
      chunk.sync
      chunk.signal [0]
      chunk.wait [0]
    }
  }
}

// -----

// CHECK: error: block 0 of rank 0 and block 1 of rank 0 share their link to rank 1
chunk.program @p allgather f32 {
  chunk.rank 0 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [1]
      chunk.wait [1]
      chunk.sync
      chunk.put i[0] -> o[0] on 1
      chunk.copy i[0] -> o[0]
      chunk.sync
      chunk.signal [1]
      chunk.wait [1]
    }
    chunk.block {
      chunk.signal [1]
    }
  }
  chunk.rank 1 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [0]
      chunk.wait [0]
      chunk.sync
      chunk.put i[0] -> o[1] on 0
      chunk.copy i[0] -> o[1]
      chunk.sync
      chunk.signal [0]
      chunk.wait [0]
    }
  }
}
