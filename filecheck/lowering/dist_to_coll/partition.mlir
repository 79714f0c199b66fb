// RUN: mw-opt "%s" -p dist-partition | filecheck "%s"

dist.mesh @m [2, 3]

// CHECK-LABEL: @collectives
// CHECK-SAME: (%p: tensor<6x6xf32>, %s: tensor<3x6xf32>, %t: tensor<3x2xf32>) attributes {dist.signature = (!dist.tensor<6x6xf32, @m, "P[sum], R">
// CHECK-NEXT: coll.all_reduce sum %p over @m [0] : tensor<6x6xf32>
// CHECK-NEXT: coll.reduce_scatter sum %p over @m [0] split 1 : tensor<6x3xf32>
// CHECK-NEXT: coll.all_gather %s over @m [0] join 0 : tensor<6x6xf32>
// CHECK-NEXT: coll.all_to_all %s over @m [0] split 1 join 0 : tensor<6x3xf32>
// CHECK-NEXT: trace.slice %s [0, 2*axis1] : tensor<3x2xf32>
// CHECK-NEXT: coll.exchange %t from <6x6xf32, @m, "S[0], S[1]"> to <6x6xf32, @m, "S[1], S[0]"> : tensor<2x3xf32>
// CHECK-NEXT: trace.constant -inf
// CHECK-NEXT: trace.iota axis1 : tensor<i64>
// CHECK: trace.where
func.func @collectives(%p: !dist.tensor<6x6xf32, @m, "P[sum], R">, %s: !dist.tensor<6x6xf32, @m, "S[0], R">,
                       %t: !dist.tensor<6x6xf32, @m, "S[0], S[1]">) {
  %0 = dist.redistribute %p : !dist.tensor<6x6xf32, @m, "R, R">
  %1 = dist.redistribute %p : !dist.tensor<6x6xf32, @m, "S[1], R">
  %2 = dist.redistribute %s : !dist.tensor<6x6xf32, @m, "R, R">
  %3 = dist.redistribute %s : !dist.tensor<6x6xf32, @m, "S[1], R">
  %4 = dist.redistribute %s : !dist.tensor<6x6xf32, @m, "S[0], S[1]">
  %5 = dist.redistribute %t : !dist.tensor<6x6xf32, @m, "S[1], S[0]">
  %6 = dist.redistribute %s : !dist.tensor<6x6xf32, @m, "S[0], P[max]">
  func.return
}

// Standard collectives serve wherever nothing that they bring is dropped again.
// CHECK-LABEL: @plans
// CHECK-NEXT: trace.slice %s [0, 2*axis1] : tensor<3x2xf32>
// CHECK-NEXT: coll.all_gather {{.*}} over @m [0] join 0 : tensor<6x2xf32>
// CHECK-NEXT: trace.slice %p [0, 2*axis1] : tensor<6x2xf32>
// CHECK-NEXT: coll.all_reduce sum {{.*}} over @m [0] : tensor<6x2xf32>
// CHECK-NEXT: coll.reduce_scatter sum %q over @m [0, 1] split 0 : tensor<1x6xf32>
// CHECK-NEXT: trace.constant -0.0
// CHECK-NEXT: trace.broadcast
// CHECK-NEXT: trace.update {{.*}}, %s [3*axis0, 0] : tensor<6x6xf32>
func.func @plans(%s: !dist.tensor<6x6xf32, @m, "S[0], R">, %p: !dist.tensor<6x6xf32, @m, "P[sum], R">,
                 %q: !dist.tensor<6x6xf32, @m, "P[sum], P[sum]">) {
  %0 = dist.redistribute %s : !dist.tensor<6x6xf32, @m, "R, S[1]">
  %1 = dist.redistribute %p : !dist.tensor<6x6xf32, @m, "R, S[1]">
  %2 = dist.redistribute %q : !dist.tensor<6x6xf32, @m, "S[0], S[0]">
  %3 = dist.redistribute %s : !dist.tensor<6x6xf32, @m, "P[sum], R">
  func.return
}

// CHECK-LABEL: @uneven
// CHECK-NEXT: trace.iota start(n, 2, axis0) : !trace.tensor<[part(n, 2, axis0)]xi64>
// CHECK-NEXT: trace.take %table, %rows axis 0 rows [start(7, 3, axis1), 7] : !trace.tensor<[part(n, 2, axis0)]xf32>
func.func @uneven(%table: !dist.tensor<7xf32, @m, "R, S[0]">) {
  %rows = trace.iota 0 : !dist.tensor<[n]xi64, @m, "S[0], R">
  %0 = trace.take %table, %rows axis 0 : !dist.tensor<[n]xf32, @m, "S[0], P[sum]">
  func.return
}
