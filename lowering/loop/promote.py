"""`loop-promote`: keeps an element that a loop updates on every trip in a carried value.

    for k: c[i, j] += x        s = c[i, j];  for k: s += x;  c[i, j] = s

Memory is stale within the loop then. So a loop with checks must write nothing else, and they leave
with the state before it. An outermost loop is left alone, as Ctrl-C must find its trips stored.
"""

from collections.abc import Callable
from typing import NamedTuple

from xdsl.dialects import builtin, func
from xdsl.ir import Block, Operation, SSAValue

from ...dialects.loop.exits import SPECULATED
from ...dialects.loop.ops import CAREFUL, LoadOp, StoreOp
from .carried import may_reorder, real_uses
from .dependences import Access, Dependences
from .editing import (
    Emitter,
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
    STORE,
    WHILE,
    ancestors,
    blocks_of,
    body_of,
    copy_of,
    is_counted,
    is_inside,
    is_plain,
    maker_of,
    may_guess_before,
    ops_of,
    ops_within,
    state_of,
    terminator_of,
)

MOST_PROMOTED = 12
"""Elements for one loop. More would not stay in registers."""

Visitor = Callable[[Operation, SSAValue], SSAValue]


class Group(NamedTuple):
    """All accesses of a loop to one element."""

    store: Access
    ops: set[Operation]
    exists: bool
    """Whether the element is sure to exist, if the loop has trips."""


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


def _is_only_added_to(ops: set[Operation]) -> bool:
    """Whether all are pairs of a load and a store, around an addition that may be reordered."""
    stores = [op for op in ops if op.name == STORE]
    for store in stores:
        step = maker_of(store.operands[-1], "arith.addf", "arith.subf", "arith.addi", "arith.subi")
        load = None if step is None else maker_of(step.operands[0], LOAD)
        if step is None or load is None or load not in ops or not may_reorder(step):
            return False
        following = load.next_op
        while following is not None and ops.isdisjoint((following, *ops_within(following))):
            following = following.next_op
        is_seen = any(len(real_uses(op.results[0], True)) > 1 for op in (load, step))
        if following is not store or is_seen:
            return False
    return len(ops) == 2 * len(stores)


def _groups(loop: Operation, analysis: Dependences) -> list[Group]:
    accesses, seen = analysis.accesses(loop), set[Operation]()
    groups: list[Group] = []
    for store in accesses:
        if store.op.name != STORE or store.op in seen:
            continue
        if any(is_inside(value, loop) for value in store.op.operands[:-1]):
            continue
        seen |= (ops := {access.op for access in accesses if access.is_same_element(store)})
        holders = {holder for op in ops for holder in ancestors(op)} - set(ancestors(loop))
        if any(holder.name == WHILE for holder in holders):
            continue
        exists = any(_is_made_at_once(op, loop) for op in ops) or _neighbour(store, loop, analysis)
        others = [access for access in accesses if access.op not in ops]
        if (exists or _is_only_added_to(ops)) and is_untouched(store, loop, others, analysis):
            groups.append(Group(store, ops, exists))
    return groups[:MOST_PROMOTED]


def _thread(block: Block, value: SSAValue, ops: set[Operation], visit: Visitor) -> SSAValue:
    """Hand a value from each of the ops to the next. Gives that at the block's end."""
    for op in ops_of(block):
        if op in ops:
            value = visit(op, value)
        elif op.regions and not ops.isdisjoint(ops_within(op)):
            value = _thread_through(op, value, ops, visit).results[-1]
    return value


def _thread_through(
    op: Operation, value: SSAValue, ops: set[Operation], visit: Visitor
) -> Operation:
    """Gives the loop or branch, which now has the value as its last result."""
    if op.name == FOR:
        op = with_carried(op, [value])
        body = body_of(op)
        last = _thread(body, body.args[-1], ops, visit)
        terminator_of(body).operands[len(op.results) - 1] = last
        return op
    if len(blocks_of(op)) == 1:
        op.regions[1].add_block(Block([copy_of(terminator_of(body_of(op)), [])]))
    for block in blocks_of(op):
        last, end = _thread(block, value, ops, visit), terminator_of(block)
        end.operands = [*end.operands, last]
    new = rebuilt_with(op, op.operands, [*op.result_types, value.type])
    replace(op, new.results[:-1])
    return new


def _replace_access(op: Operation, value: SSAValue) -> SSAValue:
    following = value if op.name == LOAD else op.operands[-1]
    replace(op, [value] * len(op.results))
    return following


def _carry_element(loop: Operation, group: Group) -> Operation:
    *place, stored = group.store.op.operands
    first = Emitter(loop).value(LoadOp, place, stored.type)
    loop = _thread_through(loop, first, group.ops, _replace_access)
    Emitter.after(loop).create(StoreOp, [*place, loop.results[-1]])
    return loop


def _carry_sums(loop: Operation, groups: list[Group]) -> Operation:
    """Under conditions an element may not exist, so its sum is added only if it has terms.

    The groups are under the same conditions.
    """
    no, yes = (Emitter(loop).constant(truth, builtin.i1) for truth in (False, True))
    loop = _thread_through(loop, no, groups[0].ops, lambda *_: yes)
    flag, places = len(loop.results) - 1, [group.store.op.operands[:-1] for group in groups]
    for group in groups:
        zero = Emitter(loop).constant(-0.0, group.store.op.operands[-1].type)
        loop = _thread_through(loop, zero, group.ops, _replace_access)
    build = Emitter(terminator_of(body_of(Emitter.after(loop).branch(loop.results[flag]))))
    for place, terms in zip(places, loop.results[flag + 1 :]):
        total = build.combine("sum", build.value(LoadOp, place, terms.type), terms)
        build.create(StoreOp, [*place, total])
    return loop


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
        promoted = {op for group in groups for op in group.ops}
        writes = {access.op for access in analysis.accesses(loop) if access.is_write}
        if not may_guess_before(loop) or not writes <= promoted:
            return False
        rewind(loop, SPECULATED)
    needs_trips = any(x.exists and not _neighbour(x.store, loop, analysis) for x in groups)
    if needs_trips and not analysis.forms.proves(analysis.forms.trips(loop) - 1, loop):
        _guard(loop)
    for op in inner:
        if op.name in LOOPS:
            mark(op, CAREFUL)
    sums: dict[frozenset[Block | None], list[Group]] = {}
    for group in groups:
        if group.exists:
            loop = _carry_element(loop, group)
        else:
            sums.setdefault(frozenset(op.parent for op in group.ops), []).append(group)
    for alike in sums.values():
        loop = _carry_sums(loop, alike)
    mark(loop, CAREFUL)
    return True


def promote(function: func.FuncOp) -> bool:
    analysis, has_changed = Dependences(), False
    for op in reversed(ops_within(function)):
        if op.name == FOR and is_counted(op) and _promote(op, analysis):
            analysis, has_changed = Dependences(), True
    return has_changed


class PromotePass(LoopPass):
    """Keeps an element that an inner loop updates on every trip in a carried value."""

    name = "loop-promote"

    def transform(self, function: func.FuncOp) -> bool:
        return promote(function)
