"""The derivatives of the elementwise functions, as NumPy code.

A row has an entry for each operand. That takes the cotangent `g`, the result `y` and the operands,
and gives the operand's cotangent. Complex cotangents are conjugated on the way in and out of a
sweep, so a holomorphic function needs only its real row.

`g` meets a slope only in `times`, `over` or `absorbed`. So a zero stays zero, and a value that
the result does not use adds nothing, even where its slope is infinite or not a number.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Rule = Callable[..., Any]

_LN2, _LN10 = math.log(2), math.log(10)


def times(g: Any, slope: Any) -> Any:
    """Zero where `g` is."""
    return g.apply("strong_multiply", slope)


def over(g: Any, divisor: Any) -> Any:
    """Zero where `g` is."""
    return g.apply("strong_divide", divisor)


def absorbed(g: Any, slope: Any) -> Any:
    """Zero where either is. For a slope whose zeros are exact, and not the result of underflow."""
    return g.apply("absorbing_multiply", slope)


def _same(g: Any, *_: Any) -> Any:
    return g


def _opposite(g: Any, *_: Any) -> Any:
    return -g


def _chosen(g: Any, y: Any, operand: Any, other: Any) -> Any:
    """A tie is shared evenly. A NaN that is the result counts as chosen."""
    is_it, is_other = ((x == y) | (x != x) & (y != y) for x in (operand, other))
    return np.where(is_it, np.where(is_other, g * 0.5, g), 0)


def _nonzero(x: Any) -> Any:
    return np.where(x == 0, 1, x)


def power_vjp(g: Any, x: Any, factor: Any, exponent: Any) -> Any:
    """`g * factor * x**exponent`."""
    return absorbed(g, absorbed(x**exponent, factor))


def _of_exponent(g: Any, y: Any, x: Any, p: Any) -> Any:
    return times(g, times(y, np.log(np.where((x == 0) & (y == 1), 1, x))))


def _cosine(a: Any, b: Any) -> Any:
    """`a / hypot(a, b)`, also where the length is zero or overflows."""
    is_far = np.isinf(a) | np.isinf(b)
    a, b = (np.where(np.isinf(x), np.sign(x), np.where(is_far, 0, x)) for x in (a, b))
    scale = np.where(np.maximum(abs(a), abs(b)) > 4, 0.25, np.full_like(a, 1))
    return a * scale / _nonzero(np.hypot(a * scale, b * scale))


def _over_squares(g: Any, a: Any, b: Any) -> Any:
    return over(absorbed(g, _cosine(a, b)), np.hypot(a, b))


def _of_arctan(g: Any, y: Any, x: Any) -> Any:
    length = np.hypot(x, 1)
    return over(over(g, length), length)


def _of_tanh(g: Any, y: Any, x: Any) -> Any:
    """`1 - y * y` would be zero once `y` has rounded to one. `abs` would spoil higher orders."""
    small = np.exp(np.where(x < 0, x, -x) * 2)
    return times(g, small * 4 / np.square(1 + small))


def _logistic(exp: np.ufunc) -> tuple[Rule, Rule]:
    """From the operands' difference, as the result has lost its digits where they are large."""

    def rule(g: Any, y: Any, a: Any, b: Any) -> Any:
        is_infinite_tie = np.isinf(a) & (a == b)
        lead = np.where(is_infinite_tie, 0, a) - np.where(is_infinite_tie, 0, b)
        small = exp(np.where(lead < 0, lead, -lead))
        return times(g, np.where(lead < 0, small, 1) / (1 + small))

    return rule, lambda g, y, a, b: rule(g, y, b, a)


_CHOICE = (_chosen, lambda g, y, a, b: _chosen(g, y, b, a))
_PRODUCT = (lambda g, y, a, b: absorbed(g, b), lambda g, y, a, b: absorbed(g, a))

CHOICES = ("maximum", "minimum", "fmax", "fmin")
"""The functions that give one of their operands."""

FLATTENING = ("log", "log2", "log10", "log1p", "sqrt")
"""They grow without bound while their slope falls to zero, which an overflow must not pass for."""

DERIVATIVES: dict[str, tuple[Rule | None, ...]] = {
    "add": (_same, _same),
    "subtract": (_same, _opposite),
    "multiply": _PRODUCT,
    "divide": (lambda g, y, a, b: over(g, b), lambda g, y, a, b: -times(over(g, b), y)),
    "remainder": (_same, lambda g, y, a, b: -times(g, np.floor_divide(a, b))),
    "fmod": (_same, lambda g, y, a, b: -times(g, np.rint((a - y) / b))),
    "power": (lambda g, y, x, p: power_vjp(g, x, p, p - 1), _of_exponent),
    "square": (lambda g, y, x: absorbed(g, x) * 2,),
    "reciprocal": (lambda g, y, x: -times(times(g, y), y),),
    **dict.fromkeys(CHOICES, _CHOICE),
    "positive": (_same,),
    "conjugate": (lambda g, y, x: np.conjugate(g),),
    "negative": (_opposite,),
    **dict.fromkeys(("absolute", "fabs"), (lambda g, y, x: absorbed(g, np.sign(x)),)),
    "copysign": (lambda g, y, a, b: absorbed(g, np.sign(a) * np.copysign(1, b)), None),
    "heaviside": (None, lambda g, y, a, b: np.where(a == 0, g, 0)),
    "sqrt": (lambda g, y, x: over(g, y + y),),
    "cbrt": (lambda g, y, x: over(g, 3 * y * y),),
    "exp": (lambda g, y, x: times(g, y),),
    "exp2": (lambda g, y, x: times(g, y * _LN2),),
    "expm1": (lambda g, y, x: times(g, np.exp(x)),),
    "log": (lambda g, y, x: over(g, x),),
    "log2": (lambda g, y, x: over(g, x * _LN2),),
    "log10": (lambda g, y, x: over(g * (1 / _LN10), x),),
    "log1p": (lambda g, y, x: over(g, 1 + x),),
    "sin": (lambda g, y, x: times(g, np.cos(x)),),
    "cos": (lambda g, y, x: -absorbed(g, np.sin(x)),),
    "tan": (lambda g, y, x: times(g, 1 + y * y),),
    "sinh": (lambda g, y, x: times(g, np.cosh(x)),),
    "cosh": (lambda g, y, x: absorbed(g, np.sinh(x)),),
    "tanh": (_of_tanh,),
    "arcsin": (lambda g, y, x: over(g, np.sqrt((1 - x) * (1 + x))),),
    "arccos": (lambda g, y, x: -over(g, np.sqrt((1 - x) * (1 + x))),),
    "arctan": (_of_arctan,),
    "arctan2": (
        lambda g, y, a, b: _over_squares(g, b, a),
        lambda g, y, a, b: -_over_squares(g, a, b),
    ),
    "arcsinh": (lambda g, y, x: over(g, np.hypot(x, 1)),),
    "arccosh": (lambda g, y, x: over(over(g, np.sqrt(x - 1)), np.sqrt(x + 1)),),
    "arctanh": (lambda g, y, x: over(g, (1 - x) * (1 + x)),),
    "hypot": (
        lambda g, y, a, b: absorbed(g, _cosine(a, b)),
        lambda g, y, a, b: absorbed(g, _cosine(b, a)),
    ),
    "nextafter": (_same, None),
    "logaddexp": _logistic(np.exp),
    "logaddexp2": _logistic(np.exp2),
    "deg2rad": (lambda g, y, x: np.deg2rad(g),),
    "rad2deg": (lambda g, y, x: np.rad2deg(g),),
    **dict.fromkeys(("sign", "floor", "ceil", "trunc", "rint", "spacing"), (None,)),
    "floor_divide": (None, None),
}
"""None stands for an operand on which the function is flat, wherever it is continuous."""

OF_STRONG_ZEROS: dict[str, tuple[Rule | None, ...]] = {
    "strong_multiply": (lambda g, y, a, b: times(g, b), lambda g, y, a, b: absorbed(g, a)),
    "strong_divide": (lambda g, y, a, b: over(g, b), lambda g, y, a, b: -absorbed(over(g, b), y)),
    "absorbing_multiply": _PRODUCT,
}
"""The rows for gradients of gradients."""


def _of_complex_sign(g: Any, y: Any, z: Any) -> Any:
    turn = times(g, y)
    return over((turn - np.conjugate(turn)) * 0.5, _nonzero(z))


OF_COMPLEX: dict[str, tuple[Rule | None, ...]] = {
    "absolute": (lambda g, y, z: absorbed(g.astype(z.dtype), np.conjugate(np.sign(z))),),
    "sign": (_of_complex_sign,),
}
"""The rows that differ for complex operands."""
