"""Lists that get one item on each trip. The items are the rows of arrays that the loop fills."""

from __future__ import annotations

import gc
import math
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from ...dialects.support.dtypes import INT64
from ..capture.kinds import ATOMS
from ..capture.watcher import Watcher
from ..recording.traced import Traced, class_of, is_traced, original_of
from .keys import Ref
from .knowledge import Abandoned, Knowledge, Path
from .state import Container, Description, Form, Scalar, Slot, forms_in, scalar_form
from .trip import TripRecording

MOST_SEARCHED = 10_000
"""Objects, for another reference to the list. That takes a few milliseconds."""
WHILE_ROWS, MOST_SPARE_BYTES = 2**16, 2**25
"""The rows that a `while` has room for, and the size of a history that may be left unfilled."""
MOST_ON_A_MESH = 256
"""There each item that leaves the call is a step of its own."""


def is_only_known_as(watcher: Watcher, name: str, variables: dict[str, Any], cells: Any) -> bool:
    """Whether the loop can reach the list in this variable in no other way."""
    sought = variables[name]
    if watcher.is_external(sought) or watcher.escapes.stores or not watcher.guards.is_complete:
        return False
    waiting, seen = [*cells, *(x for other, x in variables.items() if other != name)], set[int]()
    while waiting and len(seen) < MOST_SEARCHED:
        if (value := waiting.pop()) is sought:
            return False
        kind = type(value)
        if kind in ATOMS or issubclass(kind, Traced | type | ModuleType) or id(value) in seen:
            continue
        seen.add(id(value))
        if kind is FunctionType:
            waiting += (value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value))
        elif not watcher.is_external(value):
            waiting += gc.get_referents(value)
    return not waiting


def length_of(name: str) -> Slot:
    """The number of items that the loop has appended to the list in this variable."""
    return Slot((".length", name), (), INT64)


class _Found(NamedTuple):
    """Of one path. The roots go by their ids."""

    trip: TripRecording
    at_start: set[int]
    at_end: dict[int, Slot]
    values: dict[Slot, Any]


class Appends:
    """What the trips of a loop append. All must agree on its form."""

    def __init__(self, known: Knowledge, count: int | None) -> None:
        self._known, self.rows = known, WHILE_ROWS if count is None else count
        self.may_end_early = count is None
        self.forms: dict[str, Form] = {}
        self.firsts: dict[Path, Any] = {}
        """The arrays from before the loop that the first trip appends."""
        self.lasts: dict[Path, Slot] = {}
        """Where a trip leaves the array that it has appended."""
        self.shares_state = False

    def history_of(self, slot: Slot) -> Slot:
        return Slot(slot.path, (self.rows, *slot.shape), slot.dtype)

    def _parts(self) -> list[Scalar]:
        return [form for form in forms_in(self.forms.values()) if isinstance(form, Scalar)]

    @property
    def histories(self) -> list[Slot]:
        return [self.history_of(part.slot) for part in self._parts()]

    def values_of(
        self,
        items: dict[str, list[Any]],
        trip: TripRecording,
        carried: Iterable[Traced],
        state: Description,
        is_last: bool,
    ) -> dict[Slot, Any]:
        """`carried` has the roots that the trip began with, and `state` is what it ends with."""
        at_end = {id(root): slot for slot, root in state.values.items() if is_traced(root)}
        found = _Found(trip, set(map(id, carried)), at_end, {})
        self.may_end_early |= is_last
        for name, appended in items.items():
            if is_last and not appended:
                continue
            if len(appended) != 1:
                raise Abandoned(f"it does not append to {name!r} just once on each trip")
            form = self._form(appended[0], (".appended", name), found)
            if self.forms.setdefault(name, form) != form:
                raise Abandoned(f"what it appends to {name!r} changes its type")
        return found.values

    def _form(self, item: Any, path: Path, found: _Found) -> Form:
        if type(item) is tuple:
            parts = [(at, self._form(part, (*path, at), found)) for at, part in enumerate(item)]
            return Container(tuple, tuple(parts))
        if (form := scalar_form(item, path)) is None:
            if not is_traced(item) or item._is_scalar or item._is_permuted or item._is_read_only:
                raise Abandoned(f"it appends a {class_of(item).__name__} to a list")
            self._note_aliases(item, path, found)
            form = Scalar(Slot.of(path, item), is_python=False)
        found.values[form.slot] = item
        return form

    def _note_aliases(self, item: Traced, path: Path, found: _Found) -> None:
        """A row is a copy. That must not show, but for the first item and the last."""
        root, trip = item._root(), found.trip
        is_carried = id(root) in found.at_start or Ref(root) in trip.lent
        is_left = id(root) in found.at_end
        is_repeated = any(is_traced(x) and x._root() is root for x in found.values.values())
        if is_repeated or ((is_carried or is_left) and item is not root):
            raise Abandoned("the items that it appends share memory")
        if is_left if is_carried else trip.is_older(root) is not False:
            raise Abandoned("it appends an array that others know")
        self.shares_state |= is_carried or is_left
        if Ref(root) in trip.lent:
            self.firsts[path] = item
        if is_left:
            self.lasts[path] = found.at_end[id(root)]

    def check(self, is_on_a_mesh: bool) -> None:
        """Once all trips are known."""
        size = sum(math.prod(slot.shape) * slot.dtype.itemsize for slot in self.histories)
        if self.may_end_early and (self.shares_state or size > MOST_SPARE_BYTES):
            raise Abandoned("it appends arrays to a list, and may end early")
        if (
            is_on_a_mesh
            and self.rows > MOST_ON_A_MESH
            and not all(x.is_python for x in self._parts())
        ):
            raise Abandoned("it appends many arrays to a list, on a mesh")
        is_written = any(Ref(first) in self._known.written for first in self.firsts.values())
        if is_written or (self.shares_state and self._known.writes_carried):
            raise Abandoned("it writes to an array that it has appended to a list")

    def items(
        self, form: Form, rows: Callable[[Scalar], list[Any]], roots: dict[Slot, Traced]
    ) -> list[Any]:
        """Of a list, given the rows of each history, and the roots of the state after the loop."""
        if isinstance(form, Container):
            return list(zip(*(self.items(part, rows, roots) for _, part in form.items)))
        assert isinstance(form, Scalar)
        items, path = rows(form), form.slot.path
        if path in self.firsts:
            items[0] = original_of(self.firsts[path])
        if self.lasts.get(path) in roots:
            items[-1] = roots[self.lasts[path]]
        return items
