"""Which loops LLVM is to unroll.

Its vectorisers and its unroller are off. Left alone they make dozens of copies of a small body,
also where our own passes have done the work, and take up to three times as long for no gain.
"""

import math
from functools import cache

from xdsl.dialects import builtin, scf
from xdsl.dialects.builtin import DictionaryAttr
from xdsl.ir import Operation

from ...dialects.loop.launches import SHORT
from ..llvm.properties import integer_attr
from ..loop.polls import known_trips
from ..loop.structure import LOOPS, blocks_of, ops_of
from ..loop.work import cost_of

UNROLLED_COST = 32
"""With so many operations in a trip, its counter and its branch no longer matter."""
MOST_COPIES = 4
"""More would leave short loops to their remainders."""
MOST_WRITTEN_OUT_COST = 256
"""Of all trips together. An array gets into registers only if its loops are written out."""

_FULLY = DictionaryAttr({"unroll.full": builtin.UnitAttr()})


@cache
def _unrolled(copies: int) -> DictionaryAttr:
    return DictionaryAttr({"unroll.count": integer_attr(copies)})


def _cost_within(parent: Operation) -> float:
    """With its loops written out. It is infinite if they cannot be, or if there are vectors."""
    total = 0.0
    for op in (op for block in blocks_of(parent) for op in ops_of(block)):
        trips = known_trips(op) if op.name in LOOPS else 1
        if trips is None or any(isinstance(x.type, builtin.VectorType) for x in op.operands):
            return math.inf
        total += max(trips, 1) * _cost_within(op) if op.regions else max(cost_of(op), 1)
    return total


def loop_hints(loop: scf.ForOp) -> DictionaryAttr | None:
    cost, trips = _cost_within(loop), known_trips(loop)
    if trips is not None and trips * cost <= MOST_WRITTEN_OUT_COST:
        return _FULLY
    copies = 1 if SHORT in loop.attributes else MOST_COPIES
    while copies > 1 and copies * cost > UNROLLED_COST:
        copies //= 2
    return _unrolled(copies) if copies > 1 else None
