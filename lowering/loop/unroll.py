"""`loop-unroll`: writes out tiny loops, so that the loop around them becomes an innermost one."""

from xdsl.dialects import func
from xdsl.ir import Operation

from .editing import Emitter, Mapping, constant_trips, replace
from .passes import LoopPass
from .structure import FOR, LOOPS, body_of, constant_of, is_counted, ops_of, ops_within

MOST_TRIPS = 4
"""The coordinates of a point, or the neighbours of a cell. A longer loop is worth a vector."""
MOST_OPS = 160
"""Of all copies together, as each takes its time to compile."""


def _unroll(loop: Operation, trips: int) -> None:
    build, body = Emitter(loop), body_of(loop)
    *ops, end = ops_of(body)
    start, values = constant_of(loop.operands[0]) or 0, list(loop.operands[3:])
    for trip in range(trips):
        mapping: Mapping = dict(zip(body.args, [build.value_of(start + trip), *values]))
        for op in ops:
            build.copy(op, mapping)
        values = [mapping.get(value, value) for value in end.operands]
    replace(loop, values)


def unroll(function: func.FuncOp) -> bool:
    has_changed = False
    for loop in reversed(ops_within(function)):
        if loop.name != FOR or not is_counted(loop) or (trips := constant_trips(loop)) is None:
            continue
        inner = ops_within(loop)
        is_tiny = trips <= MOST_TRIPS and trips * len(inner) <= MOST_OPS
        if trips <= 1 or (is_tiny and not any(op.name in LOOPS for op in inner)):
            _unroll(loop, trips)
            has_changed = True
    return has_changed


class UnrollPass(LoopPass):
    """Writes out tiny loops, so that the loop around them becomes an innermost one."""

    name = "loop-unroll"

    def transform(self, function: func.FuncOp) -> bool:
        return unroll(function)
