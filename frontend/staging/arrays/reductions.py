"""Reductions and scans along axes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ....dialects.support.dtypes import INT64, DType, neutral
from ....dialects.support.linear import Integer
from ..builder import Unstageable, Values
from ..program import Value
from ..scalars.ufuncs import choose, element_function
from ..stage import Stage
from ..values import Array, Expression, Number
from .conversion import scalar
from .extents import Index, estimated_size
from .layouts import Order, moving
from .memory import computed, converted, derived, empty, filled, reading
from .nests import fold, for_each, is_tiny, replaced
from .views import stretched, with_new_axes

_REDUCTION_COST = 100
"""It is never repeated."""
_SHORT = 32
"""So many floats can be added in a row, with an error like that of NumPy's pairwise sum."""
_BLOCK, _LONG = 2**12, 2**16
"""A sum that is longer than `_LONG` adds up blocks, to keep that error."""

_EXTREMES = {np.maximum: "max", np.minimum: "min"}
_REORDERABLE = (
    *(np.add, np.multiply, np.maximum, np.minimum, np.logical_and, np.logical_or, np.logical_xor),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor),
)

Combine = Callable[[Number, Number], Number]


def _combiner(stage: Stage, ufunc: np.ufunc, dtype: DType) -> Combine:
    if ufunc is np.add and dtype.kind in "fc":

        def add(total: Number, number: Number) -> Number:
            pairs = zip(total.parts, number.parts)
            parts = [stage.apply("arith.addf", *pair, fastmath="reassoc") for pair in pairs]
            return Number(total.kind, tuple(parts))

        return add
    function = element_function(ufunc, [dtype, dtype], dtype)
    return lambda total, number: function(stage, total, number)


def _initial(stage: Stage, ufunc: np.ufunc, dtype: DType) -> Number:
    if ufunc not in _REORDERABLE or (ufunc in _EXTREMES and dtype.kind == "c"):
        raise Unstageable(f"a reduction of {dtype} by np.{ufunc.__name__}")
    if ufunc in _EXTREMES:
        return scalar(stage, neutral(_EXTREMES[ufunc], dtype), dtype)
    return scalar(stage, np.array(ufunc.identity).astype(dtype), dtype)


def _without(order: Order, axes: Sequence[int]) -> Order:
    return tuple([dim - sum(axis < dim for axis in axes) for dim in order if dim not in axes])


def _along_axes(
    value: Expression, axes: Sequence[int], dtype: DType, total: Callable[[Index], Number]
) -> Expression:
    """`total` takes the index of the first element that goes into it."""

    def element(index: Index) -> Number:
        kept = iter(index)
        return total([0 if dim in axes else next(kept) for dim in range(len(value.shape))])

    shape = [extent for dim, extent in enumerate(value.shape) if dim not in axes]
    return derived(dtype, shape, element, [value], _without(value.order, axes), _REDUCTION_COST)


def require_elements(stage: Stage, value: Expression, axes: Sequence[int], what: str) -> None:
    for axis in axes:
        stage.require(1, value.shape[axis], f"{what} of no elements")


def reduced(
    stage: Stage,
    ufunc: np.ufunc,
    value: Expression,
    axes: Sequence[int],
    is_pairwise: bool = True,
    first: Number | None = None,
) -> Expression:
    """In the value's dtype, by loops in the value's order. An extreme may start from `first`."""
    initial, dims = _initial(stage, ufunc, value.dtype), [x for x in value.order if x in axes]
    if first is not None:
        initial = first
    elif ufunc in _EXTREMES:
        require_elements(stage, value, axes, f"the {ufunc.__name__}")
    fastest = moving(value.shape, value.order)[-1:]
    if fastest and fastest[0] not in axes and not is_tiny(value.shape):
        return reading(stage, _reduced_in_memory(stage, ufunc, value, axes, initial))
    stage.note_array_work(value.shape)
    extents = [value.shape[dim] for dim in dims]
    if ufunc is np.add and value.dtype.kind in "fc" and not _is_short(stage, extents):
        wide = np.promote_types(value.dtype, np.float64)
        if wide != value.dtype:
            total = _total(stage, ufunc, converted(stage, value, wide), dims)
            return converted(stage, _along_axes(value, axes, wide, total), value.dtype)
        if is_pairwise:
            return _along_axes(value, axes, wide, _pairwise_sum(stage, value, dims))
    return _along_axes(value, axes, value.dtype, _total(stage, ufunc, value, dims, initial))


def holds_for_all(stage: Stage, truths: Expression) -> Value:
    return reduced(stage, np.logical_and, truths, truths.order).element(()).value


def _is_short(stage: Stage, extents: Index) -> bool:
    return math.prod(map(stage.facts.highest, extents)) <= _SHORT


def _total(
    stage: Stage,
    ufunc: np.ufunc,
    value: Expression,
    dims: Sequence[int],
    first: Number | None = None,
) -> Callable[[Index], Number]:
    initial = first or _initial(stage, ufunc, value.dtype)
    combine = _combiner(stage, ufunc, value.dtype)

    def step(index: Index, parts: Values) -> Values:
        return combine(Number(initial.kind, tuple(parts)), value.element(index)).parts

    def total(at: Index) -> Number:
        return Number(initial.kind, tuple(fold(stage, value.shape, dims, initial.parts, step, at)))

    return total


def _pairwise_sum(
    stage: Stage, value: Expression, dims: Sequence[int]
) -> Callable[[Index], Number]:
    """A long one adds blocks: pieces of the one dimension, or steps along the first of several."""
    if estimated_size(stage, [value.shape[dim] for dim in dims]) <= _LONG:
        return _total(stage, np.add, value, dims)
    outer, *inner = moving(value.shape, dims)
    extent = value.shape[outer]

    def block(index: Index) -> Number:
        if inner:
            return _pairwise_sum(stage, value, inner)(index)
        start = index[outer] * _BLOCK
        shape = replaced(value.shape, outer, stage.minimum(extent - start, _BLOCK))

        def shifted(index: Index) -> Number:
            return value.element(replaced(index, outer, start + index[outer]))

        return _total(stage, np.add, replace(value, shape=shape, element=shifted), [outer])(index)

    count = extent if inner else stage.quotient(extent + _BLOCK - 1, _BLOCK)
    blocks = replace(value, shape=replaced(value.shape, outer, count), element=block)
    return _total(stage, np.add, blocks, [outer])


def _reduced_in_memory(
    stage: Stage, ufunc: np.ufunc, value: Expression, axes: Sequence[int], initial: Number
) -> Array:
    """Row after row is combined with the totals, as NumPy does it."""
    shape = [extent for dim, extent in enumerate(value.shape) if dim not in axes]
    result = computed(stage, filled(initial, shape, _without(value.order, axes)))
    totals = stretched(with_new_axes(result, axes), value.shape)
    combine = _combiner(stage, ufunc, value.dtype)

    def step(index: Index) -> None:
        stage.store(totals, index, combine(stage.load(totals, index), value.element(index)))

    for_each(stage, value.shape, value.order, step, dependent=axes)
    return result


def position_of_extreme(
    stage: Stage, beats: np.ufunc, value: Expression, axes: Sequence[int]
) -> Expression:
    """The first of equals wins, and so does the first NaN. Several axes count as a flat one."""
    if value.dtype.kind == "c":
        raise Unstageable("the position of the greatest or least complex number")
    require_elements(stage, value, axes, "the position of an extreme")
    is_greater, kind = beats is np.greater, value.dtype.type
    initial = scalar(stage, neutral("max" if is_greater else "min", value.dtype), value.dtype)
    compare = element_function(beats, [value.dtype] * 2, np.dtype(bool))

    def step(index: Index, carried: Values) -> Values:
        best, number = Number(kind, (carried[0],)), value.element(index)
        if value.dtype.kind == "f":
            wins = stage.compare("ugt" if is_greater else "ult", number.value, best.value)
            wins = stage.both(wins, stage.compare("ord", best.value, best.value))
        else:
            wins = compare(stage, number, best).value
        flat: Integer = 0
        for axis in axes:
            flat = stage.product(flat, value.shape[axis]) + index[axis]
        position = stage.select(wins, stage.value_of(flat), carried[1])
        return [choose(stage, wins, number, best).value, position]

    def total(at: Index) -> Number:
        _, position = fold(stage, value.shape, axes, [initial.value, stage.value_of(0)], step, at)
        stage.facts.assume(stage.integer(position))
        if len(axes) == 1:
            stage.facts.assume(value.shape[axes[0]] - 1 - stage.integer(position))
        return Number(INT64.type, (position,))

    stage.note_array_work(value.shape)
    result = _along_axes(value, axes, INT64, total)
    return replace(result, order=tuple(sorted(result.order)))


def accumulated(stage: Stage, ufunc: np.ufunc, value: Expression, axis: int) -> Array:
    """In the value's dtype, strictly from the first element to the last."""
    dtype: Any = value.dtype
    if ufunc is np.multiply and dtype.kind == "c":
        raise Unstageable("a running product of complex numbers")  # None of them is neutral.
    initial = _initial(stage, ufunc, dtype)
    if ufunc is np.add:
        initial = scalar(stage, neutral("sum", dtype), dtype)
    combine = element_function(ufunc, [dtype, dtype], dtype)
    result = empty(stage, dtype, value.shape, value.order)

    def step(index: Index, parts: Values) -> Values:
        total = combine(stage, Number(initial.kind, tuple(parts)), value.element(index))
        stage.store(result, index, total)
        return total.parts

    def scan(at: Index) -> None:
        fold(stage, value.shape, [axis], initial.parts, step, at)

    for_each(stage, value.shape, [dim for dim in value.order if dim != axis], scan)
    return result


def with_kept_axes(value: Expression, axes: Sequence[int], order: Order) -> Expression:
    """For `keepdims`. The order is that of the operand."""
    kept = iter(value.shape)
    shape = [1 if dim in axes else next(kept) for dim in range(len(order))]

    def element(index: Index) -> Number:
        return value.element([position for dim, position in enumerate(index) if dim not in axes])

    return derived(value.dtype, shape, element, [value], order)
