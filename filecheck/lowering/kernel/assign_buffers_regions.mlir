// RUN: mw-opt "%s" -p convert-coll-to-kernel,kernel-fuse,kernel-assign-buffers | filecheck "%s"

// A stencil is one kernel between two buffers that swap. One copy follows the loop.
// CHECK-LABEL: @stencil(
// CHECK: %[[OTHER:.*]], %[[LAST:.*]] = scf.for {{.*}} iter_args(%[[NEXT:.*]] = %spare, %[[NOW:.*]] = %a)
// CHECK-NEXT: kernel.map batch [64] ins(%[[NOW]][i0], %[[NOW]][-i0 + 63]) outs(%[[NEXT]][i0])
// CHECK-NOT: kernel.map
// CHECK: scf.yield %[[NOW]], %[[NEXT]]
// CHECK: kernel.map batch [64] ins(%[[LAST]][i0])
// CHECK-NOT: kernel.map
func.func @stencil(%x: tensor<64xf32>, %k: tensor<i64>) -> tensor<64xf32> {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %n = trace.item %k : i64
  %y = scf.for %i = %zero to %n step %one iter_args(%a = %x) -> (tensor<64xf32>) : i64 {
    %flipped = trace.slice %a [63] step [-1] : tensor<64xf32>
    %sum = trace.add %a, %flipped : tensor<64xf32>
    %b = trace.tanh %sum : tensor<64xf32>
    scf.yield %b : tensor<64xf32>
  }
  func.return %y : tensor<64xf32>
}

// If only the interior changes, it is the border that is copied.
// CHECK-LABEL: @interior(
// CHECK: scf.for {{.*}} iter_args(%[[NEXT:.*]] = %spare, %[[NOW:.*]] = %a)
// CHECK-NEXT: kernel.map batch [62] ins(%[[NOW]][i0], %[[NOW]][i0 + 2]) outs(%[[NEXT]][i0 + 1])
// CHECK: kernel.map ins(%[[NOW]][0]) outs(%[[NEXT]][0])
// CHECK: kernel.map ins(%[[NOW]][63]) outs(%[[NEXT]][63])
// CHECK-NOT: kernel.map
// CHECK: scf.yield %[[NOW]], %[[NEXT]]
func.func @interior(%x: tensor<64xf32>, %k: tensor<i64>) -> tensor<64xf32> {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %n = trace.item %k : i64
  %y = scf.for %i = %zero to %n step %one iter_args(%a = %x) -> (tensor<64xf32>) : i64 {
    %left = trace.slice %a [0] : tensor<62xf32>
    %right = trace.slice %a [2] : tensor<62xf32>
    %sum = trace.add %left, %right : tensor<62xf32>
    %b = trace.update %a, %sum [1] : tensor<64xf32>
    scf.yield %b : tensor<64xf32>
  }
  func.return %y : tensor<64xf32>
}

// An argument is stored once, after the loop: only its interior, and only if a trip was made.
// CHECK-LABEL: @argument(
// CHECK-NOT: outs(%x
// CHECK: %[[OTHER:.*]], %[[LAST:.*]], %[[WRITTEN:.*]] = scf.for
// CHECK-NOT: outs(%x
// CHECK: scf.if %[[WRITTEN]]
// CHECK-NEXT: kernel.map batch [62] ins(%[[LAST]][i0 + 1]) outs(%x[i0 + 1])
func.func @argument(%x: tensor<64xf32>, %k: tensor<i64>) -> tensor<64xf32> attributes {abi.in_place = #trace<numbers [0]>} {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %n = trace.item %k : i64
  %y = scf.for %i = %zero to %n step %one iter_args(%a = %x) -> (tensor<64xf32>) : i64 {
    %left = trace.slice %a [0] : tensor<62xf32>
    %right = trace.slice %a [2] : tensor<62xf32>
    %sum = trace.add %left, %right : tensor<62xf32>
    %b = trace.update %a, %sum [1] : tensor<64xf32>
    scf.yield %b : tensor<64xf32>
  }
  func.return %y : tensor<64xf32>
}

// The old values outlive the update, so the trip begins with a copy, which becomes a swap.
// Each box that the loop writes is stored after it.
// CHECK-LABEL: @snapshot(
// CHECK: scf.for {{.*}} iter_args(%[[OLD:[0-9]+]] =
// CHECK-NOT: kernel.map batch [64] ins(%[[OLD]][i0]) outs
// CHECK: scf.yield
// CHECK: outs(%x[i0 + 1])
// CHECK: kernel.write_back
// CHECK: outs(%x[63])
// CHECK: kernel.write_back
func.func @snapshot(%x: tensor<64xf32>, %k: tensor<i64>) -> (tensor<64xf32>, tensor<f32>) attributes {abi.in_place = #trace<numbers [0, -1]>} {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %n = trace.item %k : i64
  %none = trace.constant 0.0 : tensor<f32>
  %y, %change = scf.for %i = %zero to %n step %one iter_args(%a = %x, %last = %none) -> (tensor<64xf32>, tensor<f32>) : i64 {
    %left = trace.slice %a [0] : tensor<62xf32>
    %right = trace.slice %a [2] : tensor<62xf32>
    %sum = trace.add %left, %right : tensor<62xf32>
    %b = trace.update %a, %sum [1] : tensor<64xf32>
    %edge = trace.slice %b [62] : tensor<1xf32>
    %c = trace.update %b, %edge [63] : tensor<64xf32>
    %difference = trace.subtract %c, %a : tensor<64xf32>
    %most = trace.reduce max %difference axes [0] : tensor<f32>
    scf.yield %c, %most : tensor<64xf32>, tensor<f32>
  }
  func.return %y, %change : tensor<64xf32>, tensor<f32>
}

// Three buffers rotate.
// CHECK-LABEL: @leapfrog(
// CHECK: scf.for {{.*}} iter_args(%[[B:.*]] = %b, %[[A:.*]] = %a, %[[C:.*]] = %spare)
// CHECK-NEXT: kernel.map batch [64] ins(%[[B]][i0], %[[A]][i0]) outs(%[[C]][i0])
// CHECK-NOT: kernel.map
// CHECK: scf.yield %[[C]], %[[B]], %[[A]]
func.func @leapfrog(%x: tensor<64xf32>, %k: tensor<i64>) -> tensor<64xf32> {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %n = trace.item %k : i64
  %old, %y = scf.for %i = %zero to %n step %one iter_args(%a = %x, %b = %x) -> (tensor<64xf32>, tensor<64xf32>) : i64 {
    %c = trace.subtract %b, %a : tensor<64xf32>
    scf.yield %b, %c : tensor<64xf32>, tensor<64xf32>
  }
  func.return %y : tensor<64xf32>
}

// The pair passes through every loop and branch around the swap.
// CHECK-LABEL: @nested(
// CHECK: scf.for %i
// CHECK-NEXT: scf.for %j {{.*}} iter_args(%[[NEXT:.*]] = %{{.*}}, %[[NOW:.*]] = %{{.*}}) ->
// CHECK-NEXT: scf.if %flag
// CHECK-NEXT: kernel.matmul core [8, 8, 8] ins(%[[NOW]][i0, i2], %[[NOW]][i2, i1]) outs(%[[NEXT]][i0, i1])
// CHECK-NEXT: scf.yield %[[NOW]], %[[NEXT]]
// CHECK-NEXT: } else {
// CHECK-NEXT: scf.yield %[[NEXT]], %[[NOW]]
// CHECK-NEXT: }
// CHECK-NEXT: scf.yield
// CHECK-NEXT: }
// CHECK-NEXT: scf.yield
func.func @nested(%x: tensor<8x8xf32>, %k: tensor<i64>, %c: tensor<i1>) -> tensor<8x8xf32> {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %n = trace.item %k : i64
  %flag = trace.item %c : i1
  %y = scf.for %i = %zero to %n step %one iter_args(%a = %x) -> (tensor<8x8xf32>) : i64 {
    %d = scf.for %j = %zero to %i step %one iter_args(%b = %a) -> (tensor<8x8xf32>) : i64 {
      %e = scf.if %flag -> (tensor<8x8xf32>) {
        %square = trace.matmul %b, %b : tensor<8x8xf32>
        scf.yield %square : tensor<8x8xf32>
      } else {
        scf.yield %b : tensor<8x8xf32>
      }
      scf.yield %e : tensor<8x8xf32>
    }
    scf.yield %d : tensor<8x8xf32>
  }
  func.return %y : tensor<8x8xf32>
}

// The old array is still read after the update, yet only its border is copied.
// CHECK-LABEL: @converge(
// CHECK: scf.while (%[[NEXT:.*]] = %spare, %[[NOW:.*]] = %a)
// CHECK-NEXT: kernel.map ins(%[[NOW]][0]) outs(%[[NEXT]][0])
// CHECK-NOT: batch [64]
// CHECK: kernel.map batch [62] ins(%[[NOW]][i0], %[[NOW]][i0 + 2]) outs(%[[NEXT]][i0 + 1])
// CHECK-NOT: batch [64]
// CHECK: scf.condition(%goes_on) %[[NOW]], %[[NEXT]]
func.func @converge(%x: tensor<64xf32>) -> tensor<64xf32> {
  %limit = arith.constant 0.5 : f32
  %y = scf.while (%a = %x) : (tensor<64xf32>) -> tensor<64xf32> {
    %left = trace.slice %a [0] : tensor<62xf32>
    %right = trace.slice %a [2] : tensor<62xf32>
    %sum = trace.add %left, %right : tensor<62xf32>
    %b = trace.update %a, %sum [1] : tensor<64xf32>
    %change = trace.subtract %b, %a : tensor<64xf32>
    %most = trace.reduce max %change axes [0] : tensor<f32>
    %scalar = trace.item %most : f32
    %goes_on = arith.cmpf ogt, %scalar, %limit : f32
    scf.condition(%goes_on) %b : tensor<64xf32>
  } do {
  ^bb0(%c: tensor<64xf32>):
    scf.yield %c : tensor<64xf32>
  }
  func.return %y : tensor<64xf32>
}

// A kernel with two outputs updates both in place.
// CHECK-LABEL: @two_in_place(
// CHECK-NOT: slot
// CHECK: scf.for
// CHECK-NEXT: kernel.map batch [64] ins(%u[i0], %v[i0]) outs(%u[i0], %v[i0])
// CHECK-NOT: kernel.map
// CHECK: func.return %u, %v
func.func @two_in_place(%x: tensor<64xf32>, %k: tensor<i64>) -> (tensor<64xf32>, tensor<64xf32>) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %n = trace.item %k : i64
  %y, %z = scf.for %i = %zero to %n step %one iter_args(%u = %x, %v = %x) -> (tensor<64xf32>, tensor<64xf32>) : i64 {
    %sum = trace.add %u, %v : tensor<64xf32>
    %difference = trace.subtract %v, %u : tensor<64xf32>
    scf.yield %sum, %difference : tensor<64xf32>, tensor<64xf32>
  }
  func.return %y, %z : tensor<64xf32>, tensor<64xf32>
}

// Branches compute straight into the result, and share a slot.
// CHECK-LABEL: @branch_result(
// CHECK-NEXT: %slot = kernel.alloc
// CHECK-NOT: slot_1
// CHECK: %a = kernel.view %slot :
// CHECK: ins(%a[i0, i2], %x[i2, i1]) outs(%y[i0, i1])
// CHECK-NEXT: } else {
// CHECK-NEXT: %d = kernel.view %slot :
// CHECK: ins(%d[i0, i2], %x[i2, i1]) outs(%y[i0, i1])
// CHECK-NEXT: }
// CHECK-NEXT: func.return %y
func.func @branch_result(%x: tensor<8x8xf32>, %c: tensor<i1>) -> tensor<8x8xf32> {
  %flag = trace.item %c : i1
  %y = scf.if %flag -> (tensor<8x8xf32>) {
    %a = trace.matmul %x, %x : tensor<8x8xf32>
    %b = trace.matmul %a, %x : tensor<8x8xf32>
    scf.yield %b : tensor<8x8xf32>
  } else {
    %d = trace.scan sum %x axis 0 : tensor<8x8xf32>
    %e = trace.matmul %d, %x : tensor<8x8xf32>
    scf.yield %e : tensor<8x8xf32>
  }
  func.return %y : tensor<8x8xf32>
}

// A buffer from outside stays alive for the whole loop, though the body has read it early on.
// CHECK-LABEL: @captured(
// CHECK: %w = kernel.view %[[SLOT:.*]] :
// CHECK: scf.for
// CHECK-NOT: kernel.view %[[SLOT]] :
// CHECK: func.return
func.func @captured(%x: tensor<8x8xf32>, %k: tensor<i64>) -> tensor<8x8xf32> {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %n = trace.item %k : i64
  %w = trace.exp %x : tensor<8x8xf32>
  %y = scf.for %i = %zero to %n step %one iter_args(%a = %x) -> (tensor<8x8xf32>) : i64 {
    %b = trace.matmul %a, %w : tensor<8x8xf32>
    %c = trace.matmul %b, %x : tensor<8x8xf32>
    %d = trace.matmul %c, %x : tensor<8x8xf32>
    scf.yield %d : tensor<8x8xf32>
  }
  func.return %y : tensor<8x8xf32>
}

// A callee that replaces the interior of its argument copies only the border.
// CHECK-LABEL: func.func private @smooth(
// CHECK-NOT: batch [64]
// CHECK: kernel.map ins(%x[63])
// CHECK-NOT: batch [64]
// CHECK: func.return
func.func private @smooth(%x: tensor<64xf32>) -> tensor<64xf32> {
  %left = trace.slice %x [0] : tensor<62xf32>
  %right = trace.slice %x [2] : tensor<62xf32>
  %sum = trace.add %left, %right : tensor<62xf32>
  %y = trace.update %x, %sum [1] : tensor<64xf32>
  func.return %y : tensor<64xf32>
}

// CHECK-LABEL: @call(
// CHECK: scf.for {{.*}} iter_args(%[[NEXT:.*]] = %spare, %[[NOW:.*]] = %a)
// CHECK-NEXT: kernel.enter @smooth(%[[NOW]], %[[NEXT]]) ins 1
// CHECK-NEXT: scf.yield %[[NOW]], %[[NEXT]]
func.func @call(%x: tensor<64xf32>, %k: tensor<i64>) -> tensor<64xf32> {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %n = trace.item %k : i64
  %y = scf.for %i = %zero to %n step %one iter_args(%a = %x) -> (tensor<64xf32>) : i64 {
    %b = func.call @smooth(%a) : (tensor<64xf32>) -> tensor<64xf32>
    scf.yield %b : tensor<64xf32>
  }
  func.return %y : tensor<64xf32>
}
