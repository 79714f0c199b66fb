// RUN: mw-opt "%s" -p trace-simplify-loops | filecheck "%s"

// %k never changes, even through the branch, and %dead only feeds itself.
// CHECK-LABEL: @carried
// CHECK:         %[[E:.*]] = trace.exp %w
// CHECK-NEXT:    %r = scf.for {{.*}} iter_args(%a = %x) ->
// CHECK-NEXT:      %b = trace.multiply %a, %[[E]]
// CHECK-NEXT:      scf.yield %b : tensor<4xf32>
// CHECK:         func.return %r, %w
func.func @carried(%x: tensor<4xf32>, %w: tensor<4xf32>, %flag: tensor<i1>) -> (tensor<4xf32>, tensor<4xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c = trace.item %flag : i1
  %r, %s, %t = scf.for %i = %c0 to %c1 step %c1 iter_args(%a = %x, %k = %w, %dead = %x) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) {
    %e = trace.exp %k : tensor<4xf32>
    %b = trace.multiply %a, %e : tensor<4xf32>
    %more = trace.add %dead, %b : tensor<4xf32>
    %same = scf.if %c -> (tensor<4xf32>) {
      scf.yield %k : tensor<4xf32>
    } else {
      scf.yield %w : tensor<4xf32>
    }
    scf.yield %b, %same, %more : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
  }
  func.return %r, %s : tensor<4xf32>, tensor<4xf32>
}

// The lookup may fail, and so may the slice, for a small n. The loop may not run.
// CHECK-LABEL: @may_fail
// CHECK:         scf.for
// CHECK-NEXT:      trace.take
// CHECK-NEXT:      trace.slice
func.func @may_fail(%x: tensor<4xf32>, %table: !trace.tensor<[n]x4xf32>, %row: tensor<i64>) -> tensor<4xf32> {
  %c1 = arith.constant 1 : i64
  %trips = trace.item %row : i64
  %r = scf.for %i = %c1 to %trips step %c1 iter_args(%a = %x) -> (tensor<4xf32>) : i64 {
    %taken = trace.take %table, %row axis 0 : tensor<4xf32>
    %third = trace.slice %table [2, 0] : tensor<1x4xf32>
    %flat = trace.reshape %third : tensor<4xf32>
    %sum = trace.add %a, %taken : tensor<4xf32>
    %b = trace.add %sum, %flat : tensor<4xf32>
    scf.yield %b : tensor<4xf32>
  }
  func.return %r : tensor<4xf32>
}

// The first region of an scf.while is sure to run.
// CHECK-LABEL: @sure_to_run
// CHECK-NEXT:    trace.slice
// CHECK:         scf.while
func.func @sure_to_run(%x: tensor<f32>, %limits: !trace.tensor<[n]xf32>) -> tensor<f32> {
  %r = scf.while (%a = %x) : (tensor<f32>) -> (tensor<f32>) {
    %third = trace.slice %limits [2] : tensor<1xf32>
    %limit = trace.reshape %third : tensor<f32>
    %is_small = trace.less %a, %limit : tensor<i1>
    %c = trace.item %is_small : i1
    scf.condition(%c) %a : tensor<f32>
  } do {
  ^bb0(%b: tensor<f32>):
    %next = trace.exp %b : tensor<f32>
    scf.yield %next : tensor<f32>
  }
  func.return %r : tensor<f32>
}

// An outer product is cheaper to compute than to load, unless something costly follows.
// CHECK-LABEL: @better_fused
// CHECK:         %difference = trace.subtract
// CHECK-NEXT:    trace.exp %difference
// CHECK-NEXT:    scf.for
// CHECK-NEXT:      trace.multiply %column, %row
func.func @better_fused(%x: tensor<64x64xf32>, %column: tensor<64x1xf32>, %row: tensor<64xf32>) -> tensor<64x64xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %c1 step %c1 iter_args(%a = %x) -> (tensor<64x64xf32>) {
    %outer = trace.multiply %column, %row : tensor<64x64xf32>
    %difference = trace.subtract %column, %row : tensor<64x64xf32>
    %weights = trace.exp %difference : tensor<64x64xf32>
    %scaled = trace.multiply %a, %weights : tensor<64x64xf32>
    %b = trace.add %scaled, %outer : tensor<64x64xf32>
    scf.yield %b : tensor<64x64xf32>
  }
  func.return %r : tensor<64x64xf32>
}

// To the pullback, %k is independent of %x.
// CHECK-LABEL: @variable
// CHECK:         iter_args(%a = %x, %k = %x)
func.func @variable(%x: tensor<f32>) -> tensor<f32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r, %s = scf.for %i = %c0 to %c1 step %c1 iter_args(%a = %x, %k = %x) -> (tensor<f32>, tensor<f32>) {
    %product = trace.multiply %k, %x : tensor<f32>
    %g = trace.pullback (%product) with (%a) to (%k) : tensor<f32>
    scf.yield %g, %k : tensor<f32>, tensor<f32>
  }
  func.return %r : tensor<f32>
}
