"""Reads from Python objects, and tests of what they find, which native code can make again."""

import operator
import sys
from array import array
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, NamedTuple

from .headers import ALIGNED, WRITEABLE, address_of
from .objects import ANY_ARGUMENTS, Tables

MISSING: Any = type("Missing", (), {})()

_FLAGS = WRITEABLE | ALIGNED

SAME, OTHER = "same", "other"

Reader = Callable[[Any, Any], Any]


class Read(NamedTuple):
    source: int
    reader: Reader
    key: Any
    kind: type
    summarise: Callable[[Any], Any] | str
    """With SAME or OTHER, the object is compared with the one at the position `summary`."""
    summary: Any


def the_key(_: Any, key: Any) -> Any:
    return key


def dict_entry(namespace: dict[str, Any], name: str) -> Any:
    return dict.get(namespace, name, MISSING)


def the_source(source: Any, _: Any) -> Any:
    return source


def nothing(_: Any) -> None:
    return None


def array_layout(array: Any) -> Any:
    return array.dtype, array.shape, array.strides, array.flags.num & _FLAGS


def itself(value: Any) -> Any:
    return value


def instance_entry(holder: Any, name: str) -> Any:
    """What the instance's own dict has, or MISSING."""
    try:
        return dict.get(object.__getattribute__(holder, "__dict__"), name, MISSING)
    except AttributeError:
        return MISSING


def class_attribute(kind: type, name: str, after: type | None = None) -> Any:
    """As it is stored, with no descriptor applied. MISSING if there is none."""
    order = kind.__mro__
    for base in order if after is None else order[order.index(after) + 1 :]:
        if (value := base.__dict__.get(name, MISSING)) is not MISSING:
            return value
    return MISSING


def applied(found: list[Any], key: tuple[Callable[..., Any], Sequence[int]]) -> Any:
    """It and the next two take no single source. The key is a function and its operands."""
    return key[0](*tupled(found, key[1]))


def tupled(found: list[Any], positions: Sequence[int]) -> tuple[Any, ...]:
    return tuple([found[at] for at in positions])


def are_apart(found: list[Any], spans: Sequence[tuple[int, int, int, bool]]) -> bool:
    """Whether no array that is written reaches into the span of another.

    Each has a position, the offsets of its first byte and of its end, and whether it is written.
    """
    ends = [
        (address_of(found[at]) + low, address_of(found[at]) + high) for at, low, high, _ in spans
    ]
    return not any(
        at != other and ends[at][0] < high and low < ends[at][1]
        for at, span in enumerate(spans)
        for other, (low, high) in enumerate(ends if span[-1] else ())
    )


# `reads.ll` does the work of these itself, and knows them by their positions. It calls any other.
_NATIVE = (
    the_key,
    operator.getitem,
    getattr,
    dict_entry,
    the_source,
    instance_entry,
    class_attribute,
)
_READERS = {f: n for n, f in enumerate((*_NATIVE, applied, tupled, are_apart))}
_TESTS = {f: n for n, f in enumerate((nothing, id, SAME, array_layout, itself, OTHER, len))}

_ABSENT = (AttributeError, LookupError, TypeError, ValueError, ArithmeticError)


def _reader_and_key(tables: Tables, reader: Reader, key: Any) -> tuple[int, int]:
    if reader is applied:
        return id(key[0]), tables.words((len(key[1]), *key[1]))
    if reader is tupled:
        return 0, tables.words((len(key), *key))
    if reader is are_apart:
        return 0, tables.words((len(key), *chain.from_iterable(key)))
    if reader is instance_entry:
        return tables.words((id(MISSING), tables.pointer(sys.intern("__dict__")))), id(key)
    return id(MISSING if reader in (dict_entry, class_attribute) else reader), id(key)


def _table_of(reads: Sequence[Read], name: str) -> Any:
    tables, words = Tables(), list[int]()
    tables.pointer(reads := tuple(reads))
    for source, reader, key, kind, summarise, summary in reads:
        if summarise is array_layout:
            dtype, shape, strides, flags = summary
            expected = tables.layout(dtype, shape, strides, _FLAGS, flags)
        else:
            expected = summary if summarise in (id, SAME, OTHER, len) else id(summary)
        words += (source, _READERS.get(reader, -1), *_reader_and_key(tables, reader, key))
        words += (id(kind), _TESTS.get(summarise, -1), id(summarise), expected)
    return tables.function(name, (len(reads), tables.words(words), id(_ABSENT)))


def rereader(reads: Sequence[Read]) -> Callable[[Any], list[Any] | int]:
    """A function that starts from its argument, at position 0, and makes all the reads.

    It gives the objects by position if each is like the one found before, and otherwise the number
    of reads that hold.
    """
    return _table_of(reads, "mw_read_again")


def unchecked(source: int, reader: Reader, key: Any) -> Read:
    """A read for `maker`, which tests none."""
    return Read(source, reader, key, object, nothing, None)


def maker(reads: Sequence[Read]) -> Callable[[tuple[Any, Any]], Any]:
    """A function that starts from a pair, at positions 0 and 1, and gives the last object."""
    return _table_of(reads, "mw_make")


def shortcut(
    guards: Sequence[Read],
    program: Any,
    recipe: Sequence[Read],
    counters: array,
    alive: object,
    fallback: Callable[..., Any],
) -> Callable[..., Any]:
    """A function that runs the program on what the guards find, or else `fallback`.

    The recipe makes the result from what they found and from the program's results. `counters`
    counts the calls and their nanoseconds.
    """
    tables, functions = Tables(), (rereader(guards), program, maker(recipe))
    tables.pointer((counters, alive))
    selves = [tables.pointer(function.__self__) for function in functions]  # pyright: ignore[reportFunctionMemberAccess]
    table = (*selves, tables.pointer(fallback), counters.buffer_info()[0])
    return tables.function("mw_shortcut", table, ANY_ARGUMENTS)
