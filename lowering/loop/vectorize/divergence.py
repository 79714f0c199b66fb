"""How each value of a loop's body differs between trips that run side by side, one in each lane.

A value has a *step*: what it grows by from one lane to the next. It is *uniform* if that is 0,
*linear* if it is another constant, and *varying* if there is none. Only varying values need
vectors. A branch or an inner loop is *divergent* if the lanes may take different ways through it.

A subscript such as `(i + 1) % n` or `max(i - 1, 0)` is linear except in a few places. Its op can be
*assumed* to be linear, which the vector code then checks.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import Enum
from typing import TypeAlias

from xdsl.dialects import builtin, scf
from xdsl.ir import Block, Operation, SSAValue

from ....dialects.loop.ops import AccessOp
from ..forms import operation_of
from ..structure import STATE, blocks_of, constant_of, maker_of, ops_of, terminator_of

Step: TypeAlias = int | None

GREATEST_STEP = 2**32
"""A greater one counts as varying, so that no multiple of a step by a lane's number wraps."""

LEAST_PERIOD = 64
"""With a smaller modulus, too many groups of trips would hold the place where it wraps around."""

REMAINDERS = ("arith.remui", "arith.remsi")


class Spacing(Enum):
    """Of the elements that the lanes access, where no constant tells it."""

    EVEN = "a stride that is known at run time"
    SCATTERED = "an offset for each lane"


def yielded(block: Block) -> tuple[SSAValue, ...]:
    return tuple(terminator_of(block).operands)


def _joined(steps: Iterable[Step]) -> Step:
    first, *others = steps
    return first if all(step == first for step in others) else None


class Divergence:
    def __init__(
        self, body: Block, arguments: Mapping[SSAValue, Step], assumable: Collection[object] = ()
    ) -> None:
        """`arguments` has the steps of the counter and of the carried values."""
        self._steps: dict[SSAValue, Step] = dict(arguments)
        self._assumable = assumable
        self.assumed: set[Operation] = set()
        self.divergent: set[Operation] = set()
        self._visit(body)

    def step(self, value: SSAValue) -> Step:
        return self._steps.get(value, 0)

    def are_uniform(self, values: Iterable[SSAValue]) -> bool:
        return all(self._steps.get(value, 0) == 0 for value in values)

    def spacing(self, access: AccessOp) -> int | Spacing:
        """The distance in memory from one lane's element to the next lane's."""
        view = access.view
        steps = [self.step(value) for value in access.subscripts]
        distance = self.step(view.offset)
        if distance is None or None in steps or not self.are_uniform(view.strides):
            return Spacing.SCATTERED
        for step, stride in zip(steps, view.strides):
            if step:
                if (constant := constant_of(stride)) is None:
                    return Spacing.EVEN
                distance += step * constant
        return distance

    def has_common_counter(self, inner: scf.ForOp) -> bool:
        """Whether one counter can sweep the ranges of all lanes, and never miss them all."""
        low, high = self.step(inner.lb), self.step(inner.ub)
        return low == 0 or (low is not None and high == 0)

    def _visit(self, block: Block) -> None:
        for op in ops_of(block):
            if not op.regions:
                if op.results and op.name != STATE and not self.are_uniform(op.operands):
                    self._visit_plain(op)
            elif isinstance(op, scf.IfOp):
                self._visit_branch(op)
            elif isinstance(op, scf.ForOp):
                self._visit_for(op)
            elif isinstance(op, scf.WhileOp):
                self._visit_while(op)

    def _visit_plain(self, op: Operation) -> None:
        step = self._certain_step(op) if op.results[0].type == builtin.i64 else None
        self.assumed.discard(op)
        if step is None and op in self._assumable and (step := self._likely_step(op)) is not None:
            self.assumed.add(op)
        self._steps[op.results[0]] = step if abs(step or 0) <= GREATEST_STEP else None

    def _certain_step(self, op: Operation) -> Step:
        if op.name == "arith.select" and self.step(op.operands[0]) == 0:
            return _joined(map(self.step, op.operands[1:]))
        if (operation := operation_of(op)) is None:
            return None
        left, right = op.operands[-2:]
        first, second = self.step(left), self.step(right)
        if first is None or second is None:
            return None
        if operation != "mul":
            return first + second if operation == "add" else first - second
        step, factor = (first, constant_of(right)) if first else (second, constant_of(left))
        return None if factor is None else step * factor

    def _likely_step(self, op: Operation) -> Step:
        """That of the operand which a clamp or a wrap lets through."""
        deciding = list(op.operands)
        if op.name == "arith.select":
            if (comparison := maker_of(op.operands[0], "arith.cmpi")) is None:
                return None
            deciding[:1] = comparison.operands
        elif op.name in (*REMAINDERS, "arith.andi"):
            period = constant_of(op.operands[1])
            if self.step(op.operands[1]) != 0 or (period is not None and period < LEAST_PERIOD - 1):
                return None
        elif op.name not in ("arith.minsi", "arith.maxsi"):
            return None
        steps = [self.step(value) for value in deciding]
        moving = [step for step in steps[-2:] if step]
        return _joined(moving) if moving and None not in steps else None

    def _visit_branch(self, op: scf.IfOp) -> None:
        arms = blocks_of(op)
        for arm in arms:
            self._visit(arm)
        if self.step(op.cond) != 0:
            self.divergent.add(op)
        for result, *sources in zip(op.results, *map(yielded, arms)):
            self._steps[result] = None if op in self.divergent else _joined(map(self.step, sources))

    def _settle(
        self, body: Block, arguments: Sequence[SSAValue], following: Sequence[SSAValue]
    ) -> None:
        """Visit a loop's body until the steps of its carried values hold on every trip."""
        pairs = list(zip(arguments, following))
        while True:
            self._visit(body)
            changed = [old for old, new in pairs if self.step(old) not in (None, self.step(new))]
            if not changed:
                return
            self._steps.update(dict.fromkeys(changed))

    def _visit_for(self, op: scf.ForOp) -> None:
        body, low = op.body.block, self.step(op.lb)
        counter, *arguments = body.args
        if low is not None and low == self.step(op.ub):
            self._steps[counter] = low
            self._steps.update(zip(arguments, map(self.step, op.iter_args)))
        else:
            self.divergent.add(op)
            self._steps[counter] = 0 if self.has_common_counter(op) else low
            self._steps.update(dict.fromkeys(arguments))
        self._settle(body, arguments, yielded(body))
        self._steps.update(zip(op.results, map(self.step, arguments)))

    def _visit_while(self, op: scf.WhileOp) -> None:
        """Lanes leave a divergent one on different trips, so its results always vary."""
        body = op.before_region.block
        condition, *passed = yielded(body)
        self._steps.update(zip(body.args, map(self.step, op.operands)))
        self._settle(body, body.args, passed)
        if self.step(condition) != 0:
            self.divergent.add(op)
        for result, value in zip(op.results, (*body.args, *passed[len(body.args) :])):
            self._steps[result] = None if op in self.divergent else self.step(value)
