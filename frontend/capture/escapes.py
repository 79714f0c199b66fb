"""Puts plain arrays in the place of the traced ones that leave watched code.

A symbolic number becomes plain on the same occasions, as there is then no replay to prepare.
"""

import gc
import sys
from collections import deque
from collections.abc import Callable, Container, Iterable
from functools import partial
from types import (
    CellType,
    FunctionType,
    GeneratorType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from ...runtime.cpython.headers import UNSHARED, is_python_class
from ..execution.symbolic import Number, settled
from ..recording.traced import Traced
from ..trees import Recursion, run_recursion
from .guards import field
from .kinds import ATOMS, ITERATORS, MISSING

Change = Callable[[Any], Any]

_HOLDERS = (list, tuple, dict, deque, slice, CellType, FunctionType, MethodType, partial)
_HOLDERS += (BaseException, GeneratorType, *ITERATORS)
"""Python's own classes whose instances watched code can put a traced array into."""

_WITHIN_ITERATORS = frozenset({list, tuple, dict, deque, CellType, *ITERATORS})

_ALWAYS_PRUNED = 32
"""Up to so many holders, each store prunes. Beyond, only a doubling does, to stay linear."""


class _Stores:
    """Where in one object something has been stored."""

    def __init__(self, holder: Any) -> None:
        self.holder = holder
        self.start: int | None = None
        """Anywhere from this position on."""
        self.keys: set[Any] = set()


class Escapes:
    """Where the call has stored things, in objects that other code may know."""

    def __init__(self, external: Container[int]) -> None:
        self.external = external
        self.classes: set[type] = {SimpleNamespace}
        """Those whose instances it has given attributes."""
        self.stores: dict[int, _Stores] = {}
        self._pruned_size = 0

    def _stores_of(self, holder: Any) -> _Stores:
        if id(holder) not in self.stores:
            if not _ALWAYS_PRUNED < len(self.stores) < 2 * self._pruned_size:
                self._prune()
            self.stores[id(holder)] = _Stores(holder)
        return self.stores[id(holder)]

    def _prune(self) -> None:
        """Let go of what nothing else refers to, so that a loop's temporaries are freed."""
        self.stores = {
            key: s for key, s in self.stores.items() if sys.getrefcount(s.holder) > UNSHARED
        }
        self._pruned_size = len(self.stores)

    def add(self, holder: Any, start: int = 0) -> None:
        """A container from this position on, an instance, or a cell."""
        stores = self._stores_of(holder)
        stores.start = start if stores.start is None else min(start, stores.start)

    def add_key(self, table: dict[Any, Any], key: Any) -> None:
        self._stores_of(table).keys.add(key)

    def replaced(self, tree: Any, change: Change, on_plain: Change | None = None) -> Any:
        """What is immutable is rebuilt, and all else is changed where it is."""
        return run_recursion(_Walk(self, change, on_plain).value(tree))

    def replace_stored(self, change: Change) -> None:
        self._prune()
        walk = _Walk(self, change, None)
        for stores in list(self.stores.values()):
            holder = stores.holder
            if stores.start is not None:
                run_recursion(walk.inside(holder, stores.start))
            items = [(key, dict.get(holder, key)) for key in stores.keys]
            run_recursion(walk.each(items, partial(dict.__setitem__, holder)))


class _Walk:
    def __init__(self, escapes: Escapes, change: Change, on_plain: Change | None) -> None:
        self._escapes, self._change, self._on_plain = escapes, change, on_plain
        self._done: dict[int, tuple[Any, Any]] = {}
        """Each holder that was met, and what takes its place."""

    def _may_hold_traced(self, node: Any) -> bool:
        kind, escapes = type(node), self._escapes
        if kind in escapes.classes or issubclass(kind, FunctionType | GeneratorType):
            if id(node) in escapes.external and id(node) not in escapes.stores:
                return id(field(node, "__dict__")) in escapes.stores
            return not issubclass(kind, type)
        return issubclass(kind, _HOLDERS)

    def value(self, node: Any) -> Recursion:
        kind = type(node)
        if issubclass(kind, Traced):
            return self._change(node)
        if kind is Number:
            return settled(node)
        if kind is np.ndarray and self._on_plain is not None:
            return self._on_plain(node)
        if id(node) in self._done:
            return self._done[id(node)][1]
        if not self._may_hold_traced(node):
            return node
        self._done[id(node)] = (node, node)
        if issubclass(kind, tuple):
            parts, make = tuple.__iter__(node), partial(tuple.__new__, kind)
        elif kind is slice:
            parts, make = (node.start, node.stop, node.step), lambda parts: slice(*parts)
        elif kind is MethodType and issubclass(type(node.__self__), Traced):
            parts, make = (node.__self__,), lambda parts: _method_of(parts[0], node)
        else:
            yield self.inside(node)
            return node
        items, changed = list(parts), dict[int, Any]()
        yield self.each(enumerate(items), changed.__setitem__)
        if changed:
            self._done[id(node)] = (node, make([changed.get(n, x) for n, x in enumerate(items)]))
        return self._done[id(node)][1]

    def each(self, items: Iterable[tuple[Any, Any]], store: Callable[[Any, Any], Any]) -> Recursion:
        for key, old in items:
            if type(old) not in ATOMS and (new := (yield self.value(old))) is not old:
                store(key, new)

    def inside(self, node: Any, start: int = 0) -> Recursion:
        kind = type(node)
        if issubclass(kind, list):
            items = list.__getitem__(node, slice(start, None))
            yield self.each(enumerate(items, start), partial(list.__setitem__, node))
        elif issubclass(kind, deque):
            yield self.each(enumerate(list(deque.__iter__(node))), partial(deque.__setitem__, node))
        elif issubclass(kind, dict):
            yield self.each(list(dict.items(node)), partial(dict.__setitem__, node))
        elif issubclass(kind, type):
            yield self.each(list(vars(node).items()), partial(type.__setattr__, node))
            return
        elif kind is partial:
            state = yield self.value((node.func, node.args, node.keywords, vars(node)))
            node.__setstate__(state)
        elif kind is GeneratorType or kind is MethodType or kind in ITERATORS:
            # Their own references cannot be replaced, but what those lead to can be changed.
            inner = (x for x in gc.get_referents(node) if type(x) in _WITHIN_ITERATORS)
            yield self.each(enumerate(inner), lambda *_: None)
        elif kind is FunctionType:
            yield self.value(node.__closure__)
        for member in _members(kind):
            try:
                item = (node, member.__get__(node))
            except (AttributeError, ValueError):  # It is empty.
                continue
            yield self.each([item], member.__set__)
        if kind.__dictoffset__ and (attributes := field(node, "__dict__")) is not MISSING:
            yield self.value(attributes)


def _method_of(array: Any, method: MethodType) -> Any:
    """The method of a plain array that takes the place of a traced one's."""
    classes = type(method.__self__).__mro__
    names = (name for kind in classes for name, f in vars(kind).items() if f is method.__func__)
    return getattr(array, next(names, ""), method)


_BUILTIN_MEMBERS: dict[type, tuple[str, ...]] = {
    CellType: ("cell_contents",),
    FunctionType: ("__defaults__", "__kwdefaults__"),
    BaseException: ("args", "__cause__", "__context__"),
    StopIteration: ("value",),
}


def _members(kind: type) -> list[MemberDescriptorType | GetSetDescriptorType]:
    """The descriptors of the slots that can be assigned."""
    members: list[Any] = []
    for base in kind.__mro__:
        members += (vars(base)[name] for name in _BUILTIN_MEMBERS.get(base, ()))
        if is_python_class(base) and "__slots__" in vars(base):
            members += (m for m in vars(base).values() if type(m) is MemberDescriptorType)
    return members
