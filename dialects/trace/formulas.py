"""Elementwise functions of real numbers that are defined by simpler ones.

Each is NumPy code, which `trace-decompose` runs on stand-ins for the operands.
"""

import math
from typing import Any

import numpy as np


def _wraps(rest: Any, divisor: Any) -> Any:
    return (rest != 0) & ((divisor < 0) ^ (rest < 0))


def integer_remainder(a: Any, b: Any) -> Any:
    rest = np.fmod(a, b)
    return np.where(_wraps(rest, b), rest + b, rest)


def remainder(a: Any, b: Any) -> Any:
    rest = integer_remainder(a, b)
    return np.where(rest == 0, np.copysign(0, b), rest)


def floor_divide(a: Any, b: Any) -> Any:
    """Agrees with `remainder`, which `floor(a / b)` does not where the quotient rounds up."""
    rest = np.fmod(a, b)
    quotient = (a - rest) / b
    quotient = np.where(_wraps(rest, b), quotient - 1, quotient)
    whole = np.floor(quotient)
    whole = np.where(quotient - whole > 0.5, whole + 1, whole)
    return np.where(b == 0, a / b, np.where(quotient == 0, np.copysign(0, a / b), whole))


def integer_reciprocal(x: Any) -> Any:
    return (1 / x.astype(np.float64)).astype(x.dtype)


def lcm(a: Any, b: Any) -> Any:
    return abs(a) // np.gcd(a, b) * abs(b)


def sign(x: Any) -> Any:
    return np.where(x == 0, 0, np.where(x == x, np.copysign(1, x), x))


def integer_sign(x: Any) -> Any:
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


def heaviside(x: Any, at_zero: Any) -> Any:
    return np.where(x == 0, at_zero, np.where(x == x, (x > 0).astype(x.dtype), x))


def fmax(a: Any, b: Any) -> Any:
    return np.where((a >= b) | (b != b), a, b)


def fmin(a: Any, b: Any) -> Any:
    return np.where((a <= b) | (b != b), a, b)


def logaddexp(a: Any, b: Any) -> Any:
    return np.where(a == b, a + math.log(2), np.maximum(a, b) + np.log1p(np.exp(-abs(a - b))))


def logaddexp2(a: Any, b: Any) -> Any:
    excess = np.log1p(np.exp2(-abs(a - b))) * math.log2(math.e)
    return np.where(a == b, a + 1, np.maximum(a, b) + excess)


def spacing(x: Any) -> Any:
    return np.where(x < 0, np.nextafter(x, -np.inf), np.nextafter(x, np.inf)) - x
