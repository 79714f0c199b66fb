// RUN: mw-opt "%s" -p convert-coll-to-chunk,chunk-flatten | filecheck "%s" --check-prefix=FLAT
// RUN: mw-opt "%s" -p convert-coll-to-chunk,chunk-flatten,convert-chunk-to-llvm | filecheck "%s"

dist.mesh @m [2, 2]
chunk.hosts [0, 0, 1, 1]

func.func @main(%x: !kernel.buffer<16xf32>) {
  %within = coll.all_reduce sum %x over @m [1] : !kernel.buffer<16xf32>
  %across = coll.all_reduce sum %x over @m [0] : !kernel.buffer<16xf32>
  %both = coll.all_reduce sum %x over @m [0, 1] : !kernel.buffer<16xf32>
  func.return
}

// FLAT: chunk.program @allreduce allreduce f32 reduce sum {
// FLAT-NOT: port
// FLAT: chunk.program @allreduce_1
// FLAT: chunk.program @allreduce_2 allreduce f32 reduce sum nodes [0, 0, 1, 1] attributes {carried}
// FLAT: chunk.reduce i[2], i[2] on 1 -> o[2]
// FLAT: chunk.post o[2] -> s[0] on 2 via [port 2] then flush

// Each group along the first axis gets a communicator.
// CHECK: abi.groups = {{.*}}[0, 2]{{.*}}[1, 3]
// CHECK-LABEL: llvm.func internal @allreduce.m.1
// CHECK-NOT: mw_mpi
// CHECK-LABEL: llvm.func internal @allreduce_1.m.0
// CHECK: llvm.call @mw_mpi_collective
// CHECK-LABEL: llvm.func internal @allreduce_2.m.0_1
// CHECK-NOT: mw_mpi_collective
// CHECK: llvm.call @mw_peer_buffer
// CHECK: llvm.call @mw_mpi_send
// CHECK: llvm.call @mw_mpi_complete
