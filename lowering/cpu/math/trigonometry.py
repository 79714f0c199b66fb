"""The circular functions, their inverses, and hypot."""

import math
from fractions import Fraction

from .real import Partial, Real
from .series import PI, economised

_QUADRANT = 0.66
"""A little more than the square of pi/4, since the number of quarter turns is rounded twice."""
_TAN_OF_EIGHTH = math.sqrt(2) - 1


def _sine_term(k: int) -> Fraction:
    return Fraction((-1) ** (k + 1), math.factorial(2 * k + 3))


def _cosine_term(k: int) -> Fraction:
    return Fraction((-1) ** k, math.factorial(2 * k + 4))


def _arctangent_term(k: int) -> Fraction:
    return Fraction((-1) ** (k + 1), 2 * k + 3)


def _quarter_turns(x: Real) -> tuple[Real, Real, Real, Real]:
    """For `|x| = n*pi/2 + r`: `n` in the low bits, `sin(r)`, `cos(r)`, and whether `x` is huge."""
    format_ = x.format
    r = magnitude = abs(x)
    n, bits = magnitude.nearest_multiple(float(2 / PI))
    for piece in format_.pieces(-PI / 2, 3):
        r = n.fma(piece, r)
    z, tolerance = r * r, format_.epsilon / 3
    sine = (r * z).fma(z.polynomial(economised(_sine_term, 0, _QUADRANT, tolerance)), r)
    cosine = z.polynomial((1, -0.5, *economised(_cosine_term, 0, _QUADRANT, tolerance)))
    return bits, sine, cosine, magnitude > 2.0 ** (19 if format_.bits == 32 else 40)


def _is_odd(n: Real) -> Real:
    return (n & 1).compare("ne", 0)


def _negated(value: Real, by_top_bit: Real) -> Real:
    top = by_top_bit & (1 << (value.format.bits - 1))
    return (value.reinterpreted() ^ top).reinterpreted()


def sin(x: Real) -> Partial:
    n, sine, cosine, too_large = _quarter_turns(x)
    signs = (n << (x.format.bits - 2)) ^ x.reinterpreted()
    return Partial(_negated(sine.replaced(_is_odd(n), cosine), signs), too_large)


def cos(x: Real) -> Partial:
    n, sine, cosine, too_large = _quarter_turns(x)
    signs = (n + 1) << (x.format.bits - 2)
    return Partial(_negated(cosine.replaced(_is_odd(n), sine), signs), too_large)


def tan(x: Real) -> Partial:
    n, sine, cosine, too_large = _quarter_turns(x)
    is_odd, signs = _is_odd(n), (n << (x.format.bits - 1)) ^ x.reinterpreted()
    ratio = sine.replaced(is_odd, cosine) / cosine.replaced(is_odd, sine)
    return Partial(_negated(ratio, signs), too_large)


def _angle(y: Real, x: Real) -> tuple[Real, Real]:
    """atan2, and the larger magnitude, which must be neither huge nor nearly subnormal."""
    height, width = abs(y), abs(x)
    is_steep = height > width
    small, large = height.replaced(is_steep, width), width.replaced(is_steep, height)
    is_diagonal = small > large * _TAN_OF_EIGHTH
    below = large.replaced(is_diagonal, small + large).replaced(large.equals(0), 1)
    t = small.replaced(is_diagonal, small - large) / below
    z, reach = t * t, 1.001 * _TAN_OF_EIGHTH**2
    series = economised(_arctangent_term, 0, reach, x.format.epsilon / 4 / reach)
    eighth, eighth_low = x.format.pieces(PI / 4, 2)
    angle = t + (t * z).fma(z.polynomial(series), x.like(0).replaced(is_diagonal, eighth_low))
    angle = angle.replaced(is_diagonal, angle + eighth)
    angle = angle.replaced(is_steep, math.pi / 2 - angle)
    angle = angle.replaced(x.reinterpreted().compare("slt", 0), math.pi - angle)
    return angle.with_sign_of(y), large


def atan2(y: Real, x: Real) -> Partial:
    angle, large = _angle(y, x)
    return Partial(angle, (large > x.format.huge / 2) | (large < x.format.tiny) & (large > 0))


def atan(x: Real) -> Real:
    return _angle(abs(x).at_most(1 / x.format.epsilon**2), x.like(1))[0].with_sign_of(x)


def asin(x: Real) -> Real:
    return _angle(x, (-x).fma(x, 1).sqrt())[0]


def acos(x: Real) -> Real:
    return _angle((-x).fma(x, 1).sqrt(), x)[0]


def hypot(x: Real, y: Real) -> Partial:
    format_, square, size = x.format, x.fma(x, y * y), abs(x) + abs(y)
    is_small = (square < format_.tiny / format_.epsilon) & (size > 0)
    return Partial(square.sqrt(), is_small | square.compare("ugt", format_.huge))
