"""Records the NumPy functions that rearrange elements."""

import math
import operator
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..dialects import factors
from .recorder import Recorder
from .traced import Traced, Unsupported
from .ufuncs import Shape, cast, where


def _own(recorder: Recorder, a: Any) -> Traced:
    """A view must see later writes, so it cannot be taken of a snapshot."""
    if not isinstance(a, Traced) or a._recorder is not recorder:
        raise Unsupported
    return a


@lru_cache(maxsize=1024)
def _stand_in(shape: Shape) -> Any:
    """An array of this shape that takes no memory, for NumPy to work out a result's shape."""
    return np.broadcast_to(False, shape)


def _integers(shape: Any) -> Shape:
    is_sequence = type(shape) in (tuple, list) or np.ndim(shape) > 0
    return tuple(map(operator.index, shape if is_sequence else (shape,)))


def reshape(recorder: Recorder, a: Any, /, shape: Any, order: str = "C") -> Traced:
    if order != "C":
        raise Unsupported
    a, shape = _own(recorder, a), _integers(shape)
    if min(shape, default=0) < 0 or math.prod(shape) != math.prod(a.shape):
        shape = _stand_in(a.shape).reshape(shape).shape
    return recorder.view("reshape", a, shape, lambda x: x.reshape(shape))


def ravel(recorder: Recorder, a: Any) -> Traced:
    # Unlike a reshape, it copies whatever is not contiguous.
    return recorder.view("reshape", _own(recorder, a), (math.prod(a.shape),), np.ravel)


def expand_dims(recorder: Recorder, a: Any, axis: Any) -> Traced:
    return reshape(recorder, a, np.expand_dims(_stand_in(a.shape), axis).shape)


def squeeze(recorder: Recorder, a: Any, axis: Any = None) -> Traced:
    return reshape(recorder, a, _stand_in(a.shape).squeeze(axis).shape)


def transpose(recorder: Recorder, a: Any, axes: Any = None) -> Traced:
    a = _own(recorder, a)
    order = tuple(reversed(range(a.ndim))) if axes is None else normalize_axis_tuple(axes, a.ndim)
    if len(order) != a.ndim:
        raise ValueError("axes don't match array")
    shape = tuple([a.shape[dim] for dim in order])
    return recorder.view("transpose", a, shape, lambda x: x.transpose(order), permutation=order)


def swapaxes(recorder: Recorder, a: Any, axis1: int, axis2: int) -> Traced:
    order = list(range(a.ndim))
    first, second = (normalize_axis_index(axis, a.ndim) for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return transpose(recorder, a, order)


def matrix_transpose(recorder: Recorder, x: Any, /) -> Traced:
    return swapaxes(recorder, x, -1, -2)


def moveaxis(recorder: Recorder, a: Any, source: Any, destination: Any) -> Traced:
    numbered = _stand_in(tuple(range(a.ndim)))
    return transpose(recorder, a, np.moveaxis(numbered, source, destination).shape)


def broadcast_to(recorder: Recorder, array: Any, shape: Any) -> Traced:
    array = _own(recorder, array)
    shape = np.broadcast_to(_stand_in(array.shape), _integers(shape)).shape
    return recorder.view("broadcast", array, shape, lambda x: np.broadcast_to(x, shape))


def sliced(recorder: Recorder, a: Traced, slices: Sequence[slice]) -> Traced:
    ranges = [range(*piece.indices(extent)) for piece, extent in zip(slices, a.shape, strict=True)]
    starts = tuple([r.start if r else 0 for r in ranges])
    steps = tuple([r.step if len(r) > 1 else 1 for r in ranges])
    properties = {} if set(steps) <= {1} else {"steps": steps}
    # Rebuilt from integers, because a bound may be a traced scalar.
    index = [
        slice(r.start, None if r.stop < 0 else r.stop, r.step) if r else slice(0) for r in ranges
    ]
    shape = tuple(map(len, ranges))
    return recorder.view("slice", a, shape, lambda x: x[(*index, ...)], starts, **properties)


def array_split(
    recorder: Recorder, ary: Any, indices_or_sections: Any, axis: int = 0
) -> list[Traced]:
    ary, axis = _own(recorder, ary), normalize_axis_index(axis, ary.ndim)
    if np.ndim(indices_or_sections):
        edges = [0, *_integers(indices_or_sections), None]
    else:
        pieces = np.array_split(_stand_in((ary.shape[axis],)), indices_or_sections)
        edges = [0, *accumulate(map(len, pieces))]
    before, after = [slice(None)] * axis, [slice(None)] * (ary.ndim - axis - 1)
    return [sliced(recorder, ary, [*before, slice(*ends), *after]) for ends in pairwise(edges)]


def split(recorder: Recorder, ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Traced]:
    pieces = array_split(recorder, ary, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and pieces[0].shape != pieces[-1].shape:
        raise ValueError("array split does not result in an equal division")
    return pieces


def _lift_all(recorder: Recorder, arrays: Any) -> list[Traced]:
    if not isinstance(arrays, list | tuple):
        raise Unsupported
    return [recorder.lift(array) for array in arrays]


def concatenate(recorder: Recorder, arrays: Any, /, axis: int | None = 0) -> Traced:
    values = _lift_all(recorder, arrays)
    if axis is None:
        values, axis = [ravel(recorder, value) for value in values], 0
    if not values[0].ndim:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis, shapes = normalize_axis_index(axis, values[0].ndim), [value.shape for value in values]
    factors.along(values[0].ndim, [axis], len(values)).sizes(shapes)
    shape = (*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])
    dtype = np.result_type(*(value.dtype for value in values))
    operands = [cast(recorder, value, dtype) for value in values]
    return recorder.record("concatenate", operands, shape, dtype, axis=axis)


def stack(recorder: Recorder, arrays: Any, axis: int = 0) -> Traced:
    values = _lift_all(recorder, arrays)
    if len({value.shape for value in values}) > 1:
        raise ValueError("all input arrays must have the same shape")
    return concatenate(recorder, [expand_dims(recorder, value, axis) for value in values], axis)


def _at_least(recorder: Recorder, arrays: Any, ndim: int) -> list[Traced]:
    return [
        reshape(recorder, v, (1,) * (ndim - v.ndim) + v.shape) for v in _lift_all(recorder, arrays)
    ]


def hstack(recorder: Recorder, tup: Any) -> Traced:
    values = _at_least(recorder, tup, 1)
    return concatenate(recorder, values, min(values[0].ndim - 1, 1))


def vstack(recorder: Recorder, tup: Any) -> Traced:
    return concatenate(recorder, _at_least(recorder, tup, 2))


def copy(recorder: Recorder, a: Any) -> Traced:
    return recorder.copy(_own(recorder, a))


def repeat(recorder: Recorder, a: Any, repeats: Any, axis: int | None = None) -> Traced:
    if type(repeats) is not int:
        raise Unsupported
    if axis is None:
        a, axis = ravel(recorder, a), 0
    axis = normalize_axis_index(axis, a.ndim)
    before, extent, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    spread = broadcast_to(
        recorder, expand_dims(recorder, a, axis + 1), (*before, extent, repeats, *after)
    )
    return recorder.copy(reshape(recorder, spread, (*before, extent * repeats, *after)))


def full_like(recorder: Recorder, a: Any, fill_value: Any, dtype: Any = None) -> Traced:
    fill = cast(recorder, fill_value, np.dtype(a.dtype if dtype is None else dtype))
    return recorder.copy(broadcast_to(recorder, fill, a.shape))


def zeros_like(recorder: Recorder, a: Any, dtype: Any = None) -> Traced:
    return full_like(recorder, a, 0, dtype)


def ones_like(recorder: Recorder, a: Any, dtype: Any = None) -> Traced:
    return full_like(recorder, a, 1, dtype)


def _triangle(recorder: Recorder, m: Any, k: int, lower: bool) -> Traced:
    if m.ndim < 2:
        raise Unsupported
    below, zero = np.tri(*m.shape[-2:], k=k - (not lower), dtype=bool), m.dtype.type(0)
    return where(recorder, below, *((m, zero) if lower else (zero, m)))


def tril(recorder: Recorder, m: Any, k: int = 0) -> Traced:
    return _triangle(recorder, m, k, lower=True)


def triu(recorder: Recorder, m: Any, k: int = 0) -> Traced:
    return _triangle(recorder, m, k, lower=False)
