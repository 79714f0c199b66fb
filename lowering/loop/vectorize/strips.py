"""Puts a vector loop before a scalar one, which does the trips that are left.

    if there are enough trips:
        for each group of trips, until one fails: the vector code
    for the other trips: the scalar code

So the scalar loop serves short counts, the tail, and every exit, which therefore comes at its own
trip with just the earlier writes done. Where a group may fail although all is well, both go into a
loop, in which the scalar loop does only a stretch of trips before the lanes are tried again.
"""

from __future__ import annotations

from enum import StrEnum, auto
from typing import NamedTuple

from xdsl.dialects import builtin
from xdsl.ir import Block, Operation, SSAValue, Use

from ....dialects.loop.launches import SHORT
from ....dialects.loop.ops import SameOp
from ...cpu.loops import Values
from ...rewriting import builder_before
from ..editing import mark, replace
from ..structure import body_of, carried_of, is_inside, maker_of, ops_of, state_of, terminator_of
from .code import Attempt, LaneBuilder, Mask
from .plan import Hazard, Plan
from .results import Results
from .sharing import Counted, Delayed, Folded, Overwritten
from .widen import Widener

HEAD_START = 8
"""An `scf.while` makes so many trips by itself, as a search that ends in them would only lose."""


class Tail(StrEnum):
    """What does the last trips, which fill no group."""

    SCALAR = auto()
    OVERLAPPED = auto()
    """A full group, which repeats some trips of the one before."""
    MASKED = auto()
    NONE = auto()
    """There are known to be none."""


class Strips(NamedTuple):
    """The form of a vector loop."""

    lanes: int
    tail: Tail
    least_trips: int
    """With fewer, the scalar loop is quicker."""
    is_sure: bool = False
    """Whether there are known to be so many."""


class _Group:
    """Builds the body of the vector loop."""

    def __init__(self, plan: Plan, results: Results, outside: LaneBuilder) -> None:
        self.plan, self.results, self.lanes = plan, results, results.lanes
        self.values = Widener(plan, self.lanes, outside)
        self.carried = carried_of(plan.loop)

    def build(self, attempt: Attempt, first: SSAValue, mask: Mask, old: Values) -> Values:
        """Gives the next carried vectors."""
        plan, results, values, code = self.plan, self.results, self.values, attempt.code
        values.bind(counter := plan.body.args[0], first)
        vectors = dict(zip(results.spread, old))
        delayed: dict[Operation | None, list[int]] = {}
        for position, (sharing, carried) in enumerate(zip(plan.sharings, self.carried)):
            if isinstance(sharing, Counted):
                values.bind(carried.argument, results.counted(code, position, first))
            elif isinstance(sharing, Overwritten):
                values.bind(carried.argument, values.sentinel(carried.argument))
            elif not isinstance(sharing, Delayed):
                values.bind(carried.argument, vectors[position])
            elif plan.is_used(carried.argument):
                maker = (
                    maker_of(carried.following) if is_inside(carried.following, plan.loop) else None
                )
                delayed.setdefault(maker, []).append(position)
        if leaders := [self.carried[leader] for leader in results.leaders]:
            values.stamps[counter] = code.ramp(
                code.arith("subi", first, results.low), 1, self.lanes
            )
            values.stamps.update(zip((x.argument for x in leaders), old[len(vectors) :]))

        for op in (None, *ops_of(plan.body)[:-1]):
            if op is not None:
                values.op(op, attempt, mask)
            for position in delayed.get(op, ()):
                _, argument, following, _ = self.carried[position]
                both = vectors[position], values.vector(following)
                picks = range(self.lanes - 1, 2 * self.lanes - 1)
                values.bind(argument, attempt.code.shuffle(*both, picks))
            for hazard in plan.hazards.get(op, ()):
                attempt.fail_if(self._may_meet(attempt.code, hazard))
        values.refuse_sentinels(terminator_of(plan.body), attempt, mask)

        new = [values.vector(self.carried[position].following) for position in results.spread]
        new += (values.stamp(carried.following) for carried in leaders)
        return [attempt.code.blend(mask, *pair) for pair in zip(new, old)]

    def _may_meet(self, code: LaneBuilder, hazard: Hazard) -> SSAValue:
        """Whether the sink starts as far from the source as it would have to."""
        source, sink = (self.values.first_offset(access, code) for access in hazard)
        gap = code.arith("subi", source, sink)
        memories = [self.values.scalar(access.view.memory) for access in hazard]
        ahead, behind = (self.plan.divergence.spacing(access) for access in hazard)
        assert isinstance(ahead, int) and isinstance(behind, int)
        last = self.lanes - 1
        gaps = [
            behind * later - ahead * early for early, later in ((0, 1), (0, last), (last - 1, last))
        ]
        meets = code.test("ule", code.arith("subi", gap, min(gaps)), max(gaps) - min(gaps))
        if memories[0] is memories[1]:
            return meets
        return code.narrowed(code.value(SameOp, memories, builtin.i1), meets)


def _vector_loop(
    code: LaneBuilder, plan: Plan, strips: Strips, low: SSAValue, high: SSAValue, initial: Values
) -> Values:
    """Gives the first trip that it has not done, and the values that are carried into that."""
    lanes, end = strips.lanes, high
    if strips.tail == Tail.SCALAR:
        end = code.arith("subi", high, code.arith("andi", code.arith("subi", high, low), lanes - 1))
    results = Results(plan, lanes, low, initial)
    group, start = _Group(plan, results, code), results.start(code)

    def size(code: LaneBuilder, first: SSAValue) -> SSAValue:
        if strips.tail in (Tail.SCALAR, Tail.NONE):
            return code.word(lanes)
        return code.arith("minui", code.arith("subi", high, first), lanes)

    def build(attempt: Attempt, first: SSAValue, old: Values) -> Values:
        code, mask = attempt.code, None
        if strips.tail == Tail.MASKED:
            mask = code.first_lanes(code.as_index(size(code, first)), lanes)
        elif strips.tail == Tail.OVERLAPPED:
            first = code.arith("minsi", first, code.arith("subi", high, lanes))
        return group.build(attempt, first, mask, old)

    def sure_group(code: LaneBuilder, first: SSAValue, old: Values) -> Values:
        return build(Attempt(code), first, old)

    def tried_group(code: LaneBuilder, carried: Values) -> Values:
        first, attempt = carried[0], Attempt(code)
        following = code.arith("addi", first, size(code, first))
        failed, *new = attempt.finish([following, *build(attempt, first, carried[1:])], carried)
        return [code.narrowed(code.negation(failed), code.compare("ne", new[0], end)), *new]

    if plan.may_fail:
        end, *carried = code.repeat([low, *start], tried_group)
    else:
        carried = code.counted((low, end, code.word(lanes)), start, sure_group)
    code.location = plan.loop.location
    return [end, *results.finish(code, end, carried)]


def _conditions(
    code: LaneBuilder, plan: Plan, strips: Strips, low: SSAValue, high: SSAValue, initial: Values
) -> list[SSAValue]:
    """For entering the vector loop."""
    found: list[SSAValue] = []
    if not strips.is_sure or plan.most_trips is not None or plan.may_recover:
        count = code.arith("subi", code.arith("maxsi", high, low), low)
        found.append(code.test("sge", count, strips.least_trips))
        if plan.most_trips is not None:
            found.append(code.test("sle", count, plan.most_trips))
    for sharing, value in zip(plan.sharings, initial):
        if isinstance(sharing, Folded) and sharing.exact:
            found.append(code.test("ult", code.arith("addi", value, 2**61), 2**62))
    return found


def _guarded_vector_loop(
    code: LaneBuilder, plan: Plan, strips: Strips, low: SSAValue, initial: Values
) -> tuple[Values, bool]:
    """Like `_vector_loop`, and whether that is sure to be entered."""
    high = plan.loop.operands[1]
    if not (conditions := _conditions(code, plan, strips, low, high, initial)):
        return _vector_loop(code, plan, strips, low, high, initial), True
    condition = conditions.pop()
    while conditions:
        condition = code.arith("andi", condition, conditions.pop())
    taken = Block()
    reached = _vector_loop(code.within(taken), plan, strips, low, high, initial)
    return code.branch(condition, (taken, reached), (Block(), [low, *initial])), False


def _redirect(uses: list[list[Use]], values: Values) -> None:
    for old_uses, value in zip(uses, values):
        for use in old_uses:
            use.operation.operands[use.index] = value


def _alternate(code: LaneBuilder, plan: Plan, strips: Strips) -> None:
    """The scalar loop's stretch doubles each time, in case the groups always fail."""
    loop = plan.loop
    low, high, step, *initial = loop.operands
    uses = [list(result.uses) for result in loop.results]

    def round_(code: LaneBuilder, carried: Values) -> Values:
        stretch, first, *old = carried
        (reached, *new), _ = _guarded_vector_loop(code, plan, strips, first, old)
        left = code.arith("subi", code.arith("maxsi", high, reached), reached)
        end = code.arith("addi", reached, code.arith("minui", left, stretch))
        loop.detach()
        loop.operands = [reached, end, step, *new]
        code.insert(loop)
        return [
            code.compare("slt", end, high),
            code.arith("addi", stretch, stretch),
            end,
            *loop.results,
        ]

    results = code.repeat([code.word(strips.lanes), low, *initial], round_)
    _redirect(uses, results[2:])


def vectorize(plan: Plan, strips: Strips) -> None:
    loop = plan.loop
    low, high, step, *initial = loop.operands
    if plan.may_recover:
        anchor = loop.next_op
        assert anchor is not None
        code = builder_before(anchor, LaneBuilder)
        code.location = loop.location
        _alternate(code, plan, strips)
        return
    code = builder_before(loop, LaneBuilder)
    (reached, *carried), is_entered = _guarded_vector_loop(code, plan, strips, low, initial)
    if is_entered and not plan.may_fail and strips.tail != Tail.SCALAR:
        replace(loop, carried)
        return
    loop.operands = [reached, high, step, *carried]
    if not plan.may_fail and not plan.sums:
        mark(loop, SHORT)


def run_ahead(loop: Operation, counter: int, plan: Plan, strips: Strips) -> None:
    """Let an `scf.while` skip ahead by a vector loop. The plan is that of its steady trips."""
    old, state = body_of(loop).args, state_of(loop)
    assert state is not None
    uses = [list(argument.uses) for argument in old]
    code = builder_before(state, LaneBuilder)
    code.insert(state.clone())  # For the polls, which take the first op.
    start = code.arith("addi", loop.operands[counter], HEAD_START)
    tail = Tail.SCALAR if strips.tail == Tail.NONE else strips.tail
    strips, taken = strips._replace(tail=tail, is_sure=False), Block()
    others = [*old[:counter], *old[counter + 1 :]]
    (reached, *carried), _ = _guarded_vector_loop(code.within(taken), plan, strips, start, others)
    skipped = [*carried[:counter], reached, *carried[counter:]]
    is_due = code.compare("eq", old[counter], start)
    _redirect(uses, code.branch(is_due, (taken, skipped), (Block(), old)))
