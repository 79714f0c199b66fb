"""Which ops give the same result before a reduction over ranks as after it."""

import numpy as np
from xdsl.ir import Operation

from ...dialects.dist import ops as dist
from ...dialects.support.dtypes import COMBINERS, is_inexact, is_ordered
from ...dialects.support.shaped import dtype_of
from ...dialects.trace import ops as trace

Awaiting = tuple[bool, ...]
"""For each operand, whether it is partial. The others are replicated."""

_MOVING = (
    trace.AgainOp
    | trace.BroadcastOp
    | trace.ReshapeOp
    | trace.TransposeOp
    | trace.WindowOp
    | trace.StridedOp
    | trace.ConcatenateOp
)


def _scales_safely(op: Operation, number: int, fastmath: bool) -> bool:
    """Whether this operand only shrinks the other one.

    Parts that cancel may overflow if they grow, and add up to the wrong zero if they change sign.
    """
    factor = op.operands[number]
    if fastmath or not is_inexact(dtype_of(factor)):
        return True
    while isinstance(owner := factor.owner, dist.PlacingOp | trace.BroadcastOp):
        factor = owner.operands[0]
    if not isinstance(owner, trace.ConstantOp) or not isinstance(op, trace.FunctionOp):
        return False
    values, divides = owner.array(), op.FUNCTION.name == "divide"
    shrinks = (values >= 1) & (values < np.inf) if divides else (values > 0) & (values <= 1)
    return bool(shrinks.all())


def _of_sum(op: Operation, fastmath: bool) -> list[Awaiting]:
    name = op.FUNCTION.name if isinstance(op, trace.FunctionOp) else None
    if name in ("subtract", "positive") or isinstance(op, trace.PartOp | trace.ComplexOp):
        return [(True,) * len(op.operands)]
    if name == "negative" and (fastmath or not is_inexact(dtype_of(op.operands[0]))):
        return [(True,)]
    if name in ("multiply", "divide") or isinstance(op, trace.MatmulOp):
        sides = (1,) if name == "divide" else (1, 0)
        safe = (n for n in sides if _scales_safely(op, n, fastmath))
        return [(side == 1, side == 0) for side in safe]
    return []


def _cast_commutes(op: trace.CastOp, reduction: str) -> bool:
    old, new = dtype_of(op.inputs[0]), dtype_of(op.result)
    if reduction in ("max", "min"):
        return np.can_cast(old, new, "safe") and new.kind != "c"
    return old.kind in "iu" and new.kind in "iu" and new.itemsize <= old.itemsize


def commuting(op: Operation, reduction: str, fastmath: bool) -> list[Awaiting]:
    """The choices of partial operands with which the op's result is partial in the same way."""
    everything = [(True,) * len(op.operands)]
    match op:
        case _ if isinstance(op, _MOVING):
            return everything
        case trace.TakeOp():
            return [(True, False)] if op.rows is None else []
        case trace.WhereOp():
            return [(False, True, True)]
        case trace.TraceOp() if is_ordered(reduction, dtype_of(op.result)) and not fastmath:
            return []
        case trace.ScatterOp():
            return [(True, False, True)] * (op.reduction.data in (reduction, trace.OVERWRITE))
        case trace.ReduceOp() | trace.ScanOp():
            return everything * (op.reduction.data == reduction)
        case trace.CastOp():
            return everything * _cast_commutes(op, reduction)
        case trace.FunctionOp() if op.FUNCTION.name == COMBINERS[reduction]:
            counts_once = reduction in ("sum", "prod")
            return everything if counts_once else [*everything, (True, False), (False, True)]
        case _:
            return _of_sum(op, fastmath) if reduction == "sum" else []
