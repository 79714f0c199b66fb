// RUN: REFUSALS

// An integer predicate on floats
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: simd.compare: 'slt' is not one of
func.func @f(%v: vector<4xf32>) {
  %0 = simd.compare slt %v, %v : vector<4xi1>
  func.return
}

// -----

// A conversion that drops lanes
// CHECK: invalid.mlir:{{[0-9]+}}:{{[0-9]+}}: error: simd.convert: expected one operand with as many lanes
func.func @f(%v: vector<4xf32>) {
  %0 = simd.convert fptosi %v : vector<2xi32>
  func.return
}
