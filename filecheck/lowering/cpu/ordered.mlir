// RUN: mw-opt "%s" -p kernel-ordered-to-loops | filecheck "%s"

// OutlineOrdered: threads share the batch loops, and each runs the core loops in order.
// CHECK: kernel.launch @scan(%x, %y) sizes [] items 4
// CHECK-NEXT: kernel.launch @scatter(%at, %x, %y) sizes [] items 4
// CHECK: func.func private @scan(
// CHECK: %[[SUM:.*]] = arith.addf
// CHECK-NEXT: memref.store %[[SUM]]
// CHECK: func.func private @scatter(
// CHECK: %[[INSIDE:.*]] = arith.cmpi ult
// CHECK-NEXT: scf.if %[[INSIDE]]
// CHECK: memref.store
func.func @main(%x: !kernel.buffer<4x6xf32>, %at: !kernel.buffer<6xi64>) -> !kernel.buffer<4x6xf32> {
  %y = kernel.alloc : !kernel.buffer<4x6xf32>
  kernel.scan sum batch [4] core [6] ins(%x[i0, i1]) outs(%y[i0, i1])
  kernel.scatter max batch [4] core [6] ins(%at[i1], %x[i0, i1]) outs(%y[i0, :])
  func.return %y : !kernel.buffer<4x6xf32>
}
