"""Reduces values of any dtype as they lie in memory."""

from functools import partial, reduce

from xdsl.ir import SSAValue

from ...dialects.kernel.ops import scalar_reduction
from ...dialects.simd import halves
from ...dialects.simd.builder import ScalarBuilder
from ...dialects.support.dtypes import DType, is_half
from .loops import Values


def reduced(code: ScalarBuilder, reduction: str, dtype: DType, stored: Values) -> SSAValue:
    """Floats of 16 bits are combined in f32."""
    first, *others = (halves.widen(code, x, dtype) if is_half(dtype) else x for x in stored)
    total = reduce(partial(code.combine, scalar_reduction(reduction, dtype)), others, first)
    return halves.narrow(code, total, dtype) if is_half(dtype) else total
