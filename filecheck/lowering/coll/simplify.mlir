// RUN: mw-opt "%s" -p coll-simplify | filecheck "%s"

dist.mesh @m [2, 3]

// CHECK-LABEL: @FormReduceScatter
// CHECK-NEXT: %[[PIECE:.*]] = coll.reduce_scatter sum %x over @m [1] split 1 : tensor<4x2xf32>
// CHECK-NEXT: %[[ALL:.*]] = coll.all_reduce sum %[[PIECE]] over @m [0] : tensor<4x2xf32>
// CHECK-NEXT: trace.slice %[[ALL]] [1, 0] : tensor<3x2xf32>
func.func @FormReduceScatter(%x: tensor<4x6xf32>) -> tensor<3x2xf32> {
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

// CHECK-LABEL: @CutFromWhole
// CHECK-NEXT: %[[SUM:.*]] = coll.all_reduce sum %x over @m [0]
// CHECK-NEXT: trace.slice %[[SUM]] [2*axis0, 0] : tensor<2x6xf32>
// CHECK-NEXT: %[[WHOLE:.*]] = coll.all_gather %x over @m [1] join 0
// CHECK-NEXT: trace.slice %[[WHOLE]] [0, 2*axis1] : tensor<12x2xf32>
// CHECK-NEXT: func.return
func.func @CutFromWhole(%x: tensor<4x6xf32>) -> (tensor<2x6xf32>, tensor<4x6xf32>, tensor<12x6xf32>, tensor<12x6xf32>, tensor<12x2xf32>) {
  %0 = coll.reduce_scatter sum %x over @m [0] split 0 : tensor<2x6xf32>
  %1 = coll.all_reduce sum %x over @m [0] : tensor<4x6xf32>
  %2 = coll.all_gather %x over @m [1] join 0 : tensor<12x6xf32>
  %3 = coll.all_gather %x over @m [1] join 0 : tensor<12x6xf32>
  %4 = coll.all_to_all %x over @m [1] split 1 join 0 : tensor<12x2xf32>
  func.return %0, %1, %2, %3, %4 : tensor<2x6xf32>, tensor<4x6xf32>, tensor<12x6xf32>, tensor<12x6xf32>, tensor<12x2xf32>
}

// CHECK-LABEL: @FormAllReduce
// CHECK-NEXT: coll.all_reduce min %x over @m [1]
// CHECK-NEXT: func.return
func.func @FormAllReduce(%x: tensor<4x6xf32>) -> tensor<4x6xf32> {
  %0 = coll.reduce_scatter min %x over @m [1] split 1 : tensor<4x2xf32>
  %1 = coll.all_gather %0 over @m [1] join 1 : tensor<4x6xf32>
  func.return %1 : tensor<4x6xf32>
}

// An unused collective goes with what only it used, and equal chains of them become one.
// CHECK-LABEL: @unused_and_equal
// CHECK-NEXT: coll.all_reduce sum %x
// CHECK-NEXT: trace.exp
// CHECK-NEXT: %[[LAST:.*]] = coll.all_reduce max
// CHECK-NEXT: func.return %[[LAST]], %[[LAST]]
func.func @unused_and_equal(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %0 = trace.sin %x : tensor<4xf32>
  %1 = coll.all_reduce min %0 over @m [0] : tensor<4xf32>
  %2 = coll.all_reduce sum %x over @m [0] : tensor<4xf32>
  %3 = trace.exp %2 : tensor<4xf32>
  %4 = coll.all_reduce max %3 over @m [1] : tensor<4xf32>
  %5 = coll.all_reduce sum %x over @m [0] : tensor<4xf32>
  %6 = trace.exp %5 : tensor<4xf32>
  %7 = coll.all_reduce max %6 over @m [1] : tensor<4xf32>
  func.return %4, %7 : tensor<4xf32>, tensor<4xf32>
}
