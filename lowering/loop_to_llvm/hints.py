"""Which loops LLVM is to unroll.

Its vectorisers and its unroller are off. Left alone they make dozens of copies of a small body,
also where our own passes have done the work, and take up to three times as long for no gain.
"""

from functools import cache

from xdsl.dialects import builtin, scf
from xdsl.dialects.builtin import DictionaryAttr

from ...dialects.loop.launches import SHORT
from ...dialects.loop.ops import AccessOp
from ..llvm.properties import integer_attr
from ..loop.structure import LOOPS, constant_of, ops_within
from .blocks import MemoryPlan

UNROLLED_OPS = 32
"""With so many ops in a trip, its counter and its branch no longer matter."""
MOST_COPIES = 4
"""More would leave short loops to their remainders."""
MOST_WRITTEN_OUT_OPS = 256
"""Of all trips together. An array gets into registers only if its loops are written out."""

_FULLY = DictionaryAttr({"unroll.full": builtin.UnitAttr()})


@cache
def _unrolled(copies: int) -> DictionaryAttr:
    return DictionaryAttr({"unroll.count": integer_attr(copies)})


def loop_hints(loop: scf.ForOp, plan: MemoryPlan) -> DictionaryAttr | None:
    ops = ops_within(loop)
    if SHORT in loop.attributes or any(op.name in LOOPS for op in ops):
        return None
    low, high, step = map(constant_of, loop.operands[:3])
    if low is not None and high is not None and step:
        is_small = (high - low) // step * len(ops) <= MOST_WRITTEN_OUT_OPS
        memories = (op.view.memory for op in ops if isinstance(op, AccessOp))
        if is_small and any(plan.stack_bytes(memory) is not None for memory in memories):
            return _FULLY
    if any(isinstance(value.type, builtin.VectorType) for op in ops for value in op.operands):
        return None
    copies = MOST_COPIES
    while copies > 1 and copies * len(ops) > UNROLLED_OPS:
        copies //= 2
    return _unrolled(copies) if copies > 1 else None
