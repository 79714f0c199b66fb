"""Which ops give the same result before a reduction over ranks as after it."""

import numpy as np
from xdsl.ir import Operation, SSAValue

from ...dialects import dist, trace
from ...dialects.dtypes import COMBINERS, kind_of
from ...dialects.shaped import dtype_of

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


def _scales_safely(factor: SSAValue, divides: bool, fastmath: bool) -> bool:
    """An infinite factor would make a NaN of partial sums that differ in sign."""
    if fastmath or kind_of(dtype_of(factor)) not in "fc":
        return True
    while isinstance(owner := factor.owner, dist.PlacingOp | trace.BroadcastOp):
        factor = owner.operands[0]
    if not isinstance(owner, trace.ConstantOp):
        return False
    values = owner.array()
    return bool(np.isfinite(values).all() and (not divides or values.all()))


def _of_sum(op: Operation, fastmath: bool) -> list[Awaiting]:
    name = op.FUNCTION.name if isinstance(op, trace.FunctionOp) else None
    if name in ("subtract", "negative", "positive") or isinstance(
        op, trace.PartOp | trace.ComplexOp
    ):
        return [(True,) * len(op.operands)]
    if name in ("multiply", "divide") or isinstance(op, trace.MatmulOp):
        sides = (1,) if name == "divide" else (1, 0)
        safe = (n for n in sides if _scales_safely(op.operands[n], name == "divide", fastmath))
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
