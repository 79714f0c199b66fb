"""Arrays of integers and of booleans as indices. A mask stands for the positions that it picks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ....dialects.support.dtypes import BOOL, INT64
from ....dialects.support.linear import Integer
from ..builder import AlwaysLeaves, Unstageable, Values
from ..stage import Stage
from ..values import Array, Expression, Number
from .assignment import apart_from
from .broadcasting import broadcast, common_shape
from .extents import Index, Shape, compared, size_of
from .layouts import Order, c_order, order_found, stand_in
from .memory import converted, derived, empty, mapped, reading, reusable
from .nests import fold, for_each
from .slices import NEGATIVE, OUT_OF_RANGE, wrapped
from .views import narrowed, rearranged

_GATHER_COST = 3
"""No cheaper than a load from a temporary, so a gather is not repeated by broadcasting."""


def nonzero(stage: Stage, value: Expression) -> list[Array]:
    """The positions of the true elements, along each dimension."""
    if not (rank := len(value.shape)):
        raise Unstageable("the true positions of a scalar")
    mask, zero = reusable(stage, converted(stage, value, BOOL)), stage.constant(0, "i64")

    def counting(index: Index, counts: Values) -> Values:
        found = stage.apply("arith.extui", mask.element(index).value, type_="i64")
        return [stage.apply("arith.addi", counts[0], found)]

    stage.note_array_work(mask.shape)
    (total,) = fold(stage, mask.shape, mask.order, [zero], counting)
    count = stage.bounded(total, 0, size_of(stage, mask.shape))
    # Each position is written, and the next overwrites it unless it counts. That needs no branch.
    table = empty(stage, INT64, (count + 1, rank))

    def listing(index: Index, counts: Values) -> Values:
        row = stage.bounded(counts[0], 0, count)
        for dim, position in enumerate(index):
            stage.store(table, (row, dim), Number(np.int64, (stage.value_of(position),)))
        return counting(index, counts)

    fold(stage, mask.shape, c_order(rank), [zero], listing)
    table = narrowed(stage, table, 0, 0, count)
    return [rearranged(narrowed(stage, table, 1, dim, 1), [0]) for dim in range(rank)]


def checked_positions(stage: Stage, indices: Expression, extent: Integer) -> Expression:
    """They are all checked in a loop of their own, as none may fail once writing has begun."""
    if indices.dtype.kind not in "iu":
        raise AlwaysLeaves(f"an array of {indices.dtype} as an index")
    indices = reusable(stage, converted(stage, indices, INT64))

    def wrapping(number: Number) -> Number:
        return Number(
            np.int64, (stage.value_of(wrapped(stage, stage.integer(number.value), extent)),)
        )

    if not (is_guess := stage.may_guess(NEGATIVE)):
        indices = mapped(indices, INT64, wrapping)

    def widening(index: Index, greatest: Values) -> Values:
        return [stage.apply("arith.maxui", greatest[0], indices.element(index).value)]

    stage.note_array_work(indices.shape)
    (greatest,) = fold(stage, indices.shape, indices.order, [stage.value_of(0)], widening)
    is_valid = stage.compare("ult", greatest, stage.value_of(extent))
    for length in indices.shape:
        is_valid = stage.either(is_valid, compared(stage, "eq", length, 0))
    stage.check(is_valid, NEGATIVE if is_guess else OUT_OF_RANGE, is_guess)
    return indices


@dataclass(frozen=True)
class Selection:
    """The elements that arrays of valid positions pick along some axes of an array."""

    array: Array
    positions: dict[int, Expression]
    """By their axis. They all have one shape."""
    place: int
    """Where that shape stands among the other axes."""
    order: Order

    @property
    def picking(self) -> range:
        """The dimensions of the result that the positions have."""
        return range(self.place, self.place + len(next(iter(self.positions.values())).shape))

    @property
    def shape(self) -> Shape:
        others = [n for axis, n in enumerate(self.array.shape) if axis not in self.positions]
        picked = next(iter(self.positions.values())).shape
        return (*others[: self.place], *picked, *others[self.place :])

    def source_index(self, stage: Stage, index: Index) -> Index:
        start, stop = self.picking.start, self.picking.stop
        others = iter([*index[:start], *index[stop:]])
        return [
            stage.bounded(self.positions[axis].element(index[start:stop]).value, 0, extent - 1)
            if axis in self.positions
            else next(others)
            for axis, extent in enumerate(self.array.shape)
        ]


def selection(
    stage: Stage, array: Array, positions: dict[int, Expression], are_adjacent: bool
) -> Selection:
    shape = common_shape(stage, [x.shape for x in positions.values()])
    spread = {axis: broadcast(stage, x, shape) for axis, x in positions.items()}
    place = min(positions) if are_adjacent else 0
    # NumPy tells the layout. An integer and an empty ellipsis keep its indices from being adjacent.
    key: list[object] = [
        stand_in(positions[axis]) if axis in positions else slice(None)
        for axis in range(len(array.shape))
    ]
    model = stand_in(reading(stage, array))
    order = order_found(np.asarray(model[*key] if are_adjacent else model[None][0, ..., *key]))
    return Selection(array, spread, place, order)


def gather(stage: Stage, picked: Selection) -> Expression:
    source = reading(stage, picked.array)

    def element(index: Index) -> Number:
        return source.element(picked.source_index(stage, index))

    operands = [source, *picked.positions.values()]
    return derived(source.dtype, picked.shape, element, operands, picked.order, _GATHER_COST)


def scatter(
    stage: Stage,
    picked: Selection,
    values: Sequence[Expression],
    function: Callable[..., Number] | None = None,
) -> None:
    """Store the one value, or else the function of the old element and the values.

    They fit the selection's shape. Of the writes to one element, the last stays.
    """
    target, shape = picked.array, picked.shape
    positions = {axis: apart_from(stage, target, x) for axis, x in picked.positions.items()}
    picked = replace(picked, positions=positions)
    values = [broadcast(stage, apart_from(stage, target, value), shape) for value in values]

    def store(index: Index) -> None:
        place = picked.source_index(stage, index)
        numbers = [value.element(index) for value in values]
        if function is not None:
            numbers = [function(stage.load(target, place), *numbers)]
        stage.store(target, place, numbers[0])

    stage.before_write()
    dims = [*picked.picking, *(dim for dim in picked.order if dim not in picked.picking)]
    for_each(stage, shape, dims, store, dependent=picked.picking)
