"""The arithmetic of Python's ints within 64 bits, on linear forms.

Each result comes with what is known of its range, as that saves checks of indices and of overflow.
"""

from __future__ import annotations

import operator
from collections.abc import Callable

from ....dialects.support.linear import GREATEST, LEAST, Integer
from ..program import Value
from ..stage import TOO_LARGE, Stage
from .casts import is_within

BY_ZERO = "a division by zero"
NOT_POSITIVE = "a divisor that is not positive"
NEGATIVE_SHIFT = "a negative shift count"

PREDICATES = {"lt": "slt", "le": "sle", "gt": "sgt", "ge": "sge", "eq": "eq", "ne": "ne"}


def _apply(stage: Stage, name: str, *operands: Integer) -> Integer:
    return stage.integer(stage.apply(f"arith.{name}", *map(stage.value_of, operands)))


def _choose(
    stage: Stage, predicate: str, left: Integer, right: Integer, chosen: Integer, other: Integer
) -> Integer:
    condition = stage.compare(predicate, stage.value_of(left), stage.value_of(right))
    return stage.integer(stage.select(condition, stage.value_of(chosen), stage.value_of(other)))


def _within(stage: Stage, form: Integer, low: Integer, high: Integer) -> Integer:
    stage.facts.assume_within(form, low, high)
    return form


def span(stage: Stage, form: Integer) -> tuple[int, int]:
    return max(stage.facts.lowest(form), LEAST), min(stage.facts.highest(form), GREATEST)


def is_power_of_two(form: Integer) -> bool:
    return isinstance(form, int) and form > 0 and form & (form - 1) == 0


def absolute(stage: Stage, x: Integer) -> Integer:
    if stage.facts.proves(x):
        return x
    result = stage.maximum(x, stage.exact("sub", 0, x))
    stage.facts.assume(result)
    return result


# Division


def is_positive_divisor(stage: Stage, divisor: Integer) -> bool:
    """Nearly all are, and to check that costs no more than to check for zero."""
    if not stage.facts.proves(-divisor) and stage.may_guess(NOT_POSITIVE):
        stage.require(1, divisor, NOT_POSITIVE, is_guess=True)
    return stage.facts.proves(divisor - 1)


def floor_quotient(stage: Stage, dividend: Integer, divisor: Integer) -> Integer:
    """By a positive divisor."""
    if divisor == 1 or (isinstance(dividend, int) and isinstance(divisor, int)):
        return stage.quotient(dividend, divisor)
    low, high = span(stage, dividend)
    if isinstance(divisor, int) and is_power_of_two(divisor):
        result = _apply(stage, "shrsi", dividend, divisor.bit_length() - 1)
    elif low >= 0:
        return stage.quotient(dividend, divisor)
    else:  # For a negative dividend, `a // b` is `~(~a // b)`.
        sign = _apply(stage, "shrsi", dividend, 63)
        quotient = _apply(stage, "divui", _apply(stage, "xori", dividend, sign), divisor)
        result = _apply(stage, "xori", quotient, sign)
    if not isinstance(divisor, int):
        return _within(stage, result, low, max(high, 0))
    stage.facts.assume_within(dividend - result * divisor, 0, divisor - 1)
    return _within(stage, result, low // divisor, high // divisor)


def floor_remainder(stage: Stage, dividend: Integer, divisor: Integer) -> Integer:
    """By a positive divisor. A periodic index, as in `(i + 1) % n`, needs no division."""
    proves = stage.facts.proves
    is_natural, is_below = proves(dividend), proves(divisor - 1 - dividend)
    if is_natural and is_below:
        return dividend
    if is_power_of_two(divisor):
        result = _apply(stage, "andi", dividend, divisor - 1)
    elif is_within(stage, dividend, -divisor, divisor * 2 - 1):
        result = dividend
        if not is_below:
            lowered = _apply(stage, "subi", dividend, divisor)
            result = _choose(stage, "slt", dividend, divisor, result, lowered)
        if not is_natural:
            raised = _apply(stage, "addi", dividend, divisor)
            result = _choose(stage, "slt", dividend, 0, raised, result)
    elif is_natural:
        result = _apply(stage, "remui", dividend, divisor)
    else:
        rest = _apply(stage, "remsi", dividend, divisor)
        result = _choose(stage, "slt", rest, 0, _apply(stage, "addi", rest, divisor), rest)
    if is_natural:
        stage.facts.assume(dividend - result)
    return _within(stage, result, 0, divisor - 1)


def _divided(stage: Stage, dividend: Integer, divisor: Integer) -> tuple[Integer, Integer]:
    """`divmod`, by a divisor of either sign."""
    stage.check(stage.compare("ne", stage.value_of(divisor), stage.value_of(0)), BY_ZERO)
    stage.require(LEAST + 1, dividend, TOO_LARGE)
    quotient, rest = (_apply(stage, name, dividend, divisor) for name in ("divsi", "remsi"))
    differing = _apply(stage, "shrsi", _apply(stage, "xori", rest, divisor), 63)
    borrow = _choose(stage, "eq", rest, 0, 0, differing)
    correction = _apply(stage, "andi", borrow, divisor)
    return _apply(stage, "addi", quotient, borrow), _apply(stage, "addi", rest, correction)


def floor_divide(stage: Stage, dividend: Integer, divisor: Integer) -> Integer:
    if is_positive_divisor(stage, divisor):
        return floor_quotient(stage, dividend, divisor)
    return _divided(stage, dividend, divisor)[0]


def modulo(stage: Stage, dividend: Integer, divisor: Integer) -> Integer:
    if is_positive_divisor(stage, divisor):
        return floor_remainder(stage, dividend, divisor)
    return _divided(stage, dividend, divisor)[1]


# Bits


def bound_bits(stage: Stage, name: str, result: Integer, left: Integer, right: Integer) -> Integer:
    """Note the range of the `and`, `or` or `xor` of these."""
    naturals = [x for x in (left, right) if stage.facts.proves(x)]
    if name == "and" and naturals:
        for operand in naturals:
            stage.facts.assume_within(result, 0, operand)
        return result
    ends = [end for operand in (left, right) for end in span(stage, operand)]
    size = 1 << max(max(end, ~end).bit_length() for end in ends)
    if len(naturals) == 2:
        stage.facts.assume(result)
    if size <= GREATEST:
        stage.facts.assume_within(result, -size, size - 1)
    return result


def _bitwise(name: str) -> Callable[[Stage, Integer, Integer], Integer]:
    def compute(stage: Stage, left: Integer, right: Integer) -> Integer:
        return bound_bits(stage, name, _apply(stage, f"{name}i", left, right), left, right)

    return compute


def count_bits(stage: Stage, bits: Value) -> Integer:
    return stage.bounded(stage.apply("math.ctpop", bits), 0, 64)


def bit_length(stage: Stage, bits: Value) -> Integer:
    """Of an unsigned word."""
    for count in (1, 2, 4, 8, 16, 32):  # Set all the bits below the highest.
        bits = stage.apply(
            "arith.ori", bits, stage.apply("arith.shrui", bits, stage.value_of(count))
        )
    return count_bits(stage, bits)


def shift_left(stage: Stage, x: Integer, count: Integer) -> Integer:
    stage.require(0, count, NEGATIVE_SHIFT)
    stage.require(count, 62, TOO_LARGE, is_guess=True)
    if isinstance(count, int):
        return multiply(stage, x, 1 << count)
    low, high = span(stage, count)
    scale = _within(stage, _apply(stage, "shli", 1, count), 1 << low, 1 << high)
    return multiply(stage, x, scale)


def shift_right(stage: Stage, x: Integer, count: Integer) -> Integer:
    stage.require(0, count, NEGATIVE_SHIFT)
    if isinstance(count, int) and count < 63:
        return floor_quotient(stage, x, 1 << count)
    low, high = span(stage, x)
    result = _apply(stage, "shrsi", x, stage.minimum(count, 63))
    return _within(stage, result, min(low, 0), x if low >= 0 else max(high, 0))


def _trailing_zeros(stage: Stage, x: Integer) -> Integer:
    """0 for zero, so that it is always a count that one may shift by."""
    below = _apply(stage, "andi", _apply(stage, "subi", x, 1), _apply(stage, "xori", x, -1))
    return _apply(stage, "andi", count_bits(stage, stage.value_of(below)), 63)


def gcd(stage: Stage, a: Integer, b: Integer) -> Integer:
    """Of two that are not negative. Stein's method needs no division."""

    def odd_part(x: Integer) -> Value:
        return stage.value_of(_apply(stage, "shrui", x, _trailing_zeros(stage, x)))

    if a == 0:
        return b
    either = _apply(stage, "ori", a, b)
    starts = [odd_part(_choose(stage, "eq", x, 0, either, x)) for x in (a, b)]
    with stage.region("i64", "i64") as region:
        first, second = map(stage.integer, region.arguments)
        low, high = (_apply(stage, name, first, second) for name in ("minsi", "maxsi"))
        gap = _apply(stage, "subi", high, low)
        goes_on = stage.compare("ne", *region.arguments)
        region.results = [goes_on, stage.value_of(low), odd_part(gap)]
    odd = stage.emit("scf.while", starts, ["i64", "i64"], [region], is_removable=True)[0]
    result = _apply(stage, "shli", stage.integer(odd), _trailing_zeros(stage, either))
    least = int(stage.facts.proves(a - 1) or stage.facts.proves(b - 1))
    return _within(stage, result, least, max(span(stage, x)[1] for x in (a, b)))


# Powers


def power(stage: Stage, base: Integer, exponent: Integer) -> Integer:
    """The exponent must be known not to be negative."""
    if base == -1:
        return 1 - floor_remainder(stage, exponent, 2) * 2
    # From 64 on only 0, 1 and -1 have powers that fit, and of those only the parity matters.
    trips = stage.minimum(exponent, 64 + floor_remainder(stage, exponent, 2))
    (value,) = stage.loop(
        0,
        trips,
        [stage.value_of(1)],
        lambda _, carried: [stage.value_of(stage.exact("mul", stage.integer(carried[0]), base))],
    )
    result = stage.integer(value)
    if (least := stage.facts.lowest(base)) >= 0:
        stage.facts.assume(result - min(least, 1))
    return result


def multiply(stage: Stage, left: Integer, right: Integer) -> Integer:
    result = stage.exact("mul", left, right, is_guess=True)
    if left == right:
        stage.facts.assume(result)
    return result


def unwrapped(stage: Stage, name: str, left: Integer, right: Integer) -> Integer | None:
    """`add`, `sub` or `mul`, if the result is known to fit in 64 bits."""
    if name != "mul" or isinstance(left, int) or isinstance(right, int):
        form = getattr(operator, name)(left, right)
        return form if stage.facts.fits(form) else None
    first, second = (max(map(abs, span(stage, operand))) for operand in (left, right))
    return stage.product(left, right) if first * second <= GREATEST else None


OPERATORS: dict[str, Callable[[Stage, Integer, Integer], Integer]] = {
    "add": lambda stage, left, right: stage.exact("add", left, right, is_guess=True),
    "sub": lambda stage, left, right: stage.exact("sub", left, right, is_guess=True),
    "mul": multiply,
    "floordiv": floor_divide,
    "mod": modulo,
    "lshift": shift_left,
    "rshift": shift_right,
    **{name: _bitwise(name) for name in ("and", "or", "xor")},
}
"""Where a result may overflow, the check is a guess: `limbs.py` can do without."""
