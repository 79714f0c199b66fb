"""The expressions of one call's symbolic numbers. See `execution/symbolic.py`.

An *early* number depends only on what the guards read, so a replay computes it before anything
else, and an exception there is just a miss. A *late* one depends on the result of an entry of the
journal, and is computed by an entry of its own.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np

from ..execution.steps import float_bits
from ..execution.symbolic import REAL_TYPES, Number, is_symbolic, pinned, settled, value_of
from .errstate import errstate_token, reports_errors

MOST_NUMBERS = 1 << 14
"""Beyond so many, operands are pinned. A replay takes about a millisecond to compute them."""

_CONVERSIONS = frozenset({np.float16, np.float32, np.float64, float})
_TOTAL = frozenset({operator.add, operator.sub, operator.mul, operator.neg, operator.abs})
_NEUTRAL = {operator.add: 0, operator.sub: 0, operator.mul: 1, operator.floordiv: 1}
_OF_NUMPYS = (operator.truediv, operator.pow)
"""These only warn, if they give one of NumPy's floats."""


class Late(Protocol):
    """What the journal does for late numbers."""

    def compute(self, number: Number, may_fail: bool) -> None: ...
    def require(self, number: Number) -> None: ...


def identity_of(operand: Any) -> Any:
    """Equal only for numbers that no computation can tell apart."""
    if type(operand) is Number:
        return id(operand)
    if type(operand) is float:
        return float_bits(operand)
    return type(operand), operand.tobytes() if isinstance(operand, np.generic) else operand


def may_raise(number: Number) -> bool:
    """Or give another type. Only an int that is too large for its result is overlooked."""
    function, kind = number.function, type(number.value)
    if issubclass(kind, np.floating) and (type(function) is np.ufunc or function in _OF_NUMPYS):
        return False
    if function is np.int64:
        return number.operands[0].__class__ is not int or not number.is_late
    return function not in _CONVERSIONS and not (function in _TOTAL and kind in REAL_TYPES)


def _simplified(function: Any, operands: tuple[Any, ...]) -> Any:
    """An int with a simpler expression, or None. So `x[n : n + 1]` has a plain extent."""
    if len(operands) != 2 or any(x.__class__ is not int for x in operands):
        return None
    left, right = operands
    if function in _NEUTRAL and type(right) is int and right == _NEUTRAL[function]:
        return left
    if function in (operator.add, operator.mul) and type(left) is int:
        return right if left == _NEUTRAL[function] else None
    if function is operator.sub and type(left) is Number:
        if left is right:
            return 0
        if left.function is operator.add and any(x is right for x in left.operands):
            return left.operands[left.operands[0] is right]
    return None


class Expressions:
    def __init__(self, late: Late, is_closed: bool) -> None:
        self.numbers: list[Number] = []
        """Each after its operands. They stay listed for as long as the call is recorded."""
        self.is_closed = is_closed
        """There will be no replay, so each number is just its value."""
        self.makes_arrays = True
        """Whether small arrays that depend on numbers are recorded, and not left to NumPy."""
        self.was_used = self.has_made_arrays = False
        self.takes_sizes = True
        """Whether numbers may be extents and offsets."""
        self._late: Late | None = late
        self._known: dict[Any, Number] = {}
        self._errstate = errstate_token()

    def close(self) -> None:
        self.is_closed, self._late, self._known, self.numbers = True, None, {}, []

    def may_make_array(self) -> bool:
        self.has_made_arrays |= self.makes_arrays and not self.is_closed
        return self.makes_arrays and not self.is_closed

    def source(self, value: Any, source: int, is_late: bool = False) -> Any:
        """The number that a guard has read, or that an entry has put into a slot."""
        if self.is_closed:
            return value
        self.was_used = True
        self.numbers.append(number := Number(self, value, source, is_late))
        return number

    def pin(self, number: Number) -> None:
        if not number.is_pinned and self._late is not None:
            number.is_pinned = True
            if number.is_late:
                self._late.require(number)
            elif number.function in (operator.add, operator.sub):
                # As for `range(n + 1)`. A replay that pins its argument is found by its value.
                kinds = [type(settled(x)) for x in number.operands]
                if int in kinds and all(x.__class__ is int for x in number.operands):
                    for operand in number.operands:
                        pinned(operand)

    def _as_called_now(self, function: Any, result: Any) -> Callable[..., Any] | None:
        """What a replay is to call in its place. None if the result cannot be symbolic."""
        if len(self.numbers) >= MOST_NUMBERS:
            return None
        if not isinstance(result, np.generic):
            return function if type(result) in (int, float, bool) else None
        if errstate_token() is self._errstate:
            return function
        return None if reports_errors() else np.errstate(**np.geterr())(partial(function))

    def apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        """The function must depend on its operands alone. A bool comes out plain, and is pinned."""
        operands = tuple([x if is_symbolic(x) and x.table is self else pinned(x) for x in operands])
        symbols = [x for x in operands if type(x) is Number]
        if not symbols:
            return function(*operands)
        if (simpler := _simplified(function, operands)) is not None:
            return simpler
        key = (function, *map(identity_of, operands))
        if (number := self._known.get(key)) is not None:
            return number.value if number.is_pinned else number
        repeated = None
        try:
            result = function(*map(value_of, operands))
            repeated = self._as_called_now(function, result)
        finally:
            if repeated is None:  # After an exception too, which the user's code may catch.
                for symbol in symbols:
                    self.pin(symbol)
        if repeated is None:
            return result
        if function in (operator.eq, operator.ne) and result == (function is operator.eq):
            if len(symbols) == 1 and all(type(value_of(x)) is int for x in operands):
                self.pin(symbols[0])
                return result
        number = self._known[key] = self._derived(repeated, operands, result)
        if type(result) in (bool, np.bool_):
            self.pin(number)
        return result if number.is_pinned else number

    def next_values(self) -> dict[int, Any] | None:
        """By their ids, the numbers of a call with ints one greater, if that passes the guards."""
        values: dict[int, Any] = {}
        for number in self.numbers:
            if number.function is None:
                is_moved = type(number.value) is int and not number.is_pinned
                values[id(number)] = number.value + 1 if is_moved else number.value
                continue
            operands = [values.get(id(x), x) for x in number.operands]
            try:
                with np.errstate(all="ignore"):
                    value = values[id(number)] = number.function(*operands)
            except (ArithmeticError, TypeError, ValueError):
                return None
            if number.is_pinned and identity_of(value) != identity_of(number.value):
                return None
        return values

    def _derived(self, function: Any, operands: tuple[Any, ...], result: Any) -> Number:
        is_late = any(type(x) is Number and x.is_late for x in operands)
        self.numbers.append(number := Number(self, result, is_late=is_late))
        number.function, number.operands = function, operands
        if is_late and self._late is not None:
            self._late.compute(number, may_raise(number))
        return number
