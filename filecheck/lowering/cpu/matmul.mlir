// RUN: mw-opt "%s" -p 'kernel-generate-matmul{bits=256 registers=16 cores=1}' | filecheck "%s"
// RUN: mw-opt "%s" -p 'kernel-generate-matmul{bits=128 registers=32 cores=8}' | filecheck "%s" --check-prefix WIDE
// RUN: not mw-opt "%s" -p 'kernel-generate-matmul{registers=7}' 2>&1 | filecheck "%s" --check-prefix WRONG

// GenerateMatmul leaves a product with a vector to BLAS.
// CHECK: kernel.launch @matmul(%a, %b, %c) sizes [] items 4
// CHECK-NEXT: kernel.matmul core [192, 1, 64]

// Six rows of two vectors fill twelve registers. The panel of the right operand is packed.
// CHECK: func.func private @matmul(
// CHECK: memref.alloca() : memref<512xf32>
// CHECK-COUNT-6: arith.mulf {{.*}} fastmath<contract> : vector<16xf32>
// CHECK-NOT: arith.mulf

// More threads get more blocks of rows.
// WIDE: kernel.launch @matmul(%a, %b, %c) sizes [] items 16

// WRONG: kernel-generate-matmul takes registers=16 or 32, not 7
func.func @main(%a: !kernel.buffer<192x32xf32>, %b: !kernel.buffer<32x64xf32>) -> !kernel.buffer<192x1xf32> {
  %c = kernel.alloc : !kernel.buffer<192x64xf32>
  %d = kernel.alloc : !kernel.buffer<192x1xf32>
  kernel.matmul core [192, 64, 32] ins(%a[i0, i2], %b[i2, i1]) outs(%c[i0, i1])
  kernel.matmul core [192, 1, 64] ins(%c[i0, i2], %b[i1, i2]) outs(%d[i0, i1])
  func.return %d : !kernel.buffer<192x1xf32>
}
