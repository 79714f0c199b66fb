// RUN: mw-opt "%s" -p trace-canonicalize | filecheck "%s"

dist.mesh @m [2]

// Peers wait in a collective, so a general pass neither drops nor shares one.
// CHECK-LABEL: @collectives
// CHECK-COUNT-2: coll.all_reduce
func.func @collectives(%x: tensor<4xf32>) {
  %0 = coll.all_reduce sum %x over @m [0] : tensor<4xf32>
  %1 = coll.all_reduce sum %x over @m [0] : tensor<4xf32>
  func.return
}

func.func private @summed(%x: tensor<4xi64>) -> tensor<4xi64> {
  %0 = coll.all_reduce sum %x over @m [0] : tensor<4xi64>
  func.return %0 : tensor<4xi64>
}
func.func private @looked_up(%x: tensor<4xi64>) -> tensor<4xi64> {
  %0 = trace.take %x, %x axis 0 : tensor<4xi64>
  func.return %0 : tensor<4xi64>
}

// In global view one call stands for all ranks, so it stays only if it can raise.
// CHECK-LABEL: @calls
// CHECK-NEXT: dist.call_local @looked_up
// CHECK-NEXT: func.return
func.func @calls(%x: !dist.tensor<4xi64, @m, "R">) {
  %0 = dist.call_local @summed(%x) : !dist.tensor<4xi64, @m, "R">
  %1 = dist.call_local @looked_up(%x) : !dist.tensor<4xi64, @m, "R">
  func.return
}
