"""Makes `ShardedArray`s of the arrays that leave a call on a mesh."""

from collections import Counter
from functools import partial
from typing import Any
from weakref import ref

import numpy as np

from ...dialects.support.dtypes import compiles
from ...runtime.aliases import Alias, IndexMaps
from ...runtime.locks import RECORDING_LOCK
from ...runtime.sharded import ShardedArray
from ..capture.watcher import Watcher
from ..numpy.placements import checked_placement, place
from ..numpy.values import is_array, lift
from ..recording.index_maps import Placed
from ..recording.journal import Entry, Place
from ..recording.traced import Traced, is_traced


def placed_copy(watcher: Watcher, leaf: Any, text: str | None, path: str) -> Any:
    """An array of the result as a value of its own, in its stated placement."""
    recorder, leaf = watcher.recorder, watcher.see(leaf)
    if text is not None and (is_array(leaf) or isinstance(leaf, np.generic)):
        return place(recorder, "annotate", leaf, text, path, is_result=True)
    with RECORDING_LOCK:
        return recorder.copy(lift(leaf)) if is_array(leaf) and compiles(leaf.dtype) else leaf


def _link(index_maps: IndexMaps, arrays: list[Any]) -> list[Any]:
    view, source = arrays
    view._alias = Alias(source, index_maps)
    return []


class MeshResults:
    """A view gets shards of its own, and stays tied to its array if that outlives the call."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher, self._recorder = watcher, watcher.recorder
        self._copies: dict[tuple[int, str | None], tuple[Any, Traced]] = {}
        self._views: list[tuple[Traced, ref[Traced], IndexMaps]] = []
        self._shared: list[Traced] = []

    def _lies_as(self, value: Traced, text: str | None, path: str) -> bool:
        """Whether it is a whole `ShardedArray` in this placement already, or will be one."""
        if type(sharded := value._original) is ShardedArray:
            wanted = value._placement
            if text is not None:
                wanted = checked_placement(text, sharded.mesh, value.ndim, path)
            return wanted in (None, sharded._placement)
        is_plain = type(value._memory) is np.ndarray
        is_placed = not value._is_scalar or (value._is_in_memory() and not value._is_visible)
        return text is None and value._base is None and not is_plain and is_placed

    def result(self, leaf: Any, text: str | None, path: str) -> Any:
        value = self._watcher.see(leaf)
        if not is_traced(value) or not compiles(value.dtype):
            return placed_copy(self._watcher, value, text, path)
        value = self._recorder.by_reference(value)
        if self._lies_as(value, text, path):
            return value
        if (id(value), text) not in self._copies:
            copy = placed_copy(self._watcher, value, text, path)
            self._copies[id(value), text] = (value, copy)
            if value.size and not value._is_scalar:
                self._views.append((copy, ref(value._root()), Place.of(value).index_maps))
        return self._copies[id(value), text][1]

    def stored(self, value: Traced) -> Any:
        """For a value that is left in an object. Parts of arrays are gathered, and stay views."""
        root = value._root()
        if value is root or value._original is not None or value.size != root.size:
            return value
        is_placed = any(type(index_map) is Placed for index_map, _ in Place.of(value).index_maps)
        return self.result(value, None, "") if is_placed or not root._is_visible else value

    def release(self) -> None:
        """Before the last trace runs: an array that only one view refers to need not be stored."""
        counts = Counter(id(root()) for _, root, _ in self._views)
        roots = (root() for _, root, _ in self._views)
        self._shared = [root for root in roots if root is not None and counts[id(root)] > 1]
        self._copies.clear()

    def link(self) -> None:
        """After it has run."""
        for copy, weak_root, index_maps in self._views:
            if (root := weak_root()) is not None and root._memory is not None:
                link = partial(_link, index_maps)
                link([copy._memory, root._memory])
                self._recorder.journal.add(Entry(link, [copy._slot, root._slot], [], frozenset()))
