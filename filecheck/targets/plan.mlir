// RUN: mw-opt "%s" -t plan | filecheck "%s"
// RUN: mw-opt "%s" -t plan | mw-opt | filecheck "%s" --check-prefix=READ

// READ: chunk.program @p allgather f32 sizes
// READ: chunk.put i[0] -> o[1] on 0

// CHECK: "name": "p"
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
// CHECK: "name": "put", {{.*}}"buffer_id": 0{{.*}}"channel_type": "memory"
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
