"""The arithmetic of Python's `complex`, step for step as CPython does it."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from ....dialects.support.linear import Integer
from ..program import Value
from ..stage import Stage
from .casts import is_nonzero
from .floats import NOT_FINITE, compare, compute, is_finite, magnitude, require_finite
from .integers import BY_ZERO, bit_length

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
    is_real = stage.negation(is_nonzero(stage, imag))
    if real.constant is None:
        is_whole = stage.compare("oeq", real, stage.apply("math.floor", real))
        is_small = compare(stage, "ole", magnitude(stage, real), MOST_WHOLE_POWER)
    else:
        is_whole = stage.constant(real.constant % 1 == 0, "i1")
        is_small = stage.constant(abs(real.constant) <= MOST_WHOLE_POWER, "i1")
    result = stage.branch(
        stage.both(is_real, stage.both(is_whole, is_small)),
        lambda: _whole_power(stage, base, real),
        lambda: _polar_power(stage, base, real, imag),
    )
    require_finite_parts(stage, result)
    return result


def require_finite_parts(stage: Stage, z: Parts) -> None:
    stage.check(stage.both(*(is_finite(stage, part) for part in z)), NOT_FINITE)


def _whole_power(stage: Stage, z: Parts, exponent: Value) -> Parts:
    result = one = _complete(stage, [stage.constant(1, "f64")])
    if exponent.constant is not None:
        for bit in reversed(f"{abs(int(exponent.constant)):b}"):
            if bit == "1":
                result = _product(stage, result, z)
            z = _product(stage, z, z)
        return result if exponent.constant > 0 else _quotient(stage, one, result)
    count = stage.apply("arith.fptosi", magnitude(stage, exponent), type_="i64")

    def square_and_multiply(bit: Integer, carried: Parts) -> Parts:
        so_far, square = carried[:2], carried[2:]
        bits = stage.apply("arith.shrui", count, stage.value_of(bit))
        is_set = stage.apply("arith.trunci", bits, type_="i1")
        pairs = zip(_product(stage, so_far, square), so_far)
        return [*(stage.select(is_set, *pair) for pair in pairs), *_product(stage, square, square)]

    result = stage.loop(0, bit_length(stage, count), [*one, *z], square_and_multiply)[:2]
    is_positive = compare(stage, "ogt", exponent, 0)
    return stage.branch(is_positive, lambda: result, lambda: _quotient(stage, one, result))


def _polar_power(stage: Stage, z: Parts, real: Value, imag: Value) -> Parts:
    _require_nonzero(stage, z, "a complex zero to a power")
    radius, angle = stage.apply("simd.hypot", *z), stage.apply("math.atan2", z[1], z[0])
    length, phase = stage.apply("math.powf", radius, real), compute(stage, "mulf", angle, real)
    if imag.constant != 0:
        shrinking = stage.apply("math.exp", compute(stage, "mulf", angle, imag))
        turning = compute(stage, "mulf", imag, stage.apply("math.log", radius))
        length = compute(stage, "divf", length, shrinking)
        phase = stage.select(is_nonzero(stage, imag), compute(stage, "addf", phase, turning), phase)
    return [compute(stage, "mulf", length, stage.apply(f"math.{f}", phase)) for f in ("cos", "sin")]
