// RUN: ROUNDTRIP

func.func @f(%m: memref<?xf32>, %v: vector<4xf32>, %lane: i64, %offset: index) {
  %mask = simd.compare olt %v, %v : vector<4xi1>
  // CHECK: %mask = simd.compare olt %v, %v : vector<4xi1>
  %chosen = simd.select %mask, %v, %v : vector<4xf32>
  // CHECK: %chosen = simd.select %mask, %v, %v : vector<4xf32>
  %offsets = simd.convert fptosi %v : vector<4xi64>
  // CHECK: %offsets = simd.convert fptosi %v : vector<4xi64>
  %read = simd.gather %m, %offsets, %mask, %v : vector<4xf32>
  // CHECK: %read = simd.gather %m, %offsets, %mask, %v : vector<4xf32>
  simd.scatter %m, %offsets, %mask, %read
  // CHECK: simd.scatter %m, %offsets, %mask, %read
  %spaced = simd.load_each %m, %offset, %offset : vector<4xf32>
  // CHECK: %spaced = simd.load_each %m, %offset, %offset : vector<4xf32>
  simd.store_each %m, %offsets, %spaced
  // CHECK: simd.store_each %m, %offsets, %spaced
  simd.prefetch %m, %offset
  // CHECK: simd.prefetch %m, %offset
  %one = simd.lane %v, %lane : f32
  // CHECK: %one = simd.lane %v, %lane : f32
  %rest = simd.fmod %v, %v : vector<4xf32>
  // CHECK: %rest = simd.fmod %v, %v : vector<4xf32>
  %length = simd.hypot %v, %v : vector<4xf32>
  // CHECK: %length = simd.hypot %v, %v : vector<4xf32>
  %next = simd.nextafter %v, %v : vector<4xf32>
  // CHECK: %next = simd.nextafter %v, %v : vector<4xf32>
  %common = simd.gcd %offsets, %offsets : vector<4xi64>
  // CHECK: %common = simd.gcd %offsets, %offsets : vector<4xi64>
  func.return
}
