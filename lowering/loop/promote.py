"""`loop-promote`: keeps an element that a loop updates on every trip in a carried value.

    for k: c[i, j] += x        s = c[i, j];  for k: s += x;  c[i, j] = s

Memory is stale within the loop then. So a loop with checks must write nothing else, and they leave
with the state before it. An outermost loop is left alone, as Ctrl-C must find its trips stored.
"""

from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue

from ...dialects.loop.exits import SPECULATED
from ...dialects.loop.ops import CAREFUL, LoadOp
from .dependences import Access, Dependences
from .editing import (
    Emitter,
    erase,
    mark,
    place_before,
    rebuilt_with,
    replace,
    rewind,
    with_carried,
)
from .loads import is_untouched
from .passes import LoopPass
from .structure import (
    ALLOC,
    CHECK,
    EXACT,
    FOR,
    LOAD,
    LOOPS,
    WHILE,
    ancestors,
    blocks_of,
    body_of,
    copy_of,
    is_counted,
    is_inside,
    is_plain,
    may_guess_before,
    ops_of,
    ops_within,
    state_of,
    terminator_of,
)

MOST_PROMOTED = 12
"""Elements for one loop. More would not stay in registers."""

Group = list[Access]
"""All accesses of a loop to one element."""


def _is_made_at_once(op: Operation, loop: Operation) -> bool:
    """Whether the first trip is sure to make the access, whose element must then exist."""
    if op.parent is not body_of(loop):
        return False
    earlier = op.prev_op
    while earlier is not None:
        if any(inner.name in (CHECK, EXACT) for inner in (earlier, *ops_within(earlier))):
            return False
        earlier = earlier.prev_op
    return True


def _neighbour(access: Access, loop: Operation, analysis: Dependences) -> bool:
    """Whether the block of the loop has accessed the element before it, which then exists."""
    op = loop.prev_op
    while op is not None:
        if not op.regions and any(map(access.is_same_element, analysis.accesses(op))):
            return True
        op = op.prev_op
    return False


def _groups(loop: Operation, analysis: Dependences) -> list[Group]:
    accesses = analysis.accesses(loop)
    groups: list[Group] = []
    for store in accesses:
        if not store.is_write or store.subscripts is None or any(store in x for x in groups):
            continue
        if any(is_inside(value, loop) for value in store.op.operands[:-1]):
            continue
        group = [access for access in accesses if access.is_same_element(store)]
        holders = {holder for access in group for holder in ancestors(access.op)}
        if any(x.name == WHILE for x in holders - set(ancestors(loop))):
            continue
        exists = any(_is_made_at_once(access.op, loop) for access in group)
        others = [access for access in accesses if access not in group]
        if exists or _neighbour(store, loop, analysis):
            groups += [[store, *group]] if is_untouched(store, loop, others, analysis) else []
    return groups[:MOST_PROMOTED]


def _thread(block: Block, value: SSAValue, ops: set[Operation]) -> SSAValue:
    """Replace the accesses, given the element's value at the start. Gives that at the end."""
    for op in ops_of(block):
        if op in ops and op.name == LOAD:
            replace(op, [value])
        elif op in ops:
            value = op.operands[-1]
            erase(op)
        elif op.regions and not ops.isdisjoint(ops_within(op)):
            value = _thread_through(op, value, ops).results[-1]
    return value


def _thread_through(op: Operation, value: SSAValue, ops: set[Operation]) -> Operation:
    """Gives the loop or branch, which now has the element as its last result."""
    if op.name == FOR:
        op = with_carried(op, [value])
        body = body_of(op)
        last = _thread(body, body.args[-1], ops)
        terminator_of(body).operands[len(op.results) - 1] = last
        return op
    if len(blocks_of(op)) == 1:
        op.regions[1].add_block(Block([copy_of(terminator_of(body_of(op)), [])]))
    for block in blocks_of(op):
        last, end = _thread(block, value, ops), terminator_of(block)
        end.operands = [*end.operands, last]
    new = rebuilt_with(op, op.operands, [*op.result_types, value.type])
    replace(op, new.results[:-1])
    return new


def _guard(loop: Operation) -> None:
    """Put it into a branch that is taken if it has trips."""
    build = Emitter(loop)
    branch = build.branch(build.has_trips(loop), loop.result_types)
    taken, other = map(terminator_of, blocks_of(branch))
    for old, new in zip(place_before(loop, taken).results, branch.results):
        old.replace_all_uses_with(new)
    taken.operands, other.operands = loop.results, loop.operands[3:]


def _promote(loop: Operation, analysis: Dependences) -> bool:
    if state_of(loop) is not None and not any(op.name in LOOPS for op in ancestors(loop)):
        return False
    inner = ops_within(loop)
    has_checks = any(op.name in (CHECK, EXACT) for op in inner)
    if not all(op.name in (CHECK, EXACT) or (is_plain(op) and op.name != ALLOC) for op in inner):
        return False
    if not (groups := _groups(loop, analysis)):
        return False
    if has_checks:
        promoted = {access.op for group in groups for access in group}
        writes = {access.op for access in analysis.accesses(loop) if access.is_write}
        if not may_guess_before(loop) or not writes <= promoted:
            return False
        rewind(loop, SPECULATED)
    is_safe = all(_neighbour(group[0], loop, analysis) for group in groups)
    if not is_safe and not analysis.forms.proves(analysis.forms.trips(loop) - 1, loop):
        _guard(loop)
    for op in inner:
        if op.name in LOOPS:
            mark(op, CAREFUL)
    for store, *group in groups:
        place, type_ = store.op.operands[:-1], store.op.operands[-1].type
        build = Emitter(loop)
        first = build.value(LoadOp, place, type_)
        loop = _thread_through(loop, first, {access.op for access in group})
        assert loop.next_op is not None
        place_before(copy_of(store.op, [*place, loop.results[-1]]), loop.next_op)
    mark(loop, CAREFUL)
    return True


def promote(function: func.FuncOp) -> bool:
    analysis, has_changed = Dependences(), False
    for op in reversed(ops_within(function)):
        if op.name == FOR and is_counted(op) and _promote(op, analysis):
            analysis, has_changed = Dependences(), True
    return has_changed


class PromotePass(LoopPass):
    name = "loop-promote"

    def transform(self, function: func.FuncOp) -> bool:
        return promote(function)
