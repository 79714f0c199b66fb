// RUN: mw-opt "%s" -p cpu-unroll-loops | filecheck "%s"

// A body of one cheap op is unrolled by 16, and what is left over by 4.
// CHECK-LABEL: @run_time_bounds
// CHECK:         %[[BY16:.*]] = arith.constant 16
// CHECK:         %[[A:.*]] = scf.for %{{.*}} = %c1 to %[[FIRST:.*]] step %[[BY16]] iter_args(%{{.*}} = %x)
// CHECK-COUNT-16:  trace.multiply
// CHECK-NEXT:      scf.yield
// CHECK:         %[[B:.*]] = scf.for %{{.*}} = %[[FIRST]] to %[[SECOND:.*]] step {{.*}} = %[[A]])
// CHECK-COUNT-4:   trace.multiply
// CHECK-NEXT:      scf.yield
// CHECK:         %r = scf.for %i = %[[SECOND]] to %end step %c1 iter_args(%a = %[[B]])
func.func @run_time_bounds(%x: tensor<1000000xf32>, %n: tensor<i64>) -> tensor<1000000xf32> {
  %c1 = arith.constant 1 : i64
  %end = trace.item %n : i64
  %r = scf.for %i = %c1 to %end step %c1 iter_args(%a = %x) -> (tensor<1000000xf32>) : i64 {
    %b = trace.multiply %a, %a : tensor<1000000xf32>
    scf.yield %b : tensor<1000000xf32>
  }
  func.return %r : tensor<1000000xf32>
}

// The counter takes 0, 3, 6 and 9, and no trip is left over.
// CHECK-LABEL: @constant_bounds
// CHECK:         arith.constant 12
// CHECK-NEXT:    %[[END:.*]] = arith.constant 10
// CHECK-NEXT:    %r = scf.for %[[I:.*]] = %c0 to %[[END]]
// CHECK:           %[[NINE:.*]] = arith.constant 9
// CHECK-NEXT:      arith.addi %[[I]], %[[NINE]]
// CHECK-NOT:     scf.for
func.func @constant_bounds(%x: tensor<1000000xi64>) -> tensor<1000000xi64> {
  %c0 = arith.constant 0 : i64
  %c3 = arith.constant 3 : i64
  %end = arith.constant 10 : i64
  %r = scf.for %i = %c0 to %end step %c3 iter_args(%a = %x) -> (tensor<1000000xi64>) : i64 {
    %t = trace.from_scalar %i : tensor<i64>
    %b = trace.add %a, %t : tensor<1000000xi64>
    scf.yield %b : tensor<1000000xi64>
  }
  func.return %r : tensor<1000000xi64>
}

// The first array fits the cache. Each trip on the second waits for a sum of all of it.
// CHECK-LABEL: @nothing_to_gain
// CHECK-COUNT-2: scf.for
// CHECK-NOT:     scf.for
func.func @nothing_to_gain(%x: tensor<1000xf32>, %y: tensor<1000000xf32>) -> (tensor<1000xf32>, tensor<1000000xf32>) {
  %c1 = arith.constant 1 : index
  %end = arith.constant 100 : index
  %r = scf.for %i = %c1 to %end step %c1 iter_args(%a = %x) -> (tensor<1000xf32>) {
    %b = trace.multiply %a, %a : tensor<1000xf32>
    scf.yield %b : tensor<1000xf32>
  }
  %s = scf.for %i = %c1 to %end step %c1 iter_args(%a = %y) -> (tensor<1000000xf32>) {
    %sum = trace.reduce sum %a axes [0] : tensor<f32>
    %b = trace.multiply %a, %sum : tensor<1000000xf32>
    scf.yield %b : tensor<1000000xf32>
  }
  func.return %r, %s : tensor<1000xf32>, tensor<1000000xf32>
}
