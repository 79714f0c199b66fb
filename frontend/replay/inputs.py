"""A replay's guards: those of the call, with its symbolic numbers as inputs.

The read of a symbolic number tests only its type. Each early expression becomes one more read, so
native code computes it, and a comparison or a pin is a test of what that read finds.
"""

from typing import Any

from ...runtime.cpython.headers import address_of
from ...runtime.cpython.reads import Read, applied, are_apart, nothing, the_key
from ..capture.guards import Guards, summariser
from ..execution.symbolic import Number
from ..numpy.values import PLAIN_ARRAYS
from ..recording.expressions import may_raise
from ..recording.footprints import span_of_bytes
from ..recording.journal import Journal


def _needed(journal: Journal) -> list[Number]:
    """In order. An unused number is still computed if Python could raise for it."""
    needed = set(map(id, journal.early_numbers.values()))
    early = [number for number in journal.expressions.numbers if not number.is_late]
    for number in reversed(early):
        if number.function is None or number.is_pinned or may_raise(number):
            needed.add(id(number))
        if id(number) in needed:
            needed.update(map(id, number.operands))
    return [number for number in early if id(number) in needed]


def _spans(guards: Guards, journal: Journal) -> list[tuple[int, int, int, bool]]:
    spans: list[tuple[int, int, int, bool]] = []
    for at, slot in guards.slots.items():
        if type(array := guards.objects[at]) in PLAIN_ARRAYS:
            low, high = (end - address_of(array) for end in span_of_bytes(array))
            spans.append((at, low, high, slot in journal.written))
    return spans


class Inputs:
    def __init__(self, guards: Guards, journal: Journal) -> None:
        self.reads = list(guards.reads)
        self._positions: dict[int, int] = {}
        for position, read in guards.outlines.items():
            self.reads[position - 1] = read
        for number in _needed(journal):
            self._positions[id(number)] = self._add(number)
        self.numbers = {slot: self._position(x) for slot, x in journal.early_numbers.items()}
        """For each slot of a number that is filled at the start, its position."""
        self.apart: int | None = None
        """Where a read finds True if no array that is written can overlap another."""
        if journal.written & journal.given and not guards.outlines:
            self.reads.append(Read(0, are_apart, _spans(guards, journal), bool, nothing, None))
            self.apart = len(self.reads)

    def _position(self, operand: Any) -> int:
        if type(operand) is Number:
            return self._positions[id(operand)]
        self.reads.append(Read(0, the_key, operand, type(operand), nothing, None))
        return len(self.reads)

    def _add(self, number: Number) -> int:
        if number.function is None:
            if not number.is_pinned:
                read = self.reads[number.source - 1]
                self.reads[number.source - 1] = read._replace(summarise=nothing, summary=None)
            return number.source
        kind, key = type(number.value), (number.function, [*map(self._position, number.operands)])
        summarise = summariser(kind) if number.is_pinned else nothing
        self.reads.append(Read(0, applied, key, kind, summarise, summarise(number.value)))
        return len(self.reads)
