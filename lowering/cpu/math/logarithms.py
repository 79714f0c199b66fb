"""log, and the functions that are built on it."""

import math
from fractions import Fraction

from .exponentials import exp, exp_of_sum
from .real import Partial, Real
from .series import LN2, LN10, economised

_REACH = 0.0295
"""Of s squared, for `s = f / (2 + f)`. Then `log(1 + f) = 2*s + 2*s**3/3 + 2*s**5/5 + ...`."""


def _from_cubic(k: int) -> Fraction:
    return Fraction(2, 2 * k + 3)


def _from_quintic(k: int) -> Fraction:
    return _from_cubic(k + 1)


def _split(x: Real) -> tuple[Real, Real]:
    """For a positive `x = 2**e * (1 + f)`, with `1 + f` within a factor of sqrt(2) of 1."""
    format_ = x.format
    is_subnormal, shifter = x < format_.tiny, math.ldexp(1.5, format_.mantissa)
    bits = x.replaced(is_subnormal, x * 2.0**format_.mantissa).reinterpreted()
    k = (bits - format_.pattern(math.sqrt(0.5))) >> format_.mantissa
    bias = x.like(shifter).replaced(is_subnormal, shifter + format_.mantissa)
    e = (k + format_.pattern(shifter)).reinterpreted() - bias
    return e, (bits - (k << format_.mantissa)).reinterpreted() - 1


def _log_near_one(f: Real) -> Real:
    s = f / (f + 2)
    z = s * s
    series = z.polynomial(economised(_from_cubic, 0, _REACH, f.format.epsilon / 2 / _REACH))
    return s.fma(z.fma(series, -f), f)


def _with_edges(x: Real, log: Real) -> Real:
    edge = x.replaced(x < 0, math.nan).replaced(x.equals(0), -math.inf)
    return edge.replaced((x > 0) & (x < math.inf), log)


def _log_plus(x: Real, addend: Real | None = None) -> Real:
    e, f = _split(x)
    high, low = x.format.pieces(LN2, 2)
    small = _log_near_one(f) if addend is None else _log_near_one(f) + addend
    return _with_edges(x, e.fma(high, e.fma(low, small)))


def log(x: Real) -> Real:
    return _log_plus(x)


def log2(x: Real) -> Real:
    e, f = _split(x)
    return _with_edges(x, _log_near_one(f).fma(float(1 / LN2), e))


def log1p(x: Real) -> Real:
    u = x + 1
    return _log_plus(u, (x - (u - 1)) / u).replaced(x.equals(0), x)


def _sum(larger: Real, smaller: Real) -> tuple[Real, Real]:
    total = larger + smaller
    return total, (larger - total) + smaller


def _product(left: Real, right: Real | float) -> tuple[Real, Real]:
    product = left * right
    return product, left.fma(right, -product)


def _long_log(x: Real) -> tuple[Real, Real]:
    """As a sum of two floats, which has about twelve more bits."""
    format_ = x.format
    e, f = _split(x)
    d, d_low = _sum(x.like(2), f)
    inverse = 1 / d
    s = f * inverse
    s_low = (-s).fma(d_low, (-s).fma(d, f)) * inverse
    z, z_low = _product(s, s)
    cube, cube_low = _product(z, s)
    cube_low = (z * 3).fma(s_low, z_low.fma(s, cube_low))
    tolerance = format_.epsilon / 2**13 / _REACH**2
    leading, leading_low = format_.pieces(_from_cubic(0), 2)
    rest = z.fma(z.polynomial(economised(_from_quintic, 0, _REACH, tolerance)), leading_low)
    factor, factor_low = _sum(x.like(leading), rest)
    tail, low = _product(cube, factor)
    low = s_low.fma(2, cube_low.fma(factor, cube.fma(factor_low, low)))
    ln2, ln2_low = format_.pieces(LN2, 2)
    high, whole_low = _product(e, ln2)
    high, first_low = _sum(high, s + s)
    high, second_low = _sum(high, tail)
    return _sum(high, e.fma(ln2_low, whole_low) + first_low + second_low + low)


def log10(x: Real) -> Real:
    """Exact at the powers of ten."""
    (high, low), (scale, scale_low) = _long_log(x), x.format.pieces(1 / LN10, 2)
    return _with_edges(x, high.fma(scale, high.fma(scale_low, low * scale)))


def _is_whole(x: Real) -> Real:
    return x.equals(x.apply("math.trunc"))


def power(x: Real, y: Real) -> Real:
    magnitude = abs(x)
    high, low = _long_log(magnitude)
    exponent, exponent_low = _product(y, _with_edges(magnitude, high))
    result = exp_of_sum(exponent, y.fma(low, exponent_low))
    result = result.replaced(y.equals(0) | magnitude.equals(1), 1)
    is_whole = _is_whole(y)
    result = result.replaced(is_whole & (_is_whole(y * 0.5) ^ 1), result.with_sign_of(x))
    return result.replaced((x < 0) & (x > -math.inf) & (is_whole ^ 1), math.nan)


def cbrt(x: Real) -> Partial:
    """One step of Newton's method with an exact residual makes whole cubes exact."""
    format_, magnitude = x.format, abs(x)
    guess = exp(log(magnitude) * (1 / 3))
    square, square_low = _product(guess, guess)
    residual = square_low.fma(guess, square.fma(guess, -magnitude))
    root = (guess - residual / (square * 3)).with_sign_of(x).replaced(x.equals(0), x)
    is_small = (magnitude < format_.tiny / format_.epsilon**2) & (magnitude > 0)
    return Partial(root, is_small | (magnitude > format_.huge / 2))


def _square_overflows(x: Real) -> Real:
    return x > math.sqrt(x.format.huge) / 2


def asinh(x: Real) -> Partial:
    a = abs(x)
    result = log1p(a + a * a / (a.fma(a, 1).sqrt() + 1))
    return Partial(result.with_sign_of(x), _square_overflows(a))


def acosh(x: Real) -> Partial:
    t = x - 1
    result = log1p(t + t.fma(t, t + t).sqrt())
    return Partial(result.replaced(x < 1, math.nan), _square_overflows(x))


def atanh(x: Real) -> Real:
    a = abs(x)
    return (log1p((a + a) / (1 - a)) * 0.5).with_sign_of(x).replaced(a > 1, math.nan)
