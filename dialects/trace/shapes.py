"""The `trace` ops that give the same elements in another shape or order."""

from collections.abc import Iterator, Sequence

import numpy as np
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, prop_def

from ..interfaces import Buffers, Fetching, Live, Mask, Strategy, TensorBuilder
from ..kernel.views import View, reshape_view
from ..support import factors
from ..support.extents import Shape, product
from ..support.factors import FactorMap, reshape_groups
from ..support.layouts import Exchange
from ..support.mesh import Mesh
from ..support.requirements import Requirement, equal
from ..support.shaped import shape_of, shaped
from ..support.syntax import INPUTS, RESULT, NumbersAttr
from .base import (
    DataMovementOp,
    PrimitiveOp,
    aligned_views,
    cannot_resize,
    check_unchanged,
    unsplit_layout,
)
from .cotangents import coarse, unbroadcast, unbroadcast_mask
from .meanings import MEANINGS


@irdl_op_definition
class BroadcastOp(PrimitiveOp, DataMovementOp):
    """`np.broadcast_to` the result's shape."""

    name = "trace.broadcast"
    assembly_format = f"{INPUTS} {RESULT}"
    meaning = staticmethod(MEANINGS["broadcast"])

    def factor_map(self) -> FactorMap:
        return factors.broadcast(self.shapes[0], shape_of(self.result))

    def resized(self, old: Sequence[Shape], new: Sequence[Shape]) -> Shape:
        check_unchanged(old[0], new[0])
        result = shape_of(self.result)
        extra = len(result) - len(old[0])
        dims = zip(old[0], new[0], result[extra:])
        return (*result[:extra], *(n if now in (was, 1) else now for was, now, n in dims))

    def fold(self) -> SSAValue:
        return self.inputs[0]

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        return unbroadcast(build, cotangent, self.shapes[0])

    def operand_mask(self, build: TensorBuilder, g: SSAValue, number: int, mask: Mask) -> Mask:
        return unbroadcast_mask(build, mask, self.shapes[0])

    def bufferize(self, buffers: Buffers) -> View:
        return aligned_views(self, buffers)[0]


@irdl_op_definition
class ReshapeOp(PrimitiveOp, DataMovementOp, Fetching):
    """The same elements, in row-major order, in the result's shape."""

    name = "trace.reshape"
    assembly_format = f"{INPUTS} {RESULT}"
    meaning = staticmethod(MEANINGS["reshape"])

    def factor_map(self) -> FactorMap:
        return factors.reshape(self.shapes[0], shape_of(self.result))

    def requirements(self) -> Iterator[Requirement]:
        old, new = self.shapes[0], shape_of(self.result)
        return equal(product(old), product(new), f"cannot reshape {old} to {new}")

    def resized(self, old: Sequence[Shape], new: Sequence[Shape]) -> Shape:
        """Dimensions that are kept or merged follow. One that is cut up cannot change."""
        (was,), (now,), shape = old, new, list(shape_of(self.result))
        if len(shape) == 1:
            return (product(now),)
        for before, after in reshape_groups(was, tuple(shape)) if len(was) == len(now) else ():
            if len(after) == 1:
                shape[after[0]] = product(now[dim] for dim in before)
            else:
                check_unchanged(was, now, before)
        if product(shape) != product(now):
            raise cannot_resize(was, now)
        return tuple(shape)

    def fold(self) -> SSAValue:
        return self.inputs[0]

    def split_strategies(self) -> Iterator[Strategy]:
        """One for any two dimensions that share elements, and one for each new dimension of 1."""
        old, new = self.shapes[0], shape_of(self.result)
        for before, after in reshape_groups(old, new):
            yield from (Strategy((a,), (b,)) for a in before for b in after)
        yield from (Strategy((None,), (dim,)) for dim, extent in enumerate(new) if extent == 1)

    def movements(self, mesh: Mesh) -> dict[int, Exchange]:
        source, target = (unsplit_layout(x, mesh) for x in (self.inputs[0], self.result))
        return {0: Exchange(source, target, reshapes=True)}

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        return build.reshape(cotangent, self.shapes[0])

    def operand_mask(self, build: TensorBuilder, g: SSAValue, number: int, mask: Mask) -> Mask:
        """A group of dimensions along which the mask does not vary is not spelled out."""
        old, new = self.shapes[0], shape_of(self.result)
        if isinstance(mask, Live) or 0 in old:
            return coarse(mask)
        spread, shape = list(shape_of(mask)), list(old)
        for before, after in reshape_groups(old, new):
            if all(spread[dim] == 1 for dim in after):
                shape = [1 if dim in before else extent for dim, extent in enumerate(shape)]
            else:
                spread = [new[dim] if dim in after else extent for dim, extent in enumerate(spread)]
        return build.reshape(build.broadcast(mask, tuple(spread)), tuple(shape))

    def bufferize(self, buffers: Buffers) -> View:
        view = buffers.view(self.inputs[0])
        return reshape_view(buffers.build, view, self.shapes[0], *shaped(self.result))


@irdl_op_definition
class TransposeOp(PrimitiveOp, DataMovementOp):
    """Dimension `d` of the result is dimension `permutation[d]` of the operand."""

    name = "trace.transpose"
    permutation = prop_def(NumbersAttr)
    assembly_format = f"{INPUTS} $permutation {RESULT}"
    meaning = staticmethod(MEANINGS["transpose"])

    def factor_map(self) -> FactorMap:
        return factors.transpose(self.permutation.data)

    def fold(self) -> SSAValue | None:
        return self.inputs[0] if self.permutation.data == tuple(range(self.ndim)) else None

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        return build.transpose(cotangent, np.argsort(self.permutation.data).tolist())

    def operand_mask(self, build: TensorBuilder, g: SSAValue, number: int, mask: Mask) -> Mask:
        return mask if isinstance(mask, Live) else self.vjp(build, mask, number)

    def bufferize(self, buffers: Buffers) -> View:
        return aligned_views(self, buffers)[0]
