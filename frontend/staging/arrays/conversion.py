"""What NumPy makes of its arguments: arrays of numbers and lists, shapes, axes and dtypes."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ....dialects.support.dtypes import DType
from ....dialects.support.linear import Integer
from ..builder import Unstageable, Values
from ..scalars.casts import cast, category, for_storing
from ..scalars.operators import index as as_index
from ..stage import Stage
from ..values import (
    NONE,
    Array,
    Expression,
    Number,
    Outside,
    Range,
    Staged,
    Tuple,
    described,
    dtype_of_kind,
    is_list,
    staged_constant,
)
from .extents import Shape, require_equal
from .layouts import asking_numpy
from .memory import converted, empty, filled, in_memory, reading, supported, write
from .views import picked

_RAGGED = "a sequence of items with different shapes"


def is_sequence(value: Staged) -> bool:
    if isinstance(value, Outside) and type(value.sample) in (tuple, range):
        return True
    return isinstance(value, Tuple | Range) or is_list(value)


def operand(stage: Stage, value: Staged, dtype: DType | None = None) -> Array | Expression:
    """`np.asarray(value)`. The dtype is that for numbers and sequences: an array keeps its own."""
    if isinstance(value, Array | Expression):
        return value
    if isinstance(value, Number):
        if dtype is not None:
            return filled(for_storing(stage, value, supported(dtype)))
        return filled(cast(stage, value, dtype_of_kind(value.kind).type))
    if not is_sequence(value):
        raise Unstageable(f"{described(value)} in the place of an array")
    return _of_sequence(stage, value, dtype)


def elements(stage: Stage, value: Staged) -> Expression:
    return reading(stage, operand(stage, value))


def stored(stage: Stage, value: Staged) -> Array:
    return in_memory(stage, operand(stage, value))


def scalar(stage: Stage, value: Any, dtype: DType) -> Number:
    """A constant."""
    number = staged_constant(stage, supported(dtype).type(value))
    assert isinstance(number, Number)
    return number


def _positions(stage: Stage, value: Staged) -> list[Staged] | tuple[Integer, Callable[..., Staged]]:
    """The items of a sequence, or else its length and how to get an item at run time."""
    if isinstance(value, Tuple):
        return list(value.items)
    length, item = stage.sequence(value)
    if isinstance(length, int) and not isinstance(value, Range):
        return stage.items(value)
    return length, item


def _leaves(stage: Stage, items: list[Staged]) -> Iterator[tuple[Shape, Shape, Staged]]:
    """The numbers and arrays within nested sequences: each one's index, and the lengths around."""
    for position, item in enumerate(items):
        inner = _positions(stage, item) if is_sequence(item) else None
        if isinstance(inner, list) and inner:
            for index, lengths, leaf in _leaves(stage, inner):
                yield (position, *index), (len(items), *lengths), leaf
        else:
            yield (position,), (len(items),), item


def _of_sequence(stage: Stage, value: Staged, dtype: DType | None) -> Array:
    items = _positions(stage, value)
    if not isinstance(items, list):
        return _of_any_length(stage, *items, dtype)
    if not items:
        return empty(stage, np.dtype(dtype), (0,))
    leaves = [
        (index, lengths, reading(stage, operand(stage, leaf, dtype)))
        for index, lengths, leaf in _leaves(stage, items)
    ]
    if dtype is None:
        dtype = reduce(np.promote_types, [leaf.dtype for _, _, leaf in leaves])
    shapes = [(*lengths, *leaf.shape) for _, lengths, leaf in leaves]
    result = empty(stage, dtype, reduce(lambda *pair: _same_shape(stage, *pair), shapes))
    for index, _, leaf in leaves:
        write(stage, picked(stage, result, index), converted(stage, leaf, dtype))
    return result


def _of_any_length(
    stage: Stage, length: Integer, item: Callable[[Integer], Staged], dtype: DType | None
) -> Array:
    stage.require(1, length, "an array of an empty list")  # Its dtype and its rank would differ.
    first = operand(stage, item(0), dtype)
    result = empty(stage, first.dtype if dtype is None else dtype, (length, *first.shape))

    def copy(position: Integer, _: Values) -> Values:
        row = reading(stage, operand(stage, item(position), dtype))
        _same_shape(stage, row.shape, first.shape)
        write(stage, picked(stage, result, [position]), converted(stage, row, result.dtype))
        return ()

    stage.loop(0, length, (), copy)
    return result


def _same_shape(stage: Stage, first: Shape, second: Shape) -> Shape:
    if len(first) != len(second):
        raise Unstageable(_RAGGED)
    return tuple([require_equal(stage, *pair, _RAGGED) for pair in zip(first, second)])


def integer(stage: Stage, value: Staged | int) -> Integer:
    """An extent, an index or a count. NumPy takes a bool for none of them."""
    if isinstance(value, int):  # A model's default.
        return value
    if isinstance(value, Array | Expression) and not value.shape:
        value = reading(stage, value).element(())
    if not isinstance(value, Number) or category(value) not in "iu":
        raise Unstageable(f"{described(value)} in the place of an integer")
    return as_index(stage, value)


def integers(stage: Stage, value: Staged) -> Shape:
    """A shape, or the one extent that stands for it."""
    items = stage.items(value) if is_sequence(value) else [value]
    return tuple([integer(stage, item) for item in items])


def setting(stage: Stage, value: Staged | Any) -> Any:
    """An argument that steers staging. A model's default is a plain object."""
    return stage.static(value) if isinstance(value, Staged) else value


def dtype_named(stage: Stage, value: Staged, default: Any = None) -> Any:
    if (name := setting(stage, value)) is None:
        return default
    with asking_numpy():
        return supported(np.dtype(name))


def axis_named(stage: Stage, value: Staged | int, rank: int) -> int:
    axis = stage.fixed(integer(stage, value))
    with asking_numpy():
        return normalize_axis_index(axis, rank)


def axes_named(stage: Stage, value: Staged, rank: int) -> tuple[int, ...]:
    """All of them for None."""
    if value == NONE:
        return tuple(range(rank))
    axes = tuple(map(stage.fixed, integers(stage, value)))
    with asking_numpy():
        return normalize_axis_tuple(axes, rank)
