"""Operators and calls in watched code that are given symbolic numbers, and keep them so.

Whatever is not here is given pinned numbers, by `Watcher.prepared`.
"""

import math
import operator
from typing import Any

import numpy as np

from ...dialects.support.dtypes import compiles
from ..execution.symbolic import Number, is_scalar, pinned
from ..numpy.symbols import as_exponent
from ..numpy.values import adopted
from ..recording.traced import class_of, is_traced
from .kinds import MISSING
from .watcher import Args, Call, Kwargs, Watcher

_OF_NUMBERS = frozenset(
    {abs, float, int, max, min, pow, round, operator.index}
    | {function for function in vars(math).values() if type(function) is type(len)}
)
_PLAIN_OPERATORS = {
    getattr(operator, f"__i{name}__"): getattr(operator, f"__{name}__")
    for name in "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor".split()
}


def traced_beside_a_number(watcher: Watcher, operand: Any) -> Any:
    """A small array that the call has made must be traced, for the number to stay an input."""
    operand, recorder = watcher.see(operand), watcher.recorder
    if type(operand) is np.ndarray and compiles(operand.dtype):
        if recorder.journal.expressions.may_make_array():
            return adopted(recorder, operand)
    return operand


def binary(watcher: Watcher, function: Any, left: Any, right: Any) -> Any:
    """One operand is symbolic. MISSING, with nothing done, unless the other is numeric."""
    plain = _PLAIN_OPERATORS.get(function, function)
    if is_scalar(left) and is_scalar(right):
        return watcher.recorder.journal.expressions.apply(plain, left, right)
    left, right = (traced_beside_a_number(watcher, x) for x in (left, right))
    if not any(is_traced(x) and class_of(x) is not complex for x in (left, right)):
        return MISSING
    return function(left, as_exponent(left, right) if plain is operator.pow else right)


def are_shapes(*values: Any) -> bool:
    """Python can compare such tuples by itself, since numbers guard their comparisons."""
    return all(type(value) is tuple and all(map(is_scalar, value)) for value in values)


def _sum(start: Any, *terms: Any) -> Any:
    return sum(terms, start)


def summed(watcher: Watcher, terms: list[Any], start: Any) -> Any:
    """By Python's own `sum`, which is compensated. The operands are atoms or symbolic."""
    if Number in map(type, (start, *terms)) and all(map(is_scalar, (start, *terms))):
        return watcher.recorder.journal.expressions.apply(_sum, start, *terms)
    return sum(map(pinned, terms), pinned(start))


def call_on_numbers(watcher: Watcher, function: Any, args: Args, kwargs: Kwargs) -> Call | None:
    """For a function that depends on its arguments alone. None if they are not just numbers."""
    if kwargs or Number not in map(type, args) or not all(map(is_scalar, args)):
        return None
    return watcher.recorder.journal.expressions.apply, (function, *args), kwargs


def standard_call(watcher: Watcher, function: Any, args: Args, kwargs: Kwargs) -> Call | None:
    """Of one of Python's own functions."""
    if function is divmod and len(args) == 2 and all(map(is_scalar, args)):
        return function, args, kwargs
    if function is math.prod and len(args) == 1 and are_shapes(args[0]):
        return function, (watcher.guards.with_symbols(args[0]),), kwargs
    if function in (min, max) and len(args) == 1 and type(args[0]) in (list, tuple):
        items = tuple(watcher.guards.with_symbols(args[0]))
        args = items if len(items) > 1 else args
    return call_on_numbers(watcher, function, args, kwargs) if function in _OF_NUMBERS else None
