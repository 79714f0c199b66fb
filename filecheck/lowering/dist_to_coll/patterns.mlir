// RUN: mw-opt "%s" -p dist-partition --split-input-file | filecheck "%s"

// CHECK-LABEL: @convert_redistribute
// CHECK-NEXT: %[[WHOLE:.*]] = coll.all_gather %x over @m [0] join 0 : tensor<6xf32>
// CHECK-NEXT: func.return %[[WHOLE]]
dist.mesh @m [2]
func.func @convert_redistribute(%x: !dist.tensor<6xf32, @m, "S[0]">) -> !dist.tensor<6xf32, @m, "R"> {
  %0 = dist.redistribute %x : !dist.tensor<6xf32, @m, "R">
  func.return %0 : !dist.tensor<6xf32, @m, "R">
}

// -----

// CHECK-LABEL: @slice_from_halo
// CHECK-NEXT: %[[WIDE:.*]] = coll.exchange %x {{.*}} halo [0] [2] : tensor<7xf32>
// CHECK-NEXT: %left = trace.slice %[[WIDE]] [0] : tensor<5xf32>
// CHECK-NEXT: %right = trace.slice %[[WIDE]] [2] : tensor<5xf32>
dist.mesh @m [2]
func.func @slice_from_halo(%x: !dist.tensor<12xf32, @m, "S[0]">) {
  %left = trace.slice %x [0] : !dist.tensor<10xf32, @m, "S[0]">
  %right = trace.slice %x [2] : !dist.tensor<10xf32, @m, "S[0]">
  func.return
}

// -----

// CHECK-LABEL: @exchange_reshaped
// CHECK-NEXT: %rows = trace.reshape %x : tensor<1x6xf32>
// CHECK-NEXT: %columns = coll.exchange %x from <12xf32, @m, "S[0]"> to <2x6xf32, @m, "S[1]"> reshape : tensor<2x3xf32>
dist.mesh @m [2]
func.func @exchange_reshaped(%x: !dist.tensor<12xf32, @m, "S[0]">) {
  %rows = trace.reshape %x : !dist.tensor<2x6xf32, @m, "S[0]">
  %columns = trace.reshape %x : !dist.tensor<2x6xf32, @m, "S[1]">
  func.return
}

// -----

// The slice is never made: its elements go straight to where the update puts them.
// CHECK-LABEL: @fetch_patches
// CHECK-NEXT: %0 = coll.exchange %x, %y from <12xf32, @m, "S[0]"> window [8] [4] to <12xf32, @m, "S[0]"> at [7] : tensor<6xf32>
// CHECK-NEXT: func.return
dist.mesh @m [2]
func.func @fetch_patches(%x: !dist.tensor<12xf32, @m, "S[0]">, %y: !dist.tensor<12xf32, @m, "S[0]">) {
  %end = trace.slice %x [8] : !dist.tensor<4xf32, @m, "S[0]">
  %0 = trace.update %y, %end [1] : !dist.tensor<12xf32, @m, "S[0]">
  func.return
}

// -----

// CHECK: kernel.func @copy.shard ins(%x: !kernel.buffer<3xf32>) outs(%y: !kernel.buffer<3xf32>)
// CHECK-NEXT: kernel.map batch [3]
// CHECK-LABEL: @shrink_kernel
// CHECK-NEXT: dist.call @copy.shard(%x) : tensor<3xf32>
dist.mesh @m [2]
kernel.func @copy ins(%x: !kernel.buffer<[n]xf32>) outs(%y: !kernel.buffer<[n]xf32>) {
  kernel.map batch [n] ins(%x[i0]) outs(%y[i0]) {
  ^bb0(%a: f32):
    kernel.yield %a
  }
}
func.func @shrink_kernel(%x: !dist.tensor<6xf32, @m, "S[0]">) {
  %0 = dist.call @copy(%x) : !dist.tensor<6xf32, @m, "S[0]">
  func.return
}

// -----

// CHECK-NOT: @summed
// CHECK-LABEL: @convert_call_local
// CHECK-NEXT: coll.all_reduce sum %x over @m [0] : tensor<3xf32>
dist.mesh @m [2]
func.func private @summed(%shard: tensor<3xf32>) -> tensor<3xf32> {
  %0 = coll.all_reduce sum %shard over @m [0] : tensor<3xf32>
  func.return %0 : tensor<3xf32>
}
func.func @convert_call_local(%x: !dist.tensor<6xf32, @m, "S[0]">) {
  %0 = dist.call_local @summed(%x) : !dist.tensor<3xf32, @m, "R">
  func.return
}

// -----

// CHECK-LABEL: @apply_partition_rule
// CHECK-NEXT: trace.iota 3*axis0 + 1 : tensor<3xi64>
dist.mesh @m [2]
func.func @apply_partition_rule() {
  %0 = trace.iota 1 : !dist.tensor<6xi64, @m, "S[0]">
  func.return
}

// -----

// CHECK-LABEL: @run_on_shards
// CHECK-SAME: (%x: !trace.tensor<[part(5, 2, axis0)]x4xf32>) -> tensor<4xf32>
// CHECK-NEXT: %0 = trace.reduce sum %x axes [0] : tensor<4xf32>
// CHECK-NEXT: func.return %0 : tensor<4xf32>
dist.mesh @m [2]
func.func @run_on_shards(%x: !dist.tensor<5x4xf32, @m, "S[0]">) -> !dist.tensor<4xf32, @m, "P[sum]"> {
  %0 = trace.reduce sum %x axes [0] : !dist.tensor<4xf32, @m, "P[sum]">
  func.return %0 : !dist.tensor<4xf32, @m, "P[sum]">
}

// -----

// CHECK-LABEL: @convert_regions
// CHECK: scf.for %i = %one to %one step %one iter_args(%u = %x, %n = %one) -> (tensor<3xf32>, index)
// CHECK-NEXT: %more = arith.addi %n, %i : index
// CHECK-NEXT: scf.yield %u, %more : tensor<3xf32>, index
dist.mesh @m [2]
!split = !dist.tensor<6xf32, @m, "S[0]">
func.func @convert_regions(%x: !split) {
  %one = arith.constant 1 : index
  %0, %1 = scf.for %i = %one to %one step %one iter_args(%u = %x, %n = %one) -> (!split, index) {
    %more = arith.addi %n, %i : index
    scf.yield %u, %more : !split, index
  }
  func.return
}

// -----

// CHECK-LABEL: @SliceReplica
// CHECK-NEXT: trace.slice %x [3*axis0] : tensor<3xf32>
dist.mesh @m [2]
func.func private @piece(%whole: tensor<6xf32>) -> tensor<3xf32> {
  %0 = dist.redistribute_replica_to_shard %whole over @m [0] split 0 : tensor<3xf32>
  func.return %0 : tensor<3xf32>
}
func.func @SliceReplica(%x: !dist.tensor<6xf32, @m, "R">) {
  %0 = dist.call_local @piece(%x) : !dist.tensor<6xf32, @m, "S[0]">
  func.return
}

// -----

// CHECK-LABEL: @GatherFactors
// CHECK-NEXT: %[[ROW:.*]] = trace.reshape %x : tensor<1x6xf32>
// CHECK-NEXT: %[[ALL:.*]] = coll.all_gather %[[ROW]] over @m [0] join 0 : tensor<3x6xf32>
// CHECK-NEXT: trace.reduce prod %[[ALL]] axes [0]
dist.mesh @m [3]
func.func @GatherFactors(%x: !dist.tensor<6xf32, @m, "P[prod]">) {
  %0 = dist.redistribute %x : !dist.tensor<6xf32, @m, "R">
  func.return
}
