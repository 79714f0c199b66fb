"""Follows where a cotangent is zero because nothing chose its element.

Elementwise rules keep such zeros by themselves. A matrix product multiplies them like any other
number, so it must first clear the infinities and NaNs that they would meet. That takes a pass over
memory, which is spared wherever no choice comes after the product.
"""

from enum import Enum, auto

import numpy as np
from xdsl.ir import Operation, SSAValue

from ...dialects.dist import ops as dist
from ...dialects.support.extents import Shape
from ...dialects.support.factors import reshape_groups
from ...dialects.support.shaped import dtype_of, shape_of
from ...dialects.trace import ops as trace
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.composites import MeanOp, VarOp
from ...dialects.trace.derivatives import CHOICES
from ...dialects.trace.gradients import MarkerOp


class Counts(Enum):
    EVERYWHERE = auto()
    """No choice has cleared any of the cotangent."""
    NONZERO = auto()
    """Only the cotangent itself tells."""


Mask = SSAValue | Counts
"""Where a cotangent counts. A tensor has its number of dimensions, and broadcasts to its shape."""


def _padded(build: TraceBuilder, mask: SSAValue, ndim: int) -> SSAValue:
    missing = ndim - len(shape_of(mask))
    return build.keepdims(mask, range(missing)) if missing else mask


def _any(build: TraceBuilder, mask: SSAValue, axes: list[int]) -> SSAValue:
    """The axes are kept, with an extent of 1."""
    axes = [axis for axis in axes if shape_of(mask)[axis] != 1]
    return build.keepdims(build.reduce("max", mask, axes), axes) if axes else mask


def _nonzero(build: TraceBuilder, g: SSAValue) -> SSAValue:
    return build.apply("not_equal", g, build.full((), dtype_of(g), 0))


def of_seed(cotangent: SSAValue) -> Mask:
    return Counts.EVERYWHERE if trace.splat_of(cotangent) else Counts.NONZERO


def union(build: TraceBuilder, first: Mask, second: Mask) -> Mask:
    if isinstance(first, SSAValue) and isinstance(second, SSAValue):
        return first if first is second else build.apply("bitwise_or", first, second)
    return Counts.EVERYWHERE if Counts.EVERYWHERE in (first, second) else Counts.NONZERO


def _unbroadcast(build: TraceBuilder, mask: SSAValue, shape: Shape) -> SSAValue:
    extra = len(shape_of(mask)) - len(shape)
    ones = [dim for dim, extent in enumerate(shape, extra) if extent == 1]
    mask = _any(build, mask, [*range(extra), *ones])
    return build.reshape(mask, shape_of(mask)[extra:]) if extra else mask


def _unreshaped(build: TraceBuilder, mask: SSAValue, old: Shape, new: Shape) -> SSAValue:
    spread, shape = list(shape_of(mask)), list(old)
    for before, after in reshape_groups(old, new):
        if all(spread[dim] == 1 for dim in after):
            shape = [1 if dim in before else extent for dim, extent in enumerate(shape)]
        else:
            spread = [new[dim] if dim in after else extent for dim, extent in enumerate(spread)]
    return build.reshape(build.broadcast(mask, tuple(spread)), tuple(shape))


def _chooses(op: Operation) -> bool:
    match op:
        case trace.FunctionOp():
            return op.FUNCTION.name in CHOICES
        case trace.ReduceOp() | trace.ScanOp():
            return op.reduction.data in ("max", "min")
        case _:
            return isinstance(op, trace.UpdateOp | trace.TableOp | trace.StridedOp)


def of_share(build: TraceBuilder, op: Operation, number: int, g: SSAValue, mask: Mask) -> Mask:
    """The mask of one operand's share, given that of the result's cotangent `g`."""
    shape = shape_of(op.operands[number])
    if isinstance(op, trace.WhereOp) and mask is not Counts.NONZERO:
        chosen = op.inputs[0] if number == 1 else build.apply("invert", op.inputs[0])
        chosen = _padded(build, chosen, len(shape_of(g)))
        mask = chosen if mask is Counts.EVERYWHERE else build.apply("bitwise_and", mask, chosen)
    if _chooses(op):
        return Counts.NONZERO
    if mask is Counts.EVERYWHERE:
        return mask
    if isinstance(op, trace.MatmulOp):
        return _along(build, op, g, mask, _letters(op)[number])
    if isinstance(op, trace.ReduceOp | MeanOp | VarOp):
        return build.keepdims(_nonzero(build, g) if mask is Counts.NONZERO else mask, op.axes.data)
    match op:
        case _ if mask is Counts.NONZERO:
            return mask
        case trace.ElementwiseOp() | trace.BroadcastOp() | MarkerOp() | dist.AnnotateOp():
            return _unbroadcast(build, mask, shape)
        case trace.TransposeOp():
            return build.transpose(mask, np.argsort(op.permutation.data).tolist())
        case trace.ReshapeOp() if 0 not in shape:
            return _unreshaped(build, mask, shape, shape_of(g))
        case _:
            return Counts.NONZERO


def _letters(op: trace.MatmulOp) -> list[str]:
    return op.spelled_out().replace("->", ",").split(",")


def _along(
    build: TraceBuilder, op: trace.MatmulOp, g: SSAValue, mask: Mask, letters: str
) -> SSAValue:
    """Which elements of the operand with these letters are part of a result that counts."""
    mask, result = mask if isinstance(mask, SSAValue) else _nonzero(build, g), _letters(op)[2]
    mask = _any(build, mask, [dim for dim, letter in enumerate(result) if letter not in letters])
    extents = dict(zip(result, shape_of(mask)))
    mask = build.transpose(mask, sorted(range(len(result)), key=lambda d: letters.find(result[d])))
    return build.reshape(mask, tuple(extents.get(letter, 1) for letter in letters))


def matmul_share(
    build: TraceBuilder, op: trace.MatmulOp, g: SSAValue, number: int, mask: Mask
) -> SSAValue:
    """Rows and columns of which no result counts take no part, and get no share."""
    (left, right, result), dtype = _letters(op), dtype_of(g)
    wanted, others = (left, right) if number == 0 else (right, left)
    other = build.cast(op.inputs[1 - number], dtype)

    def cleared(x: SSAValue, letters: str) -> SSAValue:
        counts = _along(build, op, g, mask, letters)
        return build.infer(trace.WhereOp, counts, x, build.full((), dtype, 0))

    extents = shape_of(mask if isinstance(mask, SSAValue) else g)
    varies = any(n != 1 and letter not in wanted for letter, n in zip(result, extents))
    if varies and mask is not Counts.EVERYWHERE:
        other = cleared(other, others)
    if number == 0:
        share = build.matmul(g, other, f"{result},{right}->{left}")
    else:
        share = build.matmul(other, g, f"{left},{result}->{right}")
    return share if mask is Counts.EVERYWHERE else cleared(share, wanted)
