"""Which traced array stands for which memory, so that aliases see each other's writes."""

import weakref
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from ...dialects.support.mesh import Mesh, Placement
from ...runtime.cpython.headers import address_of
from ...runtime.sharded import ShardedArray, lending
from ...targets.shards import Array
from ..execution.steps import Data, Properties, Shape, TypedOp, typed_op
from .footprints import Footprints, overlap, span_of_bytes
from .index_maps import IndexMap, Placed, find_in
from .journal import Journal
from .segment import Segment
from .traced import Traced, become_view, pick, stride_order, view_of

_FEW = 8
"""So many arrays of one owner are compared without an index."""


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


def view_for(array: Array, root: Traced, memory: Any = None) -> Traced | None:
    """The array as a view of a root whose memory, or a stand-in for that, holds it."""
    memory = root._memory if memory is None else memory
    if type(memory) is not np.ndarray or memory.dtype != array.dtype or not array.size:
        return None
    if not memory.flags.c_contiguous or (root._is_read_only and array.flags.writeable):
        return None
    if (found := find_in(array, memory)) is not None:
        return pick(root, *found)
    flat = view_of(root, IndexMap(root._type, (root.size,)))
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
            return pick(view_of(run, IndexMap(run._type, shape)), *found)
    return None


class Host(Protocol):
    """What `Memory` needs of its recorder, to make arrays into views of each other."""

    journal: Journal
    segment: Segment
    mesh: Mesh | None

    def holding(
        self, data: Data, slot: int | None = None, may_change: bool = False, shape: Shape = ()
    ) -> Traced: ...
    def stating(self, placement: Placement | None, mesh: Mesh | None) -> Properties: ...
    def way_back(self, base: Traced, mesh: Mesh) -> TypedOp | None: ...
    def copy(self, value: Traced) -> Traced: ...
    def write(self, target: Traced, value: Traced) -> None: ...
    def graph_break(self, reason: str) -> None: ...


class Memory:
    """The arrays that one call has taken by reference, or "adopted"."""

    def __init__(self, recorder: Host) -> None:
        self._recorder: Host = weakref.proxy(recorder)
        self._values: dict[int, weakref.ref[Traced]] = {}
        self._roots: dict[int, list[weakref.ref[Traced]]] = {}
        """By the owner of their memory."""
        self._spans: dict[int, tuple[int, int]] | None = None
        """Where each owner's memory lies, once one is not NumPy's and so may be anywhere."""
        self._indexes: dict[int, Footprints[weakref.ref[Traced]]] = {}
        """For the owners that have many roots."""
        self._aliases: list[Traced] = []
        """Sharded arrays that are views of others. They can be read as they are, until a write."""
        self._has_written = False
        self._kept: list[Traced] = []
        """Those that follow a loan. They must stay known for the rest of the call."""
        self._pruned_size = 0

    def known(self, array: Any) -> Traced | None:
        """The traced array that is this very object."""
        value = (ref := self._values.get(id(array))) and ref()
        if value is None or value._original is not array:
            return None
        type_ = value._type.fixed
        return value if type_.shape == array.shape and type_.dtype == array.dtype else None

    def find(self, array: Array) -> Traced | None:
        """The array as a traced one, if a traced one has any memory of its owner."""
        if (value := self.known(array)) is not None:
            return value
        return self.adopt(array) if self._neighbours(array) else None

    def _known_spans(self) -> dict[int, tuple[int, int]]:
        if self._spans is None:
            owners = (owner_of(root._memory) for key in self._roots for root in self._members(key))
            self._spans = {id(owner): span_of_bytes(owner) for owner in owners}
        return self._spans

    def _owners(self, array: Array) -> list[int]:
        owner = array if array.base is None else owner_of(array)
        if self._spans is None and owner.base is None:
            return [id(owner)] if id(owner) in self._roots else []
        low, high = span_of_bytes(owner)
        return [
            key for key, (start, end) in self._known_spans().items() if start < high and low < end
        ]

    def _neighbours(self, array: Array) -> list[Traced]:
        """All roots that overlap the array are among them."""
        return [root for key in self._owners(array) for root in self._members(key, array)]

    def _members(self, key: int, near: Array | None = None) -> list[Traced]:
        refs = self._roots.get(key, ())
        if near is not None and len(refs) > _FEW:
            index = self._indexes.setdefault(key, Footprints())
            for ref in refs[len(index.items) :]:
                memory = getattr(ref(), "_memory", None)
                index.add(memory if type(memory) is np.ndarray else np.empty(0), ref)
            refs = index.near(near)
        roots = (ref() for ref in refs)
        return [
            x for x in roots if x is not None and x._base is None and type(x._memory) is np.ndarray
        ]

    def name(self, value: Traced, array: Any) -> None:
        """Note that the value stands for this plain array."""
        value._original = array
        self._values[id(array)] = weakref.ref(value)

    def publish(self, root: Traced) -> None:
        """Note that code outside the recorder knows this root's memory, so writes must reach it."""
        root._is_visible = True
        if type(root._memory) is np.ndarray:
            owner = owner_of(root._memory)
            self._roots.setdefault(id(owner), []).append(weakref.ref(root))
            if self._spans is not None or owner.base is not None:
                self._known_spans()[id(owner)] = span_of_bytes(owner)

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

    def adopt_apart(self, array: Data, slot: int | None = None, shape: Shape = ()) -> Traced:
        """With a root of its own. The journal's `slot` holds the array if the call was given it."""
        if isinstance(array, ShardedArray):
            return self._adopt_sharded(array, slot)
        recorder, plain = self._recorder, np.asarray(array)
        neighbours = self._neighbours(plain)
        if slot is None and neighbours:
            recorder.journal.refuse("two of its arrays overlap")
        for root in neighbours:
            if root._is_checked and overlap(plain, root._memory):  # pyright: ignore[reportArgumentType]
                recorder.journal.refuse("it writes an array that overlaps another")
                if not root._is_in_memory():
                    recorder.graph_break("a write to overlapping arrays")
                root._is_checked = False
        value = recorder.holding(plain, slot, may_change=True, shape=shape)
        self.publish(value._root())
        self.name(value, array)
        return value

    def _adopt_sharded(self, array: ShardedArray, slot: int | None) -> Traced:
        if slot is None:
            self._recorder.journal.refuse("it uses a sharded array that no guard has found")
        value = self._recorder.holding(array, slot)
        value._is_visible = True
        is_given_twice = self.known(array) is not None
        if is_given_twice:
            value._original = array
        else:
            self.name(value, array)
        if is_given_twice or array._live_alias() is not None:
            self._aliases.append(value)
        if self._has_written:
            self.resolve_aliases()
        return value

    def follow_loans(self) -> bool:
        """A sharded array becomes a view of a gathered one that unwatched code has kept."""
        if not (loans := lending.loans):
            return False
        while loans:
            sharded = loans.pop()
            if self._recorder.mesh is not None and sharded._live_alias() is not None:
                root = self.known(sharded)
                self._aliases.append(self.adopt_apart(sharded) if root is None else root)
                self._kept.append(self._aliases[-1])
                self.resolve_aliases()
        return True

    def resolve_aliases(self) -> None:
        """Before a write, make each sharded array that is a view of another a view here too."""
        self._has_written, recorder = True, self._recorder
        while self._aliases:
            root = self._aliases.pop()
            sharded = root._original
            if root._base is not None or (base := self._source_of(root, sharded)) is None:
                continue
            recorder.journal.refuse("it writes, and a sharded array of its is a view of another")
            stated = recorder.stating(root._placement or sharded._placement, sharded.mesh)
            there = typed_op("redistribute", root.shape, root.dtype, stated)
            root._segment = root._memory = None
            become_view(root, base, Placed(there, recorder.way_back(base, sharded.mesh)), ())

    def _source_of(self, root: Traced, sharded: ShardedArray) -> Traced | None:
        """Another traced array that has the same elements, in the same memory."""
        if (first := self.known(sharded)) is not None and first is not root:
            return first
        if (alias := sharded._live_alias()) is None:
            return None
        base = self.adopt(alias.source) if alias.is_plain else self.known(alias.source)
        base = self.adopt_apart(alias.source) if base is None else base
        for index_map, starts in alias.index_maps:
            base = view_of(base, index_map, starts)
        return base

    def is_alone(self, root: Traced) -> bool:
        """Whether a write to the root reaches no other."""
        if self._aliases or root._base is not None or root._is_shared:
            return False
        if (
            root._is_checked
            or not root._is_visible
            or type(memory := root._memory) is not np.ndarray
        ):
            return True
        others = (other for other in self._neighbours(memory) if other is not root)
        return not any(overlap(memory, other._memory) for other in others)  # pyright: ignore[reportArgumentType]

    def forget(self, roots: Sequence[Traced]) -> None:
        """These were adopted, but no step uses them. Their arrays are plain ones again."""
        if not (gone := set(map(id, roots))):
            return
        journal = self._recorder.journal
        journal.kept = [x for x in journal.kept if id(x) not in gone]
        values = ((key, ref, ref()) for key, ref in self._values.items())
        self._values = {k: r for k, r, x in values if x is not None and id(x._root()) not in gone}
        for key in {id(owner_of(root._memory)) for root in roots} & self._roots.keys():
            self._roots[key] = [ref for ref in self._roots[key] if id(ref()) not in gone]
            self._indexes.pop(key, None)

    def untangle(self, root: Traced) -> None:
        """Before the first write to a root, make those that overlap it views of their owner."""
        root._is_checked, memory = True, root._memory
        if type(memory) is not np.ndarray:
            return
        others = (other for other in self._neighbours(memory) if other is not root)
        root._is_shared = any(overlap(memory, other._memory) for other in others)  # pyright: ignore[reportArgumentType]
        if not root._is_shared:
            return
        group = [member for key in self._owners(memory) for member in self._members(key)]
        recorder = self._recorder
        recorder.journal.refuse("it writes an array that overlaps another")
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
            become_view(member, view._base, view._index_map, view._starts)
            member._is_read_only = is_read_only
            if written is not None:
                recorder.write(member, written)

    def prune(self) -> None:
        """Forget dead arrays whenever the tables have doubled, so the cost stays linear."""
        if len(self._values) > 2 * self._pruned_size + 256:
            self._values = {key: ref for key, ref in self._values.items() if ref() is not None}
            groups = {key: self._members(key) for key in self._roots}
            self._roots = {
                key: [*map(weakref.ref, roots)] for key, roots in groups.items() if roots
            }
            self._indexes.clear()
            if self._spans is not None:
                self._spans = {key: span for key, span in self._spans.items() if key in self._roots}
            self._pruned_size = len(self._values)
