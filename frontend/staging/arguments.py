"""Gives a staged program its arguments, if the objects are like those that it was made for.

The guards read the objects. Each number or array among them gives some *words*, of which the
program takes some and assumes something about others.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...runtime.cpython.headers import address_of
from ...runtime.cpython.reads import Read, rereader

Words = list[Any]


def stride_order(array: Any) -> tuple[int, ...]:
    """From the slowest dimension. Those that never move come first."""
    moving = [(-abs(s) if n > 1 else -np.inf, dim) for dim, (n, s) in _dimensions(array)]
    return tuple([dim for _, dim in sorted(moving)])


def _dimensions(array: Any) -> enumerate[tuple[int, int]]:
    return enumerate(zip(array.shape, array.strides))


class Layout(NamedTuple):
    """What a program assumes of an array, apart from its extents."""

    dtype: Any
    is_writeable: bool
    order: tuple[int, ...]
    dense_dimensions: int
    """How many of the fastest fill their memory. It is -1 if the array cannot be staged."""


def layout_of(array: Any) -> Layout:
    flags, dtype = array.flags, array.dtype
    if flags.c_contiguous and flags.aligned:
        return Layout(dtype, flags.writeable, tuple(range(array.ndim)), array.ndim)
    order, dense, span = stride_order(array), 0, dtype.itemsize
    is_dense, is_sound = True, flags.aligned
    for dim in reversed(order):
        extent, stride = array.shape[dim], array.strides[dim]
        is_dense = is_dense and (stride == span or extent == 1)
        is_apart = abs(stride) >= span or extent == 1 or not flags.writeable
        is_sound = is_sound and is_apart and not stride % dtype.itemsize
        dense, span = dense + is_dense, span + abs(stride) * (extent - 1)
    return Layout(dtype, flags.writeable, order, dense if is_sound else -1)


def array_words(array: Any) -> Words:
    """Its address, its extents, and its strides in elements."""
    size = array.itemsize
    return [address_of(array), *array.shape, *[stride // size for stride in array.strides]]


def number_words(number: Any) -> Words:
    plain = number.item() if isinstance(number, np.generic) else number
    return [plain.real, plain.imag] if type(plain) is complex else [plain]


def bounds_of(array: Any, address: int) -> tuple[int, int]:
    """Of its bytes."""
    if array.flags.c_contiguous:
        return address, address + array.nbytes
    spans = [stride * (extent - 1) for _, (extent, stride) in _dimensions(array)]
    low, high = sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans)
    return (address + low, address + high + array.itemsize) if array.size else (address, address)


class ArrayInput(NamedTuple):
    position: int
    address: int
    """The number of that word."""
    root: int
    """That of the address of the memref which it shares with the arrays that it may overlap."""


class Requirements(NamedTuple):
    """All that is needed to make the arguments. It keeps none of the objects that were seen."""

    reads: Sequence[Read]
    sources: Sequence[tuple[int, Callable[[Any], Words]]]
    """The objects that give words, in order. Each array that is not a root adds its offset."""
    arrays: Sequence[ArrayInput]
    ranges: Sequence[tuple[int, Any, Any]]
    equalities: Sequence[tuple[int, int]]
    distinct: Sequence[int]
    """The positions of objects that must not be the same."""
    arguments: Sequence[int]
    """The word for each of the program's."""
    alive: Sequence[Any]
    """The objects that a guard knows by their ids."""


class Arguments:
    def __init__(self, required: Requirements) -> None:
        self.required, self._read_again = required, rereader(required.reads)
        self._roots = {x.position: x for x in required.arrays if x.root != x.address}

    def __call__(self, root: Any) -> tuple[list[Any], Words] | None:
        """The objects by their positions, and the arguments. None if the program does not fit."""
        found, required, words = self._read_again(root), self.required, list[Any]()
        if isinstance(found, int):
            return None
        for position, words_of in required.sources:
            try:
                words += words_of(found[position])
            except ValueError:  # A list whose items do not fit.
                return None
            if (view := self._roots.get(position)) is not None:
                offset, rest = divmod(
                    words[view.address] - words[view.root], found[position].itemsize
                )
                if rest:
                    return None
                words.append(offset)
        for word, low, high in required.ranges:
            if not low <= words[word] <= high:
                return None
        for first, second in required.equalities:
            if words[first] != words[second]:
                return None
        if len({id(found[position]) for position in required.distinct}) < len(required.distinct):
            return None
        if len(required.arrays) > 1 and self._has_new_overlap(found, words):
            return None
        return found, [words[word] for word in required.arguments]

    def _has_new_overlap(self, found: list[Any], words: Words) -> bool:
        spans = sorted(
            (*bounds_of(found[position], words[address]), root)
            for position, address, root in self.required.arrays
        )
        end, owner = 0, -1
        for low, high, root in spans:
            if low < min(end, high) and root != owner:
                return True
            if high > end and low < high:
                end, owner = high, root
        return False
