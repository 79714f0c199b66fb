// RUN: mw-opt "%s" -p 'convert-coll-to-kernel,kernel-vectorize{bits=256}' | filecheck "%s"

// VectorizeMap: contiguous loops merge, and equal kernels share a function.
// CHECK-LABEL: @main
// CHECK: kernel.launch @map(%x, %a) sizes [{{.*}}3*n, ceildiv(3*n, 4096)] items ceildiv(3*n, 4096)
// CHECK: kernel.launch @map(%a, %b)
// CHECK: kernel.launch @map_1(%rows, %s) sizes [] items 4
// CHECK: kernel.launch @map_2(%rows, %t)
func.func @main(%x: !trace.tensor<[n]x3xf32>, %rows: tensor<4x16xf64>) -> (!trace.tensor<[n]x3xf32>, tensor<4xf64>, tensor<16x4xf64>) {
  %a = trace.negative %x : !trace.tensor<[n]x3xf32>
  %b = trace.negative %a : !trace.tensor<[n]x3xf32>
  %s = trace.reduce sum %rows axes [1] : tensor<4xf64>
  %0 = trace.transpose %rows [1, 0] : tensor<16x4xf64>
  %t = trace.negative %0 : tensor<16x4xf64>
  func.return %b, %s, %t : !trace.tensor<[n]x3xf32>, tensor<4xf64>, tensor<16x4xf64>
}

// CHECK-LABEL: func.func private @map(
// CHECK: vector.load {{.*}} vector<8xf32>
// CHECK-NEXT: arith.negf {{.*}} : vector<8xf32>
// CHECK: vector.store
// CHECK: scf.if
// CHECK: vector.create_mask
// CHECK: vector.maskedload
// CHECK: vector.maskedstore

// Two vectors go side by side, and sixteen is a whole number of those, so there is no tail.
// CHECK-LABEL: func.func private @map_1(
// CHECK: iter_args({{.*}}) -> (vector<8xf64>)
// CHECK-NOT: mask
// CHECK: vector.shuffle
// CHECK: simd.lane

// A transposition goes through squares of four by four in registers.
// CHECK-LABEL: func.func private @map_2(
// CHECK-NOT: simd.gather
// CHECK: vector.shuffle {{.*}} vector<16xf64>
