// RUN: mw-opt "%s" -p 'trace-assign-executors{executors=blas}' | filecheck "%s"
// RUN: mw-opt "%s" -p 'trace-assign-executors{executors=blas},lower-to-kernel' --check-each | mw-opt | filecheck "%s" --check-prefix KERNEL

// CHECK: trace.matmul %x, %w {executor = "blas"}
// CHECK: trace.reduce sum {{.*}} {executor = "llvm"}
// CHECK: %y = trace.divide {{.*}} {executor = "llvm"}
// KERNEL: kernel.matmul blas
func.func @main(%x: tensor<8x3xf32>, %w: tensor<3x4xf32>) -> tensor<8xf32> {
  %0 = trace.matmul %x, %w : tensor<8x4xf32>
  %y = trace.mean %0 axes [1] : tensor<8xf32>
  func.return %y : tensor<8xf32>
}
