"""One element of a ufunc's loop. The table in `dialects/trace/functions.py` says how to compute it.

A row of that table is a scalar body, which `_Emitter` serves, or a formula in NumPy code, which
runs on `Term`s. `_SPECIAL` has the few that the table lacks or that can be done better here.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ....dialects.support.dtypes import DType
from ....dialects.trace.complex_formulas import MOST_WHOLE_POWER, Parts, whole_power
from ....dialects.trace.functions import FUNCTIONS, Formula
from ..builder import TRAPPING, Unstageable, bits_of
from ..program import Value
from ..stage import Stage
from ..values import (
    DYNAMIC,
    NUMPY_KINDS,
    Number,
    Staged,
    constant_of,
    dtype_of_kind,
    staged_constant,
)
from . import floats, limbs
from .casts import (
    as_number,
    cast,
    category,
    folded,
    integer_of,
    is_unsigned_word,
    kind_of,
    limbs_of,
    limits,
    truth,
    weakly,
)
from .integers import PREDICATES
from .limbs import is_long

Element = Callable[..., Number]
"""`element(stage, *numbers)`."""

COMPARISONS = {
    **{"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"},
    **{"equal": "eq", "not_equal": "ne"},
}
_ALIASES = {"radians": "deg2rad", "degrees": "rad2deg", "float_power": "power"}


class _Emitter:
    """The `Scalars` of the table of functions."""

    def __init__(self, stage: Stage) -> None:
        self.stage, self.compare, self.select = stage, stage.compare, stage.select

    def apply(self, name: str, *operands: Value) -> Value:
        if name in TRAPPING:
            operands = (operands[0], self._harmless_divisor(name, *operands))
        if name == "simd.fmod":
            return floats.fmod(self.stage, *operands)
        if (arithmetic := name.removeprefix("arith.")) in floats.ARITHMETIC.values():
            return floats.compute(self.stage, arithmetic, *operands)
        return self.stage.apply(name, *operands)

    def _harmless_divisor(self, name: str, dividend: Value, divisor: Value) -> Value:
        """1 where the division would end the process."""
        traps = self.compare("eq", divisor, self.constant_like(0, divisor))
        if name.endswith("si"):
            lowest = self.constant_like(1 << (self.width(dividend) - 1), dividend)
            flips = self.compare("eq", divisor, self.constant_like(-1, divisor))
            overflows = self.stage.both(flips, self.compare("eq", dividend, lowest))
            traps = self.stage.either(traps, overflows)
        return self.select(traps, self.constant_like(1, divisor), divisor)

    def constant_like(self, value: float, like: Value) -> Value:
        return self.stage.constant(value, like.type)

    def width(self, value: Value) -> int:
        return bits_of(value.type)

    def low_byte(self, value: Value) -> Value:
        return value if value.type == "i8" else self.stage.apply("arith.trunci", value, type_="i8")

    def check(self, condition: Value, message: str, exception: str) -> None:
        if not self.stage.known_truth(condition):
            raise Unstageable(f"an array operation that may raise {exception}")


class Term(NDArrayOperatorsMixin):
    """A real `Number` that acts as an array in a formula. No dtype is promoted."""

    def __init__(self, stage: Stage, number: Number) -> None:
        self.stage, self.number = stage, number

    @property
    def dtype(self) -> DType:
        return dtype_of_kind(self.number.kind)

    def astype(self, dtype: Any) -> Term:
        return Term(self.stage, cast(self.stage, self.number, np.dtype(dtype).type))

    def _numbers(self, operands: Sequence[Any]) -> list[Number]:
        kind = next((x for x in operands if isinstance(x, Term)), self).dtype.type
        return [
            x.number if isinstance(x, Term) else as_number(staged_constant(self.stage, kind(x)))
            for x in operands
        ]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> Term:  # pyright: ignore[reportIncompatibleMethodOverride]
        return Term(self.stage, _apply(self.stage, ufunc.__name__, *self._numbers(operands)))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Term:
        if function is np.full_like:
            return Term(self.stage, self._numbers(args)[1])
        assert function is np.where
        return Term(self.stage, choose(self.stage, args[0].number.value, *self._numbers(args[1:])))


def choose(stage: Stage, condition: Value, chosen: Number, other: Number) -> Number:
    pairs = zip(chosen.parts, other.parts, strict=True)
    return Number(chosen.kind, tuple([stage.select(condition, *pair) for pair in pairs]))


def _terms(stage: Stage, number: Number) -> Term | Parts:
    if len(number.parts) == 1:
        return Term(stage, number)
    kind = np.float32 if number.value.type == "f32" else np.float64
    return Parts(*(Term(stage, Number(kind, (part,))) for part in number.parts))


def by_formula(stage: Stage, formula: Callable[..., Any], *numbers: Number) -> Number:
    result = formula(*(_terms(stage, number) for number in numbers))
    if isinstance(result, Parts):
        return Number(numbers[0].kind, tuple([part.number.value for part in result]))
    return result.number


def _apply(stage: Stage, name: str, *numbers: Number) -> Number:
    """The function on operands that have the dtypes of one of its loops."""
    if name in _SPECIAL and (result := _SPECIAL[name](stage, *numbers)) is not None:
        return result
    function, dtype = FUNCTIONS[name], dtype_of_kind(numbers[0].kind)
    definition = function.definition(dtype)
    assert definition is not None
    if isinstance(definition, Formula):
        return by_formula(stage, definition.expand, *numbers)
    value = definition(_Emitter(stage), *(number.value for number in numbers))
    return Number(function.result_dtype(dtype).type, (value,))


def _power(stage: Stage, base: Number, exponent: Number) -> Number | None:
    known: Any = constant_of(exponent)
    if category(base) == "f":
        if known == 0.5:  # NumPy takes the root, which differs from `pow` at -0.0 and -inf.
            return _apply(stage, "sqrt", base)
        return Number(base.kind, (floats.power(stage, base.value, exponent.value),))
    if known is DYNAMIC or known.imag or not abs(known) <= MOST_WHOLE_POWER or known.real % 1:
        return None
    if category(base) == "c":
        return by_formula(stage, lambda z: whole_power(z, int(known.real)), base)
    if not 0 < known <= floats.MOST_WHOLE_POWER:
        return None
    return by_formula(stage, lambda x: floats.by_squaring(operator.mul, x, int(known)), base)


def _absolute(stage: Stage, x: Number) -> Number | None:
    if category(x) != "c":
        return None
    kind = np.float32 if x.value.type == "f32" else np.float64
    return Number(kind, (stage.apply("simd.hypot", *x.parts),))


def _logical(combine: Callable[..., Value]) -> Element:
    return lambda stage, *xs: Number(np.bool_, (combine(stage, *(truth(stage, x) for x in xs)),))


def _ldexp(stage: Stage, x: Number, exponent: Number) -> Number:
    low, high = limits(np.int32)
    count = stage.value_of(stage.maximum(stage.minimum(integer_of(stage, exponent), high), low))
    operands = x.value, stage.apply("arith.trunci", count, type_="i32")
    name = "ldexpf" if x.value.type == "f32" else "ldexp"
    value = stage.apply("loop.external", *operands, type_=x.value.type, function=name)
    return Number(x.kind, (value,))


def _clip(stage: Stage, x: Number, low: Number, high: Number) -> Number:
    return _apply(stage, "minimum", _apply(stage, "maximum", x, low), high)


_ADDED: dict[str, Callable[..., Number | None]] = {
    "logical_and": _logical(Stage.both),
    "logical_or": _logical(Stage.either),
    "logical_not": _logical(Stage.negation),
    "logical_xor": _logical(lambda stage, a, b: stage.apply("arith.xori", a, b)),
    "ldexp": _ldexp,
    "clip": _clip,
}
_SPECIAL = {**_ADDED, "power": _power, "absolute": _absolute}
"""Each gives None for operands that it leaves to the table."""


def compare_integers(stage: Stage, name: str, left: Staged, right: Staged) -> Value:
    """`lt` and so on, by value, of integers of any kinds."""
    if is_long(left) or is_long(right):
        return limbs.compare(stage, name, limbs_of(stage, left), limbs_of(stage, right))
    holds = getattr(operator, name)
    for known, other, order in ((right, left, 1), (left, right, -1)):
        if isinstance(other, Number) and (value := constant_of(known)) is not DYNAMIC:
            low, high = limits(other.kind)
            if not low <= int(value) <= high:
                return stage.constant(holds(*(low, int(value))[::order]), "i1")
            known = staged_constant(stage, other.kind(value))
            left, right = (other, known)[::order]
            break
    left, right = as_number(left), as_number(right)
    predicate, is_unsigned = PREDICATES[name], [is_unsigned_word(x) for x in (left, right)]
    if left.kind is right.kind:
        unsigned = predicate.replace("s", "u")
        return stage.compare(
            predicate if category(left) == "i" else unsigned, *_values(left, right)
        )
    values = [stage.value_of(integer_of(stage, x)) for x in (left, right)]
    if not any(is_unsigned):
        return stage.compare(predicate, *values)
    result = stage.compare(predicate.replace("s", "u"), *values)
    if all(is_unsigned):
        return result
    is_negative = stage.compare("slt", values[is_unsigned[0]], stage.value_of(0))
    return stage.select(is_negative, stage.constant(holds(*is_unsigned), "i1"), result)


def _values(*numbers: Number) -> list[Value]:
    return [number.value for number in numbers]


def element_function(ufunc: np.ufunc, in_dtypes: Sequence[DType], out_dtype: DType) -> Element:
    """One element of this loop, with no check. Its operands have the loop's dtypes."""
    name, kind = _ALIASES.get(ufunc.__name__, ufunc.__name__), out_dtype.type
    is_numpys = getattr(np._core.umath, ufunc.__name__, None) is ufunc  # pyright: ignore[reportAttributeAccessIssue]
    if not is_numpys or (name not in FUNCTIONS and name not in _ADDED):
        raise Unstageable(f"a call of the ufunc {ufunc.__name__}")
    for dtype in (*in_dtypes, out_dtype):
        is_defined = name in _ADDED or FUNCTIONS[name].definition(in_dtypes[0]) is not None
        if dtype.type not in NUMPY_KINDS or not is_defined:
            raise Unstageable(f"np.{ufunc.__name__} of {dtype}")
    if name in COMPARISONS and in_dtypes[0] != in_dtypes[1]:  # Of an int64 and a uint64.
        relation = COMPARISONS[name]
        return lambda stage, *xs: Number(kind, (compare_integers(stage, relation, *xs),))
    return lambda stage, *xs: Number(kind, _apply(stage, name, *xs).parts)


@cache
def loop_dtypes(ufunc: np.ufunc, *kinds: type) -> tuple[DType, ...]:
    """Those of the operands and the result. A Python number yields to a scalar of NumPy's."""
    operands = [kind if kind in (int, float, complex) else np.dtype(kind) for kind in kinds]
    if ufunc.nout != 1 or ufunc.signature or len(kinds) != ufunc.nin:
        raise Unstageable(f"this call of np.{ufunc.__name__}")
    try:
        return ufunc.resolve_dtypes((*operands, None))
    except TypeError:
        names = " and ".join(kind.__name__ for kind in kinds)
        raise Unstageable(f"np.{ufunc.__name__} of {names}") from None


def call_ufunc(stage: Stage, ufunc: np.ufunc, *numbers: Staged) -> Number:
    name, categories = ufunc.__name__, {category(number) for number in numbers}
    if name in COMPARISONS and len(numbers) == 2 and categories <= {"i", "u"}:
        known = folded(stage, ufunc, *numbers)
        is_true = truth(stage, known) if known else None
        return Number(np.bool_, (is_true or compare_integers(stage, COMPARISONS[name], *numbers),))
    *dtypes, out_dtype = loop_dtypes(ufunc, *map(kind_of, numbers))
    element = element_function(ufunc, dtypes, out_dtype)
    if (known := folded(stage, ufunc, *numbers)) is not None:
        return as_number(known)
    operands = [weakly(stage, number, dtype) for number, dtype in zip(numbers, dtypes)]
    if ufunc is np.power and out_dtype.kind == "i":
        exponent = operands[1].value
        is_natural = stage.compare("sge", exponent, stage.constant(0, exponent.type))
        stage.check(is_natural, "an integer to a negative power")
    return element(stage, *operands)
