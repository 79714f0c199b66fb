"""The loops of one operation on arrays. Tiny ones are unrolled, so that LLVM uses registers."""

from collections.abc import Callable, Container, Sequence

from ....dialects.support.linear import Integer
from ..builder import Values
from ..stage import Stage
from .extents import Index

LONGEST_UNROLLED = 4
"""Points in space and their matrices. A longer dimension is worth a vector."""
MOST_UNROLLED = 16
"""Copies of a body, each of which takes as long to compile as a loop."""


def _unrolled(shape: Index, dims: Sequence[int]) -> set[int]:
    """Those that never move, and the innermost if they are short."""
    found, copies = {dim for dim in dims if shape[dim] in (0, 1)}, 1
    for dim in reversed(dims):
        extent = shape[dim]
        if not isinstance(extent, int) or extent > LONGEST_UNROLLED:
            break
        if (copies := copies * extent) > MOST_UNROLLED:
            break
        found.add(dim)
    return found


def is_tiny(shape: Index) -> bool:
    """Whether a nest over it has no loop."""
    return len(_unrolled(shape, range(len(shape)))) == len(shape)


def fold(
    stage: Stage,
    shape: Index,
    dims: Sequence[int],
    carried: Values,
    body: Callable[[Index, Values], Values],
    at: Index | None = None,
    independent: Container[int] = (),
) -> Values:
    """Go along these dimensions, from the outermost. The others stay where `at` has them."""
    unrolled = _unrolled(shape, dims)

    def level(depth: int, index: Index, carried: Values) -> Values:
        if depth == len(dims):
            return body(index, carried)
        extent = shape[dim := dims[depth]]

        def trip(position: Integer, carried: Values) -> Values:
            return level(depth + 1, replaced(index, dim, position), carried)

        if dim not in unrolled or not isinstance(extent, int):
            return stage.loop(0, extent, carried, trip, is_independent=dim in independent)
        for position in range(extent):
            carried = trip(position, carried)
        return carried

    return level(0, (0,) * len(shape) if at is None else at, carried)


def for_each(
    stage: Stage,
    shape: Index,
    dims: Sequence[int],
    body: Callable[[Index], object],
    dependent: Container[int] = (),
) -> None:
    """Along all but the `dependent` dimensions, no trip may write what another touches."""

    def trip(index: Index, _: Values) -> Values:
        body(index)
        return ()

    stage.note_array_work(shape)
    fold(stage, shape, dims, (), trip, independent=[dim for dim in dims if dim not in dependent])


def replaced(index: Index, dim: int, position: Integer) -> tuple[Integer, ...]:
    return (*index[:dim], position, *index[dim + 1 :])
