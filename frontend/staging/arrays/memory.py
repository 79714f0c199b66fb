"""From arrays in memory to expressions, and back."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ....dialects.support.dtypes import DType
from ....dialects.support.linear import Integer
from ..builder import Unstageable
from ..scalars.casts import cast
from ..stage import Stage, whole
from ..values import NUMPY_KINDS, Array, Expression, Number, Source, Storage, stored_type
from .extents import Index, checked_size
from .layouts import Order, c_order, order_of
from .nests import for_each
from .views import rearranged

Element = Callable[[Index], Number]


def supported(dtype: DType) -> DType:
    if dtype.type not in NUMPY_KINDS or not dtype.isnative or dtype.metadata:
        raise Unstageable(f"an array of {dtype}")
    return dtype


def row_major_strides(stage: Stage, shape: Index) -> tuple[Integer, ...]:
    strides: list[Integer] = [1] * len(shape)
    for dim in reversed(range(1, len(shape))):
        strides[dim - 1] = stage.product(strides[dim], shape[dim])
    return tuple(strides)


def empty(stage: Stage, dtype: DType, shape: Index, order: Order | None = None) -> Array:
    """The dimensions of its storage go from the slowest, whatever the order."""
    order = c_order(len(shape)) if order is None else order
    extents = [shape[dim] for dim in order]
    count = checked_size(stage, [*extents, 2] if dtype.kind == "c" else extents)
    memory = stage.allocate(count, stored_type(supported(dtype)))
    array = whole(dtype, extents, Storage(memory, 0, row_major_strides(stage, extents)))
    return rearranged(array, [order.index(dim) for dim in range(len(order))])


def write(stage: Stage, target: Array, value: Expression) -> None:
    """The value has the target's shape and dtype, and reads no other element of it."""

    def store(index: Index) -> None:
        stage.store(target, index, value.element(index))

    for_each(stage, target.shape, order_of(stage, target), store)


def computed(stage: Stage, expression: Expression) -> Array:
    array = empty(stage, expression.dtype, expression.shape, expression.order)
    write(stage, array, expression)
    return array


def in_memory(stage: Stage, value: Array | Expression) -> Array:
    return value if isinstance(value, Array) else computed(stage, value)


def reading(stage: Stage, value: Array | Expression) -> Expression:
    """The elements of an array. As a result, this is a copy."""
    if isinstance(value, Expression):
        return value
    source = Source(value)

    def element(index: Index) -> Number:
        return stage.load(source.array, index)

    return Expression(value.dtype, value.shape, element, order_of(stage, value), (source,))


def reusable(stage: Stage, value: Expression, most_cost: int = 2) -> Expression:
    """For elements that are read several times. Two additions cost less than a store and a load."""
    return value if value.cost <= most_cost else reading(stage, computed(stage, value))


def filled(number: Number, shape: Index = (), order: Order | None = None) -> Expression:
    """The number is one of NumPy's."""
    order = c_order(len(shape)) if order is None else order
    return Expression(np.dtype(number.kind), tuple(shape), lambda _: number, order)


def derived(
    dtype: DType,
    shape: Index,
    element: Element,
    operands: Sequence[Expression],
    order: Order | None = None,
    cost: int = 0,
) -> Expression:
    """An expression whose element may read any of those of the operands."""
    order = c_order(len(shape)) if order is None else order
    sources = tuple([source for x in operands for source in (*x.aligned, *x.scattered)])
    cost += sum(operand.cost for operand in operands)
    return Expression(dtype, tuple(shape), element, order, (), sources, cost)


def mapped(value: Expression, dtype: DType, function: Callable[[Number], Number]) -> Expression:
    def element(index: Index) -> Number:
        return function(value.element(index))

    return replace(value, dtype=dtype, element=element, cost=value.cost + 1)


def converted(stage: Stage, value: Expression, dtype: DType) -> Expression:
    """As by `astype`."""
    if value.dtype.type is dtype.type:
        return value
    if value.dtype.kind == "c" and dtype.kind not in "cb":
        raise Unstageable("a cast that discards imaginary parts")
    kind = supported(dtype).type
    return mapped(value, dtype, lambda number: cast(stage, number, kind))


def as_result(stage: Stage, value: Array | Expression) -> Array | Expression | Number:
    """NumPy's operations give a scalar in the place of an array without dimensions."""
    return value if value.shape else reading(stage, value).element(())
