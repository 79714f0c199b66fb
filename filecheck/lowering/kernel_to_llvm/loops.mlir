// RUN: mw-opt "%s" -p lower-to-llvm | filecheck "%s"

// In a loop, a tiny kernel is called directly, for LLVM to inline. Others are launched.
// CHECK-LABEL: llvm.func @mw.tiny
// CHECK:         llvm.icmp "slt"
// CHECK:         llvm.call @map{{.*}}.body(
// CHECK:         llvm.call @map{{.*}}.launch(
// CHECK:         llvm.sadd.sat
func.func @tiny(%x: tensor<f64>, %y: tensor<100000xf64>) -> (tensor<f64>, tensor<100000xf64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r, %s = scf.for %i = %c0 to %c1 step %c1 iter_args(%a = %x, %b = %y) -> (tensor<f64>, tensor<100000xf64>) {
    %square = trace.multiply %a, %a : tensor<f64>
    %root = trace.sqrt %b : tensor<100000xf64>
    scf.yield %square, %root : tensor<f64>, tensor<100000xf64>
  }
  func.return %r, %s : tensor<f64>, tensor<100000xf64>
}

// A push takes its record from the pool, and both ways out of the function empty that.
// CHECK-LABEL: llvm.func @mw.stacked
// CHECK:         llvm.call @mw_empty_pool(%[[POOL:[0-9]+]])
// CHECK:         llvm.call @mw_grow_pool(%{{.*}}, %[[POOL]],
// CHECK:         llvm.memcpy
// CHECK:         llvm.memcpy
// CHECK:         llvm.memset
// CHECK:         llvm.call @mw_empty_pool(%[[POOL]])
// CHECK-NEXT:    llvm.return
// CHECK:         llvm.call @mw_empty_pool(%[[POOL]])
// CHECK-NEXT:    llvm.return
func.func @stacked(%x: tensor<4xf32>) -> tensor<4xf32> {
  %empty = stack.empty
  %full = stack.push %empty, %x
  %rest, %top = stack.pop %full : tensor<4xf32>
  func.return %top : tensor<4xf32>
}
