// RUN: mw-opt "%s" -p convert-coll-to-chunk | filecheck "%s"

dist.mesh @m [2]

// The stencil updates the carried buffer. So it writes a second one, which can be swapped with that.
// CHECK-LABEL: @stencil_in_place
// CHECK: chunk.launch @exchange
// CHECK-NOT: kernel.map batch [32]
// CHECK: %[[NEXT:.*]] = kernel.alloc : !kernel.buffer<32xf32>
// CHECK: kernel.map batch [29] ins(%u[{{.*}}], %u[{{.*}}]) outs(%[[NEXT]][
// CHECK: kernel.map batch [32] ins(%[[NEXT]][i0]) outs(%u[i0])
func.func @stencil_in_place() -> !kernel.buffer<32xf32> {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %trips = arith.constant 40 : index
  %u = kernel.alloc : !kernel.buffer<32xf32>
  scf.for %trip = %zero to %trips step %one {
    %wide = coll.exchange %u from <64xf32, @m, "S[0]"> to <64xf32, @m, "S[0]"> halo [1] [1] : !kernel.buffer<34xf32>
    kernel.map batch [31] ins(%wide[i0 + 1 - axis0], %wide[i0 + 3 - axis0]) outs(%u[i0 + 1 - axis0]) {
    ^bb0(%left: f32, %right: f32):
      %sum = arith.addf %left, %right : f32
      kernel.yield %sum
    }
  }
  func.return %u : !kernel.buffer<32xf32>
}

// Nothing uses the second operand later in the text, but the next trip does.
// CHECK-LABEL: @second_operand_from_outside
// CHECK: scf.for
// CHECK: kernel.map batch [32] ins(%u[i0]) outs(%shifted[i0])
func.func @second_operand_from_outside(%x: !kernel.buffer<32xf32>) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %trips = arith.constant 40 : index
  %u = kernel.alloc : !kernel.buffer<32xf32>
  scf.for %trip = %zero to %trips step %one {
    %shifted = coll.exchange %x, %u from <64xf32, @m, "S[0]"> at [3] to <64xf32, @m, "S[0]"> : !kernel.buffer<32xf32>
  }
  func.return
}

// The result is written back to the second operand, so it is computed there.
// CHECK-LABEL: @second_operand_carried
// CHECK-NOT: kernel.map batch [32]
// CHECK: func.return
func.func @second_operand_carried(%x: !kernel.buffer<32xf32>) -> !kernel.buffer<32xf32> {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %trips = arith.constant 40 : index
  %u = kernel.alloc : !kernel.buffer<32xf32>
  scf.for %trip = %zero to %trips step %one {
    %shifted = coll.exchange %x, %u from <64xf32, @m, "S[0]"> at [3] to <64xf32, @m, "S[0]"> : !kernel.buffer<32xf32>
    kernel.map batch [32] ins(%shifted[i0]) outs(%u[i0]) {
    ^bb0(%element: f32):
      kernel.yield %element
    }
  }
  func.return %u : !kernel.buffer<32xf32>
}
