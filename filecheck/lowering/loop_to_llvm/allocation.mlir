// RUN: mw-opt "%s" -p convert-loop-to-llvm | filecheck "%s"

// A small array lies on the stack, and an exit copies it out.
// CHECK-LABEL: llvm.func internal @small.body
// CHECK-NOT:     mw_grow_block
// CHECK:         "llvm.memcpy.p0.p0.i64"
// CHECK:       llvm.func @mw.small
// CHECK-NOT:     loop.allocates
func.func @small() attributes {loop.function} {
  %three = arith.constant 3 : i64
  %start = loop.state 0 ()
  %new = loop.alloc %start, %three : memref<?xf64>
  %end = loop.state 1 (%new)
  loop.leave %end reason 0
  func.return
}

// The first block is given back before the second is taken. The last goes with the heap.
// CHECK-LABEL: llvm.func internal @temporaries.body
// CHECK:         llvm.call @mw_grow_block
// CHECK:         llvm.load %{{.*}} -> f64
// CHECK:         llvm.call @mw_free_block
// CHECK:         llvm.call @mw_grow_block
// CHECK-NOT:     llvm.call @mw_free_block
// CHECK:       llvm.func @mw.temporaries
// CHECK-SAME:    loop.allocates
func.func @temporaries(%n: i64) attributes {loop.function} {
  %start = loop.state 0 ()
  %first = loop.alloc %start, %n : memref<?xf64>
  %view = loop.view %first, %n : !loop.view<0, f64>
  %x = loop.load %view : f64
  %second = loop.alloc %start, %n : memref<?xf64>
  func.return
}

// What a state holds is live until the last check that names it.
// CHECK-LABEL: llvm.func internal @held.body
// CHECK:         llvm.call @mw_grow_block
// CHECK-NOT:     llvm.call @mw_free_block
// CHECK:       llvm.func @mw.held
func.func @held(%n: i64) attributes {loop.function} {
  %start = loop.state 0 ()
  %first = loop.alloc %start, %n : memref<?xf64>
  %later = loop.state 1 (%first)
  %second = loop.alloc %later, %n : memref<?xf64>
  func.return
}

// A carried block has a second slot beside it, and the two change places.
// CHECK-LABEL: llvm.func internal @carried.body
// CHECK:         llvm.ptrtoint
// CHECK-COUNT-4: llvm.select
// CHECK-NOT:     llvm.select
// CHECK:         llvm.call @mw_grow_block
func.func @carried(%a: memref<?xf64>, %n: i64) attributes {loop.function} {
  %one = arith.constant 1 : i64
  %last = scf.for %i = %one to %n step %one iter_args(%old = %a) -> (memref<?xf64>) : i64 {
    %trip = loop.state 0 (%old)
    %new = loop.alloc %trip, %one : memref<?xf64>
    scf.yield %new : memref<?xf64>
  }
  func.return
}
