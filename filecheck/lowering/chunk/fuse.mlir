// RUN: mw-opt "%s" -p chunk-fuse --split-input-file | filecheck "%s"

// CHECK-LABEL: @sums
// CHECK: chunk.signal [1, 2]
// CHECK-NEXT: chunk.wait [1, 2]
// CHECK-NEXT: chunk.sync
// CHECK-NEXT: chunk.reduce i[0], i[0] on 1, i[0] on 2 -> o[0], o[0] on 1, o[0] on 2
// CHECK-NEXT: chunk.sync
chunk.program @sums allreduce f32 reduce sum {
  chunk.rank 0 input [n] output [n] {
    chunk.block {
      chunk.signal [1]
      chunk.signal [2]
      chunk.wait [1]
      chunk.wait [2]
      chunk.sync
      chunk.reduce i[0], i[0] on 1 -> o[0]
      chunk.sync
      chunk.reduce o[0], i[0] on 2 -> o[0]
      chunk.sync
      chunk.put o[0] -> o[0] on 1
      chunk.put o[0] -> o[0] on 2
      chunk.sync
      chunk.signal [1, 2]
    }
  }
  chunk.rank 1 input [n] output [n] {
    chunk.block {
      chunk.signal [0]
      chunk.wait [0]
      chunk.wait [0]
    }
  }
  chunk.rank 2 input [n] output [n] {
    chunk.block {
      chunk.signal [0]
      chunk.wait [0]
      chunk.wait [0]
    }
  }
}

// -----

// The second reduction replaces the first's result. A put takes its sources from one buffer, and a
// reduction has ten at most.
// CHECK-LABEL: @apart
// CHECK: chunk.reduce i[0], i[0] -> o[0]
// CHECK: chunk.reduce i[0], i[1] -> o[0]
// CHECK: chunk.reduce o[0], i[1], i[1], i[1], i[1], i[1], i[1], i[1], i[1], i[1] -> o[0]
// CHECK: chunk.put i[0] -> p[0] on 1
// CHECK-NEXT: chunk.put s[2] -> p[1] on 1
chunk.program @apart custom f32 reduce sum packets {
  chunk.rank 0 input [n, n] output [n] scratch [n, n, n] {
    chunk.block {
      chunk.reduce i[0], i[0] -> o[0]
      chunk.sync
      chunk.reduce i[0], i[1] -> o[0]
      chunk.sync
      chunk.reduce o[0], i[1], i[1], i[1], i[1], i[1], i[1], i[1], i[1], i[1] -> o[0]
      chunk.copy i[0] -> s[2]
      chunk.sync
      chunk.put i[0] -> p[0] on 1
      chunk.put s[2] -> p[1] on 1
    }
  }
  chunk.rank 1 input [n, n] output [n] scratch [n, n, n] {
  }
}

// -----

// A switch's sum keeps the index that it is stored to.
// CHECK-LABEL: @switch
// CHECK: chunk.group_reduce i[0] on [0] -> o[1] on [0]
// CHECK-NOT: chunk.group_store
chunk.program @switch custom f32 reduce sum {
  chunk.rank 0 input [n] output [n, n] {
    chunk.block {
      chunk.group_reduce i[0] on [0] -> o[1]
      chunk.sync
      chunk.group_store o[1] -> o[1] on [0]
    }
  }
}
