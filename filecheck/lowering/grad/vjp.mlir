// RUN: mw-opt "%s" -p trace-vjp | filecheck "%s"
// RUN: mw-opt "%s" -p 'trace-vjp{recompute=true}' | filecheck "%s" --check-prefix AGAIN
// RUN: mw-opt "%s" -p trace-vjp | mw-run - --function main.backward --size n=5 --check

// CHECK-LABEL: @main.forward
// CHECK: func.return %z, %x, %w, %rows, %y :
// CHECK-LABEL: @main.backward(%x: !trace.tensor<[n]x3xf32>, %w: tensor<3x4xf32>, %rows: tensor<2xi64>, %y: !trace.tensor<[n]x4xf32>, %cotangent: !trace.tensor<[n]x2xf32>) -> (!trace.tensor<[n]x3xf32>, tensor<3x4xf32>)
// CHECK-NOT: trace.exp
// CHECK: trace.scatter sum

// AGAIN: func.return %z, %x, %w, %rows :
// AGAIN-LABEL: @main.backward
// AGAIN: trace.exp
func.func @main(%x: !trace.tensor<[n]x3xf32>, %w: tensor<3x4xf32>, %rows: tensor<2xi64>) -> !trace.tensor<[n]x2xf32> {
  %h = trace.matmul %x, %w : !trace.tensor<[n]x4xf32>
  %y = trace.exp %h : !trace.tensor<[n]x4xf32>
  %z = trace.take %y, %rows axis 1 : !trace.tensor<[n]x2xf32>
  func.return %z : !trace.tensor<[n]x2xf32>
}
