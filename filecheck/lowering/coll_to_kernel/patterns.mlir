// RUN: mw-opt "%s" --split-input-file -p convert-coll-to-kernel | filecheck "%s"

// reshape_in_place: the update that follows goes to the argument, through a view of all of it.
// CHECK-LABEL: @reshaped(
// CHECK-NEXT: %[[FLAT:.*]] = kernel.view %x : !kernel.buffer<24xf32>
// CHECK-NEXT: kernel.map batch [2] ins(%v[i0]) outs(%[[FLAT]][i0 + 5])
// CHECK-NOT: kernel.map
// CHECK: func.return %x
func.func @reshaped(%x: tensor<4x6xf32>, %v: tensor<2xf32>) -> tensor<4x6xf32> attributes {abi.in_place = #trace<numbers [0]>} {
  %0 = trace.reshape %x : tensor<24xf32>
  %1 = trace.update %0, %v [5] : tensor<24xf32>
  %2 = trace.reshape %1 : tensor<4x6xf32>
  func.return %2 : tensor<4x6xf32>
}

// -----

// convert_by_rule, for the masked update that the pass itself makes.
// CHECK-LABEL: @masked(
// CHECK: kernel.map batch [8] ins(%{{.*}}[i0], %{{.*}}[i0], %x[i0]) outs(%x[i0])
// CHECK: arith.select
// CHECK-NOT: kernel.map
// CHECK: func.return %x
func.func @masked(%x: tensor<8xf32>, %m: tensor<8xi1>, %v: tensor<f32>) -> tensor<8xf32> attributes {abi.in_place = #trace<numbers [0]>} {
  %0 = trace.where %m, %v, %x : tensor<8xf32>
  func.return %0 : tensor<8xf32>
}

// -----

// convert_collective: its operand is made contiguous.
// CHECK-LABEL: @collective(
// CHECK-NEXT: %[[DENSE:.*]] = kernel.alloc
// CHECK: %[[SUM:.*]] = coll.all_reduce sum %[[DENSE]] over @mesh [0] : !kernel.buffer<4xf32>
// CHECK-NEXT: func.return %[[SUM]]
dist.mesh @mesh [2]
func.func @collective(%x: tensor<8xf32>) -> tensor<4xf32> {
  %0 = trace.slice %x [0] step [2] : tensor<4xf32>
  %1 = coll.all_reduce sum %0 over @mesh [0] : tensor<4xf32>
  func.return %1 : tensor<4xf32>
}

// -----

// convert_vectorize
// CHECK-NOT: @square
// CHECK-LABEL: @vectorized(
// CHECK: kernel.map batch [8] ins(%x[i0])
// CHECK: arith.mulf
func.func private @square(%x: f32) -> f32 {
  %0 = arith.mulf %x, %x : f32
  func.return %0 : f32
}
func.func @vectorized(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = trace.vectorize @square(%x) : tensor<8xf32>
  func.return %0 : tensor<8xf32>
}

// -----

// convert_call
// CHECK-LABEL: @callee(%x: !kernel.buffer<8xf32>) -> !kernel.buffer<8xf32>
// CHECK-LABEL: @caller(
// CHECK-NEXT: %[[OUT:.*]] = kernel.alloc
// CHECK-NEXT: kernel.enter @callee(%x, %[[OUT]]) ins 1
// CHECK-NEXT: func.return %[[OUT]]
func.func private @callee(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = trace.exp %x : tensor<8xf32>
  func.return %0 : tensor<8xf32>
}
func.func @caller(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = func.call @callee(%x) : (tensor<8xf32>) -> tensor<8xf32>
  func.return %0 : tensor<8xf32>
}

// -----

// convert_kernel_call, of a kernel.func
// CHECK-NOT: kernel.func
// CHECK-LABEL: @inlined(
// CHECK-NEXT: %[[OUT:.*]] = kernel.alloc
// CHECK-NEXT: kernel.map batch [8] ins(%x[-i0 + 7]) outs(%[[OUT]][i0])
kernel.func @flip ins(%a: !kernel.buffer<[n]xf32>) outs(%b: !kernel.buffer<[n]xf32>) {
  kernel.map batch [n] ins(%a[n - 1 - i0]) outs(%b[i0]) {
  ^bb0(%element: f32):
    kernel.yield %element
  }
}
func.func @inlined(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = dist.call @flip(%x) : tensor<8xf32>
  func.return %0 : tensor<8xf32>
}

// -----

// convert_kernel_call, of a core function
// CHECK-LABEL: @applied(
// CHECK: kernel.apply @external as "(d0_0)->(d1_0)" sizes [8] ins(%x[:]) outs(%{{.*}}[:])
func.func private @external(memref<?xf32>, memref<?xf32>, index) -> i64
func.func @applied(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = dist.call @external(%x) sizes [8] : tensor<8xf32>
  func.return %0 : tensor<8xf32>
}

// -----

// convert_return: no two results share a buffer, and an argument is read before it is overwritten.
// CHECK-LABEL: @returned(
// CHECK: ins(%x[i0]) outs(%[[OLD:[0-9]+]][i0])
// CHECK: ins(%y[i0]) outs(%[[TWIN:[0-9]+]][i0])
// CHECK: ins(%y[i0]) outs(%x[i0])
// CHECK: func.return %x, %[[OLD]], %y, %[[TWIN]]
func.func @returned(%x: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>, tensor<8xf32>, tensor<8xf32>) attributes {abi.in_place = #trace<numbers [0, -1, -1, -1]>} {
  %y = trace.exp %x : tensor<8xf32>
  func.return %y, %x, %y, %y : tensor<8xf32>, tensor<8xf32>, tensor<8xf32>, tensor<8xf32>
}
