// RUN: REFUSALS -p convert-kernel-to-llvm

func.func @no_pattern_in_a_task(%x: f32) {
  // expected-error@below {{math.rsqrt cannot be lowered to the llvm dialect}}
  %0 = math.rsqrt %x : f32
  func.return
}

// -----

func.func @memref_of_two_dimensions(%m: memref<2x2xf32>, %i: index) {
  // expected-error@below {{only memrefs of one dimension can be lowered}}
  %0 = memref.load %m[%i, %i] : memref<2x2xf32>
  func.return
}

// -----

func.func @kernel_left_in_a_branch(%x: !kernel.buffer<4xf32>) {
  %true = arith.constant true
  scf.if %true {
    %y = kernel.alloc : !kernel.buffer<4xf32>
    // expected-error@below {{cannot handle kernel.scan; run kernel-ordered-to-loops first}}
    kernel.scan sum core [4] ins(%x[i0]) outs(%y[i0])
  }
  func.return
}

// -----

func.func @buffer_outlives_its_trip(%x: !kernel.buffer<4xf32>) {
  %one = arith.constant 1 : index
  %0 = scf.for %i = %one to %one step %one iter_args(%old = %x) -> (!kernel.buffer<4xf32>) {
    %new = kernel.alloc : !kernel.buffer<4xf32>
    // expected-error@below {{a buffer cannot leave the region that allocates it}}
    scf.yield %new : !kernel.buffer<4xf32>
  }
  func.return
}

// -----

func.func @select_of_buffers(%x: !kernel.buffer<4xf32>, %y: !kernel.buffer<4xf32>) {
  %true = arith.constant true
  // expected-error@below {{cannot handle arith.select}}
  %0 = arith.select %true, %x, %y : !kernel.buffer<4xf32>
  func.return
}

// -----

func.func @recursion(%x: !kernel.buffer<4xf32>) {
  // expected-error@below {{@recursion is recursive}}
  kernel.enter @recursion(%x) ins 1
  func.return
}
