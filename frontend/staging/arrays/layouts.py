"""The order in which NumPy stores a new array. Loops follow it, to run along memory.

An order lists the dimensions from the slowest. Where NumPy's rule is intricate, it is asked: the
function runs on a stand-in, which is a tiny array that is laid out like the operand.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..builder import AlwaysLeaves, Unstageable
from ..stage import Stage
from ..values import Array, Expression
from .extents import Index

Order = tuple[int, ...]


def c_order(rank: int) -> Order:
    return tuple(range(rank))


def moving(shape: Index, order: Sequence[int] | None = None) -> list[int]:
    """The dimensions that may have several elements."""
    return [dim for dim in (range(len(shape)) if order is None else order) if shape[dim] != 1]


def _ranked(rank: int, keys: dict[int, Any]) -> Order:
    """Dimensions that have no key keep their places."""
    ranked = iter(sorted(keys, key=keys.__getitem__))
    return tuple([next(ranked) if dim in keys else dim for dim in range(rank)])


def order_of(stage: Stage, array: Array) -> Order:
    dims = {n: dim for n in moving(array.shape) if (dim := array.axes[n][0]) is not None}
    if len(dims) < 2:
        return c_order(len(array.shape))
    strides = [max(stage.estimate(x), stage.estimate(-x), 1) for x in array.storage.strides]
    return _ranked(len(array.shape), {n: (-strides[dim], dim) for n, dim in dims.items()})


def is_row_major(value: Expression) -> bool:
    return moving(value.shape, value.order) == moving(value.shape)


def is_column_major(value: Expression) -> bool:
    """And not row-major too."""
    return moving(value.shape, value.order) == moving(value.shape)[::-1] and not is_row_major(value)


def order_named(letter: Any, like: Expression) -> Order:
    """What one of NumPy's `order` letters means for a copy."""
    if letter not in ("K", "A", "C", "F"):
        raise Unstageable(f"the order {letter!r}")
    if letter == "K":
        return like.order
    forward = c_order(len(like.shape))
    return forward[::-1] if letter == "F" or (letter == "A" and is_column_major(like)) else forward


def stand_in(value: Expression) -> Any:
    shape = [1 if value.shape[dim] == 1 else 2 for dim in value.order]
    return np.zeros(shape, value.dtype).transpose(np.argsort(value.order))


def order_found(result: Any) -> Order:
    """That of a real array."""
    return _ranked(result.ndim, {dim: -abs(result.strides[dim]) for dim in moving(result.shape)})


def order_given_by(function: Callable[..., Any], values: Sequence[Expression], rank: int) -> Order:
    """For a function whose result is row-major if all its operands are."""
    if all(map(is_row_major, values)):
        return c_order(rank)
    return order_found(function(*map(stand_in, values)))


def elementwise(*arrays: Any) -> Any:
    """The array that a ufunc would make for its result."""
    flags: Any = [["readonly"]] * len(arrays) + [["writeonly", "allocate"]]
    return np.nditer([*arrays, None], op_flags=flags).operands[-1]


@contextmanager
def asking_numpy() -> Iterator[None]:
    """Around a question about dtypes or axes, which NumPy refuses just as it would the call."""
    try:
        yield
    except (TypeError, ValueError, IndexError, OverflowError) as error:
        raise AlwaysLeaves(f"{type(error).__name__}: {error}") from None
