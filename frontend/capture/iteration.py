"""Iterates for watched code, and for code in C that it calls."""

import operator
from typing import Any

from ...runtime.sharded import ShardedArray
from ..execution.symbolic import Number
from ..flow.iterators import Rows
from ..numpy.active import state
from ..numpy.values import PLAIN_ARRAYS
from ..recording.traced import Traced, is_traced
from . import operators
from .callbacks import Callback
from .kinds import ATOMS, BUILTIN_CONTAINERS, MISSING
from .special_methods import has_builtin_method, is_made_here, users_method
from .watcher import Watcher


def _row(array: Any, position: int) -> Any:
    """An array may become traced, or plain, while a loop over it runs."""
    watcher = state.watcher
    return (array if watcher is None else watcher.see(array))[position]


def _builtin_source(watcher: Watcher, value: Any) -> Any:
    """Something with the same items that Python can iterate by itself, or MISSING."""
    kind: Any = type(value)
    if id(value) in watcher.guards.items and kind is not dict:
        if kind is not list and kind is not tuple:
            watcher.guards.adds_special_methods(kind)  # A guard that it still has none.
        kind = type(value := watcher.guards.with_symbols(value))
    if kind is range:
        watcher.operations += max(0, (value.stop - value.start) // value.step)
    if kind is tuple and any(is_traced(x) or type(x) is Number for x in value):
        return list(value)  # If the iterator leaves the call, the items can be made plain.
    if kind in ATOMS or kind in BUILTIN_CONTAINERS or issubclass(kind, Traced):
        return value
    if kind in PLAIN_ARRAYS or kind is ShardedArray:
        if is_traced(seen := watcher.see(value)):
            return seen
        if kind is ShardedArray or value.dtype.hasobject:
            return MISSING
        return Rows(value, _row).starting_at(0) if value.ndim else value
    is_builtin = (has_builtin_method(watcher, value, x) for x in ("__iter__", "__len__"))
    return value if is_made_here(watcher, value) or all(is_builtin) else MISSING


def iterator(watcher: Watcher, value: Any) -> Any:
    """`iter(value)`."""
    if (source := _builtin_source(watcher, value)) is not MISSING:
        return iter(source)
    if not (method := users_method(watcher, value, "__iter__")):
        return watcher.opaque(f"the iterator of a {type(value).__name__}", iter, value)
    result = watcher.call(method, value)
    if watcher.class_attribute(type(result), "__next__") is MISSING:
        raise TypeError(f"iter() returned non-iterator of type {result.__class__.__name__!r}")
    return result


def step(watcher: Watcher, steps: Any, default: Any = MISSING, /) -> Any:
    """`next(steps, default)`."""
    try:
        if is_made_here(watcher, steps):
            return next(steps)
        if method := users_method(watcher, steps, "__next__"):
            return watcher.call(method, steps)
        return watcher.opaque(f"the iterator {type(steps).__name__}", next, steps)
    except StopIteration:
        if default is MISSING:
            raise
        return default


class _Stepper:
    """Stands for an iterator whose steps Python must not take by itself."""

    def __init__(self, steps: Any) -> None:
        self._steps = steps

    def __iter__(self) -> "_Stepper":
        return self

    def __next__(self) -> Any:
        watcher = state.watcher
        return next(self._steps) if watcher is None else step(watcher, self._steps)

    def __length_hint__(self) -> int:
        if not any(hasattr(type(self._steps), name) for name in ("__len__", "__length_hint__")):
            return NotImplemented
        return Callback(operator.length_hint)(self._steps)

    def __getattr__(self, name: str) -> Any:
        """`yield from` asks for `send`, `throw` and `close`."""
        return Callback(getattr(self._steps, name))


class _Iterable:
    """Stands for an object whose special methods Python must not call by itself."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __iter__(self) -> Any:
        if (watcher := state.watcher) is None:
            return iter(self._value)
        steps = iterator(watcher, self._value)
        return steps if is_made_here(watcher, steps) else _Stepper(steps)

    def __len__(self) -> int:
        """Python asks for it as a hint, and ignores a TypeError."""
        watcher = state.watcher
        if watcher is None or watcher.class_attribute(type(self._value), "__len__") is MISSING:
            return len(self._value)
        return operators.length(watcher, self._value)


def iterable(watcher: Watcher, value: Any) -> Any:
    """Something with the same items, that can be iterated while the call is being recorded."""
    source = _builtin_source(watcher, value)
    return _Iterable(value) if source is MISSING else source


def mapped(watcher: Watcher, function: Any, value: Any) -> Any:
    """The items, each through a function of the watcher and itself if there still is a watcher."""
    return map(
        lambda item: item if (now := state.watcher) is None else function(now, item),
        iterable(watcher, value),
    )
