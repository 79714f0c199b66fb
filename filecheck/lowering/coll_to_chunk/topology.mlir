// RUN: mw-opt "%s" -p convert-coll-to-chunk,chunk-prove | filecheck "%s"
// RUN: mw-opt "%s" -p convert-coll-to-chunk -t manifest | filecheck "%s" --check-prefix=MANIFEST

dist.mesh @m [4]
// CHECK-NOT: chunk.topology
chunk.topology ranks_per_node 2 local [100, 1000000] memory [1000, 250000] port [5000, 40000]

// The small one is padded to equal chunks. The large one needs no copy.
// CHECK: chunk.launch @allreduce({{.*}}) over @m [0] holds [15] -> [15]
// CHECK: chunk.launch @allreduce_1(%y, %b, %{{.*}}) over @m [0]{{$}}
func.func @main(%x: !kernel.buffer<15xf32>, %y: !kernel.buffer<16777216xf32>) {
  %a = coll.all_reduce sum %x over @m [0] : !kernel.buffer<15xf32>
  %b = coll.all_reduce sum %y over @m [0] : !kernel.buffer<16777216xf32>
  func.return
}

// CHECK: chunk.program @allreduce {{.*}} nodes [0, 0, 1, 1] attributes {algorithm = "packet"}
// CHECK: chunk.program @allreduce_1 {{.*}} attributes {algorithm = "{{two-level|ring}}"}

// MANIFEST: "plan": "allreduce_4ranks_{{[0-9a-f]+}}"
// MANIFEST: {"device": 0, "input_elements": [15], "input_stride": 16, "input_bytes": 64,
// MANIFEST: "input_elements": [4194304, 4194304, 4194304, 4194304]
