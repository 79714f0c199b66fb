// RUN: mw-opt "%s" -p lower-to-llvm | filecheck "%s"

// A call can be interrupted while it only reads the argument that it will overwrite.
// CHECK: llvm.call @mw_cblas_sgemm
// CHECK: llvm.func @mw.main
// CHECK-SAME: abi.arguments = ["a", "v_1"]
// CHECK-NOT: @mw_commit
// CHECK: llvm.call @matmul.launch
// CHECK: llvm.call @mw_commit
// CHECK: llvm.call @map.launch
// CHECK-NOT: llvm.call @mw_commit
func.func @main(%a: tensor<64x64xf32>, %v_1: tensor<64x1xf32>) -> tensor<64x1xf32> attributes {abi.in_place = #trace<numbers [1]>} {
  %0 = trace.matmul %a, %v_1 : tensor<64x1xf32>
  %1 = trace.add %0, %v_1 : tensor<64x1xf32>
  func.return %1 : tensor<64x1xf32>
}

// A loop that only reads comes before the commit.
// CHECK-LABEL: llvm.func @mw.loop_then_write
// CHECK: llvm.call @mw_poll
// CHECK: llvm.call @mw_commit
func.func @loop_then_write(%x: !kernel.buffer<i64>) -> !kernel.buffer<i64> attributes {abi.in_place = #trace<numbers [0]>} {
  %n = kernel.read %x : i64
  %sum = scf.for %i = %n to %n step %n iter_args(%so_far = %n) -> (i64) : i64 {
    scf.yield %i : i64
  }
  kernel.write %sum, %x
  func.return %x : !kernel.buffer<i64>
}

// A loop that writes may never end, so Ctrl-C waits only for the end of a trip.
// CHECK-LABEL: llvm.func @mw.write_in_loop
// CHECK-NOT: llvm.call @mw_commit
// CHECK: llvm.call @mw_hold
// CHECK: llvm.call @mw_poll
// CHECK: llvm.call @mw_may_begin_trip
// CHECK-NOT: llvm.call @mw_commit
func.func @write_in_loop(%x: !kernel.buffer<i64>) -> !kernel.buffer<i64> attributes {abi.in_place = #trace<numbers [0]>} {
  %n = kernel.read %x : i64
  scf.for %i = %n to %n step %n : i64 {
    kernel.write %i, %x
  }
  func.return %x : !kernel.buffer<i64>
}
