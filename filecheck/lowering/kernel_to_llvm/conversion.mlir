// RUN: mw-opt "%s" -p 'convert-coll-to-kernel,kernel-vectorize{bits=128},convert-kernel-to-llvm' | filecheck "%s"
// RUN: not mw-opt "%s" -p convert-coll-to-kernel,convert-kernel-to-llvm 2>&1 | filecheck "%s" --check-prefix EARLY

// CHECK: builtin.module attributes {abi.symbols = ["n"]
// CHECK: llvm.func internal @map.body
// CHECK: llvm.load {{.*}} {alignment = 4 : i64} : !llvm.ptr -> vector<4xf32>
// CHECK: "llvm.masked.load.v4f32.p0"
// CHECK: llvm.func internal @map.launch
// CHECK: llvm.call @mw_parallel
// CHECK: llvm.func @mw.main(%{{.*}}: !llvm.ptr) -> i32
// CHECK-SAME: dist.signature = (!trace.tensor<[n]xf32>) -> !trace.tensor<[n]xf32>
// CHECK-SAME: abi.arena = #trace<extent 64*ceildiv(4*n, 64)>
// CHECK: llvm.call @map.launch
// CHECK-NOT: func.func

// EARLY: conversion.mlir:18:3: error: convert-kernel-to-llvm cannot handle kernel.map; run kernel-vectorize first
func.func @main(%x: !trace.tensor<[n]xf32>) -> !trace.tensor<[n]xf32> {
  %0 = trace.sqrt %x : !trace.tensor<[n]xf32>
  %1 = trace.sqrt %0 : !trace.tensor<[n]xf32>
  func.return %1 : !trace.tensor<[n]xf32>
}
