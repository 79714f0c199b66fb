"""Broadcasting, where an extent may turn out to be 1 only at run time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

from ....dialects.support.dtypes import DType
from ....dialects.support.linear import Integer
from ..builder import AlwaysLeaves
from ..stage import Stage
from ..values import Expression, Number
from .extents import Index, Shape, chosen, compared, is_equal, require_equal
from .layouts import c_order, elementwise, order_given_by
from .memory import derived, reusable

_MISMATCH = "shapes that do not broadcast"
_STRETCHED = "an extent of 1 that is broadcast"


def _may_guess_equal(stage: Stage, first: Integer, second: Integer) -> bool:
    if stage.facts.proves(first - second - 1) or stage.facts.proves(second - first - 1):
        return False
    is_seen_stretched = (stage.estimate(first) == 1) != (stage.estimate(second) == 1)
    return stage.may_guess(_STRETCHED) and not is_seen_stretched


def _common_extent(stage: Stage, first: Integer, second: Integer) -> Integer:
    if first == 1 or second == 1:
        return second if first == 1 else first
    if is_equal(stage, first, second) or _may_guess_equal(stage, first, second):
        return require_equal(stage, first, second, _STRETCHED, is_guess=True)
    is_first_stretched = compared(stage, "eq", first, 1)
    is_stretched = stage.either(is_first_stretched, compared(stage, "eq", second, 1))
    stage.check(stage.either(is_stretched, compared(stage, "eq", first, second)), _MISMATCH)
    if isinstance(first, int) or isinstance(second, int):
        return first if isinstance(first, int) else second
    extent = chosen(stage, is_first_stretched, second, first)
    stage.facts.assume_within(extent, 0, max(map(stage.facts.highest, (first, second))))
    return extent


def common_shape(stage: Stage, shapes: Sequence[Index]) -> Shape:
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    return tuple([reduce(lambda a, b: _common_extent(stage, a, b), x) for x in zip(*padded)])


def require_fit(stage: Stage, given: Index, shape: Index) -> None:
    """Check that an array of the given shape broadcasts to the other."""
    if len(given) > len(shape):
        raise AlwaysLeaves(_MISMATCH)
    for extent, wanted in zip(reversed(given), reversed(shape)):
        if extent == 1 or is_equal(stage, extent, wanted):
            continue
        if _may_guess_equal(stage, extent, wanted):
            require_equal(stage, extent, wanted, _STRETCHED, is_guess=True)
        else:
            fits = [compared(stage, "eq", extent, other) for other in (1, wanted)]
            stage.check(stage.either(*fits), _MISMATCH)


def broadcast(stage: Stage, value: Expression, shape: Index) -> Expression:
    """To a shape that it is known to fit."""
    added = len(shape) - len(value.shape)
    padded = (1,) * added + value.shape
    is_same = [is_equal(stage, extent, wanted) for extent, wanted in zip(padded, shape)]
    if not all(is_same):
        value = reusable(stage, value)
    elif not added:
        return replace(value, shape=tuple(shape))

    def position(dim: int, counter: Integer) -> Integer:
        if padded[dim] == 1:
            return 0
        return counter if is_same[dim] else stage.minimum(counter, padded[dim] - 1)

    def element(index: Index) -> Number:
        return value.element([position(dim, index[dim]) for dim in range(added, len(shape))])

    order = (*c_order(added), *(dim + added for dim in value.order))
    if all(same or extent == 1 for same, extent in zip(is_same, padded)):
        return replace(value, shape=tuple(shape), element=element, order=order)
    return derived(value.dtype, shape, element, [value], order)


def combined(
    stage: Stage,
    dtype: DType,
    function: Callable[..., Number],
    operands: Sequence[Expression],
    cost: int = 1,
) -> Expression:
    """A function of the elements of operands that are broadcast together."""
    shape = common_shape(stage, [x.shape for x in operands])
    order = order_given_by(elementwise, operands, len(shape))
    parts = [broadcast(stage, x, shape) for x in operands]

    def element(index: Index) -> Number:
        return function(*[part.element(index) for part in parts])

    aligned = tuple([source for part in parts for source in part.aligned])
    scattered = tuple([source for part in parts for source in part.scattered])
    cost += sum(part.cost for part in parts)
    return Expression(dtype, shape, element, order, aligned, scattered, cost)
