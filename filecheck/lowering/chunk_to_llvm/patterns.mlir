// RUN: mw-opt "%s" --split-input-file -p convert-chunk-to-llvm | filecheck "%s"

dist.mesh @m [1]

// CHECK-LABEL: @LaunchToCall
// CHECK: scf.if
// CHECK-NEXT: kernel.call @lower_move.m.0(%x, %y)
func.func @LaunchToCall(%x: !kernel.buffer<4xf32>) {
  %y = kernel.alloc : !kernel.buffer<4xf32>
  %true = arith.constant true
  scf.if %true {
    chunk.launch @lower_move(%x, %y) over @m [0]
  }
  func.return
}

// lower_local_sync leaves nothing of the sync.
// CHECK-LABEL: llvm.func internal @lower_move
// CHECK: "llvm.memmove.p0.p0.i64"
// CHECK-NEXT: llvm.return
chunk.program @lower_move allgather f32 {
  chunk.rank 0 input [4] output [4] {
    chunk.block {
      chunk.copy i[0] -> o[0]
      chunk.sync
    }
  }
}

// -----

dist.mesh @m [2]

func.func @main(%x: !kernel.buffer<4xf32>) {
  %y = kernel.alloc : !kernel.buffer<4xf32>
  chunk.launch @lower_signal_lower_wait(%x, %y) over @m [0]
  func.return
}

// Each rank has a branch. A wait that is cancelled leaves through its status.
// CHECK-LABEL: llvm.func internal @lower_signal_lower_wait
// CHECK: llvm.call @mw_signal
// CHECK-NEXT: %[[STATUS:.*]] = llvm.call @mw_wait
// CHECK: llvm.cond_br {{.*}}(%[[STATUS]] : i32)
// CHECK: llvm.call @mw_wait
// CHECK: llvm.call @mw_peer_buffer
// CHECK: llvm.call @mw_signal
chunk.program @lower_signal_lower_wait broadcast f32 root 0 {
  chunk.rank 0 input [4] output [4] {
    chunk.block {
      chunk.signal [1]
      chunk.wait [1]
      chunk.sync
      chunk.copy i[0] -> o[0]
    }
  }
  chunk.rank 1 input [4] output [4] {
    chunk.block {
      chunk.wait [0]
      chunk.sync
      chunk.get i[0] on 0 -> o[0]
      chunk.sync
      chunk.signal [0]
    }
  }
}

// -----

dist.mesh @m [2]
chunk.hosts [0, 1]

func.func @main(%x: !kernel.buffer<4xf32>) {
  %y = kernel.alloc : !kernel.buffer<4xf32>
  chunk.launch @lower_post(%x, %y) over @m [0]
  func.return
}

// Both ends start the message, and complete it before they return.
// CHECK-LABEL: llvm.func internal @lower_post
// CHECK: llvm.call @mw_mpi_send
// CHECK: llvm.call @mw_mpi_complete
// CHECK: llvm.call @mw_mpi_receive
// CHECK: llvm.call @mw_mpi_complete
chunk.program @lower_post broadcast f32 root 0 nodes [0, 1] attributes {carried} {
  chunk.rank 0 input [4] output [4] {
    chunk.block {
      chunk.wait [port 1]
      chunk.sync
      chunk.post i[0] -> o[0] on 1 via [port 1] then flush
      chunk.copy i[0] -> o[0]
    }
  }
  chunk.rank 1 input [4] output [4] {
    chunk.block {
      chunk.signal [port 0]
      chunk.wait [port 0]
    }
  }
}
