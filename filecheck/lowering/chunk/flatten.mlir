// RUN: mw-opt "%s" -p chunk-flatten,chunk-prove | filecheck "%s"
// RUN: not mw-opt "%s" -p convert-chunk-to-llvm 2>&1 | filecheck "%s" --check-prefix=EARLY

// EARLY: error: convert-chunk-to-llvm cannot handle chunk.program; run chunk-flatten first

dist.mesh @m [2]

// It works on the output, its packets become plain data with a signal, and handshakes enclose it.
// CHECK: chunk.program @p allreduce f32 reduce sum {
// CHECK: chunk.copy i[0] -> o[0]
// CHECK: chunk.signal [1]
// CHECK: chunk.wait [1]
// CHECK: chunk.put o[0] -> s[1] on 1
// CHECK: chunk.signal [1]
// CHECK: chunk.wait [1]
// CHECK: chunk.reduce o[0], s[1] -> o[0]
chunk.program @p allreduce f32 reduce sum in_place packets double_scratch {
  chunk.rank 0 input [5] output [5] scratch [5] {
    chunk.block {
      chunk.put i[0] -> p[0] on 1
      chunk.sync
      chunk.reduce i[0], p[0] -> i[0]
    }
  }
  chunk.rank 1 input [5] output [5] scratch [5] {
    chunk.block {
      chunk.put i[0] -> p[0] on 0
      chunk.sync
      chunk.reduce i[0], p[0] -> i[0]
    }
  }
}

// CHECK: %[[SCRATCH:.*]] = kernel.alloc : !kernel.buffer<10xf32>
// CHECK-NEXT: chunk.launch @p(%x, %y, %[[SCRATCH]])
func.func @main(%x: !kernel.buffer<5xf32>) -> !kernel.buffer<5xf32> {
  %y = kernel.alloc : !kernel.buffer<5xf32>
  %s = kernel.alloc : !kernel.buffer<5xf32>
  chunk.launch @p(%x, %y, %s) over @m [0]
  func.return %y : !kernel.buffer<5xf32>
}
