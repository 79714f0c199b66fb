// RUN: mw-opt "%s" -p trace-import-cores | filecheck "%s"
// RUN: mw-run "%s" | filecheck "%s" --check-prefix RUNS

// Both arms of a branch are computed, and a select picks one.
// CHECK: func.func private @ramp.scalar(%{{.*}}: f32) -> f32
// CHECK: arith.cmpf olt
// CHECK: math.exp
// CHECK: arith.select
// CHECK-NOT: func.func private @ramp(
func.func private @ramp(memref<?xf32>, memref<?xf32>) -> i64 attributes {abi.llvm = "declare float @expf(float)\0Adefine i64 @core(ptr %in, ptr %out) {\0Aentry:\0A  %x = load float, ptr %in\0A  %low = fcmp olt float %x, 1.0\0A  br i1 %low, label %curve, label %done\0Acurve:\0A  %e = call float @expf(float %x)\0A  br label %done\0Adone:\0A  %y = phi float [ %x, %entry ], [ %e, %curve ]\0A  store float %y, ptr %out\0A  ret i64 0\0A}\0A"}

// A core with a loop stays as it is, and is inlined by LLVM.
// CHECK: func.func private @halved(
func.func private @halved(memref<?xf32>, memref<?xf32>) -> i64 attributes {abi.llvm = "define i64 @core(ptr %in, ptr %out) {\0Aentry:\0A  %x = load float, ptr %in\0A  br label %step\0Astep:\0A  %y = phi float [ %x, %entry ], [ %half, %step ]\0A  %half = fmul float %y, 0.5\0A  %more = fcmp oge float %half, 1.0\0A  br i1 %more, label %step, label %done\0Adone:\0A  store float %half, ptr %out\0A  ret i64 0\0A}\0A"}

// CHECK: trace.vectorize @ramp.scalar(
// CHECK: trace.vectorize @halved(
// RUNS: [0.5 {{ *}}0.75 {{ *}}0.625]
func.func @main() -> tensor<3xf32> {
  %x = trace.constant [0.0, 3.0, 40.0] : tensor<3xf32>
  %0 = trace.vectorize @ramp(%x) : tensor<3xf32>
  %1 = trace.vectorize @halved(%0) : tensor<3xf32>
  func.return %1 : tensor<3xf32>
}
