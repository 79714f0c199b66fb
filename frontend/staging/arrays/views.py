"""Views that keep their storage. Nothing here checks its arguments."""

from collections.abc import Sequence
from dataclasses import replace

from ....dialects.support.linear import Integer
from ..stage import Stage
from ..values import Array
from .extents import Index
from .nests import replaced


def narrowed(
    stage: Stage, array: Array, axis: int, start: Integer, extent: Integer, step: Integer = 1
) -> Array:
    dim, old_step = array.axes[axis]
    starts, axes = array.starts, list(array.axes)
    if dim is not None:
        starts = replaced(starts, dim, starts[dim] + stage.product(start, old_step))
        axes[axis] = (dim, stage.product(old_step, step))
    return replace(array, shape=replaced(array.shape, axis, extent), starts=starts, axes=(*axes,))


def flipped(stage: Stage, array: Array, axis: int) -> Array:
    return narrowed(stage, array, axis, array.shape[axis] - 1, array.shape[axis], -1)


def rearranged(array: Array, axes: Sequence[int | None]) -> Array:
    """With these of its axes, where None is a new one. One that is left out stays at its start."""
    shape = tuple([1 if axis is None else array.shape[axis] for axis in axes])
    kept = tuple([(None, 0) if axis is None else array.axes[axis] for axis in axes])
    return replace(array, shape=shape, axes=kept)


def picked(stage: Stage, array: Array, index: Index) -> Array:
    """`array[*index, ...]`."""
    for axis, position in enumerate(index):
        array = narrowed(stage, array, axis, position, 1)
    return rearranged(array, range(len(index), len(array.shape)))


def with_new_axes(array: Array, places: Sequence[int]) -> Array:
    """The places are counted in the result."""
    old = iter(range(len(array.shape)))
    rank = len(array.shape) + len(places)
    return rearranged(array, [None if axis in places else next(old) for axis in range(rank)])


def stretched(array: Array, shape: Index) -> Array:
    """Broadcast, where each of its extents is the constant 1 or that of the shape."""
    array = with_new_axes(array, range(len(shape) - len(array.shape)))
    axes = [(None, 0) if extent == 1 else axis for extent, axis in zip(array.shape, array.axes)]
    return replace(array, shape=tuple(shape), axes=tuple(axes))
