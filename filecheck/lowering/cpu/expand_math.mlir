// RUN: mw-opt "%s" -p kernel-expand-math | filecheck "%s"

// CHECK-LABEL: @CallExpansion
// CHECK-NEXT: func.call @exp_v8f32(%v)
// CHECK-NEXT: func.call @exp_v8f32(%a)
// CHECK-NEXT: func.call @tanh_f64(%s)
func.func @CallExpansion(%v: vector<8xf32>, %s: f64) {
  %a = math.exp %v : vector<8xf32>
  %b = math.exp %a : vector<8xf32>
  %c = math.tanh %s : f64
  func.return
}

// The scalars that steer a function's control flow are left to the C library.
// CHECK-LABEL: @steering
// CHECK: math.exp
func.func @steering(%x: !kernel.buffer<f32>) {
  %0 = kernel.read %x : f32
  %1 = math.exp %0 : f32
  func.return
}

// CHECK: func.func private @exp_v8f32
// CHECK-NOT: math.exp
// CHECK: math.fma {{.*}} : vector<8xf32>
// CHECK-NOT: @exp
// CHECK: func.func private @tanh_f64
// CHECK: math.copysign
