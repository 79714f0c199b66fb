"""The state that passes from trip to trip, taken apart into a signature and the values of slots.

A *slot* holds one array or number, and is carried by the compiled loop. The *signature* has the
rest: containers, types, and which variables share an array. A trip is recorded once for each
signature that it can start with, so a variable may change its type, and two may swap their arrays.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from ...dialects.support.dtypes import FLOAT64, DType, compiles
from ..capture import guards
from ..capture.kinds import ATOMS, class_attribute, is_fixed
from ..capture.watcher import Watcher
from ..execution.steps import Shape, pinned_type
from ..execution.symbolic import pinned
from ..numpy.python_numbers import DTYPES, is_number
from ..numpy.rows import Rows
from ..numpy.values import is_array
from ..recording.index_maps import IndexMap
from ..recording.traced import Traced, class_of, is_traced, original_of, view_of
from .keys import Ref
from .knowledge import Abandoned, Cell, Knowledge, Path, Place

MOST_LEAVES = 1024
"""Of the containers that change. Each is a buffer of the compiled loop."""


class Slot(NamedTuple):
    path: Path
    shape: Shape
    dtype: DType

    @staticmethod
    def of(path: Path, value: Traced) -> Slot:
        """A loop is recorded for the extents that its arrays have now."""
        return Slot(path, pinned_type(value._type).shape, value.dtype)


@dataclass(frozen=True)
class Same:
    """This very object. If it is an array that the loop replaces, its root is `lent` to a slot."""

    value: Ref
    lent: tuple[tuple[Ref, Slot], ...] = ()


@dataclass(frozen=True)
class Scalar:
    slot: Slot
    is_python: bool


@dataclass(frozen=True)
class Link:
    key: Hashable
    index_map: IndexMap = field(compare=False)
    starts: Shape


@dataclass(frozen=True)
class Array:
    """An array that a trip has made, or a view that it has taken of an `older` root."""

    slot: Slot
    older: Ref | None
    links: tuple[Link, ...]
    is_read_only: bool
    is_owner: bool


@dataclass(frozen=True)
class Container:
    kind: type
    items: tuple[tuple[Any, Form], ...]


@dataclass(frozen=True)
class Alias:
    """The same object as lies at an earlier path."""

    path: Path


Form = Same | Scalar | Array | Container | Alias
Signature = tuple[tuple[Place, Form], ...]


def forms_in(forms: Iterable[Form]) -> Iterator[Form]:
    for form in forms:
        yield form
        if isinstance(form, Container):
            yield from forms_in(item for _, item in form.items)


def scalar_form(value: Any, path: Path) -> Scalar | None:
    if is_number(value):
        return Scalar(Slot(path, (), DTYPES[class_of(value)]), is_python=True)
    if issubclass(class_of(value), np.generic) and compiles(value.dtype):
        return Scalar(Slot(path, (), value.dtype), is_python=False)
    return None


def _links(value: Traced) -> tuple[Link, ...]:
    """From its root to the value."""
    if value._base is None:
        return ()
    if type(value._index_map) is Rows:
        raise Abandoned("a view at a computed index outlives its trip")
    index_map, starts = value._index_map.numbered(pinned), tuple(map(pinned, value._starts))
    parts = (getattr(index_map, name, None) for name in ("picks", "name", "there", "back"))
    key = (type(index_map), index_map.view.shape, *parts)
    return (*_links(value._base), Link(key, index_map, starts))


def _is_plain_instance(watcher: Watcher, kind: type) -> bool:
    is_plain = kind is SimpleNamespace or class_attribute(kind, "__new__") is object.__new__
    return is_plain and kind in watcher.escapes.classes and not hasattr(kind, "__slots__")


def items_of(watcher: Watcher, value: Any) -> list[tuple[Any, Any]] | None:
    """None unless it is a container that can be made again from them."""
    kind = type(value)
    if kind is list or kind is tuple:
        return list(enumerate(value))
    if kind is dict:
        return list(value.items()) if ATOMS.issuperset(map(type, value)) else None
    if issubclass(kind, tuple) and "_make" in dir(kind) and not kind.__dictoffset__:
        return list(enumerate(tuple.__iter__(value)))
    if _is_plain_instance(watcher, kind):
        return list(guards.field(value, "__dict__").items())
    return None


def _made(kind: type, items: list[tuple[Any, Any]]) -> Any:
    if kind is dict:
        return dict(items)
    if kind is list:
        return [value for _, value in items]
    if issubclass(kind, tuple):
        return tuple.__new__(kind, [value for _, value in items])
    instance = kind() if kind is SimpleNamespace else object.__new__(kind)
    guards.field(instance, "__dict__").update(items)
    return instance


class Description:
    """Takes the values of places apart. `stage` is "entry", "trip" or "exit"."""

    def __init__(
        self,
        watcher: Watcher,
        known: Knowledge,
        stage: str,
        is_older: Callable[[Traced], bool | None],
    ) -> None:
        """`is_older` tells of a root, or gives None if only a second run can."""
        self._watcher, self._known, self._stage, self._is_older = watcher, known, stage, is_older
        self.values: dict[Slot, Any] = {}
        self.lent: dict[Ref, Slot] = {}
        """The older roots that lie in slots."""
        self.suspects: list[Any] = []
        """Objects that were taken for new, and may be older."""
        self.strangers: list[Any] = []
        """Those of them that cannot be made again."""
        self.has_learnt = False
        self._slots: dict[int, Slot] = {}
        self._seen: dict[int, tuple[Path, Any]] = {}
        self._blurs = stage == "exit" and known.blurs_exits

    def signature(self, places: Mapping[Place, Any]) -> Signature:
        return tuple([(place, self.form(value, (place,))) for place, value in places.items()])

    def form(self, value: Any, path: Path, may_replace: bool = True) -> Form:
        if path in self._known.fixed:
            old = self._known.fixed[path]
            if Ref(original_of(old)) == Ref(original_of(value)):
                return Same(Ref(old))
            if self._stage == "trip":
                self.has_learnt = True
                unfix(self._watcher, self._known, path)
        if len(self.values) > MOST_LEAVES or len(path) > MOST_LEAVES // 8:
            raise Abandoned("it carries too many arrays")
        if (scalar := scalar_form(value, path)) is not None and may_replace:
            self.values[scalar.slot] = value
            is_blurred = self._blurs and scalar.slot.dtype == FLOAT64
            return Scalar(scalar.slot, is_python=False) if is_blurred else scalar
        if scalar is not None or type(value) in ATOMS or is_fixed(type(value)):
            return Same(Ref(value))
        if is_array(value):
            return self._array(self._watcher.see(value), path)
        return self._object(value, path, may_replace)

    def _array(self, value: Any, path: Path) -> Form:
        if not is_traced(value) or value._is_weak or not compiles(value.dtype):
            raise Abandoned(f"it carries a {value.__class__.__name__} of {value.dtype}")
        root, known = value._root(), self._known
        if self._stage == "entry":
            known.note_older(root)
            known.note_older(value)
        if (is_older := self._is_older(root)) is None:
            self.suspects.append(root)
        slot = self._slots.setdefault(id(root), Slot.of(path, root))
        if is_older and self._blurs:
            is_older = False
            known.blurred.update([slot] if root._is_visible else [])
        if not is_older or self._stage != "exit":
            self.values[slot] = root
        if is_older and self._stage != "exit":
            self.lent[Ref(root)] = slot
        if is_older and (value is root or value._original is not None or known.is_older(value)):
            lent = () if self._stage == "exit" else ((Ref(root), slot),)
            return Same(Ref(original_of(value)), lent)
        if (first := self._seen.setdefault(id(value), (path, value))[0]) != path:
            return Alias(first)
        links = _links(value)
        is_owner = root._owner is not None and root._owner() is value
        return Array(slot, Ref(root) if is_older else None, links, value._is_read_only, is_owner)

    def _object(self, value: Any, path: Path, may_replace: bool) -> Form:
        known, items = self._known, items_of(self._watcher, value)
        if self._stage == "entry" or self._watcher.is_external(value):
            known.note_older(value)
        is_mutable = not issubclass(type(value), tuple) or not may_replace
        if items is None and not known.is_older(value):
            self.suspects.append(value)
            self.strangers.append(value)
        if items is None or (is_mutable and known.is_older(value) and not self._blurs):
            return self._older(value, path, items or [])
        if is_mutable:
            if (first := self._seen.setdefault(id(value), (path, value))[0]) != path:
                return Alias(first)
            self.suspects += [] if known.is_older(value) else [value]
        forms = [(key, self.form(item, (*path, key), may_replace)) for key, item in items]
        return Container(type(value), tuple(forms))

    def _older(self, value: Any, path: Path, items: list[tuple[Any, Any]]) -> Form:
        """Its arrays are lent to the slots that those of its successors will lie in."""
        if self._stage == "exit" or self._seen.setdefault(id(value), (path, value))[0] != path:
            return Same(Ref(value))
        is_instance = not issubclass(type(value), list | tuple | dict)
        holder = Ref(guards.field(value, "__dict__") if items and is_instance else value)
        lent: list[tuple[Ref, Slot]] = []
        for key, item in items:
            if Cell(holder, key) not in self._known.cells:
                self._known.note_older(item)
                if is_array(item) and is_traced(seen := self._watcher.see(item)):
                    self._known.note_older(seen._root())
                form = self.form(item, (*path, key), may_replace=False)
                lent += form.lent if isinstance(form, Same) else ()
        return Same(Ref(value), tuple(lent))


def unfix(watcher: Watcher, known: Knowledge, path: Path) -> None:
    """The value at this path changes. Its items may still all stay the same."""
    for key, item in items_of(watcher, known.fixed.pop(path)) or ():
        known.fixed[(*path, key)] = item


class Assembly:
    """Makes the values of places from a signature."""

    def __init__(self, root_in: Callable[[Slot], Traced], number_in: Callable[[Slot], Any]) -> None:
        self._root_in, self._number_in = root_in, number_in
        self.lent: dict[Ref, Slot] = {}
        self.roots: dict[Slot, Traced] = {}
        self._made: dict[Path, Any] = {}

    def places(self, signature: Signature) -> dict[Place, Any]:
        return {place: self.value(form, (place,)) for place, form in signature}

    def value(self, form: Form, path: Path) -> Any:
        match form:
            case Same(value, lent):
                self.lent.update(lent)
                return value.value
            case Scalar(slot, is_python=True):
                return self._number_in(slot)
            case Scalar(slot):
                scalar = self._root_in(slot)
                scalar._is_scalar = True
                return scalar
            case Alias(first):
                return self._made[first]
            case Container(kind, items):
                made = _made(kind, [(key, self.value(x, (*path, key))) for key, x in items])
            case Array():
                made = self._array(form)
        self._made[path] = made
        return made

    def _array(self, form: Array) -> Traced:
        if form.older is not None:
            self.lent[form.older], root = form.slot, form.older.value
        elif (root := self.roots.get(form.slot)) is None:
            root = self.roots[form.slot] = self._root_in(form.slot)
        value = root
        for link in form.links:
            value = view_of(value, link.index_map, link.starts)
        value._is_read_only = form.is_read_only
        if form.is_owner:
            root._owner = ref(value)
        return value
