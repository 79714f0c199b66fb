"""Reads from Python objects, and tests of what they find, which native code can make again."""

import operator
from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .headers import WRITEABLE
from .objects import ANY_ARGUMENTS, Tables

MISSING: Any = type("Missing", (), {})()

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
    return array.dtype, array.shape, array.strides, array.flags.writeable


def itself(value: Any) -> Any:
    return value


# `reads.ll` does the work of these itself, and knows them by their positions. It calls any other.
_READERS = {
    f: n for n, f in enumerate((the_key, operator.getitem, getattr, dict_entry, the_source))
}
_TESTS = {f: n for n, f in enumerate((nothing, id, SAME, array_layout, itself, OTHER, len))}

_ABSENT = (AttributeError, LookupError, TypeError, ValueError)


def rereader(reads: Sequence[Read]) -> Callable[[Any], list[Any] | int]:
    """A function that starts from its argument, at position 0, and makes all the reads.

    It gives the objects by position if each is like the one found before, and otherwise the number
    of reads that hold.
    """
    tables, words = Tables(), list[int]()
    tables.pointer(reads := tuple(reads))
    for source, reader, key, kind, summarise, summary in reads:
        if summarise is array_layout:
            dtype, shape, strides, is_writeable = summary
            expected = tables.layout(dtype, shape, strides, WRITEABLE, WRITEABLE * is_writeable)
        else:
            expected = summary if summarise in (id, SAME, OTHER, len) else id(summary)
        how, helper = _READERS.get(reader, -1), MISSING if reader is dict_entry else reader
        words += (source, how, id(helper), id(key), id(kind))
        words += (_TESTS.get(summarise, -1), id(summarise), expected)
    return tables.function("mw_read_again", (len(reads), tables.words(words), id(_ABSENT)))


def shortcut(
    reads: Sequence[Read],
    program: Any,
    picks: Sequence[tuple[int, bool]],
    is_tuple: bool,
    counters: array,
    alive: object,
    fallback: Callable[..., Any],
) -> Callable[..., Any]:
    """A function that runs the program on what the reads find in its arguments, or else `fallback`.

    Each pick is a result's position, and whether to make a scalar of it. `counters` counts the
    calls and their nanoseconds.
    """
    tables, reread = Tables(), rereader(reads)
    tables.pointer((counters, alive))
    selves = [tables.pointer(function.__self__) for function in (reread, program)]  # pyright: ignore[reportFunctionMemberAccess]
    keys = [word for at, is_scalar in picks for word in (at, id(()) * is_scalar)]
    outputs = len(picks) * is_tuple, tables.words(keys)
    table = (*selves, tables.pointer(fallback), counters.buffer_info()[0], *outputs)
    return tables.function("mw_shortcut", table, ANY_ARGUMENTS)
