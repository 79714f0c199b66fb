"""Integers and slices as indices. They wrap around and are clamped only where they have to be."""

from ....dialects.support.linear import Integer, constant_term, terms_of
from ..stage import UNKNOWN, Stage
from ..values import NONE, Slice, Staged
from .conversion import integer
from .extents import chosen, compared, is_ordered

OUT_OF_RANGE = "an index out of range"
NEGATIVE = "a negative index"
_NOT_NEGATIVE = "an index that does not count from the end"
_CLAMPED = "a slice that reaches beyond its array, or ends before it starts"
_BACKWARDS = "a negative step"
_STEP = "a step that is zero or huge, or changes its sign"

_LONGEST_STEP = 2**31
"""So that the distance of a step fits in 64 bits."""
_NEARBY = 2**16
"""An estimate of how far below 0 an index goes is believed up to this."""


def _is_negative(stage: Stage, index: Integer) -> bool:
    """As that of `a[-k]` is."""
    if stage.facts.proves(-1 - index):
        return True
    is_negated = constant_term(index) <= 0 and all(k < 0 for _, k in terms_of(index))
    is_likely = stage.estimate(index) < 0 or (is_negated and stage.estimate(-index) >= UNKNOWN)
    if not is_likely or not stage.may_guess(_NOT_NEGATIVE):
        return False
    stage.require(index, -1, _NOT_NEGATIVE, is_guess=True)
    return True


def wrapped(stage: Stage, index: Integer, extent: Integer) -> Integer:
    """Counted from the end if it is negative, which is found out at run time."""
    return index + chosen(stage, compared(stage, "slt", index, 0), extent, 0)


def position_of(stage: Stage, index: Integer, extent: Integer) -> Integer:
    """The position that an index names, which is checked."""
    if not stage.facts.proves(index):
        if _is_negative(stage, index):
            index += extent
        elif stage.may_guess(NEGATIVE) and not 0 < stage.estimate(-index) < _NEARBY:
            # One check serves for both ends. After it has failed, the other way tells them apart.
            stage.require_index(index, extent, NEGATIVE, is_guess=True)
        else:
            index = wrapped(stage, index, extent)
    stage.require_index(index, extent, OUT_OF_RANGE)
    return index


def _bound(stage: Stage, bound: Staged, extent: Integer, default: Integer) -> Integer:
    if bound == NONE:
        return default
    index = integer(stage, bound)
    if stage.facts.proves(index):
        return index
    if _is_negative(stage, index):
        return index + extent
    is_kept = not stage.facts.proves(-index) and is_ordered(stage, 0, index, NEGATIVE)
    return index if is_kept else wrapped(stage, index, extent)


def is_forward(stage: Stage, step: Integer) -> bool:
    """The sign of a step, which is checked."""
    is_positive = stage.facts.proves(step) or is_ordered(stage, 0, step, _BACKWARDS)
    if not is_positive and stage.may_guess(_BACKWARDS):
        is_positive = stage.estimate(step) > 0
    stage.require(*((1, step) if is_positive else (step, -1)), _STEP)
    return is_positive


def _clamped(
    stage: Stage, low: Integer, high: Integer, least: Integer, most: Integer
) -> tuple[Integer, Integer]:
    """So that `least <= low <= high <= most`."""
    if not is_ordered(stage, least, low, _CLAMPED):
        low = stage.maximum(low, least)
    if not is_ordered(stage, high, most, _CLAMPED):
        high = stage.minimum(high, most)
    if not is_ordered(stage, low, high, _CLAMPED):
        low = stage.minimum(low, most)
        high = stage.maximum(high, low)
        stage.facts.assume(most - high)
    return low, high


def range_of(stage: Stage, key: Slice, extent: Integer) -> tuple[Integer, Integer, Integer]:
    """The first position, the number of positions and the step."""
    step = 1 if key.step == NONE else integer(stage, key.step)
    stage.require(-_LONGEST_STEP, step, _STEP)
    stage.require(step, _LONGEST_STEP, _STEP)
    if is_forward(stage, step):
        start, stop = _bound(stage, key.start, extent, 0), _bound(stage, key.stop, extent, extent)
        start, stop = _clamped(stage, start, stop, 0, extent)
    else:
        start, stop = (
            _bound(stage, key.start, extent, extent - 1),
            _bound(stage, key.stop, extent, -1),
        )
        stop, start = _clamped(stage, stop, start, -1, extent - 1)
    return start, stage.range_length(start, stop, step), step
