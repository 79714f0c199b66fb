"""Arithmetic on ints of several 64-bit limbs, for hashes and generators.

In `(h * p) & MASK` or `(a * x + c) % m` only an intermediate is long. An operation computes as many
limbs as the range of its result calls for, so it needs no check, and the limbs that nothing uses
are dead code: the first of those is one multiplication.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from typing import NamedTuple

from ....dialects.support.linear import GREATEST, LEAST, Integer
from ..builder import AlwaysLeaves, Values
from ..program import Value
from ..stage import TOO_LARGE, Stage
from ..values import LONG_KINDS, MOST_LIMBS, Constant, Long, Number, Staged

MASK = 2**64 - 1

MOST_BITS = 64 * MOST_LIMBS - 1
"""Of the size of a result. One more is its sign."""


class Limbs(NamedTuple):
    """An int between `low` and `high`. It is in two's complement if `low` is negative."""

    values: Values
    """From the least significant."""
    low: int
    high: int

    @property
    def bits(self) -> int:
        return max(self.high, ~self.low, 0).bit_length()

    @property
    def is_word(self) -> bool:
        """Whether it is one limb, and not negative."""
        return self.low >= 0 and self.high <= MASK


def limb_count(low: int, high: int) -> int:
    return max(-(-(max(high, ~low, 0).bit_length() + (low < 0)) // 64), 1)


def is_long(number: Staged) -> bool:
    """Whether it is a Python int that may not fit in 64 bits."""
    if isinstance(number, Number):
        return issubclass(number.kind, Long)
    return isinstance(number, Constant) and type(number.value) is int


def of_form(stage: Stage, form: Integer) -> Limbs:
    """A constant may have any size."""
    if isinstance(form, int):
        values = [stage.constant(form >> 64 * n, "i64") for n in range(limb_count(form, form))]
        return Limbs(values, form, form)
    low, high = max(stage.facts.lowest(form), LEAST), min(stage.facts.highest(form), GREATEST)
    return Limbs([stage.value_of(form)], low, high)


def of_long(stage: Stage, number: Staged) -> Limbs:
    if isinstance(number, Constant):
        return of_form(stage, number.value)
    assert isinstance(number, Number) and issubclass(number.kind, Long)
    _, low, high = of_form(stage, stage.integer(number.parts[-1]))
    if low < 0 and not number.kind.is_signed:
        low, high = 0, MASK
    shift = 64 * (len(number.parts) - 1)
    return Limbs(number.parts, low << shift, (high + 1 << shift) - 1)


def to_number(stage: Stage, x: Limbs) -> Number:
    """Of the narrowest kind that holds it. Its range is noted as that of its top limb."""
    values = extended(stage, x, limb_count(x.low, x.high))
    shift = 64 * (len(values) - 1)
    if x.high >> shift <= GREATEST:
        stage.bounded(values[-1], x.low >> shift, x.high >> shift)
    is_short = x.low >= LEAST and x.high <= GREATEST
    return Number(int if is_short else LONG_KINDS[len(values), x.low < 0], tuple(values))


def _apply(stage: Stage, name: str, a: Value, b: Value | int) -> Value:
    """Zero limbs are common, and leave no code."""
    b = stage.constant(b, "i64") if isinstance(b, int) else b
    if a.constant == 0 and name in ("addi", "ori", "xori"):
        return b
    if b.constant == 0:
        return b if name in ("muli", "andi") else a
    if (a.constant == 0 and name != "subi") or (name, b.constant) in (("andi", -1), ("muli", 1)):
        return a
    if name in _SHIFTS and a.constant is not None and b.constant is not None:
        return stage.constant(_SHIFTS[name](a.constant, b.constant), "i64")
    return stage.apply(f"arith.{name}", a, b)


_SHIFTS: dict[str, Callable[[int, int], int]] = {
    "shli": operator.lshift,
    "shrsi": operator.rshift,
    "shrui": lambda a, count: (a & MASK) >> count,
}


def extended(stage: Stage, x: Limbs, count: int) -> list[Value]:
    """So many of its lowest limbs."""
    if count <= len(x.values):
        return list(x.values[:count])
    sign = _apply(stage, "shrsi", x.values[-1], 63) if x.low < 0 else stage.value_of(0)
    return [*x.values, *[sign] * (count - len(x.values))]


def narrowed(stage: Stage, x: Limbs, low: int, high: int, what: str = TOO_LARGE) -> Limbs:
    """Check that it lies between these."""
    if x.high < low or x.low > high:
        raise AlwaysLeaves(what)
    if x.low < low:
        stage.check(compare(stage, "ge", x, of_form(stage, low)), what)
    if x.high > high:
        stage.check(compare(stage, "le", x, of_form(stage, high)), what)
    low, high = max(x.low, low), min(x.high, high)
    return Limbs(extended(stage, x, limb_count(low, high)), low, high)


def _within_bits(stage: Stage, x: Limbs, bits: int) -> Limbs:
    return narrowed(stage, x, -(1 << bits), (1 << bits) - 1)


def short(stage: Stage, x: Limbs) -> Integer:
    """Check that it fits in 64 bits."""
    return stage.integer(to_number(stage, _within_bits(stage, x, 63)).value)


def compare(stage: Stage, name: str, a: Limbs, b: Limbs) -> Value:
    """`lt` and so on. The highest limbs that differ decide."""
    low = min(a.low, b.low)
    count = limb_count(low, max(a.high, b.high))
    result = stage.constant(name in ("le", "ge", "eq"), "i1")
    for position, pair in enumerate(zip(extended(stage, a, count), extended(stage, b, count))):
        sign = "" if name in ("eq", "ne") else "s" if low < 0 and position == count - 1 else "u"
        decided = stage.compare(sign + name, *pair)
        result = stage.select(stage.compare("eq", *pair), result, decided) if position else decided
    return result


def _sum(stage: Stage, a: Values, b: Values, carry: int = 0) -> list[Value]:
    """Of equally many limbs. The last carry is dropped."""
    sums: list[Value] = []
    zero, one, incoming = map(stage.value_of, (0, 1, carry))
    for pair in zip(a, b):
        total, wraps = pair[0], stage.constant(False, "i1")
        for addend in (pair[1], incoming):
            may_wrap = total.constant != 0 and addend.constant != 0
            total = _apply(stage, "addi", total, addend)
            if may_wrap:
                wraps = stage.either(wraps, stage.compare("ult", total, addend))
        sums.append(total)
        incoming = stage.select(wraps, one, zero)
    return sums


def add(stage: Stage, a: Limbs, b: Limbs, subtracts: bool = False) -> Limbs:
    a, b = (_within_bits(stage, x, MOST_BITS - 1) for x in (a, b))
    low, high = (a.low - b.high, a.high - b.low) if subtracts else (a.low + b.low, a.high + b.high)
    first, second = (extended(stage, x, limb_count(low, high)) for x in (a, b))
    if subtracts:
        second = [_apply(stage, "xori", value, -1) for value in second]
    return Limbs(_sum(stage, first, second, int(subtracts)), low, high)


def _halves(stage: Stage, value: Value) -> tuple[Value, Value]:
    return _apply(stage, "andi", value, 2**32 - 1), _apply(stage, "shrui", value, 32)


def _high_product(stage: Stage, a: Value, b: Value) -> Value:
    """The upper 64 bits of the product of two unsigned limbs."""
    lowest, first, second, highest = (
        _apply(stage, "muli", x, y) for x in _halves(stage, a) for y in _halves(stage, b)
    )
    middle = _apply(stage, "addi", first, _halves(stage, lowest)[1])
    rest, carried = _halves(stage, middle)
    more = _halves(stage, _apply(stage, "addi", second, rest))[1]
    return _apply(stage, "addi", _apply(stage, "addi", highest, carried), more)


def multiply(stage: Stage, a: Limbs, b: Limbs) -> Limbs:
    a = _within_bits(stage, a, MOST_BITS - 1 - min(b.bits, MOST_BITS // 2))
    b = _within_bits(stage, b, MOST_BITS - 1 - a.bits)
    corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    count, zero = limb_count(min(corners), max(corners)), stage.value_of(0)
    total = [zero] * count
    for i, x in enumerate(extended(stage, a, count)):
        for j, y in enumerate(extended(stage, b, count - i)):
            term = [*[zero] * (i + j), _apply(stage, "muli", x, y)]
            if len(term) < count:
                term.append(_high_product(stage, x, y))
            total = _sum(stage, total, [*term, *[zero] * (count - len(term))])
    return Limbs(total, min(corners), max(corners))


def bitwise(stage: Stage, name: str, a: Limbs, b: Limbs) -> Limbs:
    """`and`, `or` or `xor`."""
    naturals = [x.high for x in (a, b) if x.low >= 0]
    if name == "and" and naturals and min(naturals).bit_length() <= MOST_BITS:
        low, high = 0, min(naturals)
    else:
        a, b = (_within_bits(stage, x, MOST_BITS) for x in (a, b))
        size = 1 << max(a.bits, b.bits)
        low, high = -size if len(naturals) < 2 else 0, size - 1
    pairs = zip(*(extended(stage, x, limb_count(low, high)) for x in (a, b)))
    return Limbs([_apply(stage, f"{name}i", *pair) for pair in pairs], low, high)


def shift_left(stage: Stage, x: Limbs, count: Integer) -> Limbs:
    """The count must be known not to be negative."""
    if isinstance(count, int):
        return multiply(stage, x, of_form(stage, 1 << min(count, MOST_BITS)))
    stage.require(count, 63, TOO_LARGE)
    scale = _apply(stage, "shli", stage.value_of(1), stage.value_of(count))
    return multiply(stage, x, Limbs([scale], 1, 1 << stage.facts.highest(count)))


def shift_right(stage: Stage, x: Limbs, count: Integer) -> Limbs:
    """The count must be known not to be negative."""
    if isinstance(count, int):
        skipped, count = divmod(least := min(count, 64 * len(x.values)), 64)
        low, high = x.low >> least, x.high >> least
    else:
        stage.require(count, 63, TOO_LARGE)
        skipped, low, high = 0, min(x.low, 0), max(x.high, 0)
    values = extended(stage, x, skipped + limb_count(low, high) + 1)[skipped:]
    results: list[Value] = []
    for value, above in itertools.pairwise(values):
        # In two steps, as a shift by 64 is not defined.
        doubled = _apply(stage, "shli", above, 1)
        entering = _apply(stage, "shli", doubled, stage.value_of(63 - count))
        staying = _apply(stage, "shrui", value, stage.value_of(count))
        results.append(_apply(stage, "ori", staying, entering))
    return Limbs(results, low, high)


def to_float(stage: Stage, x: Limbs) -> Value:
    """Of one that fits in a limb, with or without a sign."""
    if x.is_word:
        return stage.apply("arith.uitofp", x.values[0], type_="f64")
    return stage.apply("arith.sitofp", stage.value_of(short(stage, x)), type_="f64")


def remainder(stage: Stage, x: Limbs, divisor: Integer) -> Integer:
    """By a positive divisor of one limb.

    It is long division with digits of 32 bits. A float tells each digit of the quotient to within
    one, and what is left is so small that it is right although the products wrap around.
    """

    def real(value: Value) -> Value:
        return stage.apply("arith.sitofp", value, type_="f64")

    modulus, base = stage.value_of(divisor), stage.constant(2**32, "f64")
    inverse = stage.apply("arith.divf", stage.constant(1, "f64"), real(modulus))
    rest = stage.apply("arith.remsi" if x.low < 0 else "arith.remui", x.values[-1], modulus)
    for limb in reversed(x.values[:-1]):
        for digit in reversed(_halves(stage, limb)):
            size = stage.apply("math.fma", real(rest), base, real(digit))
            nearest = stage.apply("math.roundeven", stage.apply("arith.mulf", size, inverse))
            times = stage.apply("arith.fptosi", nearest, type_="i64")
            joined = _apply(stage, "addi", _apply(stage, "shli", rest, 32), digit)
            rest = _apply(stage, "subi", joined, _apply(stage, "muli", times, modulus))
    correction = _apply(stage, "andi", _apply(stage, "shrsi", rest, 63), modulus)
    return stage.bounded(_apply(stage, "addi", rest, correction), 0, divisor - 1)
