// RUN: mw-opt "%s" -p dist-partition --split-input-file --verify-diagnostics

dist.mesh @m [2]
func.func @f(%x: !dist.tensor<6xf32, @m, "S[0]">) {
  // expected-error@below {{trace.reduce cannot give 'R' from 'S[0]' without communication; run dist-propagate first}}
  %0 = trace.reduce sum %x axes [0] : !dist.tensor<f32, @m, "R">
  func.return
}

// -----

dist.mesh @m [2]
func.func @f(%x: !dist.tensor<6xf32, @m, "S[0]">) {
  // expected-error@below {{trace.exp has a value without a placement; run dist-propagate first}}
  %0 = trace.exp %x : tensor<6xf32>
  func.return
}

// -----

dist.mesh @m [2]
func.func @f(%x: !dist.tensor<6xf32, @m, "S[0]">) {
  // expected-error@below {{dist-partition cannot handle dist.annotate; run dist-propagate first}}
  %0 = dist.annotate %x : !dist.tensor<6xf32, @m, "R">
  %1 = trace.exp %0 : !dist.tensor<6xf32, @m, "R">
  func.return
}

// -----

dist.mesh @m [2]
func.func @f(%x: !dist.tensor<f32, @m, "P[sum]">) {
  // expected-error@below {{trace.item needs a replicated tensor; run dist-propagate first}}
  %0 = trace.item %x : f32
  func.return
}
