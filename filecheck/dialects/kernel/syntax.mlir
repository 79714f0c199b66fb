// RUN: ROUNDTRIP

func.func @loops(%x: !kernel.buffer<[n]x6xf32>, %rows: !kernel.buffer<4xi64>) {
// CHECK: func.func @loops(%x: !kernel.buffer<[n]x6xf32>, %rows: !kernel.buffer<4xi64>) {
  kernel.require n - 2, "too short"
  // CHECK: kernel.require n - 2, "too short"
  %y = kernel.alloc : !kernel.buffer<4x6xf32>
  // CHECK: %y = kernel.alloc : !kernel.buffer<4x6xf32>
  kernel.scan sum batch [2] core [6] ins(%x[i0, i1]) outs(%y[i0, i1])
  // CHECK: kernel.scan sum batch [2] core [6] ins(%x[i0, i1]) outs(%y[i0, i1])
  kernel.scatter set batch [6] core [4] ins(%rows[i1], %x[0, i0]) outs(%y[:, i0])
  // CHECK: kernel.scatter set batch [6] core [4] ins(%rows[i1], %x[0, i0]) outs(%y[:, i0])
  %flat = kernel.view %y : !kernel.buffer<24xf32>
  // CHECK: %flat = kernel.view %y : !kernel.buffer<24xf32>
  %w = kernel.constant [1.0, 2.0, 3.0, 4.0] : !kernel.buffer<2x2xf32>
  // CHECK: %w = kernel.constant [1.0, 2.0, 3.0, 4.0] : !kernel.buffer<2x2xf32>
  kernel.map batch [4] core [6] ins(%x[:, i1], %rows[i0]) outs(%flat[6*i0 + i1]) {
  // CHECK: kernel.map batch [4] core [6] ins(%x[:, i1], %rows[i0]) outs(%flat[6*i0 + i1]) {
  ^bb0(%column: !kernel.buffer<[n]xf32>, %row: i64):
  // CHECK: ^bb0(%column: !kernel.buffer<[n]xf32>, %row: i64):
    %count = kernel.index n
    // CHECK: %count = kernel.index n
    %inside = arith.cmpi ult, %row, %count : i64
    kernel.check %inside else "no such row"
    // CHECK: kernel.check %inside else "no such row"
    %zero = arith.constant 0.0 : f32
    %element = kernel.load %column, %row, %zero : f32
    // CHECK: %element = kernel.load %column, %row, %zero : f32
    %total = kernel.reduce sum %element : f32
    // CHECK: %total = kernel.reduce sum %element : f32
    kernel.yield %total
    // CHECK: kernel.yield %total
  }
  kernel.matmul batch [3] core [2, 2, 2] ins(%x[i1, 2*i0 + i3], %w[i2, i3]) outs(%y[i1, 2*i0 + i2])
  // CHECK: kernel.matmul batch [3] core [2, 2, 2] ins(%x[i1, 2*i0 + i3], %w[i2, i3]) outs(%y[i1, 2*i0 + i2])
  kernel.launch @task(%y) sizes [n] items ceildiv(n, 8) work 24*n
  // CHECK: kernel.launch @task(%y) sizes [n] items ceildiv(n, 8) work 24*n
  kernel.call @exchange(%x, %y)
  // CHECK: kernel.call @exchange(%x, %y)
  func.return
}

func.func private @task(%m: memref<?xf32>, %n: index, %begin: index, %end: index) {
  kernel.gemm %m, %begin, %n, %m, %begin, %n, %m, %end, %n, %n, %n, %n transposed [0, 1]
  // CHECK: kernel.gemm %m, %begin, %n, %m, %begin, %n, %m, %end, %n, %n, %n, %n transposed [0, 1]
  kernel.fail "no such row"
  // CHECK: kernel.fail "no such row"
  func.return
}

// CHECK: kernel.func @idle ins() outs(%{{.*}}: !kernel.buffer<4xf32>) {
// CHECK-NEXT: }
kernel.func @idle ins() outs(%y: !kernel.buffer<4xf32>) {
}

func.func private @core(memref<?xf32>, memref<?xf32>, index) -> i64

func.func private @calling(%m: memref<?xf32>, %at: index, %n: index) {
  kernel.invoke @core(%m, %at, %m, %at, %n)
  // CHECK: kernel.invoke @core(%m, %at, %m, %at, %n)
  func.return
}

func.func @rows(%x: !kernel.buffer<4x6xf32>) {
  %y = kernel.alloc : !kernel.buffer<4xf32>
  kernel.tiles [2] ins(%x) outs(%y) {
  // CHECK: kernel.tiles [2] ins(%x) outs(%y) {
  ^bb0(%a: !kernel.buffer<4x6xf32>, %b: !kernel.buffer<4xf32>):
    kernel.apply @core as "(n)->()" batch [2] ins(%a[2*tile0 + i0, :]) outs(%b[2*tile0 + i0])
    // CHECK: kernel.apply @core as "(n)->()" batch [2] ins(%a[i0 + 2*tile0, :]) outs(%b[i0 + 2*tile0])
  }
  func.return
}

dist.mesh @one [1]
func.func private @stage(%x: !kernel.buffer<3xf32>) attributes
    {dist.signature = (!dist.tensor<3xf32, @one, "R">) -> ()} {
  func.return
}
func.func @spanning(%x: !kernel.buffer<3xf32>) attributes {dist.ranks = @one} {
  kernel.enter @stage(%x) ins 1 on @one
  // CHECK: kernel.enter @stage(%x) ins 1 on @one
  func.return
}

// CHECK-LABEL: @scalars
func.func @scalars(%x: !kernel.buffer<f32>) -> !kernel.buffer<f32> {
  %y = kernel.alloc : !kernel.buffer<f32>
  // CHECK: %item = kernel.read %x : f32
  %item = kernel.read %x : f32
  // CHECK: kernel.write %item, %y
  kernel.write %item, %y
  func.return %y : !kernel.buffer<f32>
}
