"""Calls the CBLAS functions of the scipy-openblas32 wheel."""

from collections.abc import Sequence

from xdsl.dialects import arith, builtin, llvm
from xdsl.ir import SSAValue
from xdsl.utils.type import get_element_type_or_self

from ...dialects.kernel_tasks import GemmOp
from .builder import FunctionBuilder

ROW_MAJOR, AS_STORED, TRANSPOSED = 101, 111, 112


def _constant(value: SSAValue) -> int | None:
    op = value.owner
    if isinstance(op, arith.ConstantOp) and isinstance(op.value, builtin.IntegerAttr):
        return op.value.value.data
    return None


def call_blas(build: FunctionBuilder, op: GemmOp, operands: Sequence[SSAValue]) -> None:
    element = get_element_type_or_self(op.inputs[0].type)
    prefix = "scipy_cblas_" + ("s" if element == builtin.f32 else "d")

    def flag(value: int) -> SSAValue:
        return build.number(value, builtin.i32)

    def narrow(value: SSAValue) -> SSAValue:
        return build.value(llvm.TruncOp, (value,), builtin.i32)

    a, b, c = (build.address(operands[i], operands[i + 1], element) for i in (0, 3, 6))
    lda, ldb, ldc, m, n, k = (narrow(operands[i]) for i in (2, 5, 8, 9, 10, 11))
    flip_a, flip_b = op.transposed.data
    one, zero = build.number(1, element), build.number(0, element)
    rows, columns, depth = map(_constant, op.inputs[9:])
    # gemv avoids packing the matrix, but leaves its output unwritten if k is zero.
    if not depth or 1 not in (rows, columns):
        flags = (flag(ROW_MAJOR), *(flag(TRANSPOSED if f else AS_STORED) for f in (flip_a, flip_b)))
        build.call(prefix + "gemm", *flags, m, n, k, one, a, lda, b, ldb, zero, c, ldc)
        return
    if rows == 1:
        flipped, length, matrix = not flip_b, n, (b, ldb)
        x, y = (a, lda if flip_a else flag(1)), (c, flag(1))
    else:
        flipped, length, matrix = flip_a, m, (a, lda)
        x, y = (b, flag(1) if flip_b else ldb), (c, ldc)
    flags = (flag(ROW_MAJOR), flag(TRANSPOSED if flipped else AS_STORED))
    stored = (k, length) if flipped else (length, k)
    build.call(prefix + "gemv", *flags, *stored, one, *matrix, *x, zero, *y)
