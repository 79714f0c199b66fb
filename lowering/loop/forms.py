"""Linear forms for integer SSA values, and the facts that hold for them at an op.

A value that is no sum of others is a *variable*. Since `arith` wraps around, `of` is right only
modulo 2**64, which is enough for addresses. Comparisons need `exact`.

All is worked out on demand. A `Forms` stays valid while ops are added or removed, but not once a
loop's bounds have changed or a check has been moved.
"""

from collections.abc import Iterable, Sequence

from xdsl.dialects import arith, builtin
from xdsl.ir import Block, Operation, SSAValue

from ...dialects.loop.ops import AssumeOp, ExactOp
from ...dialects.support.linear import GREATEST, LEAST, Integer, terms_of, variable
from .inequalities import project
from .ranges import Range, range_of_result, range_of_type
from .structure import (
    CHECK,
    EXACT,
    FOR,
    IF,
    WHILE,
    ancestors,
    block_of,
    body_of,
    constant_of,
    is_inside,
    maker_of,
    parent_of,
    sources_of,
)

MOST_FACTS = 40
"""The nearest conditions and checks that one proof may use, so that long programs stay quick."""

SMALL = 2**24
"""The bounds of a variable's range beyond this help only to rule out overflow."""

MOST_DEPTH = 60
"""Of the operands that are followed from one value, which keeps within Python's stack."""

MOST_WHILE_TRIPS, GREATEST_COUNT_STEP = 2**59, 4
"""An `scf.while` makes its trips one by one, so a count in such steps takes years to overflow."""

_SUMS = {"arith.addi": "add", "arith.subi": "sub", "arith.muli": "mul"}
NEGATED = {"eq": "ne", "slt": "sge", "sle": "sgt", "ult": "uge", "ule": "ugt"}
NEGATED |= {second: first for first, second in NEGATED.items()}


def predicate_of(op: Operation) -> str:
    is_float = op.name == "arith.cmpf"
    names = arith.CMPF_COMPARISON_OPERATIONS if is_float else arith.CMPI_COMPARISON_OPERATIONS
    attribute = op.properties["predicate"]
    assert isinstance(attribute, builtin.IntegerAttr)
    return names[attribute.value.data]


def operation_of(op: Operation) -> str | None:
    """`add`, `sub` or `mul`, whether it wraps around or not."""
    if op.name != EXACT:
        return _SUMS.get(op.name)
    assert isinstance(op, ExactOp)
    return op.operation.data


def combined(operation: str, left: Integer, right: Integer) -> Integer | None:
    if operation != "mul":
        return left + right if operation == "add" else left - right
    if isinstance(left, int):
        return right * left
    return left * right if isinstance(right, int) else None


class Forms:
    """Variables have even numbers. The odd ones are free to stand for them on another trip."""

    def __init__(self) -> None:
        self._forms: dict[SSAValue, Integer] = {}
        self._exact: dict[SSAValue, Integer] = {}
        self._numbers: dict[SSAValue, int] = {}
        self._values: list[SSAValue] = []
        self._ranges: dict[int, Range] = {}
        self._definitions: dict[int, list[Integer]] = {}
        self._meanings: dict[tuple[SSAValue, bool, Operation], list[Integer]] = {}
        self._depth = 0

    # Forms

    def of(self, value: SSAValue) -> Integer:
        """A form that equals an `i64` modulo 2**64."""
        if (form := self._forms.get(value)) is None:
            form = self._forms[value] = self._form(value)
        return form

    def _form(self, value: SSAValue) -> Integer:
        maker = maker_of(value)
        if maker is None or self._depth > MOST_DEPTH:
            return self.variable(value)
        if maker.name == "arith.constant" and (number := constant_of(value)) is not None:
            return number
        if (operation := operation_of(maker)) is None:
            return self.variable(value)
        self._depth += 1
        form = combined(operation, self.of(maker.operands[-2]), self.of(maker.operands[-1]))
        self._depth -= 1
        return self.variable(value) if form is None else form

    def exact(self, value: SSAValue) -> Integer:
        """A form that equals an `i64`, read as signed."""
        if (form := self._exact.get(value)) is None:
            form = self.of(value)
            if not self.is_within(form, LEAST, GREATEST):
                self._exact[value] = self.variable(value)
                self._depth += 1
                form = self._unwrapped(value, form) if self._depth < MOST_DEPTH else None
                self._depth -= 1
            form = self._exact[value] = self.variable(value) if form is None else form
        return form

    def _unwrapped(self, value: SSAValue, form: Integer) -> Integer | None:
        if (maker := maker_of(value)) is None or (operation := operation_of(maker)) is None:
            return None
        if maker.name == EXACT:
            return combined(operation, *map(self.exact, maker.operands[1:]))
        return form if self.proves_within(form, LEAST, GREATEST, maker) else None

    def variable(self, value: SSAValue) -> Integer:
        if (number := self._numbers.get(value)) is None:
            number = self._numbers[value] = 2 * len(self._values)
            self._values.append(value)
        return variable(number)

    def value(self, number: int) -> SSAValue:
        """That of a variable."""
        return self._values[number // 2]

    def is_invariant(self, form: Integer, op: Operation) -> bool:
        return not any(is_inside(self.value(number), op) for number, _ in terms_of(form))

    def step(self, form: Integer, op: Operation) -> int | None:
        """What each trip of an `scf.for` adds, if its counter is all that changes in the form."""
        counter, step = body_of(op).args[0], 0
        for number, coefficient in terms_of(form):
            if (value := self.value(number)) is counter:
                step = coefficient
            elif is_inside(value, op):
                return None
        return step

    def trips(self, op: Operation) -> Integer:
        """Of an `scf.for` with a step of 1. It is negative where the bounds have crossed."""
        return self.exact(op.operands[1]) - self.exact(op.operands[0])

    # Ranges, which hold wherever the value exists

    def range(self, form: Integer) -> Range:
        if isinstance(form, int):
            return form, form
        low = high = form.constant
        for number, coefficient in form.terms:
            least, most = self._ranges.get(number & ~1) or self._new_range(number & ~1)
            low += coefficient * (least if coefficient > 0 else most)
            high += coefficient * (most if coefficient > 0 else least)
        return low, high

    def range_of(self, value: SSAValue) -> Range:
        """Of an integer of any width, read as signed."""
        if value.type != builtin.i64:
            number = constant_of(value)
            return range_of_type(value.type) if number is None else (number, number)
        low, high = self.range(self.of(value))
        if low < LEAST or high > GREATEST:
            low, high = self.range(self.exact(value))
        return max(low, LEAST), min(high, GREATEST)

    def is_within(self, form: Integer, least: int, most: int) -> bool:
        low, high = self.range(form)
        return least <= low and high <= most

    def _new_range(self, number: int) -> Range:
        value = self.value(number)
        found = self._ranges[number] = (LEAST, GREATEST)
        if self._depth > MOST_DEPTH:
            return found
        self._depth += 1
        if (count := self._count(value)) is not None:
            (low, high), step = self.range(count[0]), count[1]
            found = low + min(step, 0) * MOST_WHILE_TRIPS, high + max(step, 0) * MOST_WHILE_TRIPS
        elif sources := sources_of(value):
            lows, highs = zip(*map(self.range_of, sources))
            found = min(lows), max(highs)
        elif (maker := maker_of(value)) is not None:
            found = range_of_result(maker, self.range_of)
        elif (counted := _loop_counted_by(value)) is not None:
            low = self.range_of(counted.operands[0])[0]
            found = low, max(low, self.range_of(counted.operands[1])[1] - 1)
        elif (holder := value.owner.parent_op()) is not None and holder.name == "loop.parallel":
            if value.owner is body_of(holder):
                found = self.range_of(holder.operands[0])[0], self.range_of(holder.operands[1])[1]
        elif holder is not None and holder.name == "func.func":
            for use in value.uses:
                if use.operation.name == AssumeOp.name and use.operation.parent is value.owner:
                    assert isinstance(use.operation, AssumeOp)
                    low, high = use.operation.bounds.data
                    found = max(found[0], low), min(found[1], high)
        self._depth -= 1
        self._ranges[number] = found
        return found

    def _count(self, value: SSAValue) -> tuple[Integer, int] | None:
        """The start and the step of a value with which an `scf.while` counts its trips."""
        holder = block_of(value).parent_op()
        if maker_of(value) or holder is None or holder.name != WHILE:
            return None
        if not (sources := sources_of(value)):
            return None
        start, step = self.exact(sources[0]), self.of(sources[1]) - self.variable(value)
        if not isinstance(step, int) or abs(step) > GREATEST_COUNT_STEP:
            return None
        return (start, step) if self.is_within(start, -(2**61), 2**61) else None

    # Facts: forms that are not negative

    def definition(self, number: int) -> list[Integer]:
        """How a variable relates to those that it is computed from."""
        if (facts := self._definitions.get(number)) is None:
            self._definitions[number] = []
            facts = self._definitions[number] = self._definition(variable(number), number)
        return facts

    def _definition(self, result: Integer, number: int) -> list[Integer]:
        value = self.value(number)
        if (counted := _loop_counted_by(value)) is not None:
            start = self.exact(counted.operands[0])
            stops = self._stops(counted.operands[1], start)
            return [result - start, *(stop - 1 - result for stop in stops)]
        if (count := self._count(value)) is not None:
            return [(result - count[0]) * count[1]]
        names = (
            "maxsi",
            "minsi",
            "divui",
            "divsi",
            "floordivsi",
            "shrsi",
            "remui",
            "remsi",
            "andi",
        )
        if (maker := maker_of(value, *(f"arith.{name}" for name in names))) is None:
            return []
        left, right = map(self.exact, maker.operands)
        (left_low, _), (right_low, _) = self.range(left), self.range(right)
        kind = maker.name.removeprefix("arith.")
        if kind in ("maxsi", "minsi"):
            sign = 1 if kind == "maxsi" else -1
            facts = [(result - left) * sign, (result - right) * sign]
            for first, second in ((left, right), (right, left)):
                if (excess := max(self.range((second - first) * sign)[1], 0)) < SMALL:
                    facts.append((first - result) * sign + excess)
            return facts
        if kind == "andi":
            return [mask - result for mask in (left, right) if self.range(mask)[0] >= 0]
        if kind.startswith("rem"):
            return [right - 1 - result] if right_low >= 0 else []
        if kind == "shrsi":
            right = 1 << right if isinstance(right, int) and 0 <= right < 63 else 0
        elif kind != "floordivsi" and left_low < 0 and not self.proves(left, maker):
            return []
        if isinstance(right, int) and right > 0:
            return [left - result * right, result * right + right - 1 - left]
        return [left - result] if min(left_low, right_low) >= 0 and kind != "shrsi" else []

    def _stops(self, stop: SSAValue, start: Integer) -> list[Integer]:
        """If a loop up to `max(n, 0)` has trips, then its stop is `n`."""
        form = self.exact(stop)
        for number, coefficient in terms_of(form):
            if coefficient == 1 and (maker := maker_of(self.value(number), "arith.maxsi")):
                options = [form - variable(number) + self.exact(x) for x in maker.operands]
                options = [option for option in options if self.range(start - option)[0] < 0]
                if len(options) == 1:
                    return [form, *options]
        return [form]

    def meaning(self, condition: SSAValue, holds: bool, at: Operation) -> list[Integer]:
        """What follows if the condition has that truth at the op."""
        if (facts := self._meanings.get(key := (condition, holds, at))) is None:
            self._meanings[key] = []
            facts = self._meanings[key] = self._meaning(condition, holds, at)
        return facts

    def _meaning(self, condition: SSAValue, holds: bool, at: Operation) -> list[Integer]:
        if (maker := maker_of(condition)) is None:
            return []
        if maker.name == ("arith.andi" if holds else "arith.ori"):
            return [fact for part in maker.operands for fact in self.meaning(part, holds, at)]
        if maker.name == "arith.xori" and constant_of(maker.operands[1]) == 1:
            return self.meaning(maker.operands[0], not holds, at)
        if maker.name != "arith.cmpi" or maker.operands[0].type != builtin.i64:
            return []
        predicate = predicate_of(maker) if holds else NEGATED[predicate_of(maker)]
        left, right = map(self.exact, maker.operands)
        if predicate == "eq":
            return [left - right, right - left]
        if predicate == "ne":  # It narrows a range that ends there.
            return [x - 1 for x in (left - right, right - left) if self.proves(x, at, ())]
        if predicate[1] == "g":
            left, right = right, left
        facts = [right - left - (predicate[2] == "t")]
        if predicate[0] == "s":
            return facts
        return [left, *facts] if self.proves(right, at, ()) else []

    def counter_facts(self, op: Operation) -> list[Integer]:
        """Within a loop. They name its counter, whose definition then tells the rest."""
        if op.name != FOR or (counter := body_of(op).args[0]).type != builtin.i64:
            return []
        return [self.variable(counter) - self.exact(op.operands[0])]

    def conditions(self, op: Operation, within: Operation | None = None) -> list[Integer]:
        """What the branches around an op and the checks before it tell, from the nearest."""
        facts: list[Integer] = []
        while op is not within and (parent := parent_of(op)) is not None:
            earlier = op.prev_op
            while earlier is not None and len(facts) < MOST_FACTS:
                if earlier.name == CHECK:
                    facts += self.meaning(earlier.operands[1], True, earlier)
                earlier = earlier.prev_op
            if parent.name == IF:
                facts += self.meaning(parent.operands[0], op.parent is body_of(parent), parent)
            elif parent.name == "func.func":
                break
            else:
                facts += self.counter_facts(parent)
            op = parent
        return facts

    def differences(self, op: Operation) -> list[Integer]:
        """Forms that the branches around an op know not to be zero, as under `if i != k`."""
        found: list[Integer] = []
        for holder in ancestors(op):
            if holder.name == IF and (test := maker_of(holder.operands[0], "arith.cmpi")):
                wanted = "ne" if op.parent is body_of(holder) else "eq"
                if predicate_of(test) == wanted and test.operands[0].type == builtin.i64:
                    found.append(self.exact(test.operands[0]) - self.exact(test.operands[1]))
            op = holder
        return found

    def related(
        self, goals: Iterable[Integer], conditions: Sequence[Integer], limit: int = SMALL
    ) -> list[Integer]:
        """The conditions, definitions and ranges that bear on the variables of the goals.

        Those must exist where the conditions hold: a counter's bounds say that its loop has trips.
        """
        by_variable: dict[int, list[Integer]] = {}
        for fact in conditions:
            for number, _ in terms_of(fact):
                by_variable.setdefault(number, []).append(fact)
        facts: list[Integer] = []
        waiting = [number for goal in goals for number, _ in terms_of(goal)]
        seen: set[int] = set()
        for number in waiting:
            if number in seen or len(seen) > MOST_FACTS:
                continue
            seen.add(number)
            found = [*self.definition(number), *by_variable.get(number, ())]
            waiting += [other for fact in found for other, _ in terms_of(fact)]
            low, high = self.range(form := variable(number))
            facts += found
            facts += [form - low] if abs(low) < limit else []
            facts += [high - form] if abs(high) < limit else []
        return facts

    def proves(
        self, form: Integer, at: Operation, conditions: Sequence[Integer] | None = None
    ) -> bool:
        """Whether `form >= 0` just before the op. `conditions` replaces those that hold there."""
        low, high = self.range(form)
        if low >= 0 or high < 0 or self._depth > MOST_DEPTH:
            return low >= 0
        assert not isinstance(form, int)
        limit = SMALL if abs(form.constant) < SMALL else 2**64
        self._depth += 4
        known = self.conditions(at) if conditions is None else conditions
        facts = self.related([form], known, limit)
        self._depth -= 4
        return project([-form - 1, *facts]) is None

    def proves_within(self, form: Integer, least: int, most: int, at: Operation) -> bool:
        return self.proves(form - least, at) and self.proves(most - form, at)


def _loop_counted_by(value: SSAValue) -> Operation | None:
    block = value.owner
    if type(block) is not Block or block.args[0] is not value:
        return None
    holder = block.parent_op()
    return holder if holder is not None and holder.name == FOR else None
