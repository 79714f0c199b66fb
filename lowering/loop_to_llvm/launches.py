"""The patterns for polls and for launches on threads, with the converter of a launch's body."""

from collections.abc import Callable
from functools import cached_property

from xdsl.dialects import arith, llvm
from xdsl.ir import Block, Operation, SSAValue

from ...dialects.loop import exits, frames
from ...dialects.loop.launches import LEAST_SHARED_WORK, ChargeOp, ParallelOp, PollOp, StripOp
from ...dialects.loop.ops import StateOp, ViewOp
from ...dialects.simd.builder import bit_width
from ...dialects.simd.ops import lanes_of
from ...dialects.support import abi
from ..llvm.builder import POINTER, STATUS, WORD
from ..llvm.converter import Lowered, Patterns, Values, convert_type
from ..loop.structure import constant_of
from .allocation import ALLOCATION_PATTERNS, release
from .blocks import MemoryPlan
from .converter import LoopConverter, record_type
from .patterns import LOOP_PATTERNS

BUDGET = 2**16
"""A poll costs about 30 ns, and so many trips at least 500 times that."""
MOST_RANGES = 256
"""Of one launch: enough to balance the threads of a large machine."""

_PATTERNS = Patterns(LOOP_PATTERNS | ALLOCATION_PATTERNS)


def _trips(distance: SSAValue, step: SSAValue, build: LoopConverter) -> SSAValue:
    if constant_of(step) == 1:
        return distance
    return build.binary(llvm.UDivOp, distance, build.values[step])


@_PATTERNS.add
def lower_charge(op: ChargeOp, operands: Values, build: LoopConverter) -> Lowered:
    distance = build.binary(llvm.SubOp, operands[1], operands[0])
    work = _trips(build.overloaded("smax", distance, build.number(0)), op.inputs[2], build)
    if op.weight.data != 1:
        work = build.binary(llvm.MulOp, work, build.number(op.weight.data))
    build.store(build.budget, build.overloaded("usub.sat", build.load(build.budget), work))
    return ()


@_PATTERNS.add
def lower_poll(op: PollOp, operands: Values, build: LoopConverter) -> Lowered:
    budget, work = build.load(build.budget), operands[1]
    build.store(build.budget, build.binary(llvm.SubOp, budget, work))
    with build.rarely_unless(build.compare("uge", budget, work)):
        (status,) = build.call("mw_poll", build.context, result=STATUS).results
        goes_on = build.compare("eq", status, build.number(0, STATUS))
        build.require(goes_on, op.state, exits.INTERRUPTED)
        build.store(build.budget, build.number(BUDGET))
    return ()


@_PATTERNS.add
def lower_strip(op: StripOp, operands: Values, build: LoopConverter) -> Lowered:
    """A loop that ends before it starts seems to be very long, until `mw_next_strip` looks."""
    _, start, stop, step = operands
    trips = _trips(build.binary(llvm.SubOp, stop, start), op.inputs[3], build)
    affordable = budget = build.load(build.budget)
    work, weight = trips, build.number(min(op.weight.data, BUDGET))
    if op.weight.data != 1:
        work = build.binary(llvm.MulOp, trips, weight)
        affordable = build.binary(llvm.UDivOp, budget, weight)
    rare, after = Block(), Block(arg_types=[WORD, WORD])
    left = build.binary(llvm.SubOp, budget, work)
    build.usually(build.compare("ule", trips, affordable), after, rare, (stop, left))
    build.enter(rare)
    arguments = (build.context, start, stop, step, weight, budget, build.number(BUDGET))
    (strip,) = build.call("mw_next_strip", *arguments, result=record_type(WORD, WORD)).results
    end, left = (build.field(strip, position, WORD) for position in (0, 1))
    build.require(build.compare("sge", left, build.number(0)), op.state, exits.INTERRUPTED)
    build.jump(after, (end, left))
    build.enter(after)
    build.store(build.budget, after.args[1])
    return after.args[0]


class BodyConverter(LoopConverter):
    """Has all the patterns, and frees large blocks as they die."""

    patterns = _PATTERNS

    def convert_op(self, op: Operation, operands: Values) -> Lowered:
        lowered = super().convert_op(op, operands)
        for allocation in self.plan.releases.get(op, ()):
            release(allocation, self)
        return lowered


class _Captures(dict[SSAValue, SSAValue]):
    def __init__(self, capture: Callable[[SSAValue], SSAValue]) -> None:
        self._capture = capture

    def __missing__(self, value: SSAValue) -> SSAValue:
        self[value] = self._capture(value)
        return self[value]


class _RangeConverter(BodyConverter):
    """Builds `i64 (context, captures, begin, end, partial results, budget)`.

    That gives what is left of the budget, or -1 if the range has not finished.
    """

    def convert_body(self, op: ParallelOp, plan: MemoryPlan) -> None:
        _, begin, end, results, budget = self.arguments
        self.captured: dict[SSAValue, int] = {}
        """The position of each value from outside among the words of the captures."""
        self.captured_words = 0
        self._failure, done = Block(arg_types=[WORD]), Block(arg_types=[WORD])
        self.values = _Captures(self._capture)
        self.begin(plan, budget)
        self.store_words(results, self.convert_block(op.body.block, (begin, end)))
        self.jump(done, [self.load(self.budget)])
        self.enter(self._failure)
        with self.when(self.compare("eq", self.block.args[0], self.number(exits.OUT_OF_MEMORY))):
            self.fail(self.number(abi.OUT_OF_MEMORY, STATUS))
        self.jump(done, [self.number(-1)])
        self.enter(done)
        if self.slots:
            self.call("mw_free_heap", self._heap)
        self.leave(*done.args)
        self.complete()
        self.mark("no_inline")

    def _capture(self, value: SSAValue) -> SSAValue:
        """Constants are made again, so that LLVM sees them."""
        if isinstance(value.owner, StateOp | ViewOp):
            return self.null
        if isinstance(value.owner, arith.ConstantOp):
            constant = self.convert_op(value.owner, ())
            assert isinstance(constant, SSAValue)
            return constant
        type_ = convert_type(value.type)
        self.captured[value] = position = self.captured_words
        self.captured_words += -(-bit_width(type_) * (lanes_of(type_) or 1) // 64)
        with self.appending_to(self.entry):
            return self.load(self.address(self.arguments[0], position, WORD), type_, alignment=8)

    def heap(self) -> SSAValue:
        return self._heap

    @cached_property
    def _heap(self) -> SSAValue:
        with self.appending_to(self.entry):
            heap = self.stack_words(frames.HEAP_WORDS)
            self.store_words(heap, [self.number(0)] * frames.HEAP_WORDS)
        return heap

    def exit_for(self, state: StateOp) -> Block:
        return self._failure


@_PATTERNS.add
def lower_parallel(op: ParallelOp, operands: Values, build: LoopConverter) -> Lowered:
    """Little work is one call of the outlined body, and more goes through `launches.ll`."""
    low, high, work, *initial = operands
    name = build.declarations.fresh(f"{build.function.sym_name.data}.range")
    types = [POINTER, WORD, WORD, POINTER, WORD]
    body = _RangeConverter(build.declarations, name, types, WORD, op.location)
    body.convert_body(op, build.plan)
    captures = build.stack_words(max(body.captured_words, 1))
    for value, position in body.captured.items():
        build.store(build.address(captures, position, WORD), build.values[value], alignment=8)
    partials = build.stack_words(max(MOST_RANGES * len(initial), 1))
    alone, shared, after = Block(), Block(), Block(arg_types=[WORD])
    is_little = build.compare("ult", work, build.number(LEAST_SHARED_WORK))
    build.branch(
        build.binary(llvm.AndOp, is_little, build.compare("slt", low, high)), alone, shared
    )

    build.enter(alone)
    arguments = (captures, low, high, partials, build.load(build.budget))
    (left,) = build.call(name, build.context, *arguments, result=WORD).results
    has_failed = build.compare("slt", left, build.number(0))
    build.store(build.budget, build.select(has_failed, build.number(0), left))
    build.jump(after, [build.select(has_failed, build.number(-1), build.number(1))])

    build.enter(shared)
    sizes = map(build.number, (len(initial), MOST_RANGES, BUDGET))
    arguments = (build.address_of(name), captures, low, high, work, partials, *sizes)
    launch = build.call("mw_launch_ranges", build.context, *arguments, result=WORD)
    build.store(build.budget, build.number(0))
    build.jump(after, launch.results)

    build.enter(after)
    (ranges,) = after.args

    def combine(number: SSAValue, *totals: SSAValue) -> Values:
        first = build.binary(llvm.MulOp, number, build.number(len(totals)))
        row = build.address(partials, first, WORD)
        parts = [build.word(row, position, total.type) for position, total in enumerate(totals)]
        return build.convert_block(op.combiner.block, (*totals, *parts))

    totals = (
        build.loop(build.number(0), ranges, build.number(1), initial, combine) if initial else ()
    )
    return [build.compare("sge", ranges, build.number(0)), *totals]
