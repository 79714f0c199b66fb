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

chunk.topology ranks_per_node 8 local [100, 1000000] memory [1000, 250000] port [5000, 40000] switch [900, 250000]
// CHECK: chunk.topology ranks_per_node 8 local [100, 1000000] memory [1000, 250000] port [5000, 40000] switch [900, 250000]
chunk.program @all custom f32 reduce sum in_place packets double_scratch reuse threads 512 alignment 32 sizes [0, 4096] nodes [0, 1] {
// CHECK: chunk.program @all custom f32 reduce sum in_place packets double_scratch reuse threads 512 alignment 32 sizes [0, 4096] nodes [0, 1] {
  chunk.rank 0 input [n] output [n] scratch [n, n] semaphores [0, 2] {
  // CHECK: chunk.rank 0 input [n] output [n] scratch [n, n] semaphores [0, 2] {
    chunk.expect o[0] = i[0], i[0] on 1
    // CHECK: chunk.expect o[0] = i[0], i[0] on 1
    chunk.block {
    // CHECK: chunk.block {
      chunk.copy i[0] -> p[0] part [0, 2]
      // CHECK: chunk.copy i[0] -> p[0] part [0, 2]
      chunk.put p[0] -> p[1] on 1
      // CHECK: chunk.put p[0] -> p[1] on 1
      chunk.post i[0] -> s[0] on 1 via [port 1 link 2] then flush
      // CHECK: chunk.post i[0] -> s[0] on 1 via [port 1 link 2] then flush
      chunk.post p[0] -> p[0] on 1 via [port 1] raw
      // CHECK: chunk.post p[0] -> p[0] on 1 via [port 1] raw
      chunk.flush [port 1]
      // CHECK: chunk.flush [port 1]
      chunk.signal [1 link 1] relaxed
      // CHECK: chunk.signal [1 link 1] relaxed
      chunk.barrier among [3, 1]
      // CHECK: chunk.barrier among [3, 1]
      chunk.pipeline unit 64 chunks 1 {
      // CHECK: chunk.pipeline unit 64 chunks 1 {
        chunk.acquire [1]
        // CHECK: chunk.acquire [1]
        chunk.group_reduce i[0] on [0, 1] -> o[0]
        // CHECK: chunk.group_reduce i[0] on [0, 1] -> o[0]
        chunk.group_store o[0] -> o[0] on [0, 1]
        // CHECK: chunk.group_store o[0] -> o[0] on [0, 1]
        chunk.release [0, 1]
        // CHECK: chunk.release [0, 1]
      }
    }
  }
  chunk.rank 1 input [n] output [n] scratch [n, n] {
  // CHECK: chunk.rank 1 input [n] output [n] scratch [n, n] {
  }
}

chunk.hosts [0, 0, 1, 1]
// CHECK: chunk.hosts [0, 0, 1, 1]
