"""Linear forms over integer variables, and proofs of inequalities between them.

A variable is a number, and one that is defined later has a greater number. To bound a form, its
latest variable is replaced by that variable's bounds, which name only earlier ones, until a
constant is left. That is Fourier-Motzkin elimination in the order in which loops nest:

    0 <= j < i  and  0 <= i < n    give    n - 1 - j  >=  n - i  >=  1
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

LEAST, GREATEST = -(2**63), 2**63 - 1
"""Every variable lies between them."""

MOST_STEPS = 200
"""Of one search. A proof that fails only leaves a check in the program."""

MOST_DERIVED = 12
"""Consequences that are drawn from one new fact, for the same reason."""


class Linear:
    """A sum of variables with coefficients, and a constant. Without variables it is an `int`."""

    __slots__ = ("constant", "terms")

    def __init__(self, terms: tuple[tuple[int, int], ...], constant: int) -> None:
        self.terms, self.constant = terms, constant
        """Pairs of a variable and its coefficient, from the earliest variable."""

    def __eq__(self, other: object) -> bool:
        is_linear = type(other) is Linear
        return is_linear and self.terms == other.terms and self.constant == other.constant

    def __hash__(self) -> int:
        return hash((self.terms, self.constant))

    def __repr__(self) -> str:
        return " + ".join([*(f"{k}*v{v}" for v, k in self.terms), str(self.constant)])

    def __add__(self, other: Integer) -> Integer:
        if isinstance(other, int):
            return Linear(self.terms, self.constant + other)
        return linear((*self.terms, *other.terms), self.constant + other.constant)

    def __mul__(self, factor: int) -> Integer:
        if not isinstance(factor, int):
            return NotImplemented
        terms = tuple([(v, k * factor) for v, k in self.terms])
        return Linear(terms, self.constant * factor) if factor else 0

    def __neg__(self) -> Integer:
        return self * -1

    def __sub__(self, other: Integer) -> Integer:
        return self + -other

    def __rsub__(self, other: int) -> Integer:
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__


Integer: TypeAlias = int | Linear


def variable(number: int) -> Linear:
    return Linear(((number, 1),), 0)


def linear(terms: Iterable[tuple[int, int]], constant: int) -> Integer:
    sums: dict[int, int] = {}
    for number, coefficient in terms:
        sums[number] = sums.get(number, 0) + coefficient
    kept = tuple(sorted([term for term in sums.items() if term[1]]))
    return Linear(kept, constant) if kept else constant


def terms_of(form: Integer) -> tuple[tuple[int, int], ...]:
    return () if isinstance(form, int) else form.terms


def constant_term(form: Integer) -> int:
    return form if isinstance(form, int) else form.constant


def coefficient_of(form: Integer, number: int) -> int:
    return next((k for v, k in terms_of(form) if v == number), 0)


def substituted(form: Integer, number: int, value: Integer) -> Integer:
    return form + (value - variable(number)) * coefficient_of(form, number)


def _without_latest(form: Linear, fact: Linear) -> tuple[Integer, int]:
    """`scale * form - k * fact` and that scale, where `k` cancels their common latest variable."""
    scale, times = abs(fact.terms[-1][1]), abs(form.terms[-1][1])
    return form * scale - fact * times, scale


class Mark(NamedTuple):
    """A moment to which `Facts` can go back."""

    count: int  # pyright: ignore[reportIncompatibleMethodOverride]


class Facts:
    """Forms that are known not to be negative."""

    def __init__(self) -> None:
        self._bounds: dict[tuple[int, bool], list[Linear]] = {}
        """By their latest variable, and whether they bound it from below."""
        self._added: list[Linear] = []
        self._ranges: dict[int, tuple[int, int]] = {}
        self._steps = 0

    def declare(self, number: int, low: int, high: int) -> None:
        """The range of a variable. It is never forgotten."""
        self._ranges[number] = low, high

    def mark(self) -> Mark:
        return Mark(len(self._added))

    def since(self, mark: Mark) -> list[Linear]:
        return self._added[mark.count :]

    def forget(self, mark: Mark) -> None:
        while len(self._added) > mark.count:
            number, coefficient = self._added.pop().terms[-1]
            self._bounds[number, coefficient > 0].pop()

    def restore(self, facts: Iterable[Linear]) -> None:
        """Those that `since` gave."""
        for fact in facts:
            number, coefficient = fact.terms[-1]
            self._bounds.setdefault((number, coefficient > 0), []).append(fact)
            self._added.append(fact)

    def assume(self, form: Integer) -> None:
        """Note that `form >= 0`, and what follows for the variables before its latest."""
        waiting = [form]
        for count, fact in enumerate(waiting):
            if isinstance(fact, int) or count > MOST_DERIVED:
                continue
            divisor = math.gcd(*(k for _, k in fact.terms))
            if divisor > 1:
                terms = tuple([(v, k // divisor) for v, k in fact.terms])
                fact = Linear(terms, fact.constant // divisor)
            number, coefficient = fact.terms[-1]
            alike = self._bounds.setdefault((number, coefficient > 0), [])
            if any(old.terms == fact.terms and old.constant <= fact.constant for old in alike):
                continue
            alike.append(fact)
            self._added.append(fact)
            for opposite in self._bounds.get((number, coefficient < 0), ()):
                waiting.append(fact * abs(opposite.terms[-1][1]) + opposite * abs(coefficient))

    def assume_within(self, form: Integer, low: Integer, high: Integer) -> None:
        self.assume(form - low)
        self.assume(high - form)

    def proves(self, form: Integer) -> bool:
        """Whether `form >= 0`."""
        self._steps = MOST_STEPS
        return self._lowest(form, 0) >= 0

    def lowest(self, form: Integer) -> int:
        self._steps = MOST_STEPS
        return self._lowest(form, math.inf)

    def highest(self, form: Integer) -> int:
        return -self.lowest(-form)

    def fits(self, form: Integer) -> bool:
        """Whether it lies within 64 bits."""
        return self.proves(form - LEAST) and self.proves(GREATEST - form)

    def _lowest(self, form: Integer, enough: float) -> int:
        """A lower bound. The search ends once it is `enough`."""
        if isinstance(form, int):
            return form
        number, coefficient = form.terms[-1]
        best: int | None = None
        for fact in reversed(self._bounds.get((number, coefficient > 0), ())):
            self._steps -= 1
            rest, scale = _without_latest(form, fact)
            found = -(-self._lowest(rest, enough * scale) // scale)
            best = found if best is None else max(best, found)
            if best >= enough or self._steps < 0:
                return best
        if best is not None and best > LEAST // 2 and number not in self._ranges:
            return best
        extreme = coefficient * self._ranges.get(number, (LEAST, GREATEST))[coefficient < 0]
        found = self._lowest(linear(form.terms[:-1], form.constant + extreme), enough)
        return found if best is None else max(best, found)
