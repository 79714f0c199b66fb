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

// -----

// An offset without a stride
func.func @f(%m: memref<?xf32>, %offset: index) {
  // expected-error@below {{simd.load_each: expected an offset and a stride}}
  %0 = simd.load_each %m, %offset : vector<4xf32>
  func.return
}
