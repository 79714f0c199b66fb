"""The built-in functions, methods and attributes of numbers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from ....dialects.support.linear import Integer
from ..builder import Unstageable, Values
from ..program import Value
from ..stage import Model, Stage
from ..values import (
    NONE,
    NUMPY_KINDS,
    Number,
    Staged,
    Tuple,
    constant_of,
    dtype_of_kind,
    int_number,
)
from . import integers
from .casts import (
    as_number,
    cast,
    category,
    folded,
    integer_of,
    is_unsigned_word,
    kind_of,
    limbs_of,
    truth,
    weakly,
)
from .floats import compare, is_finite, magnitude
from .limbs import is_long, to_number
from .math_functions import MATH_FUNCTIONS, UNBOUNDED, real, staged, to_int
from .operators import UFUNCS, binary, index, unary
from .ufuncs import call_ufunc

MOST_DECIMALS = 22
"""The last power of ten that a float holds exactly."""


def _folding(function: Callable[..., Any], model: Model) -> Model:
    """On constant numbers and strings, as in `float("inf")`, the function itself is called."""

    @wraps(model)
    def call(stage: Stage, /, *args: Staged, **kwargs: Staged) -> Staged:
        is_plain = all(isinstance(x, Number) or type(constant_of(x)) in (str, int) for x in args)
        drops_part = function is not complex and any(_is_numpy_complex(x) for x in args)
        known = folded(stage, function, *args) if is_plain and not (kwargs or drops_part) else None
        return model(stage, *args, **kwargs) if known is None else known

    return call


def _is_numpy_complex(value: Staged) -> bool:
    return isinstance(value, Number) and issubclass(value.kind, np.complexfloating)


# Conversions


def _int(stage: Stage, x: Staged, /) -> Staged:
    if category(x) in "fc":
        return to_int(stage, "trunc", x)
    number = as_number(x)
    return _index(stage, x) if category(x) != "b" else int_number(stage, integer_of(stage, number))


def _index(stage: Stage, x: Staged, /) -> Staged:
    if is_long(x) or is_unsigned_word(x):
        return x if is_long(x) else to_number(stage, limbs_of(stage, x))
    return int_number(stage, index(stage, x))


def _complex(stage: Stage, real_part: Staged, imag: Staged | None = None, /) -> Staged:
    if imag is None and category(real_part) == "c":
        return cast(stage, real_part, complex)
    parts = (real_part, staged(stage, 0.0) if imag is None else imag)
    return Number(complex, tuple([real(stage, part) for part in parts]))


def _scalar_type(kind: type) -> Model:
    def model(stage: Stage, x: Staged, /) -> Staged:
        if category(x) == "c" and dtype_of_kind(kind).kind not in "bc":
            raise Unstageable("a complex number in the place of a real one")
        return weakly(stage, x, np.dtype(kind))

    return model


def _item(stage: Stage, x: Number, /) -> Staged:
    if category(x) in "iu":
        return _index(stage, x)
    return cast(stage, x, {"b": bool, "f": float, "c": complex}[category(x)])


def _astype(stage: Stage, x: Number, dtype: Staged) -> Staged:
    try:
        target = np.dtype(stage.static(dtype))
    except TypeError:
        raise Unstageable("astype of what is not a dtype") from None
    if not target.isnative:
        raise Unstageable(f"a number of dtype {target}")
    return _scalar_type(target.type)(stage, x)


# Rounding


def _round(stage: Stage, number: Staged, ndigits: Staged = NONE) -> Staged:
    kind = kind_of(number)
    if category(number) == "c" or not hasattr(kind, "__round__"):
        raise Unstageable(f"round of a {kind.__name__}")
    if ndigits == NONE:
        return (
            to_int(stage, "roundeven", number) if category(number) == "f" else _int(stage, number)
        )
    if kind in NUMPY_KINDS:
        return _round_scalar(stage, as_number(number), ndigits)
    digits = stage.fixed(index(stage, ndigits))
    if not 0 <= digits <= MOST_DECIMALS:
        raise Unstageable(f"round to {digits} digits")
    if kind is not float:
        return _int(stage, number)
    return Number(float, (_nearest_decimal(stage, real(stage, number), digits),))


def _nearest_decimal(stage: Stage, x: Value, digits: int) -> Value:
    """Python rounds the exact value. Where scaling has made a tie, its error shows the way."""
    scale = stage.constant(10**digits, "f64")
    scaled = stage.apply("arith.mulf", x, scale)
    stage.check(compare(stage, "ult", magnitude(stage, scaled), 2**51), "round of a large number")
    error = stage.apply("math.fma", x, scale, stage.apply("arith.negf", scaled))
    whole = stage.apply("math.roundeven", scaled)
    is_tie = compare(stage, "oeq", magnitude(stage, stage.apply("arith.subf", scaled, whole)), 0.5)
    half = stage.apply("math.copysign", stage.constant(0.5, "f64"), error)
    is_false_tie = stage.both(is_tie, compare(stage, "one", error, 0))
    whole = stage.select(is_false_tie, stage.apply("arith.addf", scaled, half), whole)
    return stage.apply("math.copysign", stage.apply("arith.divf", whole, scale), x)


def _round_scalar(stage: Stage, x: Number, decimals: Any = 0) -> Staged:
    """NumPy scales, rounds and scales back."""
    digits = stage.fixed(index(stage, staged(stage, decimals)))
    if category(x) in "iu" and digits >= 0:
        return x
    if category(x) != "f" or abs(digits) > MOST_DECIMALS:
        raise Unstageable(f"round of a {x.kind.__name__} to {digits} digits")
    if digits == 0:
        return call_ufunc(stage, np.rint, x)
    there, back = (np.multiply, np.divide) if digits > 0 else (np.divide, np.multiply)
    scale = staged(stage, 10.0 ** abs(digits))
    whole = call_ufunc(stage, np.rint, call_ufunc(stage, there, x, scale))
    return call_ufunc(stage, back, whole, scale)


# Arithmetic


def _pow(stage: Stage, base: Staged, exp: Staged, mod: Staged = NONE) -> Staged:
    if mod == NONE:
        return binary(stage, "pow", base, exp)
    if any(kind_of(number) not in (int, bool) for number in (base, exp, mod)):
        raise Unstageable("pow with a modulus, of what are not ints")
    stage.require(0, exponent := index(stage, exp), "an inverse modulo a number")
    stage.require(1, modulus := index(stage, mod), integers.NOT_POSITIVE)
    mod = int_number(stage, modulus)

    def reduced(x: Staged) -> Value:
        return as_number(binary(stage, "mod", x, mod)).value

    def square_and_multiply(bit: Integer, carried: Values) -> Values:
        result, square = (int_number(stage, stage.bounded(x, 0, modulus - 1)) for x in carried)
        bits = stage.apply("arith.shrui", stage.value_of(exponent), stage.value_of(bit))
        times, squared = (reduced(binary(stage, "mul", x, square)) for x in (result, square))
        is_set = stage.apply("arith.trunci", bits, type_="i1")
        return stage.select(is_set, times, result.value), squared

    count = integers.bit_length(stage, stage.value_of(exponent))
    first = [reduced(int_number(stage, 1)), reduced(base)]
    result, _ = stage.loop(0, count, first, square_and_multiply)
    return int_number(stage, stage.bounded(result, 0, modulus - 1))


def _divmod(stage: Stage, a: Staged, b: Staged, /) -> Staged:
    return Tuple((binary(stage, "floordiv", a, b), binary(stage, "mod", a, b)))


def _operator(name: str) -> Model:
    if UFUNCS[name].nin == 1:
        return lambda stage, x, /: unary(stage, name, x)
    return lambda stage, a, b, /: binary(stage, name, a, b)


def _size_bits(stage: Stage, x: Number) -> Value:
    """`abs(x)`, read as unsigned."""
    if (bits := limbs_of(stage, x)).is_word:
        return bits.values[0]
    return call_ufunc(stage, np.absolute, cast(stage, x, np.int64)).value


def _bit_count(stage: Stage, x: Number, /) -> Staged:
    return int_number(stage, integers.count_bits(stage, _size_bits(stage, x)))


def _bit_length(stage: Stage, x: Number, /) -> Staged:
    return int_number(stage, integers.bit_length(stage, _size_bits(stage, x)))


def _is_integer(stage: Stage, x: Number, /) -> Staged:
    if category(x) != "f":
        return staged(stage, True)
    is_whole = stage.compare("oeq", x.value, stage.apply("math.floor", x.value))
    return Number(bool, (stage.both(is_whole, is_finite(stage, x.value)),))


def _part(position: int) -> Model:
    def model(stage: Stage, x: Number, /) -> Staged:
        if category(x) == "c":
            return Number(type(x.kind(0).real), (x.parts[position],))
        if position == 1:
            return staged(stage, kind_of(x)(0).imag)
        return _int(stage, x) if x.kind is bool else x

    return model


def _conjugate(stage: Stage, x: Number, /) -> Staged:
    if category(x) != "c":
        return _part(0)(stage, x)
    return Number(x.kind, (x.parts[0], stage.apply("arith.negf", x.parts[1])))


def _of_kinds_with(name: str, model: Model) -> Model:
    @wraps(model)
    def call(stage: Stage, x: Staged, /, *args: Staged, **kwargs: Staged) -> Staged:
        if not hasattr(kind_of(x), name):
            raise Unstageable(f"the attribute {name}, which a {kind_of(x).__name__} lacks")
        return model(stage, as_number(x), *args, **kwargs)

    return call


def _fixed_by_kind(name: str) -> Model:
    return lambda stage, x, /: staged(stage, getattr(kind_of(x)(0), name))


_PURE: dict[Any, Model] = {
    **{function: model for function, model in MATH_FUNCTIONS.items() if function not in UNBOUNDED},
    **{kind: _scalar_type(kind) for kind in NUMPY_KINDS},
    **{int: _int, complex: _complex, round: _round, operator.index: _index},
    float: lambda stage, x, /: Number(float, (real(stage, x),)),
    bool: lambda stage, x, /: Number(bool, (truth(stage, x),)),
}
FUNCTIONS: dict[Any, Model] = {
    **MATH_FUNCTIONS,
    **{function: _folding(function, model) for function, model in _PURE.items()},
    **{getattr(operator, f"__{name}__"): _operator(name) for name in UFUNCS},
    **{abs: _operator("abs"), pow: _pow, divmod: _divmod},
}

_METHODS: dict[str, Model] = {
    **{"conjugate": _conjugate, "conj": _conjugate, "item": _item, "tolist": _item},
    **{"astype": _astype, "round": _round_scalar, "is_integer": _is_integer},
    **{"bit_length": _bit_length, "bit_count": _bit_count},
    **dict.fromkeys(("copy", "min", "max"), lambda stage, x, /: x),
    **dict.fromkeys(("any", "all"), lambda stage, x, /: cast(stage, x, np.bool_)),
}
_ATTRIBUTES: dict[str, Model] = {
    **{"real": _part(0), "imag": _part(1), "numerator": _part(0)},
    **{
        name: _fixed_by_kind(name)
        for name in ("dtype", "shape", "ndim", "size", "itemsize", "nbytes", "denominator")
    },
    "T": lambda stage, x, /: x,
}
METHODS = {name: _of_kinds_with(name, model) for name, model in _METHODS.items()}
ATTRIBUTES = {name: _of_kinds_with(name, model) for name, model in _ATTRIBUTES.items()}
