"""Records the functions that join, split, repeat and pad arrays."""

import operator
from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ...dialects.support import factors
from ..execution.steps import Unsupported
from ..recording.index_maps import inverse
from ..recording.traced import is_traced, may_repeat, permute
from .catalog import lowers
from .layouts import order_given_by, order_of, stored_in
from .ufuncs import broadcast_shape
from .values import (
    Value,
    cast,
    checked_dtype,
    common_dtype,
    copied,
    deliver,
    flattened,
    holds_traced,
    integers,
    lift,
    lift_unless_weak,
    packed,
    record,
    reshaped,
    spread,
    stand_in,
    viewable,
    with_axis,
)

MANY_ROWS = 8
"""In a longer list, `stack` looks for rows that lie together already."""


def along(x: Value, axis: int, piece: slice) -> Value:
    return x[(*[slice(None)] * axis, piece)]


def _lift_all(arrays: Any) -> list[Value]:
    if (type(arrays) not in (list, tuple) and not is_traced(arrays)) or not len(arrays):
        raise Unsupported
    return list(map(lift, arrays))


def _joined(axis: int, *arrays: Any) -> Any:
    return np.concatenate(arrays, axis)


@lowers(np.concatenate)
def concatenate(arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Any:
    values = _lift_all(arrays)
    if out is not None and dtype is not None:
        raise Unsupported
    if axis is None:
        if any(lift_unless_weak(x) is x and not is_traced(x) for x in arrays):
            raise Unsupported
        values, axis = list(map(flattened, values)), 0
    if not values[0].ndim:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis, shapes = normalize_axis_index(axis, values[0].ndim), [value.shape for value in values]
    factors.along(values[0].ndim, [axis], len(values)).sizes(shapes)
    shape = (*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])
    dtype = common_dtype(values) if dtype is None else checked_dtype(dtype)
    if not all(np.can_cast(value.dtype, dtype, "same_kind") for value in values):
        raise Unsupported
    operands = [cast(value, dtype) for value in values]
    if not any(x._is_permuted or may_repeat(x) for x in values):
        return deliver(record("concatenate", operands, shape, dtype, axis=axis), out)
    # They are joined as the result will lie, which saves a pass over it.
    order = order_given_by(_joined, values, axis)
    operands, shape = [permute(x, order) for x in operands], tuple([shape[dim] for dim in order])
    joined = record("concatenate", operands, shape, dtype, axis=order.index(axis))
    if order != tuple(sorted(order)):
        joined = stored_in(permute(joined, inverse(order)), order)
    return deliver(joined, out)


def _row_number(value: Any) -> int | None:
    """Its position, if it is a row of an array as it is stored."""
    if not is_traced(value) or (base := value._base) is None or base._base is not None:
        return None
    picks = tuple([(dim, 1, n) for dim, n in enumerate(base.shape) if dim])
    is_row = getattr(value._index_map, "picks", None) == picks and not base._is_permuted
    return value._starts[0] if is_row and base.ndim else None


def _in_blocks(arrays: Sequence[Any]) -> list[Value]:
    """Each with a first dimension. The rows that a rolled loop has appended to a list make one."""

    def block_of(numbered: tuple[int, Any]) -> Any:
        at, array = numbered
        return at if (row := _row_number(array)) is None else (id(array._base), row - at)

    blocks: list[Value] = []
    for _, run in groupby(enumerate(arrays), block_of):
        first, *rest = (array for _, array in run)
        if rest:
            blocks.append(lift(first._base)[first._starts[0] : rest[-1]._starts[0] + 1])
        else:
            blocks.append(np.expand_dims(lift(first), 0))
    return blocks


@lowers(np.stack)
def stack(arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None) -> Any:
    if type(arrays) in (list, tuple) and len(arrays) > MANY_ROWS and type(axis) is int and not axis:
        blocks = _in_blocks(arrays)
        if len({block.shape[1:] for block in blocks}) == 1:
            return concatenate(blocks, 0, out, dtype=dtype)
    values = _lift_all(arrays)
    if any(value.shape != values[0].shape for value in values):
        raise ValueError("all input arrays must have the same shape")
    values = [np.expand_dims(value, axis) for value in values]
    return concatenate(values, operator.index(axis), out, dtype=dtype)


@lowers(np.hstack)
def hstack(tup: Any, *, dtype: Any = None) -> Value:
    values = list(map(np.atleast_1d, _lift_all(tup)))
    return concatenate(values, min(values[0].ndim - 1, 1), dtype=dtype)


@lowers(np.vstack)
def vstack(tup: Any, *, dtype: Any = None) -> Value:
    return concatenate(list(map(np.atleast_2d, _lift_all(tup))), dtype=dtype)


@lowers(np.dstack)
def dstack(tup: Any) -> Value:
    return concatenate(list(map(np.atleast_3d, _lift_all(tup))), 2)


@lowers(np.column_stack)
def column_stack(tup: Any) -> Value:
    return concatenate([x if x.ndim > 1 else reshaped(x, (x.size, 1)) for x in _lift_all(tup)], 1)


@lowers(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Value:
    return concatenate([lift(arr), lift(values)], axis)


@lowers(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    x = viewable(ary)
    axis = normalize_axis_index(axis, x.ndim)
    if np.ndim(indices_or_sections):
        edges = [0, *integers(indices_or_sections), None]
    else:
        pieces = np.array_split(stand_in((x.shape[axis],)), operator.index(indices_or_sections))
        edges = [0, *accumulate(map(len, pieces))]
    return [along(x, axis, slice(*ends)) for ends in pairwise(edges)]


@lowers(np.split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    pieces = array_split(ary, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and pieces[0].shape != pieces[-1].shape:
        raise ValueError("array split does not result in an equal division")
    return pieces


lowers(np.hsplit)(lambda ary, parts: split(ary, parts, min(np.ndim(ary) - 1, 1)))


@lowers(np.repeat, method="repeat")
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Value:
    x, axis = with_axis(a, axis)
    before, extent, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if holds_traced(repeats):
        raise Unsupported
    if np.ndim(repeats):
        return np.take(x, np.arange(extent).repeat(repeats), axis)
    if (count := operator.index(repeats)) < 0:
        raise ValueError("negative dimensions are not allowed")
    copies = spread(reshaped(x, (*before, extent, 1, *after)), (*before, extent, count, *after))
    return copied(reshaped(copies, (*before, extent * count, *after)))


@lowers(np.tile)
def tile(A: Any, reps: Any) -> Value:
    x, counts = lift(A), integers(reps)
    if min(counts, default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    ndim = max(x.ndim, len(counts))
    if set(counts) <= {1}:
        return np.array(x, ndmin=ndim)
    pairs = list(zip((1,) * (ndim - len(counts)) + counts, (1,) * (ndim - x.ndim) + x.shape))
    single = reshaped(x, [n for _, extent in pairs for n in (1, extent)])
    copies = spread(single, tuple([n for pair in pairs for n in pair]))
    return copied(reshaped(copies, [count * extent for count, extent in pairs]))


@lowers(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Value:
    x = lift(a)
    if axis is None:
        return reshaped(roll(flattened(x), shift, 0), x.shape)
    shifts, axes = integers(shift), normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    result = x
    for count, dim in np.broadcast(shifts, axes):
        if start := -int(count) % (x.shape[dim] or 1):
            pieces = [along(result, dim, slice(start, None)), along(result, dim, slice(start))]
            result = concatenate(pieces, int(dim))
    return stored_in(copied(result), order_of(x, "K"))


@lowers(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **named: Any) -> Value:
    x, widths = lift(array), np.asarray(pad_width)
    fills = named.pop("constant_values", 0) if mode == "constant" else 0
    if named or widths.dtype.kind != "i" or not x.size or not x.ndim or widths.min() < 0:
        raise Unsupported
    order = order_of(x, "A")
    pairs = np.broadcast_to(widths, (x.ndim, 2)).tolist()
    fills = [[fills] * 2] * x.ndim if not np.ndim(fills) else np.broadcast_to(fills, (x.ndim, 2))
    for axis, (before, after) in enumerate(pairs):
        if not before and not after:
            continue
        if mode == "constant":
            ends = [
                spread(packed(fill, x.dtype), (*x.shape[:axis], width, *x.shape[axis + 1 :]))
                for fill, width in zip(fills[axis], (before, after))
            ]
        elif mode in ("edge", "wrap", "reflect", "symmetric"):
            sources = np.pad(np.arange(x.shape[axis]), (before, after), mode)
            first, last = sources[:before], sources[len(sources) - after :]
            ends = [_rows(x, axis, first), _rows(x, axis, last)]
        else:
            raise Unsupported
        x = concatenate([piece for piece in (ends[0], x, ends[1]) if piece.size], axis)
    return stored_in(copied(x), order)


def _rows(x: Value, axis: int, rows: Any) -> Value:
    """By a slice or a broadcast if one does it, because those need no table of indices."""
    steps = set(np.diff(rows).tolist()) or {1}
    first, step = int(rows[0]) if len(rows) else 0, steps.pop()
    if steps:
        return np.take(x, rows, axis)
    onwards = along(x, axis, slice(first, None, step or 1))
    run = along(onwards, axis, slice(len(rows) if step else 1))
    return spread(run, (*x.shape[:axis], len(rows), *x.shape[axis + 1 :]))


@lowers(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if not copy or indexing not in ("xy", "ij"):
        raise Unsupported
    dims = list(range(len(xi)))
    if indexing == "xy" and len(xi) > 1:
        dims[:2] = 1, 0
    lines = [
        reshaped(x, [x.size if dim == line_dim else 1 for dim in range(len(xi))])
        for x, line_dim in zip(map(lift, xi), dims)
    ]
    shape = broadcast_shape(*[x.shape for x in lines])
    return tuple([copied(x if sparse else spread(x, shape)) for x in lines])
