"""`loop-insert-polls`: lets Python handle its signals in every loop that may take long."""

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects import builtin, scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.loop.exits import NO_SITE
from ...dialects.loop.launches import SHORT, ChargeOp, ParallelOp, PollOp, StripOp
from ...dialects.loop.ops import STATE, LeavingOp, MatmulOp, StateOp
from ...dialects.simd.builder import ScalarBuilder
from ...dialects.support.syntax import NumberAttr
from ..rewriting import builder_after, builder_before
from .aliases import is_available
from .forms import Forms
from .structure import (
    LOOPS,
    ancestors,
    blocks_of,
    constant_of,
    loop_functions,
    ops_of,
    ops_within,
    state_of,
)
from .work import cost_of

OPERATIONS_PER_UNIT = 256
"""A trip with fewer counts 1. A whole budget of such trips then takes some tens of milliseconds."""
MOST_FREE_COST = 4096
"""A loop that is known to cost less is only a part of the trip around it."""
MOST_UNPOLLED_COST = 2**27
"""A tenth of a second at worst. Nothing that is known to cost less needs a poll within it."""
SHORT_TRIPS = 64
"""What is assumed of a loop that is marked as short."""
MULTIPLY_ADDS_PER_UNIT = 1024
"""BLAS does so many in the time of a small trip's worst case."""


class _Cost(NamedTuple):
    """In operations."""

    fixed: int
    """What the trip around it must pay for."""
    unpolled: int
    """The most that may be done since the last poll."""
    has_loops: bool
    """Whether any that pay for themselves are within it."""


def known_trips(loop: Operation) -> int | None:
    if not isinstance(loop, scf.ForOp):
        return None
    low, high, step = map(constant_of, loop.operands[:3])
    return None if low is None or high is None or not step else max(-((low - high) // step), 0)


def _most_trips(function: Operation) -> dict[Operation, int]:
    """Of each `scf.for` on `i64`, from the ranges of its bounds."""
    forms, most = Forms(), dict[Operation, int]()
    for op in ops_within(function):
        if isinstance(op, scf.ForOp) and op.lb.type == builtin.i64:
            step = max(constant_of(op.step) or 1, 1)
            most[op] = max(forms.range(forms.trips(op))[1], 0) // step + 1
    return most


def _state_before(op: Operation) -> SSAValue:
    """That of the nearest trip around the op, or else of the last check before it."""
    around = list(ancestors(op))
    for state in (state_of(loop) for loop in around if loop.name in LOOPS):
        if state is not None:
            return state.results[0]
    for earlier in (op, *around):
        while (earlier := earlier.prev_op) is not None:
            if isinstance(earlier, LeavingOp):
                return earlier.inputs[0]
    return builder_before(op, ScalarBuilder).value(StateOp, (), STATE, site=NumberAttr(NO_SITE))


def _poll_each_trip(loop: Operation, weight: int) -> None:
    body = loop.regions[0].block
    work = builder_before(loop, ScalarBuilder).constant(weight, builtin.i64)
    if (state := state_of(loop)) is not None:
        builder_after(state, ScalarBuilder).create(PollOp, (state.results[0], work))
    else:
        poll = PollOp.create(operands=(_state_before(loop), work), location=loop.location)
        Rewriter.insert_op(poll, InsertPoint.at_start(body))


def _strip_mine(loop: scf.ForOp, weight: int) -> None:
    """Puts the loop into an `scf.while`, whose every trip runs it as far as the next poll."""
    low, high, step, *initial = loop.operands
    types = [low.type, *loop.result_types]
    strip, passing = Block(arg_types=types), Block(arg_types=types)
    ScalarBuilder(passing, loop.location).create(scf.YieldOp, passing.args)
    build = ScalarBuilder(strip, loop.location)
    if (first := state_of(loop)) is None:
        state = _state_before(loop)
    else:
        state = build.insert(first.clone(dict(zip(loop.body.block.args, strip.args)))).results[0]
    start, *carried = strip.args
    end = build.value(StripOp, (state, start, high, step), low.type, weight=NumberAttr(weight))
    strips = scf.WhileOp([low, *initial], types, Region(strip), Region(passing))
    builder_before(loop, ScalarBuilder).insert(strips)
    for old, new in zip(loop.results, strips.results[1:]):
        old.replace_all_uses_with(new)
    loop.detach()
    loop.operands = (start, end, step, *carried)
    build.insert(loop)
    build.create(scf.ConditionOp, (build.compare("ne", end, high), end, *loop.results))


def _poll_after(op: ParallelOp | MatmulOp) -> None:
    """It polls by itself, and empties the budget if it is interrupted. Here it then leaves."""
    state, build = _state_before(op), builder_after(op, ScalarBuilder)
    work = build.constant(1, builtin.i64)
    if isinstance(op, ParallelOp):
        check = op.has_finished.get_user_of_unique_use()
        if isinstance(check, LeavingOp) and is_available(check.inputs[0], op):
            state = check.inputs[0]
    else:
        m, n, k = op.inputs[3:]
        products = build.apply("arith.muli", build.apply("arith.muli", m, n), k)
        unit = build.constant(MULTIPLY_ADDS_PER_UNIT, builtin.i64)
        work = build.apply("arith.addi", work, build.apply("arith.divui", products, unit))
    build.create(PollOp, (state, work))


def _insert_in_loop(loop: Operation, most_trips: dict[Operation, int]) -> _Cost:
    trip, trips = _insert_in_regions(loop, most_trips), known_trips(loop)
    if trips is None and SHORT in loop.attributes:
        trips = SHORT_TRIPS
    weight = 1 + trip.fixed // OPERATIONS_PER_UNIT
    is_free = trips is not None and trips * trip.fixed <= MOST_FREE_COST
    if trips is not None and is_free and trips * trip.unpolled <= MOST_UNPOLLED_COST:
        return _Cost(trips * trip.fixed, trips * trip.unpolled, trip.has_loops)
    if trip.has_loops or loop not in most_trips:
        _poll_each_trip(loop, weight)
        return _Cost(1, trip.unpolled, True)
    if (unpolled := most_trips[loop] * trip.fixed) <= MOST_UNPOLLED_COST:
        build = builder_before(loop, ScalarBuilder)
        build.create(ChargeOp, loop.operands[:3], weight=NumberAttr(weight))
        return _Cost(1, unpolled, True)
    assert isinstance(loop, scf.ForOp)
    _strip_mine(loop, weight)
    return _Cost(1, 1, True)


def _insert_in_regions(parent: Operation, most_trips: dict[Operation, int]) -> _Cost:
    fixed, unpolled, has_loops = 0, 0, False
    for op in [op for block in blocks_of(parent) for op in ops_of(block)]:
        if unpolled > MOST_UNPOLLED_COST and op.regions:
            state, build = _state_before(op), builder_before(op, ScalarBuilder)
            build.create(PollOp, (state, build.constant(1, builtin.i64)))
            unpolled = 0
        if op.name in LOOPS:
            cost = _insert_in_loop(op, most_trips)
        elif op.regions:
            cost = _insert_in_regions(op, most_trips)
        else:
            operations = max(cost_of(op), 1)
            cost = _Cost(operations, operations, isinstance(op, PollOp | StripOp | ChargeOp))
        if isinstance(op, ParallelOp | MatmulOp):
            _poll_after(op)
            cost, unpolled = _Cost(1, 1, True), 0
        fixed, unpolled = fixed + cost.fixed, unpolled + cost.unpolled
        has_loops = has_loops or cost.has_loops
    return _Cost(fixed, unpolled, has_loops)


@dataclass(frozen=True)
class InsertPollsPass(ModulePass):
    """Charges the trips of loops to a budget of work, and polls for signals when that is spent.

    An innermost `scf.for` pays for all its trips at once, so its body stays as it is. Unless the
    ranges of its bounds show that it ends soon, it is strip-mined too. Other loops pay and poll on
    each trip, and the shortest do neither. An interrupt leaves with the state of the nearest trip
    that has one.
    """

    name = "loop-insert-polls"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in loop_functions(op):
            _insert_in_regions(function, _most_trips(function))
