// RUN: mw-opt "%s" -p 'trace-inline{growth=6}' --split-input-file --verify-diagnostics | filecheck "%s"

// InlineCall: nested calls, also in a loop and of scalars. Only the private callees go.
// CHECK-NOT: func.func private
// CHECK: func.func @twice
// CHECK-LABEL: func.func @nested
// CHECK-NEXT: scf.for %i
// CHECK-NEXT: arith.addi %i, %i
// CHECK-NEXT: trace.exp %u
// CHECK-NEXT: trace.exp
// CHECK-NEXT: scf.yield
func.func private @once(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = trace.exp %x : tensor<4xf32>
  func.return %0 : tensor<4xf32>
}
func.func private @double(%n: index) -> index attributes {no_inline} {
  %0 = arith.addi %n, %n : index
  func.return %0 : index
}
func.func @twice(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = func.call @once(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %1 = func.call @once(%0) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %1 : tensor<4xf32>
}
func.func @nested(%x: tensor<4xf32>, %n: index) -> tensor<4xf32> {
  %0 = scf.for %i = %n to %n step %n iter_args(%u = %x) -> (tensor<4xf32>) {
    %1 = func.call @double(%i) : (index) -> index
    %2 = func.call @twice(%u) : (tensor<4xf32>) -> tensor<4xf32>
    scf.yield %2 : tensor<4xf32>
  }
  func.return %0 : tensor<4xf32>
}

// -----

// CHECK-LABEL: func.func @kept
// CHECK-NEXT: func.call @marked
// CHECK-NEXT: func.call @often
// CHECK-NEXT: func.call @often
// CHECK-NEXT: func.call @often
func.func private @marked(%x: tensor<4xf32>) -> tensor<4xf32> attributes {no_inline} {
  func.return %x : tensor<4xf32>
}
func.func private @often(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = trace.exp %x : tensor<4xf32>
  %1 = trace.exp %0 : tensor<4xf32>
  func.return %1 : tensor<4xf32>
}
func.func @kept(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = func.call @marked(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %1 = func.call @often(%0) : (tensor<4xf32>) -> tensor<4xf32>
  %2 = func.call @often(%1) : (tensor<4xf32>) -> tensor<4xf32>
  %3 = func.call @often(%2) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %3 : tensor<4xf32>
}

// -----

func.func @recursive(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error@below {{this call of @recursive is recursive}}
  %0 = func.call @recursive(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// -----

func.func private @elsewhere(tensor<4xf32>) -> tensor<4xf32>
func.func @calls_a_declaration(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error@below {{@elsewhere needs a body}}
  %0 = func.call @elsewhere(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}
