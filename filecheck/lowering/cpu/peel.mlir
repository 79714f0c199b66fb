// RUN: mw-opt "%s" -p lower-to-kernel,kernel-peel-edges | filecheck "%s"

// Across the rows the edge is one row. Along them it is a cache line.
// CHECK-LABEL: @rolls
// CHECK:         scf.for
// CHECK:           kernel.map batch [1, 64] ins(%{{.*}}[:, i1], %{{.*}}[i0 + 63, :]) outs(%{{.*}}[i0 + 63, i1])
// CHECK:           kernel.map batch [63, 8] ins(%{{.*}}[:, i1], %{{.*}}[i0, :]) outs(%{{.*}}[i0, i1])
// CHECK:           kernel.map batch [63, 56] ins(%{{.*}}[i0 + 1, i1 + 8], %{{.*}}[i0, i1 + 7]) outs(%{{.*}}[i0, i1 + 8])
// CHECK-NEXT:      ^bb0
// CHECK-NEXT:        arith.addf
// CHECK-NEXT:        kernel.yield
func.func @rolls(%x: tensor<64x64xf64>) -> tensor<64x64xf64> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %c1 step %c1 iter_args(%u = %x) -> (tensor<64x64xf64>) {
    %top = trace.slice %u [0, 0] : tensor<1x64xf64>
    %below = trace.slice %u [1, 0] : tensor<63x64xf64>
    %up = trace.concatenate %below, %top axis 0 : tensor<64x64xf64>
    %last = trace.slice %u [0, 63] : tensor<64x1xf64>
    %before = trace.slice %u [0, 0] : tensor<64x63xf64>
    %right = trace.concatenate %last, %before axis 1 : tensor<64x64xf64>
    %new = trace.add %up, %right : tensor<64x64xf64>
    scf.yield %new : tensor<64x64xf64>
  }
  func.return %r : tensor<64x64xf64>
}

// Halves have no interior.
// CHECK-LABEL: @halves
// CHECK:         scf.for
// CHECK:           kernel.map batch [4096] ins(%{{.*}}[:]
func.func @halves(%x: tensor<4096xf64>) -> tensor<4096xf64> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %c1 step %c1 iter_args(%u = %x) -> (tensor<4096xf64>) {
    %first = trace.slice %u [0] : tensor<2048xf64>
    %second = trace.slice %u [2048] : tensor<2048xf64>
    %turned = trace.concatenate %second, %first axis 0 : tensor<4096xf64>
    %new = trace.add %turned, %u : tensor<4096xf64>
    scf.yield %new : tensor<4096xf64>
  }
  func.return %r : tensor<4096xf64>
}
