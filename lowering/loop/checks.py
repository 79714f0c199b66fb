"""`loop-hoist-checks`: replaces the checks within a nest by one check before it.

A check fails only if some linear forms are not negative. `extremes` turns that into a condition on
values from before the nest. If the new check fails, Python runs the loop from its start and meets
the fault at its trip. If there was none, the loop is compiled again as `loop.careful`.
"""

from itertools import product

from xdsl.dialects import builtin, func
from xdsl.ir import Operation, SSAValue

from ...dialects.loop.ops import CAREFUL
from ...dialects.support.linear import GREATEST, LEAST, Integer, Linear, terms_of
from .editing import Emitter, erase, replace
from .extremes import LARGE, Case, Extremes, Reach
from .forms import NEGATED, Forms, combined, operation_of, predicate_of
from .overflow import bound_accumulation
from .passes import LoopPass
from .structure import (
    CHECK,
    EXACT,
    IF,
    LOOPS,
    ancestors,
    body_of,
    constant_of,
    is_inside,
    maker_of,
    may_guess_before,
    ops_within,
)

Failure = list[Integer]
"""One way to fail: by none of these being negative."""

MOST_FAILURES = 8
TYPICAL_SIZE = 1000
"""To judge whether a guess is likely to hold, all unknown sizes are taken to be this."""


def targets_of(op: Operation) -> list[Operation]:
    """The loops before which its check may go, from the outermost."""
    targets: list[Operation] = []
    for holder in ancestors(op):
        if CAREFUL in holder.attributes or holder.name not in (IF, *LOOPS):
            break
        if may_guess_before(holder):
            targets.append(holder)
    return targets[::-1]


def _outside_64_bits(form: Integer) -> list[Failure]:
    return [[form - GREATEST - 1], [LEAST - 1 - form]]


class _Target(Extremes):
    """Collects what is to be checked before one loop."""

    def __init__(self, loop: Operation, forms: Forms) -> None:
        super().__init__(loop, forms)
        self.is_used = False
        self.conditions: list[SSAValue] = []
        self._groups: dict[object, dict[object, tuple[Linear, ...] | SSAValue]] = {}
        """By the conditions for reaching a place, what must not hold there."""
        self._guards: dict[object, tuple[list[Linear], list[tuple[SSAValue, bool]]]] = {}

    def take(self, op: Operation, failures: list[Failure] | SSAValue) -> bool:
        """Whether the check of an op is covered now. It has these failures, or this condition."""
        invariant, is_conditional = self._branches(op)
        if isinstance(failures, SSAValue):
            cases = [Case([], [])]
        else:
            cases = [case for failure in failures for case in self.cases(Case(failure, []), op)]
        reaches: list[Reach] = []
        for case in cases:
            if (reach := self._decided(self.reach(case, op))) is None:
                continue
            is_exact = all(map(self._is_counted, (*case.forms, *case.given)))
            if case.forms and not self._is_likely(reach, is_conditional, is_exact):
                return False
            reaches.append(reach)
        if not self.limit([row for reach in reaches for row in reach.bounds]):
            return False
        for guards, bounds in reaches:
            guards = [x for x in guards if self.forms.range(x)[0] < 0 and self.limit([x])]
            key = frozenset(guards), tuple(invariant)
            self._guards[key] = guards, invariant
            group = self._groups.setdefault(key, {})
            if isinstance(failures, SSAValue):
                group[failures] = failures
                continue
            # Of two that differ by a constant, the greater covers the other.
            name = bounds[0].terms if len(bounds) == 1 else bounds
            old = group.setdefault(name, bounds)
            if isinstance(old, tuple) and bounds[0].constant > old[0].constant:
                group[name] = bounds
        self.is_used = True
        return True

    def _branches(self, op: Operation) -> tuple[list[tuple[SSAValue, bool]], bool]:
        """The conditions around it that never change and are not linear, and whether others do."""
        invariant: list[tuple[SSAValue, bool]] = []
        is_conditional, inner = False, op
        for holder in ancestors(op):
            if holder.name == IF and not is_inside(holder.operands[0], self.loop):
                invariant.append((holder.operands[0], inner.parent is body_of(holder)))
            elif holder.name != "scf.for":
                is_conditional = True
            if (inner := holder) is self.loop:
                break
        return invariant, is_conditional

    def _decided(self, reach: Reach | None) -> Reach | None:
        """A bound with a huge constant is ruled out by limits on its variables."""
        for row in () if reach is None else reach.bounds:
            if self.forms.range(row)[1] < 0:
                return None
            if row.constant < -2 * LARGE and self.limit([row - row.constant]):
                return None
        return reach

    def _is_counted(self, form: Integer) -> bool:
        """Whether only counters vary in it, so that its extremes are reached."""
        values = [self.forms.value(number) for number, _ in terms_of(form) if self.varies(number)]
        return all(maker is None or operation_of(maker) == "mul" for maker in map(maker_of, values))

    def _is_likely(self, reach: Reach, is_conditional: bool, is_exact: bool) -> bool:
        """A subscript that is just too great for equal sizes is what a condition is there for."""
        if all(self.forms.range(row)[0] >= 0 for row in reach.bounds):
            return False
        margins = [
            row.constant + sum(k for _, k in row.terms) * TYPICAL_SIZE for row in reach.bounds
        ]
        if min(margins) < 0 or (is_exact and not is_conditional):
            return True
        return min(margins) > TYPICAL_SIZE // 2 and len(reach.bounds[0].terms) > 2

    def finish(self) -> None:
        if not self.is_used:
            self.abandon()
            return
        build = self.build
        for key, group in self._groups.items():
            guards, invariant = self._guards[key]
            excuses = [*map(self.is_negative, guards)]
            excuses += [build.negation(x) if holds else x for x, holds in invariant]
            passes = [
                build.any_of([*map(self.is_negative, x)]) if isinstance(x, tuple) else x
                for x in group.values()
            ]
            self.conditions.append(build.any_of([build.all_of(passes), *excuses]))
        self.check(self.conditions)


class _Hoisting:
    def __init__(self) -> None:
        self.forms = Forms()
        self.targets: dict[Operation, _Target] = {}
        self.covered: dict[Operation, None] = {}

    def target(self, loop: Operation) -> _Target:
        if loop not in self.targets:
            self.targets[loop] = _Target(loop, self.forms)
        return self.targets[loop]

    def _side(self, value: SSAValue) -> tuple[Integer, list[Failure]]:
        """A form, and the ways in which it would not be the value."""
        exact, form = self.forms.exact(value), self.forms.of(value)
        is_opaque = exact != form and exact == self.forms.variable(value)
        return (form, _outside_64_bits(form)) if is_opaque else (exact, [])

    def failures(self, condition: SSAValue, holds: bool = True) -> list[Failure] | None:
        """None if the condition is not linear."""
        if (maker := maker_of(condition)) is None:
            return None
        if maker.name == "arith.xori" and constant_of(maker.operands[1]) == 1:
            return self.failures(maker.operands[0], not holds)
        if maker.name in ("arith.andi", "arith.ori"):
            first, second = (self.failures(part, holds) for part in maker.operands)
            if first is None or second is None or len(first) * len(second) > MOST_FAILURES:
                return None
            is_either = (maker.name == "arith.andi") == holds
            return first + second if is_either else [a + b for a, b in product(first, second)]
        if maker.name != "arith.cmpi" or maker.operands[0].type != builtin.i64:
            return None
        predicate = predicate_of(maker) if holds else NEGATED[predicate_of(maker)]
        sides = reversed(maker.operands) if predicate[1] == "g" else maker.operands
        (left, wraps), (right, others) = map(self._side, sides)
        if predicate == "eq":
            return [[left - right - 1], [right - left - 1], *wraps, *others]
        if predicate == "ne":
            return [[left - right, right - left], *wraps, *others]
        too_great = [left - right - (predicate[2] == "e")]
        if predicate[0] == "s":
            return [too_great, *wraps, *others]
        return [too_great, [-left - 1], *others]

    def visit(self, op: Operation) -> None:
        targets = targets_of(op)
        if op.name == CHECK:
            self._check(op, targets)
        else:
            self._exact(op, targets)

    def _check(self, op: Operation, targets: list[Operation]) -> None:
        condition = op.operands[1]
        if not targets or constant_of(condition) is not None:
            return
        failures = self.failures(condition)
        for loop in targets:
            if failures is not None and self.target(loop).take(op, failures):
                break
            if not is_inside(condition, loop) and self.target(loop).take(op, condition):
                break
        else:
            return
        self.covered[op] = None

    def _exact(self, op: Operation, targets: list[Operation]) -> None:
        if op in self.covered:
            return
        forms, operation = self.forms, operation_of(op)
        left, right = map(forms.exact, op.operands[1:])
        assert operation is not None
        if (form := combined(operation, left, right)) is None:
            (low, high), (least, most) = forms.range(left), forms.range(right)
            is_safe = max(-low, high) * max(-least, most) <= GREATEST
        else:
            is_safe = forms.proves_within(form, LEAST, GREATEST, op)
        if is_safe:
            self.covered[op] = None
            return
        for loop in targets:
            target = self.target(loop)
            if form is None:
                is_covered = bool(target.product_bounds(op))
            else:
                is_covered = target.take(op, _outside_64_bits(form))
            steps = [op] if is_covered else bound_accumulation(op, target, target.conditions)
            if steps:
                target.is_used = True
                self.covered.update(dict.fromkeys(steps))
                return


def hoist_checks(function: func.FuncOp) -> bool:
    hoisting = _Hoisting()
    for op in ops_within(function):
        if op.name in (CHECK, EXACT):
            hoisting.visit(op)
    for target in hoisting.targets.values():
        target.finish()
    for op in hoisting.covered:
        if op.name == CHECK:
            erase(op)
        else:
            replace(op, [Emitter(op).apply(f"arith.{operation_of(op)}i", *op.operands[1:])])
    return bool(hoisting.covered) or any(x.has_built for x in hoisting.targets.values())


class HoistChecksPass(LoopPass):
    """Replaces the checks within a nest by one check of its extreme trips, before it."""

    name = "loop-hoist-checks"

    def transform(self, function: func.FuncOp) -> bool:
        return hoist_checks(function)
