"""Views at offsets that are computed in a rolled loop, such as `a[t]` and `a[:, t : t + 4]`."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from ...dialects.support.dtypes import INT64, OVERWRITE
from ...targets.shards import Array
from ..execution.steps import Shape, StepList, Type, Unsupported, typed_op
from ..locations import CallSite
from ..recording.index_maps import IndexMap
from ..recording.traced import is_traced, view_of
from .active import current
from .integers import facts_of, require
from .values import Value, cast, iota


class _Position:
    """Equal for one object as an index, as in both halves of `a[t] += x`."""

    def __init__(self, item: Any, indices: Value) -> None:
        self._item, self.indices = item, indices

    def __eq__(self, other: object) -> bool:
        return type(other) is _Position and self._item is other._item

    def __hash__(self) -> int:
        return id(self._item)


class Rows(IndexMap):
    """One row along an axis, or several that are adjacent. `starts` has their `_Position`."""

    def __init__(self, base: Type, axis: int, count: Shape) -> None:
        super().__init__(base, (*base.shape[:axis], *count, *base.shape[axis + 1 :]))
        self._axis, self._count = axis, count

    def read(self, segment: StepList, site: CallSite, base: int, starts: Any) -> int:
        take = typed_op("take", self.view.shape, self.view.dtype, (("axis", self._axis),))
        return segment.add(take, site, base, current().node(starts[0].indices))

    def write(
        self, segment: StepList, site: CallSite, base: Callable[[], int], value: int, starts: Any
    ) -> int:
        properties = (("reduction", OVERWRITE), ("axis", self._axis))
        scatter = typed_op("scatter", self.base.shape, self.base.dtype, properties)
        return segment.add(scatter, site, base(), current().node(starts[0].indices), value)

    def apply(self, array: Array, starts: Any) -> Array:
        """Only its layout is right."""
        return array[(*[slice(None)] * self._axis, slice(*self._count) if self._count else 0, ...)]


_rows = lru_cache(maxsize=256)(Rows)


def within(indices: Any, low: int, end: int) -> Value:
    """The integers, which must lie in this range. Any other is replaced, so that no step fails."""
    if end <= low or indices.dtype == np.uint64:
        raise Unsupported
    wide = cast(indices, INT64)
    if facts_of(indices).lies_in(low, end - 1):
        return wide
    is_inside = (wide >= low) & (wide < end)
    require(is_inside.all() if indices.ndim else is_inside)
    return np.where(is_inside, wide, low)


def is_computed(item: Any) -> bool:
    """Whether it is a traced integer, or a slice with one."""
    if type(item) is slice:
        return is_traced(item.start) or is_traced(item.stop)
    return is_traced(item) and item._is_scalar and item.dtype.kind in "iu"


def _window(item: slice, extent: int) -> Value:
    """The indices of a slice that has the same length on all trips."""
    if item.step not in (None, 1) or not (is_computed(item.start) and is_computed(item.stop)):
        raise Unsupported
    start, stop = facts_of(item.start), facts_of(item.stop)
    length = stop.minus(start)
    if length.scale or length.offset <= 0:
        raise Unsupported
    if stop.high > extent and start.lies_in(0, extent):
        raise Unsupported  # It is likely that the last is cut short.
    return iota(length.offset) + within(item.start, 0, extent - length.offset + 1)


def looked_up(x: Value, items: list[Any]) -> tuple[Value, tuple[Any, ...]]:
    """The view that the computed items pick, and what is left of the index.

    There is an item for each dimension, and any number of `None`.
    """
    axis, rest = 0, list[Any]()
    for item in items:
        if is_computed(item):
            extent, is_slice = x.shape[axis], type(item) is slice
            indices = _window(item, extent) if is_slice else within(item, -extent, extent)
            starts: Any = (_Position(item, indices),)
            x = view_of(x, _rows(x._type, axis, indices.shape), starts)
            if not is_slice:
                continue
            item = slice(None)
        rest.append(item)
        axis += item is not None
    return x, tuple(rest)
