// RUN: mw-opt "%s" -p lower-to-kernel | filecheck "%s"
// RUN: mw-opt "%s" -p lower-to-kernel,kernel-apply-to-loops | filecheck "%s" --check-prefix LOOPS
// RUN: mw-opt "%s" -p lower-to-kernel --print-op-generic | mw-opt | mw-run - --function scalars | filecheck "%s" --check-prefix SCALARS
// RUN: mw-opt "%s" --print-op-generic | mw-opt | mw-run - --function arrays | filecheck "%s" --check-prefix ARRAYS

func.func private @both(%x: f32, %y: f32) -> (f32, i1) {
  %0 = arith.mulf %x, %y : f32
  %1 = arith.cmpf ogt, %x, %y : f32
  func.return %0, %1 : f32, i1
}

// A core of scalars becomes the body of kernels. The first result accumulates along its 1.
// CHECK-NOT: @both
// CHECK-LABEL: @scalars
// CHECK: kernel.map batch [2] core [3]
// CHECK: kernel.reduce sum
// CHECK: kernel.map batch [2, 3]
// SCALARS: result 0: float32 (2, 1)
// SCALARS-NEXT: 6.]
// SCALARS-NEXT: 18.]
// SCALARS: result 1: bool (2, 3)
// SCALARS-NEXT: False False False]
// SCALARS-NEXT: True  True False]
func.func @scalars() -> (tensor<2x1xf32>, tensor<2x3xi1>) {
  %x = trace.constant [1.0, 3.0] : tensor<2x1xf32>
  %y = trace.constant [1.0, 2.0, 3.0] : tensor<3xf32>
  %0, %1 = trace.vectorize @both(%x, %y) reduce [sum, sum] : tensor<2x1xf32>, tensor<2x3xi1>
  func.return %0, %1 : tensor<2x1xf32>, tensor<2x3xi1>
}

// Adds the first element of a table to each of a row.
func.func private @shift(%row: memref<?xi64>, %table: memref<?xi64>, %out: memref<?xi64>, %n: index, %k: index) -> i64 {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %step = memref.load %table[%zero] : memref<?xi64>
  scf.for %i = %zero to %n step %one {
    %old = memref.load %out[%i] : memref<?xi64>
    %new = arith.addi %old, %step : i64
    memref.store %new, %out[%i] : memref<?xi64>
  }
  %fine = arith.constant 0 : i64
  func.return %fine : i64
}

// The table has no batch dimensions, so every call gets it whole. The result starts as the input.
// CHECK-LABEL: @arrays
// CHECK: kernel.apply @shift as "(n),(k)->(n)" core [2] ins(%[[ROWS:.*]][i0, :], %{{.*}}[:]) outs(%[[ROWS]][i0, :])
// LOOPS: func.func private @apply(%{{[0-9]+}}: memref<?xi64>, %{{[0-9]+}}: memref<?xi64> {llvm.noalias}, %{{[0-9]+}}: memref<?xi64>,
// LOOPS: kernel.invoke @shift(
// ARRAYS: 11 12]
// ARRAYS-NEXT: 13 14]
func.func @arrays() -> tensor<2x2xi64> {
  %x = trace.constant [1, 2, 3, 4] : tensor<2x2xi64>
  %table = trace.constant [10, 20, 30] : tensor<3xi64>
  %0 = trace.vectorize @shift(%x, %table) as "(n),(k)->(n)" in_place [0] ordered : tensor<2x2xi64>
  func.return %0 : tensor<2x2xi64>
}
