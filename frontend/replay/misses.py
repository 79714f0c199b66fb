"""Finds out why a replay's guards do not hold: which numbers have changed, and in words."""

import marshal
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from ...runtime.cpython.reads import Read, applied, are_apart, array_layout, instance_entry, the_key
from ..capture.changes import Changes, path_of
from ..capture.guards import atoms_of, field, parts_of
from ..capture.kinds import MISSING
from ..capture.reads import extent_of
from ..execution.symbolic import REAL_TYPES
from ..recording.expressions import identity_of

_ADDED = (applied, are_apart)
"""The readers of what a replay adds to the guards of its call."""


def _found_now(reads: Sequence[Read], arguments: tuple[Any, ...]) -> list[Any]:
    """What each read finds, or MISSING where that is of another type."""
    found: list[Any] = [arguments]
    for source, reader, key, kind, *_ in reads:
        try:
            value = MISSING if found[source] is MISSING else reader(found[source], key)
        except (AttributeError, LookupError, TypeError, ValueError):
            value = MISSING
        found.append(value if type(value) is kind else MISSING)
    return found


def _differing_parts(summary: bytes, container: Any) -> list[int]:
    old, new = parts_of(marshal.loads(summary)), parts_of(container)
    pairs = enumerate(zip(old, new) if len(old) == len(new) else ())
    return [at for at, (x, y) in pairs if type(x) is type(y) and identity_of(x) != identity_of(y)]


def note_changes(changes: Changes, reads: Sequence[Read], arguments: tuple[Any, ...]) -> None:
    """The reads are those of an earlier call, and test each number by its value."""
    for read, value in zip(reads, _found_now(reads, arguments)[1:]):
        source, reader, key, kind, summarise, summary = read
        if value is MISSING or not callable(summarise) or reader is extent_of:
            continue
        if kind in REAL_TYPES and summarise(value) != summary:
            if source and reader is operator.getitem:
                listed = reads[source - 1]
                container = path_of(reads, listed.source, None)
                changes.items.setdefault(container, set()).add(key)
            else:
                changes.numbers.add(path_of(reads, source, key))
        elif summarise is atoms_of:
            if parts := _differing_parts(summary, value):
                container = (None, *path_of(reads, source, key))
                changes.items.setdefault(container, set()).update(parts)
        elif summarise is array_layout and kind is np.ndarray and value.ndim == len(summary[1]):
            if dims := [dim for dim, n in enumerate(summary[1]) if value.shape[dim] != n]:
                changes.extents.setdefault(path_of(reads, source, key), Counter()).update(dims)


def _key_of(container: Any, part: int) -> str:
    if not isinstance(container, dict):
        return f"[{part}]"
    keys = parts_of(container)[: dict.__len__(container)]
    is_value = len(keys) <= part < 2 * len(keys)
    return f"[{keys[part - len(keys)]!r}]" if is_value and type(keys[0]) in (str, int) else ""


def _leaves(reads: Sequence[Read], position: int) -> list[int]:
    """The positions of the numbers that an expression is made of."""
    needed = {position}
    for at in range(position, 0, -1):
        if at in needed and reads[at - 1].reader is applied:
            needed.remove(at)
            needed.update(n for n in reads[at - 1].key[1] if reads[n - 1].reader is not the_key)
    return sorted(needed)


def _spelled(
    reads: Sequence[Read], found: list[Any], position: int, argument: Callable[[int], str]
) -> tuple[str, str]:
    """What the read starts from, and the way from there as Python would write it."""
    read, way = reads[position - 1], ""
    if read.summarise is atoms_of and found[position] is not MISSING:
        parts = _differing_parts(read.summary, found[position])
        way = _key_of(found[position], parts[0]) if parts else ""
    while read.source:
        source, key = reads[read.source - 1], read.key
        if source.reader is the_key and type(read.key) is str and read.reader is not getattr:
            return repr(read.key), way and read.key + way
        if read.reader is operator.getitem and source.source:
            way = _key_of(found[source.source], key) + way
        elif read.reader is extent_of:
            way = f".shape[{read.key}]"
        elif read.reader in (instance_entry, field, getattr):
            way = f".{read.key}{way}"
        elif source.kind is FunctionType and found[read.source] is not MISSING:
            name = found[read.source].__code__.co_freevars[key : key + 1] or ("?",)
            return repr(name[0]), way and name[0] + way
        read = source
    if read.reader is the_key:
        is_part = way and not way.startswith(".__")
        return (repr(way[1:]), "") if way.startswith(".") and is_part else ("a function", "")
    name = argument(read.key)
    return f"the argument {name!r}" if name else "the way of calling it", way and name + way


def what_changed(
    reads: Sequence[Read], held: int, arguments: tuple[Any, ...], argument: Callable[[int], str]
) -> str:
    """Why only the first reads hold. `argument` gives the name for a position among them."""
    if held == len(reads):
        return "its arrays alias or steer it in another way"
    count = next((at for at, read in enumerate(reads) if read.reader in _ADDED), len(reads))
    found = _found_now(reads[:count], arguments)
    spelled = [_spelled(reads, found, at, argument) for at in _leaves(reads, held + 1)]
    what = " or ".join(dict.fromkeys(start for start, _ in spelled))
    ways = " or ".join(dict.fromkeys(way for _, way in spelled if way))
    steers = ", and steers a branch or a shape" * (held >= count)
    return f"{what} has changed{ways and f', at {ways}'}{steers}"
