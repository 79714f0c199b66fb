// RUN: mw-opt "%s" -p trace-differentiate | filecheck "%s"

// Of the three values that the way back needs, the loop saves the one that gives the others.
// The captured %w gets a running total.

// CHECK-LABEL: @saves_least
// CHECK:         %[[EMPTY:.*]] = stack.empty
// CHECK-NEXT:    %r, %[[FULL:.*]] = scf.for {{.*}} iter_args(%a = %x, %[[S:.*]] = %[[EMPTY]])
// CHECK-NEXT:      %[[PUSHED:.*]] = stack.push %[[S]], %a
// CHECK-NOT:       stack.push
// CHECK:           scf.yield %b, %[[PUSHED]]
// CHECK:         scf.for {{.*}} = %c0 to %trips step %c1 iter_args(%{{.*}} = %x, %[[TOTAL:.*]] = %{{.*}}, %[[T:.*]] = %[[FULL]])
// CHECK:           %[[REST:.*]], %[[A:.*]] = stack.pop %[[T]] : tensor<4xf32>
// CHECK-NEXT:      trace.sin %[[A]]
// CHECK:           %[[MORE:.*]] = trace.add %[[TOTAL]],
// CHECK:           scf.yield %{{.*}}, %[[MORE]], %[[REST]]
func.func @saves_least(%x: tensor<4xf32>, %w: tensor<4xf32>, %n: tensor<i64>) -> (tensor<4xf32>, tensor<4xf32>) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %trips = trace.item %n : i64
  %r = scf.for %i = %c0 to %trips step %c1 iter_args(%a = %x) -> (tensor<4xf32>) : i64 {
    %sine = trace.sin %a : tensor<4xf32>
    %product = trace.multiply %sine, %a : tensor<4xf32>
    %b = trace.multiply %product, %w : tensor<4xf32>
    scf.yield %b : tensor<4xf32>
  }
  %dx, %dw = trace.pullback (%r) with (%x) to (%x, %w) : tensor<4xf32>, tensor<4xf32>
  func.return %dx, %dw : tensor<4xf32>, tensor<4xf32>
}

// A linear loop saves nothing. The variable reaches the first result only on the second trip.

// CHECK-LABEL: @linear
// CHECK-NOT:     stack
// CHECK:         scf.for
// CHECK-NOT:     stack
// CHECK:         %{{.*}}, %{{.*}}, %[[G:.*]] = scf.for
// CHECK-NOT:     stack
// CHECK:         func.return %[[G]]
func.func @linear(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %r, %s = scf.for %i = %c0 to %c2 step %c1 iter_args(%a = %y, %b = %y) -> (tensor<4xf32>, tensor<4xf32>) {
    scf.yield %b, %x : tensor<4xf32>, tensor<4xf32>
  }
  %g = trace.pullback (%r) with (%y) to (%x) : tensor<4xf32>
  func.return %g : tensor<4xf32>
}

// Of a carried table only the row is saved, even where a branch reads it. The row's cotangent is
// taken before it is cleared.

// CHECK-LABEL: @rows
// CHECK:         scf.if
// CHECK-NEXT:      %row = trace.take %a, %t
// CHECK-NEXT:      stack.push %{{.*}}, %row
// CHECK-NOT:     stack.push
// CHECK:         scf.for
// CHECK:           scf.if
// CHECK-NEXT:        stack.pop %{{.*}} : tensor<4xf32>
// CHECK-NEXT:        trace.take
// CHECK:             trace.scatter set
// CHECK:             trace.scatter sum
func.func @rows(%x: tensor<100x4xf32>, %flag: tensor<i1>) -> tensor<100x4xf32> {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c100 = arith.constant 100 : i64
  %c = trace.item %flag : i1
  %r = scf.for %i = %c0 to %c100 step %c1 iter_args(%a = %x) -> (tensor<100x4xf32>) : i64 {
    %t = trace.from_scalar %i : tensor<i64>
    %b = scf.if %c -> (tensor<100x4xf32>) {
      %row = trace.take %a, %t axis 0 : tensor<4xf32>
      %sine = trace.sin %row : tensor<4xf32>
      %new = trace.scatter set %a, %t, %sine axis 0 : tensor<100x4xf32>
      scf.yield %new : tensor<100x4xf32>
    } else {
      scf.yield %a : tensor<100x4xf32>
    }
    scf.yield %b : tensor<100x4xf32>
  }
  %g = trace.pullback (%r) with (%x) to (%x) : tensor<100x4xf32>
  func.return %g : tensor<100x4xf32>
}

// An scf.while counts its trips for the way back, which does not test the condition again.

// CHECK-LABEL: @counted
// CHECK:         %r, %[[TRIPS:[^,]*]], %{{.*}} = scf.while
// CHECK:         scf.while (%{{.*}} = %x, %[[LEFT:.*]] = %[[TRIPS]],
// CHECK-NOT:       trace.less
// CHECK:           arith.cmpi ne, %[[LEFT]],
func.func @counted(%x: tensor<f32>, %limit: tensor<f32>) -> tensor<f32> {
  %r = scf.while (%a = %x) : (tensor<f32>) -> (tensor<f32>) {
    %is_small = trace.less %a, %limit : tensor<i1>
    %c = trace.item %is_small : i1
    scf.condition(%c) %a : tensor<f32>
  } do {
  ^bb0(%b: tensor<f32>):
    %next = trace.exp %b : tensor<f32>
    scf.yield %next : tensor<f32>
  }
  %g = trace.pullback (%r) with (%x) to (%x) : tensor<f32>
  func.return %g : tensor<f32>
}

// Calls of one function go back through one new function.

// CHECK-LABEL: func.func private @f.pullback(%x: tensor<f32>, %{{.*}}: tensor<f32>) -> tensor<f32>
// CHECK:         trace.cos %x
// CHECK-LABEL: @calls
// CHECK:         %[[G:.*]] = func.call @f.pullback(%s, %x)
// CHECK-NEXT:    func.call @f.pullback(%x, %[[G]])
func.func private @f(%x: tensor<f32>) -> tensor<f32> {
  %y = trace.sin %x : tensor<f32>
  func.return %y : tensor<f32>
}

func.func @calls(%x: tensor<f32>) -> tensor<f32> {
  %s = func.call @f(%x) : (tensor<f32>) -> tensor<f32>
  %r = func.call @f(%s) : (tensor<f32>) -> tensor<f32>
  %g = trace.pullback (%r) with (%x) to (%x) : tensor<f32>
  func.return %g : tensor<f32>
}
