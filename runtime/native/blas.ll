; Row-major matrix products of any size, on a BLAS that counts in 32 bits. blas.py loads it.

; sgemm, dgemm, sgemv and dgemv
@mw_blas_routines = global [4 x ptr] zeroinitializer
; The two routines of dots.ll
@mw_dots_routines = global [2 x ptr] zeroinitializer
; A semaphore that counts how many more threads the library can take at once.
@mw_blas_places = global [8 x i64] zeroinitializer

; The library adds sizes to each other, so they stay well below what it can count.
@most_for_blas = internal constant i64 1073741824

; More than a core's own caches hold.
@least_for_dots = internal constant i64 1048576

declare i32 @sem_wait(ptr)
declare i32 @sem_post(ptr)
declare i64 @llvm.smax.i64(i64, i64)

; `vector` is 1 if the left operand always has one row, 2 if the right has one column, or else 0.
define void @mw_cblas_sgemm(i64 %vector, i64 %flips, i64 %m, i64 %n, i64 %k, ptr %a, i64 %lda, ptr %b, i64 %ldb, ptr %c, i64 %ldc) {
  call void @product(i64 4, i1 false, i64 %vector, i64 %flips, i64 %m, i64 %n, i64 %k, ptr %a, i64 %lda, ptr %b, i64 %ldb, ptr %c, i64 %ldc)
  ret void
}

; Bit 0 of `flips` says that the left operand is stored transposed, and bit 1 the right.
define void @mw_cblas_dgemm(i64 %vector, i64 %flips, i64 %m, i64 %n, i64 %k, ptr %a, i64 %lda, ptr %b, i64 %ldb, ptr %c, i64 %ldc) {
  call void @product(i64 8, i1 false, i64 %vector, i64 %flips, i64 %m, i64 %n, i64 %k, ptr %a, i64 %lda, ptr %b, i64 %ldb, ptr %c, i64 %ldc)
  ret void
}

; The distance between stored rows does not matter if there is only one.
define internal i64 @leading(i1 %flipped, i64 %rows, i64 %columns, i64 %stated) {
  %outer = select i1 %flipped, i64 %columns, i64 %rows
  %inner = select i1 %flipped, i64 %rows, i64 %columns
  %several = icmp sgt i64 %outer, 1
  %least = call i64 @llvm.smax.i64(i64 %inner, i64 1)
  %leading = select i1 %several, i64 %stated, i64 %least
  ret i64 %leading
}

define internal ptr @element(ptr %matrix, i64 %size, i1 %flipped, i64 %leading, i64 %row, i64 %column) {
  %outer = select i1 %flipped, i64 %column, i64 %row
  %inner = select i1 %flipped, i64 %row, i64 %column
  %start = mul i64 %outer, %leading
  %index = add i64 %start, %inner
  %offset = mul i64 %index, %size
  %element = getelementptr i8, ptr %matrix, i64 %offset
  ret ptr %element
}

; Halves m, n or k until all numbers fit: first one that is too large itself, and then one that
; counts rows which lie too far apart.
define internal void @product(i64 %size, i1 %adds, i64 %vector, i64 %flips, i64 %m, i64 %n, i64 %k, ptr %a, i64 %lda.stated, ptr %b, i64 %ldb.stated, ptr %c, i64 %ldc.stated) {
entry:
  %flip.a = trunc i64 %flips to i1
  %flip.b = icmp uge i64 %flips, 2
  %lda = call i64 @leading(i1 %flip.a, i64 %m, i64 %k, i64 %lda.stated)
  %ldb = call i64 @leading(i1 %flip.b, i64 %k, i64 %n, i64 %ldb.stated)
  %ldc = call i64 @leading(i1 false, i64 %m, i64 %n, i64 %ldc.stated)
  %most = load i64, ptr @most_for_blas
  %m.large = icmp sgt i64 %m, %most
  %n.large = icmp sgt i64 %n, %most
  %k.large = icmp sgt i64 %k, %most
  %a.wide = icmp sgt i64 %lda, %most
  %b.wide = icmp sgt i64 %ldb, %most
  %c.wide = icmp sgt i64 %ldc, %most
  %a.rows = select i1 %flip.a, i64 3, i64 1
  %b.rows = select i1 %flip.b, i64 2, i64 3
  %for.c = select i1 %c.wide, i64 1, i64 0
  %for.b = select i1 %b.wide, i64 %b.rows, i64 %for.c
  %for.a = select i1 %a.wide, i64 %a.rows, i64 %for.b
  %for.k = select i1 %k.large, i64 3, i64 %for.a
  %for.n = select i1 %n.large, i64 2, i64 %for.k
  %cut = select i1 %m.large, i64 1, i64 %for.n
  %fits = icmp eq i64 %cut, 0
  br i1 %fits, label %queue, label %halve
queue:
  %error = call i32 @sem_wait(ptr @mw_blas_places)
  %admitted = icmp eq i32 %error, 0
  br i1 %admitted, label %multiply, label %queue
multiply:
  call void @call_blas(i64 %size, i1 %adds, i64 %vector, i1 %flip.a, i1 %flip.b, i64 %m, i64 %n, i64 %k, ptr %a, i64 %lda, ptr %b, i64 %ldb, ptr %c, i64 %ldc)
  call i32 @sem_post(ptr @mw_blas_places)
  ret void
halve:
  %cuts.m = icmp eq i64 %cut, 1
  %cuts.n = icmp eq i64 %cut, 2
  %cuts.k = icmp eq i64 %cut, 3
  %m.half = lshr i64 %m, 1
  %n.half = lshr i64 %n, 1
  %k.half = lshr i64 %k, 1
  %m.first = select i1 %cuts.m, i64 %m.half, i64 %m
  %n.first = select i1 %cuts.n, i64 %n.half, i64 %n
  %k.first = select i1 %cuts.k, i64 %k.half, i64 %k
  call void @product(i64 %size, i1 %adds, i64 %vector, i64 %flips, i64 %m.first, i64 %n.first, i64 %k.first, ptr %a, i64 %lda, ptr %b, i64 %ldb, ptr %c, i64 %ldc)
  %m.done = select i1 %cuts.m, i64 %m.half, i64 0
  %n.done = select i1 %cuts.n, i64 %n.half, i64 0
  %k.done = select i1 %cuts.k, i64 %k.half, i64 0
  %m.rest = sub i64 %m, %m.done
  %n.rest = sub i64 %n, %n.done
  %k.rest = sub i64 %k, %k.done
  %a.rest = call ptr @element(ptr %a, i64 %size, i1 %flip.a, i64 %lda, i64 %m.done, i64 %k.done)
  %b.rest = call ptr @element(ptr %b, i64 %size, i1 %flip.b, i64 %ldb, i64 %k.done, i64 %n.done)
  %c.rest = call ptr @element(ptr %c, i64 %size, i1 false, i64 %ldc, i64 %m.done, i64 %n.done)
  %adds.rest = or i1 %adds, %cuts.k
  call void @product(i64 %size, i1 %adds.rest, i64 %vector, i64 %flips, i64 %m.rest, i64 %n.rest, i64 %k.rest, ptr %a.rest, i64 %lda, ptr %b.rest, i64 %ldb, ptr %c.rest, i64 %ldc)
  ret void
}

; The rows must be whole vectors of 32 bytes, and there must be enough of them to lie far apart.
; A vector on the left gains only from long rows with no gaps between them.
define internal i1 @suits_dots(i64 %size, i1 %adds, i1 %flipped, i32 %rows, i32 %columns, i32 %leading, i32 %x.step, i32 %y.step) {
  %height = zext i32 %rows to i64
  %width = zext i32 %columns to i64
  %row.bytes = mul i64 %width, %size
  %bytes = mul i64 %row.bytes, %height
  %least = load i64, ptr @least_for_dots
  %large = icmp uge i64 %bytes, %least
  %tall = icmp uge i64 %height, 64
  %odd.bytes = and i64 %row.bytes, 31
  %whole = icmp eq i64 %odd.bytes, 0
  %dense = icmp eq i32 %x.step, 1
  %odd.rows = and i64 %height, 7
  %ragged = icmp ne i64 %odd.rows, 0
  %scattered = icmp ne i32 %y.step, 1
  %gaps = icmp ne i32 %leading, %columns
  %narrow = icmp ult i64 %row.bytes, 256
  %uneven = or i1 %ragged, %scattered
  %broken = or i1 %gaps, %narrow
  %irregular = or i1 %uneven, %broken
  %unfit = and i1 %flipped, %irregular
  %other = or i1 %adds, %unfit
  %plain = xor i1 %other, true
  %worthwhile = and i1 %large, %tall
  %regular = and i1 %whole, %dense
  %possible = and i1 %regular, %plain
  %suits = and i1 %worthwhile, %possible
  ret i1 %suits
}

; In CBLAS, 101 is row-major, 111 as stored and 112 transposed.
define internal void @call_blas(i64 %size, i1 %adds, i64 %vector, i1 %flip.a, i1 %flip.b, i64 %m.wide, i64 %n.wide, i64 %k.wide, ptr %a, i64 %lda.wide, ptr %b, i64 %ldb.wide, ptr %c, i64 %ldc.wide) {
entry:
  %m = trunc i64 %m.wide to i32
  %n = trunc i64 %n.wide to i32
  %k = trunc i64 %k.wide to i32
  %lda = trunc i64 %lda.wide to i32
  %ldb = trunc i64 %ldb.wide to i32
  %ldc = trunc i64 %ldc.wide to i32
  %beta.float = uitofp i1 %adds to float
  %beta.double = uitofp i1 %adds to double
  %precision = lshr i64 %size, 3
  %is_double = trunc i64 %precision to i1
  ; gemv avoids packing the matrix, but leaves its output unwritten if k is zero.
  %has_vector = icmp ne i64 %vector, 0
  %has_terms = icmp ne i32 %k, 0
  %suits = and i1 %has_vector, %has_terms
  br i1 %suits, label %gemv, label %gemm
gemm:
  %gemm.address = getelementptr [2 x ptr], ptr @mw_blas_routines, i64 0, i64 %precision
  %gemm.routine = load ptr, ptr %gemm.address
  %a.form = select i1 %flip.a, i32 112, i32 111
  %b.form = select i1 %flip.b, i32 112, i32 111
  br i1 %is_double, label %dgemm, label %sgemm
sgemm:
  call void %gemm.routine(i32 101, i32 %a.form, i32 %b.form, i32 %m, i32 %n, i32 %k, float 1.0, ptr %a, i32 %lda, ptr %b, i32 %ldb, float %beta.float, ptr %c, i32 %ldc)
  ret void
dgemm:
  call void %gemm.routine(i32 101, i32 %a.form, i32 %b.form, i32 %m, i32 %n, i32 %k, double 1.0, ptr %a, i32 %lda, ptr %b, i32 %ldb, double %beta.double, ptr %c, i32 %ldc)
  ret void
gemv:
  %gemv.address = getelementptr [2 x ptr], ptr @mw_blas_routines, i64 1, i64 %precision
  %gemv.routine = load ptr, ptr %gemv.address
  %is_row = icmp eq i64 %vector, 1
  %stored.b = xor i1 %flip.b, true
  %flipped = select i1 %is_row, i1 %stored.b, i1 %flip.a
  %form = select i1 %flipped, i32 112, i32 111
  %length = select i1 %is_row, i32 %n, i32 %m
  %rows = select i1 %flipped, i32 %k, i32 %length
  %columns = select i1 %flipped, i32 %length, i32 %k
  %matrix = select i1 %is_row, ptr %b, ptr %a
  %leading = select i1 %is_row, i32 %ldb, i32 %lda
  %x = select i1 %is_row, ptr %a, ptr %b
  %a.step = select i1 %flip.a, i32 %lda, i32 1
  %b.step = select i1 %flip.b, i32 1, i32 %ldb
  %x.step = select i1 %is_row, i32 %a.step, i32 %b.step
  %y.step = select i1 %is_row, i32 1, i32 %ldc
  %by_dots = call i1 @suits_dots(i64 %size, i1 %adds, i1 %flipped, i32 %rows, i32 %columns, i32 %leading, i32 %x.step, i32 %y.step)
  br i1 %by_dots, label %dots, label %library
dots:
  %dots.address = getelementptr ptr, ptr @mw_dots_routines, i64 %precision
  %dots.routine = load ptr, ptr %dots.address
  call void %dots.routine(i1 %flipped, i32 %rows, i32 %columns, ptr %matrix, i32 %leading, ptr %x, ptr %c, i32 %y.step)
  ret void
library:
  br i1 %is_double, label %dgemv, label %sgemv
sgemv:
  call void %gemv.routine(i32 101, i32 %form, i32 %rows, i32 %columns, float 1.0, ptr %matrix, i32 %leading, ptr %x, i32 %x.step, float %beta.float, ptr %c, i32 %y.step)
  ret void
dgemv:
  call void %gemv.routine(i32 101, i32 %form, i32 %rows, i32 %columns, double 1.0, ptr %matrix, i32 %leading, ptr %x, i32 %x.step, double %beta.double, ptr %c, i32 %y.step)
  ret void
}

; The sizes and matrices of a product, and whether threads share its rows or else its columns.
%Product = type { i64, i64, i64, i64, i64, i64, ptr, i64, ptr, i64, ptr, i64, i1 }

define internal void @product_part(ptr %context, ptr %address, i64 %begin, i64 %end) {
  %whole = load %Product, ptr %address
  %size = extractvalue %Product %whole, 0
  %vector = extractvalue %Product %whole, 1
  %flips = extractvalue %Product %whole, 2
  %m = extractvalue %Product %whole, 3
  %n = extractvalue %Product %whole, 4
  %k = extractvalue %Product %whole, 5
  %a = extractvalue %Product %whole, 6
  %lda = extractvalue %Product %whole, 7
  %b = extractvalue %Product %whole, 8
  %ldb = extractvalue %Product %whole, 9
  %c = extractvalue %Product %whole, 10
  %ldc = extractvalue %Product %whole, 11
  %by_rows = extractvalue %Product %whole, 12
  %flip.a = trunc i64 %flips to i1
  %flip.b = icmp uge i64 %flips, 2
  %length = sub i64 %end, %begin
  %row = select i1 %by_rows, i64 %begin, i64 0
  %column = select i1 %by_rows, i64 0, i64 %begin
  %rows = select i1 %by_rows, i64 %length, i64 %m
  %columns = select i1 %by_rows, i64 %n, i64 %length
  %a.part = call ptr @element(ptr %a, i64 %size, i1 %flip.a, i64 %lda, i64 %row, i64 0)
  %b.part = call ptr @element(ptr %b, i64 %size, i1 %flip.b, i64 %ldb, i64 0, i64 %column)
  %c.part = call ptr @element(ptr %c, i64 %size, i1 false, i64 %ldc, i64 %row, i64 %column)
  call void @product(i64 %size, i1 false, i64 %vector, i64 %flips, i64 %rows, i64 %columns, i64 %k, ptr %a.part, i64 %lda, ptr %b.part, i64 %ldb, ptr %c.part, i64 %ldc)
  ret void
}

; For loop.matmul, on all threads if it is large. Each matrix comes with its two strides.
; Unless the status that it gives is 0, the product is unfinished.
define i32 @mw_cblas_shared(ptr %context, i64 %size, i64 %m, i64 %n, i64 %k, ptr %a, i64 %a.down, i64 %a.across, ptr %b, i64 %b.down, i64 %b.across, ptr %c, i64 %ldc, i64 %unused) {
  %address = alloca %Product
  %a.unit = icmp eq i64 %a.across, 1
  %b.unit = icmp eq i64 %b.across, 1
  %a.spans = icmp sge i64 %a.down, %k
  %b.spans = icmp sge i64 %b.down, %n
  %a.one = icmp eq i64 %m, 1
  %b.one = icmp eq i64 %k, 1
  %a.apart = or i1 %a.spans, %a.one
  %b.apart = or i1 %b.spans, %b.one
  %a.plain = and i1 %a.unit, %a.apart
  %b.plain = and i1 %b.unit, %b.apart
  %lda = select i1 %a.plain, i64 %a.down, i64 %a.across
  %ldb = select i1 %b.plain, i64 %b.down, i64 %b.across
  %a.flip = select i1 %a.plain, i64 0, i64 1
  %b.flip = select i1 %b.plain, i64 0, i64 2
  %flips = or i64 %a.flip, %b.flip
  %is_column = icmp eq i64 %n, 1
  %if.column = select i1 %is_column, i64 2, i64 0
  %vector = select i1 %a.one, i64 1, i64 %if.column
  %by_rows = icmp sge i64 %m, %n
  %with.0 = insertvalue %Product undef, i64 %size, 0
  %with.1 = insertvalue %Product %with.0, i64 %vector, 1
  %with.2 = insertvalue %Product %with.1, i64 %flips, 2
  %with.3 = insertvalue %Product %with.2, i64 %m, 3
  %with.4 = insertvalue %Product %with.3, i64 %n, 4
  %with.5 = insertvalue %Product %with.4, i64 %k, 5
  %with.6 = insertvalue %Product %with.5, ptr %a, 6
  %with.7 = insertvalue %Product %with.6, i64 %lda, 7
  %with.8 = insertvalue %Product %with.7, ptr %b, 8
  %with.9 = insertvalue %Product %with.8, i64 %ldb, 9
  %with.10 = insertvalue %Product %with.9, ptr %c, 10
  %with.11 = insertvalue %Product %with.10, i64 %ldc, 11
  %whole = insertvalue %Product %with.11, i1 %by_rows, 12
  store %Product %whole, ptr %address
  %outputs = mul i64 %m, %n
  %work = mul i64 %outputs, %k
  %longer = select i1 %by_rows, i64 %m, i64 %n
  %any = icmp sgt i64 %outputs, 0
  %items = select i1 %any, i64 %longer, i64 0
  %status = call i32 @mw_parallel(ptr %context, ptr @product_part, ptr %address, i64 %items, i64 %work)
  ret i32 %status
}
