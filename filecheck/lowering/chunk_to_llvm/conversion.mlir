// RUN: mw-opt "%s" -p convert-coll-to-chunk,convert-chunk-to-llvm | filecheck "%s"

dist.mesh @m [2]

// CHECK: kernel.call @allreduce.m.0(%x, %y)
func.func @main(%x: !kernel.buffer<[n]xf32>) -> !kernel.buffer<[n]xf32> {
  %y = coll.all_reduce sum %x over @m [0] : !kernel.buffer<[n]xf32>
  func.return %y : !kernel.buffer<[n]xf32>
}

// CHECK-NOT: chunk.
// CHECK: llvm.func internal @allreduce.m.0(%context: !llvm.ptr, {{.*}}) -> i32
// CHECK: llvm.call @mw_publish
// CHECK: llvm.call @mw_signal
// A cancelled wait leaves through its status.
// CHECK: %[[STATUS:.*]] = llvm.call @mw_wait
// CHECK: llvm.cond_br {{.*}}(%[[STATUS]] : i32)
// CHECK: llvm.call @mw_peer_buffer
// CHECK: llvm.call @reduce.sum.float32.2to2
// CHECK: llvm.func internal @reduce.sum.float32.2to2
// CHECK: llvm.fadd {{.*}} : vector<{{[0-9]+}}xf32>
