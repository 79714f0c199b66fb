"""Records the array operations of one call, and runs them a segment at a time."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..dialects.dtypes import DType, compiles
from ..dialects.errors import CompileError
from ..dialects.mesh import Mesh
from ..runtime.sharded import ShardedArray
from ..targets.shards import Array
from .locations import user_location
from .programs import Programs
from .segment import Segment, Structure
from .traced import Alias, Traced, Unsupported, View, owner_of

MAX_STEPS = 8192

_active = threading.local()


def active_recorder() -> Recorder | None:
    return getattr(_active, "recorder", None)


def _same_bits(left: Array, right: Array) -> bool:
    word = np.dtype(f"u{left.itemsize}")
    return np.array_equal(left.view(word), right.view(word))


def _is_frozen(array: Array) -> bool:
    owner = owner_of(array)
    return owner.base is None and not (owner.flags.writeable or array.flags.writeable)


class Recorder:
    def __init__(
        self,
        array_type: type[Traced],
        programs: Programs,
        mesh: Mesh | None,
        fastmath: bool,
        forbids_cuts: str | None,
    ) -> None:
        """`forbids_cuts` names the option that needs the call to be one segment, if any does."""
        self.array_type, self.programs, self.mesh = array_type, programs, mesh
        self.fastmath, self.forbids_cuts = fastmath, forbids_cuts
        self.segment = Segment()
        self.location = user_location()
        """Of the NumPy call that is being recorded."""
        self._pending: list[weakref.ref[Traced]] = []
        self._reshapes: list[weakref.ref[Traced]] = []
        self._snapshots: dict[Any, Array] = {}
        # Memory that plain NumPy code can write at any time, unseen.
        self._exposed: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()

    @contextmanager
    def recording(self) -> Iterator[None]:
        _active.recorder = self
        try:
            yield
        finally:
            _active.recorder = None

    def holding(self, data: Array | ShardedArray) -> Traced:
        value = self.array_type(self, data.shape, data.dtype)
        value._data = data
        return value

    def constant(self, number: Any, dtype: DType) -> Traced:
        value = self.holding(np.array(number, dtype))
        value._is_constant = True
        return value

    def lift(self, operand: Any) -> Traced:
        """Any operand as a value of this recorder. Plain arrays are taken as they are now."""
        if isinstance(operand, Traced):
            if operand._recorder is self:
                return operand
            operand = operand._recorder.look(operand, "a value of another call")
        if isinstance(operand, ShardedArray) and operand.mesh == self.mesh:
            return self.holding(operand)
        if isinstance(operand, bool | int | float | np.generic):
            return self.constant(operand, np.asarray(operand).dtype)
        if isinstance(operand, list | tuple | range | ShardedArray) and not _holds_traced(operand):
            return self.holding(np.array(operand))
        if type(operand) is not np.ndarray:
            raise Unsupported
        return self._snapshot(operand)

    def _snapshot(self, array: Array) -> Traced:
        """Uses share a copy but not a node: the structure must not depend on addresses."""
        if not compiles(array.dtype):
            raise Unsupported
        if _is_frozen(array):
            return self.holding(array)
        key = (id(owner_of(array)), array.shape, array.dtype)
        known = self._snapshots.get(key)
        if known is None or not _same_bits(known, array):
            known = self._snapshots[key] = array.copy()
        return self.holding(known)

    def record(
        self,
        name: str,
        operands: Sequence[Traced],
        shape: tuple[int, ...],
        dtype: DType,
        **properties: Any,
    ) -> Traced:
        if not compiles(dtype):
            raise Unsupported
        if len(self.segment.steps) >= MAX_STEPS and self.forbids_cuts is None:
            self.flush("the longest segment")
        nodes = tuple(map(self.node, operands))
        node = self.segment.add(name, nodes, tuple(properties.items()), dtype, shape, self.location)
        return self._pend(self.array_type(self, shape, dtype), node)

    def _pend(self, value: Traced, node: int) -> Traced:
        value._segment, value._node, value._is_private = self.segment, node, True
        self._pending.append(weakref.ref(value))
        return value

    def copy(self, value: Traced) -> Traced:
        return self._pend(self.array_type(self, value.shape, value.dtype), self.node(value))

    def assign(self, target: Traced, value: Traced) -> None:
        """Overwrite an array by renaming, which is right only if nothing else shares it."""
        if not target._is_private or target._live_alias() is not None:
            raise Unsupported
        node = self.node(value)
        target._data = target._placement = None
        self._pend(target, node)

    def view(
        self,
        name: str,
        parent: Traced,
        shape: tuple[int, ...],
        replay: Callable[[Array], Array],
        starts: tuple[int, ...] = (),
        **properties: Any,
    ) -> Traced:
        alias = parent._live_alias() or Alias()
        parent._alias = weakref.ref(alias)
        value = self.array_type(self, shape, parent.dtype)
        settings = tuple(properties.items())
        value._view = View(parent, name, settings, starts, self.location, alias, replay)
        if name == "reshape":
            self._reshapes.append(weakref.ref(value))
            if self._exposed and self._is_exposed(parent._unwind()[0]):
                self._in_memory(value)
        return value

    def _is_exposed(self, value: Traced) -> bool:
        return type(value._data) is np.ndarray and id(owner_of(value._data)) in self._exposed

    def node(self, value: Traced) -> int:
        segment = self.segment
        if value._segment is segment:
            return value._node
        if value._view is None and not self._exposed:
            value._segment, value._node = segment, self._enter(value)
            return value._node
        root, views = value._unwind(segment)
        stable = not (self._exposed and self._is_exposed(root))
        if root._segment is segment:
            node = root._node
        elif stable:
            node = root._node = self._enter(root)
            root._segment = segment
        else:
            node = self.node(self._snapshot(np.asarray(root._data)))
        for view in views:
            assert view._view is not None
            _, name, properties, starts, location, _, _ = view._view
            node = segment.add(name, (node,), properties, view.dtype, view.shape, location)
            segment.numbers += starts
            if stable:
                view._segment, view._node = segment, node
        return node

    def _enter(self, value: Traced) -> int:
        segment, data = self.segment, value._data
        assert data is not None
        if not compiles(value._dtype):
            raise Unsupported
        if value._is_constant:
            segment.scalars.append(np.asarray(data))
            return segment.add("constant", (), (), value._dtype, (), self.location)
        held = data._placement if isinstance(data, ShardedArray) else None
        segment.inputs.append(data)
        segment.input_names.append(value._name)
        stated = (("placement", held or value._placement),)
        node = segment.add("input", (), stated, value.dtype, value.shape, None)
        if held is not None and value._placement not in (None, held):
            stated = (("placement", value._placement),)
            return segment.add(
                "redistribute", (node,), stated, value.dtype, value.shape, self.location
            )
        return node

    def structure(self, outputs: Sequence[Traced]) -> Structure:
        nodes = tuple([self.node(value) for value in outputs])
        return Structure(tuple(self.segment.steps), nodes, self.mesh, self.fastmath)

    def refuse_cut(self, reason: str) -> None:
        if self.forbids_cuts is not None and active_recorder() is self:
            message = (
                f"{reason} cannot be compiled, and {self.forbids_cuts} needs the whole call to be"
            )
            raise CompileError(message, user_location())

    def flush(self, reason: str | None) -> None:
        """Compute the values that are still referenced. No reason means the end of the call."""
        live = {id(value): value for ref in self._pending if (value := ref()) is not None}
        if live:
            outputs = list(live.values())
            results = self.programs.run(self.structure(outputs), self.segment)
            for value, result in zip(outputs, results):
                value._data, value._segment = result, None
            if reason is not None:
                self.programs.stats._flushes[reason, user_location()] += 1
        # Values that outlive the segment must not keep its inputs alive.
        self.segment.inputs.clear()
        self._reshapes = [ref for ref in self._reshapes if ref() is not None]
        self.segment, self._pending, self._snapshots = Segment(), [], {}

    def count_fallback(self, reason: str) -> None:
        self.programs.stats._fallbacks[reason, user_location()] += 1

    def look(self, value: Traced, reason: str) -> Array:
        """The elements, for reading at once. A sharded value stays on its ranks."""
        self.refuse_cut(reason)
        root, views = value._unwind()
        if root._data is None:
            self.flush(reason)
        array = np.asarray(root._data)
        for view in views:
            assert view._view is not None
            array = view._view.replay(array)
        return array

    def hand_over(self, values: Sequence[Traced], reason: str) -> list[Array]:
        """The arrays' own memory, for NumPy to read or write."""
        self.refuse_cut(reason)
        self.flush(reason)
        arrays = [self._in_memory(value) for value in values]
        # Some reshapes are copies, and must be made before a write can come between.
        reshapes = [value for ref in self._reshapes if (value := ref()) is not None]
        self._reshapes = []
        for value in reshapes:
            if isinstance(value._unwind()[0]._data, ShardedArray):
                self._reshapes.append(weakref.ref(value))
            else:
                self._in_memory(value)
        return arrays

    def _in_memory(self, value: Traced) -> Array:
        root, views = value._unwind()
        if isinstance(sharded := root._data, ShardedArray):
            root._data, root._placement = np.asarray(sharded), root._placement or sharded._placement
            # A write to a gathered argument would never reach the caller's shards.
            root._data.flags.writeable = root._is_private
        root._is_private = False
        array = np.asarray(root._data)
        for view in views:
            assert view._view is not None
            array = view._data = view._view.replay(array)
        return array

    def expose(self, array: Array) -> None:
        owner = owner_of(array)
        self._exposed[id(owner)] = owner

    def result(self, value: Traced) -> Any:
        """What the caller gets for a value, once the call is over."""
        if isinstance(value._data, ShardedArray):
            return value._data
        array = self._in_memory(value)
        return array[()] if value._is_scalar else array


def _holds_traced(operand: Any) -> bool:
    nested = isinstance(operand, list | tuple)
    return any(map(_holds_traced, operand)) if nested else isinstance(operand, Traced)
