"""What it costs to bring an operand to a node, from the placement in which it is given.

The unit is a byte that the busiest rank receives. Fractions of one break ties.
"""

from functools import lru_cache
from typing import NamedTuple

from ...dialects.support.extents import as_number, product
from ...dialects.support.layouts import Exchange, Layout, is_local
from ...dialects.support.mesh import Box, Mesh, Placement
from ...dialects.support.sizes import SymbolRanges
from . import moves

IMPOSSIBLE = 1e30
"""Finite, so that sums and differences of costs stay numbers."""
COLLECTIVE, EXCHANGE = 0.25, 0.3
"""For equal bytes, fewer collectives win, and a standard one wins over an exchange."""
REPEATED_OP = 1e-3
"""With all else equal an op is split, but hundreds of ops are repeated to spare a collective."""
SLICE = REPEATED_OP / 8
"""The least that a change of placement costs."""
_TIES = {"slice": SLICE, "keep_first": REPEATED_OP, "embed": REPEATED_OP, "exchange": EXCHANGE}


class OperandCost(NamedTuple):
    """All that an operand's cost depends on but placements. Equal layers share cached costs."""

    shape: tuple[int, ...]
    """With typical numbers for its symbols."""
    itemsize: int
    mesh: Mesh
    movement: Exchange | None = None
    """Where its elements go, if the op fetches them from wherever they lie, as a slice does."""
    keeps_splits: bool = False
    """Whether the op must take its splits as they are."""
    sizes: SymbolRanges = SymbolRanges()
    """The ranges of the movement's symbols."""
    is_one_of_many: bool = False
    """Whether it fills only a part of the result, so that other ranks fetch other operands."""

    def without_fetching(self) -> "OperandCost":
        return OperandCost(self.shape, self.itemsize, self.mesh)


def is_mixed(placement: Placement) -> bool:
    """Whether it awaits two kinds of reduction, whose order would matter."""
    return len({entry for entry in placement.entries if isinstance(entry, str)}) > 1


@lru_cache(maxsize=1 << 14)
def _resharding_cost(operand: OperandCost, old: Placement, new: Placement) -> float:
    if is_mixed(old) or is_mixed(new):
        return IMPOSSIBLE
    if old == new:
        return 0
    shape, itemsize, mesh, *_ = operand
    plan = moves.plan_moves(shape, mesh, old, new)
    ties = sum(_TIES.get(move.kind, COLLECTIVE) for move in plan)
    received = moves.traffic(shape, mesh, old.effective(mesh), plan)
    return received * itemsize + max(ties, SLICE)


def _typical(layout: Layout, operand: OperandCost) -> Layout:
    """An offset that varies is taken to be small, so that the windows overlap."""

    def typical(box: Box) -> Box:
        sizes = operand.sizes
        return Box(tuple(map(sizes.low, box.starts)), tuple(map(sizes.typical, box.shape)))

    offsets, shape = typical(Box(layout.offsets, layout.shape))
    window = layout.window and typical(layout.window)
    return layout._replace(shape=shape, offsets=offsets, window=window)


def _fetching_cost(operand: OperandCost, held: Placement, result: Placement) -> float:
    assert operand.movement is not None
    exchange = operand.movement.placed(held, result)
    if is_local(exchange):
        return 0 if held == result or exchange.reshapes else SLICE / 2
    if not exchange.is_possible:
        return IMPOSSIBLE
    typical = Exchange(
        _typical(exchange.source, operand), _typical(exchange.target, operand), exchange.reshapes
    )
    # Unrelated symbols may give shapes of different sizes. Then a rank is taken to hold nothing.
    is_sound = not exchange.reshapes or (
        product(typical.source.shape) == product(typical.target.shape) and typical.is_possible
    )
    ranks = moves.sample_ranks(operand.mesh)
    lacking = [as_number(typical.lacking(rank, rank if is_sound else None)) for rank in ranks]
    if operand.is_one_of_many:
        lacking = [sum(lacking) / len(lacking)]
    return moves.receiving_cost(lacking) * operand.itemsize + EXCHANGE


@lru_cache(maxsize=1 << 14)
def cheapest_route(
    operand: OperandCost, held: Placement, needed: Placement, result: Placement
) -> tuple[float, Placement]:
    """The cost, and the placement in which the op then takes the operand.

    An op that fetches can take it as its strategy says, with the splits that it has, or gathered.
    """
    plain = operand.without_fetching()
    if operand.movement is None:
        return _resharding_cost(plain, held, needed), needed
    pairs = zip(held.entries, needed.entries)
    kept = Placement(tuple(b if isinstance(a, str) or isinstance(b, str) else a for a, b in pairs))
    choices = [kept] if operand.keeps_splits else dict.fromkeys((needed, kept, needed.gathered()))
    costs = {
        taken: _resharding_cost(plain, held, taken) + _fetching_cost(operand, taken, result)
        for taken in choices
    }
    taken = min(costs, key=costs.__getitem__)
    return costs[taken], taken
