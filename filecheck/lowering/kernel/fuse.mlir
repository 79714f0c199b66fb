// RUN: mw-opt "%s" -p trace-decompose,convert-coll-to-kernel,kernel-fuse | filecheck "%s"

// CHECK-LABEL: @softmax
// CHECK-NEXT: kernel.alloc
// CHECK-NEXT: kernel.map batch [4] core [6] ins(%x[i0, i1], %b[i1]) outs(%y[i0, i1])
// CHECK: arith.addf
// CHECK-NEXT: kernel.reduce max
// CHECK-NEXT: arith.subf
// CHECK-NEXT: math.exp
// CHECK-NEXT: kernel.reduce sum
// CHECK-NEXT: arith.divf
// CHECK-NEXT: kernel.yield
// CHECK-NOT: kernel.map
func.func @softmax(%x: tensor<4x6xf32>, %b: tensor<6xf32>) -> tensor<4x6xf32> {
  %0 = trace.add %x, %b : tensor<4x6xf32>
  %y = trace.softmax %0 axes [1] : tensor<4x6xf32>
  func.return %y : tensor<4x6xf32>
}

// CHECK-LABEL: @needed_later
// CHECK: kernel.map batch [4] core [6] ins(%x[i0, i1]) outs(%e[i0, i1], %s[i0])
// CHECK-NOT: kernel.map
func.func @needed_later(%x: tensor<4x6xf32>) -> (tensor<4x6xf32>, tensor<4xf32>) {
  %e = trace.exp %x : tensor<4x6xf32>
  %s = trace.reduce sum %e axes [1] : tensor<4xf32>
  func.return %e, %s : tensor<4x6xf32>, tensor<4xf32>
}

// The exp of a row is not repeated for every row, but its negation is.
// CHECK-LABEL: @broadcast
// CHECK: kernel.map batch [6] ins(%b[i0]) outs(%e[i0])
// CHECK: kernel.map batch [4, 6] ins(%e[i1], %x[i0, i1])
// CHECK: arith.negf
func.func @broadcast(%x: tensor<4x6xf32>, %b: tensor<6xf32>) -> tensor<4x6xf32> {
  %e = trace.exp %b : tensor<6xf32>
  %n = trace.negative %e : tensor<6xf32>
  %y = trace.add %x, %n : tensor<4x6xf32>
  func.return %y : tensor<4x6xf32>
}

// The kernel in between overwrites what the first one reads, so the first cannot run later.
// CHECK-LABEL: @overwritten
// CHECK: outs(%a[i0])
// CHECK: outs(%t[i0])
// CHECK: outs(%y[i0])
func.func @overwritten(%x: !kernel.buffer<4xf32>) -> !kernel.buffer<4xf32> {
  %t = kernel.alloc : !kernel.buffer<4xf32>
  %a = kernel.alloc : !kernel.buffer<4xf32>
  %y = kernel.alloc : !kernel.buffer<4xf32>
  kernel.map batch [4] ins(%t[i0]) outs(%a[i0]) {
  ^bb0(%v: f32):
    kernel.yield %v
  }
  kernel.map batch [4] ins(%x[i0]) outs(%t[i0]) {
  ^bb0(%v: f32):
    kernel.yield %v
  }
  kernel.map batch [4] ins(%a[i0]) outs(%y[i0]) {
  ^bb0(%v: f32):
    kernel.yield %v
  }
  func.return %y : !kernel.buffer<4xf32>
}
