// RUN: mw-opt "%s" -p lower-to-coll | filecheck "%s"
// RUN: mw-opt "%s" -p lower-to-coll | mw-run - --function stencil --check
// RUN: mw-opt "%s" -p lower-to-coll | mw-run - --function roll --check
// RUN: mw-run "%s" --function others --check
// RUN: not mw-run "%s" --function open --size k=7 2>&1 | filecheck "%s" --check-prefix OPEN

dist.mesh @m [3]
!line = !dist.tensor<12xf32, @m, "S[0]">

// The padded tensor never exists, and its slices share one exchange.
// CHECK-LABEL: @stencil
// CHECK: %[[ZEROS:.*]] = trace.broadcast
// CHECK-NEXT: %[[WIDE:.*]] = coll.exchange %u, %[[ZEROS]] from <12xf32, @m, "S[0]"> to <12xf32, @m, "S[0]"> at [-1] halo [0] [2] : tensor<6xf32>
// CHECK-NEXT: trace.slice %[[WIDE]] [0] : tensor<4xf32>
// CHECK-NEXT: trace.slice %[[WIDE]] [2] : tensor<4xf32>
// CHECK-NEXT: trace.add
func.func @stencil(%u: !line) -> !line {
  %zero = trace.constant 0.0 : tensor<1xf32>
  %p = trace.concatenate %zero, %u, %zero axis 0 : tensor<14xf32>
  %left = trace.slice %p [0] : tensor<12xf32>
  %right = trace.slice %p [2] : tensor<12xf32>
  %sum = trace.add %left, %right : !line
  func.return %sum : !line
}

// CHECK-LABEL: @roll
// CHECK-NEXT: %[[PART:.*]] = coll.exchange %u from <12xf32, @m, "S[0]"> to <12xf32, @m, "S[0]"> at [7]
// CHECK-NEXT: coll.exchange %u, %[[PART]] from <12xf32, @m, "S[0]"> to <12xf32, @m, "S[0]"> at [-5]
// CHECK-NEXT: func.return
func.func @roll(%u: !line) -> !line {
  %tail = trace.slice %u [7] : tensor<5xf32>
  %head = trace.slice %u [0] : tensor<7xf32>
  %rolled = trace.concatenate %tail, %head axis 0 : !line
  func.return %rolled : !line
}

// CHECK-LABEL: @others
// Every second element stays where it is.
// CHECK-NEXT: trace.slice %u [0] step [2] : tensor<2xf32>
// CHECK: trace.scan sum %u axis 0 : tensor<4xf32>
// CHECK: coll.all_gather {{.*}} join 0 : tensor<3xf32>
// CHECK: trace.scatter sum {{.*}} axis 0 rows [4*axis0, 12] : tensor<4xf32>
// CHECK: coll.exchange {{.*}} from <12xf32, @m, "S[0]"> to <2x6xf32, @m, "S[1]"> reshape : tensor<2x2xf32>
func.func @others(%u: !line, %rows: tensor<6xi64>, %values: !dist.tensor<6xf32, @m, "R">)
    -> (tensor<6xf32>, !dist.tensor<2x6xf32, @m, "S[1]">, tensor<5x3xf32>) {
  %even = trace.slice %u [0] step [2] : tensor<6xf32>
  %running = trace.scan sum %u axis 0 : tensor<12xf32>
  %more = trace.scatter sum %running, %rows, %values axis 0 : !line
  %two = trace.reshape %more : !dist.tensor<2x6xf32, @m, "S[1]">
  %windows = trace.strided %values [1, 0] : tensor<5x3xf32>
  func.return %even, %two, %windows : tensor<6xf32>, !dist.tensor<2x6xf32, @m, "S[1]">, tensor<5x3xf32>
}

// CHECK-LABEL: @open
// CHECK-NEXT: kernel.require -k + 6, "the slice leaves dimension 0, which has 12 elements"
// OPEN: error: the slice leaves dimension 0
func.func @open(%u: !line) -> tensor<6xf32> {
  %0 = trace.slice %u [k] : tensor<6xf32>
  func.return %0 : tensor<6xf32>
}
