"""Turns a concatenation into one kernel that picks each element, which its reader can absorb."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from xdsl.ir import SSAValue

from ...dialects.kernel import ops as kernel
from ...dialects.kernel.builder import BodyBuilder, KernelBuilder
from ...dialects.kernel.ops import Access
from ...dialects.kernel.views import View
from ...dialects.support.extents import Extent, estimate, loop_indices, loop_name, symbols_of
from ...dialects.support.shaped import dtype_of, shaped
from ...dialects.trace import ops as trace

MOST_PIECES = 4
LEAST_LENGTH = 32

_VIEWS = trace.SliceOp | trace.TransposeOp | trace.BroadcastOp | trace.ReshapeOp


def _is_stored_anyway(value: SSAValue) -> bool:
    """Otherwise the kernel that computes the piece should write it straight to its place."""
    is_shared = False
    while isinstance(value.owner, _VIEWS):
        value = value.owner.inputs[0]
        is_shared |= value.has_more_than_one_use()
    return is_shared or not isinstance(value.owner, trace.ElementwiseOp | trace.ReduceOp)


def _lookup_dimension(view: View, axis: int) -> int | None:
    """The one dimension of the buffer that the joined axis moves along."""
    dims = [dim for dim, entry in enumerate(view.at) if loop_name(axis) in symbols_of(entry)]
    return dims[0] if len(dims) == 1 else None


def is_worth_picking(op: trace.ConcatenateOp, views: Sequence[View]) -> bool:
    axis, (shape, _) = op.axis.data, shaped(op.result)
    fusing = trace.ElementwiseOp | trace.ReduceOp | trace.SliceOp | trace.ConcatenateOp
    return (
        len(views) <= MOST_PIECES
        and estimate(shape[axis]) >= LEAST_LENGTH
        and all(isinstance(use.operation, fusing) for use in op.result.uses)
        and all(map(_is_stored_anyway, op.inputs))
        and all(
            isinstance(view.source, np.generic)
            or (view.source is not None and _lookup_dimension(view, axis) is not None)
            for view in views
        )
        and not any(0 in piece for piece in op.shapes)
    )


def picked(build: KernelBuilder, op: trace.ConcatenateOp, views: Sequence[View]) -> View:
    (shape, dtype), axis = shaped(op.result), op.axis.data
    loops = loop_indices(len(shape))
    starts = list(accumulate((piece[axis] for piece in op.shapes[:-1]), initial=0))
    ins, positions = list[Access](), list[Extent]()
    for view, start in zip(views, starts):
        if isinstance(view.source, SSAValue):
            at = view.indexed((*loops[:axis], loops[axis] - start, *loops[axis + 1 :])).at
            dim = _lookup_dimension(view, axis)
            ins.append(
                Access(view.source, tuple(None if d == dim else e for d, e in enumerate(at)))
            )
            positions.append(at[dim or 0])

    def body(emit: BodyBuilder, columns: Sequence[SSAValue]) -> SSAValue:
        lookups, result = zip(columns, positions), emit.element(dtype_of(op.result).type(0))
        for view, start in zip(views, starts):
            if isinstance(view.source, np.generic):
                value, is_cut_off = emit.element(view.source), False
            else:
                column, position = next(lookups)
                value = emit.value(
                    kernel.LoadOp, (column, emit.index(position), result), result.type
                )
                # Before a piece that starts its buffer, the lookup finds nothing by itself.
                is_cut_off = position == loops[axis] - start
            if start != 0 and not is_cut_off:
                is_before = emit.compare("slt", emit.index(loops[axis]), emit.index(start))
                value = emit.select(is_before, result, value)
            result = value
        return result

    out = build.alloc(shape, dtype)
    build.map(shape, (), ins, Access(out, loops), body)
    return View.of(out)
