"""Lists that get one item on each trip. The items are the rows of arrays that the loop fills."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from ..capture.kinds import ATOMS
from ..capture.watcher import Watcher
from ..numpy.python_numbers import is_number
from ..recording.traced import Traced, class_of, is_traced, original_of
from .keys import Ref
from .knowledge import Abandoned, Knowledge, Path
from .state import Container, Description, Form, Scalar, Slot
from .trip import TripRecording

MOST_SEARCHED = 10_000
"""Objects, for another reference to the list. That takes a few milliseconds."""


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


def history_of(slot: Slot, count: int) -> Slot:
    return Slot(slot.path, (count, *slot.shape), slot.dtype)


class Appends:
    """What the trips of a loop append. All must agree on its form."""

    def __init__(self, watcher: Watcher, known: Knowledge) -> None:
        self._watcher, self._known = watcher, known
        self.forms: dict[str, Form] = {}
        self.firsts: dict[Path, Any] = {}
        """The arrays from before the loop that the first trip appends."""
        self.lasts: dict[Path, Slot] = {}
        """Where a trip leaves the array that it has appended."""
        self.shares_state = False

    def values_of(
        self,
        items: dict[str, list[Any]],
        trip: TripRecording,
        carried: Iterable[Traced],
        state: Description,
    ) -> dict[Slot, Any]:
        """`carried` has the roots that the trip began with, and `state` is what it ends with."""
        values, taken, at_start = dict[Slot, Any](), set[int](), set(map(id, carried))
        at_end = {id(root): slot for slot, root in state.values.items() if is_traced(root)}

        def form_of(item: Any, path: Path) -> Form:
            if type(item) is tuple:
                parts = [(at, form_of(part, (*path, at))) for at, part in enumerate(item)]
                return Container(tuple, tuple(parts))
            if is_number(item) or issubclass(class_of(item), np.generic):
                form = Description(self._watcher, self._known, "exit", trip.is_older).form(
                    item, path
                )
                if isinstance(form, Scalar):
                    values[form.slot] = item
                    return form
            if not is_traced(item) or item._is_scalar or item._is_permuted or item._is_read_only:
                raise Abandoned(f"it appends a {class_of(item).__name__} to a list")
            root = item._root()
            is_carried = id(root) in at_start or Ref(root) in trip.lent
            is_shared = is_carried or id(root) in at_end
            is_new = trip.is_older(root) is False and not is_carried
            if id(root) in taken or (is_shared and item is not root):
                raise Abandoned("the items that it appends share memory")
            if not (is_new or (is_carried and id(root) not in at_end)):
                raise Abandoned("it appends an array that others know")
            taken.add(id(root))
            self.shares_state |= is_shared
            if Ref(root) in trip.lent:
                self.firsts[path] = item
            if id(root) in at_end:
                self.lasts[path] = at_end[id(root)]
            values[slot := Slot.of(path, item)] = item
            return Scalar(slot, is_python=False)

        for name, appended in items.items():
            if len(appended) != 1:
                raise Abandoned(f"it does not append to {name!r} just once on each trip")
            form = form_of(appended[0], (".appended", name))
            if self.forms.setdefault(name, form) != form:
                raise Abandoned(f"what it appends to {name!r} changes its type")
        return values

    def check(self) -> None:
        """Once all trips are known."""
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
