"""Keeps extents and subscripts linear: what cannot be proved of them is guessed, with a check."""

from collections.abc import Sequence
from functools import reduce

from ....dialects.support.linear import Integer
from ..program import Value
from ..stage import UNKNOWN, Stage

Shape = tuple[Integer, ...]
Index = Sequence[Integer]


def is_equal(stage: Stage, first: Integer, second: Integer) -> bool:
    """Whether that is proved."""
    difference = first - second
    return stage.facts.proves(difference) and stage.facts.proves(-difference)


def compared(stage: Stage, predicate: str, first: Integer, second: Integer) -> Value:
    return stage.compare(predicate, stage.value_of(first), stage.value_of(second))


def chosen(stage: Stage, condition: Value, first: Integer, second: Integer) -> Integer:
    return stage.integer(stage.select(condition, stage.value_of(first), stage.value_of(second)))


def require_equal(
    stage: Stage, first: Integer, second: Integer, what: str, is_guess: bool = False
) -> Integer:
    """Gives the one that is a constant, if either is."""
    if not is_equal(stage, first, second):
        stage.check(compared(stage, "eq", first, second), what, is_guess)
    return second if isinstance(second, int) else first


def is_ordered(stage: Stage, low: Integer, high: Integer, what: str) -> bool:
    """Whether `low <= high` from here on. It is guessed, unless this run is seen to break it."""
    if stage.facts.proves(high - low):
        return True
    if stage.facts.proves(low - high - 1) or not stage.may_guess(what):
        return False
    if 0 < stage.estimate(low - high) < UNKNOWN:
        return False
    stage.require(low, high, what, is_guess=True)
    return True


def size_of(stage: Stage, shape: Index) -> Integer:
    return reduce(stage.product, shape, 1)


def checked_size(stage: Stage, shape: Index) -> Integer:
    """For extents that the program asks for, which may be anything."""
    size: Integer = 1
    for extent in shape:
        stage.require(0, extent, "a negative dimension")
        size = stage.exact("mul", size, extent)
    return size


def estimated_size(stage: Stage, shape: Index) -> int:
    return reduce(lambda size, extent: size * stage.estimate(extent), shape, 1)
