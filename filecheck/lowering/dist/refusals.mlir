// RUN: mw-opt "%s" -p dist-propagate --split-input-file --verify-diagnostics

dist.mesh @m [2]
func.func @no_factors(%x: !dist.tensor<6xf32, @m, "S[0]">, %y: tensor<6xf32>) {
  // expected-error@below {{arith.addf has no factors, so dist-propagate cannot shard it}}
  %0 = arith.addf %y, %y : tensor<6xf32>
  func.return
}

// -----

dist.mesh @a [2]
dist.mesh @b [2] devices [2, 3]
func.func @branch_on_two_meshes(%flag: !dist.tensor<i1, @a, "R">, %x: !dist.tensor<6xf32, @b, "R">) {
  %0 = trace.item %flag : i1
  // expected-error@below {{scf.if must lie on one mesh}}
  scf.if %0 {
    %1 = trace.exp %x : tensor<6xf32>
  }
  func.return
}

// -----

dist.mesh @m [2]
func.func @recursive(%x: tensor<6xf32>) {
  // expected-error@below {{this call of @recursive is recursive}}
  func.call @recursive(%x) : (tensor<6xf32>) -> ()
  func.return
}
