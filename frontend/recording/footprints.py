"""Finds the arrays that may share memory with another, without trying every pair."""

from bisect import bisect_left, insort
from collections.abc import Iterable
from itertools import chain
from typing import Generic, TypeVar

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ...runtime.cpython.headers import address_of
from ...targets.shards import Array

T = TypeVar("T")

_MAX_OVERLAP_WORK = 10_000
"""Deciding an overlap exactly can take exponential time. Past this, one is assumed."""


def span_of_bytes(array: Array) -> tuple[int, int]:
    if array.flags.forc:
        return (start := address_of(array)), start + array.nbytes
    return byte_bounds(array)


def overlap(left: Array, right: Array) -> bool:
    try:
        return np.shares_memory(left, right, max_work=_MAX_OVERLAP_WORK)  # pyright: ignore[reportArgumentType]
    except np.exceptions.TooHardError:
        return True


def repeats_elements(array: Array) -> bool:
    """Whether two of its elements may lie in the same place, as those of sliding windows do."""
    reach = array.itemsize
    for step, length in sorted(zip(map(abs, array.strides), array.shape)):
        if length > 1 and step < reach:
            return True
        reach += step * (length - 1)
    return False


class _Intervals:
    def __init__(self) -> None:
        self._starts: list[tuple[int, int]] = []
        """Each with its number, in order."""
        self._longest = 0

    def add(self, start: int, length: int, number: int) -> None:
        insort(self._starts, (start, number))
        self._longest = max(self._longest, length)

    def positions_near(self, start: int, length: int) -> range:
        bounds = (start - self._longest + 1, start + length)
        return range(*(bisect_left(self._starts, (bound, -1)) for bound in bounds))

    def numbers(self, positions: range) -> Iterable[int]:
        return (self._starts[position][1] for position in positions)


def _period_and_width(array: Array, length: int) -> tuple[int, int]:
    """Its longest stride, and the bytes that it spans within one such stride."""
    steps = [(abs(step), n) for step, n in zip(array.strides, array.shape) if n > 1]
    period, count = max(steps, default=(0, 1))
    width = length - period * (count - 1)
    return (period, width) if width < period else (0, length)


class Footprints(Generic[T]):
    """An index of arrays by address. Columns are told apart by their addresses modulo a stride."""

    def __init__(self) -> None:
        self.items: list[T] = []
        self._by_period: dict[int, tuple[_Intervals, _Intervals]] = {}

    def add(self, array: Array, item: T) -> None:
        start, end = span_of_bytes(array)
        period, width = _period_and_width(array, end - start)
        if period not in self._by_period:
            self._by_period[period] = (_Intervals(), _Intervals())
        addresses, residues = self._by_period[period]
        addresses.add(start, end - start, len(self.items))
        residues.add(start % (period or 1), width, len(self.items))
        self.items.append(item)

    def near(self, array: Array) -> list[T]:
        """In the order of their adding. All that overlap the array are among them."""
        (start, end), found = span_of_bytes(array), set[int]()
        its_period, width = _period_and_width(array, end - start)
        for period, (addresses, residues) in self._by_period.items():
            positions = addresses.positions_near(start, end - start)
            numbers = addresses.numbers(positions)
            if period == its_period > 0:
                shifts = (start % period + turn * period for turn in (-1, 0, 1))
                ranges = [residues.positions_near(shift, width) for shift in shifts]
                if sum(map(len, ranges)) < len(positions):
                    numbers = chain.from_iterable(map(residues.numbers, ranges))
            found.update(numbers)
        return [self.items[number] for number in sorted(found)]
