// RUN: mw-opt "%s" -p loop-insert-polls,convert-loop-to-llvm | filecheck "%s"

// Little work calls the outlined body, and more is launched. Only `%a` and `%x` are captured.
// CHECK-LABEL: llvm.func internal @main.body(
// CHECK:         llvm.call @main.body.range(
// CHECK:         llvm.mlir.addressof @main.body.range
// CHECK-NEXT:    llvm.call @mw_launch_ranges(
// CHECK:         llvm.call @mw_poll(
// CHECK-LABEL: llvm.func internal @main.body.range(
// CHECK-COUNT-2: llvm.load
// CHECK:         llvm.br
// CHECK:         llvm.call @mw_next_strip(
// CHECK:         llvm.store %{{.*}} : f64
func.func @main(%a: memref<?xf64>, %x: f64, %n: i64) attributes {loop.function} {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %view = loop.view %a, %zero, %one : !loop.view<1, f64>
  %ok = loop.parallel %zero, %n, %n : i1 {
  ^body(%begin: i64, %end: i64):
    scf.for %i = %begin to %end step %one : i64 {
      loop.store %view, %i, %x
    }
    loop.yield()
  }
  func.return
}
