"""What a jitted function has learnt from its calls, about how to make the next."""

from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from ...runtime.reads import rereader
from ..recording.tape import Refusal
from .guards import Guards, loosened, what_changed
from .kinds import MISSING
from .replay import Replay

MOST_REPLAYS = 64
MOST_ALIKE = 8
"""For calls whose arguments have one outline."""
MOST_CONSTANT_BYTES = 256 * 2**20
MOST_AS_IT_IS = 8

SETTLED = 4
"""After this many calls in a row whose bodies ran, the next is expected to be like them."""
RETRY_PERIOD = 16


def _outline(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """A quick key that narrows down which replays to try."""
    return tuple(
        [
            x.shape if type(x) is np.ndarray else x if type(x) in (int, float, str) else type(x)
            for x in arguments
        ]
    )


class History:
    def __init__(self) -> None:
        self._replays: OrderedDict[Any, list[Replay]] = OrderedDict()
        self._as_it_is: list[tuple[Callable[[Any], Any], Refusal]] = []
        self._refusal: Refusal | None = None
        self._refusals = self._misses = 0

    def replay(self, arguments: tuple[Any, ...]) -> tuple[Replay, Any] | None:
        """The one that holds, and its result."""
        key = _outline(arguments)
        for replay in self._replays.get(key, ()):
            if (result := replay(arguments)) is not MISSING:
                self._refusals = self._misses = 0
                with suppress(KeyError):  # Another thread may have made room.
                    self._replays.move_to_end(key)
                return replay, result
        return None

    def why_as_it_is(self, arguments: tuple[Any, ...]) -> Refusal | None:
        """If recording gained nothing for a call of about this size."""
        return next((why for read, why in self._as_it_is if type(read(arguments)) is list), None)

    def why_missed(self, arguments: tuple[Any, ...]) -> Refusal | None:
        """Asked when no replay was found."""
        alike = self._replays.get(_outline(arguments))
        if alike is None:
            return ("an argument has changed", None) if self._replays else None
        held, reads = alike[0].read_again(arguments), alike[0].reads
        return what_changed(reads, held if isinstance(held, int) else len(reads)), None

    def expected_refusal(self) -> Refusal | None:
        """A call that starts with it is spared the preparing of a replay."""
        is_settled = self._refusals >= SETTLED and self._refusals % RETRY_PERIOD
        return self._refusal if is_settled else None

    def note_refusal(self, why: Refusal) -> None:
        self._refusal, self._refusals = why, self._refusals + 1

    def note_no_gain(self, guards: Guards, why: Refusal) -> None:
        """A call that can be replayed is given some chances to be."""
        if self._refusals or self._misses > SETTLED:
            self._as_it_is = [
                (rereader(loosened(guards)), why),
                *self._as_it_is[: MOST_AS_IT_IS - 1],
            ]

    def add(self, arguments: tuple[Any, ...], replay: Replay) -> None:
        """The least recently used make room."""
        self._refusals, self._misses = 0, self._misses + 1
        table, key = self._replays, _outline(arguments)
        table[key] = [replay, *table.pop(key, [])[: MOST_ALIKE - 1]]
        while len(kept := [own for alike in list(table.values()) for own in alike]) > 1:
            if len(kept) <= MOST_REPLAYS and sum(own.bytes for own in kept) <= MOST_CONSTANT_BYTES:
                return
            oldest, alike = table.popitem(last=False)
            if alike[:-1]:
                table[oldest] = alike[:-1]
                table.move_to_end(oldest, last=False)
