"""The `trace` op for running reductions, such as `np.cumsum`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, prop_def

from ..interfaces import Buffers, Live, Mask, Partitionable, Shards, TensorBuilder
from ..kernel import ordered
from ..kernel.ops import Access
from ..kernel.views import View, loops_for
from ..support import factors
from ..support.dtypes import COMBINERS, neutral
from ..support.extents import Shape, loop_indices, minimum, product
from ..support.factors import FactorMap
from ..support.mesh import Box
from ..support.shaped import shaped, tensor_type
from ..support.syntax import INPUTS, RESULT, NumberAttr, WordAttr
from .base import check_same_shape, view_in_memory
from .cotangents import coarse, flat_positions, wide
from .meanings import MEANINGS
from .reduction_derivatives import running_product_vjp
from .reductions import CombiningOp, rounds_each_step
from .terms import Term


@irdl_op_definition
class ScanOp(CombiningOp, Partitionable):
    """The running sum, prod, max or min along `axis`."""

    name = "trace.scan"
    axis = prop_def(NumberAttr)
    assembly_format = f"$reduction {INPUTS} `axis` $axis {RESULT}"
    meaning = staticmethod(MEANINGS["scan"])

    def factor_map(self) -> FactorMap:
        check_same_shape(self)
        return self.checked_factors(factors.along(self.ndim, [self.axis.data]), [self.axis.data])

    def resized(self, old: Sequence[Shape], new: Sequence[Shape]) -> Shape:
        return new[0]

    def needs_widening(self) -> bool:
        return super().needs_widening() and not rounds_each_step(self.reduction.data, self.result)

    def _scan(self, build: TensorBuilder, reduction: str, x: SSAValue) -> SSAValue:
        type_ = tensor_type(*shaped(x))
        return build.value(ScanOp, (x,), type_, reduction=WordAttr(reduction), axis=self.axis)

    def partition(self, shards: Shards) -> Sequence[SSAValue]:
        """Each rank scans its shard. They gather the last rows, and add what came before them."""
        (local,), build, axis = shards.on_shards(self), shards.build, self.axis.data
        position, count = shards.group(self.result, axis)
        if count == 1:
            return [local]
        (shape, dtype), reduction = shaped(local), self.reduction.data
        whole, present = Box.whole(shape), minimum(shape[axis], 1)
        row = whole.with_range(axis, 0, 1)
        nothing = build.broadcast(build.constant(neutral(reduction, dtype)), row.shape)
        last = build.slice(local, whole.with_range(axis, shape[axis] - present, present))
        totals = shards.all_gather(build.update(nothing, last, whole.starts), self.result, axis)
        running = self._scan(build, reduction, build.concatenate([nothing, totals], axis))
        before = build.slice(running, whole.with_range(axis, position, 1))
        return [build.apply(COMBINERS[reduction], before, local)]

    def received_rows(self, dim: int, ranks: int) -> int:
        return ranks - 1 if dim == self.axis.data else 0

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        axis, (shape, dtype) = self.axis.data, shaped(cotangent)
        g, x, y = (wide(build, value) for value in (cotangent, self.inputs[0], self.result))

        def running(reduction: str, term: Any) -> Any:
            return Term(build, self._scan(build, reduction, term.spread(shape)))

        def sums_from_the_end(term: Any) -> Any:
            sums = self._scan(build, "sum", build.flip(term.value, axis))
            return Term(build, build.flip(sums, axis))

        def shifted(term: Any) -> Any:
            count, whole = shape[axis] - minimum(shape[axis], 1), Box.whole(shape)
            earlier = build.slice(term.value, whole.with_range(axis, 0, count))
            starts = whole.with_range(axis, minimum(shape[axis], 1), count).starts
            return Term(build, build.update(build.full(shape, term.dtype, 0), earlier, starts))

        if self.reduction.data == "sum":
            return sums_from_the_end(g).value
        if self.reduction.data == "prod":
            return running_product_vjp(g, x, running, sums_from_the_end, shifted).value
        # Each running extreme comes from the latest element that reached it.
        positions = wide(build, flat_positions(build, shape))
        sources = running("max", np.where((x == y) | (x != x), positions, 0))
        flat = build.full((product(shape),), dtype, 0)
        flat = build.scatter("sum", flat, sources.value, cotangent, in_bounds=True)
        return build.reshape(flat, shape)

    def operand_mask(self, build: TensorBuilder, g: SSAValue, number: int, mask: Mask) -> Mask:
        return Live.WHERE_NONZERO if self.reduction.data in ("max", "min") else coarse(mask)

    def bufferize(self, buffers: Buffers) -> View:
        (shape, dtype), axis = shaped(self.result), self.axis.data
        source = view_in_memory(buffers, self.inputs[0])
        batch, index = loops_for(shape[:axis] + shape[axis + 1 :])
        at = (*index[:axis], loop_indices(len(batch) + 1)[-1], *index[axis:])
        out = buffers.build.alloc(shape, dtype)
        ins, outs = [source.indexed(at).access()], [Access(out, at)]
        scan = ordered.ScanOp.of(batch, (shape[axis],), ins, outs)
        buffers.build.insert(scan.combining(self.reduction.data))
        return View.of(out)
