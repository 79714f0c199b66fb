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
