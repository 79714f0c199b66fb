"""Conversions between the kinds of numbers, with the checks that each way of converting makes."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ....dialects.support.dtypes import DType
from ....dialects.support.linear import GREATEST, LEAST, Integer
from ..builder import AlwaysLeaves, Unstageable, bits_of
from ..program import Type, Value
from ..stage import Stage
from ..values import (
    DYNAMIC,
    NUMPY_KINDS,
    PYTHON_KINDS,
    Number,
    Staged,
    constant_of,
    dtype_of_kind,
    part_types,
    python_kind,
    staged_constant,
)
from . import limbs
from .limbs import is_long

OUT_OF_RANGE = "a number that does not fit its dtype"


def kind_of(number: Staged) -> type:
    """The type that a number has in Python."""
    if isinstance(number, Number):
        return python_kind(number.kind)
    if is_long(number):
        return int
    raise Unstageable("arithmetic on what is not a number")


def category(number: Staged) -> str:
    """`b`, `i`, `u`, `f` or `c`, as `dtype.kind`."""
    return dtype_of_kind(kind_of(number)).kind


def folded(stage: Stage, function: Callable[..., Any], *operands: Staged) -> Staged | None:
    """What Python itself gives, if all the operands are constants."""
    values = [constant_of(operand) for operand in operands]
    if any(value is DYNAMIC for value in values):
        return None
    try:
        with np.errstate(all="ignore"):
            return staged_constant(stage, function(*values))
    except (ArithmeticError, TypeError, ValueError) as error:
        raise AlwaysLeaves(f"a {type(error).__name__}") from None


def as_number(value: Staged) -> Number:
    if not isinstance(value, Number):
        raise Unstageable("a number of a type or size that is not modelled")
    return value


def limits(kind: type) -> tuple[int, int]:
    """The least and the greatest value of a kind of integer."""
    dtype = dtype_of_kind(kind)
    count = 2 if dtype.kind == "b" else 1 << 8 * dtype.itemsize
    return (-count // 2, count // 2 - 1) if dtype.kind == "i" else (0, count - 1)


def is_unsigned_word(number: Staged) -> bool:
    """Whether it is a uint64, whose value an `Integer` may be unable to hold."""
    return isinstance(number, Number) and category(number) == "u" and number.value.type == "i64"


def integer_of(stage: Stage, number: Number) -> Integer:
    """The value of a boolean or an integer. That of a uint64 is read as signed.

    A long int is checked to fit.
    """
    if is_long(number):
        return limbs.short(stage, limbs.of_long(stage, number))
    value = number.value
    if value.type == "i64":
        return stage.integer(value)
    if value.constant is not None:
        return int(constant_of(number))
    low, high = limits(number.kind)
    if (maker := value.maker) and maker.name == "arith.trunci" and maker.operands[0].type == "i64":
        source = stage.integer(maker.operands[0])
        if is_within(stage, source, low, high):
            return source
    wide = stage.apply("arith.extsi" if low < 0 else "arith.extui", value, type_="i64")
    return stage.bounded(wide, low, high)


def limbs_of(stage: Stage, number: Staged) -> limbs.Limbs:
    """The value of any integer."""
    if is_long(number):
        return limbs.of_long(stage, number)
    x = limbs.of_form(stage, integer_of(stage, as_number(number)))
    return limbs.Limbs(x.values, 0, limbs.MASK) if is_unsigned_word(number) and x.low < 0 else x


def from_integer(stage: Stage, form: Integer, kind: type) -> Number:
    """An integer of this kind, wrapped around if it does not fit."""
    value, (type_,) = stage.value_of(form), part_types(kind)
    narrow = value if type_ == "i64" else stage.apply("arith.trunci", value, type_=type_)
    return Number(kind, (narrow,))


def is_within(stage: Stage, form: Integer, low: Integer, high: Integer) -> bool:
    return stage.facts.proves(form - low) and stage.facts.proves(high - form)


def require_within(
    stage: Stage, form: Integer, low: int, high: int, what: str, is_guess: bool = False
) -> None:
    if low > LEAST:
        stage.require(low, form, what, is_guess)
    if high < GREATEST:
        stage.require(form, high, what, is_guess)


def truth(stage: Stage, number: Staged) -> Value:
    if (known := constant_of(number)) is not DYNAMIC:
        return stage.constant(bool(known), "i1")
    return reduce(stage.either, [is_nonzero(stage, part) for part in as_number(number).parts])


def is_nonzero(stage: Stage, value: Value) -> Value:
    if value.constant is not None:
        return stage.constant(value.constant != 0, "i1")
    if value.type == "i1":
        return value
    if value.maker and value.maker.name in ("arith.sitofp", "arith.uitofp", "arith.extui"):
        return is_nonzero(stage, value.maker.operands[0])  # More can be proved of an integer.
    predicate = "une" if value.type[0] == "f" else "ne"
    return stage.compare(predicate, value, stage.constant(0, value.type))


def cast(stage: Stage, number: Staged, kind: type) -> Number:
    """As `astype` does, with no check, unless it is a long int."""
    if isinstance(number, Number) and number.kind is kind:
        return number
    if kind not in NUMPY_KINDS and kind not in PYTHON_KINDS:
        raise Unstageable(f"a number of type {kind.__name__}")
    if not isinstance(number, Number) or is_long(number):
        return _converted_long(stage, number, kind)
    types, target = part_types(kind), dtype_of_kind(kind)
    if target.kind == "b":
        return Number(kind, (truth(stage, number),))
    parts = [_converted(stage, number, part, target, types[0]) for part in number.parts]
    if len(parts) < len(types):
        parts.append(stage.constant(0, types[0]))
    return Number(kind, tuple(parts[: len(types)]))


def _converted_long(stage: Stage, number: Staged, kind: type) -> Number:
    """As `kind(number)` does."""
    if kind_of(number) is int and (known := folded(stage, kind, number)) is not None:
        return as_number(known)
    x, target = limbs.of_long(stage, number), dtype_of_kind(kind).kind
    if target == "b":
        return Number(kind, (truth(stage, number),))
    if target in "iu":
        word = limbs.narrowed(stage, x, *limits(kind), OUT_OF_RANGE).values[0]
        return cast(stage, Number(np.int64, (word,)), kind)
    return cast(stage, Number(float, (limbs.to_float(stage, x),)), kind)


def _converted(stage: Stage, number: Number, value: Value, target: DType, type_: Type) -> Value:
    source = category(number)
    if value.type == type_:
        return value
    if value.constant is not None:
        known = value.constant if source in "fc" else constant_of(number)
        with np.errstate(all="ignore"):
            converted = np.array(known, "d" if source in "fc" else number.kind).astype(target)
        return stage.constant(converted.item().real, type_)
    widens = bits_of(type_) > bits_of(value.type)
    if source in "fc":
        if type_[0] == "i":
            return _truncated(stage, value, target, type_)
        name = "extf" if widens else "truncf"
    elif type_[0] == "f":
        name = "sitofp" if source == "i" else "uitofp"
    elif type_ == "i64":
        return stage.value_of(integer_of(stage, number))
    else:
        name = "trunci" if not widens else "extsi" if source == "i" else "extui"
    return stage.apply(f"arith.{name}", value, type_=type_)


def _truncated(stage: Stage, value: Value, target: DType, type_: Type) -> Value:
    """Like NumPy, it goes through a wider signed integer, so that negative values wrap around."""
    if target.kind == "i" and target.itemsize >= 4:
        return stage.apply("arith.fptosi", value, type_=type_)
    if target.itemsize < 8:
        wide = stage.apply("arith.fptosi", value, type_="i32" if target.itemsize < 4 else "i64")
        return stage.apply("arith.trunci", wide, type_=type_)
    is_negative = stage.compare("olt", value, stage.constant(0, value.type))
    signed, unsigned = (stage.apply(f"arith.fpto{x}i", value, type_=type_) for x in "su")
    return stage.select(is_negative, signed, unsigned)


def checked_integer(stage: Stage, number: Number, kind: type) -> Number:
    """`int(number)` as an integer of this kind, if it fits."""
    low, high = limits(kind)
    if is_unsigned_word(number):
        if high < 2**64 - 1:
            require_within(stage, integer_of(stage, number), 0, high, OUT_OF_RANGE)
        return cast(stage, number, kind)
    if category(number) != "f":
        require_within(stage, integer_of(stage, number), low, high, OUT_OF_RANGE)
        return cast(stage, number, kind)
    value = cast(stage, number, float).value
    if value.constant is not None:
        if not (math.isfinite(value.constant) and low <= int(value.constant) <= high):
            raise AlwaysLeaves(OUT_OF_RANGE)
        return as_number(staged_constant(stage, kind(int(value.constant))))
    if low == LEAST:
        value = stage.apply("math.absf", value)
    else:
        stage.check(stage.compare("ogt", value, stage.constant(low - 1, "f64")), OUT_OF_RANGE)
    stage.check(stage.compare("olt", value, stage.constant(high + 1, "f64")), OUT_OF_RANGE)
    return cast(stage, number, kind)


def weakly(stage: Stage, number: Staged, dtype: DType) -> Number:
    """A Python number as the operand of a ufunc's loop. A scalar of NumPy's is only cast."""
    kind = kind_of(number)
    if is_long(number) or kind not in PYTHON_KINDS or dtype.kind == "b":
        return cast(stage, number, dtype.type)
    if dtype.kind in "iu":
        return checked_integer(stage, as_number(number), dtype.type)
    return cast(stage, cast(stage, number, float) if kind is int else number, dtype.type)


def for_storing(stage: Stage, number: Staged, dtype: DType) -> Number:
    """As `array[i] = number` does. It checks NumPy's own scalars only if the dtype is signed."""
    if category(number) == "c" and dtype.kind not in "bc":
        raise Unstageable("a complex number in the place of a real one")
    if dtype.kind == "i" and not is_long(number):
        return checked_integer(stage, as_number(number), dtype.type)
    return weakly(stage, number, dtype)
