// RUN: mw-opt "%s" -p lower-to-coll | filecheck "%s"

dist.mesh @mesh [2, 2]
chunk.hosts [0, 0, 1, 1]

// CHECK-LABEL: @agree_on_item
// CHECK: %[[FIRST:.*]] = coll.broadcast %{{.*}} over @mesh [0, 1] root 0 : tensor<f32>
// CHECK-NEXT: trace.item %[[FIRST]] : f32
func.func @agree_on_item(%x: !dist.tensor<8xf32, @mesh, "R, R">) -> i1 {
  %sum = trace.reduce sum %x axes [0] : tensor<f32>
  %total = trace.item %sum : f32
  %is_nan = arith.cmpf uno, %total, %total : f32
  func.return %is_nan : i1
}
