"""Lets a jitted function make its staged calls with no Python frame, as it does its replays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ...runtime.cpython.entries import whole_call
from ...runtime.cpython.reads import Read, the_source
from ..capture.kinds import Callee
from ..capture.surroundings import read_surroundings, surroundings
from ..execution.stats import Stats
from .variants import Ending, Variant


class Shortcut:
    def __init__(self, stats: Stats) -> None:
        self._stats = stats
        self._state: tuple[Any, ...] = ()
        self._made: tuple[Callee, Any] | None = None

    def install(
        self,
        function: Any,
        callee: Callee,
        variants: Sequence[Variant],
        finish: Callable[[Variant, Any, Ending], Any],
        is_excluded: Callable[[Any], bool] | None,
    ) -> None:
        """It waits for a second call in the same state, as each `np.errstate` is a new one."""
        if (state := (surroundings(), variants, is_excluded)) != self._state:
            self.withdraw()
            self._state = state
            return
        if (made := self._made) is None:
            guards: list[Read] = []
            alive, counters = read_surroundings(guards), self._stats._shortcuts
            if is_excluded is not None:
                guards.append(Read(0, the_source, None, tuple, is_excluded, False))
            entries = [(variant.entry, partial(finish, variant)) for variant in variants]
            ordinary = partial(type(callee)._entry, callee)
            shortcut = whole_call(function, guards, entries, Ending, counters, alive, ordinary)
            self._made = made = callee, shortcut
        vars(callee)["_entry"] = made[1]

    def withdraw(self) -> None:
        made, self._made = self._made, None
        if made is not None and vars(made[0]).get("_entry") is made[1]:
            vars(made[0]).pop("_entry", None)
