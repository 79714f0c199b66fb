// RUN: mw-opt "%s" -p convert-loop-to-llvm | filecheck "%s"
// RUN: mw-opt "%s" -p convert-loop-to-llvm -t llvm-ir | filecheck "%s" --check-prefix IR

// A small scalar body is unrolled a little, and a tiny loop fully. The others stay.
// CHECK:     {loop_hints = {unroll.count = 4 : i64}}
// CHECK-NOT: unroll.count
// CHECK:     {loop_hints = {unroll.full}}
// CHECK-NOT: loop_hints

// IR:     !llvm.loop ![[LOOP:[0-9]+]]
// IR:     ![[COUNT:[0-9]+]] = !{ !"llvm.loop.unroll.count", i32 4 }
// IR:     ![[LOOP]] = !{ ![[LOOP]], ![[COUNT]] }
func.func @main(%a: memref<?xf64>, %x: f64, %n: i64) attributes {loop.function} {
  %one = arith.constant 1 : i64
  %view = loop.view %a, %one, %one : !loop.view<1, f64>
  %lanes = vector.broadcast %x : f64 to vector<4xf64>
  scf.for %i = %one to %n step %one : i64 {
    scf.for %j = %one to %n step %one : i64 {
      loop.store %view, %j, %x
    }
    scf.for %k = %one to %n step %one : i64 {
      %at = arith.index_cast %k : i64 to index
      vector.store %lanes, %a[%at] : memref<?xf64>, vector<4xf64>
    }
  }
  %six = arith.constant 6 : i64
  scf.for %i = %one to %six step %one : i64 {
    loop.store %view, %i, %x
  }
  func.return
}
