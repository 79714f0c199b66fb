// RUN: mw-opt "%s" -p trace-canonicalize | filecheck "%s"

// CHECK-LABEL: @unused_ops_that_can_raise_stay
// CHECK-NEXT: trace.take
// CHECK-NEXT: trace.scatter
// CHECK-NEXT: trace.power
// CHECK-NEXT: func.return
func.func @unused_ops_that_can_raise_stay(%x: tensor<4xi64>, %i: tensor<4xi64>, %j: tensor<4xi64>) {
  %0 = trace.take %x, %i axis 0 : tensor<4xi64>
  %1 = trace.scatter set %x, %j, %x axis 0 : tensor<4xi64>
  %2 = trace.power %x, %i : tensor<4xi64>
  func.return
}

// CHECK-LABEL: @unused_ops_that_cannot_raise_go
// CHECK-NEXT: func.return
func.func @unused_ops_that_cannot_raise_go(%x: tensor<4xf32>, %i: tensor<4xi64>, %none: tensor<0xi64>) {
  %known = trace.constant [-4, 3] : tensor<2xi64>
  %0 = trace.take %x, %known axis 0 : tensor<2xf32>
  %1 = trace.take %x, %none axis 0 : tensor<0xf32>
  %2 = trace.scatter sum %x, %i, %x axis 0 {in_bounds} : tensor<4xf32>
  %3 = trace.power %x, %x : tensor<4xf32>
  %five = trace.constant 5 : tensor<i64>
  %4 = trace.power %i, %five : tensor<4xi64>
  func.return
}

// CHECK-LABEL: @a_constant_index_out_of_bounds
// CHECK: trace.take
func.func @a_constant_index_out_of_bounds(%x: tensor<4xf32>) {
  %beyond = trace.constant [0, 4] : tensor<2xi64>
  %0 = trace.take %x, %beyond axis 0 : tensor<2xf32>
  func.return
}

// CHECK-LABEL: @equal_ones_are_shared
// CHECK-NEXT: %a = trace.take
// CHECK-NEXT: func.return %a, %a
func.func @equal_ones_are_shared(%x: tensor<4xf32>, %i: tensor<2xi64>) -> (tensor<2xf32>, tensor<2xf32>) {
  %a = trace.take %x, %i axis 0 : tensor<2xf32>
  %b = trace.take %x, %i axis 0 : tensor<2xf32>
  func.return %a, %b : tensor<2xf32>, tensor<2xf32>
}

// The scatter checks the indices against 4 rows, but not against 3.
// CHECK-LABEL: @a_check_is_made_once
// CHECK-NEXT: trace.take %short
// CHECK-NEXT: trace.scatter
// CHECK-NEXT: func.return
func.func @a_check_is_made_once(%x: tensor<4xf32>, %short: tensor<3xf32>, %i: tensor<4xi64>) -> tensor<4xf32> {
  %table = trace.exp %x : tensor<4xf32>
  %0 = trace.take %table, %i axis 0 : tensor<4xf32>
  %1 = trace.take %short, %i axis 0 : tensor<4xf32>
  %2 = trace.scatter sum %x, %i, %x axis 0 : tensor<4xf32>
  func.return %2 : tensor<4xf32>
}

func.func private @may_fail(memref<?xf32>, memref<?xf32>) -> i64

func.func private @twice(%x: f32) -> f32 {
  %0 = arith.addf %x, %x : f32
  func.return %0 : f32
}

// A core that is called in order has state.
// CHECK-LABEL: @cores
// CHECK-NEXT: trace.vectorize @may_fail(%x) :
// CHECK-NEXT: trace.vectorize @twice(%x) ordered
// CHECK-NEXT: trace.vectorize @twice(%x) ordered
// CHECK-NEXT: func.return
func.func @cores(%x: tensor<4xf32>) {
  %0 = trace.vectorize @may_fail(%x) : tensor<4xf32>
  %1 = trace.vectorize @may_fail(%x) : tensor<4xf32>
  %2 = trace.vectorize @twice(%x) : tensor<4xf32>
  %3 = trace.vectorize @twice(%x) ordered : tensor<4xf32>
  %4 = trace.vectorize @twice(%x) ordered : tensor<4xf32>
  func.return
}
