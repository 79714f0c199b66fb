// RUN: mw-opt "%s" -p kernel-to-blas | filecheck "%s"

// OutlineMatmul: threads share the 100 columns of each of two products, in panels.
// CHECK: kernel.launch @matmul(%a, %b, %c) sizes [] items 6
// CHECK: func.func private @matmul(
// CHECK: scf.for
// CHECK: kernel.gemm {{.*}} transposed [0, 1]
func.func @main(%a: !kernel.buffer<2x8x16xf32>, %b: !kernel.buffer<100x16xf32>) -> !kernel.buffer<2x8x100xf32> {
  %c = kernel.alloc : !kernel.buffer<2x8x100xf32>
  kernel.matmul batch [2] core [8, 100, 16] ins(%a[i0, i1, i3], %b[i2, i3]) outs(%c[i0, i1, i2])
  func.return %c : !kernel.buffer<2x8x100xf32>
}
