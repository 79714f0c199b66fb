// RUN: REFUSALS

// Too few entries
dist.mesh @m [2, 4]
func.func @f(%x: tensor<8xf32>) {
  // expected-error@below {{dist.annotate: placement 'S[0]' needs one entry per axis of the mesh (2, 4): 2, not 1}}
  %0 = dist.annotate %x : !dist.tensor<8xf32, @m, "S[0]">
  func.return
}

// -----

// A dimension out of range
dist.mesh @m [2, 4]
func.func @f(%x: tensor<8xf32>) {
  // expected-error@below {{dist.annotate: placement 'S[1], R' splits dimension 1 of a 1-dimensional tensor}}
  %0 = dist.annotate %x : !dist.tensor<8xf32, @m, "S[1], R">
  func.return
}

// -----

// An unknown letter
dist.mesh @m [2, 4]
func.func @f(%x: tensor<8xf32>) {
  // expected-error@below {{'X' in placement 'X, R' is not R, S[dimension]}}
  %0 = dist.annotate %x : !dist.tensor<8xf32, @m, "X, R">
  func.return
}

// -----

// Two kinds of partial
dist.mesh @m [2, 4]
func.func @f(%x: tensor<8xf32>) {
  // expected-error@below {{placement 'P[sum], P[max]' mixes reductions}}
  %0 = dist.annotate %x : !dist.tensor<8xf32, @m, "P[sum], P[max]">
  func.return
}

// -----

// An undeclared mesh
dist.mesh @m [2, 4]
func.func @f(%x: tensor<8xf32>) {
  // expected-error@below {{dist.annotate: @other is not a mesh of this module}}
  %0 = dist.annotate %x : !dist.tensor<8xf32, @other, "R">
  func.return
}

// -----

// A changed global shape
dist.mesh @m [2, 4]
func.func @f(%x: tensor<8xf32>) {
  // expected-error@below {{dist.annotate: the operand is 8xf32, so the result cannot be 4xf32}}
  %0 = dist.annotate %x : !dist.tensor<4xf32, @m, "S[0], R">
  func.return
}

// -----

// An empty mesh
dist.mesh @m [2, 4]
// expected-error@below {{dist.mesh: a mesh needs one or more axes of size 1 or more}}
dist.mesh @none [0]

// -----

// Operands on different meshes
dist.mesh @m [2, 4]
dist.mesh @n [2]
func.func @f(%x: !dist.tensor<8xf32, @m, "R, R">, %y: !dist.tensor<8xf32, mesh[1], "R">) {
  // expected-error@below {{trace.add: operands lie on different meshes, @m and @n; redistribute one of them}}
  %0 = trace.add %x, %y : tensor<8xf32>
  func.return
}

// -----

// A position past the last mesh
dist.mesh @m [2]
// expected-error@below {{func.func: mesh[1] is not a mesh of this module; use @m or mesh[0], or declare it}}
func.func @f(%x: !dist.tensor<8xf32, mesh[1], "R">) {
  func.return
}

// -----

// Duplicate device ids
// expected-error@below {{dist.mesh: duplicate device id 3; each may appear only once in a mesh}}
dist.mesh @m [3] devices [3, 1, 3]

// -----

// Too few device ids
// expected-error@below {{dist.mesh: a mesh of shape (2, 2) needs 4 device ids, not 2}}
dist.mesh @m [2, 2] devices [0, 1]

// -----

// Collectives of two meshes in one function
dist.mesh @m [2]
dist.mesh @n [3]
// expected-error@below {{func.func: a per-rank function on the meshes ['m', 'n'] needs dist.ranks}}
func.func @f(%x: tensor<8xf32>) {
  %0 = coll.all_reduce sum %x over @m [0] : tensor<8xf32>
  %1 = coll.all_reduce sum %x over @n [0] : tensor<8xf32>
  func.return
}

// -----

// A shard of what is no replica
dist.mesh @m [2]
func.func @f(%x: !dist.tensor<8x8xf32, @m, "S[1]">) {
  // expected-error@below {{dist.redistribute_replica_to_shard: the operand must be 'R', not 'S[1]'; use dist.redistribute}}
  %0 = dist.redistribute_replica_to_shard %x over @m [0] split 0 : !dist.tensor<8x8xf32, @m, "S[0]">
  func.return
}

// -----

// A plain piece of the wrong size
dist.mesh @m [2]
func.func @f(%x: tensor<8xf32>) {
  // expected-error@below {{dist.redistribute_replica_to_shard: a piece of 8xf32 is 4xf32, not 8xf32}}
  %0 = dist.redistribute_replica_to_shard %x over @m [0] split 0 : tensor<8xf32>
  func.return
}

// -----

// A result that the kernel does not give
kernel.func @k ins(%x: !kernel.buffer<[n]xf32>) outs(%y: !kernel.buffer<[n]xf32>) {
}
func.func @f(%x: tensor<8xf32>) {
  // expected-error@below {{dist.call: the kernel takes [8xf32, 8xf32], not [8xf32, 4xf32]}}
  %0 = dist.call @k(%x) : tensor<4xf32>
  func.return
}

// -----

// A missing integer
kernel.func @k ins() outs(%y: !kernel.buffer<4xf32>) sizes [k] {
}
func.func @f() {
  // expected-error@below {{dist.call: expected sizes for [k]}}
  %0 = dist.call @k() : tensor<4xf32>
  func.return
}

// -----

// A kernel that writes to its input
kernel.func @k ins(%x: !kernel.buffer<4xf32>) outs(%y: !kernel.buffer<4xf32>) {
  // expected-error@below {{kernel.map: arguments and constants are read-only}}
  kernel.map batch [4] ins(%y[i0]) outs(%x[i0]) {
  ^bb0(%a: f32):
    kernel.yield %a
  }
}

// -----

// A per-shard function written for the whole
dist.mesh @m [2]
func.func private @g(%x: tensor<8xf32>) -> tensor<8xf32> {
  func.return %x : tensor<8xf32>
}
func.func @f(%x: !dist.tensor<8xf32, @m, "S[0]">) {
  // expected-error@below {{dist.call_local: @g must take [4xf32] and give [4xf32]}}
  %0 = dist.call_local @g(%x) : !dist.tensor<8xf32, @m, "S[0]">
  func.return
}

// -----

// A signature that does not fit the shards
dist.mesh @m [2, 4]
// expected-error@below {{func.func: argument 0 is 8xf32, but a shard of}}
func.func @f(%x: tensor<8xf32>) attributes {dist.signature = (!dist.tensor<8xf32, @m, "S[0], R">) -> ()} {
  func.return
}

// -----

dist.mesh @mesh [2]
// expected-error@below {{func.func: on a mesh, an argument of abi.in_place must state its placement}}
func.func @open_argument(%x: tensor<4xf32>) -> tensor<4xf32> attributes {abi.in_place = #trace<numbers [0]>} {
  func.return %x : tensor<4xf32>
}

// -----

// A mesh of an inner module
builtin.module {
  builtin.module {
    dist.mesh @m [2]
    // expected-error@below {{@m is not a mesh of this module}}
    func.func @f(%x: !dist.tensor<4xf32, @m, "R">) {
      func.return
    }
  }
}

// -----

// A range of sizes that ends before it starts
// expected-error@below {{func.func: dist.typical gives symbols their sizes or ranges, as in}}
func.func @f(%x: !trace.tensor<[n]xf32>) attributes {dist.typical = {n = [64, 8]}} {
  func.return
}
