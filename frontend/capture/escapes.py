"""Puts plain arrays in the place of the traced ones that leave a call."""

import collections
from collections.abc import Callable, Container
from types import CellType, FunctionType, MemberDescriptorType, SimpleNamespace
from typing import Any

from ..recording.traced import Traced
from .kinds import ATOMS

Change = Callable[[Any], Any]


class Escapes:
    """Where the call has stored things, in objects that are older than it."""

    def __init__(self, external: Container[int]) -> None:
        self._external = external
        self.classes: set[type] = {SimpleNamespace}
        """Those whose instances it has given attributes."""
        self._whole: dict[int, tuple[Any, int]] = {}
        self._keys: dict[tuple[int, Any], dict[Any, Any]] = {}

    def add(self, holder: Any, start: int = 0) -> None:
        """A container from this position on, an instance, or a cell."""
        _, earlier = self._whole.get(id(holder), (holder, start))
        self._whole[id(holder)] = (holder, min(start, earlier))

    def add_key(self, table: dict[Any, Any], key: Any) -> None:
        self._keys[id(table), key] = table

    def replaced(self, tree: Any, change: Change) -> Any:
        """Only tuples are rebuilt. All else is changed where it is."""
        return _Walk(self, change).value(tree)

    def replace_stored(self, change: Change) -> None:
        walk = _Walk(self, change)
        for holder, start in self._whole.values():
            walk.inside(holder, start)
        for (_, key), table in self._keys.items():
            if dict.__contains__(table, key):
                dict.__setitem__(table, key, walk.value(dict.__getitem__(table, key)))


class _Walk:
    def __init__(self, escapes: Escapes, change: Change) -> None:
        self._escapes, self._change = escapes, change
        self._seen: dict[int, Any] = {}

    def value(self, node: Any) -> Any:
        kind = type(node)
        if kind in ATOMS:
            return node
        if issubclass(kind, Traced):
            return self._change(node)
        if issubclass(kind, tuple):
            items = list(map(self.value, tuple.__iter__(node)))
            is_same = all(new is old for new, old in zip(items, tuple.__iter__(node)))
            return node if is_same else tuple.__new__(kind, items)
        is_container = issubclass(kind, list | dict | collections.deque)
        has_fields = kind in self._escapes.classes or kind is FunctionType
        is_own = has_fields and id(node) not in self._escapes._external
        if (is_container or is_own) and id(node) not in self._seen:
            self._seen[id(node)] = node
            self.inside(node)
        return node

    def inside(self, node: Any, start: int = 0) -> None:
        kind = type(node)
        if issubclass(kind, list | collections.deque):
            base = list if issubclass(kind, list) else collections.deque
            items = (
                list.__getitem__(node, slice(start, None))
                if base is list
                else list(base.__iter__(node))
            )
            self._set_each(node, enumerate(items, start if base is list else 0), base.__setitem__)
        elif issubclass(kind, dict):
            self._set_each(node, list(dict.items(node)), dict.__setitem__)
        elif kind is FunctionType:
            for cell in node.__closure__ or ():
                self.inside(cell)
        elif kind is CellType:
            self._field(node, vars(CellType)["cell_contents"])
        elif issubclass(kind, type):
            self._set_each(node, list(vars(node).items()), type.__setattr__)
        else:
            self.inside(getattr(node, "__dict__", {}))
            for member in (
                m for base in kind.__mro__ if "__slots__" in vars(base) for m in vars(base).values()
            ):
                if type(member) is MemberDescriptorType:
                    self._field(node, member)

    def _set_each(self, node: Any, items: Any, store: Callable[..., None]) -> None:
        for key, old in items:
            if type(old) not in ATOMS and (new := self.value(old)) is not old:
                store(node, key, new)

    def _field(self, node: Any, member: Any) -> None:
        try:
            old = member.__get__(node)
        except (AttributeError, ValueError):  # It is empty.
            return
        if (new := self.value(old)) is not old:
            member.__set__(node, new)
