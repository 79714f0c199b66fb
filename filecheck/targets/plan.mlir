// RUN: mw-opt "%s" -t 'plan{indent=0}' | filecheck "%s"

// CHECK: "name": "allgather_2ranks_{{[0-9a-f]+}}"
// CHECK: "collective": "allgather"
// CHECK: "protocol": "Simple"
// CHECK: "inplace": false
// CHECK: "chunk_elements": 4
// CHECK: "input_chunks": 1
// CHECK: "output_chunks": 2
// CHECK: "connected_to"
// CHECK: "access_channel_types"
// CHECK: "name": "signal"
// CHECK: "name": "wait"
// CHECK: "name": "nop"
// CHECK: "name": "put"
// CHECK: "channel_type": "memory"
// CHECK: "buffer_id": 0
// CHECK: "name": "copy"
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
