"""Symbolic numbers: stand-ins for the numbers that a replay takes as inputs, or computes.

A `Number` has the value of the recorded call, and an expression that gives it again. Arithmetic
extends the expression. A comparison gives a plain bool, and a replay requires the same outcome.
Any other use *pins* the number: a replay then requires the same value. So code that knows nothing
of stand-ins is still right, and only loses replays. `recording/expressions.py` keeps a call's.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

REAL_TYPES = frozenset(
    {int, float, *(np.dtype(code).type for code in np.typecodes["AllInteger"] + "efd")}
)
"""The types of numbers that are inputs. A bool always steers, so a guard on it loses nothing."""


class Table(Protocol):
    """What a number needs of the call that it belongs to."""

    is_closed: bool

    def apply(self, function: Callable[..., Any], *operands: Any) -> Any: ...
    def pin(self, number: Number) -> None: ...
    def next_values(self) -> dict[int, Any] | None: ...


class Number:
    """`function(*operands)`, or without a function, what a guard has read or an entry has given.

    Its hash is that of its identity, so that no cache takes it for the value that it has now.
    """

    __slots__ = ("function", "is_late", "is_pinned", "operands", "source", "table", "value")

    def __init__(self, table: Table, value: Any, source: int = -1, is_late: bool = False) -> None:
        self.table, self.value, self.is_pinned = table, value, False
        self.function: Callable[..., Any] | None = None
        self.operands: tuple[Any, ...] = ()
        self.is_late = is_late
        """Whether it is known only once an entry of the journal has run."""
        self.source = source
        """Its slot if it is late. Otherwise the position of the guard that has read it, or -1."""

    @property
    def __class__(self) -> type:  # pyright: ignore[reportIncompatibleMethodOverride]
        return type(self.value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.value if name == "dtype" else pinned(self), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(pinned(self), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **named: Any) -> Any:
        if any(type(x) not in (Number, np.ndarray) and _overrides_ufuncs(x) for x in operands):
            return NotImplemented
        return getattr(ufunc, method)(*map(pinned, operands), **named)

    def __format__(self, specification: str) -> str:
        return format(pinned(self), specification)

    def __round__(self, *digits: Any) -> Any:
        return self.table.apply(round, self, *digits)

    def __bool__(self) -> bool:
        return self.table.apply(bool, self)

    def __reduce_ex__(self, _: Any) -> Any:
        return type(self.value), (pinned(self),)

    __hash__ = object.__hash__
    ndim, shape, size = 0, (), 1


def _overrides_ufuncs(value: Any) -> bool:
    return hasattr(type(value), "__array_ufunc__")


def value_of(value: Any) -> Any:
    """What a number is in this call, with no guard. Anything else is given back."""
    return value.value if type(value) is Number else value


def pinned(value: Any) -> Any:
    """What a number is in this call and in all its replays. Anything else is given back."""
    if type(value) is not Number:
        return value
    value.table.pin(value)
    return value.value


def is_symbolic(value: Any) -> bool:
    """Whether it is a number that may be another in a replay."""
    return type(value) is Number and not (value.is_pinned or value.table.is_closed)


def settled(value: Any) -> Any:
    """A number that is no longer symbolic, as a plain one. Anything else is given back."""
    return value if is_symbolic(value) else value_of(value)


def as_index(value: Any) -> Any:
    """`operator.index`, but a symbolic int stays so."""
    if is_symbolic(value) and issubclass(value.__class__, int | np.integer):
        return value if value.__class__ is int else value.table.apply(operator.index, value)
    return operator.index(value)


def is_scalar(value: Any) -> bool:
    """Whether it can be an operand in an expression."""
    return type(value) in REAL_TYPES or type(value) in (Number, bool, np.bool_)


def _binary(function: Callable[[Any, Any], Any], is_reflected: bool = False) -> Any:
    def method(self: Number, other: Any) -> Any:
        operands = (other, self) if is_reflected else (self, other)
        if is_scalar(other):
            return self.table.apply(function, *operands)
        if issubclass(type(other), np.ndarray | np.generic | complex):
            return function(*map(pinned, operands))
        return NotImplemented

    return method


for _name in "add sub mul truediv floordiv mod pow lshift rshift and or xor".split():
    _function = getattr(operator, f"__{_name}__")
    setattr(Number, f"__{_name}__", _binary(_function))
    setattr(Number, f"__r{_name}__", _binary(_function, is_reflected=True))
for _name in "lt le gt ge eq ne".split():
    setattr(Number, f"__{_name}__", _binary(getattr(operator, _name)))
for _function in (operator.neg, operator.pos, operator.abs, operator.invert):
    setattr(Number, f"__{_function.__name__}__", lambda x, f=_function: x.table.apply(f, x))
for _function in (
    int,
    float,
    complex,
    str,
    repr,
    operator.index,
    math.trunc,
    math.floor,
    math.ceil,
):
    setattr(Number, f"__{_function.__name__}__", lambda x, f=_function: f(pinned(x)))
setattr(Number, "__divmod__", lambda x, y: (x // y, x % y))  # noqa: B010
setattr(Number, "__rdivmod__", lambda x, y: (y // x, y % x))  # noqa: B010
