// RUN: mw-opt "%s" -p lower-to-kernel | filecheck "%s"
// RUN: mw-run "%s" --function rolled --check | filecheck "%s" --check-prefix RUNS
// RUN: mw-run "%s" --function siblings --check | filecheck "%s" --check-prefix RUNS

// RUNS: check passed

// A concatenation of pieces that are in memory is read where they lie.
// CHECK-LABEL: @rolled
// CHECK: kernel.map core [100] ins(%x[:], %x[i0])
// CHECK: kernel.index i0 + 97
// CHECK: kernel.index i0 - 3
// CHECK: kernel.reduce sum
// CHECK-NOT: kernel.map
func.func @rolled(%x: tensor<100xf32>) -> tensor<f32> {
  %0 = trace.slice %x [97] : tensor<3xf32>
  %1 = trace.slice %x [0] : tensor<97xf32>
  %2 = trace.concatenate %0, %1 axis 0 : tensor<100xf32>
  %3 = trace.multiply %2, %x : tensor<100xf32>
  %4 = trace.reduce sum %3 axes [0] : tensor<f32>
  func.return %4 : tensor<f32>
}

// Kernels that sweep one input alike do so together.
// CHECK-LABEL: @siblings
// CHECK: kernel.map batch [4] core [50] ins(%x[i0, i1]) outs(%{{.*}}[i0], %{{.*}}[i0])
// CHECK-NOT: kernel.map
func.func @siblings(%x: tensor<4x50xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %0 = trace.reduce max %x axes [1] : tensor<4xf32>
  %1 = trace.mean %x axes [1] : tensor<4xf32>
  func.return %0, %1 : tensor<4xf32>, tensor<4xf32>
}
