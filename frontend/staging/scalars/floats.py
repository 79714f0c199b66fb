"""The arithmetic of floats, and the checks that Python adds to it."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ....dialects.support.linear import Integer
from ..program import Value
from ..stage import Stage
from ..values import DYNAMIC, Staged, constant_of
from .casts import as_number, cast, integer_of, is_nonzero, is_within, limbs_of, require_within
from .integers import BY_ZERO, PREDICATES, span
from .limbs import Limbs, is_long, of_form, short

T = TypeVar("T")

FASTMATH = "arcp contract afn reassoc nsz"
ARITHMETIC = {"add": "addf", "sub": "subf", "mul": "mulf", "truediv": "divf"}
FLOAT_PREDICATES = {"lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge", "eq": "oeq", "ne": "une"}

NOT_FINITE = "a result that is not finite"
BEYOND_FLOATS = "an int that a float cannot hold exactly"

EXACT_INTEGERS = 2**53
"""A float holds every integer up to this one."""

MOST_ROUNDINGS = 4
"""A power is a plain product if that keeps it within so many units in the last place."""

MOST_WHOLE_POWER = 16
"""Beyond it, the products are more code than `pow` and hardly faster."""

MOST_LOOKED_BACK = 5
"""Levels of an expression that are searched for its sign. It covers `1 + x*x + y*y + z*z`."""


def compute(stage: Stage, name: str, left: Value, right: Value) -> Value:
    """`addf`, `subf`, `mulf` or `divf`."""
    if stage.fastmath:
        return stage.apply(f"arith.{name}", left, right, fastmath=FASTMATH)
    return stage.apply(f"arith.{name}", left, right)


def compare(stage: Stage, predicate: str, value: Value, bound: float) -> Value:
    return stage.compare(predicate, value, stage.constant(bound, value.type))


def magnitude(stage: Stage, x: Value) -> Value:
    if x.constant is not None:
        return stage.constant(abs(x.constant), x.type)
    return stage.apply("math.absf", x)


def is_finite(stage: Stage, x: Value) -> Value:
    if x.constant is not None:
        return stage.constant(math.isfinite(x.constant), "i1")
    if x.maker and x.maker.name == "arith.sitofp":
        return stage.constant(True, "i1")
    return compare(stage, "olt", magnitude(stage, x), math.inf)


def lower_bound(stage: Stage, x: Value, levels: int = MOST_LOOKED_BACK) -> float:
    """What it is at least, unless it is a NaN. Only a bound that is not negative is looked for."""
    if x.constant is not None:
        return x.constant if x.constant >= 0 else -math.inf
    if x.maker is None or not levels:
        return -math.inf
    name, operands = x.maker.name, x.maker.operands
    if name == "arith.sitofp" and operands[0].type == "i64":
        return min(least, 1) if (least := span(stage, stage.integer(operands[0]))[0]) >= 0 else -1
    if name in ("math.absf", "math.exp", "math.cosh", "simd.hypot", "arith.uitofp"):
        return 0
    if name == "arith.mulf" and operands[0] is operands[1]:
        return 0
    if name not in ("arith.addf", "arith.mulf", "math.sqrt", "arith.extf"):
        return -math.inf
    bounds = [lower_bound(stage, operand, levels - 1) for operand in operands]
    if min(bounds) < 0:
        return -math.inf
    if name == "arith.mulf":
        return math.prod(min(bound, 1) for bound in bounds) if x.type == "f64" else 0
    return min(max(bounds), 1)


def require_divisor(stage: Stage, divisor: Value) -> None:
    if lower_bound(stage, divisor) <= 0:
        stage.check(is_nonzero(stage, divisor), BY_ZERO)


def require_finite(stage: Stage, result: Value, *operands: Value) -> Value:
    """Python raises where finite operands give a result that is not finite."""
    is_usual = is_finite(stage, result)
    if is_guess := stage.may_guess(NOT_FINITE):
        stage.check(is_usual, NOT_FINITE, is_guess)
        return result
    for operand in operands:
        is_usual = stage.either(is_usual, stage.negation(is_finite(stage, operand)))
    stage.check(is_usual, "an overflow or a domain error")
    return result


def fmod(stage: Stage, dividend: Value, divisor: Value) -> Value:
    """C's, which takes a step for each bit of the quotient. That is left for huge quotients.

    A rounded quotient is right, or one too great. Either way a fused product leaves an exact rest.
    """
    size, period = magnitude(stage, dividend), magnitude(stage, divisor)
    times = stage.apply("math.trunc", stage.apply("arith.divf", size, period))
    rest = stage.apply("math.fma", stage.apply("arith.negf", times), period, size)
    is_over = compare(stage, "olt", rest, 0)
    rest = stage.select(is_over, stage.apply("arith.addf", rest, period), rest)
    is_small = compare(stage, "olt", times, 2.0**52 if rest.type == "f64" else 2.0**23)
    return stage.branch(
        stage.both(is_small, is_finite(stage, period)),
        lambda: [stage.apply("math.copysign", rest, dividend)],
        lambda: [stage.apply("simd.fmod", dividend, divisor)],
    )[0]


# Powers


def power(stage: Stage, base: Value, exponent: Value) -> Value:
    """C's `pow`, with no check."""
    known = exponent.constant
    if known == 0.5:
        root = stage.apply("math.sqrt", base)
        if lower_bound(stage, base) < 0:
            infinity = stage.constant(math.inf, base.type)
            root = stage.select(compare(stage, "oeq", base, -math.inf), infinity, root)
        return magnitude(stage, root)
    if known is None or not abs(known) <= MOST_WHOLE_POWER or known % 1:
        return stage.apply("math.powf", base, exponent)
    count, one = abs(int(known)), stage.constant(1, base.type)
    if count == 0:
        return one
    factor = base if known > 0 else compute(stage, "divf", one, base)
    roundings = count - 1 if known > 0 else 2 * count - 1
    if roundings <= MOST_ROUNDINGS or stage.fastmath:
        return by_squaring(partial(compute, stage, "mulf"), factor, count)
    error = None
    if known < 0:
        residue = stage.apply("math.fma", stage.apply("arith.negf", factor), base, one)
        error = compute(stage, "mulf", residue, factor)
    high, low = by_squaring(partial(_compensated_product, stage), (factor, error), count)
    assert low is not None
    # Where the power is a zero or an infinity, its error is meaningless.
    corrected = compute(stage, "addf", high, low)
    return stage.select(compare(stage, "one", corrected, 0), corrected, high)


def by_squaring(multiply: Callable[[T, T], T], factor: T, count: int) -> T:
    if count == 1:
        return factor
    if count % 2:
        return multiply(by_squaring(multiply, factor, count - 1), factor)
    root = by_squaring(multiply, factor, count // 2)
    return multiply(root, root)


_Compensated = tuple[Value, Value | None]
"""A rounded number, and what rounding has taken from it."""


def _compensated_product(stage: Stage, left: _Compensated, right: _Compensated) -> _Compensated:
    high = compute(stage, "mulf", left[0], right[0])
    low = stage.apply("math.fma", left[0], right[0], stage.apply("arith.negf", high))
    for rounded, error in ((left[0], right[1]), (right[0], left[1])):
        if error is not None:
            low = stage.apply("math.fma", rounded, error, low)
    return high, low


def checked_power(stage: Stage, base: Value, exponent: Value) -> Value:
    """An overflow, zero to a negative power and a complex result all fail the one check."""
    return require_finite(stage, power(stage, base, exponent), base, exponent)


# Ints among floats


def from_int(stage: Stage, form: Integer) -> Value:
    if isinstance(form, int):
        return stage.constant(form, "f64")
    return stage.apply("arith.sitofp", stage.value_of(form), type_="f64")


def _converts_exactly(stage: Stage, form: Integer) -> bool:
    if isinstance(form, int):
        return float(form) == form
    low, high = span(stage, form)
    if stage.may_guess(BEYOND_FLOATS) and low <= EXACT_INTEGERS and high >= -EXACT_INTEGERS:
        require_within(stage, form, -EXACT_INTEGERS, EXACT_INTEGERS, BEYOND_FLOATS, is_guess=True)
    return is_within(stage, form, -EXACT_INTEGERS, EXACT_INTEGERS)


def _conversion_error(stage: Stage, x: Limbs, rounded: Value) -> Value:
    """`x - float(x)`, of a constant or one limb. Each half of a limb converts exactly."""
    if x.low == x.high:
        return stage.constant(x.low - int(float(x.low)), "f64")
    name = "arith.sitofp" if x.low < 0 else "arith.uitofp"
    masks = map(stage.value_of, (-(2**32), 2**32 - 1))
    high, low = (
        stage.apply(name, stage.apply("arith.andi", x.values[0], mask), type_="f64")
        for mask in masks
    )
    return stage.apply("arith.addf", stage.apply("arith.subf", high, rounded), low)


def compare_with_int(stage: Stage, name: str, form: Integer, x: Value) -> Value:
    """`form < x` and so on. Python compares the values themselves, and rounds neither."""
    if x.constant is not None and abs(x.constant) < EXACT_INTEGERS:
        if name in ("eq", "ne") and x.constant % 1:
            return stage.constant(name == "ne", "i1")
        bound = math.ceil(x.constant) if name in ("lt", "ge") else math.floor(x.constant)
        return stage.compare(PREDICATES[name], stage.value_of(form), stage.value_of(bound))
    predicate, rounded = FLOAT_PREDICATES[name], from_int(stage, form)
    if _converts_exactly(stage, form):
        return stage.compare(predicate, rounded, x)
    by_error = compare(stage, predicate, _conversion_error(stage, of_form(stage, form), rounded), 0)
    is_tie = stage.compare("oeq", rounded, x)
    return stage.select(is_tie, by_error, stage.compare(predicate, rounded, x))


def _one_limb(stage: Stage, number: Staged) -> Limbs:
    x = limbs_of(stage, number)
    return x if x.is_word or x.low == x.high else of_form(stage, short(stage, x))


def divide_ints(stage: Stage, dividend: Staged, divisor: Staged) -> Value:
    """Python rounds the exact quotient once."""
    top, bottom = (cast(stage, number, float).value for number in (dividend, divisor))
    stage.check(is_nonzero(stage, bottom), BY_ZERO)
    quotient = compute(stage, "divf", top, bottom)
    if (known := constant_of(divisor)) is not DYNAMIC and abs(known).bit_count() == 1:
        return quotient
    forms = (integer_of(stage, as_number(number)) for number in (divisor, dividend))
    if not (is_long(dividend) or is_long(divisor)) and all(
        _converts_exactly(stage, x) for x in forms
    ):
        return quotient
    # One step of Newton's method, with what each conversion has lost. Python decides a near tie.
    negated = stage.apply("arith.negf", quotient)
    errors = [
        _conversion_error(stage, _one_limb(stage, x), y)
        for x, y in ((divisor, bottom), (dividend, top))
    ]
    rests = [stage.apply("math.fma", negated, *pair) for pair in ((bottom, top), errors)]
    step = stage.apply("arith.divf", stage.apply("arith.addf", *rests), bottom)
    margin = stage.apply("arith.mulf", quotient, stage.constant(2.0**-96, "f64"))
    low, high = (
        stage.apply("arith.addf", quotient, stage.apply(name, step, margin))
        for name in ("arith.subf", "arith.addf")
    )
    stage.check(stage.compare("oeq", low, high), "a quotient of large ints that is hard to round")
    return stage.apply("math.copysign", low, quotient)
