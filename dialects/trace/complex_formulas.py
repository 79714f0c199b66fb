"""Elementwise functions of complex numbers, as NumPy code on their real and imaginary parts."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

MOST_WHOLE_POWER = 99
"""NumPy takes whole powers up to this one by squaring."""


class Parts(NamedTuple):
    real: Any
    imag: Any


def _choose(condition: Any, chosen: Parts, other: Parts) -> Parts:
    return Parts(*(np.where(condition, *pair) for pair in zip(chosen, other)))


def _each(function: Callable[..., Any]) -> Callable[..., Parts]:
    return lambda *operands: Parts(*map(function, *operands))


def _times_i(z: Parts) -> Parts:
    return Parts(-z.imag, z.real)


def _over_i(z: Parts) -> Parts:
    return Parts(z.imag, -z.real)


def _real(x: Any, like: Parts) -> Parts:
    return Parts(np.full_like(like.real, x), np.full_like(like.real, 0))


def _multiply(a: Parts, b: Parts) -> Parts:
    return Parts(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _divide(a: Parts, b: Parts) -> Parts:
    """Smith's method, which squares nothing and so does not overflow early."""
    flat = abs(b.real) >= abs(b.imag)
    major, minor = _choose(flat, b, Parts(b.imag, b.real))
    first, second = _choose(flat, a, Parts(a.imag, a.real))
    ratio = minor / major
    scale = 1 / (major + minor * ratio)
    imag = np.where(flat, second - first * ratio, first * ratio - second)
    quotient = Parts((first + second * ratio) * scale, imag * scale)
    by_zero = Parts(a.real / abs(major), a.imag / abs(major))
    return _choose((major == 0) & (minor == 0), by_zero, quotient)


def _magnitude(z: Parts) -> Any:
    """`hypot` is computed one element at a time. Scaling by a power of two keeps this exact."""
    x, y = abs(z.real), abs(z.imag)
    edge, shift = (2.0**500, 2.0**600) if x.dtype.itemsize == 8 else (2.0**50, 2.0**90)
    major, one = np.maximum(x, y), np.full_like(x, 1)
    scale = np.where(major > edge, 1 / shift, np.where(major < 1 / edge, shift, one))
    length = np.sqrt(np.square(x * scale) + np.square(y * scale)) / scale
    return np.where(np.isinf(x) | np.isinf(y), np.inf, length)


def _sign(z: Parts) -> Parts:
    size = _magnitude(z)
    on_axis = Parts(*(np.where(np.isinf(x), np.copysign(1, x), 0) for x in z))
    unit = _choose(size == 0, _real(0, z), Parts(z.real / size, z.imag / size))
    return _choose(np.isinf(z.real) ^ np.isinf(z.imag), on_axis, unit)


def _grown(x: Any, factor: Any, scale: float, moderate: Any) -> Any:
    """`moderate * factor`, where for large x that is `scale * exp(x)` and may overflow alone."""
    root = np.exp(x * 0.5)
    product = np.where(np.isinf(moderate), factor * scale * root * root, moderate * factor)
    return np.where(factor == 0, factor, product)


def _exp(z: Parts) -> Parts:
    size, angle = np.exp(z.real), z.imag
    result = Parts(*(_grown(z.real, f(angle), 1, size) for f in (np.cos, np.sin)))
    limit = Parts(size, np.where(size == 0, np.copysign(0, angle), np.nan))
    return _choose(np.isinf(z.real) & ~np.isfinite(angle), limit, result)


def _hyperbolic(z: Parts, with_cosh: Any, with_sinh: Any) -> tuple[Any, Any]:
    x = abs(z.real)
    odd = np.where(x == 0, np.copysign(0, with_sinh), _grown(x, with_sinh, 0.5, np.sinh(x)))
    return _grown(x, with_cosh, 0.5, np.cosh(x)), odd * np.copysign(1, z.real)


def _cosh(z: Parts) -> Parts:
    real, imag = _hyperbolic(z, np.cos(z.imag), np.sin(z.imag))
    return Parts(np.where(np.isinf(z.real) & np.isnan(real), np.inf, real), imag)


def _sinh(z: Parts) -> Parts:
    imag, real = _hyperbolic(z, np.sin(z.imag), np.cos(z.imag))
    return Parts(np.where(np.isinf(z.real) & np.isnan(real), np.inf, real), imag)


def _tanh(z: Parts) -> Parts:
    x, y = z
    sine, cosine, sinh = np.sin(y), np.cos(y), np.sinh(x)
    size = sinh * sinh + cosine * cosine
    near = Parts(np.where(x == 0, x, sinh * np.cosh(x) / size), sine * cosine / size)
    tail = np.where(np.isfinite(y), 4 * sine * cosine * np.exp(-2 * abs(x)), 0)
    far = (abs(x) > 20) & (np.isfinite(y) | np.isinf(x))
    real, imag = _choose(far, Parts(np.copysign(1, x), tail), near)
    return Parts(real, np.where(y == 0, y, imag))


def _sqrt(z: Parts) -> Parts:
    # Scaled, so that neither the magnitude overflows nor subnormal parts lose their digits.
    large = np.maximum(abs(z.real), abs(z.imag)) > 1
    scale = np.where(large, np.full_like(z.real, 2.0**-2), 2.0**64)
    x, y = abs(z.real) * scale, abs(z.imag) * scale
    major = np.sqrt((x + np.hypot(x, y)) * 0.5) / np.sqrt(scale)
    minor = np.where(major == 0, 0, abs(z.imag) / major * 0.5)
    real, imag = _choose(z.real < 0, Parts(minor, major), Parts(major, minor))
    imag = np.where(np.isinf(z.real) & (z.real > 0) & np.isnan(y), np.nan, imag)
    real, imag = _choose(np.isinf(z.imag), Parts(abs(z.imag), z.imag), Parts(real, imag))
    return Parts(real, np.copysign(imag, z.imag))


def _log(z: Parts) -> Parts:
    major, minor = np.maximum(abs(z.real), abs(z.imag)), np.minimum(abs(z.real), abs(z.imag))
    near_one = np.log1p((major - 1) * (major + 1) + minor * minor) * 0.5
    scale = np.where(major > 4, 0.5, np.where(major < 1e-9, 2.0**64, np.full_like(major, 1)))
    other = np.log(np.hypot(z.real * scale, z.imag * scale)) - np.log(scale)
    return Parts(np.where((major > 0.7) & (major < 2), near_one, other), np.arctan2(z.imag, z.real))


def _scaled(z: Parts, factor: float) -> Parts:
    return Parts(z.real * factor, z.imag * factor)


def _log1p(z: Parts) -> Parts:
    return Parts(np.log(np.hypot(z.real + 1, z.imag)), np.arctan2(z.imag, z.real + 1))


def _expm1(z: Parts) -> Parts:
    half = np.sin(z.imag * 0.5)
    real = np.expm1(z.real) * np.cos(z.imag) - 2 * half * half
    return Parts(real, np.exp(z.real) * np.sin(z.imag))


def _equal(a: Parts, b: Parts) -> Any:
    return (a.real == b.real) & (a.imag == b.imag)


def _ordered(last: Callable[[Any, Any], Any]) -> Callable[[Parts, Parts], Any]:
    """NumPy orders by the real part and then by the imaginary, unless either is NaN."""

    def compare(a: Parts, b: Parts) -> Any:
        known = (a.imag == a.imag) & (b.imag == b.imag)
        return np.where(a.real == b.real, last(a.imag, b.imag), (a.real < b.real) & known)

    return compare


_less, _less_equal = _ordered(np.less), _ordered(np.less_equal)


def _isnan(z: Parts) -> Any:
    return np.isnan(z.real) | np.isnan(z.imag)


def whole_power(z: Parts, exponent: int) -> Parts:
    """By squaring."""
    result: Parts | None = None
    square = z
    for bit in reversed(f"{abs(exponent):b}"):
        if bit == "1":
            result = square if result is None else _multiply(result, square)
        square = _multiply(square, square)
    if result is None:
        return _real(1, z)
    result = _divide(_real(1, z), result) if exponent < 0 else result
    at_zero = np.full_like(z.real, 0 if exponent > 0 else np.nan)
    return _choose(_equal(z, _real(0, z)), Parts(at_zero, at_zero), result)


def _any_whole_power(z: Parts, exponent: Any) -> Parts:
    """The products of `whole_power`, for an exponent that is known only when the program runs."""
    result, square, rest = z, z, abs(exponent)
    is_begun = rest < 0
    for _ in range(MOST_WHOLE_POWER.bit_length()):
        half = np.floor(rest * 0.5)
        is_odd = half + half != rest
        result = _choose(is_odd, _choose(is_begun, _multiply(result, square), square), result)
        square, rest, is_begun = _multiply(square, square), half, is_begun | is_odd
    return _choose(exponent < 0, _divide(_real(1, z), result), result)


def _power(z: Parts, exponent: Parts) -> Parts:
    real, imag = exponent
    at_zero = np.where(real > 0, np.full_like(z.real, 0), np.nan)
    is_whole = (imag == 0) & (real == np.floor(real)) & (abs(real) <= MOST_WHOLE_POWER)
    result = _choose(is_whole, _any_whole_power(z, real), _exp(_multiply(exponent, _log(z))))
    result = _choose(_equal(z, _real(0, z)), Parts(at_zero, at_zero), result)
    return _choose(_equal(exponent, _real(0, exponent)), _real(1, z), result)


def _zero_with(z: Parts, result: Parts) -> Parts:
    return _choose(_equal(z, _real(0, z)), _real(0, z), result)


FORMULAS: dict[str, Callable[..., Any]] = {
    "add": _each(np.add),
    "subtract": _each(np.subtract),
    "negative": _each(np.negative),
    "rint": _each(np.rint),
    "positive": lambda z: z,
    "conjugate": lambda z: Parts(z.real, -z.imag),
    "multiply": _multiply,
    "strong_multiply": lambda a, b: _zero_with(a, _multiply(a, b)),
    "strong_divide": lambda a, b: _zero_with(a, _divide(a, b)),
    "absorbing_multiply": lambda a, b: _zero_with(a, _zero_with(b, _multiply(a, b))),
    "square": lambda z: _multiply(z, z),
    "divide": _divide,
    "reciprocal": lambda z: _choose(
        _equal(z, _real(0, z)), Parts(z.real / z.real, z.real / z.real), _divide(_real(1, z), z)
    ),
    "power": _power,
    "absolute": _magnitude,
    "sign": _sign,
    "sqrt": _sqrt,
    "exp": _exp,
    "exp2": lambda z: _exp(_scaled(z, math.log(2))),
    "expm1": _expm1,
    "log": _log,
    "log2": lambda z: _scaled(_log(z), math.log2(math.e)),
    "log10": lambda z: _scaled(_log(z), math.log10(math.e)),
    "log1p": _log1p,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": lambda z: _over_i(_sinh(_times_i(z))),
    "cos": lambda z: _cosh(_times_i(z)),
    "tan": lambda z: _over_i(_tanh(_times_i(z))),
    "isnan": _isnan,
    "isinf": lambda z: np.isinf(z.real) | np.isinf(z.imag),
    "isfinite": lambda z: np.isfinite(z.real) & np.isfinite(z.imag),
    "equal": _equal,
    "not_equal": lambda a, b: ~_equal(a, b),
    "less": _less,
    "less_equal": _less_equal,
    "greater": lambda a, b: _less(b, a),
    "greater_equal": lambda a, b: _less_equal(b, a),
    "maximum": lambda a, b: _choose(_isnan(a) | _less_equal(b, a), a, b),
    "minimum": lambda a, b: _choose(_isnan(a) | _less_equal(a, b), a, b),
    "fmax": lambda a, b: _choose(_isnan(b) | _less_equal(b, a), a, b),
    "fmin": lambda a, b: _choose(_isnan(b) | _less_equal(a, b), a, b),
}
"""A result that is not `Parts` is real."""
