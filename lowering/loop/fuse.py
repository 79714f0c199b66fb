"""`loop-fuse`: joins the loops of successive array operations that go over the same elements.

The second then finds in registers what the first has stored, and an array between them that nothing
else reads is not made at all.
"""

from xdsl.dialects import func
from xdsl.ir import Block, Operation

from ...dialects.loop.ops import INDEPENDENT
from .carried import Recurrence, Reduction, kinds_of
from .dependences import Dependences, conflicts
from .editing import inline, mark, place_before, replace, with_carried
from .passes import LoopPass
from .structure import (
    ALLOC,
    CHECK,
    EXACT,
    FOR,
    LOAD,
    STATE,
    TRAPPING,
    block_of,
    blocks_of,
    body_of,
    counter_of,
    is_counted,
    is_plain,
    is_pure,
    maker_of,
    may_guess_before,
    ops_of,
    ops_within,
    state_of,
    terminator_of,
)

MOST_ACCESSES = 40
"""Of a fused loop. More streams gain nothing, and their pairs take long to compare."""


def _gather_allocations(block: Block) -> bool:
    """Move each up to the allocation, the check or the start of a trip before it, whose state it
    takes. Its own state stood between two loops, and held the arrays that pass between them."""
    holder, has_changed = block.parent_op(), False
    anchor = state_of(holder) if holder is not None and may_guess_before(holder) else None
    passed: set[Operation] = set()
    for op in ops_of(block):
        if op.name == ALLOC and anchor is not None and anchor.next_op is not None:
            if (sizing := _computation_of(op, passed)) is not None:
                state = anchor.results[0] if anchor.name == STATE else anchor.operands[0]
                has_changed = has_changed or op.operands[0] is not state
                op.operands[0] = state
                for moved in (*sizing, op):
                    assert anchor.next_op is not None
                    anchor = (
                        moved if anchor.next_op is moved else place_before(moved, anchor.next_op)
                    )
                    passed.discard(moved)
                continue
        if op.name in (ALLOC, CHECK, EXACT):
            anchor, passed = op, set()
        elif op is not anchor:
            passed.add(op)
    return has_changed


def _computation_of(allocation: Operation, passed: set[Operation]) -> list[Operation] | None:
    """Those of the passed ops that give its size, in their order. None if one cannot be moved."""
    needed: set[Operation] = set()
    waiting = [allocation.operands[1]]
    for value in waiting:
        if (maker := maker_of(value)) is not None and maker in passed and maker not in needed:
            if not is_pure(maker) or maker.name in TRAPPING:
                return None
            needed.add(maker)
            waiting += maker.operands
    return [op for op in ops_of(block_of(allocation.results[0])) if op in needed]


def _is_fusible(op: Operation, analysis: Dependences) -> bool:
    """A loop that could not run on vectors would hold the other back."""
    if op.name != FOR or not is_counted(op) or state_of(op) is not None:
        return False
    if not all(is_plain(inner) and inner.name != ALLOC for inner in ops_within(op)):
        return False
    for kind in kinds_of(op, analysis.forms):
        if isinstance(kind, Recurrence) or (isinstance(kind, Reduction) and not kind.may_reorder):
            return False
    return analysis.is_independent(op)


def _depth(loop: Operation) -> int:
    return sum(op.name == FOR for op in ops_within(loop))


def _may_fuse(
    first: Operation, between: list[Operation], second: Operation, analysis: Dependences
) -> bool:
    forms = analysis.forms
    if any(forms.exact(a) != forms.exact(b) for a, b in zip(first.operands[:2], second.operands)):
        return False
    later = {*between, second, *ops_within(second)}
    if any(use.operation in later for result in first.results for use in result.uses):
        return False
    one, other = analysis.accesses(first), analysis.accesses(second)
    shared = {access.memory for access in one} & {access.memory for access in other}
    if not shared or len(one) + len(other) > MOST_ACCESSES:
        return False
    if bool(_depth(first)) != bool(_depth(second)):
        return False
    loads = [access for op in between for access in analysis.accesses(op)]
    if any(analysis.may_meet(a, b) for a, b in conflicts(one, loads)):
        return False
    advance = forms.variable(counter_of(second)) - forms.variable(counter_of(first))
    return not any(
        analysis.may_meet(a, b, given=[advance * sign - 1])
        for a, b in conflicts(one, other)
        for sign in (-1, 1)
    )


def _fused(first: Operation, between: list[Operation], second: Operation) -> Operation:
    for op in between:
        place_before(op, first)
    count = len(first.results)
    first = with_carried(first, second.operands[3:])
    body, end = body_of(first), terminator_of(body_of(first))
    for old, new in zip(body_of(second).args, (body.args[0], *body.args[1 + count :])):
        old.replace_all_uses_with(new)
    end.operands = [*end.operands[:count], *inline(body_of(second), end)]
    replace(second, first.results[count:])
    mark(first, INDEPENDENT)
    return first


def _fuse_in(block: Block, analysis: Dependences) -> bool:
    has_changed = sum(op.name == FOR for op in ops_of(block)) > 1 and _gather_allocations(block)
    first, between = None, list[Operation]()
    for op in ops_of(block):
        if op.name == LOAD or is_pure(op):
            between.append(op)
            continue
        if op.name == FOR and first is not None and _may_fuse(first, between, op, analysis):
            if _is_fusible(first, analysis) and _is_fusible(op, analysis):
                op, analysis, has_changed = _fused(first, between, op), Dependences(), True
        first, between = op if op.name == FOR and state_of(op) is None else None, []
    for op in ops_of(block):
        for inner in blocks_of(op):
            if _fuse_in(inner, analysis):
                analysis, has_changed = Dependences(), True
    return has_changed


def fuse(function: func.FuncOp) -> bool:
    return _fuse_in(body_of(function), Dependences())


class FusePass(LoopPass):
    """Joins the loops of successive array operations that go over the same elements."""

    name = "loop-fuse"

    def transform(self, function: func.FuncOp) -> bool:
        return fuse(function)
