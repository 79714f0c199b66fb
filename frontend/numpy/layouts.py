"""Stores new arrays in the order that NumPy would, which decides whether a reshape is a view.

An order lists the dimensions from the slowest to the fastest. Where NumPy's rule is intricate, it
is asked: the function runs on miniatures, which are laid out like the operands.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any
from weakref import ref

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...targets.shards import Array
from ..execution.steps import Shape, Unsupported
from ..recording.index_maps import inverse
from ..recording.traced import Traced, is_traced, layout_of, may_repeat, permute, stride_order
from .active import Unrecorded, current

Miniature = tuple[Shape, Shape]
"""A shape with no extent over 2, and strides in elements that rank as the array's own."""


def miniature_of(layout: Array) -> Miniature:
    sizes = [abs(stride) * (n > 1) for n, stride in zip(layout.shape, layout.strides)]
    ranked = sorted({*sizes} - {0})
    strides = [size and 2 ** ranked.index(size) for size in sizes]
    return tuple([min(n, 2) for n in layout.shape]), tuple(strides)


@lru_cache(maxsize=1024)
def _order_given_by(function: Callable[..., Any], settings: Any, *operands: Miniature) -> Shape:
    arrays = [
        as_strided(np.zeros(sum(strides) + 1, np.int64), shape, [8 * step for step in strides])
        for shape, strides in operands
    ]
    with Unrecorded():
        return stride_order(np.asarray(function(*settings, *arrays)))


def order_given_by(function: Callable[..., Any], operands: Sequence[Any], *settings: Any) -> Shape:
    """That of `function(*settings, *operands)`. The operands are traced or plain arrays."""
    layouts = [layout_of(x) if is_traced(x) else x for x in operands]
    return _order_given_by(function, settings, *map(miniature_of, layouts))


def _elementwise(*operands: Array) -> Array:
    flags: Any = [["readonly"]] * len(operands) + [["writeonly", "allocate"]]
    return np.nditer([*operands, None], ["zerosize_ok"], flags).operands[-1]


def may_be_permuted(array: Any) -> bool:
    return array._is_permuted if is_traced(array) else not array.flags.c_contiguous


def iteration_order(*operands: Any) -> Shape:
    """In which NumPy goes through arrays together, and so stores an elementwise result."""
    if any(map(may_be_permuted, operands)):
        return order_given_by(_elementwise, operands)
    return tuple(range(max(x.ndim for x in operands)))


def order_of(value: Traced, order: Any) -> Shape:
    """What one of NumPy's `order` letters means for a copy of the value."""
    forward = tuple(range(value.ndim))
    if order in ("K", None):
        is_plain = not (value._is_permuted or may_repeat(value))
        return forward if is_plain else order_given_by(np.empty_like, [value])
    if order not in ("C", "F", "A"):
        raise Unsupported
    is_fortran = order == "A" and value._is_permuted and layout_of(value).flags.fnc
    return forward[::-1] if order == "F" or is_fortran else forward


def stored_in(value: Traced, order: Shape) -> Any:
    """A new value, stored in this order."""
    if order == tuple(range(len(order))):
        return value
    result = permute(root := current().copy(permute(value, order)), inverse(order))
    root._owner = ref(result)
    return result


def stored_like(result: Traced, operands: Sequence[Any]) -> Any:
    """A new value that is an elementwise function of the operands."""
    if result.ndim < 2 or not (arrays := [x for x in operands if is_traced(x)]):
        return result
    return stored_in(result, iteration_order(*arrays))
