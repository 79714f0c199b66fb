// RUN: mw-opt "%s" -p chunk-synchronize --split-input-file --verify-diagnostics | filecheck "%s"

// A peer must have started, and must not end too soon. Within a rank a semaphore passes the turn.
// CHECK-LABEL: chunk.rank 0
// CHECK-NEXT: chunk.block
// CHECK-NEXT: chunk.copy i[0] -> o[0]
// CHECK-NEXT: chunk.sync
// CHECK-NEXT: chunk.release [0]
// CHECK: chunk.wait [1] relaxed
// CHECK-NEXT: chunk.acquire [0]
// CHECK-NEXT: chunk.sync
// CHECK-NEXT: chunk.put o[0] -> o[0] on 1
// CHECK-NEXT: chunk.sync
// CHECK-NEXT: chunk.signal [1]
// CHECK-LABEL: chunk.rank 1
// CHECK: chunk.signal [0] relaxed
// CHECK-NEXT: chunk.wait [0]
chunk.program @p broadcast f32 root 0 {
  chunk.rank 0 input [4] output [4] {
    chunk.block {
      chunk.copy i[0] -> o[0] {order = #trace<number 1>}
    }
    chunk.block {
      chunk.put o[0] -> o[0] on 1 {order = #trace<number 2>}
    }
  }
  chunk.rank 1 input [4] output [4] {
  }
}

// -----

// Across nodes the signals go by the port, and the source is flushed.
// CHECK-LABEL: chunk.rank 0
// CHECK: chunk.wait [port 1]
// CHECK-NEXT: chunk.sync
// CHECK-NEXT: chunk.post i[0] -> o[0] on 1 via [port 1] then flush
chunk.program @p broadcast f32 root 0 in_place nodes [0, 1] {
  chunk.rank 0 input [4] output [4] {
    chunk.block {
      chunk.post i[0] -> o[0] on 1 via [port 1]
    }
  }
  chunk.rank 1 input [4] output [4] {
  }
}

// -----

chunk.program @p broadcast f32 root 0 {
  // expected-error@below {{wrong: o[0] of rank 0 ends with nothing}}
  chunk.rank 0 input [4] output [4] {
  }
}
