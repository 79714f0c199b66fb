// RUN: mw-opt "%s" --split-input-file -p convert-kernel-to-llvm | filecheck "%s"

// The patterns for task functions. Each function is named after the one that it tests.

// CHECK-LABEL: @lower_instruction.core(%context: !llvm.ptr,
// CHECK-NEXT: %[[SUM:.*]] = llvm.fadd {{.*}}fastmath<contract>} : f32
// CHECK-NEXT: llvm.return %[[SUM]]
func.func @lower_instruction(%x: f32) -> f32 {
  %0 = arith.addf %x, %x fastmath<contract> : f32
  func.return %0 : f32
}

// -----

// CHECK-LABEL: @lower_intrinsic
// CHECK-NEXT: "llvm.sqrt.v4f64"
func.func @lower_intrinsic(%x: vector<4xf64>) {
  %0 = math.sqrt %x : vector<4xf64>
  func.return
}

// -----

// CHECK-LABEL: @lower_library_call
// CHECK: %[[LANE:.*]] = simd.lane
// CHECK-NEXT: %[[SINE:.*]] = llvm.call @sinf(%[[LANE]])
// CHECK-NEXT: llvm.insertelement %[[SINE]]
// CHECK: llvm.zext {{.*}} : i32 to i64
// CHECK: %[[DIVISOR:.*]] = llvm.call @mw_gcd
// CHECK-NEXT: llvm.trunc %[[DIVISOR]] : i64 to i32
func.func @lower_library_call(%x: vector<4xf32>, %n: i32) {
  %0 = math.sin %x : vector<4xf32>
  %1 = simd.gcd %n, %n : i32
  func.return
}

// -----

// CHECK-LABEL: @lower_cast
// CHECK-NEXT: llvm.fpext {{.*}} : f32 to f64
// CHECK-NEXT: simd.convert fptosi {{.*}} : i32
func.func @lower_cast(%x: f32) {
  %0 = arith.extf %x : f32 to f64
  %1 = arith.fptosi %x : f32 to i32
  func.return
}

// -----

// CHECK-LABEL: @lower_convert
// CHECK-NEXT: llvm.sext {{.*}} : vector<4xi8> to vector<4xi32>
func.func @lower_convert(%x: vector<4xi8>) {
  %0 = simd.convert sext %x : vector<4xi32>
  func.return
}

// -----

// CHECK-LABEL: @lower_index_cast
// CHECK-NEXT: %[[WIDE:.*]] = llvm.sext {{.*}} : i32 to i64
// CHECK-NEXT: llvm.return %[[WIDE]]
func.func @lower_index_cast(%x: i32) -> i64 {
  %0 = arith.index_cast %x : i32 to index
  %1 = arith.index_cast %0 : index to i64
  func.return %1 : i64
}

// -----

// Equal constants become one.
// CHECK-LABEL: @lower_constant
// CHECK-NEXT: %[[SEVEN:.*]] = llvm.mlir.constant(7{{.*}}) : i64
// CHECK-NEXT: llvm.return %[[SEVEN]]
func.func @lower_constant(%x: f32) -> index {
  %0 = arith.constant 7 : i64
  %1 = arith.constant 7 : index
  func.return %1 : index
}

// -----

// CHECK-LABEL: @lower_cmpi
// CHECK-NEXT: llvm.icmp "ult" {{.*}} : i64
func.func @lower_cmpi(%x: index) {
  %0 = arith.cmpi ult, %x, %x : index
  func.return
}

// -----

// CHECK-LABEL: @lower_cmpf
// CHECK-NEXT: llvm.fcmp "uno"
func.func @lower_cmpf(%x: f32) {
  %0 = arith.cmpf uno, %x, %x : f32
  func.return
}

// -----

// CHECK-LABEL: @lower_simd
// CHECK-NEXT: llvm.icmp "slt" {{.*}} : vector<4xi32>
// CHECK-NEXT: simd.compare olt
// CHECK-NEXT: simd.select
func.func @lower_simd(%n: vector<4xi32>, %x: vector<4xf32>) {
  %0 = simd.compare slt %n, %n : vector<4xi1>
  %1 = simd.compare olt %x, %x : vector<4xi1>
  %2 = simd.select %0, %x, %x : vector<4xf32>
  func.return
}

// -----

// CHECK-LABEL: @lower_broadcast
// CHECK: %[[FIRST:.*]] = llvm.insertelement
// CHECK-NEXT: llvm.shufflevector %[[FIRST]], {{.*}} [0, 0, 0, 0]
func.func @lower_broadcast(%x: f32) {
  %0 = vector.broadcast %x : f32 to vector<4xf32>
  func.return
}

// -----

// CHECK-LABEL: @lower_shuffle
// CHECK-NEXT: llvm.shufflevector {{.*}} [3, 0]
func.func @lower_shuffle(%x: vector<2xf32>) {
  %0 = vector.shuffle %x, %x [3, 0] : vector<2xf32>, vector<2xf32>
  func.return
}

// -----

// CHECK-LABEL: @lower_create_mask
// CHECK: %[[LANES:.*]] = llvm.mlir.constant(dense<[0, 1, 2, 3]>
// CHECK: llvm.icmp "slt" %[[LANES]]
func.func @lower_create_mask(%n: index) {
  %0 = vector.create_mask %n : vector<4xi1>
  func.return
}

// -----

// CHECK-LABEL: @lower_reduction
// CHECK-NEXT: %[[START:.*]] = llvm.mlir.constant(-0.0
// CHECK-NEXT: "llvm.vector.reduce.fadd.v4f32"(%[[START]],
// CHECK-NEXT: "llvm.vector.reduce.umax.v4i8"
func.func @lower_reduction(%x: vector<4xf32>, %n: vector<4xi8>) {
  %0 = vector.reduction <add>, %x : vector<4xf32> into f32
  %1 = vector.reduction <maxui>, %n : vector<4xi8> into i8
  func.return
}

// -----

// A vector is aligned only as its elements are.
// CHECK-LABEL: @lower_load
// CHECK-NEXT: %[[AT:.*]] = llvm.getelementptr {{.*}}, f64
// CHECK-NEXT: llvm.load %[[AT]] {alignment = 8 : i64} : !llvm.ptr -> vector<4xf64>
func.func @lower_load(%m: memref<?xf64>, %i: index) {
  %0 = vector.load %m[%i] : memref<?xf64>, vector<4xf64>
  func.return
}

// -----

// CHECK-LABEL: @lower_store
// CHECK: llvm.store {{.*}} {alignment = 4 : i64} : f32
// CHECK: %[[BITS:.*]] = llvm.bitcast
// CHECK-NEXT: llvm.store %[[BITS]], {{.*}}nontemporal
func.func @lower_store(%m: memref<?xf32>, %i: index, %x: f32) {
  memref.store %x, %m[%i] : memref<?xf32>
  "memref.store"(%x, %m, %i) <{nontemporal = true}> : (f32, memref<?xf32>, index) -> ()
  func.return
}

// -----

// CHECK-LABEL: @lower_masked_load
// CHECK: "llvm.masked.load.v4f32.p0"
// CHECK: "llvm.masked.gather.v4f32.v4p0"
func.func @lower_masked_load(%m: memref<?xf32>, %i: index, %at: vector<4xi64>, %mask: vector<4xi1>, %x: vector<4xf32>) {
  %0 = vector.maskedload %m[%i], %mask, %x : memref<?xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  %1 = simd.gather %m, %at, %mask, %x : vector<4xf32>
  func.return
}

// -----

// CHECK-LABEL: @lower_load_each
// CHECK-COUNT-2: llvm.insertelement
// CHECK-NOT: llvm.insertelement
// CHECK: llvm.return
func.func @lower_load_each(%m: memref<?xf32>, %i: index, %stride: index) -> vector<2xf32> {
  %0 = simd.load_each %m, %i, %stride : vector<2xf32>
  func.return %0 : vector<2xf32>
}

// -----

// CHECK-LABEL: @lower_store_each
// CHECK-COUNT-2: llvm.store
// CHECK-NEXT: llvm.return
func.func @lower_store_each(%m: memref<?xf32>, %at: vector<2xi64>, %x: vector<2xf32>) {
  simd.store_each %m, %at, %x
  func.return
}

// -----

// CHECK-LABEL: @lower_masked_store
// CHECK: "llvm.masked.store.v4f32.p0"
// CHECK: "llvm.masked.scatter.v4f32.v4p0"
func.func @lower_masked_store(%m: memref<?xf32>, %i: index, %at: vector<4xi64>, %mask: vector<4xi1>, %x: vector<4xf32>) {
  vector.maskedstore %m[%i], %mask, %x : memref<?xf32>, vector<4xi1>, vector<4xf32>
  simd.scatter %m, %at, %mask, %x
  func.return
}

// -----

// CHECK-LABEL: @lower_prefetch
// CHECK: %[[AT:.*]] = llvm.getelementptr
// CHECK-NEXT: "llvm.prefetch.p0"(%[[AT]],
func.func @lower_prefetch(%m: memref<?xf32>, %i: index) {
  simd.prefetch %m, %i
  func.return
}

// -----

// CHECK-LABEL: @lower_alloca
// CHECK: %[[SCRATCH:.*]] = llvm.call @mw_borrow
// CHECK: llvm.call @mw_give_back(%[[SCRATCH]])
// CHECK-NEXT: llvm.return
func.func @lower_alloca(%n: index) {
  %0 = "memref.alloca"(%n) <{operandSegmentSizes = array<i32: 1, 0>}> : (index) -> memref<?xf32>
  func.return
}

// -----

// CHECK-LABEL: @lower_extract_pointer
// CHECK-NEXT: llvm.ptrtoint
func.func @lower_extract_pointer(%m: memref<?xf32>) {
  %0 = "memref.extract_aligned_pointer_as_index"(%m) : (memref<?xf32>) -> index
  func.return
}

// -----

// CHECK-LABEL: @lower_for
// CHECK-NEXT: llvm.br ^[[HEADER:bb[0-9]+]]
// CHECK-NEXT: ^[[HEADER]](%[[I:.*]]: i64, %[[SUM:.*]]: f32):
// CHECK-NEXT: llvm.icmp "slt" %[[I]]
// CHECK: llvm.fadd %[[SUM]]
// CHECK-NEXT: llvm.add %[[I]]
// CHECK-NEXT: llvm.br ^[[HEADER]]
// CHECK: llvm.return %[[SUM]]
func.func @lower_for(%low: index, %high: index, %step: index, %x: f32) -> f32 {
  %0 = scf.for %i = %low to %high step %step iter_args(%sum = %x) -> (f32) {
    %next = arith.addf %sum, %x : f32
    scf.yield %next : f32
  }
  func.return %0 : f32
}

// -----

// CHECK-LABEL: @lower_while
// CHECK-NEXT: llvm.br ^[[HEADER:bb[0-9]+]]
// CHECK: %[[GOES_ON:.*]] = llvm.fcmp "olt" %[[X:.*]],
// CHECK-NEXT: llvm.cond_br %[[GOES_ON]]
// CHECK: %[[TWICE:.*]] = llvm.fadd %[[X]], %[[X]]
// CHECK-NEXT: llvm.br ^[[HEADER]](%[[TWICE]] : f32)
// CHECK: llvm.return %[[X]]
func.func @lower_while(%first: f32, %limit: f32) -> f32 {
  %0 = scf.while (%x = %first) : (f32) -> f32 {
    %low = arith.cmpf olt, %x, %limit : f32
    scf.condition(%low) %x : f32
  } do {
  ^bb0(%y: f32):
    %twice = arith.addf %y, %y : f32
    scf.yield %twice : f32
  }
  func.return %0 : f32
}

// -----

// CHECK-LABEL: @lower_if
// CHECK-NEXT: llvm.cond_br
// CHECK: %[[NEGATED:.*]] = llvm.fneg
// CHECK-NEXT: llvm.br ^[[AFTER:bb[0-9]+]](%[[NEGATED]] : f32)
// CHECK: llvm.br ^[[AFTER]]
// CHECK-NEXT: ^[[AFTER]](%[[RESULT:.*]]: f32):
// CHECK-NEXT: llvm.return %[[RESULT]]
func.func @lower_if(%c: i1, %x: f32) -> f32 {
  %0 = scf.if %c -> (f32) {
    %1 = arith.negf %x : f32
    scf.yield %1 : f32
  } else {
    scf.yield %x : f32
  }
  func.return %0 : f32
}

// -----

// CHECK-LABEL: @lower_call
// CHECK-NEXT: llvm.call @callee.core(%context,
func.func @lower_call(%x: f32) {
  func.call @callee(%x) : (f32) -> ()
  func.return
}
func.func @callee(%x: f32) {
  func.return
}

// -----

// CHECK: abi.failures = {{\[\[}}"ValueError", "it is odd",
// CHECK-LABEL: @lower_fail
// CHECK: %[[STATUS:.*]] = llvm.mlir.constant(1 : i32)
// CHECK: llvm.call @mw_fail(%context, %[[STATUS]],
func.func @lower_fail(%x: f32) {
  kernel.fail "it is odd" as ValueError
  func.return
}

// -----

// CHECK-LABEL: @lower_invoke
// CHECK: %[[AT:.*]] = llvm.getelementptr
// CHECK-NEXT: %[[CODE:.*]] = llvm.call @external(%[[AT]],
// CHECK: llvm.call @mw_fail(%context, %{{.*}}, %[[CODE]])
// CHECK-NEXT: llvm.return
func.func @lower_invoke(%m: memref<?xf32>, %at: index, %n: index) {
  kernel.invoke @external(%m, %at, %n)
  func.return
}
func.func private @external(memref<?xf32>, index) -> i64

// -----

// CHECK-LABEL: @lower_gemm
// CHECK-COUNT-3: llvm.getelementptr {{.*}}, f64
// CHECK-NEXT: llvm.call @mw_cblas_dgemm
func.func @lower_gemm(%m: memref<?xf64>, %n: index) {
  kernel.gemm %m, %n, %n, %m, %n, %n, %m, %n, %n, %n, %n, %n transposed [0, 1]
  func.return
}
