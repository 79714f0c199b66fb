// RUN: mw-opt "%s" -p dist-propagate | filecheck "%s"
// RUN: mw-opt "%s" -p dist-propagate,dist-propagate | filecheck "%s"

dist.mesh @m [4]

// The split goes forwards through reshapes and transposes, and backwards to the bias.
// CHECK-LABEL: @heads
// CHECK-SAME: %x: !dist.tensor<5x16xf32, @m, "R">
// CHECK-SAME: %b: !dist.tensor<16xf32, @m, "S[0]">
// CHECK: trace.reshape {{.*}} : !dist.tensor<5x8x2xf32, @m, "S[1]">
// CHECK-NEXT: trace.transpose {{.*}} : !dist.tensor<8x5x2xf32, @m, "S[0]">
// CHECK-NEXT: func.return
func.func @heads(%x: tensor<5x16xf32>, %w: !dist.tensor<16x16xf32, @m, "S[1]">, %b: tensor<16xf32>) -> tensor<8x5x2xf32> {
  %0 = trace.matmul %x, %w : tensor<5x16xf32>
  %1 = trace.add %0, %b : tensor<5x16xf32>
  %2 = trace.reshape %1 : tensor<5x8x2xf32>
  %3 = trace.transpose %2 [1, 0, 2] : tensor<8x5x2xf32>
  func.return %3 : tensor<8x5x2xf32>
}

// CHECK-LABEL: @backwards
// CHECK-SAME: %x: !dist.tensor<8x6xf32, @m, "S[0]">
// CHECK-NEXT: trace.reduce sum %x axes [1] : !dist.tensor<8xf32, @m, "S[0]">
// CHECK-NEXT: func.return
func.func @backwards(%x: tensor<8x6xf32>) -> !dist.tensor<8xf32, @m, "S[0]"> {
  %0 = trace.reduce sum %x axes [1] : tensor<8xf32>
  %1 = dist.annotate %0 : !dist.tensor<8xf32, @m, "S[0]">
  func.return %1 : !dist.tensor<8xf32, @m, "S[0]">
}

// Splitting %x would make its sum need an all-reduce, so it is sliced where it is used instead.
// CHECK-LABEL: @users_disagree
// CHECK-SAME: %x: !dist.tensor<8xf32, @m, "R">
// CHECK-NEXT: trace.reduce sum %x axes [0] : !dist.tensor<f32, @m, "R">
// CHECK-NEXT: dist.redistribute %x : !dist.tensor<8xf32, @m, "S[0]">
func.func @users_disagree(%x: tensor<8xf32>, %y: !dist.tensor<8xf32, @m, "S[0]">) -> (tensor<f32>, tensor<8xf32>) {
  %0 = trace.reduce sum %x axes [0] : tensor<f32>
  %1 = trace.add %x, %y : tensor<8xf32>
  func.return %0, %1 : tensor<f32>, tensor<8xf32>
}

// The small operand moves, and what the user stated stays.
// CHECK-LABEL: @conflict
// CHECK-NEXT: %[[W:.*]] = dist.redistribute %w : !dist.tensor<8x8xf32, @m, "R">
// CHECK-NEXT: trace.matmul %x, %[[W]] : !dist.tensor<512x8xf32, @m, "S[0]">
func.func @conflict(%x: !dist.tensor<512x8xf32, @m, "S[0]">, %w: !dist.tensor<8x8xf32, @m, "S[1]">) -> tensor<512x8xf32> {
  %0 = trace.matmul %x, %w : tensor<512x8xf32>
  func.return %0 : tensor<512x8xf32>
}

// CHECK-LABEL: @reduced_once
// CHECK-NEXT: trace.reduce sum %x axes [0] : !dist.tensor<8xf32, @m, "P[sum]">
// CHECK-NEXT: %[[WHOLE:.*]] = dist.redistribute {{.*}} "R">
// CHECK-NEXT: dist.redistribute %[[WHOLE]] : !dist.tensor<8xf32, @m, "S[0]">
func.func @reduced_once(%x: !dist.tensor<8x8xf32, @m, "S[0]">, %y: !dist.tensor<8xf32, @m, "S[0]">) -> (tensor<8xf32>, !dist.tensor<8xf32, @m, "R">) {
  %0 = trace.reduce sum %x axes [0] : tensor<8xf32>
  %1 = trace.multiply %0, %y : tensor<8xf32>
  %2 = dist.annotate %0 : !dist.tensor<8xf32, @m, "R">
  func.return %1, %2 : tensor<8xf32>, !dist.tensor<8xf32, @m, "R">
}

// Two heads cannot be split four ways, but their elements can.
// CHECK-LABEL: @indivisible
// CHECK-NEXT: trace.reshape %x : !dist.tensor<2x64xf32, @m, "S[1]">
func.func @indivisible(%x: !dist.tensor<128xf32, @m, "S[0]">) -> tensor<2x64xf32> {
  %0 = trace.reshape %x : tensor<2x64xf32>
  func.return %0 : tensor<2x64xf32>
}

// Partial sums pass what is linear, and are reduced where they are smallest.
// CHECK-LABEL: @carried
// CHECK: trace.subtract {{.*}} : !dist.tensor<8x8xf32, @m, "P[sum]">
// CHECK-NEXT: trace.reduce sum {{.*}} : !dist.tensor<8xf32, @m, "P[sum]">
// CHECK-NEXT: dist.redistribute {{.*}} : !dist.tensor<8xf32, @m, "R">
// CHECK-NEXT: trace.exp
func.func @carried(%p: !dist.tensor<8x8xf32, @m, "P[sum]">, %q: !dist.tensor<8x8xf32, @m, "P[sum]">) -> tensor<8xf32> {
  %two = trace.constant 2.0 : tensor<f32>
  %0 = trace.multiply %two, %q : tensor<8x8xf32>
  %1 = trace.subtract %p, %0 : tensor<8x8xf32>
  %2 = trace.reduce sum %1 axes [0] : tensor<8xf32>
  %3 = trace.exp %2 : tensor<8xf32>
  func.return %3 : tensor<8xf32>
}

// Gathering %x would move fewer bytes, but every rank would then do the whole product.
// CHECK-LABEL: @not_repeated
// CHECK-NEXT: trace.matmul %x, %w : !dist.tensor<8x64xf32, @m, "S[0]">
func.func @not_repeated(%x: !dist.tensor<8x2xf32, @m, "S[0]">, %w: !dist.tensor<2x64xf32, @m, "R">) -> !dist.tensor<8x64xf32, @m, "R"> {
  %0 = trace.matmul %x, %w : !dist.tensor<8x64xf32, @m, "R">
  func.return %0 : !dist.tensor<8x64xf32, @m, "R">
}

// With few rows it would be cheaper to gather %x.
// CHECK-LABEL: @typical
// CHECK-NEXT: dist.redistribute %w : !dist.tensor<512x512xf32, @m, "R">
func.func @typical(%x: !dist.tensor<[n]x512xf32, @m, "S[0]">, %w: !dist.tensor<512x512xf32, @m, "S[1]">) -> !trace.tensor<[n]x512xf32>
    attributes {dist.typical = {n = 4096}} {
  %0 = trace.matmul %x, %w : !trace.tensor<[n]x512xf32>
  func.return %0 : !trace.tensor<[n]x512xf32>
}
