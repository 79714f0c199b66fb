// RUN: REFUSALS

// An integer predicate on floats
func.func @f(%v: vector<4xf32>) {
  // expected-error@below {{simd.compare: 'slt' is not one of}}
  %0 = simd.compare slt %v, %v : vector<4xi1>
  func.return
}

// -----

// A conversion that drops lanes
func.func @f(%v: vector<4xf32>) {
  // expected-error@below {{simd.convert: expected one operand with as many lanes}}
  %0 = simd.convert fptosi %v : vector<2xi32>
  func.return
}
