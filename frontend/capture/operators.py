"""Performs Python's operators, subscripts and iteration for watched code."""

import operator
from collections import deque
from collections.abc import Callable
from types import FunctionType, GeneratorType
from typing import Any

import numpy as np

from ...runtime.sharded import ShardedArray
from ..arrays.active import state
from ..arrays.tracer import assign_item
from ..arrays.values import PLAIN_ARRAYS, adopted, holds_traced
from ..recording.traced import Traced, is_traced, original_of
from . import calls
from .kinds import ATOMS, CONTAINERS, ITERATORS, MISSING, PYTHON_ATOMS, SEQUENCES, is_fixed
from .watcher import Foreign, Watcher

_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_KEYS = type({}.keys())
_PLAIN_FACTORIES = (list, int, float, dict, set)
"""Those of a `defaultdict` that run none of the user's code."""


def users_method(watcher: Watcher, holder: Any, name: str) -> Any:
    """The special method, if it is written in Python."""
    method = watcher.class_attribute(type(holder), name)
    return method if type(method) is FunctionType and not is_traced(holder) else None


def is_container(watcher: Watcher, value: Any, method: str) -> bool:
    return issubclass(type(value), CONTAINERS) and not users_method(watcher, value, method)


def _by_users_methods(watcher: Watcher, name: str, in_place: bool, left: Any, right: Any) -> Any:
    """MISSING if any code might take part that is not the user's."""
    reflected = _MIRRORED.get(name, f"r{name}")
    attempts = [(left, f"i{name}", right)] * in_place + [
        (left, name, right),
        (right, reflected, left),
    ]
    if type(left) is not type(right) and issubclass(type(right), type(left)):
        return MISSING
    for own, word, other in attempts:
        if method := users_method(watcher, own, f"__{word}__"):
            if (result := calls.call(watcher, method, own, other)) is not NotImplemented:
                return result
        elif type(own) not in (int, float, complex, bool):
            if watcher.class_attribute(type(own), f"__{word}__") is not MISSING:
                break
    return MISSING


def _compares_by_identity(watcher: Watcher, value: Any) -> bool:
    return watcher.class_attribute(type(value), "__eq__") is object.__eq__


def _joins_containers(watcher: Watcher, name: str, left: Any, right: Any) -> bool:
    """As in `[a] + [b]` and `[a] * 3`, which never look at the items."""
    if type(left) is int and name == "mul":
        return type(right) in SEQUENCES
    if name in _MIRRORED or not is_container(watcher, left, f"__{name}__"):
        return False
    if isinstance(left, dict):  # With anything but a dict, `|=` unpacks each item as a pair.
        return isinstance(right, dict) and is_container(watcher, right, f"__r{name}__")
    return type(right) in PYTHON_ATOMS or is_container(watcher, right, f"__r{name}__")


def binary(
    watcher: Watcher, name: str, in_place: bool, function: Callable[..., Any], left: Any, right: Any
) -> Any:
    watcher.operations += 1
    changes_container = in_place and isinstance(left, list | dict | set | deque)
    if _joins_containers(watcher, name, left, right):
        if changes_container and watcher.changes(left, f"changes a {type(left).__name__}"):
            watcher.escapes.add(left)
        return function(left, right)
    try:
        if changes_container:
            raise Foreign
        first, second = watcher.prepared(left), watcher.prepared(right)
    except Foreign:
        if (result := _by_users_methods(watcher, name, in_place, left, right)) is not MISSING:
            return result
        others = [x for x in (left, right) if type(x) not in ATOMS]
        if name in ("eq", "ne") and all(_compares_by_identity(watcher, x) for x in others):
            return function(left, right)
        kinds = f"{left.__class__.__name__} and {right.__class__.__name__}"
        return watcher.opaque(f"an operator on {kinds}", function, (left, right), {})
    return function(for_writing(watcher, first, second) if in_place else first, second)


def for_writing(watcher: Watcher, array: Any, operands: Any) -> Any:
    """A plain array is traced from the first time that a traced value is written to it."""
    array = watcher.see(array)
    is_plain = type(array) in PLAIN_ARRAYS
    return (
        adopted(watcher.recorder, array)
        if is_plain and holds_traced(watcher.prepared(operands))
        else array
    )


def unary(watcher: Watcher, name: str, value: Any) -> Any:
    function = getattr(operator, name)
    try:
        return function(watcher.prepared(value))
    except Foreign:
        if method := users_method(watcher, value, f"__{name}__"):
            return calls.call(watcher, method, value)
        return watcher.opaque(f"an operator of {type(value).__name__}", function, (value,), {})


def key_for(watcher: Watcher, key: Any) -> Any:
    """A key of a container, or an item to look for. Raises `Foreign`."""
    if type(key) in ATOMS or _compares_by_identity(watcher, key):
        return key
    return (
        tuple([key_for(watcher, part) for part in key])
        if type(key) is tuple
        else watcher.prepared(key)
    )


def contains(watcher: Watcher, item: Any, container: Any) -> bool:
    if method := users_method(watcher, container, "__contains__"):
        return bool(calls.call(watcher, method, container, item))
    try:
        if issubclass(type(container), dict | set | frozenset) or type(container) is _KEYS:
            return key_for(watcher, item) in container
        if type(container) in SEQUENCES:
            return key_for(watcher, item) in key_for(watcher, tuple(container))
        return watcher.prepared(item) in watcher.prepared(container)
    except Foreign:
        return watcher.opaque(
            f"{type(container).__name__}.__contains__", operator.contains, (container, item), {}
        )


def get_item(watcher: Watcher, holder: Any, key: Any) -> Any:
    kind = type(holder)
    try:
        if (
            kind in PLAIN_ARRAYS
            or issubclass(kind, Traced)
            or kind in ATOMS
            or kind is ShardedArray
        ):
            holder, key = watcher.prepared(holder), watcher.prepared(key)
            if type(holder) in PLAIN_ARRAYS and holds_traced(key):
                holder = adopted(watcher.recorder, holder)
            return holder[key]
        if is_container(watcher, holder, "__getitem__"):
            key = key_for(watcher, key)
            if kind is dict or not issubclass(kind, dict) or dict.__contains__(holder, key):
                return holder[key]
            is_own = not watcher.is_external(holder)
            if is_own and getattr(holder, "default_factory", None) in _PLAIN_FACTORIES:
                return holder[key]
        elif (
            (
                kind.__module__.startswith("numpy.lib._index_tricks")
                and not holds_traced(watcher.prepared(key))
            )
            or holder is np.s_
            or holder is np.index_exp
        ):
            return holder[key]
        elif method := users_method(watcher, holder, "__getitem__"):
            return calls.call(watcher, method, holder, key)
        elif kind is type and holder.__module__ == "builtins":
            return holder[key]  # As in the annotation `list[int]`.
    except Foreign:
        pass
    return watcher.opaque(f"{kind.__name__}.__getitem__", operator.getitem, (holder, key), {})


def _note_change(watcher: Watcher, holder: Any, key: Any) -> None:
    if watcher.changes(holder, f"changes a {type(holder).__name__}"):
        if isinstance(holder, dict):
            watcher.escapes.add_key(holder, key)
        else:
            watcher.escapes.add(holder)


def _holds(holder: Any, key: Any, value: Any) -> bool:
    if isinstance(holder, dict):
        return dict.get(holder, key) is value
    is_inside = type(holder) is list and type(key) is int and -len(holder) <= key < len(holder)
    return is_inside and holder[key] is value


def set_item(watcher: Watcher, holder: Any, key: Any, value: Any) -> None:
    kind = type(holder)
    try:
        if kind in PLAIN_ARRAYS or issubclass(kind, Traced) or kind is ShardedArray:
            (holder, key, value), _ = watcher.for_numpy((holder, key, value), {})
            if is_traced(holder) or not holds_traced((key, value)):
                holder[key] = value
            else:
                assign_item(watcher.recorder, holder, key, value)
            return None
        if is_container(watcher, holder, "__setitem__"):
            key = key_for(watcher, key)
            if is_traced(value) and _holds(holder, key, original_of(value)):
                return None  # As after `holder[key] += x`.
            _note_change(watcher, holder, key)
            holder[key] = iterable(watcher, value) if type(key) is slice else value
            return None
        if method := users_method(watcher, holder, "__setitem__"):
            return calls.call(watcher, method, holder, key, value)
    except Foreign:
        pass
    watcher.opaque(f"{kind.__name__}.__setitem__", operator.setitem, (holder, key, value), {})


def delete_item(watcher: Watcher, holder: Any, key: Any) -> None:
    if type(key) in (*ATOMS, slice) and is_container(watcher, holder, "__delitem__"):
        _note_change(watcher, holder, key)
        del holder[key]
    else:
        watcher.opaque(f"{type(holder).__name__}.__delitem__", operator.delitem, (holder, key), {})


class UnwatchedIterator:
    def __init__(self, watcher: Watcher, source: Any) -> None:
        self._name = f"the iterator of a {type(source).__name__}"
        self._iterator = watcher.opaque(self._name, iter, (source,), {})

    def __iter__(self) -> "UnwatchedIterator":
        return self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._iterator, name)

    def __next__(self) -> Any:
        watcher = state.watcher
        return (
            next(self._iterator)
            if watcher is None
            else watcher.opaque(self._name, next, (self._iterator,), {})
        )


def is_made_here(watcher: Watcher, value: Any) -> bool:
    """Whether it is an iterator that the call made, which runs only watched code."""
    is_watched = type(value) is GeneratorType and id(value.gi_code) in watcher.codes
    return (is_watched or type(value) in ITERATORS) and not watcher.is_external(value)


def iterable(watcher: Watcher, value: Any) -> Any:
    """Something with the same items, that can be iterated while the call is being recorded."""
    kind = type(value)
    if kind is range:
        watcher.operations += max(0, (value.stop - value.start) // value.step)
    if kind in ATOMS or kind in CONTAINERS or kind is UnwatchedIterator or issubclass(kind, Traced):
        return value
    if kind in PLAIN_ARRAYS and not value.dtype.hasobject:
        seen = watcher.see(value)
        # A plain array may become traced while a loop over it runs.
        return seen if is_traced(seen) or not value.ndim else map(_Rows(value), range(len(value)))
    if is_made_here(watcher, value):
        return value
    if is_container(watcher, value, "__iter__") or (isinstance(value, type) and is_fixed(value)):
        return value
    if method := users_method(watcher, value, "__iter__"):
        iterator = calls.call(watcher, method, value)
        return (
            UnwatchedIterator(watcher, iterator)
            if users_method(watcher, iterator, "__next__")
            else iterable(watcher, iterator)
        )
    return UnwatchedIterator(watcher, value)


class _Rows:
    def __init__(self, array: Any) -> None:
        self._array = array

    def __call__(self, position: int) -> Any:
        watcher = state.watcher
        return (self._array if watcher is None else watcher.see(self._array))[position]


def truth(watcher: Watcher, value: Any) -> Any:
    """The value, ready for its truth to be tested."""
    kind = type(value)
    if kind in PLAIN_ARRAYS and not value.dtype.hasobject:
        return watcher.see(value)
    if (
        kind in CONTAINERS
        or issubclass(kind, Traced)
        or is_fixed(kind)
        or is_container(watcher, value, "__len__")
    ):
        return value
    has_test = any(watcher.class_attribute(kind, x) is not MISSING for x in ("__bool__", "__len__"))
    if has_test and not is_made_here(watcher, value):
        watcher.lose_track(f"tests the truth of a {kind.__name__}")
    return value


class Manager:
    """Calls a context manager's methods as watched code would."""

    def __init__(self, watcher: Watcher, manager: Any) -> None:
        self._manager = manager
        self._enter, self._exit = (
            watcher.class_attribute(type(manager), name) for name in ("__enter__", "__exit__")
        )

    def _call(self, method: Any, *args: Any) -> Any:
        watcher = state.watcher
        return (
            method(self._manager, *args)
            if watcher is None
            else calls.call(watcher, method, self._manager, *args)
        )

    def __enter__(self) -> Any:
        return self._call(self._enter)

    def __exit__(self, *exception: Any) -> Any:
        return self._call(self._exit, *exception)
