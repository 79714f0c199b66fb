
dist.mesh @m [2]

chunk.program @sum allreduce f32 reduce sum {
  chunk.rank 0 input [n, 2] output [n, 2] scratch [n, 2] {
    chunk.block {
      chunk.signal [1]
      chunk.wait [1]
      chunk.sync
      chunk.get i[0:2] on 1 -> s[0:2]
      chunk.barrier
      chunk.reduce i[0], s[0] -> o[0], o[0] on 1
      chunk.copy s[1] -> o[1]
      chunk.put o[0], o[1] -> o[0] on 1, o[1] on 1
    }
  }
  chunk.rank 1 input [n, 2] output [n, 2] {
  }
}

chunk.program @spread broadcast ui8 root 1 {
  chunk.rank 0 input [3] output [3] {
  }
  chunk.rank 1 input [3] output [3] {
  }
}

func.func @f(%x: !kernel.buffer<3xui8>) {
  %y = kernel.alloc : !kernel.buffer<3xui8>
  chunk.launch @spread(%x, %y) over @m [0]
  func.return
}

chunk.topology ranks_per_node 8 local [100, 1000000] memory [1000, 250000] port [5000, 40000] switch [900, 250000]
chunk.program @all custom f32 reduce sum in_place packets double_scratch reuse threads 512 alignment 32 sizes [0, 4096] nodes [0, 1] {
  chunk.rank 0 input [n] output [n] scratch [n, n] semaphores [0, 2] {
    chunk.expect o[0] = i[0], i[0] on 1
    chunk.block {
      chunk.copy i[0] -> p[0] part [0, 2]
      chunk.put p[0] -> p[1] on 1
      chunk.post i[0] -> s[0] on 1 via [port 1 link 2] then flush
      chunk.post p[0] -> p[0] on 1 via [port 1] raw
      chunk.flush [port 1]
      chunk.signal [1 link 1] relaxed
      chunk.barrier among [3, 1]
      chunk.pipeline unit 64 chunks 1 {
        chunk.acquire [1]
        chunk.group_reduce i[0] on [0, 1] -> o[0]
        chunk.group_store o[0] -> o[0] on [0, 1]
        chunk.release [0, 1]
      }
    }
  }
  chunk.rank 1 input [n] output [n] scratch [n, n] {
  }
}

chunk.hosts [0, 0, 1, 1]
// -----

dist.mesh @m [2, 3]

func.func @f(%x: tensor<4x6xf32>, %b: !kernel.buffer<5xi32>) {
  %sum = coll.all_reduce sum %x over @m [0, 1] : tensor<4x6xf32>
  %all = coll.all_gather %x over @m [0] join 1 : tensor<4x12xf32>
  %own = coll.reduce_scatter max %x over @m [1] split 0 : !trace.tensor<[part(4, 3, axis1)]x6xf32>
  %turned = coll.all_to_all %x over @m [1] split 1 join 0 : tensor<12x2xf32>
  %copy = coll.broadcast %b over @m [1] root 2 : !kernel.buffer<5xi32>
  %piece = coll.scatter %x over @m [0] root 0 split 0 : tensor<2x6xf32>
  %moved = coll.exchange %x from <8x18xf32, @m, "S[0], S[1]"> to <6x18xf32, @m, "S[1], S[0]"> at [1, 0] : tensor<2x9xf32>
  %edges = coll.exchange %x from <8x18xf32, @m, "S[0], S[1]"> to <8x18xf32, @m, "S[0], S[1]"> halo [1, 0] [1, 2] corners : tensor<6x8xf32>
  %over = coll.exchange %x, %sum from <8x18xf32, @m, "S[0], S[1]"> at [7, 0] step [-1, 1] window [0, 2] [8, n] to <8x18xf32, @m, "S[0], S[1]"> : tensor<4x6xf32>
  %flat = coll.exchange %x from <8x18xf32, @m, "S[0], S[1]"> to <144xf32, @m, "S[0], S[0]"> reshape : tensor<24xf32>
  func.return
}

dist.mesh @pair [2] devices [5, 1]
!held = !trace.tensor<[pick(3*axis0 + axis1, 0, 3, 0, 0, 0, 3)]xf32>
func.func private @stage(%x: tensor<3xf32>) -> tensor<3xf32>
    attributes {dist.signature = (!dist.tensor<6xf32, @pair, "S[0]">) -> !dist.tensor<6xf32, @pair, "S[0]">} {
  func.return %x : tensor<3xf32>
}
func.func @spanning(%x: !held) attributes {dist.ranks = @m} {
  %y = coll.run @stage(%x) on @pair : !held
  func.return
}
// -----

dist.mesh @line [3]
dist.mesh @grid [2, 4] names ["data", "model"]

dist.mesh @far [2] devices [9, 8]

kernel.func @fill ins(%a: !kernel.buffer<[m]xf32>) outs(%b: !kernel.buffer<[m]xi64>) sizes [k] {
  kernel.map batch [m] ins() outs(%b[i0]) {
    %at = kernel.index k + i0
    kernel.yield %at
  }
}

func.func @f(%x: !dist.tensor<[n]x8xf32, @grid, "S[0], R">, %y: tensor<8xf32>) {
  %split = dist.annotate %y : !dist.tensor<8xf32, @grid, "R, S[0]">
  %sum = trace.reduce sum %x axes [0] : !dist.tensor<8xf32, @grid, "P[sum], R">
  %moved = dist.redistribute %sum : !dist.tensor<8xf32, @grid, "S[0], S[0]">
  %away = dist.redistribute %sum : !dist.tensor<8xf32, mesh[2], " r ">
  %own = dist.redistribute_replica_to_shard %away over @far [0] split 0 : !dist.tensor<8xf32, @far, "S[0]">
  %listed = trace.constant [[1, 2], [3, 4]] : !dist.tensor<2x2xf32, @line, "S[0]">
  %whole = dist.call @fill(%own) sizes [n + 1] : tensor<8xi64>
  %local = dist.call_local @fill(%own) sizes [axis0] : !dist.tensor<8xi64, @far, "S[0]">
  func.return
}
// -----

func.func @loops(%x: !kernel.buffer<[n]x6xf32>, %rows: !kernel.buffer<4xi64>) {
  kernel.require n - 2, "too short"
  %y = kernel.alloc : !kernel.buffer<4x6xf32>
  kernel.scan sum batch [2] core [6] ins(%x[i0, i1]) outs(%y[i0, i1])
  kernel.scatter set batch [6] core [4] ins(%rows[i1], %x[0, i0]) outs(%y[:, i0])
  %flat = kernel.view %y : !kernel.buffer<24xf32>
  %w = kernel.constant [1.0, 2.0, 3.0, 4.0] : !kernel.buffer<2x2xf32>
  kernel.map batch [4] core [6] ins(%x[:, i1], %rows[i0]) outs(%flat[6*i0 + i1]) {
  ^bb0(%column: !kernel.buffer<[n]xf32>, %row: i64):
    %count = kernel.index n
    %inside = arith.cmpi ult, %row, %count : i64
    kernel.check %inside else "no such row"
    %zero = arith.constant 0.0 : f32
    %element = kernel.load %column, %row, %zero : f32
    %total = kernel.reduce sum %element : f32
    kernel.yield %total
  }
  kernel.matmul batch [3] core [2, 2, 2] ins(%x[i1, 2*i0 + i3], %w[i2, i3]) outs(%y[i1, 2*i0 + i2])
  kernel.launch @task(%y) sizes [n] items ceildiv(n, 8) work 24*n
  kernel.call @exchange(%x, %y)
  func.return
}

func.func private @task(%m: memref<?xf32>, %n: index, %begin: index, %end: index) {
  kernel.gemm %m, %begin, %n, %m, %begin, %n, %m, %end, %n, %n, %n, %n transposed [0, 1]
  kernel.fail "no such row"
  func.return
}

kernel.func @idle ins() outs(%y: !kernel.buffer<4xf32>) {
}

func.func private @core(memref<?xf32>, memref<?xf32>, index) -> i64

func.func private @calling(%m: memref<?xf32>, %at: index, %n: index) {
  kernel.invoke @core(%m, %at, %m, %at, %n)
  func.return
}

func.func @rows(%x: !kernel.buffer<4x6xf32>) {
  %y = kernel.alloc : !kernel.buffer<4xf32>
  kernel.tiles [2] ins(%x) outs(%y) {
  ^bb0(%a: !kernel.buffer<4x6xf32>, %b: !kernel.buffer<4xf32>):
    kernel.apply @core as "(n)->()" batch [2] ins(%a[2*tile0 + i0, :]) outs(%b[2*tile0 + i0])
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
  func.return
}
// -----

func.func @f(%m: memref<?xf32>, %v: vector<4xf32>, %lane: i64, %offset: index) {
  %mask = simd.compare olt %v, %v : vector<4xi1>
  %chosen = simd.select %mask, %v, %v : vector<4xf32>
  %offsets = simd.convert fptosi %v : vector<4xi64>
  %read = simd.gather %m, %offsets, %mask, %v : vector<4xf32>
  simd.scatter %m, %offsets, %mask, %read
  simd.prefetch %m, %offset
  %one = simd.lane %v, %lane : f32
  %rest = simd.fmod %v, %v : vector<4xf32>
  %length = simd.hypot %v, %v : vector<4xf32>
  %next = simd.nextafter %v, %v : vector<4xf32>
  %common = simd.gcd %offsets, %offsets : vector<4xi64>
  func.return
}
// -----

func.func @static(%x: tensor<4x6xf32>, %rows: tensor<3xi64>) {
  %half = trace.constant -0.5 : tensor<f32>
  %odd = trace.constant [nan, -inf, -0.0, 1.0e-40] : tensor<2x2xf32>
  %big = trace.constant 18446744073709551615 : tensor<2xui64>
  %yes = trace.constant true : tensor<i1>
  %sum = trace.add %x, %half : tensor<4x6xf32>
  %exp = trace.exp %sum : tensor<4x6xf32>
  %less = trace.less %x, %exp : tensor<4x6xi1>
  %where = trace.where %less, %x, %half : tensor<4x6xf32>
  %cast = trace.cast %x : tensor<4x6xui8>
  %wide = trace.broadcast %x : tensor<2x4x6xf32>
  %flat = trace.reshape %x : tensor<24xf32>
  %turned = trace.transpose %x [1, 0] : tensor<6x4xf32>
  %corner = trace.slice %x [1, 2] : tensor<2x2xf32>
  %back = trace.slice %x [3, 0] step [-1, 2] : tensor<4x3xf32>
  %both = trace.concatenate %x, %back axis 1 : tensor<4x9xf32>
  %taken = trace.take %x, %rows axis 0 : tensor<3x6xf32>
  %some = trace.take %x, %rows axis 0 rows [4, 8] : tensor<3x6xf32>
  %peak = trace.reduce max %x axes [1] : tensor<4xf32>
  %gram = trace.matmul %x, %turned : tensor<4x4xf32>
  %named = trace.matmul %wide, %x as "bmk,nk->nbm" : tensor<4x2x4xf32>
  %mean = trace.mean %x axes [0, 1] : tensor<f32>
  %var = trace.var %x axes [0] ddof 1 : tensor<6xf32>
  %soft = trace.softmax %x axes [1] : tensor<4x6xf32>
  %best = trace.argreduce min %x axes [1] : tensor<4xi64>
  %patched = trace.update %x, %corner [2, 0] step [1, 3] : tensor<4x6xf32>
  %added = trace.scatter sum %x, %rows, %taken axis 0 : tensor<4x6xf32>
  %running = trace.scan prod %x axis 1 : tensor<4x6xf32>
  %z = trace.complex %x, %half : tensor<4x6xcomplex<f32>>
  %re = trace.real %z : tensor<4x6xf32>
  %im = trace.imag %z : tensor<4x6xf32>
  %brain = trace.cast %x : tensor<4x6xbf16>
  func.return
}

func.func @symbolic(%x: !trace.tensor<[n]x6xf32>) {
  %flat = trace.reshape %x : !trace.tensor<[6*n]xf32>
  %rest = trace.slice %x [at + 1, 0] : !trace.tensor<[max(0, n - 1)]x6xf32>
  %count = trace.iota n : tensor<i64>
  %steps = trace.iota 1 : !trace.tensor<[ceildiv(n, 2)]xi64>
  func.return
}

func.func @gradients(%x: tensor<4xf32>) {
  %v = trace.variable %x : tensor<4xf32>
  %a = trace.again %v : tensor<4xf32>
  %d = trace.detach %x, %a : tensor<4xf32>
  %dv, %dx = trace.pullback(%d) with(%x) to(%v, %x) : tensor<4xf32>, tensor<4xf32>
  func.return
}

func.func private @half(%x: f32) -> f32 {
  func.return %x : f32
}

func.func @calls(%x: tensor<9xf32>) {
  %rows = trace.strided %x [n, 1] : tensor<2x3xf32>
  %each = trace.vectorize @half(%x) : tensor<9xf32>
  func.return
}
