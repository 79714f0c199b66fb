// RUN: mw-opt "%s" -p lower-to-coll | filecheck "%s"
// RUN: mw-run "%s" --function global --check
// RUN: mw-run "%s" --function local --check

dist.mesh @m [2, 3]

kernel.func @weighted ins(%x: !kernel.buffer<[rows]x[n]xf32>) outs(%y: !kernel.buffer<[rows]xf32>) sizes [k] {
  kernel.map batch [rows] core [n] ins(%x[i0, i1]) outs(%y[i0]) {
  ^bb0(%a: f32):
    %at = kernel.index i1 + k
    %weight = arith.sitofp %at : i64 to f32
    %b = arith.mulf %a, %weight : f32
    %sum = kernel.reduce sum %b : f32
    kernel.yield %sum
  }
}

// The loops shrink, an index keeps its global value, and the cut sum is finished by a collective.
// CHECK: kernel.func @weighted.shard ins(%x: !kernel.buffer<2x[part(7, 3, axis1)]xf32>) outs(%y: !kernel.buffer<2xf32>) {
// CHECK-NEXT: kernel.map batch [2] core [part(7, 3, axis1)]
// CHECK: kernel.index i1 + start(7, 3, axis1) + 5
// CHECK-LABEL: func.func @global
// CHECK-NEXT: %[[PART:.*]] = dist.call @weighted.shard(%x) : tensor<2xf32>
// CHECK-NEXT: coll.all_reduce sum %[[PART]] over @m [1]
func.func @global(%x: !dist.tensor<4x7xf32, mesh[0], "S[0], S[1]">) -> tensor<4xf32> {
  %0 = dist.call @weighted(%x) sizes [5] : tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-NOT: @summed
func.func private @summed(%x: tensor<2x6xf32>) -> tensor<2x2xf32> {
  %0 = coll.all_reduce sum %x over @m [0] : tensor<2x6xf32>
  %1 = dist.redistribute_replica_to_shard %0 over @m [1] split 1 : tensor<2x2xf32>
  func.return %1 : tensor<2x2xf32>
}

// CHECK-LABEL: func.func @local
// CHECK-NEXT: coll.all_reduce sum %x over @m [0]
// CHECK-NEXT: trace.slice {{.*}} [0, 2*axis1] : tensor<2x2xf32>
// CHECK-NEXT: dist.call @weighted({{.*}}) sizes [2*axis1] : tensor<2xf32>
// CHECK-NEXT: coll.all_reduce sum {{.*}} over @m [1]
func.func @local(%x: !dist.tensor<4x6xf32, @m, "S[0], R">) -> tensor<2xf32> {
  %0 = dist.call_local @summed(%x) : !dist.tensor<2x6xf32, @m, "R, S[1]">
  %1 = dist.call_local @weighted(%0) sizes [2*axis1] : !dist.tensor<2xf32, @m, "R, P[sum]">
  %2 = trace.tanh %1 : tensor<2xf32>
  func.return %2 : tensor<2xf32>
}
