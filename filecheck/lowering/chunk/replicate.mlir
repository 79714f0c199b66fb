// RUN: mw-opt "%s" -p chunk-replicate | filecheck "%s"
// RUN: mw-opt "%s" -p 'chunk-replicate{policy=duplicated}' | filecheck "%s" --check-prefix=DUPLICATED

// The scratch is named both whole and by chunks, so each instance takes its half of every chunk.
// CHECK: chunk.rank 0 input [4, 4, 4, 4] output [4, 4, 4, 4] scratch [4, 4, 4, 4] semaphores [0, 0]
// CHECK: chunk.copy i[0] -> s[0]
// CHECK-NEXT: chunk.copy i[2] -> s[2]
// CHECK: chunk.release [0]
// CHECK: chunk.copy i[1] -> s[1]
// CHECK-NEXT: chunk.copy i[3] -> s[3]
// CHECK: chunk.release [1]
// CHECK: chunk.copy s[0], s[2] -> o[0], o[2]
// CHECK: chunk.copy s[1], s[3] -> o[1], o[3]

// DUPLICATED: chunk.copy i[0:2] -> s[0:2]
// DUPLICATED: chunk.copy i[2:4] -> s[2:4]
// DUPLICATED: chunk.copy s[0], s[1] -> o[0], o[1]
// DUPLICATED: chunk.copy s[2], s[3] -> o[2], o[3]
chunk.program @p allgather f32 {
  chunk.rank 0 input [8, 8] output [8, 8] scratch [8, 8] semaphores [0] {
    chunk.block {
      chunk.copy i[0:2] -> s[0:2]
      chunk.sync
      chunk.release [0]
    }
    chunk.block {
      chunk.acquire [0]
      chunk.sync
      chunk.copy s[0], s[1] -> o[0], o[1]
    }
  }
}
