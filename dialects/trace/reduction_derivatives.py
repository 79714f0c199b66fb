"""The derivatives of maxima, minima and products, as NumPy code.

A product's are finite in many places where the product is not. They are computed in float64, and
factors that cannot be divided by are treated apart.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..support.dtypes import FLOAT64, INT64
from .derivatives import absorbed, over, times

Totals = Callable[[str, Sequence[Any]], Sequence[Any]]
"""Reduces the elements of some tensors in groups, and gives each element its group's total."""

Scan = Callable[[str, Any], Any]

_AGREEMENT = 1e-11
"""A product whose logarithm is this close to the sum of its factors' has lost no digits."""
_BAND = 1400
"""Running products whose binary exponents lie in one band of this width are added up together."""


def reduction_vjp(
    reduction: str,
    cotangents: Sequence[Any],
    parts: Sequence[Any],
    results: Sequence[Any],
    totals: Totals,
) -> list[Any]:
    """The cotangents of the elements of a max, min or product. Ties divide theirs evenly.

    The elements may lie in several tensors, the `parts`. `cotangents` and `results` give each
    element those of the group that it is reduced with.
    """
    if reduction == "prod":
        return _product_vjp(cotangents, parts, totals)
    hits = [(x == y) | (x != x) for x, y in zip(parts, results)]
    counts = totals("sum", [hit.astype(INT64) for hit in hits])
    return [
        np.where(hit, g / count.astype(g.dtype), 0)
        for g, hit, count in zip(cotangents, hits, counts)
    ]


def _product_vjp(cotangents: Sequence[Any], parts: Sequence[Any], totals: Totals) -> list[Any]:
    """Each cotangent times the product of the other elements of its group."""
    parts = [x.astype(FLOAT64) for x in parts]
    slopes = _of_finite_factors(parts, totals)

    def of_others(values: list[Any]) -> list[Any]:
        return [total - value for total, value in zip(totals("sum", values), values)]

    zeros = of_others([(x == 0).astype(INT64) for x in parts])
    # The one other zero stays a factor, so that the second derivative sees it.
    lone_zeros = of_others([np.where(x == 0, x, 0) for x in parts])
    nonfinite = of_others([(~np.isfinite(x)).astype(INT64) for x in parts])
    sizes = totals("sum", [np.where(np.isfinite(x), 0, abs(x)) for x in parts])
    found: list[Any] = []
    for n, g in enumerate(cotangents):
        slope = np.where(nonfinite[n] > 0, np.copysign(sizes[n], slopes[n]), slopes[n])
        slope = absorbed(slope, np.where(zeros[n] == 0, 1, lone_zeros[n]))
        found.append(times(g.astype(FLOAT64), np.where(zeros[n] > 1, 0, slope)).astype(g.dtype))
    return found


def _of_finite_factors(parts: Sequence[Any], totals: Totals) -> list[Any]:
    """The product of the others that are finite and not zero, with the signs of infinities."""
    factors = [np.where(x == 0, 1, np.where(np.isfinite(x), x, np.copysign(1, x))) for x in parts]
    logs = [np.log2(abs(x)) for x in factors]
    groups = zip(totals("prod", factors), totals("sum", logs), factors, logs)
    return [
        np.where(
            abs(np.log2(abs(whole)) - total) < _AGREEMENT,
            whole / factor,
            np.copysign(np.exp2(total - log), whole / factor),
        )
        for whole, total, factor, log in groups
    ]


def _scaled(x: Any, exponent: Any) -> Any:
    """`x * 2**exponent`, in steps that each fit a float."""
    exponent = np.minimum(np.maximum(exponent, -3000), 3000)
    third = np.trunc(exponent / 3)
    return x * np.exp2(third) * np.exp2(third) * np.exp2(exponent - 2 * third)


def running_product_vjp(
    g: Any, x: Any, running: Scan, from_the_end: Callable[[Any], Any], before: Callable[[Any], Any]
) -> Any:
    """`from_the_end` gives running sums, and `before` each element's predecessor or zero."""
    dtype, g, x = g.dtype, g.astype(FLOAT64), x.astype(FLOAT64)
    is_apart = (x == 0) | ~np.isfinite(x)
    # Powers of two are taken out of the factors, so that every running product is near one.
    exponents = np.rint(running("sum", np.log2(abs(np.where(is_apart, 1, x)))))
    steps = exponents - before(exponents)
    factors = _scaled(x, -steps)
    products, total = running("prod", factors), np.full_like(x, 0)
    bands = np.minimum(np.maximum(np.rint(exponents / _BAND), -1), 1)
    for band in (-1, 0, 1):
        terms = times(np.where(bands == band, g, 0), _scaled(products, exponents - band * _BAND))
        quotient = over(from_the_end(terms), np.where(is_apart, 1, factors))
        total = total + _scaled(quotient, band * _BAND - steps)
    count = running("sum", is_apart.astype(INT64))
    for nth in (1, 2):  # Later zeros matter only from the third derivative on.
        here = is_apart & (count == nth)
        others = _scaled(running("prod", np.where(here, 1, factors)), exponents)
        total = np.where(here, from_the_end(times(g, others)), total)
    return total.astype(dtype)
