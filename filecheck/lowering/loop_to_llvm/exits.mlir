// RUN: mw-opt "%s" -p convert-loop-to-llvm | filecheck "%s"
// RUN: mw-opt "%s" -p convert-loop-to-llvm | mw-opt -t llvm-ir | filecheck "%s" --check-prefix IR

// Both checks share their state's block, whose argument is the reason.
// CHECK-LABEL: llvm.func internal @main.body
// CHECK:         "llvm.sadd.with.overflow.i64"
// CHECK:         llvm.cond_br %{{.*}}, ^{{.*}}, ^[[EXIT:.*]](%{{.*}} : i64) {branch_weights
// CHECK:         llvm.cond_br %{{.*}}, ^{{.*}}, ^[[EXIT]](%{{.*}} : i64) {branch_weights
// CHECK:       ^[[EXIT]](
// CHECK:         llvm.fpext
// CHECK:       llvm.func @mw.main
// CHECK-SAME:    loop.arguments = "qqqd"
// CHECK-SAME:    loop.sites = #trace<numbers [4, 5, -1]>, loop.states = ["qd", "", ""]

// IR-LABEL: define internal void @"main.body"(ptr %{{[^,]*}}, ptr %{{[^,]*}}, ptr noalias %{{[^,]*}}, ptr noalias
// IR:         mul nsw i64
// IR:         getelementptr inbounds float
// IR-NEXT:    load float, {{.*}} !tbaa ![[READ:[0-9]+]]
// IR:         float @"sinf"(float
// IR-NOT:     !tbaa ![[READ]]
// IR:         store float {{.*}} !tbaa
// IR:       declare {{.*}} @"sinf"({{.*}}) memory(none) nobuiltin
func.func @main(%a: memref<?xf32>, %b: memref<?xf32>, %n: i64, %x: f32) attributes {loop.function} {
  %zero = arith.constant 0 : i64
  %state = loop.state 4 (%n, %x)
  %twice = loop.exact add %state, %n, %n reason 1
  %is_positive = arith.cmpi sgt, %twice, %zero : i64
  loop.check %state, %is_positive reason 2
  %from = loop.view %a, %zero, %n : !loop.view<1, f32>
  %to = loop.view %b, %zero : !loop.view<0, f32>
  %element = loop.load %from, %twice : f32
  %sine = math.sin %element : f32
  loop.store %to, %sine
  %end = loop.state 5 ()
  loop.leave %end reason 0
  func.return
}
