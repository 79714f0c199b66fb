// RUN: mw-opt "%s" --split-input-file -p kernel-apply-to-loops | filecheck "%s"

func.func private @norm(memref<?xf32>, memref<?xf32>, index) -> i64

// CHECK-LABEL: @OutlineApply
// CHECK: kernel.launch @apply(%x, %y)
// CHECK: func.func private @apply(%{{.*}}: memref<?xf32> {llvm.noalias}, %{{.*}}: memref<?xf32> {llvm.noalias},
// CHECK: scf.for
// CHECK: kernel.invoke @norm
func.func @OutlineApply(%x: !kernel.buffer<5x3xf32>) {
  %y = kernel.alloc : !kernel.buffer<5xf32>
  kernel.apply @norm as "(n)->()" batch [5] ins(%x[i0, :]) outs(%y[i0])
  func.return
}

// -----

func.func private @step(memref<?xf32>, memref<?xf32>) -> i64

// From the second trip on, both operands are one buffer.
// CHECK-LABEL: @carried
// CHECK: scf.for
// CHECK-NEXT: kernel.launch @apply(%old, %y)
// CHECK-NOT: noalias
func.func @carried(%x: !kernel.buffer<5xf32>) {
  %y = kernel.alloc : !kernel.buffer<5xf32>
  %one = arith.constant 1 : index
  %0 = scf.for %i = %one to %one step %one iter_args(%old = %x) -> (!kernel.buffer<5xf32>) {
    kernel.apply @step as "()->()" batch [5] ins(%old[i0]) outs(%y[i0])
    scf.yield %y : !kernel.buffer<5xf32>
  }
  func.return
}
