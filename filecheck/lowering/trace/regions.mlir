// RUN: mw-opt "%s" -p trace-legalize-dtypes,trace-decompose,trace-canonicalize | filecheck "%s"

dist.mesh @m [2]

// An op gives way to one that has run, never to one in another branch.
// CHECK-LABEL: @sharing
// CHECK:      %before = trace.exp
// CHECK:      scf.if
// CHECK-NEXT:   %a = trace.take %before, %i
// CHECK:      } else {
// CHECK-NEXT:   %b = trace.take %before, %i
// CHECK:      %after = trace.take %before, %i
func.func @sharing(%x: tensor<4xf32>, %i: tensor<i64>, %flag: tensor<i1>) -> (tensor<f32>, tensor<f32>) {
  %before = trace.exp %x : tensor<4xf32>
  %c = trace.item %flag : i1
  %r = scf.if %c -> (tensor<f32>) {
    %again = trace.exp %x : tensor<4xf32>
    %a = trace.take %again, %i axis 0 : tensor<f32>
    scf.yield %a : tensor<f32>
  } else {
    %b = trace.take %before, %i axis 0 : tensor<f32>
    scf.yield %b : tensor<f32>
  }
  %after = trace.take %before, %i axis 0 : tensor<f32>
  func.return %r, %after : tensor<f32>, tensor<f32>
}

// CHECK-LABEL: @unused_loops
// CHECK-NOT:  trace.sin
// CHECK:      scf.for
// CHECK-NEXT:   trace.take
// CHECK-NOT:  scf.for
func.func @unused_loops(%x: tensor<4xf32>, %rows: tensor<4xi64>) {
  %c0 = arith.constant 0 : index
  %c9 = arith.constant 9 : index
  %pure = scf.for %i = %c0 to %c9 step %c9 iter_args(%a = %x) -> (tensor<4xf32>) {
    %b = trace.sin %a : tensor<4xf32>
    scf.yield %b : tensor<4xf32>
  }
  %checking = scf.for %i = %c0 to %c9 step %c9 iter_args(%a = %x) -> (tensor<4xf32>) {
    %b = trace.take %a, %rows axis 0 : tensor<4xf32>
    scf.yield %b : tensor<4xf32>
  }
  func.return
}

// `positive` decomposes into its operand, whose type is not the loop's.
// CHECK-LABEL: @declared_types
// CHECK:      %[[PLAIN:.*]] = trace.cast %x : tensor<4xf32>
// CHECK-NEXT: scf.for {{.*}} = %[[PLAIN]])
func.func @declared_types(%x: !dist.tensor<4xf32, @m, "S[0]">) -> tensor<4xf32> {
  %c0 = arith.constant 0 : index
  %c9 = arith.constant 9 : index
  %first = trace.positive %x : tensor<4xf32>
  %r = scf.for %i = %c0 to %c9 step %c9 iter_args(%a = %first) -> (tensor<4xf32>) {
    %b = trace.sin %a : tensor<4xf32>
    scf.yield %b : tensor<4xf32>
  }
  func.return %r : tensor<4xf32>
}
