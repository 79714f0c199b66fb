"""The derivatives of the elementwise functions, as NumPy code.

A row has an entry for each operand. That takes the cotangent `g`, the result `y` and the operands,
and gives the operand's share of `g`. Complex cotangents are conjugated on the way in and out of a
sweep, so a holomorphic function needs only its real row.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Share = Callable[..., Any]

_LN2, _LN10 = math.log(2), math.log(10)


def _same(g: Any, *_: Any) -> Any:
    return g


def _opposite(g: Any, *_: Any) -> Any:
    return -g


def _chosen(g: Any, y: Any, own: Any, other: Any) -> Any:
    """A tie is shared evenly."""
    return np.where(own == y, np.where(other == y, g * 0.5, g), 0)


def _nonzero(x: Any) -> Any:
    return np.where(x == 0, 1, x)


def _of_base(g: Any, y: Any, x: Any, p: Any) -> Any:
    return g * p * x ** np.where((p == 0) & (x == 0), 1, p - 1)


def power_by(exponent: float) -> Share:
    """The exponent stays a constant, so that small powers become products."""
    if exponent == 0:
        return lambda g, *_: np.full_like(g, 0)
    return lambda g, y, x, p: g * (p * x ** (exponent - 1))


def _over_squares(g: Any, a: Any, b: Any) -> Any:
    length = np.hypot(a, b)
    return g * (a / length) / length


_CHOICE = (_chosen, lambda g, y, a, b: _chosen(g, y, b, a))

DERIVATIVES: dict[str, tuple[Share | None, ...]] = {
    "add": (_same, _same),
    "subtract": (_same, _opposite),
    "multiply": (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    "divide": (lambda g, y, a, b: g / b, lambda g, y, a, b: -(g / b) * y),
    "remainder": (_same, lambda g, y, a, b: -g * np.floor_divide(a, b)),
    "fmod": (_same, lambda g, y, a, b: -g * np.rint((a - y) / b)),
    "power": (_of_base, lambda g, y, x, p: g * y * np.log(_nonzero(x))),
    "square": (lambda g, y, x: g * (x + x),),
    "reciprocal": (lambda g, y, x: -g * y * y,),
    **dict.fromkeys(("maximum", "minimum", "fmax", "fmin"), _CHOICE),
    "positive": (_same,),
    "conjugate": (lambda g, y, x: np.conjugate(g),),
    "negative": (_opposite,),
    **dict.fromkeys(("absolute", "fabs"), (lambda g, y, x: g * np.sign(x),)),
    "copysign": (lambda g, y, a, b: g * np.sign(a) * np.copysign(1, b), None),
    "heaviside": (None, lambda g, y, a, b: np.where(a == 0, g, 0)),
    "sqrt": (lambda g, y, x: g * (0.5 / y),),
    "cbrt": (lambda g, y, x: g / (3 * y * y),),
    "exp": (lambda g, y, x: g * y,),
    "exp2": (lambda g, y, x: g * y * _LN2,),
    "expm1": (lambda g, y, x: g * np.exp(x),),
    "log": (lambda g, y, x: g / x,),
    "log2": (lambda g, y, x: g / (x * _LN2),),
    "log10": (lambda g, y, x: g / (x * _LN10),),
    "log1p": (lambda g, y, x: g / (1 + x),),
    "sin": (lambda g, y, x: g * np.cos(x),),
    "cos": (lambda g, y, x: -g * np.sin(x),),
    "tan": (lambda g, y, x: g * (1 + y * y),),
    "sinh": (lambda g, y, x: g * np.cosh(x),),
    "cosh": (lambda g, y, x: g * np.sinh(x),),
    "tanh": (lambda g, y, x: g * ((1 - y) * (1 + y)),),
    "arcsin": (lambda g, y, x: g / np.sqrt((1 - x) * (1 + x)),),
    "arccos": (lambda g, y, x: -g / np.sqrt((1 - x) * (1 + x)),),
    "arctan": (lambda g, y, x: g / (1 + x * x),),
    "arctan2": (
        lambda g, y, a, b: _over_squares(g, b, a),
        lambda g, y, a, b: -_over_squares(g, a, b),
    ),
    "arcsinh": (lambda g, y, x: g / np.hypot(x, 1),),
    "arccosh": (lambda g, y, x: g / np.sqrt(x - 1) / np.sqrt(x + 1),),
    "arctanh": (lambda g, y, x: g / ((1 - x) * (1 + x)),),
    "hypot": (lambda g, y, a, b: g * (a / _nonzero(y)), lambda g, y, a, b: g * (b / _nonzero(y))),
    "nextafter": (_same, None),
    "logaddexp": (
        lambda g, y, a, b: g * np.exp(np.where(np.isinf(y) & (a == y), 0, a - y)),
        lambda g, y, a, b: g * np.exp(np.where(np.isinf(y) & (b == y), 0, b - y)),
    ),
    "logaddexp2": (
        lambda g, y, a, b: g * np.exp2(np.where(np.isinf(y) & (a == y), 0, a - y)),
        lambda g, y, a, b: g * np.exp2(np.where(np.isinf(y) & (b == y), 0, b - y)),
    ),
    "deg2rad": (lambda g, y, x: np.deg2rad(g),),
    "rad2deg": (lambda g, y, x: np.rad2deg(g),),
    **dict.fromkeys(("sign", "floor", "ceil", "trunc", "rint", "spacing"), (None,)),
    "floor_divide": (None, None),
}
"""None stands for an operand on which the function is flat, wherever it is continuous."""


def _of_complex_sign(g: Any, y: Any, z: Any) -> Any:
    turn = g * y
    return (turn - np.conjugate(turn)) * 0.5 / _nonzero(z)


NOT_HOLOMORPHIC: dict[str, tuple[Share | None, ...]] = {
    "absolute": (lambda g, y, z: g.astype(z.dtype) * np.conjugate(np.sign(z)),),
    "sign": (_of_complex_sign,),
}
"""The rows that differ for complex operands."""
