builtin.module {
  dist.mesh @mesh [2]
  llvm.func internal @allreduce.mesh.0(%context: !llvm.ptr, %0: !llvm.ptr, %1: !llvm.ptr) -> i32 attributes {no_inline} {
    %2 = llvm.mlir.constant(3) : i64
    %3 = llvm.mlir.constant(12) : i64
    %4 = llvm.mlir.constant(0 : i32) : i32
    %5 = llvm.mlir.constant(0) : i64
    %6 = llvm.mlir.constant(2) : i64
    %7 = llvm.mlir.constant(1) : i64
    %8 = llvm.mlir.zero : !llvm.ptr
    llvm.call @mw_publish(%context, %0, %1, %8) : (!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr) -> ()
    %9 = llvm.load %context : !llvm.ptr -> i64
    %10 = llvm.udiv %9, %7 : i64
    %11 = llvm.urem %10, %6 : i64
    %12 = llvm.icmp "eq" %11, %5 : i64
    llvm.cond_br %12, ^bb1, ^bb4
  ^bb1:
    llvm.call @mw_signal(%context, %7) : (!llvm.ptr, i64) -> ()
    %13 = llvm.call @mw_wait(%context, %7) : (!llvm.ptr, i64) -> i32
    %14 = llvm.icmp "eq" %13, %4 : i32
    llvm.cond_br %14, ^bb2, ^bb9(%13 : i32)
  ^bb2:
    %15 = llvm.getelementptr %0[%5] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    %16 = llvm.call @mw_peer_buffer(%context, %7, %5, %3, %5) : (!llvm.ptr, i64, i64, i64, i64) -> !llvm.ptr
    %17 = llvm.getelementptr %16[%5] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    %18 = llvm.getelementptr %1[%5] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    %19 = llvm.call @mw_peer_buffer(%context, %7, %7, %3, %7) : (!llvm.ptr, i64, i64, i64, i64) -> !llvm.ptr
    %20 = llvm.getelementptr %19[%5] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    llvm.call @reduce.sum.float32.2to2(%context, %15, %17, %18, %20, %2) : (!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr, i64) -> ()
    llvm.call @mw_signal(%context, %7) : (!llvm.ptr, i64) -> ()
    %21 = llvm.call @mw_wait(%context, %7) : (!llvm.ptr, i64) -> i32
    %22 = llvm.icmp "eq" %21, %4 : i32
    llvm.cond_br %22, ^bb3, ^bb9(%21 : i32)
  ^bb3:
    llvm.return %4 : i32
  ^bb4:
    %23 = llvm.icmp "eq" %11, %7 : i64
    llvm.cond_br %23, ^bb5, ^bb8
  ^bb5:
    llvm.call @mw_signal(%context, %5) : (!llvm.ptr, i64) -> ()
    %24 = llvm.call @mw_wait(%context, %5) : (!llvm.ptr, i64) -> i32
    %25 = llvm.icmp "eq" %24, %4 : i32
    llvm.cond_br %25, ^bb6, ^bb9(%24 : i32)
  ^bb6:
    %26 = llvm.call @mw_peer_buffer(%context, %5, %5, %3, %5) : (!llvm.ptr, i64, i64, i64, i64) -> !llvm.ptr
    %27 = llvm.getelementptr %26[%2] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    %28 = llvm.getelementptr %0[%2] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    %29 = llvm.getelementptr %1[%2] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    %30 = llvm.call @mw_peer_buffer(%context, %5, %7, %3, %7) : (!llvm.ptr, i64, i64, i64, i64) -> !llvm.ptr
    %31 = llvm.getelementptr %30[%2] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    llvm.call @reduce.sum.float32.2to2(%context, %27, %28, %29, %31, %2) : (!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr, i64) -> ()
    llvm.call @mw_signal(%context, %5) : (!llvm.ptr, i64) -> ()
    %32 = llvm.call @mw_wait(%context, %5) : (!llvm.ptr, i64) -> i32
    %33 = llvm.icmp "eq" %32, %4 : i32
    llvm.cond_br %33, ^bb7, ^bb9(%32 : i32)
  ^bb7:
    llvm.return %4 : i32
  ^bb8:
    llvm.unreachable
  ^bb9(%34: i32):
    llvm.return %34 : i32
  }
  llvm.func @mw_publish(!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr)
  llvm.func @mw_signal(!llvm.ptr, i64)
  llvm.func @mw_wait(!llvm.ptr, i64) -> i32
  llvm.func @mw_peer_buffer(!llvm.ptr, i64, i64, i64, i64) -> !llvm.ptr
  llvm.func internal @reduce.sum.float32.2to2(%context_1: !llvm.ptr, %35: !llvm.ptr, %36: !llvm.ptr, %37: !llvm.ptr, %38: !llvm.ptr, %39: i64) attributes {no_inline} {
    %40 = llvm.mlir.constant(4 : i32) : i32
    %41 = llvm.mlir.constant(0.000000e+00 : f32) : f32
    %42 = llvm.mlir.constant(dense<[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]> : vector<16xi32>) : vector<16xi32>
    %43 = llvm.mlir.constant(0) : i64
    %44 = llvm.mlir.constant(16) : i64
    %45 = llvm.urem %39, %44 : i64
    %46 = llvm.sub %39, %45 : i64
    llvm.br ^bb1(%43 : i64)
  ^bb1(%47: i64):
    %48 = llvm.icmp "slt" %47, %46 : i64
    llvm.cond_br %48, ^bb2, ^bb3
  ^bb2:
    %49 = llvm.getelementptr %35[%47] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    %50 = llvm.load %49 {alignment = 4 : i64} : !llvm.ptr -> vector<16xf32>
    %51 = llvm.getelementptr %36[%47] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    %52 = llvm.load %51 {alignment = 4 : i64} : !llvm.ptr -> vector<16xf32>
    %53 = llvm.fadd %50, %52 : vector<16xf32>
    %54 = llvm.getelementptr %37[%47] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    llvm.store %53, %54 {alignment = 4 : i64} : vector<16xf32>, !llvm.ptr
    %55 = llvm.getelementptr %38[%47] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    llvm.store %53, %55 {alignment = 4 : i64} : vector<16xf32>, !llvm.ptr
    %56 = llvm.add %47, %44 : i64
    llvm.br ^bb1(%56 : i64)
  ^bb3:
    %57 = llvm.icmp "ne" %45, %43 : i64
    llvm.cond_br %57, ^bb4, ^bb5
  ^bb4:
    %58 = llvm.trunc %45 : i64 to i32
    %59 = llvm.mlir.undef : vector<16xi32>
    %60 = llvm.insertelement %58, %59[%43 : i64] : vector<16xi32>
    %61 = llvm.shufflevector %60, %59 [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] : vector<16xi32>
    %62 = llvm.icmp "slt" %42, %61 : vector<16xi32>
    %63 = llvm.mlir.undef : vector<16xf32>
    %64 = llvm.insertelement %41, %63[%43 : i64] : vector<16xf32>
    %65 = llvm.shufflevector %64, %63 [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] : vector<16xf32>
    %66 = llvm.getelementptr %35[%46] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    %67 = llvm.call_intrinsic "llvm.masked.load.v16f32.p0"(%66, %40, %62, %65) : (!llvm.ptr, i32, vector<16xi1>, vector<16xf32>) -> vector<16xf32>
    %68 = llvm.mlir.undef : vector<16xf32>
    %69 = llvm.insertelement %41, %68[%43 : i64] : vector<16xf32>
    %70 = llvm.shufflevector %69, %68 [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] : vector<16xf32>
    %71 = llvm.getelementptr %36[%46] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    %72 = llvm.call_intrinsic "llvm.masked.load.v16f32.p0"(%71, %40, %62, %70) : (!llvm.ptr, i32, vector<16xi1>, vector<16xf32>) -> vector<16xf32>
    %73 = llvm.fadd %67, %72 : vector<16xf32>
    %74 = llvm.getelementptr %37[%46] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    llvm.call_intrinsic "llvm.masked.store.v16f32.p0"(%73, %74, %40, %62) : (vector<16xf32>, !llvm.ptr, i32, vector<16xi1>) -> ()
    %75 = llvm.getelementptr %38[%46] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    llvm.call_intrinsic "llvm.masked.store.v16f32.p0"(%73, %75, %40, %62) : (vector<16xf32>, !llvm.ptr, i32, vector<16xi1>) -> ()
    llvm.br ^bb6
  ^bb5:
    llvm.br ^bb6
  ^bb6:
    llvm.return
  }
  llvm.func internal @matmul.body(%context_2: !llvm.ptr, %76: !llvm.ptr, %77: !llvm.ptr, %78: !llvm.ptr, %79: i64, %80: i64) attributes {always_inline} {
    %81 = llvm.mlir.constant(16) : i64
    %82 = llvm.mlir.constant(4 : i32) : i32
    %83 = llvm.mlir.constant(0.000000e+00 : f32) : f32
    %84 = llvm.mlir.constant(dense<[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]> : vector<16xi32>) : vector<16xi32>
    %85 = llvm.mlir.constant(2) : i64
    %86 = llvm.mlir.constant(3) : i64
    %87 = llvm.mlir.constant(5) : i64
    %88 = llvm.mlir.constant(1) : i64
    %89 = llvm.mlir.constant(0) : i64
    %90 = llvm.mlir.constant(4) : i64
    %91 = llvm.mlir.constant(256) : i64
    %92 = llvm.mul %91, %90 : i64
    %93 = llvm.call @mw_borrow(%context_2, %92) : (!llvm.ptr, i64) -> !llvm.ptr
    %94 = llvm.ptrtoint %93 : !llvm.ptr to i64
    %95 = llvm.icmp "ne" %94, %89 : i64
    llvm.cond_br %95, ^bb2, ^bb1
  ^bb1:
    llvm.return
  ^bb2:
    llvm.br ^bb3(%79 : i64)
  ^bb3(%96: i64):
    %97 = llvm.icmp "slt" %96, %80 : i64
    llvm.cond_br %97, ^bb4, ^bb17
  ^bb4:
    %98 = llvm.udiv %87, %86 : i64
    %99 = llvm.udiv %89, %88 : i64
    %100 = llvm.mul %99, %86 : i64
    %101 = llvm.udiv %98, %88 : i64
    %102 = llvm.mul %101, %86 : i64
    %103 = llvm.trunc %85 : i64 to i32
    %104 = llvm.mlir.undef : vector<16xi32>
    %105 = llvm.insertelement %103, %104[%89 : i64] : vector<16xi32>
    %106 = llvm.shufflevector %105, %104 [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] : vector<16xi32>
    %107 = llvm.icmp "slt" %84, %106 : vector<16xi32>
    %108 = llvm.call_intrinsic "llvm.smax.i64"(%85, %88) : (i64, i64) -> i64
    llvm.br ^bb5(%89 : i64)
  ^bb5(%109: i64):
    %110 = llvm.icmp "slt" %109, %108 : i64
    llvm.cond_br %110, ^bb6, ^bb16
  ^bb6:
    %111 = llvm.mul %109, %85 : i64
    %112 = llvm.sub %85, %109 : i64
    %113 = llvm.call_intrinsic "llvm.smin.i64"(%112, %85) : (i64, i64) -> i64
    llvm.br ^bb7(%89 : i64)
  ^bb7(%114: i64):
    %115 = llvm.icmp "slt" %114, %113 : i64
    llvm.cond_br %115, ^bb8, ^bb9
  ^bb8:
    %116 = llvm.mul %114, %85 : i64
    %117 = llvm.add %111, %116 : i64
    %118 = llvm.mlir.undef : vector<16xf32>
    %119 = llvm.insertelement %83, %118[%89 : i64] : vector<16xf32>
    %120 = llvm.shufflevector %119, %118 [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] : vector<16xf32>
    %121 = llvm.getelementptr %77[%117] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    %122 = llvm.call_intrinsic "llvm.masked.load.v16f32.p0"(%121, %82, %107, %120) : (!llvm.ptr, i32, vector<16xi1>, vector<16xf32>) -> vector<16xf32>
    %123 = llvm.mul %114, %81 : i64
    %124 = llvm.getelementptr %93[%123] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    llvm.store %122, %124 {alignment = 4 : i64} : vector<16xf32>, !llvm.ptr
    %125 = llvm.add %114, %88 : i64
    llvm.br ^bb7(%125 : i64)
  ^bb9:
    %126 = llvm.add %109, %85 : i64
    %127 = llvm.icmp "slt" %126, %85 : i64
    %128 = llvm.add %111, %90 : i64
    %129 = llvm.add %111, %81 : i64
    %130 = llvm.mul %109, %85 : i64
    %131 = llvm.sub %129, %130 : i64
    %132 = llvm.select %127, %128, %131 : i1, i64
    %133 = llvm.icmp "eq" %109, %89 : i64
    llvm.br ^bb10(%100, %89 : i64, i64)
  ^bb10(%134: i64, %135: i64):
    %136 = llvm.icmp "slt" %134, %102 : i64
    llvm.cond_br %136, ^bb11, ^bb15
  ^bb11:
    %137 = llvm.add %134, %88 : i64
    %138 = llvm.add %134, %85 : i64
    %139 = llvm.mul %134, %85 : i64
    %140 = llvm.add %109, %139 : i64
    %141 = llvm.mul %137, %85 : i64
    %142 = llvm.add %109, %141 : i64
    %143 = llvm.mul %138, %85 : i64
    %144 = llvm.add %109, %143 : i64
    %145 = llvm.mlir.undef : vector<16xf32>
    %146 = llvm.insertelement %83, %145[%89 : i64] : vector<16xf32>
    %147 = llvm.shufflevector %146, %145 [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] : vector<16xf32>
    llvm.br ^bb12(%89, %147, %147, %147 : i64, vector<16xf32>, vector<16xf32>, vector<16xf32>)
  ^bb12(%148: i64, %149: vector<16xf32>, %150: vector<16xf32>, %151: vector<16xf32>):
    %152 = llvm.icmp "slt" %148, %113 : i64
    llvm.cond_br %152, ^bb13, ^bb14
  ^bb13:
    %153 = llvm.mul %148, %81 : i64
    %154 = llvm.getelementptr %93[%153] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    %155 = llvm.load %154 {alignment = 4 : i64} : !llvm.ptr -> vector<16xf32>
    %156 = llvm.add %140, %148 : i64
    %157 = llvm.getelementptr %76[%156] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    %158 = llvm.load %157 {alignment = 4 : i64} : !llvm.ptr -> f32
    %159 = llvm.mlir.undef : vector<16xf32>
    %160 = llvm.insertelement %158, %159[%89 : i64] : vector<16xf32>
    %161 = llvm.shufflevector %160, %159 [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] : vector<16xf32>
    %162 = llvm.fmul %161, %155 {fastmathFlags = #llvm.fastmath<contract>} : vector<16xf32>
    %163 = llvm.fadd %162, %149 {fastmathFlags = #llvm.fastmath<contract>} : vector<16xf32>
    %164 = llvm.add %142, %148 : i64
    %165 = llvm.getelementptr %76[%164] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    %166 = llvm.load %165 {alignment = 4 : i64} : !llvm.ptr -> f32
    %167 = llvm.mlir.undef : vector<16xf32>
    %168 = llvm.insertelement %166, %167[%89 : i64] : vector<16xf32>
    %169 = llvm.shufflevector %168, %167 [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] : vector<16xf32>
    %170 = llvm.fmul %169, %155 {fastmathFlags = #llvm.fastmath<contract>} : vector<16xf32>
    %171 = llvm.fadd %170, %150 {fastmathFlags = #llvm.fastmath<contract>} : vector<16xf32>
    %172 = llvm.add %144, %148 : i64
    %173 = llvm.getelementptr %76[%172] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    %174 = llvm.load %173 {alignment = 4 : i64} : !llvm.ptr -> f32
    %175 = llvm.mlir.undef : vector<16xf32>
    %176 = llvm.insertelement %174, %175[%89 : i64] : vector<16xf32>
    %177 = llvm.shufflevector %176, %175 [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] : vector<16xf32>
    %178 = llvm.fmul %177, %155 {fastmathFlags = #llvm.fastmath<contract>} : vector<16xf32>
    %179 = llvm.fadd %178, %151 {fastmathFlags = #llvm.fastmath<contract>} : vector<16xf32>
    %180 = llvm.add %148, %88 : i64
    llvm.br ^bb12(%180, %163, %171, %179 : i64, vector<16xf32>, vector<16xf32>, vector<16xf32>)
  ^bb14:
    %181 = llvm.mul %134, %85 : i64
    %182 = llvm.mul %137, %85 : i64
    %183 = llvm.mul %138, %85 : i64
    %184 = llvm.getelementptr %78[%181] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    llvm.call_intrinsic "llvm.masked.store.v16f32.p0"(%149, %184, %82, %107) : (vector<16xf32>, !llvm.ptr, i32, vector<16xi1>) -> ()
    %185 = llvm.getelementptr %78[%182] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    llvm.call_intrinsic "llvm.masked.store.v16f32.p0"(%150, %185, %82, %107) : (vector<16xf32>, !llvm.ptr, i32, vector<16xi1>) -> ()
    %186 = llvm.getelementptr %78[%183] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    llvm.call_intrinsic "llvm.masked.store.v16f32.p0"(%151, %186, %82, %107) : (vector<16xf32>, !llvm.ptr, i32, vector<16xi1>) -> ()
    %187 = llvm.add %134, %86 : i64
    llvm.br ^bb10(%187, %135 : i64, i64)
  ^bb15:
    %188 = llvm.add %109, %85 : i64
    llvm.br ^bb5(%188 : i64)
  ^bb16:
    %189 = llvm.add %96, %88 : i64
    llvm.br ^bb3(%189 : i64)
  ^bb17:
    llvm.call @mw_give_back(%93) : (!llvm.ptr) -> ()
    llvm.return
  }
  llvm.func @mw_borrow(!llvm.ptr, i64) -> !llvm.ptr
  llvm.func @mw_give_back(!llvm.ptr)
  llvm.func internal @matmul.task(%context_3: !llvm.ptr, %190: !llvm.ptr, %191: i64, %192: i64) {
    %193 = llvm.mlir.constant(2) : i64
    %194 = llvm.mlir.constant(1) : i64
    %195 = llvm.load %190 : !llvm.ptr -> !llvm.ptr
    %196 = llvm.getelementptr %190[%194] : (!llvm.ptr, i64) -> !llvm.ptr, i64
    %197 = llvm.load %196 : !llvm.ptr -> !llvm.ptr
    %198 = llvm.getelementptr %190[%193] : (!llvm.ptr, i64) -> !llvm.ptr, i64
    %199 = llvm.load %198 : !llvm.ptr -> !llvm.ptr
    llvm.call @matmul.body(%context_3, %195, %197, %199, %191, %192) : (!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr, i64, i64) -> ()
    llvm.return
  }
  llvm.func internal @matmul.launch(%context_4: !llvm.ptr, %200: !llvm.ptr, %201: !llvm.ptr, %202: !llvm.ptr, %203: i64, %204: i64) -> i32 attributes {no_inline} {
    %205 = llvm.mlir.constant(2) : i64
    %206 = llvm.mlir.constant(1) : i64
    %207 = llvm.mlir.constant(3) : i64
    %208 = llvm.alloca %207 x i64 {alignment = 8 : i64} : (i64) -> !llvm.ptr
    llvm.store %200, %208 : !llvm.ptr, !llvm.ptr
    %209 = llvm.getelementptr %208[%206] : (!llvm.ptr, i64) -> !llvm.ptr, i64
    llvm.store %201, %209 : !llvm.ptr, !llvm.ptr
    %210 = llvm.getelementptr %208[%205] : (!llvm.ptr, i64) -> !llvm.ptr, i64
    llvm.store %202, %210 : !llvm.ptr, !llvm.ptr
    %211 = llvm.mlir.addressof @matmul.task : !llvm.ptr
    %212 = llvm.call @mw_parallel(%context_4, %211, %208, %203, %204) : (!llvm.ptr, !llvm.ptr, !llvm.ptr, i64, i64) -> i32
    llvm.return %212 : i32
  }
  llvm.func @mw_parallel(!llvm.ptr, !llvm.ptr, !llvm.ptr, i64, i64) -> i32
  llvm.func internal @map.body(%context_5: !llvm.ptr, %213: !llvm.ptr, %214: !llvm.ptr, %215: i64, %216: i64) attributes {always_inline} {
    %217 = llvm.mlir.constant(4 : i32) : i32
    %218 = llvm.mlir.constant(0.000000e+00 : f32) : f32
    %219 = llvm.mlir.constant(0) : i64
    %220 = llvm.mlir.constant(dense<[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]> : vector<16xi32>) : vector<16xi32>
    %221 = llvm.mlir.constant(6) : i64
    %222 = llvm.mlir.constant(1) : i64
    llvm.br ^bb1(%215 : i64)
  ^bb1(%223: i64):
    %224 = llvm.icmp "slt" %223, %216 : i64
    llvm.cond_br %224, ^bb2, ^bb3
  ^bb2:
    %225 = llvm.trunc %221 : i64 to i32
    %226 = llvm.mlir.undef : vector<16xi32>
    %227 = llvm.insertelement %225, %226[%219 : i64] : vector<16xi32>
    %228 = llvm.shufflevector %227, %226 [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] : vector<16xi32>
    %229 = llvm.icmp "slt" %220, %228 : vector<16xi32>
    %230 = llvm.mlir.undef : vector<16xf32>
    %231 = llvm.insertelement %218, %230[%219 : i64] : vector<16xf32>
    %232 = llvm.shufflevector %231, %230 [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] : vector<16xf32>
    %233 = llvm.getelementptr %213[%219] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    %234 = llvm.call_intrinsic "llvm.masked.load.v16f32.p0"(%233, %217, %229, %232) : (!llvm.ptr, i32, vector<16xi1>, vector<16xf32>) -> vector<16xf32>
    %235 = llvm.call @tanh_v16f32.core(%context_5, %234) : (!llvm.ptr, vector<16xf32>) -> vector<16xf32>
    %236 = llvm.getelementptr %214[%219] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    llvm.call_intrinsic "llvm.masked.store.v16f32.p0"(%235, %236, %217, %229) : (vector<16xf32>, !llvm.ptr, i32, vector<16xi1>) -> ()
    %237 = llvm.add %223, %222 : i64
    llvm.br ^bb1(%237 : i64)
  ^bb3:
    llvm.return
  }
  llvm.func internal @map.task(%context_6: !llvm.ptr, %238: !llvm.ptr, %239: i64, %240: i64) {
    %241 = llvm.mlir.constant(1) : i64
    %242 = llvm.load %238 : !llvm.ptr -> !llvm.ptr
    %243 = llvm.getelementptr %238[%241] : (!llvm.ptr, i64) -> !llvm.ptr, i64
    %244 = llvm.load %243 : !llvm.ptr -> !llvm.ptr
    llvm.call @map.body(%context_6, %242, %244, %239, %240) : (!llvm.ptr, !llvm.ptr, !llvm.ptr, i64, i64) -> ()
    llvm.return
  }
  llvm.func internal @map.launch(%context_7: !llvm.ptr, %245: !llvm.ptr, %246: !llvm.ptr, %247: i64, %248: i64) -> i32 attributes {no_inline} {
    %249 = llvm.mlir.constant(1) : i64
    %250 = llvm.mlir.constant(2) : i64
    %251 = llvm.alloca %250 x i64 {alignment = 8 : i64} : (i64) -> !llvm.ptr
    llvm.store %245, %251 : !llvm.ptr, !llvm.ptr
    %252 = llvm.getelementptr %251[%249] : (!llvm.ptr, i64) -> !llvm.ptr, i64
    llvm.store %246, %252 : !llvm.ptr, !llvm.ptr
    %253 = llvm.mlir.addressof @map.task : !llvm.ptr
    %254 = llvm.call @mw_parallel(%context_7, %253, %251, %247, %248) : (!llvm.ptr, !llvm.ptr, !llvm.ptr, i64, i64) -> i32
    llvm.return %254 : i32
  }
  llvm.func internal @tanh_v16f32.core(%context_8: !llvm.ptr, %255: vector<16xf32>) -> vector<16xf32> attributes {always_inline} {
    %256 = llvm.mlir.constant(2.000000e+00 : f32) : f32
    %257 = llvm.mlir.constant(1.000000e+00 : f32) : f32
    %258 = llvm.mlir.constant(23 : i32) : i32
    %259 = llvm.mlir.constant(127 : i32) : i32
    %260 = llvm.mlir.constant(5.000000e-01 : f32) : f32
    %261 = llvm.mlir.constant(0.166666672 : f32) : f32
    %262 = llvm.mlir.constant(0.0416664556 : f32) : f32
    %263 = llvm.mlir.constant(0.00833329745 : f32) : f32
    %264 = llvm.mlir.constant(0.00139345345 : f32) : f32
    %265 = llvm.mlir.constant(0.000199004309 : f32) : f32
    %266 = llvm.mlir.constant(1.90465421e-09 : f32) : f32
    %267 = llvm.mlir.constant(-0.693147182 : f32) : f32
    %268 = llvm.mlir.constant(0x4B400000 : f32) : f32
    %269 = llvm.mlir.constant(1.44269502 : f32) : f32
    %270 = llvm.mlir.constant(0) : i64
    %271 = llvm.mlir.constant(2.000000e+01 : f32) : f32
    %272 = llvm.call_intrinsic "llvm.fabs.v16f32"(%255) : (vector<16xf32>) -> vector<16xf32>
    %273 = llvm.mlir.undef : vector<16xf32>
    %274 = llvm.insertelement %271, %273[%270 : i64] : vector<16xf32>
    %275 = llvm.shufflevector %274, %273 [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] : vector<16xf32>
    %276 = simd.compare ogt %272, %275 : vector<16xi1>
    %277 = simd.select %276, %275, %272 : vector<16xf32>
    %278 = llvm.fadd %277, %277 : vector<16xf32>
    %279 = llvm.mlir.undef : vector<16xf32>
    %280 = llvm.insertelement %269, %279[%270 : i64] : vector<16xf32>
    %281 = llvm.shufflevector %280, %279 [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] : vector<16xf32>
    %282 = llvm.mlir.undef : vector<16xf32>
    %283 = llvm.insertelement %268, %282[%270 : i64] : vector<16xf32>
    %284 = llvm.shufflevector %283, %282 [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] : vector<16xf32>
    %285 = llvm.call_intrinsic "llvm.fma.v16f32"(%278, %281, %284) : (vector<16xf32>, vector<16xf32>, vector<16xf32>) -> vector<16xf32>
    %286 = llvm.fsub %285, %284 : vector<16xf32>
    %287 = llvm.bitcast %285 : vector<16xf32> to vector<16xi32>
    %288 = llvm.mlir.undef : vector<16xf32>
    %289 = llvm.insertelement %267, %288[%270 : i64] : vector<16xf32>
    %290 = llvm.shufflevector %289, %288 [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] : vector<16xf32>
    %291 = llvm.call_intrinsic "llvm.fma.v16f32"(%286, %290, %278) : (vector<16xf32>, vector<16xf32>, vector<16xf32>) -> vector<16xf32>
    %292 = llvm.mlir.undef : vector<16xf32>
    %293 = llvm.insertelement %266, %292[%270 : i64] : vector<16xf32>
    %294 = llvm.shufflevector %293, %292 [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] : vector<16xf32>
    %295 = llvm.call_intrinsic "llvm.fma.v16f32"(%286, %294, %291) : (vector<16xf32>, vector<16xf32>, vector<16xf32>) -> vector<16xf32>
    %296 = llvm.fmul %295, %295 : vector<16xf32>
    %297 = llvm.mlir.undef : vector<16xf32>
    %298 = llvm.insertelement %265, %297[%270 : i64] : vector<16xf32>
    %299 = llvm.shufflevector %298, %297 [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] : vector<16xf32>
    %300 = llvm.mlir.undef : vector<16xf32>
    %301 = llvm.insertelement %264, %300[%270 : i64] : vector<16xf32>
    %302 = llvm.shufflevector %301, %300 [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] : vector<16xf32>
    %303 = llvm.call_intrinsic "llvm.fma.v16f32"(%299, %295, %302) : (vector<16xf32>, vector<16xf32>, vector<16xf32>) -> vector<16xf32>
    %304 = llvm.mlir.undef : vector<16xf32>
    %305 = llvm.insertelement %263, %304[%270 : i64] : vector<16xf32>
    %306 = llvm.shufflevector %305, %304 [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] : vector<16xf32>
    %307 = llvm.call_intrinsic "llvm.fma.v16f32"(%303, %295, %306) : (vector<16xf32>, vector<16xf32>, vector<16xf32>) -> vector<16xf32>
    %308 = llvm.mlir.undef : vector<16xf32>
    %309 = llvm.insertelement %262, %308[%270 : i64] : vector<16xf32>
    %310 = llvm.shufflevector %309, %308 [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] : vector<16xf32>
    %311 = llvm.call_intrinsic "llvm.fma.v16f32"(%307, %295, %310) : (vector<16xf32>, vector<16xf32>, vector<16xf32>) -> vector<16xf32>
    %312 = llvm.mlir.undef : vector<16xf32>
    %313 = llvm.insertelement %261, %312[%270 : i64] : vector<16xf32>
    %314 = llvm.shufflevector %313, %312 [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] : vector<16xf32>
    %315 = llvm.call_intrinsic "llvm.fma.v16f32"(%311, %295, %314) : (vector<16xf32>, vector<16xf32>, vector<16xf32>) -> vector<16xf32>
    %316 = llvm.mlir.undef : vector<16xf32>
    %317 = llvm.insertelement %260, %316[%270 : i64] : vector<16xf32>
    %318 = llvm.shufflevector %317, %316 [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] : vector<16xf32>
    %319 = llvm.call_intrinsic "llvm.fma.v16f32"(%315, %295, %318) : (vector<16xf32>, vector<16xf32>, vector<16xf32>) -> vector<16xf32>
    %320 = llvm.call_intrinsic "llvm.fma.v16f32"(%296, %319, %295) : (vector<16xf32>, vector<16xf32>, vector<16xf32>) -> vector<16xf32>
    %321 = llvm.mlir.undef : vector<16xi32>
    %322 = llvm.insertelement %259, %321[%270 : i64] : vector<16xi32>
    %323 = llvm.shufflevector %322, %321 [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] : vector<16xi32>
    %324 = llvm.add %287, %323 : vector<16xi32>
    %325 = llvm.mlir.undef : vector<16xi32>
    %326 = llvm.insertelement %258, %325[%270 : i64] : vector<16xi32>
    %327 = llvm.shufflevector %326, %325 [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] : vector<16xi32>
    %328 = llvm.shl %324, %327 : vector<16xi32>
    %329 = llvm.bitcast %328 : vector<16xi32> to vector<16xf32>
    %330 = llvm.mlir.undef : vector<16xf32>
    %331 = llvm.insertelement %257, %330[%270 : i64] : vector<16xf32>
    %332 = llvm.shufflevector %331, %330 [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] : vector<16xf32>
    %333 = llvm.fsub %329, %332 : vector<16xf32>
    %334 = llvm.call_intrinsic "llvm.fma.v16f32"(%329, %320, %333) : (vector<16xf32>, vector<16xf32>, vector<16xf32>) -> vector<16xf32>
    %335 = llvm.mlir.undef : vector<16xf32>
    %336 = llvm.insertelement %256, %335[%270 : i64] : vector<16xf32>
    %337 = llvm.shufflevector %336, %335 [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] : vector<16xf32>
    %338 = llvm.fadd %334, %337 : vector<16xf32>
    %339 = llvm.fdiv %334, %338 : vector<16xf32>
    %340 = llvm.call_intrinsic "llvm.copysign.v16f32"(%339, %255) : (vector<16xf32>, vector<16xf32>) -> vector<16xf32>
    llvm.return %340 : vector<16xf32>
  }
  llvm.func @mw.main(%context_9: !llvm.ptr) -> i32 attributes {dist.signature = (!dist.tensor<3x4xf32, @mesh, "S[1]">, !dist.tensor<4x2xf32, @mesh, "S[0]">) -> !dist.tensor<3x2xf32, @mesh, "R">, abi.arena = #trace<extent 128>, abi.mesh = @mesh} {
    %341 = llvm.mlir.constant(150) : i64
    %342 = llvm.mlir.constant(0 : i32) : i32
    %343 = llvm.mlir.constant(52) : i64
    %344 = llvm.mlir.constant(64) : i64
    %345 = llvm.mlir.constant(0) : i64
    %346 = llvm.mlir.constant(2) : i64
    %347 = llvm.mlir.constant(1) : i64
    %348 = llvm.getelementptr %context_9[%347] : (!llvm.ptr, i64) -> !llvm.ptr, i64
    %349 = llvm.load %348 : !llvm.ptr -> !llvm.ptr
    %350 = llvm.getelementptr %context_9[%346] : (!llvm.ptr, i64) -> !llvm.ptr, i64
    %351 = llvm.load %350 : !llvm.ptr -> !llvm.ptr
    %352 = llvm.load %351 : !llvm.ptr -> !llvm.ptr
    %353 = llvm.getelementptr %351[%347] : (!llvm.ptr, i64) -> !llvm.ptr, i64
    %354 = llvm.load %353 : !llvm.ptr -> !llvm.ptr
    %355 = llvm.getelementptr %351[%346] : (!llvm.ptr, i64) -> !llvm.ptr, i64
    %356 = llvm.load %355 : !llvm.ptr -> !llvm.ptr
    %357 = llvm.getelementptr %349[%345] : (!llvm.ptr, i64) -> !llvm.ptr, i8
    %358 = llvm.getelementptr %349[%344] : (!llvm.ptr, i64) -> !llvm.ptr, i8
    %359 = llvm.mlir.addressof @constant.data : !llvm.ptr
    llvm.call @mw_note_step(%context_9, %359) : (!llvm.ptr, !llvm.ptr) -> ()
    %360 = llvm.call @matmul.launch(%context_9, %352, %354, %357, %347, %343) : (!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr, i64, i64) -> i32
    %361 = llvm.icmp "eq" %360, %342 : i32
    llvm.cond_br %361, ^bb1, ^bb4(%360 : i32)
  ^bb1:
    %362 = llvm.mlir.addressof @constant.data_1 : !llvm.ptr
    llvm.call @mw_note_step(%context_9, %362) : (!llvm.ptr, !llvm.ptr) -> ()
    %363 = llvm.call @allreduce.mesh.0(%context_9, %357, %358) : (!llvm.ptr, !llvm.ptr, !llvm.ptr) -> i32
    %364 = llvm.icmp "eq" %363, %342 : i32
    llvm.cond_br %364, ^bb2, ^bb4(%363 : i32)
  ^bb2:
    %365 = llvm.mlir.addressof @constant.data_2 : !llvm.ptr
    llvm.call @mw_note_step(%context_9, %365) : (!llvm.ptr, !llvm.ptr) -> ()
    %366 = llvm.call @map.launch(%context_9, %358, %356, %347, %341) : (!llvm.ptr, !llvm.ptr, !llvm.ptr, i64, i64) -> i32
    %367 = llvm.icmp "eq" %366, %342 : i32
    llvm.cond_br %367, ^bb3, ^bb4(%366 : i32)
  ^bb3:
    %368 = llvm.mlir.zero : !llvm.ptr
    llvm.call @mw_note_step(%context_9, %368) : (!llvm.ptr, !llvm.ptr) -> ()
    llvm.return %342 : i32
  ^bb4(%369: i32):
    llvm.return %369 : i32
  }
  llvm.mlir.global internal constant @constant.data(dense<[7856930207825028459, 7310478456560383073, 7018134777293141107, 4123741931532739955, 2357, 0, 0, 0]> : tensor<8xi64>) {addr_space = 0 : i32} : !llvm.array<8 x i64>
  llvm.func @mw_note_step(!llvm.ptr, !llvm.ptr)
  llvm.mlir.global internal constant @constant.data_1(dense<[7598807758542761827, 7310024357916009846, 8315179870714033508, 8314037903335513972, 3835160850930230373, 9, 0, 0]> : tensor<8xi64>) {addr_space = 0 : i32} : !llvm.array<8 x i64>
  llvm.mlir.global internal constant @constant.data_2(dense<[7856930207825028459, 6878249410477256801, 7234315238591194482, 2591794700841006, 0, 0, 0, 0]> : tensor<8xi64>) {addr_space = 0 : i32} : !llvm.array<8 x i64>
}
