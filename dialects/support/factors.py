"""The index structure of each primitive, which shapes, sharding, kernels and costs all read.

A factor is an index variable of an op. A matrix product has three: `[m, k], [k, n] -> [m, n]`.
"""

import string
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from .extents import Extent, Shape, product

Factors = tuple[int | None, ...]
"""The factor of each dimension of a tensor. None is a whole factor that no other dimension has."""


class FactorKind(Enum):
    """What it takes to compute an op on one part of a factor's range."""

    PARALLEL = auto()
    """Nothing more, as for `m` and `n` of a matrix product."""
    REDUCTION = auto()
    """The parts' results must be combined, as for its `k`."""
    WINDOW = auto()
    """Elements from other parts, as along a slice or a scan. Its dimensions may differ in size."""
    WHOLE = auto()
    """The full dimension, as along a sort."""


class FactorMap(NamedTuple):
    """The factors of an op's operands and of one result.

    A sum over the rows of a matrix is `FactorMap(((0, 1),), (1,), "sum")`.
    """

    operands: tuple[Factors, ...]
    result: Factors
    reduction: str | None = None
    """How values combine along the factors that the result lacks."""
    windows: frozenset[int] = frozenset()
    whole: frozenset[int] = frozenset()
    seeds: tuple[int, ...] = ()
    """Operands that the reduction counts once, although they lack its factors."""

    def kind(self, factor: int | None) -> FactorKind:
        if factor is None or factor in self.whole:
            return FactorKind.WHOLE
        if factor in self.windows:
            return FactorKind.WINDOW
        if factor in self.result:
            return FactorKind.PARALLEL
        return FactorKind.WHOLE if self.reduction is None else FactorKind.REDUCTION

    def sizes(self, shapes: Sequence[Shape], result: Shape | None = None) -> dict[int, Extent]:
        """The extent of each factor. Raises ValueError where two dimensions disagree."""
        tensors = list(zip(self.operands, shapes, strict=True))
        if result is not None:
            tensors.append((self.result, result))
        sizes: dict[int, Extent] = {}
        for factors, shape in tensors:
            if len(factors) != len(shape):
                raise ValueError(f"expected {len(factors)} dimensions, found {shape}")
            for factor, extent in zip(factors, shape):
                if factor is None or factor in self.windows:
                    continue
                if sizes.setdefault(factor, extent) != extent:
                    listed = " and ".join(str(shape) for _, shape in tensors)
                    raise ValueError(
                        f"shapes {listed} do not match: {sizes[factor]} is not {extent}"
                    )
        return sizes

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        """For ops whose operands determine every dimension of the result."""
        sizes = self.sizes(shapes)
        if any(factor not in sizes for factor in self.result):
            raise ValueError("the operands do not determine the shape of the result")
        return tuple(sizes[factor] for factor in self.result if factor is not None)

    @property
    def reduced(self) -> list[int]:
        seen = (factor for factors in self.operands for factor in factors)
        return [f for f in dict.fromkeys(seen) if f is not None and f not in self.result]


def _aligned(shape: Shape, result: Shape) -> Factors:
    skipped = len(result) - len(shape)
    return tuple(
        None if extent == 1 and result[dim] != 1 else dim
        for dim, extent in enumerate(shape, skipped)
    )


def broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    """In each dimension, the last extent that is not 1. The shapes are aligned at their ends."""
    result: list[Extent] = [1] * max(map(len, shapes))
    for shape in shapes:
        for dim, extent in enumerate(shape, -len(shape)):
            if extent != 1:
                result[dim] = extent
    return tuple(result)


def elementwise(shapes: Sequence[Shape]) -> FactorMap:
    """NumPy's broadcasting. Only a constant 1 stretches; a symbol never does."""
    result = broadcast_shape(shapes)
    return FactorMap(tuple(_aligned(s, result) for s in shapes), tuple(range(len(result))))


def broadcast(shape: Shape, result: Shape) -> FactorMap:
    if len(shape) > len(result):
        raise ValueError(f"cannot broadcast {shape} to {result}")
    return FactorMap((_aligned(shape, result),), tuple(range(len(result))))


def generate(ndim: int) -> FactorMap:
    """For an op without operands, any part of whose result can be made alone."""
    return FactorMap((), tuple(range(ndim)))


def transpose(permutation: Sequence[int]) -> FactorMap:
    if sorted(permutation) != list(range(len(permutation))):
        raise ValueError(f"{list(permutation)} is not a permutation")
    return FactorMap((tuple(range(len(permutation))),), tuple(permutation))


def _check_axes(axes: Sequence[int], ndim: int) -> None:
    for axis in axes:
        if not 0 <= axis < ndim:
            raise ValueError(f"axis {axis} is out of range for {ndim} dimensions")
    if len(set(axes)) != len(axes):
        raise ValueError(f"axes {list(axes)} repeat an axis")


def reduce(ndim: int, axes: Sequence[int], reduction: str | None) -> FactorMap:
    _check_axes(axes, ndim)
    return FactorMap(
        (tuple(range(ndim)),), tuple(d for d in range(ndim) if d not in axes), reduction
    )


def along(ndim: int, axes: Sequence[int], operands: int = 1) -> FactorMap:
    """Window factors along `axes`, and parallel ones along the other dimensions."""
    _check_axes(axes, ndim)
    factors = tuple(range(ndim))
    return FactorMap((factors,) * operands, factors, windows=frozenset(axes))


def whole_along(factor_map: FactorMap, factors: Sequence[int]) -> FactorMap:
    """The same map, for an op that cannot work on parts of these factors."""
    whole = frozenset(factors)
    return factor_map._replace(windows=factor_map.windows - whole, whole=whole)


def needing_whole(ndim: int, axes: Sequence[int]) -> FactorMap:
    """For an op that keeps its operand's shape: whole factors along `axes`, and parallel others."""
    return whole_along(along(ndim, axes), axes)


def take(table_ndim: int, axis: int, index_ndim: int) -> FactorMap:
    """A lookup is a sum over the table's rows in which all terms but one are absent."""
    _check_axes([axis], table_ndim)
    table = tuple(range(table_ndim))
    index = tuple(range(table_ndim, table_ndim + index_ndim))
    return FactorMap((table, index), table[:axis] + index + table[axis + 1 :], "sum")


def scatter(table_ndim: int, axis: int, index_ndim: int, reduction: str | None) -> FactorMap:
    """Without a reduction the last of equal indices wins, so the indices' factors are whole."""
    (table, index), values, *_ = take(table_ndim, axis, index_ndim)
    return FactorMap((table, index, values), table, reduction, seeds=(0,))


def matmul(subscripts: str) -> FactorMap:
    """A product of two operands, written as for `np.einsum` with an explicit result."""
    operands, arrow, result = subscripts.partition("->")
    terms = [*operands.split(","), result]
    letters = "".join(terms)
    if not arrow or len(terms) != 3 or not set(letters) <= set(string.ascii_letters):
        raise ValueError(f'subscripts are written like "mk,kn->mn", not "{subscripts}"')
    if any(len(set(term)) != len(term) for term in terms):
        raise ValueError(f'subscripts "{subscripts}" repeat a letter within one tensor')
    if any(letters.count(letter) < 2 for letter in letters):
        raise ValueError(f'each letter of "{subscripts}" must occur in at least two tensors')
    left, right, out = (tuple(map(letters.index, term)) for term in terms)
    return FactorMap((left, right), out, "sum")


def matmul_subscripts(left: Shape, right: Shape) -> str:
    """The subscripts of `left @ right`, where batch dimensions are equal or absent."""
    if not left or not right:
        raise ValueError("a matrix product needs operands of one or more dimensions")
    free = "".join(letter for letter in string.ascii_letters if letter not in "mnk")
    batch = free[: max(len(left), len(right), 2) - 2]
    m, n = "m" * (len(left) > 1), "n" * (len(right) > 1)
    return f"{(batch + m + 'k')[-len(left) :]},{(batch + 'k' + n)[-len(right) :]}->{batch}{m}{n}"


def reshape_groups(shape: Shape, result: Shape) -> list[tuple[list[int], list[int]]]:
    """Pair runs of dimensions that hold the same elements. Dimensions of 1 are in no group."""
    old = [dim for dim, extent in enumerate(shape) if extent != 1]
    new = [dim for dim, extent in enumerate(result) if extent != 1]
    groups: list[tuple[list[int], list[int]]] = []
    # Unrelated symbols stop the matching, so it is tried from both ends.
    for _ in range(0 if 0 in shape else 2):
        while lengths := _shortest_equal([shape[d] for d in old], [result[d] for d in new]):
            groups.append((sorted(old[: lengths[0]]), sorted(new[: lengths[1]])))
            old, new = old[lengths[0] :], new[lengths[1] :]
        old, new = old[::-1], new[::-1]
    return [*groups, (old, new)] if old or new else groups


def _shortest_equal(old: list[Extent], new: list[Extent]) -> tuple[int, int] | None:
    for i in range(1, len(old) + 1):
        for j in range(1, len(new) + 1):
            if product(old[:i]) == product(new[:j]):
                return i, j
    return None


def reshape(shape: Shape, result: Shape) -> FactorMap:
    """Each group has one factor, on its first dimensions. It is a window if the group changes."""
    operand: list[int | None] = [None] * len(shape)
    out: list[int | None] = [None] * len(result)
    windows: set[int] = set()
    for factor, (old, new) in enumerate(reshape_groups(shape, result)):
        if 0 in shape or not old or not new:
            continue
        operand[old[0]] = out[new[0]] = factor
        if len(old) > 1 or len(new) > 1 or shape[old[0]] != result[new[0]]:
            windows.add(factor)
    return FactorMap((tuple(operand),), tuple(out), windows=frozenset(windows))
