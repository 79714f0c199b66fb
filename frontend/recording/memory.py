"""Which traced array stands for which memory, so that aliases see each other's writes."""

from __future__ import annotations

import weakref
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ...targets.shards import Array
from .segment import type_of
from .traced import Traced, become_view, pick, stride_order, view_of
from .windows import Window, address_of, find_in

if TYPE_CHECKING:
    from .recorder import Recorder

_MAX_OVERLAP_WORK = 10_000


class Loan:
    """The base of an array given to unwatched code. It lives as long as any view of that array."""

    def __init__(self, array: Array) -> None:
        self.base = array
        as_bytes = array.view(np.dtype((np.void, array.itemsize)))
        self.__array_interface__ = as_bytes.__array_interface__

    def array(self) -> Array:
        return np.asarray(self).view(self.base.dtype)


def owner_of(array: Any) -> Any:
    """The array that all views of this memory lead back to."""
    while isinstance(base := array.base, np.ndarray) or isinstance(
        base := getattr(base, "base", None), np.ndarray
    ):
        array = base
    return array


def same_bits(left: Any, right: Any) -> bool:
    if type(left) is not np.ndarray or type(right) is not np.ndarray:
        return False
    if left.dtype.kind == "c":
        return all(same_bits(part(left), part(right)) for part in (np.real, np.imag))
    word = np.dtype(f"u{left.itemsize}")
    return np.array_equal(left.view(word), right.view(word))


def _span(array: Array) -> tuple[int, int]:
    if array.flags.forc:
        return (start := address_of(array)), start + array.nbytes
    return byte_bounds(array)


def overlap(left: Array, right: Array) -> bool:
    try:
        return np.shares_memory(left, right, max_work=_MAX_OVERLAP_WORK)  # pyright: ignore[reportArgumentType]
    except np.exceptions.TooHardError:
        return True


def view_for(array: Array, root: Traced, memory: Any = None) -> Traced | None:
    """The array as a view of a root whose memory, or a stand-in for that, holds it."""
    memory = root._memory if memory is None else memory
    if type(memory) is not np.ndarray or memory.dtype != array.dtype or not array.size:
        return None
    if not memory.flags.c_contiguous or (root._is_read_only and array.flags.writeable):
        return None
    if (found := find_in(array, memory)) is not None:
        return pick(root, *found)
    flat = view_of(root, Window(root._type, type_of((root.size,), root.dtype)))
    if (found := find_in(array, memory.reshape(-1))) is not None:
        return pick(flat, *found)
    # Or a part of some other shape of the memory: each stride gives one dimension of that.
    strides = {abs(s) for s, n in zip(array.strides, array.shape) if s and n > 1}
    sizes = [size // array.itemsize for size in sorted({*strides, array.itemsize}, reverse=True)]
    lowest = sum(s * (n - 1) for s, n in zip(array.strides, array.shape) if s < 0)
    first = (address_of(array) + lowest - address_of(memory)) // array.itemsize
    for start in (first % sizes[0], 0) if all(sizes) and first >= 0 else ():
        rows = (root.size - start) // sizes[0]
        shape = (rows, *(outer // inner for outer, inner in pairwise(sizes)))
        count = int(np.prod(shape))
        if found := find_in(array, memory.reshape(-1)[start : start + count].reshape(shape)):
            run = pick(flat, (start,), ((0, 1, count),))
            return pick(view_of(run, Window(run._type, type_of(shape, root.dtype))), *found)
    return None


class Memory:
    """The plain arrays that one call has taken by reference."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = weakref.proxy(recorder)
        self._values: dict[int, weakref.ref[Traced]] = {}
        self._roots: dict[int, list[weakref.ref[Traced]]] = {}
        """By the owner of their memory."""
        self._spans: dict[int, tuple[int, int]] | None = None
        """Where each owner's memory lies, once one is not NumPy's and so may be anywhere."""
        self._pruned_size = 0

    def known(self, array: Any) -> Traced | None:
        """The traced array that is this very object."""
        value = (ref := self._values.get(id(array))) and ref()
        if value is None or value._original is not array:
            return None
        return value if value._type.shape == array.shape and value.dtype == array.dtype else None

    def find(self, array: Array) -> Traced | None:
        """The array as a traced one, if a traced one has any memory of its owner."""
        if (value := self.known(array)) is not None:
            return value
        return self.adopt(array) if self._neighbours(array) else None

    def _known_spans(self) -> dict[int, tuple[int, int]]:
        if self._spans is None:
            owners = (owner_of(root._memory) for key in self._roots for root in self._members(key))
            self._spans = {id(owner): _span(owner) for owner in owners}
        return self._spans

    def _neighbours(self, array: Array) -> list[Traced]:
        owner = array if array.base is None else owner_of(array)
        if self._spans is None and owner.base is None:
            return self._members(id(owner)) if id(owner) in self._roots else []
        low, high = _span(owner)
        spans = self._known_spans().items()
        keys = [key for key, (start, end) in spans if start < high and low < end]
        return [root for key in keys for root in self._members(key)]

    def _members(self, key: int) -> list[Traced]:
        roots = (ref() for ref in self._roots.get(key, ()))
        return [root for root in roots if root is not None and root._base is None]

    def name(self, value: Traced, array: Any) -> None:
        value._original = array
        self._values[id(array)] = weakref.ref(value)

    def publish(self, root: Traced) -> None:
        root._is_visible = True
        if type(root._memory) is np.ndarray:
            owner = owner_of(root._memory)
            self._roots.setdefault(id(owner), []).append(weakref.ref(root))
            if self._spans is not None or owner.base is not None:
                self._known_spans()[id(owner)] = _span(owner)

    def adopt(self, array: Array) -> Traced:
        """A traced array that reads and writes this memory itself."""
        if (value := self.known(array)) is not None:
            return value
        plain = np.asarray(array)
        neighbours = self._neighbours(plain)
        views = (view_for(plain, root) for root in neighbours)
        value = next((view for view in views if view is not None), None)
        if value is None:
            return self.adopt_apart(array)
        value._is_read_only = not plain.flags.writeable
        self.name(value, array)
        return value

    def adopt_apart(self, array: Array, slot: int | None = None) -> Traced:
        """With a root of its own. The tape's `slot` holds the array if the call was given it."""
        recorder, plain = self._recorder, np.asarray(array)
        neighbours = self._neighbours(plain)
        if slot is None and neighbours:
            recorder.tape.refuse("two of its arrays overlap")
        for root in neighbours:
            if root._is_checked and overlap(plain, root._memory):  # pyright: ignore[reportArgumentType]
                recorder.tape.refuse("it writes an array that overlaps another")
                if not root._is_in_memory():
                    recorder.cut("a write to overlapping arrays")
                root._is_checked = False
        value = recorder.holding(plain, slot, may_change=True)
        self.publish(value._root())
        self.name(value, array)
        return value

    def untangle(self, root: Traced) -> None:
        """Before the first write to a root, make those that overlap it views of their owner."""
        root._is_checked, memory = True, root._memory
        if type(memory) is not np.ndarray:
            return
        group = self._neighbours(memory)
        root._is_shared = any(r is not root and overlap(memory, r._memory) for r in group)  # pyright: ignore[reportArgumentType]
        if not root._is_shared:
            return
        recorder = self._recorder
        recorder.tape.refuse("it writes an array that overlaps another")
        owner = np.asarray(owner_of(memory))
        if any(member._is_exposed() for member in group) or not owner.flags.writeable:
            return
        whole = recorder.holding(owner.transpose(stride_order(owner)))
        views = [view_for(member._memory, whole) for member in group]  # pyright: ignore[reportArgumentType]
        if any(view is None for view in views):
            return
        # Earlier steps may read the members' memory as inputs of their own.
        whole._is_checked, recorder.segment.keeps_inputs = True, True
        self.publish(whole)
        for member, view in zip(group, views):
            assert view is not None and view._base is not None
            is_plain = member._is_in_memory() and not member._origins
            written = None if is_plain else recorder.copy(member)
            is_read_only, member._segment, member._memory = member._is_read_only, None, None
            become_view(member, view._base, view._window, view._starts)
            member._is_read_only = is_read_only
            if written is not None:
                recorder.write(member, written)

    def prune(self) -> None:
        if len(self._values) > 2 * self._pruned_size + 256:
            self._values = {key: ref for key, ref in self._values.items() if ref() is not None}
            groups = {key: self._members(key) for key in self._roots}
            self._roots = {
                key: [*map(weakref.ref, roots)] for key, roots in groups.items() if roots
            }
            if self._spans is not None:
                self._spans = {key: span for key, span in self._spans.items() if key in self._roots}
            self._pruned_size = len(self._values)
