// RUN: mw-opt "%s" -p 'coll-merge{small=100}' | filecheck "%s"

dist.mesh @m [2]

// The first sum's user moves past the second. The third depends on them, and the last is large.
// CHECK-LABEL: @sums
// CHECK: coll.all_reduce sum {{.*}} : tensor<1x7xf32>
// CHECK: trace.exp
// CHECK: coll.all_reduce max %y
// CHECK: coll.all_reduce sum {{.*}} : tensor<2x3xf32>
// CHECK: coll.all_reduce sum %z
func.func @sums(%x: tensor<2x3xf32>, %y: tensor<f32>, %z: tensor<64xf32>) -> (tensor<f32>, tensor<f32>, tensor<2x3xf32>, tensor<64xf32>) {
  %0 = coll.all_reduce sum %x over @m [0] : tensor<2x3xf32>
  %1 = trace.exp %0 : tensor<2x3xf32>
  %2 = coll.all_reduce sum %y over @m [0] : tensor<f32>
  %3 = coll.all_reduce max %y over @m [0] : tensor<f32>
  %4 = coll.all_reduce sum %1 over @m [0] : tensor<2x3xf32>
  %5 = coll.all_reduce sum %z over @m [0] : tensor<64xf32>
  func.return %2, %3, %4, %5 : tensor<f32>, tensor<f32>, tensor<2x3xf32>, tensor<64xf32>
}

// CHECK-LABEL: @pieces
// CHECK: coll.all_gather {{.*}} join 0 : tensor<2x12xf32>
// CHECK: coll.reduce_scatter sum {{.*}} split 0 : tensor<1x6xf32>
// CHECK-NOT: coll.
func.func @pieces(%x: tensor<2x4xf32>, %y: tensor<4xf32>) -> (tensor<2x8xf32>, tensor<8xf32>, tensor<2x2xf32>, tensor<2xf32>) {
  %0 = coll.all_gather %x over @m [0] join 1 : tensor<2x8xf32>
  %1 = coll.reduce_scatter sum %x over @m [0] split 1 : tensor<2x2xf32>
  %2 = coll.all_gather %y over @m [0] join 0 : tensor<8xf32>
  %3 = coll.reduce_scatter sum %y over @m [0] split 0 : tensor<2xf32>
  func.return %0, %2, %1, %3 : tensor<2x8xf32>, tensor<8xf32>, tensor<2x2xf32>, tensor<2xf32>
}
