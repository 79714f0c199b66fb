"""Enters a loop function and leaves it with no Python frame, by way of `entries.ll`."""

import sys
import time
from array import array
from collections.abc import Callable, Sequence
from typing import Any

from .objects import ANY_ARGUMENTS, Tables
from .reads import MISSING, Read, maker, rereader
from .words import Steps

SCRATCH_WORDS = 256
"""For the steps of a recipe. A new array of two dimensions takes some twenty."""

_RANGE_ITERATOR = type(iter(range(0)))
_RANGE_LENGTH = _RANGE_ITERATOR.__basicsize__ // 8 - 1
"""Its last word is its length. CPython 3.11 does not lessen that as it goes."""


def _self_of(tables: Tables, function: Any) -> int:
    return tables.pointer(function.__self__)


class Entry:
    """`enter(root)` makes the reads and the steps, and gives MISSING unless they hold.

    Otherwise it runs the function with the locks held, and follows the first recipe of the exit
    whose steps hold. With none it calls `finish(found, owner, address, error=None)`, where `owner`
    keeps the frame at that address.
    """

    def __init__(
        self,
        reads: Sequence[Read],
        steps: Steps,
        function: int,
        locks: Sequence[int],
        exits: int,
        finish: Callable[..., Any],
        counters: array,
    ) -> None:
        self.nanoseconds = steps.reserve(2)
        """The word that has the run's time. The next has its status."""
        self.scratch = steps.reserve(SCRATCH_WORDS)
        self.frame_bytes = 8 * steps.end
        self._tables = tables = Tables()
        self._recipes = array("q", [0] * (1 + exits))
        tables.pointer((self._recipes, counters))
        table = (
            _self_of(tables, rereader(reads)),
            steps.address(tables),
            self.frame_bytes,
            function,
            tables.words((len(locks), *locks)),
            tables.words([tables.pointer(sys.intern(name)) for name in ("acquire", "release")]),
            self._recipes.buffer_info()[0],
            tables.pointer(finish),
            id(MISSING),
            counters.buffer_info()[0],
            self.nanoseconds,
        )
        self.enter: Callable[[Any], Any] = tables.function("mw_enter_loop", table)

    def add_recipe(self, exit_: int, steps: Steps, reads: Sequence[Read]) -> None:
        """For the number that an exit writes. The reads start from `found` and the address."""
        if steps.end <= self.scratch + SCRATCH_WORDS:
            tables = self._tables
            parts = steps.address(tables), _self_of(tables, maker(reads))
            self._recipes[exit_] = tables.words((*parts, self._recipes[exit_]))


def whole_call(
    function: Any,
    guards: Sequence[Read],
    entries: Sequence[tuple[Entry, Callable[[Any, Any], Any]]],
    unusual: type,
    counters: array,
    alive: object,
    fallback: Callable[..., Any],
) -> Callable[..., Any]:
    """A function that tries the entries, if the guards hold, and else calls `fallback`.

    Their root is the function, its arguments, its keywords and their values. An `unusual` result
    goes with the root to that entry's function, which may give MISSING to ask for `fallback`.
    """
    tables, pairs = Tables(), list[int]()
    tables.pointer((counters, alive))
    for entry, finish in entries:
        pairs += (_self_of(tables, entry.enter), tables.pointer(finish))
    table = (
        tables.pointer(function),
        _self_of(tables, rereader(guards)),
        tables.words((*pairs, 0)),
        tables.pointer(unusual),
        id(MISSING),
        tables.pointer(fallback),
        counters.buffer_info()[0],
    )
    return tables.function("mw_whole_call", table, ANY_ARGUMENTS)


class Gate:
    """`passes(iterator)` tells, in a few nanoseconds, whether a visit of a loop is worth a look."""

    def __init__(self, least_trips: int) -> None:
        """A range of fewer never passes."""
        self._table = array("q", (0, 0, least_trips, 0, id(_RANGE_ITERATOR), _RANGE_LENGTH))
        self.passes: Callable[[Any], bool] = Tables().function("mw_loop_gate", self._table)

    def shut(self, visits: int, seconds: float, most_trips: int) -> None:
        """For so many visits, or so long. A range of more trips still passes."""
        self._table[1] = time.monotonic_ns() + int(seconds * 1e9)
        self._table[0], self._table[3] = visits, min(most_trips, sys.maxsize)

    def shut_for_ever(self) -> None:
        self._table[0] = self._table[1] = self._table[3] = sys.maxsize

    def open(self) -> int:
        """Gives the number of visits for which it would still have been shut."""
        visits, self._table[0] = self._table[0], 0
        return visits
