"""The state behind a traced array, which is either a root or a view of a base.

A root is pending (a step of the present segment) or in memory. A view holds no elements: a write
through it is recorded as an update of its root, so the steps stay pure.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...dialects.support.dtypes import DType
from ...dialects.support.mesh import Placement
from ...runtime.aliases import read_only
from ...targets.shards import Array
from ..execution.steps import Data, Shape, StepList, Type
from ..execution.symbolic import Number, value_of
from .index_maps import IndexMap, Pick, Strided, narrowed


class Owner(Protocol):
    """What an array needs of the recorder that made it. `recorder_of` gives the whole."""

    array_type: type[Traced]
    is_lazy: bool


class Traced:
    """The fields start with an underscore so that they hide nothing of `np.ndarray`'s.

    None may be called `_data` or `_mask`, which `np.ma` looks for on any object.
    """

    _type: Type
    _is_scalar = False
    """NumPy would have given a scalar, which is immutable, and not a 0-d array."""
    _is_weak = False
    """It would have been a number of Python's own, which takes its dtype from other operands."""
    _is_read_only = False
    _is_permuted = False
    """Its dimensions may not be in the order of their strides."""
    _original: Any = None
    """The plain array that it stands for, once there is one."""
    _node = -1

    # A root's. One that is written in a segment has both a node there and memory, which is stale.
    _recorder: Owner
    _segment: StepList | None = None
    _memory: Data | None = None
    _entry = -1
    """The node of `_memory` in `_segment`."""
    _is_visible = False
    """Others know its memory, so writes must reach it."""
    _is_checked = False
    _is_shared = False
    """Another root overlaps it. That is found out at the first write, which sets `_is_checked`."""
    _owner: weakref.ref[Traced] | None = None
    """The view that NumPy would have made as a new array, as in Fortran order."""
    _exposure: weakref.ref[Any] | None = None
    """Alive while unwatched code holds its memory, and so can read or write it at any time."""
    _is_operand = False
    """It is a copy of a plain operand, and the user never sees it."""
    _is_static = False
    """Python may read its elements: it is a constant, or a small captured table of integers."""
    _error: Exception | None = None
    _placement: Placement | None = None
    _name: str | None = None
    _slot = -1
    _origins: dict[object, Any] | None = None
    """Where its memory's contents come from, for each autodiff tape in which they vary."""

    # A view's.
    _base: Traced | None = None
    _index_map: IndexMap
    _starts: Shape = ()
    _read_from: tuple[StepList | None, int] = (None, -1)
    """The node of the base from which `_node` was read."""

    @property
    def shape(self) -> Shape:
        return self._type.shape

    @property
    def dtype(self) -> DType:
        return self._type.dtype

    @property
    def ndim(self) -> int:
        return len(self._type.shape)

    @property
    def size(self) -> int:
        return self._type.size

    def _root(self) -> Traced:
        value = self
        while value._base is not None:
            value = value._base
        return value

    def _is_in_memory(self) -> bool:
        """Whether a root's memory is up to date."""
        is_written = self._segment is not None and self._node != self._entry
        return self._memory is not None and not is_written

    def _is_locked(self) -> bool:
        """Whether a root's memory is read-only, as it may have been made since it was traced."""
        return type(self._memory) is np.ndarray and not self._memory.flags.writeable

    def _is_exposed(self) -> bool:
        return self._exposure is not None and self._exposure() is not None

    def _as_numpy_gives(self, array: Any) -> Any:
        """Given its elements."""
        return array[()] if self._is_scalar else array

    def _within(self, memory: Array) -> Array:
        """This array, given its root's memory."""
        array = self._located(memory)
        return read_only(array) if self._is_read_only and array.flags.writeable else array

    def _located(self, memory: Array) -> Array:
        """It takes the present values of symbolic extents and offsets, and pins none."""
        if self._base is None:
            return memory
        index_map, starts = self._index_map.numbered(value_of), tuple(map(value_of, self._starts))
        return index_map.apply(self._base._located(memory), starts)


def is_traced(value: object) -> bool:
    return issubclass(type(value), Traced)


def class_of(value: Any) -> type:
    """Its type, or the one that it stands for. No `__class__` of a user's is asked."""
    return value.__class__ if is_traced(value) or type(value) is Number else type(value)


def original_of(value: Any) -> Any:
    """The plain array that it stands for, if it is traced and has one. Otherwise itself."""
    return value._original if is_traced(value) and value._original is not None else value


def view_of(base: Traced, index_map: IndexMap, starts: Shape = ()) -> Traced:
    view = object.__new__(base._root()._recorder.array_type)
    become_view(view, base, index_map, starts)
    return view


def become_view(view: Traced, base: Traced, index_map: IndexMap, starts: Shape) -> None:
    view._type, view._base, view._index_map, view._starts = index_map.view, base, index_map, starts
    view._is_read_only = base._is_read_only
    view._is_permuted = index_map.is_permuted or base._is_permuted


def pick(value: Traced, offsets: Shape, picks: tuple[Pick, ...]) -> Traced:
    """The view that begins at this element and has these dimensions."""
    if value._base is not None and type(value._index_map) is Strided:
        view = view_of(value._base, *narrowed(value._index_map, value._starts, offsets, picks))
    else:
        view = view_of(value, *narrowed(value._type, (), offsets, picks))
    view._is_read_only = value._is_read_only
    return view


def permute(value: Traced, order: Sequence[int]) -> Traced:
    shape = value.shape
    return pick(value, (0,) * len(shape), tuple([(dim, 1, shape[dim]) for dim in order]))


@lru_cache(maxsize=1024)
def dense_layout(type_: Type) -> Array:
    strides = np.cumprod([type_.dtype.itemsize, *type_.shape[:0:-1]])[::-1][: len(type_.shape)]
    return as_strided(np.empty(1, type_.dtype), type_.shape, strides.tolist())


def layout_of(value: Traced) -> Array:
    """An array with the strides that NumPy's would have. Its elements must never be touched."""
    root = value._root()
    memory = root._memory if type(root._memory) is np.ndarray else dense_layout(root._type.fixed)
    return value._located(memory)


def may_repeat(value: Traced) -> bool:
    """Whether a stride may be zero, as after a broadcast."""
    while value._base is not None:
        if value._index_map.repeats:
            return True
        value = value._base
    return type(value._memory) is np.ndarray and 0 in value._memory.strides


def view_within(value: Traced, layout: Array) -> Array | None:
    """As `_within`, but None where a root of this layout would need a copy."""
    if value._base is None:
        return layout
    if (base := view_within(value._base, layout)) is None:
        return None
    if type(value._index_map) is not IndexMap:
        return value._index_map.apply(base, value._starts)
    try:
        return base.reshape(value.shape, copy=False)
    except ValueError:
        return None


def stride_order(array: Array) -> Shape:
    """The dimensions from the slowest to the fastest. Those that never move keep their places."""
    moving = [dim for dim, stride in enumerate(array.strides) if stride and array.shape[dim] > 1]
    ranked = iter(sorted(moving, key=lambda dim: -abs(array.strides[dim])))
    return tuple([next(ranked) if dim in moving else dim for dim in range(array.ndim)])
