// RUN: mw-opt "%s" -p loop-expand-math | filecheck "%s"

// CHECK-LABEL: @main
// CHECK:         %scalar = math.exp %x : f64
// CHECK-NEXT:    func.call @exp_v4f64(%lanes)
// CHECK:       func.func private @exp_v4f64
func.func @main(%x: f64) attributes {loop.function} {
  %lanes = vector.broadcast %x : f64 to vector<4xf64>
  %scalar = math.exp %x : f64
  %all = math.exp %lanes : vector<4xf64>
  func.return
}
