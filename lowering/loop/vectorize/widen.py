"""Builds the ops of a loop's body for a whole group of trips.

Uniform branches and inner loops stay as they are. Both arms of a divergent branch run, each under a
mask, and a divergent loop runs until no lane is active. A region is entered only if some lane is
active, so what is uniform within it can be done without a mask.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

from xdsl.dialects import builtin, scf
from xdsl.ir import Block, Operation, SSAValue

from ....dialects.loop.ops import CheckOp, LeaveOp, LoadOp, StoreOp, ViewOp
from ....dialects.support.linear import GREATEST, LEAST
from ...cpu.loops import Values
from ..structure import blocks_of, body_of, ops_of, terminator_of
from .code import Attempt, LaneBuilder, Mask
from .divergence import yielded
from .prices import is_worth_skipping
from .values import LaneValues


class Widener(LaneValues):
    def block(self, block: Block, attempt: Attempt, mask: Mask) -> None:
        for op in ops_of(block)[:-1]:
            self.op(op, attempt, mask)
        self.refuse_sentinels(terminator_of(block), attempt, mask)

    def op(self, op: Operation, attempt: Attempt, mask: Mask) -> None:
        if op not in self.plan.live:
            return
        attempt.code.location = op.location
        self.refuse_sentinels(op, attempt, mask)
        match op:
            case LoadOp():
                self._load(op, attempt, mask)
            case StoreOp():
                self._store(op, attempt, mask)
            case CheckOp():
                condition = self.like(op.inputs[1], op.inputs[1])
                attempt.fail_if(attempt.code.negation(condition), mask)
            case LeaveOp():
                attempt.fail_if(attempt.code.constant(1, builtin.i1), mask)
            case ViewOp():
                if self.step(op.result) == 0:
                    self.copy(op, attempt.code)
            case scf.IfOp() if op in self.plan.divergence.divergent:
                self._divergent_branch(op, attempt, mask)
            case scf.IfOp():
                self._uniform_branch(op, attempt, mask)
            case scf.ForOp():
                self._for(op, attempt, mask)
            case scf.WhileOp():
                self._while(op, attempt, mask)
            case _:
                self.compute(op, attempt, mask)

    # Memory

    def _load(self, op: LoadOp, attempt: Attempt, mask: Mask) -> None:
        attempt.settle()
        code = attempt.code
        if self.step(op.result) == 0:
            self.copy(op, code)
        else:
            self.bind(op.result, self.place(op, code).read(code, mask))

    def _store(self, op: StoreOp, attempt: Attempt, mask: Mask) -> None:
        attempt.settle()
        code, fields = attempt.code, self.plan.records.get(op)
        if op in self.plan.undone or (fields and not self.plan.undone.isdisjoint(fields)):
            old = (place := self.place(op, code)).read(code, mask)
            attempt.undoing.append(lambda later: place.write(later, old, mask))
        if fields is None:
            self.place(op, code).write(code, self.vector(op.value), mask)
        elif op is max(fields, key=self.plan.live.__getitem__):
            values = [self.vector(field.value) for field in fields]
            self.place(fields[0], code).write_records(code, values, mask)

    # Regions. One that holds checks has a further first result, which tells of a failure.

    def _results(self, op: Operation, inner: Attempt, values: Values) -> Values:
        return inner.finish(values) if self.plan.can_fail_within(op) else values

    def _take_results(self, op: Operation, attempt: Attempt, results: Values) -> Values:
        if self.plan.can_fail_within(op):
            attempt.fail_if(results[0])
            return results[1:]
        return results

    def _bind_all(self, values: Sequence[SSAValue], new: Values) -> None:
        for pair in zip(values, new):
            self.bind(*pair)

    def _arm(self, op: scf.IfOp, arm: Block, code: LaneBuilder, mask: Mask) -> tuple[Block, Values]:
        inner = Attempt(code.within(block := Block()))
        self.block(arm, inner, mask)
        return block, self._results(op, inner, self._outcome(op, arm))

    def _outcome(self, op: scf.IfOp, arm: Block) -> Values:
        """What the arm yields, and then the stamps of those values."""
        pairs = list(zip(yielded(arm), op.results))
        stamps = [self.stamp(value) for value, result in pairs if result in self.plan.stamped]
        return [*(self.like(*pair) for pair in pairs), *stamps]

    def _bind_outcome(self, op: scf.IfOp, outcome: Values) -> None:
        self._bind_all(op.results, outcome)
        stamped = [result for result in op.results if result in self.plan.stamped]
        self.stamps.update(zip(stamped, outcome[len(op.results) :]))

    def _uniform_branch(self, op: scf.IfOp, attempt: Attempt, mask: Mask) -> None:
        attempt.settle()
        code = attempt.code
        arms = [self._arm(op, arm, code, mask) for arm in blocks_of(op)]
        if len(arms) == 1:
            arms.append((block := Block(), code.within(block).zeros(arms[0][1])))
        results = code.branch(self.scalar(op.cond), *arms)
        self._bind_outcome(op, self._take_results(op, attempt, results))

    def _divergent_branch(self, op: scf.IfOp, attempt: Attempt, mask: Mask) -> None:
        condition, outcomes = self.vector(op.cond), list[Values]()
        for is_else, arm in enumerate(blocks_of(op)):
            if arm.first_op is not arm.last_op:
                taken = attempt.code.negation(condition) if is_else else condition
                outcomes.append(self._masked(op, arm, attempt, attempt.code.narrowed(mask, taken)))
            else:
                outcomes.append(self._outcome(op, arm))
        merged = zip_longest(op.results, *outcomes)
        self._bind_outcome(
            op, [self.merge(x, attempt.code, condition, *pair) for x, *pair in merged]
        )

    def _masked(self, op: scf.IfOp, arm: Block, attempt: Attempt, mask: SSAValue) -> Values:
        plan = self.plan
        if arm in plan.unguarded or not (plan.needs_guard(arm) or is_worth_skipping(arm)):
            self.block(arm, attempt, mask)
            return self._outcome(op, arm)
        attempt.settle()
        code, skipped = attempt.code, Block()
        taken = self._arm(op, arm, code, mask)
        results = code.branch(
            code.any(mask), taken, (skipped, code.within(skipped).zeros(taken[1]))
        )
        return self._take_results(op, attempt, results)

    def _sweep(self, op: scf.ForOp, code: LaneBuilder, mask: Mask) -> tuple[SSAValue, SSAValue]:
        """The bounds of a loop that has a trip for each that any lane needs."""
        if op not in self.plan.divergence.divergent:
            return self.scalar(op.lb), self.scalar(op.ub)
        low, high = self.vector(op.lb), self.vector(op.ub)
        has_trips = code.narrowed(mask, code.compare("slt", low, high))

        def across(name: str, values: SSAValue, neutral: int) -> SSAValue:
            values = code.select(has_trips, values, code.constant_like(neutral, values))
            return code.across_lanes(name, values)

        if not self.plan.divergence.has_common_counter(op):
            counts = code.arith("minui", code.arith("subi", high, low), GREATEST)
            return code.word(0), across("max", counts, 0)
        if self.step(op.lb) == 0:
            return self.scalar(op.lb), across("max", high, LEAST)
        return across("min", low, GREATEST), self.scalar(op.ub)

    def _for(self, op: scf.ForOp, attempt: Attempt, mask: Mask) -> None:
        attempt.settle()
        divergence, body = self.plan.divergence, body_of(op)
        counter, *arguments = body.args
        is_divergent, can_fail = op in divergence.divergent, self.plan.can_fail_within(op)
        is_shifted = self.step(counter) != 0 and not is_divergent

        def trip(code: LaneBuilder, position: SSAValue, carried: Values) -> Values:
            inner, active = Attempt(code), mask
            if can_fail:
                inner.fail_if(carried[0])
                carried = carried[1:]
            if is_shifted or (is_divergent and not divergence.has_common_counter(op)):
                low = self.like(op.lb, counter)
                distance = code.splat(position, self.lanes if self.step(counter) is None else None)
                self.bind(counter, code.arith("addi", low, distance))
            else:
                self.bind(counter, position)
            if is_divergent:
                active = self._within_bounds(op, position, code, mask)
            self._bind_all(arguments, carried)
            self.block(body, inner, active)
            following = list(map(self.like, yielded(body), arguments))
            if is_divergent:
                following = [inner.code.blend(active, *pair) for pair in zip(following, carried)]
            return self._results(op, inner, following)

        code = attempt.code
        low, high = self._sweep(op, code, mask)
        if is_shifted:
            low, high = code.word(0), code.arith("subi", high, low)
        initial = [code.constant(0, builtin.i1)] if can_fail else []
        initial += map(self.like, op.iter_args, arguments)
        results = code.counted((low, high, code.word(1)), initial, trip)
        self._bind_all(op.results, self._take_results(op, attempt, results))

    def _within_bounds(
        self, op: scf.ForOp, position: SSAValue, code: LaneBuilder, mask: Mask
    ) -> SSAValue:
        low, high = self.vector(op.lb), self.vector(op.ub)
        positions = code.splat(position, self.lanes)
        if not self.plan.divergence.has_common_counter(op):
            mask = code.narrowed(mask, code.compare("slt", low, high))
            return code.narrowed(
                mask, code.compare("ult", positions, code.arith("subi", high, low))
            )
        if self.step(op.lb) == 0:
            return code.narrowed(mask, code.compare("slt", positions, high))
        return code.narrowed(mask, code.compare("sge", positions, low))

    def _while(self, op: scf.WhileOp, attempt: Attempt, mask: Mask) -> None:
        attempt.settle()
        code, body = attempt.code, body_of(op)
        condition, *passed = yielded(body)
        count, can_fail = len(body.args), self.plan.can_fail_within(op)
        is_divergent = op in self.plan.divergence.divergent
        used = [n for n, result in enumerate(op.results) if self.plan.is_used(result)]

        def trip(code: LaneBuilder, carried: Values) -> Values:
            inner, active = Attempt(code), carried[count] if is_divergent else mask
            self._bind_all(body.args, carried)
            self.block(body, inner, active)
            code, following = inner.code, list(map(self.like, passed, body.args))
            results = [self.like(passed[n], op.results[n]) for n in used]
            if is_divergent:  # Idle lanes compute on, but their results stay.
                following.append(code.narrowed(active, self.vector(condition)))
                results = [code.blend(active, *pair) for pair in zip(results, carried[count + 1 :])]
            goes_on = code.any(following[-1]) if is_divergent else self.scalar(condition)
            if not can_fail:
                return [goes_on, *following, *results]
            failed, goes_on, *values = inner.finish([goes_on, *following, *results])
            return [
                inner.code.select(failed, inner.code.negation(failed), goes_on),
                *values,
                failed,
            ]

        initial = list(map(self.like, op.operands, body.args))
        if is_divergent:
            initial.append(code.splat(mask or code.constant(1, builtin.i1), self.lanes))
            initial += (code.splat(code.constant(0, passed[n].type), self.lanes) for n in used)
        results = code.repeat(initial, trip)
        if can_fail:
            attempt.fail_if(results[-1])
        self._bind_all([op.results[n] for n in used], results[count + is_divergent :])
