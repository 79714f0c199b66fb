"""What a jitted function has learnt from its calls, about how to make the next."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...runtime.cpython.reads import rereader
from ..capture.guards import Guards, loosened, what_changed
from ..capture.kinds import MISSING
from ..recording.journal import Refusal
from .replay import Replay

MOST_REPLAYS, MOST_CONSTANT_BYTES = 64, 256 * 2**20
"""With the bytes of their constants, this bounds the memory that one function keeps."""
MOST_ALIKE = 8
"""For one quick key. They are tried in turn, so each slows a miss down."""
MOST_AS_IT_IS = 8
"""Kinds of calls that run unrecorded. Each call without a replay tests them all."""

SETTLED, RETRY_PERIOD = 4, 16
"""After so many refusals in a row, only one call in each period prepares a replay."""


def _quick_key(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """A quick key that narrows down which replays to try."""
    return tuple(
        [
            x.shape if type(x) is np.ndarray else x if type(x) in (int, float, str) else type(x)
            for x in arguments
        ]
    )


class History:
    def __init__(self) -> None:
        self._replays: dict[Any, list[Replay]] = {}
        """Replaced as a whole and never changed, so that other threads can read it."""
        self._clock = itertools.count()
        self._as_it_is: list[tuple[Callable[[Any], Any], Refusal]] = []
        self._refusal: Refusal | None = None
        self._refusals = self._misses = 0

    def replay(self, arguments: tuple[Any, ...]) -> tuple[Replay, Any] | None:
        """The one that holds, and its result."""
        for replay in self._replays.get(_quick_key(arguments), ()):
            if (result := replay(arguments)) is not MISSING:
                self._refusals = self._misses = 0
                replay.last_used = next(self._clock)
                return replay, result
        return None

    def why_as_it_is(self, arguments: tuple[Any, ...]) -> Refusal | None:
        """Why to run the plain function, if recording gained nothing for calls of this size."""
        return next((why for read, why in self._as_it_is if type(read(arguments)) is list), None)

    def why_missed(self, arguments: tuple[Any, ...]) -> Refusal | None:
        """Asked when no replay was found."""
        alike = self._replays.get(_quick_key(arguments))
        if alike is None:
            return ("an argument has changed", None) if self._replays else None
        held, reads = alike[0].read_again(arguments), alike[0].reads
        return what_changed(reads, held if isinstance(held, int) else len(reads)), None

    def expected_refusal(self) -> Refusal | None:
        """Why recent calls had no replay. A call that starts with it skips preparing one."""
        is_settled = self._refusals >= SETTLED and self._refusals % RETRY_PERIOD
        return self._refusal if is_settled else None

    def note_refusal(self, why: Refusal) -> None:
        self._refusal, self._refusals = why, self._refusals + 1

    def note_no_gain(self, guards: Guards, why: Refusal) -> None:
        """Run such calls unrecorded from now on, unless a replay may still come of them."""
        if self._refusals or self._misses > SETTLED:
            newest = rereader(loosened(guards)), why
            self._as_it_is = [newest, *self._as_it_is[: MOST_AS_IT_IS - 1]]

    def add(self, arguments: tuple[Any, ...], replay: Replay) -> None:
        """The least recently used are evicted."""
        self._refusals, self._misses = 0, self._misses + 1
        replay.last_used = next(self._clock)
        entries = [(key, each) for key, alike in self._replays.items() for each in alike]
        entries.sort(key=lambda entry: -entry[1].last_used)
        table, total = {_quick_key(arguments): [replay]}, replay.bytes
        for key, each in entries[: MOST_REPLAYS - 1]:
            if len(table.get(key, ())) < MOST_ALIKE and total + each.bytes <= MOST_CONSTANT_BYTES:
                table.setdefault(key, []).append(each)
                total += each.bytes
        self._replays = table
