// RUN: ROUNDTRIP

dist.mesh @m [2]
// CHECK: dist.mesh @m [2]

chunk.program @sum allreduce f32 reduce sum {
// CHECK: chunk.program @sum allreduce f32 reduce sum {
  chunk.rank 0 input [n, 2] output [n, 2] scratch [n, 2] {
  // CHECK: chunk.rank 0 input [n, 2] output [n, 2] scratch [n, 2] {
    chunk.block {
    // CHECK: chunk.block {
      chunk.signal [1]
      // CHECK: chunk.signal [1]
      chunk.wait [1]
      // CHECK: chunk.wait [1]
      chunk.sync
      // CHECK: chunk.sync
      chunk.get i[0:2] on 1 -> s[0:2]
      // CHECK: chunk.get i[0:2] on 1 -> s[0:2]
      chunk.barrier
      // CHECK: chunk.barrier
      chunk.reduce i[0], s[0] -> o[0], o[0] on 1
      // CHECK: chunk.reduce i[0], s[0] -> o[0], o[0] on 1
      chunk.copy s[1] -> o[1]
      // CHECK: chunk.copy s[1] -> o[1]
      chunk.put o[0], o[1] -> o[0] on 1, o[1] on 1
      // CHECK: chunk.put o[0], o[1] -> o[0] on 1, o[1] on 1
    }
  }
  chunk.rank 1 input [n, 2] output [n, 2] {
  // CHECK: chunk.rank 1 input [n, 2] output [n, 2] {
  }
}

chunk.program @spread broadcast ui8 root 1 {
// CHECK: chunk.program @spread broadcast ui8 root 1 {
  chunk.rank 0 input [3] output [3] {
  // CHECK: chunk.rank 0 input [3] output [3] {
  }
  chunk.rank 1 input [3] output [3] {
  // CHECK: chunk.rank 1 input [3] output [3] {
  }
}

func.func @f(%x: !kernel.buffer<3xui8>) {
// CHECK: func.func @f(%x: !kernel.buffer<3xui8>) {
  %y = kernel.alloc : !kernel.buffer<3xui8>
  // CHECK: %y = kernel.alloc : !kernel.buffer<3xui8>
  chunk.launch @spread(%x, %y) over @m [0]
  // CHECK: chunk.launch @spread(%x, %y) over @m [0]
  func.return
}
