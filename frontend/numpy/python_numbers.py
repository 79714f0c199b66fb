"""Python's `int`, `float` and `bool` where they change from one trip of a rolled loop to the next.

They are 64-bit scalars of the trace. Where Python would raise, or an integer would outgrow that,
a requirement fails, and the loop is left to Python.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...dialects.support.dtypes import BOOL, FLOAT64, INT64
from ...runtime.cpython.headers import set_class
from ..execution.steps import Unsupported
from ..recording.traced import Traced, class_of, is_traced
from .active import current
from .dispatch import dispatch
from .integers import Facts, facts_of, require
from .members import COMPARISONS
from .symbols import SCALARS
from .tracer import TracedScalar
from .ufuncs import primitive
from .values import Value, cast, copied

DTYPES = {bool: BOOL, int: INT64, float: FLOAT64}
_KINDS = {dtype: kind for kind, dtype in DTYPES.items()}

MOST_STORED, MOST_CARRIED, MOST_COMPUTED = 2**61, 2**62, 2**63 - 1
"""The magnitudes of integers: as they enter a loop, on any later trip, and within a trip."""
MOST_DRIFT = 64
"""A counter that moves by no more on each trip would take years to go from one to the next."""
MOST_EXACT = 2**53
"""Up to here a float holds every integer."""
MOST_FACTORS = 4
"""Of a power of an integer, which is spelled out as a product."""

_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)


class Carried:
    """In `Facts`, the base of an integer that a loop carries."""


def is_number(value: Any) -> bool:
    return class_of(value) in DTYPES


def as_number(value: Traced, facts: Facts | None = None) -> Any:
    """A new scalar becomes the Python number of its dtype."""
    set_class(value, TracedNumber)
    vars(value)["_facts"] = facts
    return value


def carried_number(value: Traced) -> Any:
    is_integer = value.dtype == INT64
    return as_number(value, Facts(-MOST_CARRIED, MOST_CARRIED, Carried()) if is_integer else None)


def to_carry(number: Any) -> Value:
    """The scalar for a number that is passed to a loop, or to its next trip."""
    if number.__class__ is int and not is_traced(number) and not abs(number) <= MOST_STORED:
        raise Unsupported
    if number.__class__ is int and is_traced(number):
        facts = facts_of(number)
        is_counter = type(facts.base) is Carried and facts.scale == 1
        if not (is_counter and abs(facts.offset) <= MOST_DRIFT):
            _require_within(number, MOST_STORED)
    return cast(number, DTYPES[number.__class__])


def _require_within(integer: Any, most: int) -> None:
    if not facts_of(integer).lies_in(-most, most):
        value = cast(integer, INT64)
        require(primitive("bitwise_and", value >= -most, value <= most))


def _require_nonzero(number: Any) -> None:
    if not is_traced(number):
        if number == 0:
            raise Unsupported
    elif number.__class__ is float or facts_of(number).low <= 0 <= facts_of(number).high:
        require(cast(number, BOOL))


def _applied(ufunc: np.ufunc, dtype: Any, *operands: Any) -> Value:
    return primitive(ufunc.__name__, *(cast(x, dtype) for x in operands))


def _facts_after(ufunc: np.ufunc, left: Facts, right: Facts) -> Facts:
    rules = {np.add: Facts.plus, np.subtract: Facts.minus, np.multiply: Facts.times}
    if ufunc in rules:
        return rules[ufunc](left, right)
    most = max(map(abs, (left.low, left.high)))
    if ufunc is np.floor_divide and right.low > 0:
        corners = [x // y for x in (left.low, left.high) for y in (right.low, right.high)]
        return Facts.between(min(corners), max(corners))
    if ufunc is np.floor_divide:
        return Facts.between(-most, most)
    if ufunc is np.remainder:
        return Facts.between(min(right.low + 1, 0), max(right.high - 1, 0))
    if ufunc is np.bitwise_and and right.low >= 0:
        return Facts.between(0, right.high)
    if ufunc in _BITWISE:
        bound = 1 << max(most, abs(right.low), abs(right.high)).bit_length()
        return Facts.between(-bound, bound - 1)
    raise Unsupported


def _of_integers(ufunc: np.ufunc, left: Any, right: Any) -> Any:
    if ufunc is np.power:
        if is_traced(right) or not 1 <= right <= MOST_FACTORS:
            raise Unsupported
        rest = 1 if right == 1 else _of_integers(ufunc, left, right - 1)
        return _of_integers(np.multiply, left, rest)
    operands = facts_of(left), facts_of(right)
    facts = _facts_after(ufunc, *operands)
    if all(facts.base != each.base for each in operands):
        # So `a[t % 4 : t % 4 + 2]` is known to have one length.
        facts = facts._replace(base=(ufunc, *operands))
    if not facts.lies_in(-MOST_COMPUTED, MOST_COMPUTED):
        if ufunc in _BITWISE:
            raise Unsupported
        estimate = primitive("absolute", _applied(ufunc, FLOAT64, left, right))
        require(estimate < MOST_STORED / 2)
        facts = Facts.between(-MOST_STORED, MOST_STORED)
    return as_number(_applied(ufunc, INT64, left, right), facts)


def _binary(ufunc: np.ufunc, left: Any, right: Any) -> Any:
    kinds = {left.__class__, right.__class__}
    integers = [x for x in (left, right) if x.__class__ is int]
    if ufunc in COMPARISONS.values():
        if float in kinds and integers:  # Python compares them exactly.
            other = left if right is integers[0] else right
            if is_traced(other) or not abs(other) < MOST_EXACT:
                _require_exact(integers[0])
        return as_number(_applied(ufunc, FLOAT64 if float in kinds else INT64, left, right))
    if ufunc in (np.divide, np.floor_divide, np.remainder):
        _require_nonzero(right)
    if ufunc in _BITWISE and kinds == {bool}:
        return as_number(_applied(ufunc, BOOL, left, right))
    if float not in kinds and ufunc is not np.divide:
        return _of_integers(ufunc, left, right)
    for integer in integers if float not in kinds else ():
        _require_exact(integer)
    if ufunc is np.power and not is_traced(right) and right == 2:
        result = _applied(np.square, FLOAT64, left)
    else:
        result = _applied(ufunc, FLOAT64, left, right)
    if ufunc is np.power:  # It may overflow, divide by zero, or be complex.
        require(primitive("isfinite", result))
    return as_number(result)


SCALARS[_binary] = (0, 1)


def _require_exact(integer: Any) -> None:
    if is_traced(integer):
        _require_within(integer, MOST_EXACT)
    elif not abs(integer) <= MOST_EXACT:
        raise Unsupported


def _unary(ufunc: np.ufunc, number: Any) -> Any:
    if number.__class__ is float:
        return as_number(primitive(ufunc.__name__, cast(number, FLOAT64)))
    facts, zero = facts_of(number), facts_of(0)
    after = {
        np.positive: facts,
        np.negative: zero.minus(facts),
        np.absolute: Facts.between(0, max(abs(facts.low), abs(facts.high))),
    }
    return as_number(_applied(ufunc, INT64, number), after[ufunc])


def _recorded(name: str, lowering: Callable[..., Any], in_python: Any, *operands: Any) -> Any:
    return dispatch(current(), name, lowering, in_python, operands, {})


class TracedNumber(TracedScalar):
    _is_weak = True

    @property
    def __class__(self) -> type:  # pyright: ignore[reportIncompatibleMethodOverride]
        return _KINDS[self.dtype]

    def _as_numpy_gives(self, array: Any) -> Any:
        return self.__class__(array)

    def _operate(self, ufunc: np.ufunc, in_python: Any, operands: tuple[Any, Any]) -> Any:
        if not all(map(is_number, operands)):
            return super()._operate(ufunc, in_python, operands)
        if ufunc is np.divmod:
            return operator.floordiv(*operands), operator.mod(*operands)
        name = f"{in_python.__name__} of Python's numbers"
        return _recorded(name, partial(_binary, ufunc), in_python, *operands)

    def __index__(self) -> int:
        if self.__class__ is float:
            return operator.index(0.0)  # pyright: ignore[reportArgumentType]
        return int(self._materialize("a changing number as a size, or as an index of a list"))

    def __pow__(self, other: Any) -> Any:
        return self._operate(np.power, operator.pow, (self, other))

    def __neg__(self) -> Any:
        return _recorded("-", partial(_unary, np.negative), operator.neg, self)

    def __pos__(self) -> Any:
        return _recorded("+", partial(_unary, np.positive), operator.pos, self)

    def __abs__(self) -> Any:
        return _recorded("abs", partial(_unary, np.absolute), abs, self)

    def __invert__(self) -> Any:
        return -1 - self if self.__class__ is int else ~self._materialize("~ of a Python number")

    def __copy__(self) -> Any:
        return self


# Python's functions of traced scalars


def _real_scalar(x: Any) -> Value:
    if not is_traced(x) or x.shape or x.dtype.kind not in "biuf":
        raise Unsupported
    return x


def _float(x: Any) -> Any:
    if current().varies([x]) and not x._is_weak:
        raise Unsupported  # Whether the gradient would be lost is known only without the loop.
    return as_number(copied(cast(_real_scalar(x), FLOAT64)))


def _integer(rounding: str, x: Any) -> Any:
    if _real_scalar(x).__class__ is int:
        return x
    if x.dtype.kind in "bi" and x.dtype != INT64:
        return as_number(copied(cast(x, INT64)), facts_of(x))
    wide = cast(x, FLOAT64)
    require(primitive("absolute", wide) < MOST_STORED / 2)
    whole = primitive(rounding, wide) if x.dtype.kind == "f" else x
    return as_number(copied(cast(whole, INT64)), Facts.between(-MOST_STORED, MOST_STORED))


def item(x: Any) -> Any:
    if _real_scalar(x).dtype.kind == "b":
        return as_number(copied(x))
    return _float(x) if x.dtype.kind == "f" else _integer("trunc", x)


def _math(name: str, *operands: Any) -> Any:
    """The functions of `math` raise where NumPy's give an infinity or a NaN."""
    values = [cast(_float(x) if is_traced(x) else x, FLOAT64) for x in operands]
    if len(values) != getattr(np, name).nin:
        raise Unsupported
    result = primitive(name, *values)
    if name not in _TOTAL:
        require(primitive("isfinite", result))
    return as_number(result)


_TOTAL = ("tanh", "arctan", "arctan2", "fabs", "copysign", "isnan", "isinf", "isfinite")
_SAME_NAMES = """sqrt exp expm1 log log2 log10 log1p sin cos tan sinh cosh tanh hypot fabs copysign
isnan isinf isfinite""".split()
_OTHER_NAMES = {"asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2"}

OF_SCALARS: dict[Any, Callable[..., Any]] = {
    float: _float,
    int: partial(_integer, "trunc"),
    math.floor: partial(_integer, "floor"),
    math.ceil: partial(_integer, "ceil"),
    math.pow: partial(_math, "power"),
    **{getattr(math, name): partial(_math, name) for name in _SAME_NAMES},
    **{getattr(math, name): partial(_math, ours) for name, ours in _OTHER_NAMES.items()},
}
"""The lowerings of Python's own functions, which outside a rolled loop break the graph."""
