"""The staged values that only the interpreter itself handles: iterators, functions and the heap."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple

from ...dialects.support.linear import Integer
from ..flow.fragments import NULL
from .program import Value
from .values import NONE, Array, Constant, Outside, Range, Staged

UNBOUND = Constant(NULL)
"""Also CPython's NULL on the stack, and an entry that a dict lacks."""


@dataclass(frozen=True, slots=True)
class Iterator(Staged):
    """It lives only on the operand stack, as two names for it would have to advance together."""

    sequence: Staged
    position: Integer


@dataclass(frozen=True, slots=True)
class Enumerated(Staged):
    source: Iterator
    start: Integer


@dataclass(frozen=True, slots=True)
class Zipped(Staged):
    sources: tuple[Iterator, ...]


@dataclass(frozen=True, slots=True)
class Reversed(Staged):
    sequence: Staged
    last: Integer


@dataclass(frozen=True, slots=True)
class Product(Staged):
    """Tuples of the items of ranges, the last of which runs fastest."""

    ranges: tuple[Range, ...]


@dataclass(frozen=True, slots=True)
class Flat(Staged):
    """The elements of an array, in row-major order."""

    array: Array


@dataclass(frozen=True, slots=True)
class Character(Staged):
    """A string of one."""

    ordinal: Value


@dataclass(frozen=True, slots=True)
class Function(Staged):
    """A function of the user's, whether it is from outside or the staged code has made it."""

    code: CodeType
    namespace: Outside
    cells: tuple[Staged, ...] = ()
    defaults: Staged = NONE
    keyword_defaults: Staged = NONE


@dataclass(frozen=True, slots=True)
class Bound(Staged):
    """A method of the user's."""

    function: Staged
    receiver: Staged


@dataclass(frozen=True, slots=True)
class Generator(Staged):
    """One that has not started. Like an iterator, it cannot be named."""

    function: Function
    names: tuple[str, ...]
    arguments: tuple[Staged, ...]


# What the heap holds for a list or a dict. `origin` names where the list was made or read.


@dataclass(frozen=True, slots=True)
class Items(Staged):
    """A list whose length is static. It takes no memory."""

    origin: Hashable
    items: tuple[Staged, ...]


@dataclass(frozen=True, slots=True)
class Records(Staged):
    """A list in memory, with a row of words for each item."""

    origin: Hashable
    memory: Value
    length: Integer
    capacity: Integer
    unread: Integer = 0
    """So many items of a list from outside come before these, and are left where they are."""
    dropped: Integer = 0
    """How many rows that may hold arrays have been overwritten or popped."""


@dataclass(frozen=True, slots=True)
class Table(Staged):
    """A dict whose keys are static."""

    keys: tuple[Any, ...]
    items: tuple[Staged, ...]


class Location(NamedTuple):
    """A key of the heap: a part of an object from outside. Python stores it at the exit."""

    holder: Outside
    reader: Callable[[Any, Any], Any]
    key: Any
