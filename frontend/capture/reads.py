"""The lower half of the guards: the list of reads, and which of their numbers are symbolic.

A number in an attribute, a global or a cell is symbolic wherever a hook loads it. Code in C can
read a container's items with no hook, so their numbers are pinned before any is given one.
"""

import itertools
from functools import partial
from typing import Any

from ...runtime.cpython.reads import Read, Reader, itself, nothing, the_key
from ..execution.steps import Shape
from ..execution.symbolic import Number, is_symbolic, pinned
from ..recording.journal import Journal
from ..recording.traced import stride_order
from .changes import Changes, path_of
from .kinds import adds_special_methods

Place = tuple[int, Reader, Any]
"""Where a read finds its object: the position of its source, its reader and its key."""


def extent_of(array: Any, dim: int) -> int:
    return array.shape[dim]


def _outline(dims: list[int], array: Any) -> Any:
    """What must stay the same about a dense array, if these dimensions may change."""
    order = None if array.flags.c_contiguous else stride_order(array)
    is_dense = order is None or array.transpose(order).flags.c_contiguous
    shape = [None if dim in dims else n for dim, n in enumerate(array.shape)]
    return is_dense and (array.dtype, shape, order, array.flags.writeable)


class Reads:
    def __init__(
        self, journal: Journal, arguments: tuple[Any, ...], changes: Changes | None
    ) -> None:
        self._journal, self._changes = journal, changes
        self.reads: list[Read] = []
        self.objects: list[Any] = [arguments]
        """What each read found, after the arguments. They stay alive, and so keep their ids."""
        self.positions: dict[int, int] = {}
        self._done: set[Any] = set()
        self._constants: dict[int, int] = {}
        self.updated: set[str] = set()
        """The names of attributes that are expected to change, although they have not yet."""
        self.symbols: dict[Place, Number] = {}
        self.items: dict[int, dict[Any, Number]] = {}
        """By its id and their keys, those in a container that only the hooks have read."""
        self.shapes: dict[int, Shape] = {}
        """By their positions, those of the arrays that have symbolic extents."""
        self.outlines: dict[int, Read] = {}
        """For each of those arrays, the read that a replay makes in the place of its own."""
        self._takes_items = True
        self._changed_dicts: dict[int, int] = {}
        """For each dict that has been stored to, the position by way of which it was."""

    def _add(
        self, source: int, reader: Reader, key: Any, value: Any, summarise: Any, summary: Any
    ) -> int:
        self.reads.append(Read(source, reader, key, type(value), summarise, summary))
        self.objects.append(value)
        return len(self.reads)

    def constant(self, value: Any) -> int:
        """The position of a namespace that is always the same object."""
        if id(value) not in self._constants:
            self.check_unchanged(value)
            self._constants[id(value)] = self._add(0, the_key, value, value, nothing, None)
        return self._constants[id(value)]

    # Symbolic numbers

    def is_read_plainly(self, place: Place) -> bool:
        return place in self._done and place not in self.symbols

    def pin_items(self, container: Any) -> None:
        """Before anything but a hook reads the container's items."""
        for number in self.items.pop(id(container), {}).values():
            pinned(number)

    def pin_all_items(self) -> None:
        """Before code of our own that may copy any container. None has symbols from now on."""
        self._takes_items = False
        while self.items:
            for number in self.items.popitem()[1].values():
                pinned(number)

    def item(self, container: Any, key: Any, plain: Any) -> Any:
        """What a hook gives for an item that it has found. An index must not be negative."""
        number = self.items.get(id(container), {}).get(key)
        return number if is_symbolic(number) else plain

    def with_symbols(self, container: Any) -> Any:
        """Something with the same items, to be read at once. That of a list follows its changes."""
        if id(container) not in self.items:
            return container
        if type(container) is dict:
            return {key: self.item(container, key, plain) for key, plain in container.items()}
        items = map(partial(self.item, container), itertools.count(), container)
        return items if type(container) is list else tuple(items)

    def _changing_parts(self, source: int, reader: Reader, key: Any, container: Any) -> set[int]:
        """Python itself reads those of a function's defaults, and of a `partial`."""
        changes = self._changes
        if changes is None or not changes.items or reader in (getattr, the_key):
            return set()
        kind = type(container)
        is_named_tuple = issubclass(kind, tuple) and not adds_special_methods(kind)
        if not (kind in (list, tuple, dict) or is_named_tuple) or not self._takes_items:
            return set()
        return changes.items.get((None, *path_of(self.reads, source, key)), set())

    def _open_extents(self, position: int) -> None:
        read, array, expressions = self.reads[-1], self.objects[-1], self._journal.expressions
        assert self._changes is not None
        dims = self._changes.dimensions(path_of(self.reads, read.source, read.key))
        summarise = partial(_outline, dims)
        if not dims or dims[-1] >= array.ndim or array.dtype.hasobject:
            return
        if not (outline := summarise(array)):
            return
        shape = list(array.shape)
        for dim in dims:
            at = self._add(position, extent_of, dim, shape[dim], itself, shape[dim])
            shape[dim] = expressions.source(shape[dim], at)
        self.shapes[position] = tuple(shape)
        self.outlines[position] = read._replace(summarise=summarise, summary=outline)

    # Stores

    def note_store(self, place: Place, value: Any) -> None:
        self._done.add(place)
        if is_symbolic(value):
            self.symbols[place] = value
        else:
            self.symbols.pop(place, None)

    def note_changed_dict(self, table: dict[Any, Any], position: int) -> None:
        """By way of the object at this position. No other way to the dict would see the store."""
        ways = (self._constants.get(id(table), position), self.positions.get(id(table), position))
        if {*ways, self._changed_dicts.setdefault(id(table), position)} != {position}:
            self._journal.refuse("it changes a dict that it also reaches in another way")

    def check_unchanged(self, table: Any, position: int = -1) -> None:
        """Before a dict is read by way of the object at this position."""
        if self._changed_dicts.get(id(table), position) != position:
            self._journal.refuse("it changes a dict that it also reaches in another way")

    @property
    def has_changed_dicts(self) -> bool:
        return bool(self._changed_dicts)
