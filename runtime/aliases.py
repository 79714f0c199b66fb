"""Keeps a `ShardedArray` in step with the array of which NumPy would have made it a view."""

import sys
from collections.abc import Sequence
from mmap import mmap
from typing import Any

import numpy as np

from ..targets.shards import Array
from .cpython.headers import UNSHARED

IndexMaps = Sequence[tuple[Any, tuple[int, ...]]]
"""How a view lies in an array, as the recorder's index maps and their starts."""


def seen_through(index_maps: IndexMaps, array: Array) -> Array:
    for index_map, starts in index_maps:
        array = index_map.apply(array, starts)
    return array


def same_bits(left: Any, right: Any) -> bool:
    if type(left) is not np.ndarray or type(right) is not np.ndarray:
        return False
    if left.dtype.kind == "c":
        return all(same_bits(part(left), part(right)) for part in (np.real, np.imag))
    word = np.dtype(f"u{left.itemsize}")
    return np.array_equal(left.view(word), right.view(word))


class Alias:
    """Ties shards to a source, which holds the true elements. The shards follow when next read.

    It lasts until nothing else refers to the source, and so nobody could tell the two apart.
    """

    def __init__(self, source: Any, index_maps: IndexMaps = ()) -> None:
        if not isinstance(source, np.ndarray) and (inner := source._live_alias()) is not None:
            source, index_maps = inner.source, (*inner.index_maps, *index_maps)
        self.is_plain = isinstance(source, np.ndarray)
        if self.is_plain:
            source, index_maps = seen_through(index_maps, np.asarray(source)).view(), ()
        self.source: Any = source
        self.index_maps = tuple(index_maps)
        self._seen = self.source.copy() if self.is_plain else self.source._version

    def is_needed(self) -> bool:
        if sys.getrefcount(self.source) > UNSHARED:
            return True
        if not self.is_plain:
            return self.source._live_alias() is not None
        view = self.source
        while getattr(view, "base", None) is not None:
            if sys.getrefcount(view.base) > UNSHARED or isinstance(view.base, mmap | memoryview):
                return True
            view = view.base
        return False

    def news(self) -> Array | None:
        """The elements, if they have changed since this was last asked."""
        if self.is_plain:
            if same_bits(self.source, self._seen):
                return None
            self._seen = self.source.copy()
            return self._seen
        self.source._live_alias()
        if self._seen == self.source._version:
            return None
        self._seen = self.source._version
        return seen_through(self.index_maps, self.source._part(None))


def read_only(array: Any) -> Any:
    """A view that refuses writes. Anything but a plain array is given back."""
    if type(array) is np.ndarray:
        array = array.view()
        array.flags.writeable = False
    return array
