"""Performs Python's operators and tests of truth for watched code."""

import operator
from abc import ABCMeta
from collections import deque
from collections.abc import Callable
from functools import cache
from types import GenericAlias, UnionType, WrapperDescriptorType
from typing import Any

import numpy as np

from ...runtime.sharded import ShardedArray
from ..execution.symbolic import Number, pinned, settled, value_of
from ..numpy.values import PLAIN_ARRAYS, adopted, holds_traced
from ..recording.traced import Traced, class_of, is_traced, original_of
from . import attributes, numbers
from .kinds import ATOMS, BUILTIN_CONTAINERS, MISSING, PYTHON_ATOMS, SEQUENCES
from .special_methods import (
    BUILTIN_TYPES,
    has_builtin_method,
    is_made_here,
    is_plain_container,
    users_method,
)
from .watcher import Foreign, Watcher

_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_SYMBOLS: dict[str, str] = dict(
    zip(
        "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor lt le gt ge".split(),
        "+ - * / // % ** @ << >> & | ^ < <= > >=".split(),
    )
)
_NUMBERS = (int, float, complex, bool)
_SEQUENCE_METHODS = ("__add__", "__iadd__", "__mul__", "__rmul__", "__imul__")
_ANNOTATIONS = (type, ABCMeta, GenericAlias, UnionType, type(None))


Attempt = tuple[Any, str, Any]
"""An operand, the name of its special method, and the other operand."""


def _stored(watcher: Watcher, operand: Any, name: str) -> Any:
    return watcher.class_attribute(class_of(operand), name)


def _declines(watcher: Watcher, operand: Any, name: str, other: Any) -> bool:
    """Whether the method is absent, or gives NotImplemented without a look at the other."""
    method, kind = _stored(watcher, operand, name), type(other)
    if type(method) is not WrapperDescriptorType:
        return method is MISSING
    if (owner := method.__objclass__) is np.ndarray:
        is_in_place = name.removeprefix("__i")[:-2] in _SYMBOLS
        return not is_in_place and watcher.class_attribute(kind, "__array_ufunc__") is None
    if owner in _NUMBERS:
        return not issubclass(kind, _NUMBERS)
    if owner is object:  # Its `__ne__` asks `__eq__`.
        return name != "__ne__" or _declines(watcher, operand, "__eq__", other)
    is_comparison = name[2:-2] in _MIRRORED
    return is_comparison and owner in (str, type(None), list, tuple) and not issubclass(kind, owner)


def _attempts(watcher: Watcher, name: str, in_place: bool, left: Any, right: Any) -> list[Attempt]:
    """The methods that Python would try, in its order."""
    reflected = f"__{_MIRRORED.get(name, 'r' + name)}__"
    attempts = [(left, f"__{name}__", right)]
    if type(left) is not type(right) and type(left) in type(right).__mro__:
        is_first = _stored(watcher, left, reflected) is not _stored(watcher, right, reflected)
        attempts.insert(0 if is_first or name in _MIRRORED else 1, (right, reflected, left))
    elif type(left) is not type(right) or name in _MIRRORED:
        attempts.append((right, reflected, left))
    if in_place:
        attempts.insert(0, (left, f"__i{name}__", right))

    def joins_or_repeats(attempt: Attempt) -> bool:
        """Python tries these last, except for the `+=` that a subclass has inherited."""
        operand, method, _ = attempt
        owner = getattr(_stored(watcher, operand, method), "__objclass__", None)
        if method == "__iadd__" and type(operand) is not owner:
            return False
        return method in _SEQUENCE_METHODS and owner in (*SEQUENCES, str, bytes)

    return sorted((x for x in attempts if not _declines(watcher, *x)), key=joins_or_repeats)


def _attempted(watcher: Watcher, operand: Any, name: str, other: Any) -> Any:
    stored = _stored(watcher, operand, name)
    if stored is object.__ne__:
        equal = _attempted(watcher, operand, "__eq__", other)
        return equal if equal is NotImplemented else not truth(watcher, equal)
    if type(stored) is WrapperDescriptorType:
        reason = f"{stored.__objclass__.__name__}.{name}"
        return watcher.opaque(reason, stored, operand, other)
    return watcher.call(attributes.bound(watcher, stored, operand, type(operand)), other)


def _by_special_methods(watcher: Watcher, name: str, in_place: bool, left: Any, right: Any) -> Any:
    """MISSING, with nothing done, if the first to try is code in C."""
    attempts = _attempts(watcher, name, in_place, value_of(left), value_of(right))
    if type(left) is Number or type(right) is Number:
        number = left if type(left) is Number else right
        if any(operand is number.value for operand, _, _ in attempts):
            return MISSING
        attempts = [(operand, method, number) for operand, method, _ in attempts]
    if attempts:
        operand, method, _ = attempts[0]
        is_inverted = _stored(watcher, operand, method) is object.__ne__
        if not users_method(watcher, operand, "__eq__" if is_inverted else method):
            return MISSING
    for attempt in attempts:
        if (result := _attempted(watcher, *attempt)) is not NotImplemented:
            return result
    if name in ("eq", "ne"):
        return (left is right) is (name == "eq")
    kinds, symbol = f"{left.__class__.__name__!r} and {right.__class__.__name__!r}", _SYMBOLS[name]
    if name in _MIRRORED:
        raise TypeError(f"{symbol!r} not supported between instances of {kinds}")
    raise TypeError(f"unsupported operand type(s) for {symbol}{'=' * in_place}: {kinds}")


def _ignores_items(watcher: Watcher, name: str, left: Any, right: Any) -> bool:
    """As `[a] + [b]`, `[a] * 3`, `{**a} | {**b}` and `A | B` for classes do."""
    if name in _MIRRORED:
        return False
    if name == "or" and all(type(x) in _ANNOTATIONS for x in (left, right)):
        return True
    are_containers = [is_plain_container(watcher, x) for x in (left, right)]
    if not are_containers[0]:
        return are_containers[1] and type(left) is int
    if isinstance(left, dict):  # With anything but a dict, `|=` unpacks each item as a pair.
        return are_containers[1] and isinstance(right, dict)
    return are_containers[1] or type(right) in PYTHON_ATOMS


@cache
def function_named(name: str, in_place: bool) -> Callable[[Any, Any], Any]:
    return getattr(operator, f"__{'i' * in_place}{name}__")


def _with_symbols(watcher: Watcher, left: Any, right: Any, name: str, in_place: bool) -> Any:
    """MISSING, with nothing done, if the operator needs the values of any numbers."""
    function, left, right = function_named(name, in_place), settled(left), settled(right)
    if type(left) is Number or type(right) is Number:
        if (result := numbers.binary(watcher, function, left, right)) is not MISSING:
            return result
        if not all(class_of(x) in BUILTIN_TYPES for x in (left, right)):
            return _by_special_methods(watcher, name, in_place, left, right)
    for operand in (left, right):
        watcher.guards.pin_items(operand)
    is_comparison = name in _MIRRORED and numbers.are_shapes(left, right)
    return function(left, right) if is_comparison else MISSING


def binary(watcher: Watcher, left: Any, right: Any, name: str, in_place: bool = False) -> Any:
    function = function_named(name, in_place)
    watcher.operations += 1
    if watcher.recorder.journal.expressions.was_used:
        if (result := _with_symbols(watcher, left, right, name, in_place)) is not MISSING:
            return result
        left, right = pinned(left), pinned(right)
    if not all(type(x) in BUILTIN_TYPES or is_traced(x) for x in (left, right)):
        if (result := _by_special_methods(watcher, name, in_place, left, right)) is not MISSING:
            return result
    changes_container = in_place and issubclass(type(left), list | dict | set | deque)
    if _ignores_items(watcher, name, left, right):
        if changes_container and watcher.changes(left, f"changes a {type(left).__name__}"):
            watcher.escapes.add(left)
        return function(left, right)
    if not changes_container:
        try:
            is_format = name == "mod" and issubclass(type(left), str | bytes)
            first = watcher.prepared(left)
            second = watcher.for_text(right) if is_format else watcher.prepared(right)
            return function(for_writing(watcher, first, second) if in_place else first, second)
        except Foreign:
            pass
    kinds = f"{type(original_of(left)).__name__} and {type(original_of(right)).__name__}"
    return watcher.opaque(f"an operator on {kinds}", function, left, right)


def for_writing(watcher: Watcher, array: Any, operands: Any) -> Any:
    """A plain array is traced from the first time that a traced value is written to it."""
    array = watcher.see(array)
    if type(array) in PLAIN_ARRAYS and holds_traced(watcher.prepared(operands)):
        return adopted(watcher.recorder, array)
    return array


def unary(watcher: Watcher, value: Any, name: str) -> Any:
    if type(value) is Number:
        return getattr(operator, name)(value)
    if method := users_method(watcher, value, f"__{name}__"):
        return watcher.call(method, value)
    function = getattr(operator, name)
    try:
        return function(watcher.prepared(value))
    except Foreign:
        pass
    return watcher.opaque(f"an operator of {type(value).__name__}", function, value)


def _is_unique(atom: Any) -> bool:
    """Whether every atom that is equal to it is the same object."""
    is_small = type(atom) is int and -5 <= atom <= 256
    return is_small or type(atom) in (type(None), bool, np.bool_, type(...), type(NotImplemented))


def is_same(watcher: Watcher | None, left: Any, right: Any) -> bool:
    """`left is right`."""
    if type(left) is Number or type(right) is Number:
        if left is right or class_of(left) is not class_of(right):
            return left is right
        left, right = pinned(left), pinned(right)
    if class_of(left) is class_of(right) in (bool, np.bool_):  # There are only two of them.
        return left is right or bool(left) is bool(right)
    if class_of(left) is class_of(right) is int and (is_traced(left) or is_traced(right)):
        return left is right or operator.index(left) is operator.index(right)
    kind = type(left)
    if watcher is not None and kind is type(right) and kind in ATOMS and not _is_unique(left):
        if left == right or left != left:
            watcher.recorder.journal.refuse(f"it asks whether two equal {kind.__name__}s are one")
    return original_of(left) is original_of(right)


def length(watcher: Watcher, value: Any) -> int:
    if method := users_method(watcher, value, "__len__"):
        count = pinned(watcher.call(operator.index, watcher.call(method, value)))
        if count < 0:
            raise ValueError("__len__() should return >= 0")
        return count
    if watcher.recorder.journal.expressions.was_used:
        seen = watcher.see(value) if watcher.guards.shapes else value
        if is_traced(seen) and not seen._is_scalar and seen.shape:
            return seen.shape[0]
    if (
        type(value) in BUILTIN_TYPES
        or is_traced(value)
        or is_made_here(watcher, value)
        or has_builtin_method(watcher, value, "__len__")
    ):
        return len(value)
    return watcher.opaque(f"{type(value).__name__}.__len__", len, value)


def truth(watcher: Watcher, value: Any) -> bool:
    kind = type(value)
    if kind in ATOMS or kind in BUILTIN_CONTAINERS or issubclass(kind, Traced) or kind is Number:
        return bool(value)
    if kind in PLAIN_ARRAYS and not value.dtype.hasobject:
        return bool(watcher.see(value))
    if (method := watcher.class_attribute(kind, "__bool__")) is MISSING:
        return watcher.class_attribute(kind, "__len__") is MISSING or length(watcher, value) > 0
    if getattr(method, "__objclass__", None) in _NUMBERS:
        return bool(value)
    if kind is ShardedArray and is_traced(seen := watcher.see(value)):
        return bool(seen)
    if not users_method(watcher, value, "__bool__"):
        return watcher.opaque(f"{kind.__name__}.__bool__", bool, value)
    if type(result := watcher.call(method, value)) is not bool:
        raise TypeError(f"__bool__ should return bool, returned {result.__class__.__name__}")
    return result
