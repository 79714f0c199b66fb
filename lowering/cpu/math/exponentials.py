"""exp, and the functions that are built on it."""

import math
from fractions import Fraction

from .real import Partial, Real
from .series import LN2, economised

_REACH = 0.35
"""A little more than ln(2)/2."""


def _term(k: int) -> Fraction:
    return Fraction(1, math.factorial(k + 2))


def _curve(r: Real, addend: Real, ulps: float) -> Real:
    """`exp(r) - 1 - r + addend`."""
    tolerance = ulps * r.format.epsilon / 2 / _REACH**2
    return (r * r).fma(r.polynomial(economised(_term, -_REACH, _REACH, tolerance)), addend)


def _reduced(x: Real, ulps: float, low: Real | None = None) -> tuple[Real, Real]:
    """For `x + low = n*ln(2) + r`, the integer `n` in the low bits, and `expm1(r)`."""
    n, bits = x.nearest_multiple(float(1 / LN2))
    first, second = x.format.pieces(-LN2, 2)
    exact = n.fma(first, x)
    if low is None:
        r = n.fma(second, exact)
        return bits, _curve(r, r, ulps)
    rest = n.fma(second, low)
    return bits, exact + _curve(exact + rest, rest, ulps)


def _power_of_two(n: Real) -> Real:
    return ((n + (n.format.exponents - 1)) << n.format.mantissa).reinterpreted()


def _scaled(n: Real, expm1: Real) -> Real:
    """Scaling in two halves reaches subnormal and infinite results."""
    half = n >> 1
    first = _power_of_two(half)
    return expm1.fma(first, first) * _power_of_two(n - half)


def _within_range(x: Real, unit: float) -> tuple[Real, Real]:
    """Lanes that underflow, as masked scores do, get 0: subnormal products are slow."""
    format_ = x.format
    underflows = x < (format_.least_exponent - format_.mantissa - 1) * unit
    return x.at_most((format_.exponents + 1) * unit).replaced(underflows, 0), underflows


def exp(x: Real) -> Real:
    x, underflows = _within_range(x, float(LN2))
    return _scaled(*_reduced(x, 1)).replaced(underflows, 0)


def exp_of_sum(high: Real, low: Real) -> Real:
    """Close enough to be exact where the result is a float."""
    x, underflows = _within_range(high, float(LN2))
    return _scaled(*_reduced(x, 0.1, low.replaced(x.differs(high), 0))).replaced(underflows, 0)


def exp2(x: Real) -> Real:
    x, underflows = _within_range(x, 1)
    n, bits = x.nearest_multiple(1)
    r = (x - n) * float(LN2)
    return _scaled(bits, _curve(r, r, 1)).replaced(underflows, 0)


def _moderate_expm1(x: Real) -> Real:
    n, expm1 = _reduced(x, 0.1)
    scale = _power_of_two(n)
    return scale.fma(expm1, scale - 1)


def _nearly_overflows(x: Real) -> Real:
    return x > (x.format.exponents - 1) * float(LN2)


def expm1(x: Real) -> Partial:
    return Partial(_moderate_expm1(x.replaced(x < -40, -40)).with_sign_of(x), _nearly_overflows(x))


def tanh(x: Real) -> Real:
    magnitude = abs(x).at_most(20)
    t = _moderate_expm1(magnitude + magnitude)
    return (t / (t + 2)).with_sign_of(x)


def sinh(x: Real) -> Partial:
    t = _moderate_expm1(magnitude := abs(x))
    return Partial(((t + t / (t + 1)) * 0.5).with_sign_of(x), _nearly_overflows(magnitude))


def cosh(x: Real) -> Partial:
    e = _moderate_expm1(magnitude := abs(x)) + 1
    return Partial(e.fma(0.5, 0.5 / e), _nearly_overflows(magnitude))
