"""Functions that put pieces of arrays together in a new one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ....dialects.support.linear import Integer
from ..builder import AlwaysLeaves, Unstageable
from ..stage import Stage
from ..values import NONE, Array, Expression, Number, Staged, Tuple, described, is_list
from .conversion import axis_named, elements, integer, integers, is_sequence, operand, stored
from .extents import Index, checked_size, chosen, compared, is_ordered, require_equal
from .layouts import c_order, is_row_major, order_given_by, order_of
from .memory import computed, converted, derived, empty, in_memory, reading, reusable, write
from .nests import replaced
from .shapes import flatten, reshaped
from .ufuncs import applied
from .views import narrowed, rearranged

_UNLIKE = "arrays whose shapes cannot be joined"


def _with_new_axes(value: Expression, places: Sequence[int]) -> Expression:
    rank = len(value.shape) + len(places)
    kept = [dim for dim in range(rank) if dim not in places]
    shape = [value.shape[kept.index(dim)] if dim in kept else 1 for dim in range(rank)]
    order = [kept[value.order[kept.index(dim)]] if dim in kept else dim for dim in range(rank)]

    def element(index: Index) -> Number:
        return value.element([index[dim] for dim in kept])

    return derived(value.dtype, shape, element, [value], tuple(order))


def _joined(stage: Stage, pieces: Sequence[Expression], axis: Staged | int) -> Array:
    if len({len(piece.shape) for piece in pieces}) != 1:
        raise AlwaysLeaves(_UNLIKE)
    shape = list(pieces[0].shape)
    along = axis_named(stage, axis, len(shape))
    for piece in pieces[1:]:
        for dim, extent in enumerate(piece.shape):
            if dim == along:
                shape[dim] = stage.exact("add", shape[dim], extent)
            else:
                shape[dim] = require_equal(stage, shape[dim], extent, _UNLIKE)

    def join(*arrays: Any) -> Any:
        wide = [2 if any(x.shape[dim] > 1 for x in arrays) else 1 for dim in range(len(shape))]
        if any(x.shape != replaced(wide, along, x.shape[along]) for x in arrays):
            raise Unstageable(_UNLIKE)
        return np.concatenate(arrays, along)

    dtype = np.result_type(*[piece.dtype for piece in pieces])
    result, start = empty(stage, dtype, shape, order_given_by(join, pieces, len(shape))), 0
    for piece in pieces:
        place = narrowed(stage, result, along, start, piece.shape[along])
        write(stage, place, converted(stage, piece, dtype))
        start += piece.shape[along]
    return result


def _pieces(stage: Stage, arrays: Staged) -> list[Expression]:
    if not (is_sequence(arrays) or isinstance(arrays, Array | Expression)):
        raise Unstageable(f"{described(arrays)} in the place of a sequence of arrays")
    return [elements(stage, item) for item in stage.items(arrays)]


def _rows(stage: Stage, arrays: Staged) -> Array | None:
    """`np.array(arrays)`, for a list of vectors or numbers whose length is not static."""
    if not is_list(arrays) or isinstance(stage.sequence(arrays)[0], int):
        return None
    if len((rows := stored(stage, arrays)).shape) > 2:
        first = elements(stage, stage.sequence(arrays)[1](0))
        if not is_row_major(first):
            raise Unstageable("a long list of transposed arrays, joined")
    return rows


def concatenate(stage: Stage, arrays: Staged, /, axis: Staged | int = 0) -> Array:
    pieces = _pieces(stage, arrays)
    if axis == NONE:
        return _joined(stage, [reading(stage, flatten(stage, x)) for x in pieces], 0)
    return _joined(stage, pieces, axis)


def append(stage: Stage, arr: Staged, values: Staged, axis: Staged = NONE) -> Array:
    return concatenate(stage, Tuple((arr, values)), axis)


def stack(stage: Stage, arrays: Staged, axis: Staged | int = 0) -> Array:
    if (rows := _rows(stage, arrays)) is not None:
        order = list(range(1, rank := len(rows.shape)))
        order.insert(along := axis_named(stage, axis, rank), 0)
        moved = reading(stage, rearranged(rows, order))
        return computed(stage, replace(moved, order=c_order(rank))) if along else rows
    if not (pieces := _pieces(stage, arrays)):
        raise AlwaysLeaves("a stack of no arrays")
    along = axis_named(stage, axis, len(pieces[0].shape) + 1)
    if len({len(piece.shape) for piece in pieces}) != 1:
        raise AlwaysLeaves(_UNLIKE)
    return _joined(stage, [_with_new_axes(piece, [along]) for piece in pieces], along)


def _at_least(rank: int, value: Expression) -> Expression:
    return _with_new_axes(value, range(rank - len(value.shape)))


def vstack(stage: Stage, tup: Staged) -> Array:
    if (rows := _rows(stage, tup)) is not None and len(rows.shape) == 2:
        return rows
    return _joined(stage, [_at_least(2, piece) for piece in _pieces(stage, tup)], 0)


def hstack(stage: Stage, tup: Staged) -> Array:
    pieces = [_at_least(1, piece) for piece in _pieces(stage, tup)]
    return _joined(stage, pieces, int(any(len(piece.shape) > 1 for piece in pieces)))


def column_stack(stage: Stage, tup: Staged) -> Array:
    pieces = _pieces(stage, tup)
    return _joined(stage, [_with_new_axes(x, range(len(x.shape), 2)) for x in pieces], 1)


def _remainder(stage: Stage, shift: Integer, extent: Integer) -> Integer:
    """A shift from 0 to the extent that rolls alike."""
    what = "a roll by more than a whole turn"
    if stage.facts.proves(shift) and is_ordered(stage, shift, extent, what):
        return shift
    if stage.facts.proves(-shift) and is_ordered(stage, -extent, shift, what):
        return shift + extent
    divisor = stage.value_of(stage.maximum(extent, 1))
    rest = stage.integer(stage.apply("arith.remsi", stage.value_of(shift), divisor))
    rest += chosen(stage, compared(stage, "slt", rest, 0), extent, 0)
    stage.facts.assume_within(rest, 0, extent)
    return rest


def roll(stage: Stage, a: Staged, shift: Staged, axis: Staged = NONE) -> Array:
    value = operand(stage, a)
    if axis == NONE and len(value.shape) != 1:
        flat = roll(stage, flatten(stage, value), shift)
        return reshaped(stage, flat, value.shape)
    array, shifts = in_memory(stage, value), integers(stage, shift)
    axes = (0,) if axis == NONE else tuple(map(stage.fixed, integers(stage, axis)))
    if len(shifts) == 1:
        shifts *= len(axes)
    if len(shifts) != len(axes) or not axes:
        raise Unstageable("np.roll with more shifts than axes")
    for amount, named in zip(shifts, axes):
        dim = axis_named(stage, named, len(array.shape))
        result = empty(stage, array.dtype, array.shape, order_of(stage, array))
        moved = _remainder(stage, amount, array.shape[dim])
        rest = array.shape[dim] - moved
        for start, origin, extent in ((0, rest, moved), (moved, 0, rest)):
            piece = reading(stage, narrowed(stage, array, dim, origin, extent))
            write(stage, narrowed(stage, result, dim, start, extent), piece)
        array = result
    return array


def diff(stage: Stage, a: Staged, n: Staged | int = 1, axis: Staged | int = -1) -> Staged:
    value = operand(stage, a)
    dim = axis_named(stage, axis, len(value.shape))
    if (times := stage.fixed(integer(stage, n))) < 1:
        raise Unstageable("np.diff of an order below 1")
    for _ in range(times):
        array = in_memory(stage, value)
        extent = array.shape[dim] - 1
        if not is_ordered(stage, 0, extent, "np.diff of an empty array"):
            extent = stage.maximum(extent, 0)
        sides = [narrowed(stage, array, dim, start, extent) for start in (1, 0)]
        value = applied(stage, np.not_equal if array.dtype.kind == "b" else np.subtract, sides)
    return value


def _repeated(
    stage: Stage, value: Expression, places: Sequence[int], counts: Index, shape: Index
) -> Array:
    """New dimensions of these extents repeat the elements, and then merge with their neighbours."""
    spread = _with_new_axes(reusable(stage, value), places)
    extents = list(spread.shape)
    for place, count in zip(places, counts):
        extents[place] = count
    repeated = replace(spread, shape=tuple(extents), order=c_order(len(extents)))
    return reshaped(stage, repeated, shape)


def repeat(stage: Stage, a: Staged, repeats: Staged, axis: Staged = NONE) -> Array:
    value = reading(stage, flatten(stage, a)) if axis == NONE else elements(stage, a)
    dim = axis_named(stage, 0 if axis == NONE else axis, len(value.shape))
    count = integer(stage, repeats)
    shape = replaced(value.shape, dim, checked_size(stage, (value.shape[dim], count)))
    return _repeated(stage, value, [dim + 1], [count], shape)


def tile(stage: Stage, A: Staged, reps: Staged) -> Array:
    counts = integers(stage, reps)
    value = _at_least(len(counts), elements(stage, A))
    if not is_row_major(value):
        raise Unstageable("np.tile of a transposed array")
    counts = (1,) * (len(value.shape) - len(counts)) + counts
    shape = [checked_size(stage, pair) for pair in zip(counts, value.shape)]
    return _repeated(stage, value, range(0, 2 * len(shape), 2), counts, shape)
