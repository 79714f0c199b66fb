"""What a jitted function has learnt from its calls, about how to make the next."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...runtime.cpython.reads import rereader
from ..capture.changes import Changes
from ..capture.guards import Guards, loosened
from ..capture.kinds import MISSING
from ..recording.expressions import Expressions
from ..recording.journal import Refusal
from .misses import note_changes, what_changed
from .replay import Replay

MOST_REPLAYS, MOST_CONSTANT_BYTES = 64, 256 * 2**20
"""With the bytes of their constants, this bounds the memory that one function keeps."""
MOST_ALIKE = 8
"""For one quick key. They are tried in turn, so each slows a miss down."""
MOST_AS_IT_IS = 8
"""Kinds of calls that run unrecorded. Each call without a replay tests them all."""

SETTLED, RETRY_PERIOD = 4, 16
"""After so many refusals in a row, only one call in each period prepares a replay."""
NOTICEABLE, NOTICEABLE_IN_ALL = 1_000_000, 10_000_000
"""Nanoseconds worth avoiding, that one call loses by being recorded, or all since a replay."""
MOST_SETBACKS = 2
"""After so many refusals in a row of calls with symbolic numbers, those take the blame."""


def _quick_key(arguments: tuple[Any, ...], inputs: tuple[int, ...]) -> tuple[Any, ...]:
    """It narrows down which replays to try. At the positions of `inputs`, any value will do."""
    key = [
        x.shape if type(x) is np.ndarray else x if type(x) in (int, float, str) else type(x)
        for x in arguments
    ]
    for at in inputs:
        key[at : at + 1] = [None]
    return tuple(key)


class History:
    def __init__(self) -> None:
        self._replays: dict[tuple[int, ...], dict[Any, list[Replay]]] = {}
        """By their inputs and their quick keys. It is never changed, so threads can read it."""
        self._clock = itertools.count()
        self._latest: Replay | None = None
        self._as_it_is: list[tuple[Callable[[Any], Any], Refusal]] = []
        self._refusal: Refusal | None = None
        self._refusals = self._misses = self._setbacks = self._loss = 0
        self._changes, self._makes_arrays, self._replays_seen = Changes(), True, 0

    def replay(self, arguments: tuple[Any, ...]) -> tuple[Replay, Any] | None:
        """The one that holds, and its result."""
        for inputs, table in self._replays.items():
            for replay in table.get(_quick_key(arguments, inputs), ()):
                if (result := replay(arguments)) is not MISSING:
                    replay.last_used, self._latest = next(self._clock), replay
                    return replay, result
        return None

    def note_replays(self, count: int) -> None:
        """Before a call that has none. They are counted elsewhere, as native code makes most."""
        if count != self._replays_seen:
            self._refusals = self._misses = self._setbacks = self._loss = 0
            self._makes_arrays, self._replays_seen = True, count

    def why_as_it_is(self, arguments: tuple[Any, ...]) -> Refusal | None:
        """Why to run the plain function, if recording gained nothing for calls of this size."""
        return next((why for read, why in self._as_it_is if type(read(arguments)) is list), None)

    def learn_from_miss(
        self, arguments: tuple[Any, ...], name_of: Callable[[int], str]
    ) -> Refusal | None:
        """Called when no replay was found. Gives the reason, unless there was none to find."""
        if (latest := self._latest) is None:
            return None
        note_changes(self._changes, latest.reads_by_value, arguments)
        held, reads = latest.read_again(arguments), latest.reads
        held = held if isinstance(held, int) else len(reads)
        return what_changed(reads, held, arguments, name_of), None

    def changes_for(self, expressions: Expressions) -> Changes | None:
        """What is to be symbolic in the next recording, or None for nothing. It sets that up."""
        expressions.makes_arrays &= self._makes_arrays and self._latest is not None
        return None if self._refusals or self._setbacks >= MOST_SETBACKS else self._changes

    def expected_refusal(self) -> Refusal | None:
        """Why recent calls had no replay. A call that starts with it skips preparing one."""
        is_settled = self._refusals >= SETTLED and self._refusals % RETRY_PERIOD
        return self._refusal if is_settled else None

    def note_setback(self, expressions: Expressions) -> bool:
        """For a call with no replay. Whether its symbolic numbers may have been the cause."""
        if expressions.has_made_arrays:
            self._makes_arrays = False
        elif expressions.was_used:
            self._setbacks += 1
        return expressions.was_used and self._latest is not None

    def note_refusal(self, why: Refusal) -> None:
        self._refusal, self._refusals = why, self._refusals + 1

    def note_loss(self, loss: float, guards: Guards, why: Refusal) -> None:
        """Run such calls unrecorded from now on, unless a replay may still come of them."""
        self._loss += loss
        is_noticeable = loss > NOTICEABLE or (loss and self._loss > NOTICEABLE_IN_ALL)
        if is_noticeable and (self._refusals or self._misses > SETTLED):
            newest = rereader(loosened(guards)), why
            self._as_it_is = [newest, *self._as_it_is[: MOST_AS_IT_IS - 1]]

    def add(self, arguments: tuple[Any, ...], replay: Replay) -> None:
        """The least recently used are evicted. Those with the fewest inputs are tried first."""
        self._refusals, self._misses = 0, self._misses + 1
        replay.last_used, self._latest = next(self._clock), replay
        tables = self._replays.values()
        entries = [(key, each) for table in tables for key in table for each in table[key]]
        entries.sort(key=lambda entry: -entry[1].last_used)
        entries.insert(0, (_quick_key(arguments, replay.inputs), replay))
        kept, total = dict[tuple[int, ...], dict[Any, list[Replay]]](), 0
        for key, each in entries[:MOST_REPLAYS]:
            is_full = len(kept.get(each.inputs, {}).get(key, ())) >= MOST_ALIKE
            if each is replay or not (is_full or total + each.bytes > MOST_CONSTANT_BYTES):
                kept.setdefault(each.inputs, {}).setdefault(key, []).append(each)
                total += each.bytes
        self._replays = dict(sorted(kept.items(), key=lambda item: len(item[0])))
