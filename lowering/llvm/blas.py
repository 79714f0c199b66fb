"""Calls BLAS, through `runtime/blas.ll`."""

from collections.abc import Sequence

from xdsl.dialects import arith, builtin
from xdsl.ir import SSAValue
from xdsl.utils.type import get_element_type_or_self

from ...dialects.kernel.tasks import GemmOp
from .builder import FunctionBuilder


def _constant(value: SSAValue) -> int | None:
    op = value.owner
    if isinstance(op, arith.ConstantOp) and isinstance(op.value, builtin.IntegerAttr):
        return op.value.value.data
    return None


def call_blas(build: FunctionBuilder, op: GemmOp, operands: Sequence[SSAValue]) -> None:
    element = get_element_type_or_self(op.inputs[0].type)
    matrices: list[SSAValue] = []
    for first in (0, 3, 6):
        memory, offset, leading = operands[first : first + 3]
        matrices += (build.address(memory, offset, element), leading)
    # Only a constant 1 counts, so that the routine does not depend on how threads share the rows.
    rows, columns = map(_constant, op.inputs[9:11])
    vector = 1 if rows == 1 else 2 if columns == 1 else 0
    flip_a, flip_b = map(bool, op.transposed.data)
    forms = (build.number(vector), build.number(flip_a + 2 * flip_b))
    name = "mw_cblas_sgemm" if element == builtin.f32 else "mw_cblas_dgemm"
    build.call(name, *forms, *operands[9:], *matrices)
