"""Records the functions that give a view or a copy of one array."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..execution.steps import Shape, Unsupported
from ..execution.symbolic import Number, value_of
from ..recording.index_maps import IndexMap, Part
from ..recording.memory import view_for
from ..recording.traced import (
    dense_layout,
    is_traced,
    layout_of,
    permute,
    pick,
    view_of,
    view_within,
)
from .catalog import lowers
from .layouts import iteration_order, order_of, stored_in
from .values import (
    Value,
    as_scalar,
    cast,
    checked_dtype,
    checked_shape,
    converted,
    copied,
    extents,
    holds_traced,
    lift,
    rearranged,
    reshaped,
    spread,
    stand_in,
    viewable,
)

MOST_VIEWS = 6
"""The length at which a chain of views is shortened, since each read walks all of it."""


def _is_dense(a: Value) -> bool:
    if a._base is None and type(a._memory) is not np.ndarray:
        return True
    return layout_of(a).flags.c_contiguous


def _like_source(result: Value, source: Any) -> Value:
    """A scalar's methods give scalars, where they give no dimensions."""
    is_scalar = is_traced(source) and source._is_scalar and not result.ndim
    return as_scalar(copied(result)) if is_scalar else result


def _nearer_its_root(a: Value) -> Value:
    """A loop that keeps reshaping views must not make an ever longer chain of them."""
    root, depth = a, 0
    while root._base is not None:
        root, depth = root._base, depth + 1
    if depth < MOST_VIEWS:
        return a
    dense = dense_layout(root._type)
    positions = view_within(a, dense)
    found = None if positions is None else view_for(positions, root, dense)
    # The root itself may have gaps, across which a reshape would copy.
    return a if found is None or view_within(found, layout_of(root)) is None else found


def _with_shape(a: Value, shape: Shape) -> Value:
    if a._base is not None and [n for n in shape if n != 1] == [n for n in a.shape if n != 1]:
        dims = iter([dim for dim, n in enumerate(a.shape) if n != 1])
        picks = tuple([(None if n == 1 else next(dims), 1, n) for n in shape])
        return pick(a, (0,) * a.ndim, picks)
    view = view_of(_nearer_its_root(a), IndexMap(a._type, shape))
    view._is_read_only = a._is_read_only
    return view


@lowers(np.reshape)
def reshape(a: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Value:
    x, shape = viewable(a), (given := extents(shape))
    unknown = [dim for dim, n in enumerate(shape) if n < 0]
    if len(unknown) == 1 and (rest := math.prod(n for n in shape if n >= 0)):
        shape = tuple([x.size // rest if n < 0 else n for n in shape])
    if any(n < 0 for n in shape) or math.prod(shape) != x.size:
        shape = stand_in(x.shape).reshape(given).shape
    if order == "F":
        return _like_source(reshape(x.T, shape[::-1], copy=copy).T, a)
    if order != "C":
        raise Unsupported
    if not copy:
        try:
            if not _is_dense(x):
                layout_of(x).reshape(tuple(map(value_of, shape)), copy=False)
            return _like_source(_with_shape(x, shape), a)
        except ValueError:
            if copy is not None:
                raise
    return copied(reshaped(x, shape))


@lowers(method="reshape")
def _reshape_method(a: Any, first: Any, *rest: Any, **named: Any) -> Value:
    return reshape(a, (first, *rest) if rest else first, **named)


@lowers(np.ravel, method="ravel")
def ravel(a: Any, order: str | None = "C") -> Value:
    x = viewable(a)
    if order not in ("C", None):
        x = permute(x, iteration_order(x) if order == "K" else order_of(x, order))
    # Unlike a reshape, it copies whatever is not contiguous.
    return reshape(x, x.size, copy=not _is_dense(x))


@lowers(method="flatten")
def _flatten(a: Any, order: str = "C") -> Value:
    return copied(ravel(a, order))


@lowers(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Value:
    x = viewable(a)
    return _with_shape(x, rearranged(lambda a: np.expand_dims(a, axis), x.shape))


@lowers(np.squeeze, method="squeeze")
def squeeze(a: Any, axis: Any = None) -> Value:
    x = viewable(a)
    return _like_source(_with_shape(x, rearranged(lambda a: a.squeeze(axis), x.shape)), a)


@lowers(np.transpose)
def transpose(a: Any, axes: Any = None) -> Value:
    x = viewable(a)
    order = tuple(reversed(range(x.ndim))) if axes is None else normalize_axis_tuple(axes, x.ndim)
    if len(order) != x.ndim:
        raise ValueError("axes don't match array")
    return _like_source(permute(x, order), a)


@lowers(method="transpose")
def _transpose_method(a: Any, *axes: Any) -> Value:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@lowers(np.swapaxes, method="swapaxes")
def swapaxes(a: Any, axis1: int, axis2: int) -> Value:
    order = list(range(np.ndim(a)))
    first, second = (normalize_axis_index(axis, len(order)) for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return transpose(a, order)


@lowers(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Any, /) -> Value:
    return swapaxes(x, -1, -2)


@lowers(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Value:
    numbered = stand_in(tuple(range(np.ndim(a))))
    return transpose(a, np.moveaxis(numbered, source, destination).shape)


@lowers(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Value:
    x = viewable(array)
    view = spread(x[...], checked_shape(shape))
    view._is_read_only = True
    return view


@lowers(np.flip)
def flip(m: Any, axis: Any = None) -> Value:
    x = viewable(m)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return x[tuple([slice(None, None, -1 if dim in axes else 1) for dim in range(x.ndim)])]


lowers(np.flipud)(lambda m: flip(m, 0))
lowers(np.fliplr)(lambda m: flip(m, 1))


def _at_least(function: Any, *arrays: Any) -> Any:
    results: list[Value] = []
    for x in map(viewable, arrays):
        shape = rearranged(function, x.shape)
        results.append(x if shape == x.shape else _with_shape(x, shape))
    return results[0] if len(results) == 1 else tuple(results)


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    lowers(_function)(lambda *arrays, function=_function: _at_least(function, *arrays))


def _part(val: Any, name: str) -> Value:
    if is_traced(val) and val._is_weak:
        raise Unsupported  # Its parts are Python's floats.
    x = viewable(val)
    if x.dtype.kind == "c":
        return _like_source(view_of(x, Part(x._type, name)), val)
    if name == "real":
        return _like_source(x, val)
    zeros = stored_in(copied(spread(cast(0, x.dtype), x.shape)), order_of(x, "A"))
    zeros._is_read_only = True
    return _like_source(zeros[...], val)


lowers(np.real)(lambda val: _part(val, "real"))
lowers(np.imag)(lambda val: _part(val, "imag"))


def diagonal_of(x: Value, offset: int, axis1: int, axis2: int) -> Value:
    """To read. The diagonal is the last dimension."""
    x = moveaxis(x, (axis1, axis2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    count = min(x.shape[-2:])
    return reshaped(x[..., :count, :count], (*x.shape[:-2], count * count))[..., :: count + 1]


@lowers(np.diagonal, method="diagonal")
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    x, offset = moveaxis(a, (axis1, axis2), (-2, -1)), operator.index(offset)
    *batch, rows, columns = x.shape
    count = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
    if not _is_dense(x):
        raise Unsupported
    flat = reshape(x, (*batch, rows * columns), copy=False)
    view = flat[..., offset if offset > 0 else -offset * columns :: columns + 1][..., :count]
    view._is_read_only = True
    return view


@lowers(np.copy)
def copy(a: Any, order: str = "K") -> Value:
    x = lift(a)
    return stored_in(copied(x), order_of(x, order))


@lowers(method="copy")
def _copy_method(a: Any, order: str | None = "C") -> Value:
    return _like_source(copy(a, order or "C"), a)


@lowers(method="view")
def _view(a: Any) -> Value:
    return _like_source(viewable(a)[...], a)


@lowers(np.astype, method="astype")
def astype(
    a: Any, /, dtype: Any, order: str = "K", casting: Any = "unsafe", *, copy: bool = True
) -> Value:
    x = lift(a)
    if not np.can_cast(x.dtype, dtype := checked_dtype(dtype), casting):
        raise Unsupported
    may_stay = dtype == x.dtype and not copy
    if may_stay and (order == "K" or _is_dense(permute(x, order_of(x, order)))):
        return _like_source(viewable(a), a)
    return _like_source(stored_in(copied(cast(x, dtype)), order_of(x, order)), a)


@lowers(np.array)
def array(
    object: Any, dtype: Any = None, *, copy: bool | None = True, order: Any = "K", ndmin: int = 0
) -> Value:
    if not holds_traced(object) or copy is False:
        raise Unsupported
    if is_traced(object) and (dtype is None or not object._is_weak):
        x = viewable(object)
    elif dtype is None:
        x = copied(lift(object)) if type(object) is Number else lift(object)
    else:
        x = copied(converted(object, checked_dtype(dtype)))
    dtype = x.dtype if dtype is None else dtype
    order = "K" if order is None or (order == "A" and not copy and x.dtype == dtype) else order
    x = astype(x, dtype, order, copy=bool(copy))
    return x if x.ndim >= ndmin else _with_shape(x, (1,) * (ndmin - x.ndim) + x.shape)


@lowers(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None) -> Value:
    return array(a, dtype, copy=copy, order=order)


lowers(np.ascontiguousarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="C", ndmin=1))
lowers(np.asfortranarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="F", ndmin=1))
