"""`loop-vectorize`: chooses the loop of each nest that runs in lanes, and the one to jam."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ....dialects.loop.ops import StoreOp
from ....dialects.simd.builder import number_attr
from ....dialects.support.errors import CompileError
from ...cpu.machine import Cpu, CpuPass
from ...rewriting import builder_before
from ..dependences import Dependences
from ..structure import (
    LOOPS,
    STORE,
    WHILE,
    blocks_of,
    is_loop,
    loop_functions,
    maker_of,
    ops_of,
    ops_within,
)
from .code import LaneBuilder
from .costs import ENTRY_CYCLES, Costs, Inner, Jam, Tally, held_vectors, launch_of, natural_lanes
from .jam import copied_values, jam, may_jam
from .plan import Plan, plan_for
from .steady import steady_trips
from .strips import Strips, Tail, run_ahead, vectorize

MARGIN = 1.12
"""Larger code must be so many times as quick, as the first call waits for it to be compiled."""

MOST_WIDENED_OPS = 600
MOST_JAMMED_OPS = 48
"""Of a body, for the same reason."""

MOST_DEPTH = 3
"""Of the nest within a loop that runs in lanes. Deeper ones have a loop further in that will do."""

COPIES = 4
"""Of a jammed body. They hide the latency of an addition, and leave registers for wide vectors."""

CAUTION = 1.75
"""A short loop must repay its fixed cost so many times, as scalar trips overlap with the code
around them, and a vector load waits for the scalar stores before it."""

SPARE_REGISTERS = 6
"""For all but the vectors that stay in registers throughout a loop."""

FORWARDING_CYCLES = 18
"""A load that overlaps a masked store, as the next row's does, waits until that is in the cache."""

JOINING_CYCLES = 15
"""To reduce a vector to a scalar."""

_TAILS = (Tail.OVERLAPPED, Tail.SCALAR, Tail.MASKED)
"""From the one that is preferred."""


class Option(NamedTuple):
    """A way to run a loop."""

    cycles: float
    changes: tuple[Callable[[], None], ...] = ()
    """Those of inner loops come first, and of later loops, whose plans may name earlier results."""

    def unless_beaten(self, other: Option) -> Option:
        return other if other.cycles * MARGIN < self.cycles else self


def _outermost_loops(op: Operation) -> Iterator[Operation]:
    for block in blocks_of(op):
        for inner in ops_of(block):
            if inner.name in LOOPS:
                yield inner
            elif inner.regions:
                yield from _outermost_loops(inner)


def _depth(loop: Operation) -> int:
    return 1 + max(map(_depth, _outermost_loops(loop)), default=0)


def _sets_bytes(plan: Plan) -> bool:
    """Whether LLVM will make a call of `memset` of it, which compiles sooner and runs no slower."""
    if len(plan.accesses) != 1 or plan.sharings or any(op.regions for op in plan.live):
        return False
    (store,), divergence = plan.accesses, plan.divergence
    if not isinstance(store, StoreOp) or divergence.spacing(store) != 1 or plan.may_fail:
        return False
    if store.value.type == builtin.i8:
        return divergence.step(store.value) == 0
    constant = maker_of(store.value, "arith.constant")
    return constant is not None and constant.properties["value"] == number_attr(0, store.value.type)


def _with_grain(loop: Operation, grain: int, change: Callable[[], None]) -> None:
    """Make the change. If threads share the loop, their ranges become multiples of the grain."""
    if (launch := launch_of(loop)) is not None:
        low, high, *others = launch.operands
        code = builder_before(launch, LaneBuilder)
        count = code.arith("subi", code.arith("maxsi", high, low), low)
        groups = code.arith("divui", code.arith("addi", count, grain - 1), grain)
        launch.operands = [code.word(0), groups, *others]
        code = builder_before(loop, LaneBuilder)
        begin, end = (code.arith("muli", bound, grain) for bound in loop.operands[:2])
        loop.operands[0] = code.arith("addi", low, begin)
        loop.operands[1] = code.arith("addi", low, code.arith("minui", end, count))
    change()


class _Chooser:
    """All is decided on the scalar code, before any of it changes."""

    def __init__(self, cpu: Cpu, lanes: int | None, tail: str) -> None:
        self.cpu, self.forced_lanes, self.forced_tail = cpu, lanes, tail
        self.analysis = Dependences()
        self.costs = Costs(cpu.bits, self.analysis)
        self.patterns: list[Operation] = []
        """Loops that were made only to be widened."""
        self._plans: dict[Operation, Plan | None] = {}

    def best(self, loop: Operation, around: Jam) -> Option:
        tally, size = self.costs.scalar_tally(loop, around), len(ops_within(loop))
        best = self._with_best_inner(loop, tally, around)
        if size > MOST_WIDENED_OPS or _depth(loop) > MOST_DEPTH:
            return best
        if loop.name == WHILE:
            return self._ahead(loop, tally, best) if is_loop(loop) and _depth(loop) == 1 else best
        plan = self._plan(loop)
        if plan is not None and not (around.values or self.forced_lanes) and _sets_bytes(plan):
            return Option(ENTRY_CYCLES + self.costs.trips(loop) / 8)
        if plan is not None and not (around.values and plan.may_fail):
            if found := self._in_lanes(plan, around, self.costs.trip_cycles(loop, tally)):
                cycles, strips = found
                change = partial(_with_grain, loop, strips.lanes, partial(vectorize, plan, strips))
                best = best.unless_beaten(Option(cycles, (change,)))
        if not around.values and size <= MOST_JAMMED_OPS and (jammed := self._jammed(loop)):
            best = best.unless_beaten(jammed)
        return best

    def _ahead(self, loop: Operation, tally: Tally, scalar: Option) -> Option:
        """A search may end in the first group, so it must beat the margin twice."""
        if (steady := steady_trips(loop, self.analysis.forms)) is None:
            return scalar
        self.patterns.append(steady.loop)
        self.costs.expect_trips(steady.loop, self.costs.trips(loop))
        plan = plan_for(steady.loop, self.analysis)
        found = plan and self._in_lanes(plan, Jam(), self.costs.trip_cycles(loop, tally))
        steady.loop.detach()
        if plan is None or found is None:
            return scalar
        change = partial(run_ahead, loop, steady.counter, plan, found[1])
        return scalar.unless_beaten(Option(MARGIN * found[0], (change,)))

    def _plan(self, loop: Operation) -> Plan | None:
        if loop not in self._plans:
            self._plans[loop] = plan_for(loop, self.analysis)
        return self._plans[loop]

    def _with_best_inner(self, loop: Operation, tally: Tally, around: Jam) -> Option:
        changes: list[Callable[[], None]] = []

        def cycles_of(inner: Inner) -> float:
            option = self.best(inner.loop, around)
            changes[:0] = option.changes
            return option.cycles

        trip = self.costs.with_inner(loop, tally, cycles_of)
        return Option(ENTRY_CYCLES * around.copies + self.costs.trips(loop) * trip, tuple(changes))

    def _jammed(self, loop: Operation) -> Option | None:
        if _depth(loop) == 1 or not may_jam(loop, self.analysis):
            return None
        around, trips = Jam(COPIES, copied_values(loop) or ()), max(self.costs.trips(loop), 1)
        inner = self._with_best_inner(loop, self.costs.scalar_tally(loop, around), around)
        change = partial(_with_grain, loop, COPIES, partial(jam, loop, COPIES))
        # It is four times the code, so it must beat the margin twice.
        cycles = MARGIN * inner.cycles * math.ceil(trips / COPIES) / trips
        return Option(cycles, (*inner.changes, change))

    def _in_lanes(self, plan: Plan, around: Jam, scalar_trip: float) -> tuple[float, Strips] | None:
        """The quickest form of a vector loop, and its cycles."""
        tails = [x for x in _TAILS if x != Tail.OVERLAPPED or plan.is_idempotent]
        if (lanes := self.forced_lanes) is not None:
            tail = Tail(self.forced_tail) if self.forced_tail in tails else Tail.SCALAR
            return (0, self._strips(plan, lanes, tail, 1)) if lanes <= plan.most_lanes else None
        natural = natural_lanes(plan, self.cpu.bits)
        tallies = [self.costs.vector_tally(plan, around, is_masked) for is_masked in (False, True)]
        best: tuple[float, Strips] | None = None
        for lanes, tail in product(self._widths(plan, natural, around), tails):
            tally = tallies[tail == Tail.MASKED]
            group = self.costs.trip_cycles(plan.loop, tally, max(lanes / natural, 1), lanes)
            cycles, least = self._estimate(plan, around, Strips(lanes, tail, 0), group, scalar_trip)
            if best is None or cycles * MARGIN < best[0]:
                best = cycles, self._strips(plan, lanes, tail, least)
        return best

    def _estimate(
        self, plan: Plan, around: Jam, strips: Strips, group: float, scalar_trip: float
    ) -> tuple[float, int]:
        """The cycles of the whole loop, and the fewest trips with which it gains."""
        (lanes, tail, *_), trips = strips, self.costs.trips(plan.loop)
        low, high = self.costs.trip_range(plan.loop)
        fixed = (ENTRY_CYCLES + JOINING_CYCLES * len(plan.loop.results)) * around.copies
        if tail == Tail.MASKED and any(op.name == STORE for op in plan.accesses):
            fixed += FORWARDING_CYCLES
        if tail == Tail.SCALAR:
            rest = trips % lanes if low == high else min((lanes - 1) / 2, trips)
            cycles = (trips - rest) / lanes * group + rest * scalar_trip
            cycles += ENTRY_CYCLES * around.copies * bool(rest)
            least = fixed / max(scalar_trip - group / lanes, 0.1)
        else:
            idle = -trips % lanes if low == high else (lanes - 1) / 2
            cycles, least = (trips + idle) / lanes * group, (fixed + group) / scalar_trip
        if tail == Tail.OVERLAPPED:  # A loop of fewer trips than lanes stays scalar.
            chance = trips < lanes if low == high else min(lanes / max(trips, 1), 1)
            cycles += chance * min(trips, lanes) * scalar_trip
        if plan.may_recover:
            cycles += lanes * scalar_trip + 3 * ENTRY_CYCLES
        return fixed + cycles, math.ceil(CAUTION * least)

    def _widths(self, plan: Plan, natural: int, around: Jam) -> list[int]:
        """From the one that is preferred."""
        room = (self.cpu.registers - SPARE_REGISTERS) // max(held_vectors(plan, around), 1)
        widths = [natural, natural // 2, *(natural * n for n in (2, 4) if n <= room)]
        return [lanes for lanes in widths if 2 <= lanes <= plan.most_lanes]

    def _strips(self, plan: Plan, lanes: int, tail: Tail, least: int) -> Strips:
        low, high = self.costs.trip_range(plan.loop)
        tail = Tail.NONE if low == high and low % lanes == 0 else tail
        least = max(least, 1 if tail == Tail.MASKED else lanes)
        takes_any_range = tail in (Tail.MASKED, Tail.NONE) or launch_of(plan.loop) is None
        return Strips(lanes, tail, least, low >= least and takes_any_range)


@dataclass(frozen=True)
class VectorizeLoopsPass(CpuPass):
    """Runs the trips of loops side by side, in the lanes of vectors.

    Any loop of a nest may be chosen, or none: the one with which the nest is estimated to be the
    quickest. An independent loop around it may be unrolled and jammed. The scalar loop stays for
    short counts, for the last trips, and for those at which a check fails.
    """

    name = "loop-vectorize"

    lanes: int | None = None
    """Use so many, whatever the cost, for the outermost loop that can run in lanes."""
    tail: str = "scalar"
    """With `lanes`, what does the last trips: `scalar`, `masked`, or where it can `overlapped`."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.lanes not in (None, 2, 4, 8, 16, 32, 64):
            raise CompileError(f"{self.name} takes a power of two up to 64, not lanes={self.lanes}")
        if self.tail not in _TAILS:
            raise CompileError(f"{self.name} takes tail={', '.join(_TAILS)}, not {self.tail}")
        for function in loop_functions(op):
            if loops := list(_outermost_loops(function)):
                chooser = _Chooser(self.cpu(), self.lanes, self.tail)
                for option in [chooser.best(loop, Jam()) for loop in reversed(loops)]:
                    for change in option.changes:
                        change()
                for pattern in chooser.patterns:
                    pattern.drop_all_references()
