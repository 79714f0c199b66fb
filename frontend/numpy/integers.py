"""What is known of a traced integer without its value. It saves checks in a rolled loop."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..execution.steps import Unsupported
from ..recording.traced import is_traced
from .active import current


class Facts(NamedTuple):
    """It lies from `low` to `high`, and equals `scale * base + offset`."""

    low: int
    high: int
    base: object
    """Stands for some other integer, and is None for a constant."""
    scale: int = 1
    offset: int = 0

    @staticmethod
    def between(low: int, high: int) -> Facts:
        return Facts(low, high, object())

    def lies_in(self, low: float, high: float) -> bool:
        return low <= self.low and self.high <= high

    def plus(self, other: Facts) -> Facts:
        low, high = self.low + other.low, self.high + other.high
        if self.base is not None and other.base not in (None, self.base):
            return Facts.between(low, high)
        base = other.base if self.base is None else self.base
        return Facts(low, high, base, self.scale + other.scale, self.offset + other.offset)

    def times(self, other: Facts) -> Facts:
        corners = [x * y for x in (self.low, self.high) for y in (other.low, other.high)]
        if self.base is not None and other.base is not None:
            return Facts.between(min(corners), max(corners))
        term, factor = (self, other.offset) if other.base is None else (other, self.offset)
        scale, offset = term.scale * factor, term.offset * factor
        return Facts(min(corners), max(corners), term.base, scale, offset)

    def minus(self, other: Facts) -> Facts:
        return self.plus(other.times(facts_of(-1)))


def facts_of(integer: Any) -> Facts:
    if not is_traced(integer):
        value = int(integer)
        return Facts(value, value, None, 0, value)
    if (known := vars(integer).get("_facts")) is not None:
        return known
    if integer.dtype.kind == "b":
        return Facts.between(0, 1)
    return Facts.between(np.iinfo(integer.dtype).min, np.iinfo(integer.dtype).max)


def require(condition: Any) -> None:
    """Only a rolled loop can be left to Python once it has been recorded."""
    if (trip := current().trip) is None:
        raise Unsupported
    current().materializations += 1  # No template would repeat this.
    trip.require(condition)
