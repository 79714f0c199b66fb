"""The operators on numbers. Which type a result has, and so whose rules apply, Python is asked."""

from __future__ import annotations

import math
import operator
from functools import cache, partial

import numpy as np

from ....dialects.support.linear import GREATEST, Integer
from ..builder import AlwaysLeaves, Unstageable
from ..program import Value
from ..stage import TOO_LARGE, Stage
from ..values import DYNAMIC, PYTHON_KINDS, Number, Staged, constant_of, dtype_of_kind, int_number
from . import complexes, floats, integers, limbs
from .casts import (
    as_number,
    cast,
    category,
    folded,
    from_integer,
    integer_of,
    is_unsigned_word,
    is_within,
    kind_of,
    limbs_of,
    limits,
    truth,
    weakly,
)
from .limbs import Limbs, is_long
from .ufuncs import COMPARISONS, call_ufunc, compare_integers

__all__ = ["binary", "index", "truth", "unary"]

UFUNCS: dict[str, np.ufunc] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power},
    **{"lshift": np.left_shift, "rshift": np.right_shift},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    **{"neg": np.negative, "pos": np.positive, "invert": np.invert, "abs": np.absolute},
    **{name: getattr(np, ufunc) for ufunc, name in COMPARISONS.items()},
}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}

NEGATIVE_BITS = "a negative int among bits"
NEGATIVE_POWER = "an int to a negative power"

MOST_FOLDED_BITS = 4096
"""Of a constant power or shift. A greater one may take long, on a path that never runs."""

LEAST_HASH_BITS = 31
"""A constant factor of more bits is taken to overflow, which saves compiling twice."""


@cache
def _result_kind(name: str, *kinds: type) -> type:
    if name == "invert" and kinds == (bool,):
        raise Unstageable("`~` of a bool, which Python warns of")
    try:
        return type(getattr(operator, f"__{name}__")(*(kind(1) for kind in kinds)))
    except TypeError:
        raise AlwaysLeaves("an operator that these numbers lack") from None


def index(stage: Stage, number: Staged) -> Integer:
    """`operator.index`."""
    if not isinstance(number, Number) or category(number) in "fc" or number.kind is np.bool_:
        raise Unstageable("something else where an integer of 64 bits is needed")
    form = integer_of(stage, number)
    if is_unsigned_word(number):
        stage.require(0, form, TOO_LARGE)
    return form


def unary(stage: Stage, name: str, operand: Staged) -> Staged:
    kind = _result_kind(name, kind_of(operand))
    if (known := folded(stage, getattr(operator, name), operand)) is not None:
        return known
    number = as_number(operand)
    if is_long(number) and name != "abs":
        minuend = int_number(stage, -1 if name == "invert" else 0)
        return number if name == "pos" else binary(stage, "sub", minuend, number)
    if kind is int:
        return int_number(stage, _unary_int(stage, name, integer_of(stage, number)))
    if number.kind is complex and name == "abs":
        return Number(float, (complexes.absolute(stage, number.parts),))
    if category(number) == "i" and number.value.type == "i64":
        if stage.facts.proves((form := integer_of(stage, number)) + GREATEST):
            return from_integer(stage, _unary_int(stage, name, form), kind)
    return Number(kind, call_ufunc(stage, UFUNCS[name], number).parts)


def _unary_int(stage: Stage, name: str, x: Integer) -> Integer:
    if name == "abs":
        return integers.absolute(stage, x)
    return stage.exact("sub", 0, x) if name == "neg" else -1 - x if name == "invert" else x


def binary(stage: Stage, name: str, left: Staged, right: Staged) -> Staged:
    kind = _result_kind(name, kind_of(left), kind_of(right))
    if name in ("pow", "lshift") and kind is int:
        _refuse_huge(name, constant_of(left), constant_of(right))
    if (known := folded(stage, getattr(operator, f"__{name}__"), left, right)) is not None:
        return known
    if kind not in PYTHON_KINDS:
        return _of_scalars(stage, name, left, right, kind)
    if name in _MIRRORED:
        return Number(bool, (_compare(stage, name, left, right),))
    if kind is bool:
        return Number(bool, call_ufunc(stage, UFUNCS[name], left, right).parts)
    if kind is complex:
        a, b = _complex_parts(stage, left), _complex_parts(stage, right)
        if name == "pow":
            return Number(complex, tuple(complexes.power(stage, a, b)))
        return Number(complex, tuple(complexes.arithmetic(stage, floats.ARITHMETIC[name], a, b)))
    if float in (kind_of(left), kind_of(right)):
        return _of_floats(stage, name, cast(stage, left, float), cast(stage, right, float))
    return _of_ints(stage, name, left, right)


def _refuse_huge(name: str, left: object, right: object) -> None:
    if isinstance(left, int) and isinstance(right, int):
        if right * (left.bit_length() - 1 if name == "pow" else 1) > MOST_FOLDED_BITS:
            raise Unstageable(TOO_LARGE)


def _complex_parts(stage: Stage, number: Staged) -> tuple[Value, ...]:
    return cast(stage, number, complex if category(number) == "c" else float).parts


def _compare(stage: Stage, name: str, left: Staged, right: Staged) -> Value:
    is_exact = [category(number) in "bi" for number in (left, right)]
    if all(is_exact):
        return compare_integers(stage, name, left, right)
    if is_exact[1]:
        return _compare(stage, _MIRRORED[name], right, left)
    parts = _complex_parts(stage, right)
    if "c" in (category(left), category(right)):
        if is_exact[0]:
            is_real = floats.compare(stage, "oeq", parts[1], 0)
            is_equal = stage.both(_compare(stage, "eq", left, Number(float, parts[:1])), is_real)
        else:
            is_equal = complexes.equal(stage, _complex_parts(stage, left), parts)
        return is_equal if name == "eq" else stage.negation(is_equal)
    if is_exact[0] and isinstance(left, Number):
        return floats.compare_with_int(stage, name, integer_of(stage, left), parts[0])
    rounded = cast(stage, left, float).value
    if is_exact[0] and rounded.constant != (huge := constant_of(left)):
        # No float equals it, so the float just below it draws the same line.
        if name in ("eq", "ne"):
            return stage.constant(name == "ne", "i1")
        if rounded.constant > huge:
            rounded = stage.constant(math.nextafter(rounded.constant, -math.inf), "f64")
        name = "lt" if name in ("lt", "le") else "ge"
    return stage.compare(floats.FLOAT_PREDICATES[name], rounded, parts[0])


def _of_floats(stage: Stage, name: str, left: Number, right: Number) -> Number:
    if name == "pow":
        return Number(float, (floats.checked_power(stage, left.value, right.value),))
    if name in ("truediv", "floordiv", "mod"):
        floats.require_divisor(stage, right.value)
    if name in floats.ARITHMETIC:
        value = floats.compute(stage, floats.ARITHMETIC[name], left.value, right.value)
        return Number(float, (value,))
    return Number(float, call_ufunc(stage, UFUNCS[name], left, right).parts)


# Python's ints


def _of_ints(stage: Stage, name: str, left: Staged, right: Staged) -> Staged:
    if name == "truediv":
        return Number(float, (floats.divide_ints(stage, left, right),))
    if name == "pow":
        return _int_power(stage, left, right)
    if is_long(left) or is_long(right) or _may_grow_long(stage, name, left, right):
        if (result := _of_longs(stage, name, left, right)) is not None:
            return limbs.to_number(stage, result)
    a, b = (_short(stage, number) for number in (left, right))
    return int_number(stage, integers.OPERATORS[name](stage, a, b))


def _short(stage: Stage, number: Staged) -> Integer:
    if not isinstance(number, Number):
        raise AlwaysLeaves(TOO_LARGE)
    return integer_of(stage, number)


def _may_grow_long(stage: Stage, name: str, left: Staged, right: Staged) -> bool:
    """It has been seen to, or it has a factor such as only a hash or a generator has."""
    if name not in ("add", "sub", "mul", "lshift"):
        return False
    a, b = _short(stage, left), _short(stage, right)
    if name == "lshift":
        is_likely = isinstance(b, int) and b >= LEAST_HASH_BITS
    else:
        factors = [x for x in (a, b) if isinstance(x, int) and name == "mul"]
        is_likely = any(x.bit_length() > LEAST_HASH_BITS for x in factors)
    if not is_likely and stage.may_guess(TOO_LARGE):
        return False
    if name == "lshift":
        return not (isinstance(b, int) and 0 <= b < 63 and stage.facts.fits(a * (1 << b)))
    return integers.unwrapped(stage, name, a, b) is None


def _of_longs(stage: Stage, name: str, left: Staged, right: Staged) -> Limbs | None:
    """None for what is modelled only within 64 bits."""
    if name in ("or", "xor") and stage.may_guess(NEGATIVE_BITS):  # Or the result needs a limb more.
        for number in (x for x in (left, right) if not is_long(x)):
            if not stage.facts.proves(-1 - (form := _short(stage, number))):
                stage.require(0, form, NEGATIVE_BITS, is_guess=True)
    a, b = limbs_of(stage, left), limbs_of(stage, right)
    if name in ("add", "sub"):
        return limbs.add(stage, a, b, subtracts=name == "sub")
    if name == "mul":
        return limbs.multiply(stage, a, b)
    if name in ("and", "or", "xor"):
        return limbs.bitwise(stage, name, a, b)
    if name in ("lshift", "rshift"):
        stage.require(0, count := _short(stage, right), integers.NEGATIVE_SHIFT)
        return (limbs.shift_left if name == "lshift" else limbs.shift_right)(stage, a, count)
    if b.low == b.high and integers.is_power_of_two(b.low):
        if name == "mod":
            return limbs.bitwise(stage, "and", a, limbs.of_form(stage, b.low - 1))
        return limbs.shift_right(stage, a, b.low.bit_length() - 1)
    if name == "floordiv" and not a.is_word:
        return None
    stage.require(1, divisor := _short(stage, right), integers.NOT_POSITIVE)
    if name == "mod":
        return limbs.of_form(stage, limbs.remainder(stage, a, divisor))
    quotient = stage.apply("arith.divui", a.values[0], stage.value_of(divisor))
    return Limbs([quotient], 0, a.high // max(b.low, 1))


def _int_power(stage: Stage, base: Staged, exponent: Staged) -> Staged:
    """It is a float if the exponent is negative."""
    count = _short(stage, exponent)
    if not stage.facts.proves(-count) and stage.may_guess(NEGATIVE_POWER):
        stage.require(0, count, NEGATIVE_POWER, is_guess=True)
    return stage.choose(
        stage.compare("slt", stage.value_of(count), stage.value_of(0)),
        lambda: _of_floats(stage, "pow", cast(stage, base, float), cast(stage, exponent, float)),
        lambda: _natural_power(stage, base, count),
    )


def _natural_power(stage: Stage, base: Staged, count: Integer) -> Staged:
    if isinstance(count, int) and count <= floats.MOST_WHOLE_POWER:
        if count <= 1:
            return unary(stage, "pos", base) if count else int_number(stage, 1)
        return floats.by_squaring(partial(binary, stage, "mul"), base, count)
    if (known := constant_of(base)) is not DYNAMIC and known > 1 and known.bit_count() == 1:
        shift = stage.exact("mul", count, known.bit_length() - 1)
        return binary(stage, "lshift", int_number(stage, 1), int_number(stage, shift))
    return int_number(stage, integers.power(stage, _short(stage, base), count))


# NumPy's scalars


def _of_scalars(stage: Stage, name: str, left: Staged, right: Staged, kind: type) -> Number:
    dtype = dtype_of_kind(kind)
    if dtype.kind in "iu":
        left, right = weakly(stage, left, dtype), weakly(stage, right, dtype)
        if (form := _as_form(stage, name, left, right)) is not None:
            return from_integer(stage, form, kind)
    if dtype.kind == "f" and name == "pow":  # Unlike the ufunc, it is always C's `pow`.
        base, exponent = (weakly(stage, number, dtype).value for number in (left, right))
        return Number(kind, (floats.power(stage, base, exponent),))
    result = Number(kind, call_ufunc(stage, UFUNCS[name], left, right).parts)
    if dtype.kind in "iu":
        _bound(stage, name, result, as_number(left), as_number(right))
    return result


def _as_form(stage: Stage, name: str, left: Number, right: Number) -> Integer | None:
    """The result by the rules of Python's ints, where they are the same and know more."""
    is_word = left.value.type == "i64"
    if name not in ("floordiv", "mod") and not (is_word and name in ("add", "sub", "mul")):
        return None
    a, b = integer_of(stage, left), integer_of(stage, right)
    if name in ("add", "sub", "mul"):
        return integers.unwrapped(stage, name, a, b)
    if is_unsigned_word(left) and not (stage.facts.proves(a) and stage.facts.proves(b)):
        return None
    if not integers.is_positive_divisor(stage, b):
        return None
    return (integers.floor_remainder if name == "mod" else integers.floor_quotient)(stage, a, b)


def _bound(stage: Stage, name: str, result: Number, left: Number, right: Number) -> None:
    """Note the range of a result that is likely to be an index, as in `table[crc & 0xFF]`."""
    if name not in ("and", "or", "xor", "rshift", "mod"):
        return
    form, a, b = (integer_of(stage, number) for number in (result, left, right))
    if name == "mod" and stage.facts.proves(b - 1):
        stage.facts.assume_within(form, 0, b - 1)
    elif name == "rshift" and isinstance(b, int) and 0 < b < 64:
        is_signed = not is_unsigned_word(left) or is_within(stage, a, 0, GREATEST)
        low, high = integers.span(stage, a) if is_signed else limits(left.kind)
        stage.facts.assume_within(form, low >> b, high >> b)
    elif name not in ("mod", "rshift"):
        integers.bound_bits(stage, name, form, a, b)
