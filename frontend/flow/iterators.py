"""What is left of one of Python's own iterators, described so that it can be made anew."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from itertools import islice, product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

_FORWARDS = frozenset(type(iter(x)) for x in ([], (), b"", "a", "é", np.empty(1)))
_BACKWARDS = frozenset(type(reversed(x)) for x in ([], ()))
_RANGE_ITERATOR = type(iter(range(0)))
_KNOWN = frozenset({_RANGE_ITERATOR, enumerate, zip, map, *_FORWARDS, *_BACKWARDS})


class Rows:
    """Mapped over an array's positions, it gives the iterator of an array in watched code."""

    def __init__(self, array: Any, get: Callable[[Any, int], Any]) -> None:
        self.array, self._get = array, get

    def __call__(self, position: int) -> Any:
        return self._get(self.array, position)

    def starting_at(self, position: int) -> Iterator[Any]:
        return map(self, range(position, len(self.array)))


class Items(NamedTuple):
    """Those of a list, a tuple, a string or an array, from a position on."""

    sequence: Any
    position: int
    is_backwards: bool = False


class Enumerated(NamedTuple):
    source: Remaining
    start: int


class Zipped(NamedTuple):
    sources: tuple[Remaining, ...]


class Combined(NamedTuple):
    """Those of `itertools.product`, from a position on. Only staged code gives this."""

    ranges: tuple[range, ...]
    position: int


class Elements(NamedTuple):
    """Those of an array's `flat`, from a position on. Only staged code gives this."""

    array: Any
    position: int


Remaining: TypeAlias = range | Items | Enumerated | Zipped | Combined | Elements


def is_unshared(holder: tuple[Any, ...], at: int, references: int) -> bool:
    """Whether the item has just so many references, counting the holder's."""
    return sys.getrefcount(holder[at]) == references + 1


def remaining(iterator: Any) -> Remaining | None:
    """None for any other iterator, and for one that draws on an iterator which others have."""
    kind = type(iterator)
    if kind not in _KNOWN:
        return None
    _, parts, *state = iterator.__reduce__()
    if kind is map:
        left = remaining(parts[1]) if type(parts[0]) is Rows else None
        return None if left is None else Items(parts[0].array, len(parts[0].array) - count_of(left))
    if kind is enumerate:
        source = remaining(parts[0]) if is_unshared(parts, 0, 2) else None
        return None if source is None else Enumerated(source, parts[1])
    if kind is zip:
        if state or not all(is_unshared(parts, at, 1) for at in range(len(parts))):
            return None
        sources: Any = tuple(map(remaining, parts))
        return None if not sources or any(x is None for x in sources) else Zipped(sources)
    if kind is _RANGE_ITERATOR:
        return parts[0][state[0] :] if state and state[0] else parts[0]
    return Items(parts[0], state[0], kind in _BACKWARDS) if state else range(0)


def count_of(items: Remaining) -> int:
    match items:
        case range():
            return len(items)
        case Items(sequence, position, is_backwards):
            return position + 1 if is_backwards else max(len(sequence) - position, 0)
        case Enumerated(source, _):
            return count_of(source)
        case Zipped(sources):
            return min(map(count_of, sources))
        case Combined(ranges, position):
            return math.prod(map(len, ranges)) - position
        case Elements(array, position):
            return array.size - position


def iterator_of(items: Remaining) -> Iterator[Any]:
    match items:
        case Items(shrunk, position, is_backwards) if (
            type(shrunk) is list and (missing := position + is_backwards - len(shrunk)) > 0
        ):
            shrunk += [None] * missing  # `__setstate__` takes no position beyond the end.
            try:
                return iterator_of(items)
            finally:
                del shrunk[-missing:]
        case Items(sequence, position, is_backwards):
            iterator: Any = reversed(sequence) if is_backwards else iter(sequence)
            if type(iterator) is map:
                rows: Any = iterator.__reduce__()[1][0]
                return rows.starting_at(position)
            iterator.__setstate__(position)
            return iterator
        case Enumerated(source, start):
            return enumerate(iterator_of(source), start)
        case Zipped(sources):
            return zip(*map(iterator_of, sources))
        case Combined(ranges, position):
            return islice(product(*ranges), position, None)
        case Elements(array, position):
            return islice(array.flat, position, None) if position else array.flat
        case _:
            return iter(items)


def remaining_in(stack: list[Any]) -> Remaining | None:
    """Of the iterator that is its only item, unless anything else has that."""
    return remaining(stack[0]) if sys.getrefcount(stack[0]) == 2 else None
