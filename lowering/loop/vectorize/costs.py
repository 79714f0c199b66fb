"""How many cycles a loop takes, as scalar code or in lanes.

A trip takes as long as its ops keep the CPU's units busy, or as its longest recurrence, if that is
longer. More lanes and jammed copies of the body gain where the recurrence decides.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from ....dialects.loop.launches import ParallelOp
from ....dialects.loop.ops import AccessOp, is_scalar_type
from ....dialects.simd.builder import bit_width
from ..dependences import Dependences
from ..structure import (
    FOR,
    IF,
    LOAD,
    LOOPS,
    STATE,
    STORE,
    TRAPPING,
    WHILE,
    ancestors,
    blocks_of,
    body_of,
    carried_of,
    is_counted,
    is_inside,
    is_loop,
    maker_of,
    ops_of,
    ops_within,
    parent_of,
    terminator_of,
)
from .plan import Plan
from .prices import FREE, Price, access_price, latency_of, scalar_price, vector_price

TYPICAL_TRIPS = 120
"""Of a loop whose count is not known. Longer ones gain at least as much as this one."""
TYPICAL_LISTED_TRIPS = 12
"""Of a loop whose bounds are read from memory, as over a sparse row."""
TYPICAL_WHILE_TRIPS = 30

TRIP_CYCLES, ENTRY_CYCLES = 0.6, 5
"""A loop's own cost for each trip, and for starting and mispredicting its end."""
BRANCH_CYCLES = 1.5
"""Most branches are predicted, and a few cost ten times this."""
RELOAD_CYCLES, VECTOR_RELOAD_CYCLES = 5, 14
"""From a store to the load of what it has written."""
IDLE_LANES = 1.5
"""A divergent loop makes so many times the trips of its average lane."""
UNEVEN_LANES = 4
"""A search by division, as for a factor, mostly ends at once. Its idle lanes still divide."""


class Jam(NamedTuple):
    """Each op that uses one of the values is there so many times."""

    copies: int = 1
    values: Collection[SSAValue] = ()

    def count(self, op: Operation) -> int:
        return self.copies if self.values and any(x in self.values for x in op.operands) else 1

    def tally(self, price: Price = FREE) -> Tally:
        """For a loop's body. The copies get no credit for sharing the loop's own cost, which is no
        reason for four times the code."""
        return Tally(price.once + TRIP_CYCLES * self.copies, *price[1:])


class Inner(NamedTuple):
    loop: Operation
    share: float
    """How often it is entered, times what its idle lanes add."""
    body: Tally


@dataclass
class Tally:
    """The cost of a block, for any number of lanes."""

    once: float = 0
    per_register: float = 0
    per_lane: float = 0
    loops: list[Inner] = field(default_factory=list[Inner])

    def add(self, price: Price, times: float) -> None:
        self.once += price.once * times
        self.per_register += price.per_register * times
        self.per_lane += price.per_lane * times


def launch_of(loop: Operation) -> ParallelOp | None:
    """If the loop runs over the range that a thread is given."""
    if not isinstance(launch := parent_of(loop), ParallelOp):
        return None
    bounds = body_of(launch).args
    is_shared = tuple(loop.operands[:2]) == bounds and all(x.has_one_use() for x in bounds)
    return launch if is_shared else None


class Costs:
    def __init__(self, bits: int, analysis: Dependences) -> None:
        self.bits, self.analysis = bits, analysis
        self._trips: dict[Operation, float] = {}
        self._latencies: dict[tuple[Operation, bool], float] = {}

    # Loops

    def trip_range(self, loop: Operation) -> tuple[int, int]:
        """Of an `scf.for`, on all threads together."""
        forms, launch = self.analysis.forms, launch_of(loop)
        low, high = forms.range(forms.trips(launch or loop))
        return max(low, 0), max(high, 0)

    def trips(self, loop: Operation) -> float:
        if loop not in self._trips:
            self._trips[loop] = self._likely_trips(loop)
        return self._trips[loop]

    def expect_trips(self, loop: Operation, trips: float) -> None:
        self._trips[loop] = trips

    def _likely_trips(self, loop: Operation) -> float:
        if not is_counted(loop):
            return TYPICAL_WHILE_TRIPS
        low, high = self.trip_range(loop)
        if high < 2 * TYPICAL_TRIPS or low == high:
            return (low + high) / 2
        return max(low, TYPICAL_LISTED_TRIPS if _is_read(loop.operands[1]) else TYPICAL_TRIPS)

    def latency(self, loop: Operation, in_lanes: bool = False) -> float:
        """Of the longest chain of ops that a trip hands on to the next."""
        if (key := (loop, in_lanes)) not in self._latencies:
            reloading = VECTOR_RELOAD_CYCLES if in_lanes else RELOAD_CYCLES
            carried = carried_of(loop) if is_loop(loop) else []
            chains = [_delay(loop, x.argument, x.following) for x in carried]
            if loop.name == FOR and not any(op.name in LOOPS for op in ops_within(loop)):
                for source, sink, distance in self.analysis.carried_by(loop):
                    if source.op.name == STORE and sink.op.name == LOAD and distance in (1, 2):
                        delay = _delay(loop, sink.op.results[0], source.op.operands[-1])
                        chains.append((delay + reloading) / distance if delay else 0)
            self._latencies[key] = max(chains, default=0)
        return self._latencies[key]

    def trip_cycles(
        self, loop: Operation, body: Tally, registers: float = 0, lanes: int = 0
    ) -> float:
        def inner_cycles(inner: Inner) -> float:
            trip = self.trip_cycles(inner.loop, inner.body, registers, lanes)
            return ENTRY_CYCLES + self.trips(inner.loop) * trip

        work = body.per_register * registers + body.per_lane * lanes
        return self.with_inner(loop, body, inner_cycles, work)

    def with_inner(
        self, loop: Operation, body: Tally, cycles_of: Callable[[Inner], float], work: float = 0
    ) -> float:
        """The cycles of a trip, given those of each inner loop and of its work on vectors."""
        total = work + body.once + sum(x.share * cycles_of(x) for x in body.loops)
        return max(total, self.latency(loop, in_lanes=work > 0))

    # Bodies

    def scalar_tally(self, loop: Operation, jam: Jam) -> Tally:
        def add(block: Block, tally: Tally, share: float) -> Tally:
            for op in ops_of(block):
                if op.name in LOOPS:
                    tally.loops.append(Inner(op, share, add(body_of(op), jam.tally(), 1)))
                elif op.regions:
                    tally.add(Price(BRANCH_CYCLES), share)
                    for arm in blocks_of(op):
                        add(arm, tally, share / 2 if op.name == IF else share)
                else:
                    tally.add(scalar_price(op), share * jam.count(op))
            return tally

        return add(body_of(loop), jam.tally(), 1)

    def vector_tally(self, plan: Plan, jam: Jam, has_mask: bool) -> Tally:
        divergent = plan.divergence.divergent

        def add(block: Block, tally: Tally, share: float, is_masked: bool) -> Tally:
            for op in ops_of(block):
                if op not in plan.live:
                    continue
                if not op.regions:
                    price = self._price(plan, op, is_masked)
                    if op.name in TRAPPING and any(
                        x.name == WHILE and x in divergent for x in ancestors(op)
                    ):
                        price = price._replace(per_lane=price.per_lane * UNEVEN_LANES)
                    tally.add(price, share * jam.count(op))
                    continue
                diverges = op in divergent
                masking = Price(1, 1 + 0.5 * len(op.results)) if diverges else FREE
                if op.name == IF:
                    tally.add(masking, share)
                    for arm in blocks_of(op):
                        add(arm, tally, share if diverges else share / 2, is_masked or diverges)
                else:
                    body = add(body_of(op), jam.tally(masking), 1, is_masked or diverges)
                    tally.loops.append(Inner(op, share * (IDLE_LANES if diverges else 1), body))
            return tally

        masking = Price(0.5, 0.5 * (1 + len(plan.sharings))) if has_mask else FREE
        tally = add(plan.body, jam.tally(masking), 1, has_mask)
        tally.add(Price(1), sum(map(len, plan.hazards.values())))
        return tally

    def _price(self, plan: Plan, op: Operation, is_masked: bool) -> Price:
        divergence = plan.divergence
        if divergence.are_uniform(op.operands) or op.next_op is None:
            return scalar_price(op)
        if isinstance(op, AccessOp):
            spacing = 1 if op in plan.records else divergence.spacing(op)
            price = access_price(op.name == STORE, spacing, is_masked, self.bits)
            return Price(*(part * (1.5 if op in plan.undone else 1) for part in price))
        if op.results and divergence.step(op.results[0]) is not None:
            return Price(scalar_price(op).once, 2 * (op in plan.failing))
        return vector_price(op, self.bits)


def natural_lanes(plan: Plan, bits: int) -> int:
    """How many of its widest varying values fill a register."""
    values = [x for op in plan.live for x in op.results if plan.divergence.step(x) is None]
    values = [*values, *(op.operands[-1] for op in plan.accesses if op.name == STORE)]
    widths = [bit_width(value.type) for value in values if not maker_of(value, "loop.view")]
    return bits // (64 if plan.stamped else max([8, *widths]))


def held_vectors(plan: Plan, jam: Jam) -> int:
    """The most that one of its loops carries, or takes from around it on every trip."""

    def count(loop: Operation) -> int:
        used = {x for op in ops_within(loop) if op in plan.live for x in op.operands}
        held = [x for x in used if x in body_of(loop).args or not is_inside(x, loop)]
        varying = (x for x in held if plan.divergence.step(x) is None and is_scalar_type(x.type))
        return sum(jam.copies if x in jam.values else 1 for x in varying)

    return max(map(count, (plan.loop, *(op for op in plan.live if op.name in LOOPS))))


def _is_read(bound: SSAValue, levels: int = 6) -> bool:
    """Whether it is computed from elements of arrays alone."""
    if (maker := maker_of(bound)) is None or not levels:
        return False
    variables = [x for x in maker.operands if not maker_of(x, "arith.constant", STATE)]
    return maker.name == LOAD or (
        bool(variables) and all(_is_read(x, levels - 1) for x in variables)
    )


def _delay(loop: Operation, start: SSAValue, end: SSAValue) -> float:
    """The cycles from one value of a trip to another, or 0 if that does not depend on it."""
    times: dict[SSAValue, float] = {start: 0}

    def visit(block: Block) -> None:
        for op in ops_of(block):
            if op.name == IF:
                arms = blocks_of(op)
                for arm in arms:
                    visit(arm)
                for result, *sources in zip(op.results, *(terminator_of(x).operands for x in arms)):
                    note(result, [*op.operands, *sources], 1)
            else:
                for result in op.results:
                    note(result, list(op.operands), latency_of(op))

    def note(result: SSAValue, operands: list[SSAValue], latency: float) -> None:
        if known := [times[value] for value in operands if value in times]:
            times[result] = max(known) + latency

    visit(body_of(loop))
    return times.get(end, 0)
