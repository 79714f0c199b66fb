"""Sorts of short vectors, searches and counts."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ....dialects.support.dtypes import BOOL, FLOAT64, INT64
from ....dialects.support.linear import Integer
from ..builder import AlwaysLeaves, Unstageable, Values
from ..program import Value
from ..scalars.casts import cast
from ..scalars.ufuncs import call_ufunc, choose
from ..stage import UNKNOWN, Stage
from ..values import NONE, Array, Expression, Number, Staged
from .assignment import assign
from .conversion import axis_named, elements, integer, scalar, setting
from .extents import Index, chosen, compared, require_equal
from .memory import as_result, computed, converted, derived, empty, filled, reading, reusable
from .nests import fold, for_each
from .reductions import holds_for_all, reduced
from .shapes import flatten

LONGEST_SORTED = 48
"""Ranking takes quadratic time. At this length that is about as long as a call of `np.sort`."""


def _precedes(stage: Stage, first: Number, second: Number) -> Value:
    """In NumPy's order, which has NaN last."""
    if np.dtype(first.kind).kind != "f":
        return call_ufunc(stage, np.less, first, second).value
    is_number = stage.compare("ord", first.value, first.value)
    return stage.both(is_number, stage.compare("ult", first.value, second.value))


def _sortable(stage: Stage, a: Staged, axis: Staged | int = -1) -> Expression:
    value = reading(stage, flatten(stage, a)) if axis == NONE else elements(stage, a)
    if len(value.shape) != 1 or value.dtype.kind == "c":
        raise Unstageable("a sort of a matrix or of complex numbers")
    axis_named(stage, 0 if axis == NONE else axis, 1)
    if LONGEST_SORTED < stage.estimate(value.shape[0]) < UNKNOWN:
        raise Unstageable(f"a sort of more than {LONGEST_SORTED} elements")
    stage.require(value.shape[0], 4 * LONGEST_SORTED, "a sort of many elements")
    return reusable(stage, value, most_cost=0)


def _ranked(stage: Stage, value: Expression, gives_positions: bool = False) -> Array:
    """A stable sort with no branch: each element goes behind as many as come before it."""
    (length,) = value.shape
    result = empty(stage, INT64 if gives_positions else value.dtype, value.shape)

    def place(index: Index) -> None:
        number = value.element(index)

        def count(other: Index, counts: Values) -> Values:
            rival, is_earlier = value.element(other), compared(stage, "slt", other[0], index[0])
            is_not_after = stage.negation(_precedes(stage, number, rival))
            is_before = stage.select(is_earlier, is_not_after, _precedes(stage, rival, number))
            one = stage.apply("arith.extui", is_before, type_="i64")
            return [stage.apply("arith.addi", counts[0], one)]

        (rank,) = fold(stage, value.shape, [0], [stage.value_of(0)], count)
        item = Number(INT64.type, (stage.value_of(index[0]),)) if gives_positions else number
        stage.store(result, [stage.bounded(rank, 0, length - 1)], item)

    for_each(stage, value.shape, [0], place, dependent=[0])
    return result


def _is_stable(stage: Stage, kind: Staged) -> bool:
    if (name := setting(stage, kind)) not in (None, "quicksort", "heapsort", "mergesort", "stable"):
        raise Unstageable(f"a sort of the kind {name!r}")
    return name in ("mergesort", "stable")


def sort(stage: Stage, a: Staged, axis: Staged | int = -1, kind: Staged = NONE) -> Array:
    _is_stable(stage, kind)
    return _ranked(stage, _sortable(stage, a, axis))


def sort_method(stage: Stage, a: Staged, *, kind: Staged = NONE) -> Staged:
    if isinstance(a, Array):
        assign(stage, a, sort(stage, a, kind=kind))
    return NONE


def _neighbours(stage: Stage, length: Integer, holds: Callable[..., Value]) -> Value:
    """Whether `holds(n, n + 1)` for all positions."""

    def element(index: Index) -> Number:
        return Number(BOOL.type, (holds(index[0], index[0] + 1),))

    return holds_for_all(stage, derived(BOOL, [stage.maximum(length - 1, 0)], element, []))


def argsort(stage: Stage, a: Staged, axis: Staged | int = -1, kind: Staged = NONE) -> Array:
    value = _sortable(stage, a, axis)
    positions = _ranked(stage, value, gives_positions=True)

    def differ(*places: Integer) -> Value:
        found = (stage.integer(stage.load(positions, [place]).value) for place in places)
        return _precedes(stage, *(value.element([position]) for position in found))

    if not _is_stable(stage, kind):  # NumPy's order of equal elements depends on the CPU.
        stage.check(_neighbours(stage, value.shape[0], differ), "np.argsort of equal elements")
    return positions


def median(stage: Stage, a: Staged) -> Number:
    value = _sortable(stage, a, NONE)
    stage.require(1, length := value.shape[0], "the median of no elements")
    ordered = _ranked(stage, value)
    dtype = value.dtype if value.dtype.kind == "f" else FLOAT64
    places = (stage.quotient(length - 1, 2), stage.quotient(length, 2), length - 1)
    low, high, last = (cast(stage, stage.load(ordered, [n]), dtype.type) for n in places)
    total = call_ufunc(stage, np.add, scalar(stage, 0, dtype), low)
    mean = call_ufunc(stage, np.add, total, high)
    mean = call_ufunc(stage, np.true_divide, mean, scalar(stage, 2, dtype))
    middle = choose(stage, compared(stage, "eq", *places[:2]), total, mean)
    return choose(stage, stage.compare("uno", last.value, last.value), last, middle)


def searchsorted(stage: Stage, a: Staged, v: Staged, side: Any = "left") -> Staged:
    """By bisection, with as many steps for each key, so that it needs no branch."""
    table, keys, named = elements(stage, a), elements(stage, v), setting(stage, side)
    dtype = np.promote_types(table.dtype, keys.dtype)
    if len(table.shape) != 1 or named not in ("left", "right") or dtype.kind == "c":
        raise Unstageable("this call of np.searchsorted")
    table, keys = converted(stage, reusable(stage, table), dtype), converted(stage, keys, dtype)
    (length,) = table.shape
    steps = _bit_length(stage, length)

    def element(index: Index) -> Number:
        key = keys.element(index)

        def halve(_: Integer, ends: Values) -> Values:
            low, high = (stage.bounded(end, 0, length) for end in ends)
            middle = stage.minimum(stage.quotient(low + high, 2), length - 1)
            found = table.element([middle])
            if named == "left":
                goes_up = _precedes(stage, found, key)
            else:
                goes_up = stage.negation(_precedes(stage, key, found))
            halves = chosen(stage, goes_up, middle + 1, low), chosen(stage, goes_up, high, middle)
            return [*map(stage.value_of, halves)]

        low, _ = stage.loop(0, steps, [stage.value_of(0), stage.value_of(length)], halve)
        stage.bounded(low, 0, length)
        return Number(INT64.type, (low,))

    return as_result(stage, derived(INT64, keys.shape, element, [table, keys], cost=100))


def _bit_length(stage: Stage, number: Integer) -> Integer:
    if isinstance(number, int):
        return number.bit_length()
    return 64 - stage.bounded(stage.apply("math.ctlz", stage.value_of(number)), 0, 64)


def bincount(
    stage: Stage, x: Staged, /, weights: Staged = NONE, minlength: Staged | int = 0
) -> Array:
    bins = elements(stage, x)
    if len(bins.shape) != 1 or not np.can_cast(bins.dtype, INT64):
        raise Unstageable(f"np.bincount of {bins.dtype}, or of what is not a vector")
    bins = reusable(stage, converted(stage, bins, INT64))
    amounts = filled(scalar(stage, 1, INT64), bins.shape)
    if weights != NONE:
        amounts = converted(stage, elements(stage, weights), FLOAT64)
        if len(amounts.shape) != 1:
            raise AlwaysLeaves("weights that are not a vector")
        require_equal(stage, amounts.shape[0], bins.shape[0], "weights of another length")
    stage.require(0, least := integer(stage, minlength), "a negative length")
    stage.require(1, bins.shape[0], "np.bincount of no elements")
    unsigned = converted(stage, bins, np.dtype(np.uint64))
    greatest = stage.integer(reduced(stage, np.maximum, unsigned, [0]).element(()).value)
    stage.require_index(greatest, 2**60, "a negative element in np.bincount")
    length = stage.maximum(greatest + 1, least)
    result = computed(stage, filled(scalar(stage, 0, amounts.dtype), [length]))

    def add(index: Index) -> None:
        place = [stage.bounded(bins.element(index).value, 0, greatest)]
        total = call_ufunc(stage, np.add, stage.load(result, place), amounts.element(index))
        stage.store(result, place, total)

    for_each(stage, bins.shape, [0], add, dependent=[0])
    return result
