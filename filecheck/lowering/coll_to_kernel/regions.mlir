// RUN: mw-opt "%s" -p convert-coll-to-kernel | filecheck "%s"

// convert_item
// CHECK-LABEL: @item(
// CHECK-NEXT: %scalar = kernel.read %x : f32
// CHECK-NEXT: arith.negf %scalar
func.func @item(%x: tensor<f32>) {
  %scalar = trace.item %x : f32
  %0 = arith.negf %scalar : f32
  func.return
}

// convert_from_scalar
// CHECK-LABEL: @from_scalar(
// CHECK: %y = kernel.alloc : !kernel.buffer<i64>
// CHECK-NEXT: kernel.write %seven, %y
// CHECK-NEXT: func.return %y
func.func @from_scalar() -> tensor<i64> {
  %seven = arith.constant 7 : i64
  %y = trace.from_scalar %seven : tensor<i64>
  func.return %y : tensor<i64>
}

// enter_loop: the first value is dead, so the loop takes its buffer. Scalars are still carried.
// CHECK-LABEL: @row_per_trip(
// CHECK: math.exp
// CHECK-NOT: kernel.map
// CHECK: %count = scf.for %i = %zero to %four step %one iter_args(%j = %zero) -> (i64)
// CHECK-NOT: 4x6xf32
// CHECK: kernel.scatter set {{.*}} outs(%first[:, i0])
// CHECK-NEXT: scf.yield %i : i64
// CHECK: func.return %first
func.func @row_per_trip(%x: tensor<4x6xf32>, %row: tensor<6xf32>) -> tensor<4x6xf32> {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %four = arith.constant 4 : i64
  %first = trace.exp %x : tensor<4x6xf32>
  %y, %count = scf.for %i = %zero to %four step %one iter_args(%a = %first, %j = %zero) -> (tensor<4x6xf32>, i64) : i64 {
    %at = trace.from_scalar %i : tensor<i64>
    %b = trace.scatter set %a, %at, %row axis 0 : tensor<4x6xf32>
    scf.yield %b, %i : tensor<4x6xf32>, i64
  }
  func.return %y : tensor<4x6xf32>
}

// enter_loop: what the body captures, it never overwrites, not even at its last use there.
// CHECK-LABEL: @captured(
// CHECK: math.exp
// CHECK: scf.for
// CHECK-NOT: outs(%w
// CHECK: func.return
func.func @captured(%x: tensor<8xf32>, %v: tensor<2xf32>) -> tensor<8xf32> {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %four = arith.constant 4 : index
  %w = trace.exp %x : tensor<8xf32>
  %y = scf.for %i = %zero to %four step %one iter_args(%a = %x) -> (tensor<8xf32>) {
    %head = trace.slice %a [0] : tensor<2xf32>
    %b = trace.update %w, %head [3] : tensor<8xf32>
    scf.yield %b : tensor<8xf32>
  }
  func.return %y : tensor<8xf32>
}

// convert_loop_yield: of two tensors that trade places, one is set aside.
// CHECK-LABEL: @swapped(
// CHECK: scf.for
// CHECK-NEXT: %[[ASIDE:.*]] = kernel.alloc
// CHECK-NEXT: ins(%b[i0]) outs(%[[ASIDE]][i0])
// CHECK: ins(%a[i0]) outs(%b[i0])
// CHECK: ins(%[[ASIDE]][i0]) outs(%a[i0])
// CHECK: func.return %a, %b
func.func @swapped(%x: tensor<8xf32>, %y: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %three = arith.constant 3 : index
  %0, %1 = scf.for %i = %zero to %three step %one iter_args(%a = %x, %b = %y) -> (tensor<8xf32>, tensor<8xf32>) {
    scf.yield %b, %a : tensor<8xf32>, tensor<8xf32>
  }
  func.return %0, %1 : tensor<8xf32>, tensor<8xf32>
}

// convert_condition: a carried tensor stays where it is, and a new one gets a buffer from outside.
// CHECK-LABEL: @condition(
// CHECK: %total = kernel.alloc : !kernel.buffer<f32>
// CHECK-NEXT: scf.while () : () -> ()
// CHECK-NOT: outs(%a
// CHECK: kernel.map ins(%sum[]) outs(%total[])
// CHECK-NOT: outs(%a
// CHECK: scf.condition(%goes_on)
// CHECK-NEXT: } do {
// CHECK-NEXT: kernel.map ins(%total[]) outs(%a[0])
// CHECK-NOT: kernel.map
// CHECK: func.return %a, %total
func.func @condition(%x: tensor<8xf32>) -> (tensor<8xf32>, tensor<f32>) {
  %limit = arith.constant 100.0 : f32
  %y, %total = scf.while (%a = %x) : (tensor<8xf32>) -> (tensor<8xf32>, tensor<f32>) {
    %sum = trace.reduce sum %a axes [0] : tensor<f32>
    %scalar = trace.item %sum : f32
    %goes_on = arith.cmpf olt, %scalar, %limit : f32
    scf.condition(%goes_on) %a, %sum : tensor<8xf32>, tensor<f32>
  } do {
  ^bb0(%b: tensor<8xf32>, %s: tensor<f32>):
    %one = trace.reshape %s : tensor<1xf32>
    %c = trace.update %b, %one [0] : tensor<8xf32>
    scf.yield %c : tensor<8xf32>
  }
  func.return %y, %total : tensor<8xf32>, tensor<f32>
}

// enter_if: a tensor that dies at the branch is updated in place there, or left as it is.
// CHECK-LABEL: @donated(
// CHECK: scf.if %flag {
// CHECK-NEXT: kernel.map batch [2] ins(%v[i0]) outs(%a[i0 + 3])
// CHECK-NOT: kernel.map
// CHECK: func.return %a
func.func @donated(%x: tensor<8xf32>, %v: tensor<2xf32>, %c: tensor<i1>) -> tensor<8xf32> {
  %flag = trace.item %c : i1
  %a = trace.exp %x : tensor<8xf32>
  %y = scf.if %flag -> (tensor<8xf32>) {
    %b = trace.update %a, %v [3] : tensor<8xf32>
    scf.yield %b : tensor<8xf32>
  } else {
    scf.yield %a : tensor<8xf32>
  }
  func.return %y : tensor<8xf32>
}

// convert_if_yield: a tensor that is needed later is not overwritten, so the result is a new buffer.
// CHECK-LABEL: @still_needed(
// CHECK: %y = kernel.alloc
// CHECK-NEXT: scf.if %flag {
// CHECK-NEXT: kernel.map batch [8] ins() outs(%y[i0])
// CHECK: } else {
// CHECK-NEXT: kernel.map batch [8] ins(%a[i0]) outs(%y[i0])
// CHECK: func.return %y, %a
func.func @still_needed(%x: tensor<8xf32>, %c: tensor<i1>) -> (tensor<8xf32>, tensor<8xf32>) {
  %flag = trace.item %c : i1
  %a = trace.exp %x : tensor<8xf32>
  %y = scf.if %flag -> (tensor<8xf32>) {
    %zeros = trace.constant 0.0 : tensor<8xf32>
    scf.yield %zeros : tensor<8xf32>
  } else {
    scf.yield %a : tensor<8xf32>
  }
  func.return %y, %a : tensor<8xf32>, tensor<8xf32>
}

// The writes to an argument are followed through loops and branches, and nothing else is stored.
// CHECK-LABEL: @partly_written(
// CHECK-NOT: kernel.map
// CHECK: scf.if %flag {
// CHECK-NEXT: kernel.map batch [2] ins(%v[i0]) outs(%x[i0 + 3])
// CHECK-NOT: kernel.map
// CHECK: func.return %x
func.func @partly_written(%x: tensor<8xf32>, %v: tensor<2xf32>, %c: tensor<i1>) -> tensor<8xf32> attributes {abi.in_place = #trace<numbers [0]>} {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %flag = trace.item %c : i1
  %y = scf.for %i = %zero to %one step %one iter_args(%a = %x) -> (tensor<8xf32>) {
    %b = scf.if %flag -> (tensor<8xf32>) {
      %new = trace.update %a, %v [3] : tensor<8xf32>
      scf.yield %new : tensor<8xf32>
    } else {
      scf.yield %a : tensor<8xf32>
    }
    scf.yield %b : tensor<8xf32>
  }
  func.return %y : tensor<8xf32>
}
