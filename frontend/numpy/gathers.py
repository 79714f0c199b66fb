"""Records indexing by arrays, as one lookup or scatter along one axis."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ...dialects.support.dtypes import BOOL, INT64
from ...dialects.trace.meanings import check_indices
from ..execution.steps import Shape, Unsupported
from ..execution.symbolic import pinned
from ..recording.index_maps import inverse
from ..recording.traced import is_traced, may_repeat, permute
from .active import current
from .catalog import lowers
from .layouts import may_be_permuted, order_given_by, stored_in
from .rows import within
from .ufuncs import broadcast_shape
from .values import (
    PLAIN_ARRAYS,
    Value,
    as_scalar,
    cast,
    converted,
    deliver,
    holds_traced,
    integers,
    iota,
    lift,
    record,
    reshaped,
    spread,
    with_axis,
    without_extra_axes,
    writable,
)

MOST_INDICES = 32
"""Of arrays in one index. NumPy has a limit of its own."""


def items_of(index: Any) -> tuple[Any, ...]:
    """A named tuple counts as a tuple."""
    return tuple(index) if issubclass(type(index), tuple) else (index,)


def is_range(item: Any) -> bool:
    """Whether it is one of the indices that make dimensions."""
    return item is None or item is ... or type(item) is slice


def with_every_dimension(items: list[Any], ndim: int, whole: Any) -> list[Any]:
    """Spell out the `...`, whether it is written or implied."""
    ellipses = [at for at, item in enumerate(items) if item is ...]
    if len(ellipses) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if (used := sum(item is not None for item in items) - len(ellipses)) > ndim:
        raise IndexError(
            f"too many indices for array: array is {ndim}-dimensional, but {used} were indexed"
        )
    gap = ellipses[0] if ellipses else len(items)
    return [*items[:gap], *[whole] * (ndim - used), *items[gap + 1 :]]


def _is_array(item: Any) -> bool:
    return not is_range(item) and type(item) is not int


def _places_of_arrays(items: list[Any]) -> list[int]:
    return [at for at, item in enumerate(items) if _is_array(item)]


def _as_array(item: Any) -> Any:
    """A traced array, or a plain one whose value is part of the program."""
    if holds_traced(item):
        return lift(item)
    if type(item) in PLAIN_ARRAYS:
        found = current().memory.find(item)
        return np.asarray(item) if found is None else found
    array = np.asarray(item)
    return array if array.size else array.astype(INT64)


class _Index(NamedTuple):
    value: Value
    may_fail: bool


def _checked(indices: Any, axis: int, extent: int) -> _Index:
    """Indices that are already known are checked now, so that the error comes in its place."""
    recorder, extent = current(), pinned(extent)
    if indices.dtype.kind not in "iu":
        raise Unsupported
    known = recorder.in_memory(indices) if is_traced(indices) else indices
    if known is not None:
        check_indices(known, axis, extent)
    if not extent and indices.size:
        raise Unsupported
    is_sure = known is indices or (
        known is not None and recorder.journal.checks_first(indices, extent)
    )
    if not is_sure and recorder.trip is not None and indices.size:
        return _Index(within(indices, -extent, extent), False)
    return _Index(cast(indices, INT64), not is_sure)


def _take(table: Value, index: _Index, axis: int) -> Value:
    shape = (*table.shape[:axis], *index.value.shape, *table.shape[axis + 1 :])
    result = record("take", [table, index.value], shape, table.dtype, axis=axis)
    if index.may_fail:
        current().may_fail(result)
    return result


def _linear(indices: Sequence[Any], extents: Shape, axes: Sequence[int]) -> _Index:
    if len(indices) == 1:
        return _checked(indices[0], axes[0], extents[0])
    try:
        broadcast_shape(*(index.shape for index in indices))
    except ValueError:
        raise IndexError(
            "shape mismatch: indexing arrays could not be broadcast together"
        ) from None
    total: Any = None
    for index, extent, axis in zip(indices, extents, axes):
        checked = _checked(index, axis, extent)
        if checked.may_fail:
            position = _take(iota(extent), checked, 0)
        else:
            position = np.where(checked.value < 0, checked.value + extent, checked.value)
        total = position if total is None else total * extent + position
    return _Index(total, False)


class _Lookup:
    """An index as a view, whose dimensions from `axis` on are merged and then looked up."""

    def __init__(self, x: Value, index: Any) -> None:
        items: list[Any] = []
        masks: dict[int, int] = {}
        for item in items_of(index):
            if _is_array(item):
                item = _as_array(item)
                if item.dtype == BOOL:
                    if is_traced(item) and current().tapes:  # NumPy would lose the gradient.
                        item = np.array(item._materialize("indexing by a mask"))
                    if is_traced(item) or not item.ndim:
                        raise Unsupported
                    positions = [np.array(along_axis) for along_axis in item.nonzero()]
                    masks.update(zip(map(id, positions), item.shape))
                    items += positions
                    continue
            items.append(item)
        advanced = [at for at, item in enumerate(items) if not is_range(item)]
        is_parted = bool(advanced) and advanced[-1] - advanced[0] >= len(advanced)
        self.is_element = len(advanced) == len(items)
        items = with_every_dimension(items, x.ndim, slice(None))
        arrays = list(filter(_is_array, items))
        if not 0 < len(arrays) <= MOST_INDICES:
            raise Unsupported
        view = x[(*(slice(None) if _is_array(item) else item for item in items), ...)]
        # Where the arrays index the view, which has lost the integers' dimensions, and `x` itself.
        dims = _places_of_arrays([item for item in items if type(item) is not int])
        axes = _places_of_arrays([item for item in items if item is not None])
        extents = tuple([view.shape[dim] for dim in dims])
        if any(masks.get(id(array), extent) != extent for array, extent in zip(arrays, extents)):
            raise IndexError("a boolean index does not match the indexed array")
        self.axis = 0 if is_parted else dims[0]
        others = [dim for dim in range(view.ndim) if dim not in dims]
        self.order = (*others[: self.axis], *dims, *others[self.axis :])
        self.view, self.arrays, self.index = view, arrays, _linear(arrays, extents, axes)
        rest = [view.shape[dim] for dim in others]
        before, after = rest[: self.axis], rest[self.axis :]
        self.shape = (*before, *self.index.value.shape, *after)
        self.table = reshaped(permute(view, self.order), (*before, math.prod(extents), *after))

    def storage_order(self) -> Shape:
        """NumPy stores the index's dimensions outermost, and then moves them to their place."""
        axis, count = self.axis, self.index.value.ndim
        places = (*range(axis, axis + count), *range(axis), *range(axis + count, len(self.shape)))
        is_plain = not any(map(may_be_permuted, (self.view, *self.arrays)))
        if 0 in self.shape or (is_plain and not may_repeat(self.view)):
            return places
        end = axis + len(self.arrays)
        table = permute(self.view, (*self.order[axis:end], *self.order[:axis], *self.order[end:]))
        return tuple([places[dim] for dim in order_given_by(_indexed, [table, *self.arrays])])


def _indexed(table: Any, *indices: Any) -> Any:
    return table[indices]


def gather(x: Value, index: Any) -> Value:
    lookup = _Lookup(x, index)
    result = _take(lookup.table, lookup.index, lookup.axis)
    result = stored_in(result, lookup.storage_order())
    return as_scalar(result) if lookup.is_element else result


def scatter(x: Value, index: Any, values: Any, reduction: str) -> None:
    if x._is_scalar or (x.dtype.kind == "c" and reduction not in ("set", "sum")):
        raise Unsupported
    lookup = _Lookup(x, index)
    values = converted(values, x.dtype)
    if reduction == "set" and lookup.shape:
        values = without_extra_axes(values, len(lookup.shape))
    table, view, axis = lookup.table, lookup.view, lookup.axis
    operands = [table, lookup.index.value, spread(values, lookup.shape)]
    result = record("scatter", operands, table.shape, x.dtype, reduction=reduction, axis=axis)
    if lookup.index.may_fail:
        current().may_fail(result)
    result = reshaped(result, [view.shape[dim] for dim in lookup.order])
    current().write(view, permute(result, inverse(lookup.order)))


@lowers(np.take, method="take")
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    (table, axis), indices = with_axis(a, axis), _as_array(indices)
    extent = table.shape[axis]
    if mode == "raise":
        index = _checked(indices, axis, extent)
    elif mode in ("wrap", "clip") and extent and indices.dtype.kind in "iu":
        wide = cast(indices, INT64)
        index = _Index(wide % extent if mode == "wrap" else np.clip(wide, 0, extent - 1), False)
    else:
        raise Unsupported
    return deliver(as_scalar(_take(table, index, axis)), out)


def _grid(x: Value, indices: Any, axis: int) -> tuple[Any, ...]:
    axis = normalize_axis_index(axis, x.ndim)
    if np.ndim(indices) != x.ndim or indices.dtype.kind not in "iu":
        raise Unsupported
    lines = np.ogrid[tuple(map(slice, integers(x.shape)))]
    return tuple([indices if dim == axis else line for dim, line in enumerate(lines)])


@lowers(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int = -1) -> Value:
    x = lift(arr)
    return gather(x, _grid(x, indices, axis))


@lowers(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    x = writable(arr)
    scatter(x, _grid(x, indices, axis), values, "set")
