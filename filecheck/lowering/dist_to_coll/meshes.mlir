// RUN: mw-opt "%s" -p lower-to-coll | filecheck "%s"
// RUN: mw-opt "%s" -p lower-to-kernel | filecheck "%s" --check-prefix KERNEL
// RUN: mw-run "%s" --check
// RUN: mw-opt "%s" -p lower-to-coll | mw-run - --check
// RUN: mw-opt "%s" -p lower-to-llvm | mw-run -

dist.mesh @a [2]
dist.mesh @b [2] devices [2, 1]
// CHECK: dist.mesh @all [3]

// Each mesh gets a function, and a copy of the constant.
// CHECK: func.func private @main.a(%x: tensor<3xf32>) -> tensor<3xf32>
// CHECK-NEXT: trace.constant 3.0
// CHECK: func.func private @main.b(
// CHECK: trace.constant 3.0
// CHECK: func.func @main(%x: !trace.tensor<[pick(axis0, 3, 3, 0)]xf32>) -> !trace.tensor<[pick(axis0, 0, 6, 6)]xf32>
// CHECK-SAME: dist.ranks = @all
// CHECK: %[[A:.*]] = coll.run @main.a(%x) on @a
// CHECK: %[[SENT:.*]] = coll.exchange %[[A]] from <6xf32, @a, "S[0]"> to <6xf32, @b, "R">
// CHECK-NEXT: coll.run @main.b(%[[SENT]]
// KERNEL: kernel.enter @main.a(%x, %{{.*}}) ins 1 on @a
func.func @main(%x: !dist.tensor<6xf32, @a, "S[0]">) -> tensor<6xf32> {
  %three = trace.constant 3.0 : tensor<f32>
  %0 = trace.multiply %x, %three : tensor<6xf32>
  %1 = dist.redistribute %0 : !dist.tensor<6xf32, mesh[1], "R">
  %2 = trace.add %1, %three : tensor<6xf32>
  func.return %2 : tensor<6xf32>
}
