// RUN: mw-opt "%s" -p kernel-expand-math | filecheck "%s"

// CHECK-LABEL: @f
// CHECK-NEXT: func.call @exp_v8f32(%v)
// CHECK-NEXT: func.call @exp_v8f32(%a)
// CHECK-NEXT: func.call @tanh_f64(%s)
func.func @f(%v: vector<8xf32>, %s: f64) {
  %a = math.exp %v : vector<8xf32>
  %b = math.exp %a : vector<8xf32>
  %c = math.tanh %s : f64
  func.return
}

// CHECK: func.func private @exp_v8f32
// CHECK-NOT: math.exp
// CHECK: math.fma {{.*}} : vector<8xf32>
// CHECK-NOT: @exp
// CHECK: func.func private @tanh_f64
// CHECK: math.copysign
