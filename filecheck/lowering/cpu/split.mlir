// RUN: mw-opt "%s" -p lower-to-kernel,kernel-split-reductions | filecheck "%s"
// RUN: mw-run "%s" --function whole --size n=100001 --check | filecheck "%s" --check-prefix RUNS
// RUN: mw-run "%s" --function deep --check | filecheck "%s" --check-prefix RUNS

// RUNS: check passed

// SplitReduction: each sweep but the last gives a value per tile, and a small kernel combines those.
// CHECK-LABEL: @whole
// CHECK: kernel.tiles [ceildiv(n, 32768)]
// CHECK: kernel.map core [min(32768, n - 32768*tile0)]
// CHECK: kernel.reduce max
// CHECK: kernel.map core [ceildiv(n, 32768)]
// CHECK: kernel.tiles [ceildiv(n, 32768)]
// CHECK: kernel.reduce sum
// CHECK: kernel.map core [ceildiv(n, 32768)]
// CHECK: kernel.map batch [n]
func.func @whole(%x: !trace.tensor<[n]xf32>) -> !trace.tensor<[n]xf32> {
  %0 = trace.softmax %x axes [0] : !trace.tensor<[n]xf32>
  func.return %0 : !trace.tensor<[n]xf32>
}

// SplitProduct: each tile sums over its own piece of the long loop.
// CHECK-LABEL: @deep
// CHECK: kernel.alloc : !kernel.buffer<9x20x20xf32>
// CHECK: kernel.tiles [9]
// CHECK: kernel.matmul core [20, 20, min(-1024*tile0 + 9000, 1024)]
// CHECK: kernel.map batch [20, 20] core [9]
func.func @deep(%x: tensor<9000x20xf32>) -> tensor<20x20xf32> {
  %0 = trace.matmul %x, %x as "km,kn->mn" : tensor<20x20xf32>
  func.return %0 : tensor<20x20xf32>
}

// Many rows divide the work by themselves.
// CHECK-LABEL: @rows
// CHECK-NOT: kernel.tiles
func.func @rows(%x: tensor<100x100000xf32>) -> tensor<100xf32> {
  %0 = trace.reduce sum %x axes [1] : tensor<100xf32>
  func.return %0 : tensor<100xf32>
}
