"""What a form may come to on any trip of a nest, told by values that exist before the nest.

The variables that change within the nest are eliminated from the facts that hold for them. For
`a[i + j]` with `0 <= j < i < n`, the subscript can reach `size` only if `n >= 2` (the nest has
trips) and `2 * n - 3 >= size`.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from xdsl.dialects import builtin
from xdsl.ir import Operation, SSAValue

from ...dialects.loop.exits import SPECULATED
from ...dialects.loop.ops import CheckOp, ExactOp
from ...dialects.support.linear import Integer, Linear, substituted, terms_of, variable
from ...dialects.support.syntax import NumberAttr, WordAttr
from .editing import Emitter, erase
from .forms import SMALL, Forms, operation_of
from .inequalities import project
from .structure import IF, ancestors, body_of, entry_state, is_inside, maker_of

_SLACK = -2
"""A variable that marks what has been derived from the form in question."""

LARGE = 2**61
"""Sums that stay below it do not wrap around."""

MOST_CHOICES = 3
"""That are followed for one form. Each doubles the cases."""

_CHOICES = ("arith.select", "arith.minsi", "arith.maxsi")
_READ = ("arith.extui", "arith.extsi", "loop.load")
"""The range of a type says nothing of what the data hold."""


class Case(NamedTuple):
    """That none of some forms is negative, where none of those that are given is."""

    forms: list[Integer]
    given: list[Integer]


class Reach(NamedTuple):
    """A case can arise only if none of all these is negative."""

    guards: tuple[Linear, ...]
    """They say that the place is reached at all."""
    bounds: tuple[Linear, ...]


class Extremes:
    """Speaks of one loop, and builds before it."""

    def __init__(self, loop: Operation, forms: Forms) -> None:
        self.loop, self.forms, self.build = loop, forms, Emitter(loop, forms)
        self.limits: dict[int, int] = {}
        """The magnitudes that variables must be checked to keep, by their numbers."""
        self._state: SSAValue | None = None
        self._varies: dict[int, bool] = {_SLACK: False}
        self._products: dict[Operation, list[Integer]] = {}
        self._multiplications: list[Operation] = []

    @property
    def has_built(self) -> bool:
        return self._state is not None

    def varies(self, number: int) -> bool:
        if (answer := self._varies.get(number)) is None:
            answer = self._varies[number] = is_inside(self.forms.value(number), self.loop)
        return answer

    # Analysis

    def facts(self, forms: Iterable[Integer], at: Operation) -> list[Integer]:
        """Of the loops and branches between the nest and the op, and of the forms' variables."""
        facts: list[Integer] = []
        inner = at
        for holder in ancestors(at):
            if holder.name == IF:
                is_taken = inner.parent is body_of(holder)
                facts += self.forms.meaning(holder.operands[0], is_taken, holder)
            else:
                facts += self.forms.counter_facts(holder)
            if (inner := holder) is self.loop:
                break
        waiting = [number for form in (*forms, *facts) for number, _ in terms_of(form)]
        seen: set[int] = set()
        for number in waiting:
            if number not in seen and self.varies(number):
                seen.add(number)
                found = self._definition(number)
                waiting += [other for fact in found for other, _ in terms_of(fact)]
                facts += found
        return facts

    def _definition(self, number: int) -> list[Integer]:
        facts, form = list(self.forms.definition(number)), variable(number)
        maker = maker_of(self.forms.value(number))
        if maker is None or maker.name in _READ:
            return facts
        if operation_of(maker) == "mul":
            facts += self.product_bounds(maker)
        low, high = self.forms.range(form)
        return facts + [form - low] * (abs(low) < SMALL) + [high - form] * (abs(high) < SMALL)

    def product_bounds(self, maker: Operation) -> list[Integer]:
        """By the products of the factors' extremes, which are checked not to overflow."""
        if maker not in self._products:
            product = self.forms.variable(maker.results[0])
            self._products[maker] = self._product_bounds(product, maker)
        return self._products[maker]

    def _product_bounds(self, product: Integer, maker: Operation) -> list[Integer]:
        factors = [self.forms.exact(value) for value in maker.operands[-2:]]
        ends = [(self.least(form, maker), self.greatest(form, maker)) for form in factors]
        pairs = [(a, b) for a in ends[0] for b in ends[1]]
        pairs = [(a, b) for a, b in pairs if a is not None and b is not None]
        if len(pairs) < 4 or not self.limit([form for pair in pairs for form in pair]):
            return []
        if all(self.forms.proves(form, maker) for form in factors):
            low = self.multiplied(*pairs[0]) if self.forms.range(pairs[0][0])[0] >= 0 else 0
            low = low if self.forms.range(pairs[0][1])[0] >= 0 else 0
            return [product - low, self.multiplied(*pairs[-1]) - product]
        corners = [self.build.value_of(self.multiplied(*pair)) for pair in dict.fromkeys(pairs)]
        low, high = (
            self.forms.exact(reduce(lambda a, b, name=name: self.build.apply(name, a, b), corners))
            for name in ("arith.minsi", "arith.maxsi")
        )
        return [product - low, high - product]

    def multiplied(self, left: Integer, right: Integer) -> Integer:
        if isinstance(left, int) and isinstance(right, int) and abs(left * right) < LARGE:
            return left * right
        if 0 in (left, right):
            return 0
        operands = (self.state(), self.build.value_of(left), self.build.value_of(right))
        settings = {"operation": WordAttr("mul"), "reason": NumberAttr(SPECULATED)}
        self._multiplications.append(self.build.create(ExactOp, operands, builtin.i64, **settings))
        return self.forms.exact(self._multiplications[-1].results[0])

    def cases(self, case: Case, at: Operation, depth: int = 0) -> list[Case]:
        """One for each way that the choices in its forms may go, as in an index that wraps."""
        numbers = [number for form in (*case.forms, *case.given) for number, _ in terms_of(form)]
        for number in filter(self.varies, numbers) if depth < MOST_CHOICES else ():
            if (choice := maker_of(self.forms.value(number), *_CHOICES)) is None:
                continue
            first, second = map(self.forms.exact, choice.operands[-2:])
            if choice.name == "arith.select":
                facts = [self.forms.meaning(choice.operands[0], x, at) for x in (True, False)]
            else:
                margin = first - second if choice.name == "arith.maxsi" else second - first
                facts = [[margin], [-margin - 1]]
            found: list[Case] = []
            for option, known in zip((first, second), facts):
                forms, given = ([substituted(x, number, option) for x in part] for part in case)
                found += self.cases(Case(forms, given + known), at, depth + 1)
            return found
        return [case]

    def reach(self, case: Case, at: Operation) -> Reach | None:
        """When the case may arise at the op. None if it never does."""
        marked = [form + variable(_SLACK) for form in case.forms]
        facts = self.facts([*case.forms, *case.given], at)
        rows = project([*marked, *case.given, *facts], self.varies)
        if rows is None:
            return None
        guards = [row for row in rows if row.terms[0][0] != _SLACK]
        bounds: list[Linear] = []
        for row in rows:
            if row.terms[0][0] == _SLACK:
                if len(row.terms) > 1:
                    bounds.append(Linear(row.terms[1:], row.constant))
                elif row.constant < 0:
                    return None
        return None if project([*guards, *bounds]) is None else Reach(tuple(guards), tuple(bounds))

    def greatest(self, form: Integer, at: Operation) -> Integer | None:
        """An upper bound at the op, if the nest has one."""
        if not any(self.varies(number) for number, _ in terms_of(form)):
            return form
        rows = project([form - variable(_SLACK), *self.facts([form], at)], self.varies)
        if rows is None:
            return 0
        found = [row + variable(_SLACK) for row in rows if row.terms[0] == (_SLACK, -1)]
        return min(found, key=lambda bound: self.forms.range(bound)[1], default=None)

    def least(self, form: Integer, at: Operation) -> Integer | None:
        return None if (bound := self.greatest(-form, at)) is None else -bound

    def limit(self, forms: Iterable[Integer]) -> bool:
        """Whether the forms can be computed without wrapping, by limits on their variables."""
        limits: dict[int, int] = {}
        for form in forms:
            if not self.forms.is_within(form, -2 * LARGE, 2 * LARGE):
                weight = sum(abs(coefficient) for _, coefficient in terms_of(form))
                if not isinstance(form, Linear) or weight > SMALL or abs(form.constant) > LARGE:
                    return False
                for number, _ in form.terms:
                    limits[number] = min(LARGE // weight, limits.get(number, LARGE))
        for number, limit in limits.items():
            if not self.forms.is_within(variable(number), -limit, limit):
                self.limits[number] = min(limit, self.limits.get(number, LARGE))
        return True

    # Checks

    def state(self) -> SSAValue:
        self._state = self._state or self.build.insert(entry_state(self.loop)).results[0]
        return self._state

    def is_negative(self, form: Linear) -> SSAValue:
        """With the terms on the side where they are positive, as one would write it."""
        right = Linear(tuple([(v, -k) for v, k in form.terms if k < 0]), 0)
        sides = (form + right, right) if right.terms else (form - form.constant, -form.constant)
        return self.build.compare("slt", *map(self.build.value_of, sides))

    def check(self, conditions: Sequence[SSAValue]) -> None:
        """Of the conditions, and of all the limits."""
        build, parts = self.build, list(conditions)
        for number, limit in self.limits.items():
            value, (low, high) = self.forms.value(number), self.forms.range(variable(number))
            if low < -limit:
                parts.append(build.compare("sge", value, build.value_of(-limit)))
            if high > limit:
                parts.append(build.compare("sle", value, build.value_of(limit)))
        if parts:
            operands = (self.state(), build.all_of(parts))
            build.create(CheckOp, operands, reason=NumberAttr(SPECULATED))

    def abandon(self) -> None:
        """Remove the ops that might end the function, as nothing has come of them."""
        for op in self._multiplications:
            op.results[0].replace_all_uses_with(op.operands[1])
            erase(op)
