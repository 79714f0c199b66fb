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
