// RUN: mw-opt "%s" -p dist-propagate,dist-align | filecheck "%s"
// RUN: mw-opt "%s" -p lower-to-coll | mw-run - --function inside --check

dist.mesh @m [4]
!line = !dist.tensor<34xf32, @m, "S[0]">

// AlignWithTarget
// CHECK-LABEL: @inside
// CHECK: %[[WIDE:.*]] = trace.concatenate {{.*}}, %u, {{.*}} : !dist.tensor<36xf32, @m, "S[0]">
// CHECK-NEXT: trace.slice %[[WIDE]] [0] : !dist.tensor<34xf32
// CHECK-NEXT: trace.slice %[[WIDE]] [2] : !dist.tensor<34xf32
// CHECK-NEXT: %[[SUM:.*]] = trace.add
// CHECK-NEXT: %[[PART:.*]] = trace.slice %[[SUM]] [1] : !dist.tensor<32xf32
// CHECK-NEXT: trace.update %u, %[[PART]] [1]
func.func @inside(%u: !line) -> !line {
  %left = trace.slice %u [0] : tensor<32xf32>
  %right = trace.slice %u [2] : tensor<32xf32>
  %sum = trace.add %left, %right : tensor<32xf32>
  %v = trace.update %u, %sum [1] : !line
  func.return %v : !line
}

// CHECK-LABEL: @needed_as_it_is
// CHECK-NOT: trace.concatenate
func.func @needed_as_it_is(%u: !line) -> (!line, tensor<32xf32>) {
  %left = trace.slice %u [0] : tensor<32xf32>
  %right = trace.slice %u [2] : tensor<32xf32>
  %sum = trace.add %left, %right : tensor<32xf32>
  %v = trace.update %u, %sum [1] : !line
  func.return %v, %sum : !line, tensor<32xf32>
}
