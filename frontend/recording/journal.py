"""The journal: what a call did to memory, in a form that a replay can do again on other arrays.

Arrays are named by numbered slots: first what the guards read, then constants and results. An
entry, such as a segment, reads some slots and fills others. A refusal rules a replay out.

A slot may hold a Python number too. An entry takes one from `slot_of(number)`, and the number that
it gives is `number_in(slot, value)`. `execution/symbolic.py` has what can be asked of a number.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...dialects.support.errors import Location
from ...runtime.aliases import read_only, seen_through
from ..execution.job import Job
from ..execution.steps import Data, Shape
from ..execution.symbolic import REAL_TYPES, Number, is_symbolic, pinned, value_of
from ..locations import user_location
from .expressions import Expressions, identity_of
from .index_maps import IndexMap
from .traced import Traced

MAX_CONSTANT_BYTES, MAX_STEPS = 64 * 2**20, 1 << 18
"""A replay keeps its constants and steps for as long as it lives, so both are bounded."""

Refusal = tuple[str, Location | None]
"""Why a call cannot be replayed."""


class Entry(NamedTuple):
    run: Callable[[list[Any]], Sequence[Any]]
    inputs: Sequence[int]
    outputs: Sequence[int]
    written_back: frozenset[int]
    """The slots whose arrays it writes to."""
    may_fail: bool = False
    job: Job | None = None


class ReplayMiss(Exception):
    """A replay has met something other than what was recorded."""


class Place:
    """Where an array lies in one of the slots."""

    def __init__(self, slot: int, index_maps: list[tuple[IndexMap, Shape]], value: Traced) -> None:
        self.slot, self.index_maps, self._is_scalar = slot, index_maps, value._is_scalar
        self._is_read_only = value._is_read_only and bool(index_maps)
        self.numbers: dict[int, int] = {}
        """By their ids, the slots of the symbolic extents and offsets."""

    @staticmethod
    def of(value: Traced, journal: Journal | None = None) -> Place:
        """Without the journal, it pins its extents and offsets."""
        slot, view = value._root()._slot, value
        index_maps, numbers = list[tuple[IndexMap, Shape]](), dict[int, int]()

        def noted(number: Any) -> Any:
            if journal is None or not is_symbolic(number):
                return pinned(number)
            numbers[id(number)] = journal.slot_of(number)
            return number

        while view._base is not None:
            index_maps.insert(0, (view._index_map.numbered(noted), tuple(map(noted, view._starts))))
            view = view._base
        place = Place(slot, index_maps, value)
        place.numbers = numbers
        return place

    def _numbered(self, slots: Any) -> list[tuple[IndexMap, Shape]]:
        def value(number: Any) -> int:
            slot = self.numbers.get(id(number))
            return value_of(number) if slot is None else slots[slot]

        return [(x.numbered(value), tuple(map(value, starts))) for x, starts in self.index_maps]

    def within(self, slots: Any) -> Any:
        index_maps = self._numbered(slots) if self.numbers else self.index_maps
        array = seen_through(index_maps, slots[self.slot])
        array = read_only(array) if self._is_read_only else array
        return array[()] if self._is_scalar and type(array) is np.ndarray else array


class Journal:
    def __init__(self, refusal: Refusal | None = None) -> None:
        self.refusal = refusal
        """Why there will be no replay. Nothing is added once there is one."""
        self.entries: list[Entry] = []
        self.constants: dict[int, Data] = {}
        self.origins: dict[int, int] = {}
        """For a slot that holds a transposition, the slot of the array."""
        self.written: set[int] = set()
        self.given: set[int] = set()
        """The slots of the arrays that the call was given or captured."""
        self.static: set[int] = set()
        """Those of them whose elements Python read, as for a shape."""
        self.indices: dict[Any, tuple[Place, int]] = {}
        """Arrays of indices, with the extents that they must be within before a replay starts."""
        self.kept: list[object] = []
        """Plain arrays must stay traced once they may hold computed values."""
        self.slot_count = self.constant_bytes = self._steps = 0
        self.expressions = Expressions(weakref.proxy(self), refusal is not None)
        self.early_numbers: dict[int, Any] = {}
        """For each slot that a replay fills before it starts, a plain or an early number."""
        self._number_slots: dict[int, int] = {}

    def refuse(self, reason: str, location: Location | None = None) -> None:
        if self.refusal is None:
            self.refusal = (reason, location or user_location())
            self.entries, self.constants, self.kept = [], {}, []
            self.expressions.close()

    def new_slot(self) -> int:
        self.slot_count += 1
        return self.slot_count - 1

    def constant(self, data: Data, may_change: bool) -> int:
        slot = self.new_slot()
        if self.refusal is None:
            self.constant_bytes += data.size * data.dtype.itemsize
            if self.constant_bytes > MAX_CONSTANT_BYTES:
                self.refuse("the plain arrays that it makes are too large to keep")
            else:
                self.constants[slot] = np.array(data, order="K") if may_change else data
        return slot

    def slot_of(self, number: Any) -> int:
        """Where a replay has this number, which may be symbolic, as a plain one."""
        if not is_symbolic(number) or number.table is not self.expressions:
            self.early_numbers[slot := self.new_slot()] = pinned(number)
            return slot
        if number.is_late:
            return number.source
        if id(number) not in self._number_slots:
            self._number_slots[id(number)] = slot = self.new_slot()
            self.early_numbers[slot] = number
        return self._number_slots[id(number)]

    def number_in(self, slot: int, value: Any) -> Any:
        """A stand-in for the number that an entry, which has been added, has put into a slot.

        The entry must give the same type in each replay. A guard on the number is an entry that may
        fail, so after a write to the caller's memory it rules a replay out. A bool is guarded now.
        """
        number = self.expressions.source(value, slot, is_late=True)
        return number if type(value) in REAL_TYPES else pinned(number)

    def compute(self, number: Number, may_fail: bool) -> None:
        function, kind = number.function, type(number.value)
        assert function is not None

        def run(operands: list[Any]) -> list[Any]:
            if type(result := function(*operands)) is not kind:
                raise ReplayMiss
            return [result]

        inputs, number.source = list(map(self.slot_of, number.operands)), self.new_slot()
        self.add(Entry(run, inputs, [number.source], frozenset(), may_fail))

    def require(self, number: Number) -> None:
        expected = identity_of(value_of(number))

        def run(found: list[Any]) -> list[Any]:
            if identity_of(found[0]) != expected:
                raise ReplayMiss
            return []

        self.add(Entry(run, [number.source], [], frozenset(), may_fail=True))

    def transposed(self, slot: int, order: tuple[int, ...]) -> int:
        """A write to it counts as one to the array."""
        result = self.derived(slot, lambda array: array.transpose(order))
        self.origins[result] = slot
        return result

    def derived(self, slot: int, view: Callable[[Any], Any]) -> int:
        """A new slot, for a view of the array in this one."""
        result = self.new_slot()
        self.add(Entry(lambda arrays: [view(arrays[0])], [slot], [result], frozenset()))
        return result

    def keeps_strides(self, slot: int) -> bool:
        """Whether a replay will find the slot's array laid out as it is now."""
        return self.refusal is not None or self.origins.get(slot, slot) in self.given

    def checks_first(self, indices: Traced, extent: int) -> bool:
        """Have a replay check these indices in memory before it starts, if it can."""
        slot = indices._root()._slot
        if self.refusal is not None:
            return True
        if slot in self.written or not (slot in self.given or slot in self.constants):
            return False
        place = Place.of(indices, self if slot in self.given else None)
        if not self.early_numbers.keys() >= {*place.numbers.values()}:
            return False
        if slot in self.given:
            key = (slot, extent) if indices._base is None else len(self.indices)
            self.indices[key] = (place, extent)
        return True

    def add(self, entry: Entry, steps: int = 1) -> None:
        """A replay that fails is abandoned for the body, so it must not have written anything."""
        if self.refusal is not None:
            return
        self._steps += steps
        if entry.may_fail and self.written & self.given:
            self.refuse("an op that may fail follows a write to one of its arrays")
        elif self._steps > MAX_STEPS:
            self.refuse(f"it records more than {MAX_STEPS} steps")
        else:
            self.entries.append(entry)
            self.written.update(self.origins.get(slot, slot) for slot in entry.written_back)
