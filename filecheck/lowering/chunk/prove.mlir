// RUN: mw-opt "%s" -p chunk-prove --split-input-file --verify-diagnostics | filecheck "%s"
// RUN: not mw-opt "%s" -p chunk-prove --split-input-file 2>&1 | filecheck "%s" --check-prefix=NOTE

// CHECK: chunk.program @p allgather
chunk.program @p allgather f32 {
  chunk.rank 0 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [1]
      chunk.wait [1]
      chunk.sync
      chunk.put i[0] -> o[0] on 1
      chunk.copy i[0] -> o[0]
      chunk.sync
      chunk.signal [1]
      chunk.wait [1]
    }
  }
  chunk.rank 1 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [0]
      chunk.wait [0]
      chunk.sync
      chunk.put i[0] -> o[1] on 0
      chunk.copy i[0] -> o[1]
      chunk.sync
      chunk.signal [0]
      chunk.wait [0]
    }
  }
}

// -----

// NOTE: block 0 of rank 0, op 0 (wait [1]) waits for link 0 from rank 1 to rank 0
// NOTE-NEXT: block 0 of rank 1, op 0 (wait [0]) waits for link 0 from rank 0 to rank 1
chunk.program @p allgather f32 {
  chunk.rank 0 input [4] output [4, 4] {
    chunk.block {
      // expected-error@below {{deadlock: each of these needs the next, and the last the first:}}
      chunk.wait [1]
      chunk.signal [1]
    }
  }
  chunk.rank 1 input [4] output [4, 4] {
    chunk.block {
      chunk.wait [0]
      chunk.signal [0]
    }
  }
}

// -----

chunk.program @p allgather f32 {
  chunk.rank 0 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [1]
      chunk.wait [1]
      // expected-error@below {{edge: block 0 of rank 0, op 2 (put i[0] -> o[0] on 1) may touch o[0] of rank 1 before that rank is known to have started}}
      chunk.put i[0] -> o[0] on 1
      chunk.copy i[0] -> o[0]
      chunk.sync
      chunk.signal [1]
      chunk.wait [1]
    }
  }
  chunk.rank 1 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [0]
      chunk.wait [0]
      chunk.sync
      chunk.put i[0] -> o[1] on 0
      chunk.copy i[0] -> o[1]
      chunk.sync
      chunk.signal [0]
      chunk.wait [0]
    }
  }
}

// -----

chunk.program @p allgather f32 {
  chunk.rank 0 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [1]
      chunk.wait [1]
      chunk.sync
      // expected-error@below {{edge: block 0 of rank 0, op 3 (put i[0] -> o[0] on 1) may touch o[0] of rank 1 after that rank has finished}}
      chunk.put i[0] -> o[0] on 1
      chunk.copy i[0] -> o[0]
      chunk.signal [1]
      chunk.wait [1]
    }
  }
  chunk.rank 1 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [0]
      chunk.wait [0]
      chunk.sync
      chunk.put i[0] -> o[1] on 0
      chunk.copy i[0] -> o[1]
      chunk.sync
      chunk.signal [0]
      chunk.wait [0]
    }
  }
}

// -----

// NOTE: block 0 of rank 1, op 3 (put i[0] -> o[1] on 0) writes it
// NOTE-NEXT: block 0 of rank 0, op 5 (copy i[0] -> o[1]) writes it
chunk.program @p allgather f32 {
  chunk.rank 0 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [1]
      chunk.wait [1]
      chunk.sync
      chunk.put i[0] -> o[0] on 1
      chunk.copy i[0] -> o[0]
      // expected-error@below {{race: on o[1] of rank 0, nothing orders these:}}
      chunk.copy i[0] -> o[1]
      chunk.sync
      chunk.signal [1]
      chunk.wait [1]
    }
  }
  chunk.rank 1 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [0]
      chunk.wait [0]
      chunk.sync
      chunk.put i[0] -> o[1] on 0
      chunk.copy i[0] -> o[1]
      chunk.sync
      chunk.signal [0]
      chunk.wait [0]
    }
  }
}

// -----

chunk.program @p allgather f32 {
  chunk.rank 0 input [4] output [4, 4] scratch [4] {
    chunk.block {
      // expected-error@below {{uninit: block 0 of rank 0, op 0 (copy s[0] -> o[0]) reads s[0] of rank 0, which is not written}}
      chunk.copy s[0] -> o[0]
      chunk.signal [1]
      chunk.wait [1]
      chunk.sync
      chunk.put i[0] -> o[0] on 1
      chunk.copy i[0] -> o[0]
      chunk.sync
      chunk.signal [1]
      chunk.wait [1]
    }
  }
  chunk.rank 1 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [0]
      chunk.wait [0]
      chunk.sync
      chunk.put i[0] -> o[1] on 0
      chunk.copy i[0] -> o[1]
      chunk.sync
      chunk.signal [0]
      chunk.wait [0]
    }
  }
}

// -----

chunk.program @p allgather f32 {
  // expected-error@below {{wrong: o[0] of rank 0 ends with nothing, not i[0] of rank 0}}
  chunk.rank 0 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [1]
      chunk.wait [1]
      chunk.sync
      chunk.put i[0] -> o[0] on 1
      chunk.sync
      chunk.signal [1]
      chunk.wait [1]
    }
  }
  chunk.rank 1 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [0]
      chunk.wait [0]
      chunk.sync
      chunk.put i[0] -> o[1] on 0
      chunk.copy i[0] -> o[1]
      chunk.sync
      chunk.signal [0]
      chunk.wait [0]
    }
  }
}

// -----

chunk.program @p allgather f32 {
  chunk.rank 0 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [1]
      chunk.wait [1]
      chunk.sync
      chunk.put i[0] -> o[0] on 1
      chunk.copy i[0] -> o[0]
      chunk.sync
      chunk.signal [1]
      chunk.wait [1]
      // expected-error@below {{unbalanced: link 0 from rank 0 to rank 1 is counted up 3 times and awaited 2 times}}
      chunk.signal [1]
    }
  }
  chunk.rank 1 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [0]
      chunk.wait [0]
      chunk.sync
      chunk.put i[0] -> o[1] on 0
      chunk.copy i[0] -> o[1]
      chunk.sync
      chunk.signal [0]
      chunk.wait [0]
    }
  }
}

// -----

chunk.program @p allgather f32 {
  chunk.rank 0 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [1]
      chunk.wait [1]
      chunk.sync
      chunk.put i[0] -> o[0] on 1
      chunk.copy i[0] -> o[0]
      chunk.sync
      chunk.signal [1]
      chunk.wait [1]
    }
    chunk.block {
      chunk.signal [1]
    }
  }
  chunk.rank 1 input [4] output [4, 4] {
    chunk.block {
      chunk.signal [0]
      chunk.wait [0]
      chunk.sync
      // expected-error@below {{edge: block 0 of rank 1, op 3 (put i[0] -> o[1] on 0) may touch o[1] of rank 0 before}}
      chunk.put i[0] -> o[1] on 0
      chunk.copy i[0] -> o[1]
      chunk.sync
      chunk.signal [0]
      chunk.wait [0]
    }
  }
}
