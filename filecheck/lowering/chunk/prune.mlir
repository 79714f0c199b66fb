// RUN: mw-opt "%s" -p chunk-prune | filecheck "%s"

// Only rank 1's start and rank 0's end need telling.
// CHECK-LABEL: chunk.rank 0
// CHECK-NEXT: chunk.block
// CHECK-NEXT: chunk.wait [1]
// CHECK-NEXT: chunk.sync
// CHECK-NEXT: chunk.put i[0] -> o[0] on 1
// CHECK-NEXT: chunk.sync
// CHECK-NEXT: chunk.copy i[0] -> o[0]
// CHECK-NEXT: chunk.signal [1]
// CHECK-NEXT: }
// CHECK-LABEL: chunk.rank 1
// CHECK-NEXT: chunk.block
// CHECK-NEXT: chunk.signal [0]
// CHECK-NEXT: chunk.wait [0]
// CHECK-NEXT: }
chunk.program @p broadcast f32 root 0 {
  chunk.rank 0 input [4] output [4] {
    chunk.block {
      chunk.sync
      chunk.signal [1]
      chunk.wait [1]
      chunk.sync
      chunk.sync
      chunk.put i[0] -> o[0] on 1
      chunk.barrier
      chunk.copy i[0] -> o[0]
      chunk.sync
      chunk.signal [1]
      chunk.wait [1]
    }
  }
  chunk.rank 1 input [4] output [4] {
    chunk.block {
      chunk.signal [0]
      chunk.wait [0]
      chunk.sync
      chunk.signal [0]
      chunk.wait [0]
    }
  }
}
