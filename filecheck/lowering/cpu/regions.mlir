// RUN: mw-opt "%s" -p 'kernel-arrange-inputs{bits=256},kernel-split-reductions,kernel-tile{cores=2}' | filecheck "%s"
// RUN: mw-run "%s" --check | filecheck "%s" --check-prefix RUNS

// RUNS: check passed

// CHECK-LABEL: @main
func.func @main(%x: !kernel.buffer<514x1024xf32>, %p: !kernel.buffer<100x3xf32>, %q: !kernel.buffer<200x3xf32>)
    -> (!kernel.buffer<514x1024xf32>, !kernel.buffer<f32>, !kernel.buffer<100x200xf32>) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %three = arith.constant 3 : index
  %u = kernel.alloc : !kernel.buffer<514x1024xf32>
  %most = kernel.alloc : !kernel.buffer<f32>
  %far = kernel.alloc : !kernel.buffer<100x200xf32>
  %kept = kernel.alloc : !kernel.buffer<514x1024xf32>
  kernel.map batch [514, 1024] ins(%x[i0, i1]) outs(%u[i0, i1], %kept[i0, i1]) {
  ^bb0(%a: f32):
    kernel.yield %a, %a
  }
  // CHECK: scf.for
  scf.for %i = %zero to %three step %one {
    // A chain is tiled within a trip, except for the kernel that reads what the chain overwrites.
    // CHECK: kernel.map batch [514, 1024] ins(%u[i0, i1], %u[i0, {{.*}}]) outs(%t[i0, i1])
    // CHECK: kernel.tiles [8] ins(%t, %kept) outs(%u)
    // CHECK: kernel.alloc : !kernel.buffer<64x1024xf32>
    %t = kernel.alloc : !kernel.buffer<514x1024xf32>
    %v = kernel.alloc : !kernel.buffer<512x1024xf32>
    kernel.map batch [514, 1024] ins(%u[i0, i1], %u[i0, 1023 - i1]) outs(%t[i0, i1]) {
    ^bb0(%a: f32, %b: f32):
      %r = arith.subf %a, %b : f32
      kernel.yield %r
    }
    kernel.map batch [512, 1024] ins(%t[i0, i1], %t[i0 + 2, i1]) outs(%v[i0, i1]) {
    ^bb0(%a: f32, %b: f32):
      %r = arith.addf %a, %b : f32
      kernel.yield %r
    }
    kernel.map batch [512, 1024] ins(%v[i0, i1], %kept[i0, i1]) outs(%u[i0 + 1, i1]) {
    ^bb0(%a: f32, %b: f32):
      %r = arith.addf %a, %b : f32
      kernel.yield %r
    }
    // What the next trip reads stays whole.
    // CHECK: kernel.map batch [514, 1024] ins(%u[i0, i1]) outs(%kept[i0, i1])
    kernel.map batch [514, 1024] ins(%u[i0, i1]) outs(%kept[i0, i1]) {
    ^bb0(%a: f32):
      %r = math.absf %a : f32
      kernel.yield %r
    }
    %later = arith.cmpi ne, %i, %zero : index
    // CHECK: scf.if
    scf.if %later {
      // A long reduction is split.
      // CHECK: kernel.tiles [17] ins(%kept)
      kernel.map core [514, 1024] ins(%kept[i0, i1]) outs(%most[]) {
      ^bb0(%a: f32):
        %r = kernel.reduce max %a : f32
        kernel.yield %r
      }
    // CHECK: else
    } else {
      // A small input is transposed.
      // CHECK: kernel.map batch [3, 200] ins(%q[i1, i0])
      kernel.map batch [100, 200] core [3] ins(%p[i0, i2], %q[i1, i2]) outs(%far[i0, i1]) {
      ^bb0(%a: f32, %b: f32):
        %d = arith.subf %a, %b : f32
        %r = kernel.reduce max %d : f32
        kernel.yield %r
      }
    }
  }
  func.return %u, %most, %far : !kernel.buffer<514x1024xf32>, !kernel.buffer<f32>, !kernel.buffer<100x200xf32>
}
