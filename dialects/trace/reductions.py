"""The `trace` op that combines the elements along some axes."""

from abc import ABC
from collections.abc import Sequence
from typing import Any

from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, prop_def, traits_def
from xdsl.traits import Pure

from ..interfaces import Buffers, Live, Mask, PartialOperands, TensorBuilder
from ..kernel import ordered
from ..kernel.ops import Access
from ..kernel.views import View, copied, loops_for, reshape_view
from ..support import factors
from ..support.dtypes import FLOAT16, is_ordered, neutral
from ..support.extents import loop_indices, product
from ..support.factors import FactorMap
from ..support.shaped import dtype_of, shaped
from ..support.sizes import ranges_at
from ..support.syntax import INPUTS, RESULT, NumbersAttr, WordAttr
from .base import (
    PartsAlike,
    PrimitiveOp,
    all_partial,
    check_combines,
    map_over_factors,
    view_in_memory,
)
from .cotangents import unreduced_mask, wide, wide_keepdims
from .meanings import MEANINGS
from .reduction_derivatives import reduction_vjp
from .terms import Term


def rounds_each_step(reduction: str, result: SSAValue) -> bool:
    """NumPy accumulates halves in float32, except for a product of float16."""
    return reduction == "prod" and dtype_of(result) == FLOAT16


class CombiningOp(PrimitiveOp, PartsAlike, ABC):
    """An op that combines elements of its one operand by a sum, prod, max or min."""

    reduction = prop_def(WordAttr)
    traits = traits_def(Pure())

    def keeps_order(self) -> bool:
        return is_ordered(self.reduction.data, dtype_of(self.inputs[0]))

    def checked_factors(self, factor_map: FactorMap, axes: Sequence[int]) -> FactorMap:
        check_combines(self.reduction.data, dtype_of(self.inputs[0]))
        return factors.whole_along(factor_map, axes) if self.keeps_order() else factor_map

    def partial_operands(self, reduction: str, fastmath: bool) -> list[PartialOperands]:
        may_wait = fastmath or not self.keeps_order()
        return all_partial(self, may_wait and reduction == self.reduction.data)


@irdl_op_definition
class ReduceOp(CombiningOp):
    """The sum, prod, max or min over `axes`. Over no elements it is the neutral element.

    Floats are multiplied one after another, in the order in which they lie in memory.
    """

    name = "trace.reduce"
    axes = prop_def(NumbersAttr)
    assembly_format = f"$reduction {INPUTS} `axes` $axes {RESULT}"
    meaning = staticmethod(MEANINGS["reduce"])

    def factor_map(self) -> FactorMap:
        axes = self.axes.data
        return self.checked_factors(factors.reduce(self.ndim, axes, self.reduction.data), axes)

    def needs_widening(self) -> bool:
        """Along the last axis NumPy widens even a product of float16."""
        if not super().needs_widening():
            return False
        is_last = {*self.shapes[0][max(self.axes.data, default=0) + 1 :]} <= {1}
        return is_last or not rounds_each_step(self.reduction.data, self.result)

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        axes, reduction = self.axes.data, self.reduction.data
        if reduction == "sum":
            return wide_keepdims(build, cotangent, axes).spread(self.shapes[0])

        def totals(name: str, parts: Sequence[Term]) -> list[Any]:
            return [wide_keepdims(build, build.reduce(name, parts[0].value, axes), axes)]

        x, y = wide(build, self.inputs[0]), wide_keepdims(build, self.result, axes)
        g = wide_keepdims(build, cotangent, axes)
        return reduction_vjp(reduction, [g], [x], [y], totals)[0].value

    def operand_mask(self, build: TensorBuilder, g: SSAValue, number: int, mask: Mask) -> Mask:
        if self.reduction.data in ("max", "min"):
            return Live.WHERE_NONZERO
        return unreduced_mask(build, g, mask, self.axes.data)

    def bufferize(self, buffers: Buffers) -> View:
        if self.keeps_order():
            return self._in_order(buffers)
        return map_over_factors(self, buffers, lambda _, elements: elements[0])

    def _in_order(self, buffers: Buffers) -> View:
        """A scan that keeps only its last value. Like NumPy, it follows the operand's strides."""
        (shape, dtype), build, ndim = shaped(self.result), buffers.build, self.ndim
        source, whole = view_in_memory(buffers, self.inputs[0]), self.shapes[0]
        strides, axes = source.access().strided(ndim)[1], sorted(self.axes.data)
        if all(strides[axis] != 0 or whole[axis] == 1 for axis in axes):
            axes.sort(key=lambda axis: -abs(ranges_at(self).typical(strides[axis])))
        order = [*(dim for dim in range(ndim) if dim not in axes), *axes]
        source = source.indexed([loop_indices(ndim)[order.index(dim)] for dim in range(ndim)])
        count = product(whole[axis] for axis in axes)
        source = reshape_view(build, source, tuple(whole[d] for d in order), (*shape, count), dtype)
        out = copied(build, View(neutral(self.reduction.data, dtype), ()), shape, dtype)
        batch, index = loops_for(shape)
        ins = [source.indexed((*index, loop_indices(len(batch) + 1)[-1])).access()]
        scan = ordered.ScanOp.of(batch, (count,), ins, [Access(out, index)])
        build.insert(scan.combining(self.reduction.data))
        return View.of(out)
