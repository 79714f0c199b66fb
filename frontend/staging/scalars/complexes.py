"""The arithmetic of Python's `complex`, step for step as CPython does it."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from ..builder import Unstageable
from ..program import Value
from ..stage import Stage
from .casts import is_nonzero
from .floats import NOT_FINITE, compare, compute, is_finite, magnitude, require_finite
from .integers import BY_ZERO

Parts = Sequence[Value]
"""A real and an imaginary part, or a real number alone."""

KEEPS_REALS = sys.version_info >= (3, 14)
"""Whether a real operand stays real, and a product or quotient recovers infinities from NaNs."""

MOST_WHOLE_POWER = 100
"""CPython takes whole powers up to this one by squaring."""


def _complete(stage: Stage, z: Parts) -> Parts:
    return z if len(z) == 2 else (z[0], stage.constant(0, "f64"))


def _recovered(stage: Stage, z: Parts) -> Parts:
    if KEEPS_REALS:
        stage.check(stage.either(*(stage.compare("ord", x, x) for x in z)), NOT_FINITE)
    return z


def _product(stage: Stage, a: Parts, b: Parts) -> Parts:
    ac, ad, bc, bd = (compute(stage, "mulf", x, y) for x in a for y in b)
    return compute(stage, "subf", ac, bd), compute(stage, "addf", ad, bc)


def _quotient(stage: Stage, a: Parts, b: Parts) -> Parts:
    """Smith's method."""
    is_flat = stage.compare("oge", magnitude(stage, b[0]), magnitude(stage, b[1]))
    major, minor = stage.select(is_flat, *b), stage.select(is_flat, *b[::-1])
    ratio = compute(stage, "divf", minor, major)
    size = compute(stage, "addf", major, compute(stage, "mulf", minor, ratio))
    scaled = [compute(stage, "mulf", part, ratio) for part in a]
    if len(a) == 1:
        flat = a[0], stage.apply("arith.negf", scaled[0])
        steep = scaled[0], stage.apply("arith.negf", a[0])
    else:
        flat = compute(stage, "addf", a[0], scaled[1]), compute(stage, "subf", a[1], scaled[0])
        steep = compute(stage, "addf", scaled[0], a[1]), compute(stage, "subf", scaled[1], a[0])
    return [compute(stage, "divf", stage.select(is_flat, *pair), size) for pair in zip(flat, steep)]


def _require_nonzero(stage: Stage, z: Parts, what: str) -> None:
    stage.check(stage.either(is_nonzero(stage, z[0]), is_nonzero(stage, z[-1])), what)


def arithmetic(stage: Stage, name: str, a: Parts, b: Parts) -> Parts:
    """`addf`, `subf`, `mulf` or `divf`."""
    if not KEEPS_REALS:
        a, b = _complete(stage, a), _complete(stage, b)
    if name == "divf":
        _require_nonzero(stage, b, BY_ZERO)
        if len(b) == 2:
            return _recovered(stage, _quotient(stage, a, b))
    if name in ("mulf", "divf"):
        if len(a) == len(b):
            return _recovered(stage, _product(stage, a, b))
        return [compute(stage, name, x, y) for x in a for y in b]
    if len(a) == len(b):
        return [compute(stage, name, x, y) for x, y in zip(a, b)]
    imag = a[1] if len(a) == 2 else b[1] if name == "addf" else stage.apply("arith.negf", b[1])
    return compute(stage, name, a[0], b[0]), imag


def equal(stage: Stage, a: Parts, b: Parts) -> Value:
    pairs = zip(_complete(stage, a), _complete(stage, b))
    return stage.both(*(stage.compare("oeq", x, y) for x, y in pairs))


def absolute(stage: Stage, z: Parts) -> Value:
    return require_finite(stage, stage.apply("simd.hypot", *z), *z)


def power(stage: Stage, base: Parts, exponent: Parts) -> Parts:
    base, (real, imag) = _complete(stage, base), _complete(stage, exponent)
    if imag.constant == 0 and real.constant is not None and _is_small_whole(real.constant):
        result = _whole_power(stage, base, int(real.constant))
    elif imag.constant or real.constant is not None:
        result = _polar_power(stage, base, real, imag, may_be_whole=imag.constant is None)
    elif real.maker and real.maker.name == "arith.sitofp":
        raise Unstageable("a complex number to the power of an int that changes")
    else:
        result = _polar_power(stage, base, real, imag, may_be_whole=True)
    require_finite_parts(stage, result)
    return result


def require_finite_parts(stage: Stage, z: Parts) -> None:
    stage.check(stage.both(*(is_finite(stage, part) for part in z)), NOT_FINITE)


def _is_small_whole(x: float) -> bool:
    return abs(x) <= MOST_WHOLE_POWER and x % 1 == 0


def _whole_power(stage: Stage, z: Parts, exponent: int) -> Parts:
    result = one = _complete(stage, [stage.constant(1, "f64")])
    for bit in reversed(f"{abs(exponent):b}"):
        if bit == "1":
            result = _product(stage, result, z)
        z = _product(stage, z, z)
    return result if exponent > 0 else _quotient(stage, one, result)


def _polar_power(stage: Stage, z: Parts, real: Value, imag: Value, may_be_whole: bool) -> Parts:
    _require_nonzero(stage, z, "a complex zero to a power")
    is_real = stage.negation(is_nonzero(stage, imag))
    if may_be_whole:
        has_fraction = stage.compare("one", real, stage.apply("math.floor", real))
        is_large = compare(stage, "ogt", magnitude(stage, real), MOST_WHOLE_POWER)
        is_polar = stage.either(stage.negation(is_real), stage.either(has_fraction, is_large))
        stage.check(is_polar, "a complex number to a whole power that changes")
    radius, angle = stage.apply("simd.hypot", *z), stage.apply("math.atan2", z[1], z[0])
    length, phase = stage.apply("math.powf", radius, real), compute(stage, "mulf", angle, real)
    if is_real.constant is not True:
        shrinking = stage.apply("math.exp", compute(stage, "mulf", angle, imag))
        turning = compute(stage, "mulf", imag, stage.apply("math.log", radius))
        length = compute(stage, "divf", length, shrinking)
        phase = stage.select(is_real, phase, compute(stage, "addf", phase, turning))
    return [compute(stage, "mulf", length, stage.apply(f"math.{f}", phase)) for f in ("cos", "sin")]
