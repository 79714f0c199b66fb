"""Which of the numbers that a function reads have changed from one call to another.

A read is known across calls by its *path*: the keys that lead to it from an argument or a
namespace. Paths only decide which numbers become symbolic, so a wrong one only costs a replay.
"""

import dis
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from types import CodeType
from typing import Any

from ...runtime.cpython.reads import Read, the_key

Path = tuple[Any, ...]

CHANGES_OF_AN_EXTENT = 2
"""It is symbolic after so many. Two sizes often take turns, and a replay of one size is quicker."""


def path_of(reads: Sequence[Read], source: int, key: Any) -> Path:
    """That of a read from this position."""
    keys = [key]
    while source:
        source, reader, key, *_ = reads[source - 1]
        keys.append(id(key) if reader is the_key else key)
    return tuple(keys)


class Changes:
    """What a function has seen to change."""

    def __init__(self) -> None:
        self.numbers: set[Path] = set()
        self.items: dict[Path, set[int]] = {}
        """For a container, the positions of the numbers among its parts."""
        self.extents: dict[Path, Counter[int]] = {}
        """For an array, how often each dimension has changed."""

    def dimensions(self, path: Path) -> list[int]:
        """Those of an array that are to be symbolic."""
        counts = self.extents.get(path, {})
        return sorted(dim for dim, count in list(counts.items()) if count >= CHANGES_OF_AN_EXTENT)


@lru_cache(maxsize=4096)
def names_by_instruction(code: CodeType) -> dict[str, frozenset[str]]:
    """For each instruction on attributes, globals or cells, the names that the code gives it."""
    names: dict[str, set[str]] = {}
    for instruction in dis.get_instructions(code):
        if instruction.opname.endswith(("_ATTR", "_GLOBAL", "_DEREF")):
            names.setdefault(instruction.opname, set()).add(instruction.argval)
    return {opname: frozenset(found) for opname, found in names.items()}


@lru_cache(maxsize=4096)
def updated_attributes(code: CodeType) -> frozenset[str]:
    """Those that it both reads and sets, as in `self.step += 1`. They are about to change."""
    names, none = names_by_instruction(code), frozenset[str]()
    return names.get("LOAD_ATTR", none) & names.get("STORE_ATTR", none)
