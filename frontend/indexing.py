"""Records `a[index]`: basic indices as views, and one integer array as a lookup."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..dialects import factors
from ..dialects.dtypes import INT64
from .recorder import Recorder
from .shapes import ravel, reshape, sliced
from .traced import Traced, Unsupported
from .ufuncs import cast, inferred, scalar_if_0d


def _out_of_bounds(index: int, axis: int, extent: int) -> IndexError:
    return IndexError(f"index {index} is out of bounds for axis {axis} with size {extent}")


def take(recorder: Recorder, a: Any, indices: Any, axis: int | None = None) -> Traced:
    table, indices = recorder.lift(a), recorder.lift(indices)
    if indices.dtype.kind not in "iu":
        raise Unsupported
    if axis is None or not table.ndim:
        table, axis = ravel(recorder, table), axis or 0
    axis = normalize_axis_index(axis, table.ndim)
    extent = table.shape[axis]
    # Indices that are already known are checked now, so that the error can be caught in place.
    if type(known := indices._data) is np.ndarray and known.size:
        for index in (int(known.min()), int(known.max())):
            if not -extent <= index < extent:
                raise _out_of_bounds(index, axis, extent)
    shape = inferred(factors.take, (table.ndim, axis, indices.ndim), table.shape, indices.shape)
    operands = [table, cast(recorder, indices, INT64)]
    return scalar_if_0d(recorder.record("take", operands, shape, table.dtype, axis=axis))


def _is_integer(item: Any) -> bool:
    return issubclass(type(item), int | np.integer) and type(item) is not bool


def _is_traced_integer(item: Any) -> bool:
    return isinstance(item, Traced) and item._is_scalar and item.dtype.kind in "iu"


def getitem(recorder: Recorder, a: Traced, index: Any) -> Traced:
    items = list(index) if type(index) is tuple else [index]
    if a.ndim > 1 or len(items) > 1:
        # An integer scalar gives a view, which a lookup would not be.
        items = [operator.index(item) if _is_traced_integer(item) else item for item in items]
    basic = [item is None or item is ... or type(item) is slice for item in items]
    advanced = [at for at, is_basic in enumerate(basic) if not is_basic]
    arrays = [at for at in advanced if not _is_integer(items[at])]
    # NumPy moves the array's dimensions to the front if a slice parts it from an integer.
    if len(arrays) > 1 or (arrays and advanced[-1] - advanced[0] >= len(advanced)):
        raise Unsupported
    indices = recorder.lift(items[arrays[0]]) if arrays else None
    ellipses = [at for at, item in enumerate(items) if item is ...]
    used = sum(item is not None for item in items) - len(ellipses)
    if (
        len(ellipses) > 1
        or a._recorder is not recorder
        or (indices is not None and indices.dtype.kind not in "iu")
    ):
        raise Unsupported
    if used > a.ndim:
        raise IndexError(
            f"too many indices for array: array is {a.ndim}-dimensional, but {used} were indexed"
        )
    gap = ellipses[0] if ellipses else len(items)
    items[gap : gap + 1] = [slice(None)] * (a.ndim - used)

    slices: list[slice] = []
    shape: list[int] = []
    lookup_axis = 0
    for item in items:
        if item is None:
            shape.append(1)
            continue
        extent = a.shape[len(slices)]
        if _is_integer(item):
            if not -extent <= (at := operator.index(item)) < extent:
                raise _out_of_bounds(at, len(slices), extent)
            slices.append(slice(at % extent, at % extent + 1))
            continue
        if type(item) is not slice:
            item, lookup_axis = slice(None), len(shape)
        slices.append(item)
        shape.append(len(range(*item.indices(extent))))

    result = a if all(piece == slice(None) for piece in slices) else sliced(recorder, a, slices)
    if result.shape != tuple(shape) or (result is a and indices is None):
        result = reshape(recorder, result, shape)
    if indices is not None:
        return take(recorder, result, indices, lookup_axis)
    return result if shape or ellipses else scalar_if_0d(recorder.copy(result))
