// RUN: mw-opt "%s" -p lower-to-llvm -t llvm-ir | filecheck "%s"
// RUN: not mw-opt "%s" -t llvm-ir 2>&1 | filecheck "%s" --check-prefix EARLY
// RUN: mw-run "%s" --check | filecheck "%s" --check-prefix RUNS

// CHECK: fmul contract <{{[0-9]+}} x float>
// CHECK: fcmp {{.*}} <{{[0-9]+}} x float>
// CHECK: fptosi <{{[0-9]+}} x float>
// CHECK-NEXT: freeze
// CHECK: define i32 @"mw.log"(ptr

// EARLY: error: func.func is not in the llvm dialect; run lower-to-llvm first

// RUNS: result 0: int32 (2, 2)
// RUNS-NEXT: 4  0]
// RUNS-NEXT: 0 12]
// RUNS: check passed

// The function has the name of one in the C library.
func.func @log() -> tensor<2x2xi32> {
  %w = trace.constant [2.0, -0.0, 0.0, 3.5] : tensor<2x2xf32>
  %one = trace.constant 1.0 : tensor<f32>
  %0 = trace.matmul %w, %w : tensor<2x2xf32>
  %1 = trace.log %0 : tensor<2x2xf32>
  %2 = trace.greater %1, %one : tensor<2x2xi1>
  %3 = trace.where %2, %0, %w : tensor<2x2xf32>
  %4 = trace.cast %3 : tensor<2x2xi32>
  func.return %4 : tensor<2x2xi32>
}
