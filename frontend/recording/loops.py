"""Chooses where a long trace is broken, so that every piece of a loop has the same structure."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from ..locations import CallSite
from .segment import Segment

LOOP_LENGTH = 256
"""Compiling takes time in proportion to the length, and a break costs as much as a dozen ops."""

ELEMENT_RUN = 32
"""How many accesses to single elements, with no array work between, make a loop over elements."""


def first_limit(max_length: int) -> int:
    """The length at which a segment is first searched for a loop."""
    return min(LOOP_LENGTH, max_length // 2)


def _repeating_tail(items: Sequence[Any]) -> tuple[int, int]:
    """The period and the length of the longest tail that repeats at least twice."""
    backwards, border = items[::-1], 0
    borders, best = [0] * len(items), (0, 0)
    for position in range(1, len(items)):
        while border and backwards[position] != backwards[border]:
            border = borders[border - 1]
        border += backwards[position] == backwards[border]
        borders[position] = border
        if 2 * border > position:
            best = (position + 1 - border, position + 1)
    return best


def _key(site: CallSite) -> tuple[int, int] | None:
    return site and (id(site[0]), site[1])


class LoopBreaks:
    """Finds the period of the steps, and then breaks the graph always before one instruction."""

    def __init__(self) -> None:
        self._anchor: tuple[int, int] | None = None
        """The instruction before which the present loop is broken."""
        self._deadline = 0

    def forget(self) -> None:
        self._anchor = None

    def reason_to_break(self, segment: Segment, site: CallSite, max_length: int) -> str | None:
        """Asked before each op once the segment has reached its limit, which this may raise."""
        length = len(segment.steps)
        if length >= max_length:
            return "the longest trace"
        if self._anchor is None or length > self._deadline:
            self._find_anchor(segment, is_urgent=length >= max_length // 2)
        if self._anchor is None:
            segment.limit = min(2 * length + 1, max_length)
        return "a long loop" if self._anchor is not None and _key(site) == self._anchor else None

    def _find_anchor(self, segment: Segment, is_urgent: bool) -> None:
        sites = list(map(_key, segment.sites))
        ops = [step[0] for step in segment.steps]
        period, length = _repeating_tail(list(zip(ops, sites)))
        self._anchor = None
        if not period or 2 * length < len(sites):
            return
        # A loop that keeps taking new inputs, as over the layers of a model, soon ends.
        takes_inputs = segment.last_array >= len(sites) - period
        if is_urgent or length >= (16 if takes_inputs else 3) * period:
            runs = Counter(site for site, _ in groupby(sites[-2 * period :]))
            first = {site: at for at, site in reversed(list(enumerate(sites)))}
            # The loop's first op, unless an inner loop repeats it. Few values are alive there.
            self._anchor = min(runs, key=lambda site: (runs[site] // 2, first[site]))
            self._deadline = len(sites) + 2 * period


def only_elements_lately(segment: Segment) -> bool:
    recent = zip(segment.steps[-2 * ELEMENT_RUN :], segment.types[-2 * ELEMENT_RUN :])
    moves = ("input", "slice", "update", "broadcast", "reshape", "transpose")
    return all(type_.size <= 1 or step[0].name in moves for step, type_ in recent)
