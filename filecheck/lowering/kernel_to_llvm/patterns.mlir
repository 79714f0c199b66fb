// RUN: mw-opt "%s" --split-input-file -p convert-kernel-to-llvm | filecheck "%s"

// The patterns for functions on buffers. Each function is named after the one that it tests.

// The result is the caller's, and the others follow each other in the arena.
// CHECK-LABEL: @mw.lower_alloc
// CHECK-SAME: abi.arena = #trace<extent 192>
// CHECK: %[[SECOND:.*]] = llvm.mlir.constant(64
// CHECK: llvm.getelementptr %{{.*}}[%[[SECOND]]] {{.*}}, i8
func.func @lower_alloc() -> !kernel.buffer<999xf32> {
  %0 = kernel.alloc : !kernel.buffer<3xf32>
  %1 = kernel.alloc : !kernel.buffer<17xf32>
  %2 = kernel.alloc : !kernel.buffer<999xf32>
  func.return %2 : !kernel.buffer<999xf32>
}

// -----

// The first buffer may be written before the check of the second's size fails.
// CHECK-LABEL: @mw.lower_alloc_of_a_negative_size
// CHECK-SAME: abi.arena = #trace<extent max({{.*}} + 640, 640)>
func.func @lower_alloc_of_a_negative_size(%x: !kernel.buffer<[n]xf32>) {
  %0 = kernel.alloc : !kernel.buffer<160xf32>
  %1 = kernel.alloc : !kernel.buffer<[10 - n]xf32>
  func.return
}

// -----

// CHECK: abi.failures = {{.*}}"a view of
// CHECK-LABEL: @mw.lower_view
// CHECK: llvm.icmp "sge"
func.func @lower_view(%x: !kernel.buffer<[n]xf32>) {
  %0 = kernel.view %x : !kernel.buffer<4xf32>
  func.return
}

// -----

// CHECK-LABEL: @mw.lower_constant_buffer
// CHECK: llvm.mlir.addressof @constant.data
// CHECK: llvm.mlir.global internal constant @constant.data(dense<[1, 2]> : tensor<2xi16>)
func.func @lower_constant_buffer() {
  %0 = kernel.constant [1, 2] : !kernel.buffer<2xi16>
  func.return
}

// -----

// The slack saturates, so that an overflow cannot pass the check.
// CHECK: abi.failures = {{\[\[}}"ValueError", "too long",
// CHECK-LABEL: @mw.lower_require
// CHECK: "llvm.smul.fix.sat.i64"
// CHECK: %[[SLACK:.*]] = llvm.call_intrinsic "llvm.sadd.sat.i64"
// CHECK-NEXT: llvm.icmp "sge" %[[SLACK]]
func.func @lower_require(%x: !kernel.buffer<[n]xf32>) {
  kernel.require 100 - 3*n, "too long"
  func.return
}

// -----

// CHECK: llvm.func internal @task.launch
// CHECK: llvm.call @mw_parallel
// CHECK-LABEL: @mw.lower_launch
// CHECK: llvm.call @mw_note_step
// CHECK: %[[STATUS:.*]] = llvm.call @task.launch
// CHECK: llvm.cond_br {{.*}}(%[[STATUS]] : i32)
func.func @lower_launch(%x: !kernel.buffer<[n]xf32>) {
  kernel.launch @task(%x) sizes [] items n work 4*n
  func.return
}
func.func private @task(%x: memref<?xf32>, %begin: index, %end: index) {
  func.return
}

// -----

// What a tile allocates is the thread's scratch, and not in the arena.
// CHECK-LABEL: @mw.lower_tiles
// CHECK-SAME: abi.arena = #trace<extent 0>
// CHECK: llvm.call @tiles.launch
// CHECK: llvm.func internal @tiles.one
// CHECK: llvm.func internal @tiles.body
// CHECK: %[[SCRATCH:.*]] = llvm.call @mw_borrow
// CHECK: llvm.call @tiles.one(%context{{.*}}, %[[SCRATCH]],
func.func @lower_tiles(%x: !kernel.buffer<8xf32>) {
  kernel.tiles [2, 3] ins(%x) outs() {
  ^bb0(%inside: !kernel.buffer<8xf32>):
    %0 = kernel.alloc : !kernel.buffer<4xf32>
  }
  func.return
}

// -----

dist.mesh @m [2]

// CHECK-LABEL: @mw.lower_collective
// CHECK-SAME: abi.shared = #trace<numbers [1]>
// CHECK: llvm.call @allreduce(%context,
func.func @lower_collective(%untouched: !kernel.buffer<8xf32>, %x: !kernel.buffer<8xf32>) {
  %y = kernel.alloc : !kernel.buffer<8xf32>
  kernel.call @allreduce(%x, %y)
  func.return
}

// -----

// Both calls use one function, and the same part of the arena. A private callee is no entry point.
// CHECK: llvm.func internal @callee.call
// CHECK-NOT: @mw.callee
// CHECK-LABEL: @mw.lower_enter
// CHECK-SAME: abi.arena = #trace<extent 192>
// CHECK-COUNT-2: llvm.call @callee.call(%context
func.func @lower_enter() {
  %x = kernel.alloc : !kernel.buffer<8xf32>
  kernel.enter @callee(%x) ins 1
  kernel.enter @callee(%x) ins 1
  func.return
}
func.func private @callee(%x: !kernel.buffer<8xf32>) {
  %0 = kernel.alloc : !kernel.buffer<32xf32>
  func.return
}

// -----

dist.mesh @one [1]

// The table of buffers is allocated once, outside the loop.
// CHECK-LABEL: @mw.lower_enter_on_a_mesh
// CHECK-COUNT-2: llvm.alloca
// CHECK: llvm.br
// CHECK-NOT: llvm.alloca
// CHECK: %[[STAGE:.*]] = llvm.mlir.addressof @mw.stage
// CHECK: llvm.call @mw_enter(%context{{.*}}, %[[STAGE]],
func.func @lower_enter_on_a_mesh(%x: !kernel.buffer<3xf32>) attributes {dist.ranks = @one} {
  %one = arith.constant 1 : index
  scf.for %i = %one to %one step %one {
    kernel.enter @stage(%x) ins 1 on @one
  }
  func.return
}
func.func private @stage(%x: !kernel.buffer<3xf32>) attributes
    {dist.signature = (!dist.tensor<3xf32, @one, "R">) -> ()} {
  func.return
}

// -----

// The symbol is loaded before the loop. Some trips poll, and the counter cannot wrap around.
// CHECK: abi.failures = {{.*}}"the step of a loop must be positive"
// CHECK-LABEL: @mw.lower_checked_for
// CHECK: "llvm.sadd.sat.i64"
// CHECK: llvm.br
// CHECK: llvm.icmp "sgt"
// CHECK: llvm.call @mw_poll
// CHECK: llvm.icmp "sge"
// CHECK: "llvm.sadd.sat.i32"
func.func @lower_checked_for(%x: !kernel.buffer<[n]xf32>, %s: !kernel.buffer<i32>) {
  %step = kernel.read %s : i32
  scf.for %i = %step to %step step %step : i32 {
    kernel.require n - 1, "it is empty"
  }
  func.return
}

// -----

// CHECK-LABEL: @mw.lower_read
// CHECK: %[[BYTE:.*]] = llvm.load {{.*}} -> i8
// CHECK-NEXT: llvm.icmp "ne" %[[BYTE]]
func.func @lower_read(%x: !kernel.buffer<i1>) {
  %0 = kernel.read %x : i1
  func.return
}

// -----

// CHECK-LABEL: @mw.lower_write
// CHECK: %[[BYTE:.*]] = llvm.zext {{.*}} : i1 to i8
// CHECK-NEXT: llvm.store %[[BYTE]]
func.func @lower_write() -> !kernel.buffer<i1> {
  %true = arith.constant true
  %y = kernel.alloc : !kernel.buffer<i1>
  kernel.write %true, %y
  func.return %y : !kernel.buffer<i1>
}

// -----

// CHECK-LABEL: @mw.lower_division
// CHECK: llvm.mlir.constant(-128 : i8)
// CHECK: %[[SAFE:.*]] = llvm.select
// CHECK-NEXT: llvm.srem %{{.*}}, %[[SAFE]]
func.func @lower_division(%x: !kernel.buffer<i8>) {
  %0 = kernel.read %x : i8
  %1 = arith.remsi %0, %0 : i8
  func.return
}

// -----

// CHECK-LABEL: @mw.lower_rounded_division
// CHECK: %[[QUOTIENT:.*]] = llvm.udiv
// CHECK: %[[NEXT:.*]] = llvm.add %[[QUOTIENT]]
// CHECK-NEXT: llvm.select %{{.*}}, %[[NEXT]], %[[QUOTIENT]]
func.func @lower_rounded_division(%x: !kernel.buffer<i8>) {
  %0 = kernel.read %x : i8
  %1 = arith.ceildivui %0, %0 : i8
  func.return
}

// -----

// CHECK-LABEL: @mw.lower_shift
// CHECK: %[[AMOUNT:.*]] = llvm.call_intrinsic "llvm.umin.i8"
// CHECK-NEXT: llvm.shl %{{.*}}, %[[AMOUNT]]
// CHECK: llvm.select
func.func @lower_shift(%x: !kernel.buffer<i8>) {
  %0 = kernel.read %x : i8
  %1 = arith.shli %0, %0 : i8
  func.return
}

// -----

// CHECK-LABEL: @mw.lower_total_intrinsic
// CHECK: %[[NO_POISON:.*]] = llvm.mlir.constant(false)
// CHECK: "llvm.abs.i8"(%{{.*}}, %[[NO_POISON]])
func.func @lower_total_intrinsic(%x: !kernel.buffer<i8>) {
  %0 = kernel.read %x : i8
  %1 = math.absi %0 : i8
  func.return
}
