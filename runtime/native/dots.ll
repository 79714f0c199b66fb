; The products of a vector and a matrix that is too large for a core's caches. They are bound by
; memory, and the prefetchers fetch more at once from eight rows that lie far apart than from the
; neighbouring rows that BLAS reads. Each row is a whole number of vectors of 32 bytes; wider ones
; would more often lie across two cache lines.
; Unlike the other files this one is optimised, and it is compiled with the first use of BLAS.

declare i64 @llvm.smin.i64(i64, i64)
declare <8 x float> @llvm.fmuladd.v8f32(<8 x float>, <8 x float>, <8 x float>)
declare <4 x double> @llvm.fmuladd.v4f64(<4 x double>, <4 x double>, <4 x double>)
declare float @llvm.vector.reduce.fadd.v8f32(float, <8 x float>)
declare double @llvm.vector.reduce.fadd.v4f64(double, <4 x double>)

; The last stream may be short. It then computes the last row again.
define internal i64 @row_of(i64 %at, i64 %stream, i64 %count, i64 %last) alwaysinline {
  %first = mul i64 %stream, %count
  %row = add i64 %first, %at
  %within = call i64 @llvm.smin.i64(i64 %row, i64 %last)
  ret i64 %within
}

define internal void @add_products(i1 %is_double, ptr %sum, ptr %column, i64 %row, i64 %stride, <4 x i64> %factors) alwaysinline {
entry:
  %offset = mul i64 %row, %stride
  %address = getelementptr i8, ptr %column, i64 %offset
  br i1 %is_double, label %doubles, label %floats
doubles:
  %d.elements = load <4 x double>, ptr %address, align 8
  %d.factors = bitcast <4 x i64> %factors to <4 x double>
  %d.before = load <4 x double>, ptr %sum
  %d.after = call <4 x double> @llvm.fmuladd.v4f64(<4 x double> %d.elements, <4 x double> %d.factors, <4 x double> %d.before)
  store <4 x double> %d.after, ptr %sum
  ret void
floats:
  %s.elements = load <8 x float>, ptr %address, align 4
  %s.factors = bitcast <4 x i64> %factors to <8 x float>
  %s.before = load <8 x float>, ptr %sum
  %s.after = call <8 x float> @llvm.fmuladd.v8f32(<8 x float> %s.elements, <8 x float> %s.factors, <8 x float> %s.before)
  store <8 x float> %s.after, ptr %sum
  ret void
}

define internal void @store_total(i1 %is_double, ptr %sum, ptr %y, i64 %row, i64 %stride) alwaysinline {
entry:
  %offset = mul i64 %row, %stride
  %address = getelementptr i8, ptr %y, i64 %offset
  br i1 %is_double, label %doubles, label %floats
doubles:
  %d.lanes = load <4 x double>, ptr %sum
  %d.total = call reassoc double @llvm.vector.reduce.fadd.v4f64(double -0.0, <4 x double> %d.lanes)
  store double %d.total, ptr %address
  ret void
floats:
  %s.lanes = load <8 x float>, ptr %sum
  %s.total = call reassoc float @llvm.vector.reduce.fadd.v8f32(float -0.0, <8 x float> %s.lanes)
  store float %s.total, ptr %address
  ret void
}

; y = matrix x. Being inlined, it is compiled once for each precision.
define internal void @dots(i1 %is_double, i32 %rows, i32 %columns, ptr %matrix, i32 %leading, ptr %x, ptr %y, i32 %y.step) alwaysinline {
entry:
  %sum.0 = alloca <4 x i64>
  %sum.1 = alloca <4 x i64>
  %sum.2 = alloca <4 x i64>
  %sum.3 = alloca <4 x i64>
  %sum.4 = alloca <4 x i64>
  %sum.5 = alloca <4 x i64>
  %sum.6 = alloca <4 x i64>
  %sum.7 = alloca <4 x i64>
  %size = select i1 %is_double, i64 8, i64 4
  %height = zext i32 %rows to i64
  %width = zext i32 %columns to i64
  %leading.wide = zext i32 %leading to i64
  %y.step.wide = zext i32 %y.step to i64
  %row.bytes = mul i64 %width, %size
  %stride = mul i64 %leading.wide, %size
  %y.stride = mul i64 %y.step.wide, %size
  %last = sub i64 %height, 1
  %count.less = lshr i64 %last, 3
  %count = add i64 %count.less, 1
  br label %start
start:
  %at = phi i64 [ 0, %entry ], [ %next, %finish ]
  store <4 x i64> zeroinitializer, ptr %sum.0
  %row.0 = call i64 @row_of(i64 %at, i64 0, i64 %count, i64 %last)
  store <4 x i64> zeroinitializer, ptr %sum.1
  %row.1 = call i64 @row_of(i64 %at, i64 1, i64 %count, i64 %last)
  store <4 x i64> zeroinitializer, ptr %sum.2
  %row.2 = call i64 @row_of(i64 %at, i64 2, i64 %count, i64 %last)
  store <4 x i64> zeroinitializer, ptr %sum.3
  %row.3 = call i64 @row_of(i64 %at, i64 3, i64 %count, i64 %last)
  store <4 x i64> zeroinitializer, ptr %sum.4
  %row.4 = call i64 @row_of(i64 %at, i64 4, i64 %count, i64 %last)
  store <4 x i64> zeroinitializer, ptr %sum.5
  %row.5 = call i64 @row_of(i64 %at, i64 5, i64 %count, i64 %last)
  store <4 x i64> zeroinitializer, ptr %sum.6
  %row.6 = call i64 @row_of(i64 %at, i64 6, i64 %count, i64 %last)
  store <4 x i64> zeroinitializer, ptr %sum.7
  %row.7 = call i64 @row_of(i64 %at, i64 7, i64 %count, i64 %last)
  br label %multiply
multiply:
  %done = phi i64 [ 0, %start ], [ %further, %multiply ]
  %x.part = getelementptr i8, ptr %x, i64 %done
  %factors = load <4 x i64>, ptr %x.part, align 4
  %column = getelementptr i8, ptr %matrix, i64 %done
  call void @add_products(i1 %is_double, ptr %sum.0, ptr %column, i64 %row.0, i64 %stride, <4 x i64> %factors)
  call void @add_products(i1 %is_double, ptr %sum.1, ptr %column, i64 %row.1, i64 %stride, <4 x i64> %factors)
  call void @add_products(i1 %is_double, ptr %sum.2, ptr %column, i64 %row.2, i64 %stride, <4 x i64> %factors)
  call void @add_products(i1 %is_double, ptr %sum.3, ptr %column, i64 %row.3, i64 %stride, <4 x i64> %factors)
  call void @add_products(i1 %is_double, ptr %sum.4, ptr %column, i64 %row.4, i64 %stride, <4 x i64> %factors)
  call void @add_products(i1 %is_double, ptr %sum.5, ptr %column, i64 %row.5, i64 %stride, <4 x i64> %factors)
  call void @add_products(i1 %is_double, ptr %sum.6, ptr %column, i64 %row.6, i64 %stride, <4 x i64> %factors)
  call void @add_products(i1 %is_double, ptr %sum.7, ptr %column, i64 %row.7, i64 %stride, <4 x i64> %factors)
  %further = add i64 %done, 32
  %within = icmp ult i64 %further, %row.bytes
  br i1 %within, label %multiply, label %finish
finish:
  call void @store_total(i1 %is_double, ptr %sum.0, ptr %y, i64 %row.0, i64 %y.stride)
  call void @store_total(i1 %is_double, ptr %sum.1, ptr %y, i64 %row.1, i64 %y.stride)
  call void @store_total(i1 %is_double, ptr %sum.2, ptr %y, i64 %row.2, i64 %y.stride)
  call void @store_total(i1 %is_double, ptr %sum.3, ptr %y, i64 %row.3, i64 %y.stride)
  call void @store_total(i1 %is_double, ptr %sum.4, ptr %y, i64 %row.4, i64 %y.stride)
  call void @store_total(i1 %is_double, ptr %sum.5, ptr %y, i64 %row.5, i64 %y.stride)
  call void @store_total(i1 %is_double, ptr %sum.6, ptr %y, i64 %row.6, i64 %y.stride)
  call void @store_total(i1 %is_double, ptr %sum.7, ptr %y, i64 %row.7, i64 %y.stride)
  %next = add i64 %at, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %start, label %end
end:
  ret void
}

define internal <4 x i64> @spread(i1 %is_double, ptr %x, i64 %position) alwaysinline {
entry:
  br i1 %is_double, label %doubles, label %floats
doubles:
  %d.address = getelementptr i64, ptr %x, i64 %position
  %d.one = load <1 x i64>, ptr %d.address, align 8
  %d.all = shufflevector <1 x i64> %d.one, <1 x i64> poison, <4 x i32> zeroinitializer
  ret <4 x i64> %d.all
floats:
  %s.address = getelementptr i32, ptr %x, i64 %position
  %s.one = load <1 x i32>, ptr %s.address, align 4
  %s.all = shufflevector <1 x i32> %s.one, <1 x i32> poison, <8 x i32> zeroinitializer
  %s.bits = bitcast <8 x i32> %s.all to <4 x i64>
  ret <4 x i64> %s.bits
}

; y = x matrix, for a dense y and a multiple of eight rows.
define internal void @combine(i1 %is_double, i32 %rows, i32 %columns, ptr %matrix, i32 %leading, ptr %x, ptr %y) alwaysinline {
entry:
  %sum = alloca <4 x i64>
  %size = select i1 %is_double, i64 8, i64 4
  %height = zext i32 %rows to i64
  %width = zext i32 %columns to i64
  %leading.wide = zext i32 %leading to i64
  %row.bytes = mul i64 %width, %size
  %stride = mul i64 %leading.wide, %size
  %count = lshr i64 %height, 3
  br label %start
start:
  %at = phi i64 [ 0, %entry ], [ %next, %finish ]
  %is_first = icmp eq i64 %at, 0
  %row.0 = call i64 @row_of(i64 %at, i64 0, i64 %count, i64 %height)
  %factors.0 = call <4 x i64> @spread(i1 %is_double, ptr %x, i64 %row.0)
  %row.1 = call i64 @row_of(i64 %at, i64 1, i64 %count, i64 %height)
  %factors.1 = call <4 x i64> @spread(i1 %is_double, ptr %x, i64 %row.1)
  %row.2 = call i64 @row_of(i64 %at, i64 2, i64 %count, i64 %height)
  %factors.2 = call <4 x i64> @spread(i1 %is_double, ptr %x, i64 %row.2)
  %row.3 = call i64 @row_of(i64 %at, i64 3, i64 %count, i64 %height)
  %factors.3 = call <4 x i64> @spread(i1 %is_double, ptr %x, i64 %row.3)
  %row.4 = call i64 @row_of(i64 %at, i64 4, i64 %count, i64 %height)
  %factors.4 = call <4 x i64> @spread(i1 %is_double, ptr %x, i64 %row.4)
  %row.5 = call i64 @row_of(i64 %at, i64 5, i64 %count, i64 %height)
  %factors.5 = call <4 x i64> @spread(i1 %is_double, ptr %x, i64 %row.5)
  %row.6 = call i64 @row_of(i64 %at, i64 6, i64 %count, i64 %height)
  %factors.6 = call <4 x i64> @spread(i1 %is_double, ptr %x, i64 %row.6)
  %row.7 = call i64 @row_of(i64 %at, i64 7, i64 %count, i64 %height)
  %factors.7 = call <4 x i64> @spread(i1 %is_double, ptr %x, i64 %row.7)
  br label %multiply
multiply:
  %done = phi i64 [ 0, %start ], [ %further, %multiply ]
  %y.part = getelementptr i8, ptr %y, i64 %done
  %stored = load <4 x i64>, ptr %y.part, align 4
  %before = select i1 %is_first, <4 x i64> zeroinitializer, <4 x i64> %stored
  store <4 x i64> %before, ptr %sum
  %column = getelementptr i8, ptr %matrix, i64 %done
  call void @add_products(i1 %is_double, ptr %sum, ptr %column, i64 %row.0, i64 %stride, <4 x i64> %factors.0)
  call void @add_products(i1 %is_double, ptr %sum, ptr %column, i64 %row.1, i64 %stride, <4 x i64> %factors.1)
  call void @add_products(i1 %is_double, ptr %sum, ptr %column, i64 %row.2, i64 %stride, <4 x i64> %factors.2)
  call void @add_products(i1 %is_double, ptr %sum, ptr %column, i64 %row.3, i64 %stride, <4 x i64> %factors.3)
  call void @add_products(i1 %is_double, ptr %sum, ptr %column, i64 %row.4, i64 %stride, <4 x i64> %factors.4)
  call void @add_products(i1 %is_double, ptr %sum, ptr %column, i64 %row.5, i64 %stride, <4 x i64> %factors.5)
  call void @add_products(i1 %is_double, ptr %sum, ptr %column, i64 %row.6, i64 %stride, <4 x i64> %factors.6)
  call void @add_products(i1 %is_double, ptr %sum, ptr %column, i64 %row.7, i64 %stride, <4 x i64> %factors.7)
  %after = load <4 x i64>, ptr %sum
  store <4 x i64> %after, ptr %y.part, align 4
  %further = add i64 %done, 32
  %within = icmp ult i64 %further, %row.bytes
  br i1 %within, label %multiply, label %finish
finish:
  %next = add i64 %at, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %start, label %end
end:
  ret void
}

define void @mw_sdots(i1 %flipped, i32 %rows, i32 %columns, ptr %matrix, i32 %leading, ptr %x, ptr %y, i32 %y.step) {
entry:
  br i1 %flipped, label %combine, label %dots
combine:
  call void @combine(i1 false, i32 %rows, i32 %columns, ptr %matrix, i32 %leading, ptr %x, ptr %y)
  ret void
dots:
  call void @dots(i1 false, i32 %rows, i32 %columns, ptr %matrix, i32 %leading, ptr %x, ptr %y, i32 %y.step)
  ret void
}

define void @mw_ddots(i1 %flipped, i32 %rows, i32 %columns, ptr %matrix, i32 %leading, ptr %x, ptr %y, i32 %y.step) {
entry:
  br i1 %flipped, label %combine, label %dots
combine:
  call void @combine(i1 true, i32 %rows, i32 %columns, ptr %matrix, i32 %leading, ptr %x, ptr %y)
  ret void
dots:
  call void @dots(i1 true, i32 %rows, i32 %columns, ptr %matrix, i32 %leading, ptr %x, ptr %y, i32 %y.step)
  ret void
}
