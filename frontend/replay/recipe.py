"""How a replay makes the call's result, and its stores: as reads that native code can make."""

import operator
from collections.abc import Callable, Iterable
from functools import partial
from types import BuiltinFunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ...runtime.cpython.reads import Read, applied, the_key, the_source, tupled, unchecked
from ..capture.guards import field
from ..capture.kinds import ATOMS, MISSING, class_attribute, is_fixed
from ..capture.watcher import Watcher
from ..execution.symbolic import Number, is_symbolic
from ..numpy.values import PLAIN_ARRAYS
from ..recording.journal import Place
from ..recording.memory import owner_of
from ..recording.traced import is_traced, original_of
from ..trees import Recursion, run_recursion

FOUND, SLOTS = 0, 1
"""The positions that the reads start from: what the guards found, and the journal's slots."""


class Unrepeatable(Exception):
    """The result, or a value that was stored, holds an object that cannot be made again."""


def _instance(kind: type, names: list[str], *values: Any) -> Any:
    instance = kind() if kind is SimpleNamespace else object.__new__(kind)
    field(instance, "__dict__").update(zip(names, values))
    return instance


def _dict(*parts: Any) -> dict[Any, Any]:
    return dict(zip(parts, parts[len(parts) // 2 :]))


def within(slots: Any, place: Place) -> Any:
    return place.within(slots)


class Recipe:
    """Each part is a read. The stores follow all parts, so they are made all together or not."""

    def __init__(self, watcher: Watcher, result: Any) -> None:
        self.reads: list[Read] = []
        self.slots: set[int] = set()
        self._watcher, self._parts, self._owners = watcher, dict[int, int | None](), set[int]()
        self._verb = "returns"
        last = run_recursion(self._part(result))
        self._verb, stores = "stores", watcher.stores
        values = run_recursion(self._each(map(stores.value_at, stores.places)))
        for ((position, _, key), store), value in zip(stores.places.items(), values):
            operands = self._add(FOUND, operator.getitem, position), self._add(0, the_key, key)
            self._add(0, applied, (store.setter, (*operands, value)))
        if last != len(self.reads) + SLOTS:
            self._add(last, the_source, None)

    def _add(self, source: int, reader: Any, key: Any) -> int:
        self.reads.append(unchecked(source, reader, key))
        return len(self.reads) + SLOTS

    def _call(self, function: Callable[..., Any], *parts: int) -> int:
        return self._add(0, applied, (function, parts))

    def _slot(self, slot: int) -> int:
        self.slots.add(slot)
        return self._add(SLOTS, operator.getitem, slot)

    def _unrepeatable(self, what: str) -> Unrepeatable:
        return Unrepeatable(f"it {self._verb} {what}")

    def _each(self, values: Iterable[Any]) -> Recursion:
        parts: list[int] = []
        for value in values:
            parts.append((yield self._part(value)))
        return parts

    def _part(self, value: Any) -> Recursion:
        value = original_of(value)
        if (part := self._parts.get(id(value), MISSING)) is MISSING:
            self._parts[id(value)] = None
            part = self._parts[id(value)] = yield self._made(value)
        if part is None:
            raise self._unrepeatable("a result that holds itself")
        return part

    def _traced(self, value: Any) -> int:
        place = Place.of(value, self._watcher.recorder.journal)
        if place.index_maps:
            self.slots.update((place.slot, *place.numbers.values()))
            return self._add(SLOTS, within, place)
        if not value._is_scalar:
            return self._slot(place.slot)
        if self._watcher.recorder.mesh is None:
            return self._add(self._slot(place.slot), operator.getitem, ())
        self.slots.add(place.slot)
        return self._add(SLOTS, within, place)

    def _plain_array(self, value: Any) -> int:
        if id(owner := owner_of(value)) in self._owners:
            raise self._unrepeatable("views of one plain array")
        self._owners.add(id(owner))
        self._watcher.recorder.journal.constant_bytes += value.nbytes
        if value.strides != (constant := value.copy("K")).strides:
            raise self._unrepeatable("a view with gaps of a plain array")
        return self._call(partial(constant.copy, "K"))

    def _made(self, value: Any) -> Recursion:
        kind: Any = type(value)
        watcher = self._watcher
        if (position := watcher.guards.positions.get(id(value))) is not None:
            return self._add(FOUND, operator.getitem, position)
        if kind is Number:
            if is_symbolic(value):
                return self._slot(watcher.recorder.journal.slot_of(value))
            return self._add(0, the_key, value.value)
        if (
            kind in ATOMS
            or is_fixed(kind)
            or (kind is BuiltinFunctionType and type(value.__self__) is ModuleType)
            or issubclass(kind, type | ModuleType)
        ):
            return self._add(0, the_key, value)
        traced: Any = watcher.recorder.memory.find(value) if kind in PLAIN_ARRAYS else value
        if is_traced(traced):
            return self._traced(traced)
        if kind is np.ndarray and not value.dtype.hasobject and value.flags.writeable:
            return self._plain_array(value)
        if kind is dict:
            return self._call(_dict, *(yield self._each((*value, *value.values()))))
        is_tuple = kind is tuple or (issubclass(kind, tuple) and "_make" in dir(kind))
        if kind is list or (is_tuple and not kind.__dictoffset__):
            parts = yield self._each(value if kind is list else tuple.__iter__(value))
            items = self._add(0, tupled, parts)
            build = list if kind is list else partial(tuple.__new__, type(value))
            return items if kind is tuple else self._call(build, items)
        is_plain = kind is SimpleNamespace or class_attribute(kind, "__new__") is object.__new__
        if kind in watcher.escapes.classes and is_plain and not hasattr(kind, "__slots__"):
            attributes = field(value, "__dict__")
            if watcher.is_external(attributes) or id(attributes) in self._parts:
                raise self._unrepeatable(f"the attributes of a {kind.__name__}")
            self._parts[id(attributes)] = None
            build = partial(_instance, kind, list(attributes))
            return self._call(build, *(yield self._each(attributes.values())))
        raise self._unrepeatable(f"a {kind.__name__}")
