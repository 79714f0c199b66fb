// RUN: mw-opt "%s" -p kernel-check-bounds | filecheck "%s"
// RUN: mw-run "%s" --size k=3 | filecheck "%s" --check-prefix=INSIDE
// RUN: not mw-run "%s" --size k=4 2>&1 | filecheck "%s" --check-prefix=OUTSIDE

// INSIDE: [7]

// CHECK-LABEL: @pick(%x: memref<?xi64>, %y: memref<?xi64>, %length: index, %length_1: index, %at: index,
func.func private @pick(%x: memref<?xi64>, %y: memref<?xi64>, %at: index, %begin: index, %end: index) {
  // CHECK: arith.cmpi ule, %at, %length
  // CHECK: scf.if
  // CHECK-NEXT: memref.load %x[%at]
  // CHECK: } else {
  // CHECK-NEXT: kernel.fail "memref.load is out of bounds"
  // OUTSIDE: bounds.mlir:15:3: error: memref.load is out of bounds
  %0 = memref.load %x[%at] : memref<?xi64>
  // CHECK: arith.cmpi ule, %begin, %length_1
  // CHECK: kernel.fail "memref.store is out of bounds"
  memref.store %0, %y[%begin] : memref<?xi64>
  func.return
}

func.func @main() -> !kernel.buffer<1xi64> {
  %x = kernel.constant [1, 3, 5, 7] : !kernel.buffer<4xi64>
  %y = kernel.alloc : !kernel.buffer<1xi64>
  // CHECK: kernel.launch @pick(%x, %y) sizes [4, 1, k] items 1
  kernel.launch @pick(%x, %y) sizes [k] items 1 work 1
  func.return %y : !kernel.buffer<1xi64>
}
