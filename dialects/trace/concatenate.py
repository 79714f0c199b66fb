"""The `trace` op that joins tensors along an axis."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import ClassVar

import numpy as np
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, prop_def

from ..interfaces import Buffers, Fetching, Mask, TensorBuilder
from ..kernel import ops as kernel
from ..kernel.builder import BodyBuilder, KernelBuilder
from ..kernel.ops import Access
from ..kernel.views import View, copy_into
from ..support import factors
from ..support.extents import Extent, Shape, loop_indices, loop_name, symbols_of, total
from ..support.factors import FactorMap
from ..support.layouts import Exchange
from ..support.mesh import Box, Mesh
from ..support.requirements import Requirement, equal
from ..support.shaped import shape_of, shaped
from ..support.sizes import ranges_at
from ..support.syntax import INPUTS, RESULT, NumberAttr
from .base import DataMovementOp, PrimitiveOp, unsplit_layout
from .cotangents import coarse
from .elementwise import ElementwiseOp
from .meanings import MEANINGS
from .reductions import ReduceOp
from .shapes import BroadcastOp, ReshapeOp, TransposeOp
from .windows import SliceOp

MOST_SELECTED_PIECES = 4
"""A selecting kernel does a masked load of every piece for each element, so many cost too much."""
LEAST_SELECTED_LENGTH = 32
"""Along a shorter axis most vectors straddle two pieces, and copies are faster."""


@irdl_op_definition
class ConcatenateOp(PrimitiveOp, DataMovementOp, Fetching):
    """`np.concatenate`."""

    name = "trace.concatenate"
    ARITY: ClassVar[int | None] = None
    axis = prop_def(NumberAttr)
    assembly_format = f"{INPUTS} `axis` $axis {RESULT}"
    meaning = staticmethod(MEANINGS["concatenate"])

    def factor_map(self) -> FactorMap:
        return factors.along(self.ndim, [self.axis.data], len(self.operands))

    def requirements(self) -> Iterator[Requirement]:
        joined = total(shape[self.axis.data] for shape in self.shapes)
        stated = shape_of(self.result)[self.axis.data]
        return equal(joined, stated, f"the operands join to {joined} elements, not {stated}")

    def resized(self, old: Sequence[Shape], new: Sequence[Shape]) -> Shape:
        axis = self.axis.data
        return (*new[0][:axis], total(shape[axis] for shape in new), *new[0][axis + 1 :])

    def fold(self) -> SSAValue | None:
        return self.inputs[0] if len(self.inputs) == 1 else None

    def boxes(self) -> list[Box]:
        """Where each operand lies in the result."""
        axis, shapes = self.axis.data, self.shapes
        starts = accumulate((shape[axis] for shape in shapes), initial=0)
        return [Box.whole(s).with_range(axis, first, s[axis]) for s, first in zip(shapes, starts)]

    def movements(self, mesh: Mesh) -> dict[int, Exchange]:
        target = unsplit_layout(self.result, mesh)
        return {
            number: Exchange(unsplit_layout(x, mesh)._replace(offsets=box.starts), target)
            for number, (x, box) in enumerate(zip(self.inputs, self.boxes()))
        }

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        axis, shapes = self.axis.data, self.shapes
        first, shape = total(earlier[axis] for earlier in shapes[:number]), shapes[number]
        return build.slice(cotangent, Box.whole(shape).with_range(axis, first, shape[axis]))

    def operand_mask(self, build: TensorBuilder, g: SSAValue, number: int, mask: Mask) -> Mask:
        return coarse(mask)

    def bufferize(self, buffers: Buffers) -> View:
        """A copy of each piece, or one kernel that selects among them and can fuse with readers."""
        views = list(map(buffers.view, self.inputs))
        if self._is_worth_selecting(views):
            return self._selected(buffers.build, views)
        out = View.of(buffers.build.alloc(*shaped(self.result)))
        for view, (starts, shape) in zip(views, self.boxes()):
            copy_into(buffers.build, view, shape, out.shifted(starts))
        return out

    def _is_worth_selecting(self, views: Sequence[View]) -> bool:
        axis, fusing = self.axis.data, ElementwiseOp | ReduceOp | SliceOp | ConcatenateOp
        return (
            len(views) <= MOST_SELECTED_PIECES
            and ranges_at(self).typical(shape_of(self.result)[axis]) >= LEAST_SELECTED_LENGTH
            and all(isinstance(use.operation, fusing) for use in self.result.uses)
            and all(map(_is_stored_anyway, self.inputs))
            and all(
                isinstance(view.source, np.generic)
                or (view.source is not None and _moving_dimension(view.at, axis) is not None)
                for view in views
            )
            and not any(0 in piece for piece in self.shapes)
        )

    def _selected(self, build: KernelBuilder, views: Sequence[View]) -> View:
        (shape, dtype), axis = shaped(self.result), self.axis.data
        loops, starts = loop_indices(len(shape)), [box.starts[axis] for box in self.boxes()]
        ins, positions = list[Access](), list[Extent]()
        for view, start in zip(views, starts):
            if isinstance(view.source, SSAValue):
                at = view.indexed((*loops[:axis], loops[axis] - start, *loops[axis + 1 :])).at
                dim = _moving_dimension(view.at, axis)
                ins.append(
                    Access(view.source, tuple(None if d == dim else e for d, e in enumerate(at)))
                )
                positions.append(at[dim or 0])

        def body(emit: BodyBuilder, columns: Sequence[SSAValue]) -> SSAValue:
            lookups, result = zip(columns, positions), emit.element(dtype.type(0))
            for view, start in zip(views, starts):
                if isinstance(view.source, np.generic):
                    value, is_cut_off = emit.element(view.source), False
                else:
                    column, position = next(lookups)
                    operands = (column, emit.index(position), result)
                    value = emit.value(kernel.LoadOp, operands, result.type)
                    # Before a piece that starts its buffer, the load finds nothing by itself.
                    is_cut_off = position == loops[axis] - start
                if start != 0 and not is_cut_off:
                    is_before = emit.compare("slt", emit.index(loops[axis]), emit.index(start))
                    value = emit.select(is_before, result, value)
                result = value
            return result

        out = build.alloc(shape, dtype)
        build.map(shape, (), ins, Access(out, loops), body)
        return View.of(out)


def _is_stored_anyway(piece: SSAValue) -> bool:
    """Otherwise the kernel that computes the piece should write it straight to its place."""
    is_shared = False
    while isinstance(piece.owner, SliceOp | TransposeOp | BroadcastOp | ReshapeOp):
        piece = piece.owner.inputs[0]
        is_shared |= piece.has_more_than_one_use()
    return is_shared or not isinstance(piece.owner, ElementwiseOp | ReduceOp)


def _moving_dimension(index: Shape, axis: int) -> int | None:
    """The one dimension of a buffer whose index changes along the joined axis."""
    dims = [dim for dim, entry in enumerate(index) if loop_name(axis) in symbols_of(entry)]
    return dims[0] if len(dims) == 1 else None
