// RUN: mw-opt "%s" -p lower-to-coll --split-input-file --verify-diagnostics

dist.mesh @m [2, 2]
func.func @trips_by_rank(%x: tensor<4xf32>) -> tensor<4xf32> {
  %rank = trace.iota axis1 : tensor<i64>
  %limit = trace.item %rank : i64
  %one = arith.constant 1 : i64
  // expected-error@below {{ranks along mesh axis 1 may disagree about this scf.for}}
  %0 = scf.for %i = %one to %limit step %one iter_args(%u = %x) -> (tensor<4xf32>) : i64 {
    %sum = coll.all_reduce sum %u over @m [1] : tensor<4xf32>
    scf.yield %sum : tensor<4xf32>
  }
  func.return %0 : tensor<4xf32>
}

// -----

dist.mesh @m [2, 2]
func.func private @steered_by_a_shard(%x: tensor<1x1xi1>) -> tensor<1x1xi1> {
  %rows = coll.all_reduce max %x over @m [0] : tensor<1x1xi1>
  %any = trace.reshape %rows : tensor<i1>
  %is_set = trace.item %any : i1
  // expected-error@below {{ranks along mesh axis 1 may disagree about this scf.if}}
  %0 = scf.if %is_set -> (tensor<1x1xi1>) {
    %all = coll.all_reduce min %x over @m [1] : tensor<1x1xi1>
    scf.yield %all : tensor<1x1xi1>
  } else {
    scf.yield %x : tensor<1x1xi1>
  }
  func.return %0 : tensor<1x1xi1>
}
!split = !dist.tensor<2x2xi1, @m, "S[0], S[1]">
func.func @caller(%x: !split) -> !split {
  %0 = dist.call_local @steered_by_a_shard(%x) : !split
  func.return %0 : !split
}

// -----

// The ranks agree after an all-reduce, and need not where no collective depends on it.
dist.mesh @m [2]
func.func @accepted(%x: tensor<i64>) -> tensor<i64> {
  %rank = trace.iota axis0 : tensor<i64>
  %local = trace.item %rank : i64
  %one = arith.constant 1 : i64
  %0 = scf.for %i = %one to %local step %one iter_args(%u = %x) -> (tensor<i64>) : i64 {
    %twice = trace.add %u, %u : tensor<i64>
    scf.yield %twice : tensor<i64>
  }
  %most = coll.all_reduce max %0 over @m [0] : tensor<i64>
  %limit = trace.item %most : i64
  %1 = scf.for %i = %one to %limit step %one iter_args(%u = %0) -> (tensor<i64>) : i64 {
    %sum = coll.all_reduce sum %u over @m [0] : tensor<i64>
    scf.yield %sum : tensor<i64>
  }
  func.return %1 : tensor<i64>
}
