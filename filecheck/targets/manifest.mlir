// RUN: mw-opt "%s" -p convert-coll-to-chunk -t manifest | filecheck "%s"
// RUN: mw-opt "%s" -p convert-coll-to-chunk,chunk-flatten | filecheck "%s" --check-prefix=FLAT

dist.mesh @m [2]

func.func private @sum(%x: !kernel.buffer<2xf32>) -> !kernel.buffer<2xf32> {
  %y = coll.all_reduce sum %x over @m [0] : !kernel.buffer<2xf32>
  func.return %y : !kernel.buffer<2xf32>
}

// A launch that runs exactly once has no `within`.
// CHECK: "function": "main",
// CHECK-NEXT: "location":
// CHECK: "collective": "allgather"

// A callee's launch is listed at each call, and not by itself.
// CHECK: "function": "sum",
// CHECK-NEXT: "within": [
// CHECK-NEXT: {"op": "scf.for", "id": 0, "location": "{{.*}}", "region": "body", "trips": 14},
// CHECK-NEXT: {"op": "kernel.enter", "id": 1, "location": "{{.*}}"}
// CHECK: "function": "sum",
// CHECK-NEXT: "within": [
// CHECK-NEXT: {"op": "scf.for", "id": 0,
// CHECK-NEXT: {"op": "scf.if", "id": 2, "location": "{{.*}}", "region": "true"},
// CHECK-NEXT: {"op": "kernel.enter", "id": 3,
// CHECK-NOT: "function"

// Another process cannot reach a constant, so the callee's launch gets a copy.
// FLAT: kernel.enter @sum(%x, %y) ins 1
// FLAT: kernel.map batch [2] ins(%constant[i0]) outs(%[[COPY:.*]][i0])
// FLAT: kernel.enter @sum(%[[COPY]], %y) ins 1
func.func @main(%x: !kernel.buffer<2xf32>) -> !kernel.buffer<2xf32> {
  %zero = arith.constant 0 : index
  %step = arith.constant 3 : index
  %end = arith.constant 40 : index
  %constant = kernel.constant [1.0, 2.0] : !kernel.buffer<2xf32>
  %all = coll.all_gather %x over @m [0] join 0 : !kernel.buffer<4xf32>
  %y = kernel.alloc : !kernel.buffer<2xf32>
  scf.for %trip = %zero to %end step %step {
    kernel.enter @sum(%x, %y) ins 1
    %is_first = arith.cmpi eq, %trip, %zero : index
    scf.if %is_first {
      kernel.enter @sum(%constant, %y) ins 1
    }
  }
  func.return %y : !kernel.buffer<2xf32>
}
