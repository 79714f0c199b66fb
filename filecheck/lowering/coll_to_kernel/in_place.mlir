// RUN: mw-opt "%s" -p lower-to-kernel | filecheck "%s"

// The value is computed straight into the argument.
// CHECK-LABEL: @in_place
// CHECK-NEXT: kernel.map batch [2] ins(%v[i0]) outs(%x[i0 + 3])
// CHECK: func.return %x
func.func @in_place(%x: tensor<8xf32>, %v: tensor<2xf32>) -> tensor<8xf32> attributes {abi.in_place = #trace<numbers [0]>} {
  %0 = trace.exp %v : tensor<2xf32>
  %1 = trace.update %x, %0 [3] : tensor<8xf32>
  func.return %1 : tensor<8xf32>
}

// A value that overlaps its target elsewhere is set aside first.
// CHECK-LABEL: @overlap
// CHECK-NEXT: %[[ASIDE:.*]] = kernel.alloc : !kernel.buffer<7xf32>
// CHECK-NEXT: kernel.map batch [7] ins(%x[i0]) outs(%[[ASIDE]][i0])
// CHECK: kernel.map batch [7] ins(%[[ASIDE]][i0]) outs(%x[i0 + 1])
func.func @overlap(%x: tensor<8xf32>) -> tensor<8xf32> attributes {abi.in_place = #trace<numbers [0]>} {
  %0 = trace.slice %x [0] : tensor<7xf32>
  %1 = trace.update %x, %0 [1] : tensor<8xf32>
  func.return %1 : tensor<8xf32>
}

// Any other argument is only read.
// CHECK-LABEL: @pure
// CHECK-NEXT: %[[COPY:.*]] = kernel.alloc : !kernel.buffer<8xf32>
// CHECK-NEXT: kernel.map batch [8] ins(%x[i0]) outs(%[[COPY]][i0])
// CHECK: kernel.map batch [2] ins(%v[i0]) outs(%[[COPY]][i0 + 3])
func.func @pure(%x: tensor<8xf32>, %v: tensor<2xf32>) -> tensor<8xf32> {
  %0 = trace.update %x, %v [3] : tensor<8xf32>
  func.return %0 : tensor<8xf32>
}

// Indices are checked before anything is written.
// CHECK-LABEL: @ordered
// CHECK: kernel.scan sum core [8]
// CHECK: kernel.check
// CHECK: kernel.scatter set core [2]
func.func @ordered(%x: tensor<8xf32>, %at: tensor<2xi64>, %v: tensor<2xf32>) -> tensor<8xf32> {
  %0 = trace.scan sum %x axis 0 : tensor<8xf32>
  %1 = trace.scatter set %0, %at, %v axis 0 : tensor<8xf32>
  func.return %1 : tensor<8xf32>
}

// A choice is stored under its mask, also through a transposed slice.
// CHECK-LABEL: @masked
// CHECK: kernel.map {{.*}}outs(%x[i0 + 1, i1])
// CHECK: %[[NEW:.*]] = arith.select
// CHECK: %[[STORED:.*]] = arith.select %{{.*}}, %[[NEW]], %
// CHECK-NEXT: kernel.yield %[[STORED]]
// CHECK-NOT: kernel.map
// CHECK: func.return %x
func.func @masked(%x: tensor<4x8xf32>, %m: tensor<8x2xi1>, %v: tensor<f32>) -> tensor<4x8xf32> attributes {abi.in_place = #trace<numbers [0]>} {
  %0 = trace.slice %x [1, 0] : tensor<2x8xf32>
  %1 = trace.transpose %0 [1, 0] : tensor<8x2xf32>
  %2 = trace.where %m, %v, %1 : tensor<8x2xf32>
  %3 = trace.transpose %2 [1, 0] : tensor<2x8xf32>
  %4 = trace.update %x, %3 [1, 0] : tensor<4x8xf32>
  func.return %4 : tensor<4x8xf32>
}

// An update that the argument does not keep is made in a copy.
// CHECK-LABEL: @beside
// CHECK: kernel.map batch [2] ins(%v[i0]) outs(%[[COPY:[^x]*]][i0])
// CHECK: kernel.map batch [2] ins(%v[i0]) outs(%x[i0 + 3])
// CHECK-NOT: kernel.map
// CHECK: func.return %x, %[[COPY]]
func.func @beside(%x: tensor<8xf32>, %v: tensor<2xf32>) -> (tensor<8xf32>, tensor<8xf32>) attributes {abi.in_place = #trace<numbers [0, -1]>} {
  %0 = trace.update %x, %v [0] : tensor<8xf32>
  %1 = trace.update %x, %v [3] : tensor<8xf32>
  func.return %1, %0 : tensor<8xf32>, tensor<8xf32>
}
