// RUN: mw-opt "%s" -p 'kernel-vectorize{bits=256}' | filecheck "%s"

// What the body keeps of an argument is not stored, although the vectors are whole.
// CHECK-NOT: vector.store
// CHECK: vector.maskedstore
// CHECK-NOT: vector.store
func.func @clip(%x: !kernel.buffer<64xf32>) -> !kernel.buffer<64xf32> attributes {abi.in_place = #trace<numbers [0]>} {
  kernel.map batch [64] ins(%x[i0]) outs(%x[i0]) {
  ^bb0(%old: f32):
    %zero = arith.constant 0.0 : f32
    %below = arith.cmpf olt, %old, %zero : f32
    %new = arith.select %below, %zero, %old : f32
    kernel.yield %new
  }
  func.return %x : !kernel.buffer<64xf32>
}
