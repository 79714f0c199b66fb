"""What it costs to bring an operand to an op: bytes, and fractions of one that break ties."""

from functools import lru_cache
from typing import NamedTuple

from ...dialects.support.extents import USUAL_SYMBOL, Shape, estimate, product, substitute_all
from ...dialects.support.layouts import Exchange, Layout, is_local
from ...dialects.support.mesh import Box, Mesh, Placement
from . import moves

IMPOSSIBLE = 1e30
COLLECTIVE = 0.25
EXCHANGE = 0.3
REPEATED_OP = 1e-3
_LOCAL_MOVES = {"slice": REPEATED_OP / 8, "keep_first": REPEATED_OP, "embed": REPEATED_OP}


class Cargo(NamedTuple):
    """An operand, with typical numbers for its symbols."""

    shape: tuple[int, ...]
    itemsize: int
    mesh: Mesh
    movement: Exchange | None = None
    """If the op fetches from it."""
    stays: bool = False
    """Whether its splits must be taken as they are."""
    typical: tuple[tuple[str, int], ...] = ()
    """The stated values of the movement's symbols."""
    is_one_of_many: bool = False
    """Whether it fills only a part of the result, so that other ranks fetch other operands."""


def is_mixed(placement: Placement) -> bool:
    return len({entry for entry in placement.entries if isinstance(entry, str)}) > 1


@lru_cache(maxsize=1 << 14)
def resharding_cost(cargo: Cargo, old: Placement, new: Placement) -> float:
    if is_mixed(old) or is_mixed(new):
        return IMPOSSIBLE
    if old == new:
        return 0
    shape, itemsize, mesh, *_ = cargo
    plan = moves.plan_moves(shape, mesh, old, new)
    ties = (
        EXCHANGE if m.kind == "exchange" else _LOCAL_MOVES.get(m.kind, COLLECTIVE) for m in plan
    )
    received = moves.traffic(shape, mesh, old.effective(mesh), plan)
    return received * itemsize + max(sum(ties), _LOCAL_MOVES["slice"])


def _typical(layout: Layout, cargo: Cargo) -> Layout:
    def numbers(extents: Shape, otherwise: int) -> Shape:
        return tuple(
            estimate(own, otherwise) for own in substitute_all(extents, dict(cargo.typical))
        )

    window = layout.window and Box(
        numbers(layout.window.starts, 1), numbers(layout.window.shape, USUAL_SYMBOL)
    )
    return layout._replace(
        shape=numbers(layout.shape, USUAL_SYMBOL), offsets=numbers(layout.offsets, 1), window=window
    )


def _fetching_cost(cargo: Cargo, held: Placement, result: Placement) -> float:
    assert cargo.movement is not None
    exchange = cargo.movement.placed(held, result)
    if is_local(exchange):
        return 0 if held == result or exchange.reshapes else _LOCAL_MOVES["slice"] / 2
    if not exchange.is_possible:
        return IMPOSSIBLE
    typical = Exchange(
        _typical(exchange.source, cargo), _typical(exchange.target, cargo), exchange.reshapes
    )
    # Unrelated symbols may give shapes of different sizes. Then a rank is taken to hold nothing.
    is_sound = not exchange.reshapes or (
        product(typical.source.shape) == product(typical.target.shape) and typical.is_possible
    )
    ranks = moves.telling_ranks(cargo.mesh)
    lacking = [estimate(typical.lacking(rank, rank if is_sound else None)) for rank in ranks]
    if cargo.is_one_of_many:
        lacking = [sum(lacking) / len(lacking)]
    return moves.receiving_cost(lacking) * cargo.itemsize + EXCHANGE


@lru_cache(maxsize=1 << 14)
def route(
    cargo: Cargo, held: Placement, needed: Placement, result: Placement
) -> tuple[float, Placement]:
    """The cost, and the placement in which the op then takes the operand."""
    plain = Cargo(*cargo[:3])
    if cargo.movement is None:
        return resharding_cost(plain, held, needed), needed
    pairs = zip(held.entries, needed.entries)
    kept = Placement(tuple(b if isinstance(a, str) or isinstance(b, str) else a for a, b in pairs))
    last_resort = needed.gathered()
    costs = {
        taken: resharding_cost(plain, held, taken) + _fetching_cost(cargo, taken, result)
        for taken in ([kept] if cargo.stays else dict.fromkeys((needed, kept, last_resort)))
    }
    taken = min(costs, key=costs.__getitem__)
    return costs[taken], taken
