"""Whether two accesses can touch one element, and on which trips.

Both accesses get their own copy of the variables that change within a loop. If the loop's bounds,
the conditions around the accesses and the equality of their subscripts have no common solution,
there is no dependence. So bounds may be symbolic or triangular.

    analysis = Dependences()
    for source, sink, distance in analysis.carried_by(loop): ...
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ...dialects.loop.ops import INDEPENDENT, MatmulOp
from ...dialects.support.linear import Integer, Linear, constant_term, linear, terms_of, variable
from .aliases import Aliases, is_available
from .forms import SMALL, Forms, operation_of
from .inequalities import project
from .structure import (
    FOR,
    LOAD,
    STORE,
    counter_of,
    is_counted,
    is_inside,
    maker_of,
    ops_within,
)

Order = Sequence[tuple[Operation, int]]
"""Loops, each with the sign of the second access's counter less that of the first."""

_NO_WRAP = 2**63 + 2**62
"""Forms that are equal modulo 2**64 and differ by less on one trip are equal on any two trips."""


class Access(NamedTuple):
    op: Operation
    view: Operation
    subscripts: tuple[Integer, ...] | None
    """None if it may touch any element."""
    is_write: bool

    @property
    def memory(self) -> SSAValue:
        return self.view.operands[0]

    def is_same_element(self, other: "Access") -> bool:
        """On one trip of the loops around both."""
        is_known = self.subscripts is not None and self.subscripts == other.subscripts
        return is_known and self.view.operands == other.view.operands


class Dependence(NamedTuple):
    """The sink touches, on a later trip, what the source has touched. One of them writes."""

    source: Access
    sink: Access
    distance: int | None
    """How many trips later, if that is constant."""


def conflicts(first: Sequence[Access], second: Sequence[Access]) -> Iterator[tuple[Access, Access]]:
    """The pairs of which one writes."""
    return ((a, b) for a in first for b in second if a.is_write or b.is_write)


def on_later_trip(counter: Integer) -> Integer:
    """A counter as the second access of `may_meet` has it."""
    return linear([(number + 1, k) for number, k in terms_of(counter)], constant_term(counter))


class Dependences:
    """It stays valid as long as its `Forms` does, if no access is given other operands."""

    def __init__(self, forms: Forms | None = None) -> None:
        self.forms, self.aliases = forms or Forms(), Aliases()
        self._accesses: dict[Operation, list[Access]] = {}

    # Accesses

    def accesses(self, op: Operation) -> list[Access]:
        """Those of the op itself or within it, in the order of the text."""
        if op.regions:
            inner = [x for x in ops_within(op) if x.name in (LOAD, STORE, MatmulOp.name)]
            return [access for x in inner for access in self.accesses(x)]
        if (found := self._accesses.get(op)) is None:
            found = self._accesses[op] = self._accesses_of(op)
        return found

    def _accesses_of(self, op: Operation) -> list[Access]:
        if op.name == MatmulOp.name:
            views = enumerate(map(maker_of, op.operands[:3]))
            return [Access(op, view, None, index == 2) for index, view in views if view]
        if op.name not in (LOAD, STORE) or (view := maker_of(op.operands[0])) is None:
            return []
        subscripts = tuple(map(self.forms.of, op.operands[1 : len(view.operands) - 1]))
        return [Access(op, view, subscripts, op.name == STORE)]

    def address(self, access: Access) -> Integer | None:
        """The element's position in its memory, if that is linear."""
        if access.subscripts is None:
            return None
        total, *strides = map(self.forms.of, access.view.operands[1:])
        for stride, subscript in zip(strides, access.subscripts):
            if isinstance(stride, int):
                total += subscript * stride
            elif isinstance(subscript, int):
                total += stride * subscript
            else:
                return None
        return total

    def stride(self, access: Access, loop: Operation) -> Integer | None:
        """How many elements it moves with each trip of an `scf.for`. None if that varies.

        Inner loops count as standing still, if their counters appear in the subscripts.
        """
        offset, *strides = map(self.forms.of, access.view.operands[1:])
        if access.subscripts is None or not all(self.forms.is_invariant(x, loop) for x in strides):
            return None
        total: Integer = 0
        for stride, subscript in zip((1, *strides), (offset, *access.subscripts)):
            for number, coefficient in terms_of(subscript):
                if (rate := self._rate(self.forms.value(number), loop)) is None:
                    return None
                if isinstance(stride, int):
                    total += rate * (coefficient * stride)
                elif isinstance(rate, int):
                    total += stride * (coefficient * rate)
                else:
                    return None
        return total

    def _rate(self, value: SSAValue, loop: Operation) -> Integer | None:
        if value is counter_of(loop) or not is_inside(value, loop):
            return int(value is counter_of(loop))
        if (maker := maker_of(value)) is None:
            holder = value.owner.parent_op()
            return 0 if holder and holder.name == FOR and value is counter_of(holder) else None
        if operation_of(maker) == "mul":
            left, right = map(self.forms.of, maker.operands[-2:])
            for factor, other in ((left, right), (right, left)):
                terms = [(self.forms.value(number), k) for number, k in terms_of(factor)]
                is_simple = not any(maker_of(x) and is_inside(x, loop) for x, _ in terms)
                rates = [self._rate(x, loop) for x, _ in terms] if is_simple else [None]
                if None not in rates and self.forms.is_invariant(other, loop):
                    return other * sum(k for (_, k), rate in zip(terms, rates) if rate)
        return None

    # Loops

    def carried_by(self, loop: Operation) -> Iterator[Dependence]:
        """Between different trips of an `scf.for`, on one trip of the loops around it."""
        if INDEPENDENT in loop.attributes:
            return
        accesses = self.accesses(loop)
        for source, sink in conflicts(accesses, accesses):
            if self.may_meet(source, sink, [(loop, 1)]):
                yield Dependence(source, sink, self.distance(source, sink, loop))

    def is_independent(self, loop: Operation) -> bool:
        """As far as memory goes. Carried values, draws and checks are for the caller to judge."""
        return next(self.carried_by(loop), None) is None

    def distance(self, source: Access, sink: Access, loop: Operation) -> int | None:
        """The number of trips by which the sink must follow to meet the source, if it is fixed."""
        if source.memory is not sink.memory or not is_counted(loop):
            return None
        for first, second in self.equations(source, sink, loop):
            if isinstance(gap := first - second, int) and (step := self.forms.step(first, loop)):
                return gap // step
        return None

    # Pairs of accesses

    def may_meet(
        self, first: Access, second: Access, order: Order = (), given: Sequence[Integer] = ()
    ) -> bool:
        """Whether they can touch one element.

        `order` names loops around both, from the outermost, whose sign must not be 0. The loops
        around that one are on one trip, and other loops within it on any. Without an order, all
        loops around both are on one trip. `given` are further facts.
        """
        scope = order[0][0] if order else None
        if not self.aliases.may_be_same(first.memory, second.memory, scope):
            return False
        if not (equations := self.equations(first, second, scope)):
            return True
        is_decided = True
        for one, other in equations:
            is_alike = terms_of(one) == terms_of(other)
            if is_alike and self._rules_out(one, constant_term(one) - constant_term(other), order):
                return False
            is_decided = is_decided and is_alike and len(terms_of(one)) < 2
        if is_decided and len(order) < 2 and not given and first.op.parent is second.op.parent:
            return True
        return self._has_solution(first, second, equations, order, given)

    def equations(
        self, first: Access, second: Access, scope: Operation | None
    ) -> list[tuple[Integer, Integer]]:
        """Forms that are equal if the elements are the same."""
        if first.memory is not second.memory or None in (first.subscripts, second.subscripts):
            return []
        operands = first.view.operands
        is_one_view = operands == second.view.operands
        if is_one_view and not (scope and any(is_inside(x, scope) for x in operands[1:])):
            pairs = list(zip(first.subscripts or (), second.subscripts or ()))
        else:
            one, other = self.address(first), self.address(second)
            pairs = [] if one is None or other is None else [(one, other)]
        return [pair for pair in pairs if self._cannot_wrap(*pair, first.op, second.op)]

    def _cannot_wrap(self, one: Integer, other: Integer, *places: Operation) -> bool:
        terms = terms_of(one), terms_of(other)
        if any([abs(coefficient) > SMALL for _, coefficient in terms[0] + terms[1]]):
            return False
        if terms[0] == terms[1]:
            return abs(constant_term(one) - constant_term(other)) < _NO_WRAP
        if self.forms.is_within(one - other, -_NO_WRAP, _NO_WRAP):
            return True
        half = _NO_WRAP // 2
        forms = zip((one, other), places)
        return all(self.forms.proves_within(form, -half, half, at) for form, at in forms)

    def _rules_out(self, form: Integer, gap: int, order: Order) -> bool:
        """The quick test, for subscripts that differ by a constant."""
        terms = terms_of(form) if order else ()
        varying = [x for x in terms if is_inside(self.forms.value(x[0]), order[0][0])]
        if not varying:
            return gap != 0
        if len(varying) == 1:
            number, step = varying[0]
            for loop, sign in order:
                if loop.name == FOR and self.forms.value(number) is counter_of(loop):
                    distance, rest = divmod(gap, step)
                    return rest != 0 or (distance > 0) - (distance < 0) != sign
        return False

    def _has_solution(
        self,
        first: Access,
        second: Access,
        equations: list[tuple[Integer, Integer]],
        order: Order,
        given: Sequence[Integer],
    ) -> bool:
        forms, later = self.forms, self._renaming(order[0][0] if order else None)
        ordered = [(forms.variable(counter_of(x)), sign) for x, sign in order if x.name == FOR]
        named = [number for fact in given for number, _ in terms_of(fact) if number % 2 == 0]

        def facts(access: Access, side: int) -> list[Integer]:
            goals = [*(pair[side] for pair in equations), *(counter for counter, _ in ordered)]
            goals += [variable(x) for x in named if is_available(forms.value(x), access.op)]
            return forms.related(goals, forms.conditions(access.op))

        rows = [*given, *facts(first, 0), *map(later, facts(second, 1))]
        for counter, sign in ordered:
            advance = later(counter) - counter
            rows += [advance * sign - 1] if sign else [advance, -advance]
        shared = [dict(terms_of(one)).keys() & dict(terms_of(other)) for one, other in equations]
        rows += self._product_facts(sorted(set[int]().union(*shared)), rows, later)
        gaps = [one - later(other) for one, other in equations]
        rows = [*gaps, *(-gap for gap in gaps), *rows]
        if project(rows) is None:
            return False
        nonzero = [*forms.differences(first.op), *map(later, forms.differences(second.op))]
        return all(
            any(project([x * sign - 1, *rows]) is not None for sign in (1, -1)) for x in nonzero
        )

    def _renaming(self, scope: Operation | None) -> Callable[[Integer], Integer]:
        """Gives the variables within the scope their odd numbers."""
        names: dict[int, int] = {}

        def later(form: Integer) -> Integer:
            if scope is None or isinstance(form, int):
                return form
            for number, _ in form.terms:
                if number not in names:
                    names[number] = number + is_inside(self.forms.value(number), scope)
            return Linear(tuple([(names[v], k) for v, k in form.terms]), constant_term(form))

        return later

    def _product_facts(
        self, numbers: list[int], rows: list[Integer], later: Callable[[Integer], Integer]
    ) -> list[Integer]:
        """For `a[i * n + j]`: if `i` grows, then the product grows by `n` at least."""
        facts: list[Integer] = []
        for number in numbers:
            maker, product = maker_of(self.forms.value(number)), variable(number)
            if maker is None or operation_of(maker) != "mul" or later(product) == product:
                continue
            left, right = map(self.forms.exact, maker.operands[-2:])
            index, size = (left, right) if later(right) == right else (right, left)
            (low, high), (least, most) = self.forms.range(index), self.forms.range(size)
            is_exact = maker.name != "arith.muli" or max(-low, high) * max(-least, most) < 2**63
            if later(size) != size or not is_exact:
                continue
            related = self.forms.related([index, size], ())
            known = [*rows, *related, *map(later, related)]
            if project([-size - 1, *known]) is None:
                advance, growth = later(index) - index, later(product) - product
                for sign in (1, -1):
                    if project([-advance * sign, *known]) is None:
                        facts.append(growth * sign - size)
                    elif project([-advance * sign - 1, *known]) is None:
                        facts.append(growth * sign)
        return facts
