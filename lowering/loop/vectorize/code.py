"""Builds the masks, loops and early exits of vector code, on `i64` counters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from xdsl.builder import Builder
from xdsl.dialects import builtin, scf
from xdsl.ir import Block, SSAValue
from xdsl.rewriter import InsertPoint

from ....dialects.simd import ops as simd
from ....dialects.simd.builder import INDEX
from ....dialects.simd.ops import lanes_of
from ...cpu.code import TaskBuilder
from ...cpu.loops import Values

Mask = SSAValue | None
"""The lanes that are active. None stands for all."""


class LaneBuilder(TaskBuilder):
    def within(self, block: Block) -> LaneBuilder:
        return LaneBuilder(block, self.location)

    def after(self, value: SSAValue) -> LaneBuilder:
        """What it builds can be used wherever the value can."""
        owner = value.owner
        point = (
            InsertPoint.at_start(owner) if isinstance(owner, Block) else InsertPoint.after(owner)
        )
        return LaneBuilder(Builder(point), self.location)

    def word(self, number: int) -> SSAValue:
        return self.constant(number, builtin.i64)

    def arith(self, name: str, left: SSAValue, right: SSAValue | int) -> SSAValue:
        right = self.constant_like(right, left) if isinstance(right, int) else right
        return self.apply(f"arith.{name}", left, right)

    def test(self, predicate: str, left: SSAValue, right: int) -> SSAValue:
        return self.compare(predicate, left, self.constant_like(right, left))

    def as_index(self, value: SSAValue) -> SSAValue:
        return self.cast_index(value, INDEX)

    def ramp(self, first: SSAValue, step: int, lanes: int) -> SSAValue:
        steps = self._literal(builtin.i64, range(0, step * lanes, step))
        return self.arith("addi", self.splat(first, lanes), steps)

    def lane(self, vector: SSAValue, position: SSAValue) -> SSAValue:
        assert isinstance(vector.type, builtin.VectorType)
        return self.value(simd.LaneOp, (vector, position), vector.type.element_type)

    def negation(self, condition: SSAValue) -> SSAValue:
        return self.arith("xori", condition, 1)

    def narrowed(self, mask: Mask, condition: SSAValue) -> SSAValue:
        """Unlike `and`, a select keeps out the poison that an inactive lane may have computed."""
        if mask is None:
            return condition
        condition = self.splat(condition, lanes_of(mask.type))
        return self.select(mask, condition, self.constant_like(0, mask))

    def blend(self, mask: Mask, new: SSAValue, old: SSAValue) -> SSAValue:
        return new if mask is None or new is old else self.select(mask, new, old)

    def any(self, conditions: SSAValue) -> SSAValue:
        is_scalar = lanes_of(conditions.type) is None
        return conditions if is_scalar else self.across_lanes("umax", conditions)

    def zeros(self, like: Values) -> Values:
        zeros = {type_: self.constant(0, type_) for type_ in dict.fromkeys(x.type for x in like)}
        return [zeros[value.type] for value in like]

    def branch(self, condition: SSAValue, *arms: tuple[Block, Values]) -> Values:
        """From two blocks that lack only their terminators."""
        for block, values in arms:
            self.within(block).create(scf.YieldOp, values)
        types = [value.type for value in arms[0][1]]
        return self.insert(scf.IfOp(condition, types, [arms[0][0]], [arms[1][0]])).results

    def counted(
        self,
        bounds: tuple[SSAValue, SSAValue, SSAValue],
        carried: Values,
        body: Callable[[LaneBuilder, SSAValue, Values], Values],
    ) -> Values:
        types = [builtin.i64, *(value.type for value in carried)]
        region = self._region(types, lambda code, args: body(code, args[0], args[1:]))
        return self.insert(scf.ForOp(*bounds, carried, region)).results

    def repeat(self, carried: Values, body: Callable[[LaneBuilder, Values], Values]) -> Values:
        """`body` gives whether to go on, the next carried values, and any further results."""
        first = Block(arg_types=[value.type for value in carried])
        end = self.within(first).create(scf.ConditionOp, body(self.within(first), first.args))
        passing = Block(arg_types=end.operand_types[1:])
        self.within(passing).create(scf.YieldOp, passing.args[: len(carried)])
        return self.insert(scf.WhileOp(carried, passing.arg_types, [first], [passing])).results


class _Fork(NamedTuple):
    code: LaneBuilder
    failed: SSAValue
    abandoned: Block
    continued: Block


class Attempt:
    """A block of code that is abandoned if a check fails in any lane.

    `scf` has no early exit, so what follows a check goes into the second arm of an `scf.if`. Checks
    are gathered until an op comes that could do harm, and then share one branch.
    """

    def __init__(self, code: LaneBuilder) -> None:
        self.code = code
        """Where the next op goes."""
        self.undoing: list[Callable[[LaneBuilder], None]] = []
        """Each takes back a store that has been made."""
        self._failures: list[SSAValue] = []
        self._forks: list[_Fork] = []

    def fail_if(self, condition: SSAValue, mask: Mask = None) -> None:
        self._failures.append(self.code.narrowed(mask, condition))

    def _any_failure(self) -> SSAValue:
        def either(conditions: Sequence[SSAValue]) -> SSAValue:
            # A later condition may be poison if an earlier one holds.
            return reduce(lambda a, b: self.code.select(a, a, b), conditions)

        failures, self._failures = self._failures, []
        runs: list[list[SSAValue]] = []
        for failure in failures:
            if not runs or runs[-1][0].type != failure.type:
                runs.append([])
            runs[-1].append(failure)
        return either([self.code.any(either(run)) for run in runs])

    def settle(self) -> None:
        """What is built from now on runs only if all checks so far have passed."""
        if self._failures:
            fork = _Fork(self.code, self._any_failure(), Block(), Block())
            for undo in reversed(self.undoing):
                undo(self.code.within(fork.abandoned))
            self._forks.append(fork)
            self.code = self.code.within(fork.continued)

    def finish(self, values: Values, otherwise: Values | None = None) -> Values:
        """Whether it has failed, and the values. After a failure they are `otherwise`, or any."""
        if otherwise is not None:
            self.settle()
        failed = self._any_failure() if self._failures else self.code.constant(0, builtin.i1)
        values = [failed, *values]
        for code, failed, abandoned, continued in reversed(self._forks):
            rest = code.within(abandoned).zeros(values[1:]) if otherwise is None else otherwise
            values = code.branch(failed, (abandoned, [failed, *rest]), (continued, values))
            self.code = code
        return values
