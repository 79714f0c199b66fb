"""Shares equal ops and drops unused ones, also where they can raise.

xDSL's `cse` shares no op that has an effect, and its `dce` drops none. But raising is an effect
that is as good once as twice.
"""

from collections import Counter
from collections.abc import Hashable

from xdsl.ir import Block, Operation
from xdsl.traits import EffectInstance, get_effects
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from ...dialects.interfaces import RAISES, Fallible
from ...dialects.support.control_flow import inner_blocks

Effects = frozenset[EffectInstance]


def has_at_most(op: Operation, allowed: Effects = RAISES) -> bool:
    """Whether it is known to have no other effects."""
    return (effects := get_effects(op)) is not None and effects <= allowed


def share_equal_ops(block: Block, known: dict[Hashable, Operation], once: Effects = RAISES) -> None:
    """An op gives way to an equal one that has certainly run: before it, or before its region.

    `known` has those from around the block, and is left as it was. The effects in `once`
    need not happen a second time.
    """
    count = len(known)
    for op in block.ops:
        for inner in inner_blocks(op):
            share_equal_ops(inner, known, once)
        if op.results and not op.regions and has_at_most(op, once):
            settings = frozenset(op.properties.items()), frozenset(op.attributes.items())
            first = known.setdefault((op.name, *op.operands, op.result_types, settings), op)
            if first is not op:
                for old, new in zip(op.results, first.results):
                    old.replace_all_uses_with(new)
                block.erase_op(op)
    while len(known) > count:
        known.popitem()


def drop_unused_ops(block: Block) -> None:
    """One that can raise goes only if another op of its block makes the same check.

    So the gradient of `x[rows].sum()` keeps its scatter, and needs no lookup.
    """
    checks: dict[Operation, Hashable] = {
        op: op.runtime_check() for op in block.ops if isinstance(op, Fallible)
    }
    counts = Counter(checks.values())
    for op in reversed(list(block.ops)):
        for inner in inner_blocks(op):
            drop_unused_ops(inner)
        if all(result.first_use is None for result in op.results):
            is_repeated = op in checks and counts[checks[op]] > 1 and has_at_most(op)
            if is_repeated or is_trivially_dead(op):
                counts[checks.get(op)] -= 1
                block.erase_op(op)
