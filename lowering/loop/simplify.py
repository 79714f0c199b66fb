"""`loop-simplify`: folding, common subexpressions and invariant code motion, in one walk.

It also turns cheap branches into `arith.select`, and ends by removing dead code. xDSL has passes
for most of this, but they take several walks each, and a first call waits for this one.
"""

import struct
from collections.abc import Hashable
from dataclasses import dataclass, field

from xdsl.dialects import builtin, func
from xdsl.ir import Block, Operation, SSAValue

from ...dialects.loop.ops import CAREFUL
from .dead_code import remove_dead_code
from .editing import Emitter, constant_trips, erase, inline, mark, place_before, replace
from .folding import RULES
from .passes import LoopPass
from .structure import (
    CHECK,
    EXACT,
    FOR,
    IF,
    LOOPS,
    STATE,
    TRAPPING,
    blocks_of,
    body_of,
    carried_of,
    constant_of,
    is_loop,
    is_pure,
    ops_of,
    state_of,
    terminator_of,
)

MOST_SPECULATED = 6
"""Cheap ops of a branch that are computed either way. They cost less than one misprediction."""

_CHEAP = frozenset(
    f"arith.{name}"
    for name in """addi subi muli andi ori xori shli shrsi shrui minsi maxsi cmpi cmpf select addf
    subf mulf negf extsi extui trunci extf truncf sitofp uitofp""".split()
)


def may_speculate(op: Operation) -> bool:
    """Of an op that only computes."""
    return op.name not in TRAPPING or (constant_of(op.operands[1]) or 0) > 0


def _key(op: Operation) -> Hashable:
    if op.name == "arith.constant":
        value = op.properties["value"]
        if isinstance(value, builtin.FloatAttr):  # Zeros of either sign compare equal.
            return op.results[0].type, struct.pack("d", value.value.data)
        return value
    settings = [x for name, x in op.properties.items() if name != "reason"]
    operands = op.operands[op.name in (CHECK, EXACT) :]
    return op.name, *operands, *settings, *op.result_types


@dataclass
class _Scope:
    holder: Operation
    keys: list[Hashable] = field(default_factory=list[Hashable])


class _Simplifier:
    def __init__(self) -> None:
        self._scopes: list[_Scope] = []
        self._depths: dict[SSAValue, int] = {}
        self._known: dict[Hashable, Operation] = {}

    def block(self, block: Block, holder: Operation) -> None:
        self._depths.update(dict.fromkeys(block.args, len(self._scopes)))
        self._scopes.append(_Scope(holder))
        for op in ops_of(block):
            self._visit(op)
        for key in self._scopes.pop().keys:
            del self._known[key]

    def _visit(self, op: Operation) -> None:
        depth = len(self._scopes) - 1
        for result in op.results:
            self._depths[result] = depth
        if op.name == IF:
            self._branch(op)
        elif op.regions:
            self._nest(op)
        elif op.name == CHECK and constant_of(op.operands[1]) == 1:
            erase(op)
        elif op.name in (CHECK, EXACT):
            self._merge(op, depth)
        elif op.name != STATE and is_pure(op):
            self._computation(op, depth)

    def _computation(self, op: Operation, depth: int) -> None:
        before = op.prev_op
        if (rule := RULES.get(op.name)) and (value := rule(op)) is not None:
            self._replace(op, before, [value])
            return
        least = max([self._depths[value] for value in op.operands], default=0)
        if least < depth and may_speculate(op):
            # It leaves a branch only on its way out of a loop.
            is_free = op.name == "arith.constant"
            crossed = range(least, depth)
            loops = [x for x in crossed if is_free or self._scopes[x + 1].holder.name != IF]
            if loops:
                depth = self._depths[op.results[0]] = loops[0]
                place_before(op, self._scopes[depth + 1].holder)
        self._merge(op, depth)

    def _merge(self, op: Operation, depth: int) -> None:
        known = self._known.setdefault(key := _key(op), op)
        if known is op:
            self._scopes[depth].keys.append(key)
        else:
            replace(op, known.results)

    def _inline(self, op: Operation, *blocks: Block) -> None:
        """The block that is taken, or both arms and a choice between what they yield."""
        before = op.prev_op
        yielded = [inline(block, op) for block in blocks]
        if len(blocks) == 2:
            yielded = [[Emitter(op).select(op.operands[0], *pair) for pair in zip(*yielded)]]
        self._replace(op, before, yielded[0] if blocks else [])

    def _replace(self, op: Operation, before: Operation | None, values: list[SSAValue]) -> None:
        """And visit the ops that have been put between the two."""
        moved: list[Operation] = []
        inner = op.prev_op
        while inner is not None and inner is not before:
            moved.append(inner)
            inner = inner.prev_op
        replace(op, values)
        for inner in reversed(moved):
            self._visit(inner)

    def _branch(self, op: Operation) -> None:
        arms = blocks_of(op)
        if (truth := constant_of(op.operands[0])) is not None:
            self._inline(op, *arms[1 - truth : 2 - truth])
            return
        for arm in arms:
            self.block(arm, op)
        if not op.results:
            return
        for result, *values in zip(op.results, *(terminator_of(arm).operands for arm in arms)):
            if values[0] is values[1]:
                result.replace_all_uses_with(values[0])
        names = [inner.name for arm in arms for inner in ops_of(arm)[:-1]]
        has_memory = any(isinstance(x.type, builtin.MemRefType) for x in op.results)
        if len(names) <= MOST_SPECULATED and _CHEAP.issuperset(names) and not has_memory:
            self._inline(op, *arms)

    def _nest(self, op: Operation) -> None:
        if op.name == FOR and constant_trips(op) == 0:
            replace(op, op.operands[3:])
            return
        had_state = op.name not in LOOPS or state_of(op) is not None
        for block in blocks_of(op):
            self.block(block, op)
        if not had_state and state_of(op) is not None:
            mark(op, CAREFUL)  # What has come to stand first is not the loop's state.
        for initial, argument, following, result in carried_of(op) if is_loop(op) else ():
            if following is argument or following is initial:
                argument.replace_all_uses_with(initial)
                result.replace_all_uses_with(initial)


def simplify(function: func.FuncOp) -> None:
    _Simplifier().block(body_of(function), function)
    remove_dead_code(function)


class SimplifyPass(LoopPass):
    """Folds, merges equal ops, hoists invariants, and removes dead code."""

    name = "loop-simplify"

    def transform(self, function: func.FuncOp) -> bool:
        simplify(function)
        return False
