// RUN: mw-opt "%s" -p 'lower-to-kernel,kernel-arrange-inputs{bits=256}' | filecheck "%s"
// RUN: mw-run "%s" --check | filecheck "%s" --check-prefix RUNS

// RUNS: check passed

// ArrangeInputs: with %y transposed, the lanes can run along the result's rows, not along 3 elements.
// CHECK: %[[TURNED:.*]] = kernel.alloc : !kernel.buffer<3x200xf32>
// CHECK-NEXT: kernel.map batch [3, 200] ins(%y[i1, i0]) outs(%[[TURNED]][i0, i1])
// CHECK: kernel.map batch [100, 200] core [3] ins(%x[i0, 0, i2], %[[TURNED]][i2, i1])
func.func @main(%x: tensor<100x1x3xf32>, %y: tensor<200x3xf32>) -> tensor<100x200xf32> {
  %0 = trace.subtract %x, %y : tensor<100x200x3xf32>
  %1 = trace.reduce max %0 axes [2] : tensor<100x200xf32>
  func.return %1 : tensor<100x200xf32>
}
