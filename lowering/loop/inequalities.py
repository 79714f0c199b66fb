"""Fourier-Motzkin elimination, on forms that are not negative.

Whatever solves the given forms in integers also solves those that are left. The converse need not
hold, so only "there is no solution" is ever certain.
"""

import math
from collections.abc import Callable, Iterable

from ...dialects.support.linear import Integer, Linear

MOST_PAIRS = 48
"""Of bounds that are combined for one variable. To drop the rest loses only precision."""

Terms = tuple[tuple[int, int], ...]


def _add(rows: dict[Terms, int], terms: Terms, constant: int) -> None:
    """Integers allow the constant to be rounded down, once the coefficients have been divided."""
    if abs(terms[0][1]) != 1 and (divisor := math.gcd(*[k for _, k in terms])) > 1:
        terms, constant = tuple([(v, k // divisor) for v, k in terms]), constant // divisor
    if constant < rows.get(terms, math.inf):
        rows[terms] = constant


def _combined(lower: Terms, times: int, upper: Terms, other_times: int) -> Terms:
    sums = {v: k * times for v, k in lower}
    for v, k in upper:
        sums[v] = sums.get(v, 0) + k * other_times
    return tuple(sorted([term for term in sums.items() if term[1]]))


def project(
    forms: Iterable[Integer], is_eliminated: Callable[[int], bool] = lambda _: True
) -> list[Linear] | None:
    """What follows for the other variables, or None if there is no solution."""
    rows: dict[Terms, int] = {}
    for form in forms:
        if not isinstance(form, int):
            _add(rows, form.terms, form.constant)
        elif form < 0:
            return None
    variables = {v for terms in rows for v, _ in terms}
    for number in sorted(filter(is_eliminated, variables), reverse=True):
        bounds = [(k, terms) for terms in rows for v, k in terms if v == number]
        sides: tuple[list[tuple[int, Terms, int]], ...] = ([], [])
        for coefficient, terms in bounds:
            sides[coefficient < 0].append((abs(coefficient), terms, rows.pop(terms)))
        pairs = [(lower, upper) for lower in sides[0] for upper in sides[1]]
        for (a, lower, low), (b, upper, high) in pairs[:MOST_PAIRS]:
            terms, constant = _combined(lower, b, upper, a), low * b + high * a
            if terms:
                _add(rows, terms, constant)
            elif constant < 0:
                return None
    return [Linear(terms, constant) for terms, constant in rows.items()]
