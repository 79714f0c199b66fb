"""What earlier attempts and runs have taught about a function, for the next time it is staged."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

_VARIES = object()


class Restage(Exception):
    """A lesson has been learnt that changes what has been staged so far."""


class Lessons:
    def __init__(self) -> None:
        self._seen: dict[Hashable, Any] = {}
        self.wrong_guesses: set[Any] = set()
        self.careful_loops: set[Hashable] = set()
        self.is_careful_everywhere = False
        self.list_rows: dict[Hashable, Any] = {}
        """By its origin, the form of the items of each list that must lie in memory."""
        self.list_aliases: dict[Hashable, Hashable] = {}
        """For an origin whose lists meet those of another, that other."""
        self.read_lists: set[Hashable] = set()
        """Those from outside whose earlier items are needed there too."""
        self.fixed_values: dict[Hashable, set[Any]] = defaultdict(set)
        """Those of each input that has had to be a constant."""
        self.has_tangled_views = False
        """One array has been seen to overlap several others."""

    def keeps(self, key: Hashable, value: Any) -> bool:
        """Whether this has had the same value each time. Only then is it worth compiling in."""
        if self._seen.setdefault(key, value) != value:
            self._seen[key] = _VARIES
        return self._seen[key] is not _VARIES
