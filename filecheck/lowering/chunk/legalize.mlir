// RUN: mw-opt "%s" -p chunk-legalize --split-input-file --verify-diagnostics | filecheck "%s"

// CHECK: chunk.rank 0 input [8, 8] output [8, 8]
chunk.program @p allreduce f32 reduce sum {
  chunk.rank 0 input [5, 4] output [5, 4] {
    chunk.block {
      chunk.signal [1]
      chunk.wait [1]
      chunk.sync
      chunk.reduce i[0], i[0] on 1 -> o[0], o[0] on 1
      chunk.sync
      chunk.signal [1]
      chunk.wait [1]
    }
  }
  chunk.rank 1 input [5, 4] output [5, 4] {
    chunk.block {
      chunk.signal [0]
      chunk.wait [0]
      chunk.sync
      chunk.reduce i[1], i[1] on 0 -> o[1], o[1] on 0
      chunk.sync
      chunk.signal [0]
      chunk.wait [0]
    }
  }
}

// -----

// CHECK: chunk.copy i[0] -> o[0]
// CHECK: chunk.copy i[1] -> o[1]
chunk.program @p allgather f32 {
  chunk.rank 0 input [4, 4] output [4, 4, 4, 4] {
    chunk.block {
      chunk.signal [1]
      chunk.wait [1]
      chunk.sync
      chunk.put i[0:2] -> o[0:2] on 1
      chunk.copy i[0], i[1] -> o[0], o[1]
      chunk.sync
      chunk.signal [1]
      chunk.wait [1]
    }
  }
  chunk.rank 1 input [4, 4] output [4, 4, 4, 4] {
    chunk.block {
      chunk.signal [0]
      chunk.wait [0]
      chunk.sync
      chunk.put i[0:2] -> o[2:4] on 0
      chunk.copy i[0], i[1] -> o[2], o[3]
      chunk.sync
      chunk.signal [0]
      chunk.wait [0]
    }
  }
}

// -----

// expected-error@below {{reduce_op: MSCCL++ sums in every reduction, so it cannot run min}}
chunk.program @p allreduce f32 reduce min {
  chunk.rank 0 input [4, 4] output [4, 4] {
    chunk.block {
      chunk.signal [1]
      chunk.wait [1]
      chunk.sync
      chunk.reduce i[0], i[0] on 1 -> o[0], o[0] on 1
      chunk.sync
      chunk.signal [1]
      chunk.wait [1]
    }
  }
  chunk.rank 1 input [4, 4] output [4, 4] {
    chunk.block {
      chunk.signal [0]
      chunk.wait [0]
      chunk.sync
      chunk.reduce i[1], i[1] on 0 -> o[1], o[1] on 0
      chunk.sync
      chunk.signal [0]
      chunk.wait [0]
    }
  }
}

// -----

chunk.program @p allgather f32 {
  chunk.rank 0 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [1]
      chunk.wait [1]
      chunk.sync
      // expected-error@below {{Q1: `get i[0] on 1 -> o[1]` on rank 0 has unequal indices}}
      chunk.get i[0] on 1 -> o[1]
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
      chunk.get i[0] on 0 -> o[0]
      chunk.copy i[0] -> o[1]
      chunk.sync
      chunk.signal [0]
      chunk.wait [0]
    }
  }
}

// -----

// The executor has no op that reads both plain chunks and packets, or that stores twice locally.
// The old value of the target is read first, whatever its name.
// CHECK: chunk.program @p custom f32 reduce sum in_place packets sizes [0, {{[0-9]+}}]
// CHECK: chunk.reduce i[0], i[1] -> o[0]
// CHECK-NEXT: chunk.sync
// CHECK-NEXT: chunk.reduce o[0], p[0] -> o[0]
// CHECK-NEXT: chunk.sync
// CHECK-NEXT: chunk.copy o[0] -> o[1]
chunk.program @p custom f32 reduce sum in_place {
  chunk.rank 0 input [n, n] output [n, n] scratch [n] {
    chunk.block {
      chunk.copy i[1] -> p[0]
      chunk.sync
      chunk.reduce i[1], p[0], i[0] -> o[0], o[1]
    }
  }
}
