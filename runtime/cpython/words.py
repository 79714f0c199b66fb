"""Tables of steps for `words.ll`, which works on the words of a loop function's frame."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np

from ...dialects.support.dtypes import DType
from .headers import ALIGNED, WRITEABLE
from .objects import Tables

_Op = IntEnum(
    "_Op",
    "COPY WITHIN NUMBER ARRAY APART SET COMPARE SUM PRODUCT DIVIDE LOAD NUMBERS IDENTITY CLOCK "
    "BUFFER",
)
"""`words.ll` knows them by their numbers, from 1."""


class Steps:
    """A word is named by its position in the frame, and an object by where the guards find it.

    The first test that fails ends the steps. So does an object that does not fit.
    """

    def __init__(self, first_free: int) -> None:
        self.end = first_free
        """Of the words that are in use."""
        self._tables, self._steps = Tables(), list[int]()

    def _add(self, op: Any, x: int, y: int, z: int = 0) -> int:
        self._steps += (op, x, y, z)
        return x

    def reserve(self, count: int = 1) -> int:
        """Gives the first of so many new words."""
        self.end += count
        return self.end - count

    def keep(self, value: object) -> None:
        self._tables.pointer(value)

    def address(self, tables: Tables) -> int:
        """That of the table, which lasts as long as `tables`."""
        tables.pointer(self._tables._alive)
        return tables.words((*self._steps, 0, 0, 0, 0))

    # Arithmetic

    def set(self, word: int, value: int) -> int:
        return self._add(_Op.SET, word, value)

    def constant(self, value: int) -> int:
        return self.set(self.reserve(), value)

    def copy(self, word: int, source: int) -> int:
        return self._add(_Op.COPY, word, source)

    def sum(self, left: int, right: int) -> int:
        return self._add(_Op.SUM, self.reserve(), left, right)

    def product(self, left: int, right: int) -> int:
        return self._add(_Op.PRODUCT, self.reserve(), left, right)

    def load(self, address: int, position: int) -> int:
        return self._add(_Op.LOAD, self.reserve(), address, position)

    def clock(self, word: int) -> int:
        """The word becomes the time, less itself. So a 0 becomes the time between two of these."""
        return self._add(_Op.CLOCK, word, 0)

    # Tests

    def divide(self, word: int, dividend: int, divisor: int) -> None:
        """By a constant, with no remainder."""
        self._add(_Op.DIVIDE, word, dividend, divisor)

    def within(self, word: int, low: int, high: int) -> None:
        self._add(_Op.WITHIN, word, low, high)

    def compare(self, left: int, right: int, is_equal: bool) -> None:
        self._add(_Op.COMPARE, left, right, is_equal)

    def apart(self, spans: int, groups: Sequence[int]) -> None:
        """Each span is two words, an address and an end. Only those of one group may overlap."""
        self._add(_Op.APART, spans, len(groups), self._tables.words(groups))

    # Objects

    def take_number(self, word: int, position: int) -> None:
        self._add(_Op.NUMBER, word, position)

    def take_numbers(self, word: int, position: int, numbers_of: Callable[[Any], Any]) -> None:
        self._add(_Op.NUMBERS, word, position, self._tables.pointer(numbers_of))

    def take_buffer(self, word: int, position: int, bytes_of: Callable[[Any], Any]) -> None:
        """The address of what the function gives for the object, and its size."""
        self._add(_Op.BUFFER, word, position, self._tables.pointer(bytes_of))

    def take_identity(self, span: int, position: int) -> None:
        """As the span of the object's first byte."""
        self._add(_Op.IDENTITY, span, position)

    def take_array(
        self,
        word: int,
        position: int,
        span: int,
        dtype: DType,
        is_writeable: bool,
        order: tuple[int, ...],
        dense_dimensions: int,
    ) -> None:
        """Its address, its extents and its strides in elements, if it has this layout."""
        tables, rank = self._tables, len(order)
        is_contiguous = dense_dimensions == rank and order == tuple(range(rank))
        kind = (tables.pointer(dtype), rank, ALIGNED | WRITEABLE * is_writeable, dtype.itemsize)
        layout = (*kind, tables.words(order[::-1]), dense_dimensions, is_contiguous, span)
        self._add(_Op.ARRAY, word, position, tables.words(layout))


Box = Callable[[int], Any]
"""A function of `boxes.ll`, from the address of a frame to a new object."""


def _box(name: str, word: int, kind: type) -> Box:
    tables = Tables()
    dtype = tables.pointer(np.dtype(kind)) if issubclass(kind, np.generic) else 0
    return tables.function(name, (word, kind is float, dtype))


def number_box(word: int, kind: type) -> Box:
    """For an int, a float, or a scalar of NumPy's whose bytes begin the word."""
    return _box("mw_box_number", word, kind)


def list_box(words: int, kind: type) -> Box:
    """The words are the address of such numbers, and their count."""
    return _box("mw_box_list", words, kind)


def array_box(words: int, dtype: DType, rank: int, least_adopted: int) -> Box:
    """The words are a block's address, and the extents and strides of an array that fills it."""
    tables = Tables()
    return tables.function("mw_box_array", (words, rank, tables.pointer(dtype), least_adopted))


@cache
def packer(kind: type) -> Callable[[Any], bytearray]:
    """For a list of numbers of 64 bits. It raises ValueError unless all have just this type."""
    return Tables().function("mw_pack", (id(kind), issubclass(kind, float)))
