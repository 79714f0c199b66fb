"""Near-minimax polynomials, derived from Taylor series in exact enough arithmetic."""

from collections.abc import Callable
from decimal import Context, Decimal, localcontext
from fractions import Fraction
from functools import cache

_EXACT = Context(prec=70)
_TERMS = 28
"""Of each Taylor series: those that are left out lie far below a float64's precision."""

PI = Fraction("3.141592653589793238462643383279502884197169399375105820974944592307816406")
LN2, LN10 = (Fraction(_EXACT.ln(number)) for number in (2, 10))


@cache
def economised(
    term: Callable[[int], Fraction], low: float, high: float, tolerance: float
) -> tuple[float, ...]:
    """The shortest polynomial that Chebyshev economisation finds within `tolerance` of a series.

    `term(k)` is the series' coefficient of the k-th power. The constant comes first.
    """
    with localcontext(_EXACT):
        series = [Decimal(c.numerator) / c.denominator for c in map(term, range(_TERMS))]
        middle, quarter = Decimal(high + low) / 2, Decimal(high - low) / 4
        # Chebyshev's polynomials on the interval, scaled to lead with 1. The first is an exception.
        monic = [[Decimal(2)], [-middle, Decimal(1)]]
        while len(monic) < _TERMS:
            columns = zip([0, *monic[-1]], [*monic[-1], 0], [*monic[-2], 0, 0])
            monic.append([up - middle * same - quarter**2 * older for up, same, older in columns])
        error = Decimal(0)
        while (error := error + 2 * abs(series[-1]) * quarter ** (len(series) - 1)) < tolerance:
            series = [old - series[-1] * c for old, c in zip(series[:-1], monic[len(series) - 1])]
        return tuple(map(float, series))
