// RUN: mw-opt "%s" -p "loop-vectorize{lanes=4}" | filecheck "%s"

// Loops of other forms than the front end makes stay as they are, and so do loops around them.
// CHECK-LABEL: @main
// CHECK-NOT: vector
func.func @main(%data: memref<?xf64>, %x: f64, %n: i64) attributes {loop.function} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c2 = arith.constant 2 : i64
  %a = loop.view %data, %c0, %c1 : !loop.view<1, f64>
  scf.for %i = %c0 to %n step %c2 : i64 {
    loop.store %a, %i, %x
  }
  %one = arith.constant 1 : index
  scf.for %i = %c0 to %n step %c1 : i64 {
    scf.for %k = %one to %one step %one {
      %at = arith.index_cast %k : index to i64
      %old = loop.load %a, %i : f64
      loop.store %a, %at, %old
    }
  }
  scf.for %i = %c0 to %n step %c1 : i64 {
    %last = scf.while (%k = %c0) : (i64) -> i64 {
      %goes_on = arith.cmpi slt, %k, %n : i64
      scf.condition(%goes_on) %k : i64
    } do {
    ^bb0(%j: i64):
      loop.store %a, %i, %x
      %next = arith.addi %j, %c1 : i64
      scf.yield %next : i64
    }
  }
  func.return
}
