// RUN: mw-opt "%s" -p trace-recompute-shifted | filecheck "%s"

// CHECK-LABEL: @slices
// CHECK:         scf.for
// CHECK-NEXT:      %[[RIGHT:.*]] = trace.slice %u [1] : tensor<99xf32>
// CHECK-NEXT:      %right = trace.multiply %[[RIGHT]], %[[RIGHT]]
// CHECK-NEXT:      %[[LEFT:.*]] = trace.slice %u [0] : tensor<99xf32>
// CHECK-NEXT:      %left = trace.multiply %[[LEFT]], %[[LEFT]]
func.func @slices(%x: tensor<100xf32>) -> tensor<100xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %c1 step %c1 iter_args(%u = %x) -> (tensor<100xf32>) {
    %flux = trace.multiply %u, %u : tensor<100xf32>
    %right = trace.slice %flux [1] : tensor<99xf32>
    %left = trace.slice %flux [0] : tensor<99xf32>
    %change = trace.subtract %right, %left : tensor<99xf32>
    %new = trace.update %u, %change [1] : tensor<100xf32>
    scf.yield %new : tensor<100xf32>
  }
  func.return %r : tensor<100xf32>
}

// A roll moves before the cheap function, but not before the costly one.
// CHECK-LABEL: @rolls
// CHECK:           %costly = trace.exp %u
// CHECK-NEXT:      %flux = trace.negative %costly
// CHECK-NEXT:      trace.slice %costly [99]
// CHECK-NEXT:      trace.slice %costly [0]
// CHECK-NEXT:      %[[ROLLED:.*]] = trace.concatenate
// CHECK-NEXT:      %rolled = trace.negative %[[ROLLED]]
func.func @rolls(%x: tensor<100xf32>) -> tensor<100xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %c1 step %c1 iter_args(%u = %x) -> (tensor<100xf32>) {
    %costly = trace.exp %u : tensor<100xf32>
    %flux = trace.negative %costly : tensor<100xf32>
    %last = trace.slice %flux [99] : tensor<1xf32>
    %rest = trace.slice %flux [0] : tensor<99xf32>
    %rolled = trace.concatenate %last, %rest axis 0 : tensor<100xf32>
    %change = trace.subtract %flux, %rolled : tensor<100xf32>
    %new = trace.add %costly, %change : tensor<100xf32>
    scf.yield %new : tensor<100xf32>
  }
  func.return %r : tensor<100xf32>
}
