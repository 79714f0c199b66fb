"""Stores to objects from outside the call, which a replay makes again once all else is done.

A place that is stored to holds a plain number at all times, and the guards keep the symbolic one
beside it. A replay's guards come before its stores, so no later read of such a place is a guard.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from ...runtime.cpython.reads import dict_entry
from ..execution.symbolic import is_symbolic, pinned, value_of
from .guards import Guards
from .reads import Place


class Store(NamedTuple):
    setter: Callable[[Any, Any, Any], None]
    """Takes the holder, the key and the value."""
    number: Any
    """The symbolic number that was stored last, if the last value was one."""


class Stores:
    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self.places: dict[Place, Store] = {}
        """In the order of their first stores, which gives a dict's new keys their order."""

    def _added(self, place: Place, setter: Any, value: Any) -> Any:
        self.places[place] = Store(setter, value if is_symbolic(value) else None)
        return value_of(value)

    def to_attribute(self, place: Place, setter: Any, value: Any) -> Any:
        """Each of these gives what is to be stored now."""
        self._guards.note_store(place, value)
        return self._added(place, setter, value)

    def to_variable(self, place: Place, value: Any, setter: Any = operator.setitem) -> Any:
        """To a global or a cell, which code may load with no hook."""
        if place[1] is dict_entry:
            self._guards.note_changed_dict(self._guards.objects[place[0]], place[0])
        value = pinned(value) if self._guards.is_read_plainly(place) else value
        return self.to_attribute(place, setter, value)

    def to_item(self, container: list[Any] | dict[Any, Any], key: Any, value: Any) -> Any:
        guards = self._guards
        position, symbols = guards.positions[id(container)], guards.items.get(id(container))
        if type(container) is dict:
            guards.note_changed_dict(container, position)
        if symbols is None:  # Code in C may hold an iterator or a view of it.
            value = pinned(value)
        elif is_symbolic(value):
            symbols[key] = value
        else:
            symbols.pop(key, None)
        return self._added((position, operator.getitem, key), operator.setitem, value)

    def value_at(self, place: Place) -> Any:
        """At the end of the call."""
        (position, reader, key), number = place, self.places[place].number
        return reader(self._guards.objects[position], key) if number is None else number
