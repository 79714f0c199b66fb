// RUN: mw-opt "%s" -p coll-simplify | filecheck "%s"

dist.mesh @m [2, 3]

// CHECK-LABEL: @sliced
// CHECK-NEXT: %[[OWN:.*]] = coll.reduce_scatter sum %x over @m [1] split 1 : tensor<4x2xf32>
// CHECK-NEXT: %[[ALL:.*]] = coll.all_reduce sum %[[OWN]] over @m [0] : tensor<4x2xf32>
// CHECK-NEXT: trace.slice %[[ALL]] [1, 0] : tensor<3x2xf32>
func.func @sliced(%x: tensor<4x6xf32>) -> tensor<3x2xf32> {
  %0 = coll.all_reduce sum %x over @m [0, 1] : tensor<4x6xf32>
  %1 = trace.slice %0 [1, 2*axis1] : tensor<3x2xf32>
  func.return %1 : tensor<3x2xf32>
}

// The piece goes by an axis outside the group, or is not the rank's own.
// CHECK-LABEL: @other_pieces
// CHECK-NOT: reduce_scatter
func.func @other_pieces(%x: tensor<4x6xf32>) -> (tensor<2x6xf32>, tensor<4x2xf32>) {
  %0 = coll.all_reduce sum %x over @m [1] : tensor<4x6xf32>
  %1 = trace.slice %0 [2*axis0, 0] : tensor<2x6xf32>
  %2 = coll.all_reduce max %x over @m [1] : tensor<4x6xf32>
  %3 = trace.slice %2 [0, 4 - 2*axis1] : tensor<4x2xf32>
  func.return %1, %3 : tensor<2x6xf32>, tensor<4x2xf32>
}

// CHECK-LABEL: @repeated
// CHECK-NEXT: %[[SUM:.*]] = coll.all_reduce sum %x over @m [0]
// CHECK-NEXT: trace.slice %[[SUM]] [2*axis0, 0] : tensor<2x6xf32>
// CHECK-NEXT: %[[WHOLE:.*]] = coll.all_gather %x over @m [1] join 0
// CHECK-NEXT: trace.slice %[[WHOLE]] [0, 2*axis1] : tensor<12x2xf32>
// CHECK-NEXT: func.return
func.func @repeated(%x: tensor<4x6xf32>) -> (tensor<2x6xf32>, tensor<4x6xf32>, tensor<12x6xf32>, tensor<12x6xf32>, tensor<12x2xf32>) {
  %0 = coll.reduce_scatter sum %x over @m [0] split 0 : tensor<2x6xf32>
  %1 = coll.all_reduce sum %x over @m [0] : tensor<4x6xf32>
  %2 = coll.all_gather %x over @m [1] join 0 : tensor<12x6xf32>
  %3 = coll.all_gather %x over @m [1] join 0 : tensor<12x6xf32>
  %4 = coll.all_to_all %x over @m [1] split 1 join 0 : tensor<12x2xf32>
  func.return %0, %1, %2, %3, %4 : tensor<2x6xf32>, tensor<4x6xf32>, tensor<12x6xf32>, tensor<12x6xf32>, tensor<12x2xf32>
}

// CHECK-LABEL: @gathered_again
// CHECK-NEXT: coll.all_reduce min %x over @m [1]
// CHECK-NEXT: func.return
func.func @gathered_again(%x: tensor<4x6xf32>) -> tensor<4x6xf32> {
  %0 = coll.reduce_scatter min %x over @m [1] split 1 : tensor<4x2xf32>
  %1 = coll.all_gather %0 over @m [1] join 1 : tensor<4x6xf32>
  func.return %1 : tensor<4x6xf32>
}
