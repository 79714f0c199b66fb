"""Index maps: how a view lies in its base, as steps that read and write it, and in NumPy.

The offsets, called `starts`, are kept apart, so `x[1:4]` and `x[2:5]` have the same map.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from ...dialects.support.dtypes import DType, compiles, part_dtype
from ...dialects.trace.meanings import window_index
from ...runtime.cpython.headers import address_of
from ...targets.shards import Array
from ..execution.steps import Shape, StepList, Type, TypedOp, Unsupported, type_of, typed_op
from ..locations import CallSite

Pick = tuple[int | None, int, int]
"""A dimension of a view: the one that it runs along or None, its step, and its extent."""

Evaluate = Callable[[Any], int]
"""Gives the value of an extent or an offset, which may be symbolic."""


class IndexMap:
    """A reshape: the same elements in another shape. The subclasses choose among the elements."""

    is_permuted = False
    repeats = False

    def __init__(self, base: Type, shape: Shape, dtype: DType | None = None) -> None:
        self.base, self.view = base, type_of(shape, base.dtype if dtype is None else dtype)

    def read(self, segment: StepList, site: CallSite, base: int, starts: Shape) -> int:
        return segment.add(typed_op("reshape", self.view.shape, self.view.dtype), site, base)

    def write(
        self, segment: StepList, site: CallSite, base: Callable[[], int], value: int, starts: Shape
    ) -> int:
        """The base with the value in the place of this view."""
        return segment.add(typed_op("reshape", self.base.shape, self.base.dtype), site, value)

    def apply(self, array: Array, starts: Shape) -> Array:
        return array.reshape(self.view.shape)

    def numbered(self, value: Evaluate) -> IndexMap:
        """The same map, with a value for each symbolic extent."""
        if self.base.fixed is self.base and self.view.fixed is self.view:
            return self
        return self._numbered(type_of(tuple(map(value, self.base.shape)), self.base.dtype), value)

    def _numbered(self, base: Type, value: Evaluate) -> IndexMap:
        return IndexMap(base, tuple(map(value, self.view.shape)))


class Part(IndexMap):
    """The real or the imaginary parts."""

    def __init__(self, base: Type, name: str) -> None:
        super().__init__(base, base.shape, part_dtype(base.dtype))
        self.name = name

    def read(self, segment: StepList, site: CallSite, base: int, starts: Shape) -> int:
        return segment.add(typed_op(self.name, self.view.shape, self.view.dtype), site, base)

    def write(
        self, segment: StepList, site: CallSite, base: Callable[[], int], value: int, starts: Shape
    ) -> int:
        parts = [
            value if name == self.name else Part(self.base, name).read(segment, site, base(), ())
            for name in ("real", "imag")
        ]
        return segment.add(typed_op("complex", self.base.shape, self.base.dtype), site, *parts)

    def apply(self, array: Array, starts: Shape) -> Array:
        return getattr(array, self.name)

    def _numbered(self, base: Type, value: Evaluate) -> IndexMap:
        return Part(base, self.name)


class Strided(IndexMap):
    """Any chain of slices, transposes, new axes and broadcasts, as one."""

    def __init__(self, base: Type, picks: tuple[Pick, ...]) -> None:
        super().__init__(base, tuple([extent for _, _, extent in picks]))
        self.picks = picks
        along = {dim: (step, extent) for dim, step, extent in picks if dim is not None}
        dims = range(len(base.shape))
        self.steps = tuple([along.get(dim, (1, 1))[0] for dim in dims])
        self.counts = tuple([along.get(dim, (1, 1))[1] for dim in dims])
        self.stepping = (("steps", self.steps),) if set(self.steps) - {1} else ()
        # Each is compared, as a symbolic extent decides the layout by being whole or not.
        self.is_whole = all(list(map(operator.eq, self.counts, base.shape))) and not self.stepping
        self.is_permuted = list(along) != sorted(along)
        self.order = (*along, *(dim for dim in dims if dim not in along))
        self.permuted = tuple([self.counts[d] for d in (self.order if self.is_permuted else dims)])
        self.compact = tuple([1 if dim is None else extent for dim, _, extent in picks])
        self.repeats = self.view.shape != self.compact
        self.reads = self._reads() if compiles(base.dtype) else []

    def _reads(self) -> list[TypedOp]:
        dtype, typed_ops = self.base.dtype, list[TypedOp]()
        if not self.is_whole:
            typed_ops.append(typed_op("slice", self.counts, dtype, self.stepping))
        if self.is_permuted:
            permutation = (("permutation", self.order),)
            typed_ops.append(typed_op("transpose", self.permuted, dtype, permutation))
        if self.compact != self.permuted:
            typed_ops.append(typed_op("reshape", self.compact, dtype))
        if self.repeats:
            typed_ops.append(typed_op("broadcast", self.view.shape, dtype))
        return typed_ops

    def read(self, segment: StepList, site: CallSite, base: int, starts: Shape) -> int:
        if not self.is_whole:
            segment.starts.append(starts)
        for typed in self.reads:
            base = segment.add(typed, site, base)
        return base

    def write(
        self, segment: StepList, site: CallSite, base: Callable[[], int], value: int, starts: Shape
    ) -> int:
        if self.repeats:
            raise Unsupported  # NumPy knows which of the writes to one element is last.
        dtype = self.base.dtype
        if self.compact != self.permuted:
            value = segment.add(typed_op("reshape", self.permuted, dtype), site, value)
        if self.is_permuted:
            back = (("permutation", inverse(self.order)),)
            value = segment.add(typed_op("transpose", self.counts, dtype, back), site, value)
        if self.is_whole:
            return value
        old = base()
        segment.starts.append(starts)
        update = typed_op("update", self.base.shape, dtype, self.stepping)
        return segment.add(update, site, old, value)

    def apply(self, array: Array, starts: Shape) -> Array:
        if not self.view.size:
            return np.empty(self.view.shape, array.dtype)
        array = array[window_index(starts, self.steps, self.counts)]
        if self.is_permuted:
            array = array.transpose(self.order)
        if self.compact != self.permuted:
            array = array.reshape(self.compact)
        if not self.repeats:
            return array
        repeated = np.broadcast_to(array, self.view.shape)
        repeated.flags.writeable = array.flags.writeable
        return repeated

    def _numbered(self, base: Type, value: Evaluate) -> IndexMap:
        return strided(base, tuple([(dim, step, value(n)) for dim, step, n in self.picks]))


strided = lru_cache(maxsize=1024)(Strided)


def inverse(order: Shape) -> Shape:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


@lru_cache(maxsize=1024)
def narrowed(
    source: Strided | Type, starts: Shape, offsets: Shape, picks: tuple[Pick, ...]
) -> tuple[Strided, Shape]:
    """The map and starts of a view of `source` that begins at its element `offsets`."""
    if isinstance(source, Type):
        whole = tuple([(dim, 1, extent) for dim, extent in enumerate(source.shape)])
        source, starts = strided(source, whole), (0,) * len(whole)
    moved = list(starts)
    for (dim, step, _), offset in zip(source.picks, offsets):
        if dim is not None:
            moved[dim] += step * offset
    composed: list[Pick] = []
    for along, step, extent in picks:
        dim, outer, _ = (None, 1, 1) if along is None else source.picks[along]
        composed.append((dim, step * outer if dim is not None and extent > 1 else 1, extent))
        if dim is not None and not extent:
            moved[dim] = 0
    return strided(source.base, tuple(composed)), tuple(moved)


def find_in(array: Array, base: Array) -> tuple[Shape, tuple[Pick, ...]] | None:
    """The offsets and picks that give this array from a C-contiguous one, if any do."""
    first, misaligned = divmod(address_of(array) - address_of(base), base.itemsize)
    if misaligned or not 0 <= first < base.size:
        return None
    offsets = tuple(map(int, np.unravel_index(first, base.shape)))
    free = [dim for dim, extent in enumerate(base.shape) if extent > 1]
    picks: list[Pick] = []
    for extent, stride in zip(array.shape, array.strides):
        if extent == 1 or stride == 0:
            picks.append((None, 1, extent))
            continue
        dim = next((d for d in free if stride % base.strides[d] == 0), None)
        if dim is None:
            return None
        step = stride // base.strides[dim]
        if not 0 <= offsets[dim] + step * (extent - 1) < base.shape[dim]:
            return None
        free.remove(dim)
        picks.append((dim, step, extent))
    return offsets, tuple(picks)


class Placed(IndexMap):
    """An array in a stated placement. It is a view, as without a mesh it is the array itself."""

    def __init__(self, there: TypedOp, back: TypedOp | None) -> None:
        """`back` takes what is written to the base's mesh, if that is another."""
        super().__init__(there[1], there[1].shape)
        self.there, self.back = there, back

    def read(self, segment: StepList, site: CallSite, base: int, starts: Shape) -> int:
        return segment.add(self.there, site, base)

    def write(
        self, segment: StepList, site: CallSite, base: object, value: int, starts: Shape
    ) -> int:
        return value if self.back is None else segment.add(self.back, site, value)

    def apply(self, array: Array, starts: Shape) -> Array:
        return array

    def numbered(self, value: Evaluate) -> IndexMap:
        return self
