"""Whether a loop's trips can run in lanes, and what the vector code must see to.

A *group* is the trips that run at once. Each op is done for the whole group before the next op, and
all that this could get wrong is either ruled out here or checked while the group runs. If a check
fails, the group's stores are taken back and the scalar loop does its trips.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

from xdsl.dialects import builtin
from xdsl.ir import Block, Operation, SSAValue

from ....dialects.loop.ops import AccessOp, StoreOp, is_scalar_type
from ....dialects.support.linear import GREATEST, LEAST
from ..dependences import Access, Dependences, conflicts
from ..forms import operation_of
from ..structure import (
    EXACT,
    EXITS,
    FOR,
    IF,
    LOAD,
    LOOPS,
    STATE,
    STORE,
    TRAPPING,
    VIEW,
    WHILE,
    ancestors,
    block_of,
    body_of,
    constant_of,
    is_counted,
    is_inside,
    is_loop,
    is_pure,
    maker_of,
    ops_within,
    sources_of,
    terminator_of,
)
from .accesses import MOST_SHUFFLED_SPACING, is_shuffled
from .divergence import Divergence
from .sharing import Chosen, Counted, Delayed, Flag, Folded, Overwritten, Sharing, sharings_of
from .ways import MERGES, Way

MOST_HAZARDS = 6
"""More tests of addresses in each group would use up what the lanes gain."""

LANE_SUM_BITS = 56
"""If each lane's part of an exact sum stays within so many bits, then all together cannot wrap."""

FEWEST_UNCHECKED_TRIPS = 2**30
"""An exact sum that cannot overflow in so many trips is not checked in each."""

_STRUCTURE = frozenset({*LOOPS, IF, "scf.yield", "scf.condition", LOAD, STORE, *EXITS})
_ASSUMED = frozenset(f"arith.{name}" for name in "select minsi maxsi remui remsi andi".split())


class Unfit(Exception):
    """The loop cannot run in lanes."""


class Hazard(NamedTuple):
    """The sink must not touch what the source touches in an earlier lane."""

    source: AccessOp
    sink: AccessOp


def live_ops(loop: Operation) -> dict[Operation, int]:
    """Those that vector code needs, with their positions. It has no states."""
    live: list[Operation] = []
    dead: set[Operation] = set()
    for op in reversed(ops_within(loop)):
        is_removable = op.name == LOAD or is_pure(op)
        users = (use.operation for result in op.results for use in result.uses)
        if op.name == STATE or (is_removable and dead.issuperset(users)):
            dead.add(op)
        else:
            live.append(op)
    return {op: position for position, op in enumerate(reversed(live))}


def _address_operands(access: AccessOp) -> list[SSAValue]:
    return [*access.view.operands, *access.subscripts]


class Plan:
    def __init__(self, loop: Operation, analysis: Dependences, may_assume: bool = True) -> None:
        self.loop, self.body, self._analysis = loop, body_of(loop), analysis
        self.live = live_ops(loop)
        if not is_counted(loop) or not all(map(_is_known, self.live)):
            raise Unfit
        if not all(map(is_scalar_type, loop.result_types)):
            raise Unfit
        if (sharings := sharings_of(loop, self.live, analysis.forms)) is None:
            raise Unfit
        self.sharings: list[Sharing] = sharings
        self.stamped = {value for x in sharings if isinstance(x, Chosen) for value in x.chain}
        self.accesses = [op for op in self.live if isinstance(op, AccessOp)]
        counter, *arguments = self.body.args
        steps = [x.step if isinstance(x, Counted) else None for x in sharings]
        assumable = set(map(maker_of, self._address_values())) if may_assume else ()
        self.divergence = Divergence(
            self.body, {counter: 1, **dict(zip(arguments, steps))}, assumable
        )
        if not all(map(self._has_vector_form, self.live)):
            raise Unfit

        self.foregone: dict[SSAValue, bool] = {}
        """Results of divergent branches that need no blend, with the truth that they assume."""
        for inner in self.divergence.divergent:
            if inner.name == WHILE:
                self._find_foregone(inner)

        self.most_lanes = 64
        self.hazards: dict[Operation | None, list[Hazard]] = {}
        """By the op of the body after which their addresses are known."""
        self._dependent: set[Operation] = set()
        self._order_accesses()

        self.most_trips: int | None = None
        self.sums: set[Operation] = set()
        """The exact steps of reductions."""
        orders = [x.order for x in sharings if isinstance(x, Chosen) and x.order is not None]
        self.nan_tests = {test: order.candidate for order in orders for test in order.nan_tests}
        exits = {op for op in self.live if op.name in EXITS and not self._always_fits(op)}
        exits -= self._bound_sums()
        if exits and not self._address_values().isdisjoint(self._unbounded_arguments()):
            raise Unfit
        self.suspects: dict[Operation, list[SSAValue]] = {}
        """The operands that must not be a sentinel."""
        for op, value in (read for x in sharings if isinstance(x, Overwritten) for read in x.reads):
            self.suspects.setdefault(op, []).append(value)
        self.untrusted = exits | set(self.nan_tests) | self.divergence.assumed
        """The exits, and the ops whose results are checked."""
        self.failing = self.untrusted | set(self.suspects)
        """The ops at which a group may be abandoned."""
        self.undone: set[Operation] = set()
        """The stores that may have to be taken back."""
        self.unguarded: set[Block] = set()
        """The arms that hold such a store, and so must not become regions."""
        self._order_failures()
        self.records = self._find_records()
        """For each store of a field, the stores of all the fields beside it."""

    @property
    def may_fail(self) -> bool:
        return bool(self.failing or self.hazards)

    @property
    def may_recover(self) -> bool:
        """Whether it is usual for a group to fail although later ones would not."""
        return bool(self.hazards or self.divergence.assumed)

    @cached_property
    def is_idempotent(self) -> bool:
        """Whether it does no harm to run its last trips again."""
        if self._dependent or not all(isinstance(x, Counted | Flag) for x in self.sharings):
            return False
        accesses = [x for op in self.accesses for x in self._analysis.accesses(op)]
        pairs = (pair for pair in conflicts(accesses, accesses) if not pair[0].is_write)
        may_be_same = self._analysis.aliases.may_be_same
        return not any(may_be_same(load.memory, store.memory) for load, store in pairs)

    def is_used(self, value: SSAValue) -> bool:
        return any(use.operation in self.live for use in value.uses)

    def can_fail_within(self, op: Operation) -> bool:
        return bool(self.failing) and not self.failing.isdisjoint(ops_within(op))

    def needs_guard(self, arm: Block) -> bool:
        """Whether it does something without a mask, and so must be skipped if no lane takes it."""
        for op in arm.walk():
            if op in self.live and (op.name in (*LOOPS, LOAD) or op.name in TRAPPING):
                if op.regions or self.divergence.are_uniform(op.operands):
                    return True
        return False

    # Values

    def _address_values(self) -> set[SSAValue]:
        """The integers from which subscripts are computed."""
        found: set[SSAValue] = set()
        waiting = [value for access in self.accesses for value in _address_operands(access)]
        for value in waiting:
            if value.type == builtin.i64 and value not in found:
                found.add(value)
                if (op := maker_of(value)) is not None and op in self.live and op.name != LOAD:
                    waiting += sources_of(value) or op.operands
        return found

    def _unbounded_arguments(self) -> list[SSAValue]:
        """Those that may be known not to be negative only by the checks of the trip before."""
        return [
            argument
            for argument, x in zip(self.body.args[1:], self.sharings)
            if isinstance(x, Delayed) or (isinstance(x, Counted) and x.step < 0)
        ]

    def _always_fits(self, op: Operation) -> bool:
        if op.name != EXACT or operation_of(op) == "mul":
            return False
        forms = self._analysis.forms
        left, right = map(forms.exact, op.operands[1:])
        return forms.is_within(
            left + right if operation_of(op) == "add" else left - right, LEAST, GREATEST
        )

    def _has_vector_form(self, op: Operation) -> bool:
        are_uniform = self.divergence.are_uniform
        if isinstance(op, AccessOp):
            return op.name == LOAD or self.divergence.spacing(op) != 0
        if op.name == VIEW:
            return are_uniform((op.operands[0], *op.operands[2:]))
        return are_uniform(x for x in op.results if not is_scalar_type(x.type))

    def _find_foregone(self, inner: Operation) -> None:
        """A lane that takes another way leaves the loop, and its next values do not matter."""
        way, passed = Way(inner), terminator_of(body_of(inner)).operands[1:]
        for value, result in zip(passed[: len(inner.operands)], inner.results):
            if self.is_used(result):
                continue
            while (merge := maker_of(value, *MERGES)) and merge.operands[0] in way.truths:
                if sum(use.operation in self.live for use in value.uses) != 1:
                    break
                self.foregone[value] = truth = way.truths[merge.operands[0]]
                value = sources_of(value)[not truth]

    def _bound_sums(self) -> set[Operation]:
        """Gives the steps that need no check, as long as there are only `most_trips`."""
        unchecked: set[Operation] = set()
        for steps in (x.exact for x in self.sharings if isinstance(x, Folded) and x.exact):
            self.sums.update(steps)
            ranges = [[self._analysis.forms.range_of(x) for x in op.operands[1:]] for op in steps]
            growth = sum(min(max(-low, high) for low, high in pair) for pair in ranges)
            trips = 2**62 // max(growth, 1)
            if trips >= FEWEST_UNCHECKED_TRIPS and not any(map(self._inner_loops, steps)):
                self.most_trips = min(trips, self.most_trips or trips)
                unchecked.update(steps)
        return unchecked

    # Memory

    def _holders(self, op: Operation) -> list[Operation]:
        around = list(ancestors(op))
        return around[: around.index(self.loop)]

    def _inner_loops(self, op: Operation) -> set[Operation]:
        return {holder for holder in self._holders(op) if holder.name != IF}

    def _order_accesses(self) -> None:
        """A dependence is kept by itself if its source's op is done before its sink's."""
        tested: list[tuple[Access, Access]] = []
        for source, sink, distance in self._analysis.carried_by(self.loop):
            if source.op not in self.live or sink.op not in self.live:
                continue
            self._dependent |= {source.op, sink.op}
            is_forward = self.live[source.op] <= self.live[sink.op]
            if is_forward and self._inner_loops(source.op).isdisjoint(self._inner_loops(sink.op)):
                continue
            if distance is not None:
                self.most_lanes = min(self.most_lanes, distance)
            elif not any(a.is_same_element(source) and b.is_same_element(sink) for a, b in tested):
                tested.append((source, sink))
                assert isinstance(source.op, AccessOp) and isinstance(sink.op, AccessOp)
                self._add_hazard(Hazard(source.op, sink.op))
            if self.most_lanes < 2 or len(tested) > MOST_HAZARDS:
                raise Unfit

    def _add_hazard(self, hazard: Hazard) -> None:
        operands = [x for access in hazard for x in _address_operands(access)]
        inside = [value for value in operands if is_inside(value, self.loop)]
        if any(block_of(value) is not self.body for value in inside):
            raise Unfit
        if hazard.source.view.memory.type != hazard.sink.view.memory.type:
            raise Unfit
        spacings = [self.divergence.spacing(access) for access in hazard]
        if not all(spacing == 0 or is_shuffled(spacing) for spacing in spacings):
            raise Unfit
        makers = [op for op in map(maker_of, inside) if op is not None]
        self.hazards.setdefault(max(makers, key=self._end_of, default=None), []).append(hazard)

    def _end_of(self, op: Operation) -> int:
        return self.live[ops_within(op)[-1] if op.regions else op]

    def _order_failures(self) -> None:
        places = [*self.failing, *(op for op in self.hazards if op is not None)]
        last = max(map(self._end_of, places), default=-1)
        for store in (op for op in self.accesses if op.name == STORE):
            if any(map(self.can_fail_within, self._inner_loops(store))):
                raise Unfit
            if self.live[store] < last:
                self.undone.add(store)
                for inner, holder in zip((store, *(holders := self._holders(store))), holders):
                    assert inner.parent is not None
                    is_masked = holder.name == IF and holder in self.divergence.divergent
                    if not is_masked or self.needs_guard(inner.parent):
                        raise Unfit
                    self.unguarded.add(inner.parent)

    def _find_records(self) -> dict[Operation, tuple[StoreOp, ...]]:
        """Stores that fill the gaps between each other's lanes are made as one, by the last."""
        records: dict[Operation, tuple[StoreOp, ...]] = {}
        pending: dict[object, list[tuple[int, StoreOp]]] = {}
        for store in self.accesses:
            if not isinstance(store, StoreOp) or store in self._dependent or not store.subscripts:
                continue
            size = self.divergence.spacing(store)
            if not isinstance(size, int) or not 2 <= size <= MOST_SHUFFLED_SPACING:
                continue
            if constant_of(store.view.strides[-1]) != 1:
                continue
            *row, column = map(self._analysis.forms.of, store.subscripts)
            field = column if isinstance(column, int) else column.constant
            fields = pending.setdefault((store.parent, store.view, *row, column - field), [])
            fields.append((field, store))
            numbers = sorted(number for number, _ in fields[-size:])
            stores = [op for _, op in fields[-size:]]
            if numbers == list(range(numbers[0], numbers[0] + size)) and self._can_wait(stores):
                ordered = tuple(op for _, op in sorted(fields[-size:], key=lambda x: x[0]))
                records.update(dict.fromkeys(stores, ordered))
                fields.clear()
        return records

    def _can_wait(self, stores: list[StoreOp]) -> bool:
        """Whether all can be made in the place of the last."""
        waiting: list[Access] = []
        op: Operation | None = stores[0]
        while op is not None and op is not stores[-1]:
            accesses = self._analysis.accesses(op)
            if op in stores:
                waiting += accesses
            elif any(self._analysis.may_meet(a, b) for a in waiting for b in accesses):
                return False
            op = op.next_op
        return True


def _is_known(op: Operation) -> bool:
    if op.name in LOOPS:
        return is_counted(op) if op.name == FOR else is_loop(op)
    types = (*op.operand_types, *op.result_types)
    is_vector = any(isinstance(type_, builtin.VectorType) for type_ in types)
    return not is_vector and (op.name in _STRUCTURE or (is_pure(op) and len(op.results) == 1))


def plan_for(loop: Operation, analysis: Dependences) -> Plan | None:
    """An assumption is a check, which not every loop can have. So it is tried without, too."""
    for may_assume in (True, False):
        try:
            return Plan(loop, analysis, may_assume)
        except Unfit:
            if not any(op.name in _ASSUMED for op in ops_within(loop)):
                break
    return None
