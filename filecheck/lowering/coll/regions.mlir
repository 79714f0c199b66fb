// RUN: mw-opt "%s" -p coll-simplify,coll-merge | filecheck "%s"

dist.mesh @m [2]
!t = tensor<4xf32>

// What is the same on every trip leaves the loop. The other two merge within it.
// CHECK-LABEL: @loop
// CHECK: trace.exp %y
// CHECK-NEXT: coll.all_reduce max
// CHECK-NEXT: scf.for
// CHECK: coll.all_reduce sum {{.*}} : tensor<1x8xf32>
// CHECK-NOT: coll.
// CHECK: scf.yield
func.func @loop(%x: !t, %y: !t) -> (!t, !t) {
  %one = arith.constant 1 : index
  %ten = arith.constant 10 : index
  %0, %1 = scf.for %i = %one to %ten step %one iter_args(%u = %x, %v = %y) -> (!t, !t) {
    %e = trace.exp %y : !t
    %top = coll.all_reduce max %e over @m [0] : !t
    %a = coll.all_reduce sum %u over @m [0] : !t
    %b = coll.all_reduce sum %v over @m [0] : !t
    %c = trace.add %b, %top : !t
    scf.yield %a, %c : !t, !t
  }
  func.return %0, %1 : !t, !t
}

// A branch may use a collective from before it, but none of its own serves the code after it.
// CHECK-LABEL: @branch
// CHECK: %before = coll.all_reduce min
// CHECK-NEXT: scf.if
// CHECK-NEXT: %inside = coll.all_reduce max
// CHECK-NEXT: scf.yield %inside
// CHECK-NEXT: else
// CHECK-NEXT: scf.yield %before
// CHECK: %after = coll.all_reduce max
func.func @branch(%x: !t, %flag: tensor<i1>) -> (!t, !t, !t) {
  %is_set = trace.item %flag : i1
  %before = coll.all_reduce min %x over @m [0] : !t
  %0 = scf.if %is_set -> (!t) {
    %inside = coll.all_reduce max %x over @m [0] : !t
    scf.yield %inside : !t
  } else {
    %again = coll.all_reduce min %x over @m [0] : !t
    scf.yield %again : !t
  }
  %after = coll.all_reduce max %x over @m [0] : !t
  func.return %0, %before, %after : !t, !t, !t
}

// The branch captures the first sum, so it moves after the merged one.
// CHECK-LABEL: @captured
// CHECK: coll.all_reduce sum {{.*}} : tensor<1x8xf32>
// CHECK: scf.if
func.func @captured(%x: !t, %y: !t, %flag: tensor<i1>) -> (!t, !t) {
  %is_set = trace.item %flag : i1
  %first = coll.all_reduce sum %x over @m [0] : !t
  %0 = scf.if %is_set -> (!t) {
    scf.yield %first : !t
  } else {
    scf.yield %y : !t
  }
  %second = coll.all_reduce sum %y over @m [0] : !t
  func.return %0, %second : !t, !t
}
