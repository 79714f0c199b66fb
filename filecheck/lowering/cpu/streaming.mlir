// RUN: mw-opt "%s" -p 'convert-coll-to-kernel,kernel-vectorize{bits=512}' | filecheck "%s"

// A large input is prefetched, and a large output is written past the caches if it is aligned.
// CHECK-LABEL: func.func private @map(
// CHECK: memref.extract_aligned_pointer_as_index
// CHECK: simd.prefetch
// CHECK: vector.store {{.*}} {nontemporal = true}
// CHECK-NEXT: else
func.func @large(%x: tensor<4194304xf32>) -> tensor<4194304xf32> {
  %0 = trace.negative %x : tensor<4194304xf32>
  func.return %0 : tensor<4194304xf32>
}

// Rows of three are taken sixteen at a time, and regrouped so that each column is a vector.
// CHECK-LABEL: func.func private @map_1(
// CHECK: vector.load {{.*}} vector<48xf32>
// CHECK-NEXT: vector.shuffle {{.*}} [0, 3, 6, 9,
// CHECK-NOT: nontemporal
// CHECK-NOT: simd.gather
// CHECK: func.return
func.func @short_rows(%x: tensor<64x3xf32>) -> tensor<64xf32> {
  %0 = trace.reduce sum %x axes [1] : tensor<64xf32>
  func.return %0 : tensor<64xf32>
}
