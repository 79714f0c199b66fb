// RUN: REFUSALS

// An access out of bounds
func.func @f(%x: !kernel.buffer<4x6xf32>) {
  %y = kernel.alloc : !kernel.buffer<4x6xf32>
  // expected-error@below {{kernel.map: index i1 + 1 leaves a dimension of 6 elements}}
  kernel.map batch [4, 6] ins(%x[i0, i1 + 1]) outs(%y[i0, i1]) {
  ^bb0(%a: f32):
    kernel.yield %a
  }
  func.return
}

// -----

// An index that is not linear
func.func @f(%x: !kernel.buffer<4x6xf32>) {
  %y = kernel.alloc : !kernel.buffer<4x6xf32>
  // expected-error@below {{kernel.map: index i0*i1 is not linear in the loops}}
  kernel.map batch [2, 2] ins(%x[0, i0*i1]) outs(%y[i0, i1]) {
  ^bb0(%a: f32):
    kernel.yield %a
  }
  func.return
}

// -----

// An undeclared loop
func.func @f(%x: !kernel.buffer<4x6xf32>) {
  %y = kernel.alloc : !kernel.buffer<4x6xf32>
  // expected-error@below {{kernel.map: index i2 names loop i2, but there are 2 loops}}
  kernel.map batch [4, 6] ins(%x[i0, i2]) outs(%y[i0, i1]) {
  ^bb0(%a: f32):
    kernel.yield %a
  }
  func.return
}

// -----

// Iterations that write one element
func.func @f(%x: !kernel.buffer<4x6xf32>) {
  %y = kernel.alloc : !kernel.buffer<4x6xf32>
  // expected-error@below {{kernel.map: output index [i0, 0] ignores loop i1}}
  kernel.map batch [4, 6] ins(%x[i0, i1]) outs(%y[i0, 0]) {
  ^bb0(%a: f32):
    kernel.yield %a
  }
  func.return
}

// -----

// A row's output that is not reduced
func.func @f(%x: !kernel.buffer<4x6xf32>) {
  %y = kernel.alloc : !kernel.buffer<4x6xf32>
  // expected-error@below {{kernel.map: output index [i0, 0] must use every core loop}}
  kernel.map batch [4] core [6] ins(%x[i0, i1]) outs(%y[i0, 0]) {
  ^bb0(%a: f32):
    kernel.yield %a
  }
  func.return
}

// -----

// An update in place that reads elsewhere
func.func @f(%x: !kernel.buffer<4x6xf32>) {
  %y = kernel.alloc : !kernel.buffer<4x6xf32>
  // expected-error@below {{kernel.map: a buffer updated in place must be read where written}}
  kernel.map batch [4, 6] ins(%y[i0, 5 - i1]) outs(%y[i0, i1]) {
  ^bb0(%a: f32):
    kernel.yield %a
  }
  func.return
}

// -----

// A write to an argument
func.func @f(%x: !kernel.buffer<4x6xf32>) {
  %y = kernel.alloc : !kernel.buffer<4x6xf32>
  // expected-error@below {{kernel.map: arguments and constants are read-only}}
  kernel.map batch [4, 6] ins(%y[i0, i1]) outs(%x[i0, i1]) {
  ^bb0(%a: f32):
    kernel.yield %a
  }
  func.return
}

// -----

// A body of the wrong type
func.func @f(%x: !kernel.buffer<4x6xf32>) {
  %y = kernel.alloc : !kernel.buffer<4x6xf32>
  // expected-error@below {{kernel.map: the body's arguments must have types [f32]}}
  kernel.map batch [4, 6] ins(%x[i0, i1]) outs(%y[i0, i1]) {
  ^bb0(%a: f64):
    kernel.yield %a
  }
  func.return
}

// -----

// A reduction without a core
func.func @f(%x: !kernel.buffer<4x6xf32>) {
  %y = kernel.alloc : !kernel.buffer<4x6xf32>
  kernel.map batch [4, 6] ins(%x[i0, i1]) outs(%y[i0, i1]) {
  ^bb0(%a: f32):
    // expected-error@below {{kernel.reduce: the kernel has no core loops}}
    %s = kernel.reduce sum %a : f32
    kernel.yield %s
  }
  func.return
}

// -----

// A view larger than its buffer
func.func @f(%x: !kernel.buffer<4x6xf32>) {
  // expected-error@below {{kernel.view: a view of 25xf32 does not fit in 4x6xf32}}
  %v = kernel.view %x : !kernel.buffer<25xf32>
  func.return
}

// -----

// A matrix that BLAS cannot read
func.func @f(%x: !kernel.buffer<4x6xf32>) {
  %y = kernel.alloc : !kernel.buffer<4x6xf32>
  // expected-error@below {{kernel.matmul: index [i0, 2*i2] must use its two core loops only, one with stride 1}}
  kernel.matmul core [4, 6, 3] ins(%x[i0, 2*i2], %x[i2, i1]) outs(%y[i0, i1])
  func.return
}

// -----

// A scan onto its own input
func.func @f() {
  %y = kernel.alloc : !kernel.buffer<4xf32>
  // expected-error@below {{kernel.scan: the output cannot be an input too}}
  kernel.scan sum batch [] core [4] ins(%y[i0]) outs(%y[i0])
  func.return
}

// -----

// A tile that writes to one of its ins
func.func @f() {
  %y = kernel.alloc : !kernel.buffer<4xf32>
  kernel.tiles [4] ins(%y) outs() {
  ^bb0(%a: !kernel.buffer<4xf32>):
    // expected-error@below {{kernel.map: arguments and constants are read-only}}
    kernel.map ins(%a[tile0]) outs(%a[tile0]) {
    ^bb0(%e: f32):
      kernel.yield %e
    }
  }
  func.return
}

// -----

// Scratch whose size depends on the tile
func.func @f() {
  // expected-error@below {{kernel.tiles: the grid and the buffers' shapes cannot depend on the tile}}
  kernel.tiles [4] ins() outs() {
    %s = kernel.alloc : !kernel.buffer<[tile0]xf32>
  }
  func.return
}

// -----

// Core dimensions that do not come last
func.func private @core(memref<?xf32>, memref<?xf32>, index) -> i64
func.func @f(%x: !kernel.buffer<4x4xf32>) {
  %y = kernel.alloc : !kernel.buffer<4xf32>
  // expected-error@below {{kernel.apply: operand 0 needs an entry per dimension, ':' for the last 1}}
  kernel.apply @core as "(n)->()" batch [4] ins(%x[:, i0]) outs(%y[i0])
  func.return
}

// -----

// A write to a carried buffer that may be an argument
func.func @f(%x: !kernel.buffer<f32>) {
  %one = arith.constant 1 : index
  %half = arith.constant 0.5 : f32
  %y = kernel.alloc : !kernel.buffer<f32>
  %0 = scf.for %i = %one to %one step %one iter_args(%a = %y) -> (!kernel.buffer<f32>) {
    // expected-error@below {{kernel.write: arguments and constants are read-only}}
    kernel.write %half, %a
    scf.yield %x : !kernel.buffer<f32>
  }
  func.return
}

// -----

// A call with a result of another shape
func.func private @g() -> !kernel.buffer<8xf32> {
  %y = kernel.alloc : !kernel.buffer<8xf32>
  func.return %y : !kernel.buffer<8xf32>
}
func.func @f() {
  %y = kernel.alloc : !kernel.buffer<4xf32>
  // expected-error@below {{kernel.enter: expected ins [] and outs [!kernel.buffer<8xf32>]}}
  kernel.enter @g(%y) ins 0
  func.return
}

// -----

// A call whose result is its argument too
func.func private @g(%x: !kernel.buffer<8xf32>) -> !kernel.buffer<8xf32> {
  %y = kernel.alloc : !kernel.buffer<8xf32>
  func.return %y : !kernel.buffer<8xf32>
}
func.func @f() {
  %y = kernel.alloc : !kernel.buffer<8xf32>
  // expected-error@below {{kernel.enter: a buffer that is written can be passed only once}}
  kernel.enter @g(%y, %y) ins 1
  func.return
}

// -----

// A branch in a tile
func.func @f() {
  // expected-error@below {{kernel.tiles: a tile cannot hold a loop or a branch}}
  kernel.tiles [2] ins() outs() {
    %true = arith.constant true
    scf.if %true {
    }
  }
  func.return
}
