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
from ...dialects.loop.launches import SHORT, ParallelOp, PollOp, StripOp
from ...dialects.loop.ops import STATE, LeavingOp, MatmulOp, StateOp
from ...dialects.simd.builder import ScalarBuilder
from ...dialects.support.syntax import NumberAttr
from ..rewriting import builder_after, builder_before
from .structure import LOOPS, ancestors, constant_of, loop_functions, state_of

OPERATIONS_PER_UNIT = 256
"""A trip with fewer counts 1. A whole budget of such trips then takes some tens of milliseconds."""
CALL_COST = 20
"""Of a function of the C library, in operations."""
MOST_UNPOLLED_COST = 4096
"""A loop that is known to cost less is only a part of the trip around it."""
SHORT_TRIPS = 64
"""What is assumed of a loop that is marked as short."""
MULTIPLY_ADDS_PER_UNIT = 1024
"""BLAS does so many in the time of a small trip's worst case."""


class _Cost(NamedTuple):
    operations: int
    """Without those of the loops that poll by themselves."""
    polls: bool


def _trips(loop: scf.ForOp) -> int | None:
    low, high, step = map(constant_of, loop.operands[:3])
    if low is None or high is None or not step:
        return SHORT_TRIPS if SHORT in loop.attributes else None
    return max(-((low - high) // step), 0)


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
    """A launch polls by itself, and charges the budget. This poll is where it leaves."""
    state, build = _state_before(op), builder_after(op, ScalarBuilder)
    if isinstance(op, ParallelOp):
        work = build.constant(1, builtin.i64)
    else:
        m, n, k = op.inputs[3:]
        products = build.apply("arith.muli", build.apply("arith.muli", m, n), k)
        unit = build.constant(MULTIPLY_ADDS_PER_UNIT, builtin.i64)
        work = build.apply("arith.divui", products, unit)
    build.create(PollOp, (state, work))


def _insert_in_loop(loop: scf.ForOp | scf.WhileOp) -> _Cost:
    trip = _insert_in_regions(loop)
    weight = 1 + trip.operations // OPERATIONS_PER_UNIT
    trips = _trips(loop) if isinstance(loop, scf.ForOp) else None
    if trips is not None and trips * trip.operations <= MOST_UNPOLLED_COST:
        return _Cost(trips * trip.operations, trip.polls)
    if isinstance(loop, scf.ForOp) and not trip.polls and loop.lb.type == builtin.i64:
        _strip_mine(loop, weight)
    else:
        _poll_each_trip(loop, weight)
    return _Cost(1, True)


def _insert_in_regions(parent: Operation) -> _Cost:
    operations, polls = 0, False
    for op in [op for region in parent.regions for block in region.blocks for op in block.ops]:
        if isinstance(op, scf.ForOp | scf.WhileOp):
            cost = _insert_in_loop(op)
        elif op.regions:
            cost = _insert_in_regions(op)
        else:
            is_call = op.name.startswith(("math.", "func.call", "loop.external", "loop.draw"))
            cost = _Cost(CALL_COST if is_call else 1, isinstance(op, PollOp | StripOp))
        if isinstance(op, ParallelOp | MatmulOp):
            _poll_after(op)
            cost = _Cost(1, True)
        operations, polls = operations + cost.operations, polls or cost.polls
    return _Cost(operations, polls)


@dataclass(frozen=True)
class InsertPollsPass(ModulePass):
    """Charges the trips of loops to a budget of work, and polls for signals when that is spent.

    An innermost `scf.for` is strip-mined and pays for all its trips at once, so its body stays as
    it is. Other loops pay on each trip. Those that are known to be short do not pay. An interrupt
    leaves with the state of the nearest trip that has one.
    """

    name = "loop-insert-polls"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in loop_functions(op):
            _insert_in_regions(function)
