"""Resharding: the moves that take a tensor from one placement to another, and their traffic.

From "P[sum], R" to "S[0], S[1]" they are a slice along mesh axis 1, which leaves less to reduce,
and then a reduce-scatter along axis 0. Apart from reductions, a rank receives only what it lacks.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from ...dialects.support.extents import as_number, product
from ...dialects.support.layouts import Exchange, Layout
from ...dialects.support.mesh import Mesh, Placement, group_size, shard_box

MOST_SAMPLED_RANKS = 32
"""Enough for the ends and the middle of three mesh axes, in all 27 combinations."""

LOCAL = ("slice", "embed", "keep_first")
"""The moves without communication. Two make a value partial: `embed` puts a shard among neutral
elements, and `keep_first` makes all replicas but the first neutral."""


class Move(NamedTuple):
    kind: str
    """A collective's name, or one of `LOCAL`."""
    axes: tuple[int, ...]
    after: Placement


def _end(start: Placement, moves: Sequence[Move]) -> Placement:
    return moves[-1].after if moves else start


def _narrowing(held: Placement, goal: Placement, reduces: bool) -> list[Move]:
    """The slices, and maybe reduce-scatters, that cut a shard further towards the goal."""
    moves: list[Move] = []
    for axis, (entry, dim) in enumerate(zip(held.entries, goal.entries)):
        axes = (*held.axes_of(dim), axis)
        may_cut = entry is None or (reduces and isinstance(entry, str))
        if may_cut and isinstance(dim, int) and goal.axes_of(dim)[: len(axes)] == axes:
            held = held.with_entry([axis], dim)
            move = Move("slice" if entry is None else "reduce_scatter", (axis,), held)
            if moves and moves[-1].kind == move.kind and moves[-1].axes[-1] in axes:
                move = move._replace(axes=(*moves.pop().axes, axis))
            moves.append(move)
    return moves


def _spreading(start: Placement, goal: Placement) -> list[Move]:
    """Standard collectives if they receive nothing that is dropped later, and else an exchange."""
    moves = _narrowing(start, goal, reduces=False)
    held = _end(start, moves)
    # Per dimension, the minor axes that stop splitting it and those that start.
    dropped: dict[int, tuple[int, ...]] = {}
    added: dict[int, tuple[int, ...]] = {}
    for dim in sorted(held.split_dims | goal.split_dims):
        old, new = held.axes_of(dim), goal.axes_of(dim)
        kept = max(n for n in range(min(len(old), len(new)) + 1) if old[:n] == new[:n])
        for changes, axes in ((dropped, old[kept:]), (added, new[kept:])):
            if axes:
                changes[dim] = axes
    for split, axes in added.items():
        join = next(
            (dim for dim, leaving in dropped.items() if leaving[-len(axes) :] == axes), None
        )
        if join is None or split in dropped or len(added) > 1:
            return [Move("exchange", (), goal)]
        held, dropped[join] = held.with_entry(axes, split), dropped[join][: -len(axes)]
        moves.append(Move("all_to_all", axes, held))
    for axes in filter(None, dropped.values()):
        held = held.with_entry(axes, None)
        moves.append(Move("all_gather", axes, held))
    return moves


def _reducing(start: Placement, goal: Placement, ndim: int) -> Iterator[list[Move]]:
    """The ways to do the reductions that the goal no longer awaits."""
    moves: list[Move] = []
    # Slices come first, because they leave less to reduce.
    for reduces in (False, True) if start.partial_axes != goal.partial_axes else ():
        moves += _narrowing(_end(start, moves), goal, reduces)
    held = _end(start, moves)
    axes = tuple(axis for axis in held.partial_axes if axis not in goal.partial_axes)
    if not axes:
        yield moves
        return
    yield [*moves, Move("all_reduce", axes, held.with_entry(axes, None))]
    if set(axes) & set(goal.split_axes):
        for dim in range(ndim):
            if all(axis < axes[0] for axis in held.axes_of(dim)):
                yield [*moves, Move("reduce_scatter", axes, held.with_entry(axes, dim))]


@lru_cache(maxsize=1 << 14)
def plan_moves(
    shape: tuple[int, ...], mesh: Mesh, old: Placement, new: Placement
) -> Sequence[Move]:
    """They start from `old.effective(mesh)`, are right for any shape, and cheapest for this one."""
    old, new = old.effective(mesh), new.effective(mesh)
    arriving = [axis for axis in new.partial_axes if old.entries[axis] != new.reduction]
    goal = new.with_entry(arriving, None)
    # A split that becomes partial stays, as each rank can put its shard among neutral elements.
    for axis in arriving:
        axes = (*goal.axes_of(dim := old.entries[axis]), axis)
        if isinstance(dim, int) and old.axes_of(dim)[: len(axes)] == axes:
            goal = goal.with_entry([axis], dim)
    plans = [
        [*moves, *_spreading(_end(old, moves), goal)] for moves in _reducing(old, goal, len(shape))
    ]
    moves = min(plans, key=partial(traffic, shape, mesh, old)) if plans[1:] else plans[0]
    for kind, is_split in (("keep_first", False), ("embed", True)):
        if axes := tuple(axis for axis in arriving if (axis in goal.split_axes) == is_split):
            moves.append(Move(kind, axes, _end(old, moves).with_entry(axes, new.reduction)))
    return tuple(moves)


@lru_cache(maxsize=16)
def sample_ranks(mesh: Mesh) -> list[tuple[int, ...]]:
    """The ranks at which costs are sampled: those at the ends of each axis, and one inside."""
    choices = [(0, min(1, n - 1), n - 1) for n in mesh.shape]
    if math.prod(len(set(coordinates)) for coordinates in choices) <= MOST_SAMPLED_RANKS:
        return list(itertools.product(*(sorted(set(coordinates)) for coordinates in choices)))
    # All combinations of many axes would be too many, so only one axis at a time differs.
    return sorted(
        {
            (*alike[:axis], at, *alike[axis + 1 :])
            for alike in zip(*choices)
            for axis, coordinates in enumerate(choices)
            for at in coordinates
        }
    )


def receiving_cost(received: Sequence[float]) -> float:
    """What the busiest rank receives, as all wait for it. A little of the mean breaks ties."""
    return max(received) + sum(received) / len(received) / 16


def traffic(shape: tuple[int, ...], mesh: Mesh, start: Placement, moves: Sequence[Move]) -> float:
    """The `receiving_cost` of the moves, in elements."""
    ranks = sample_ranks(mesh)
    received = [0.0] * len(ranks)
    for held, (kind, axes, after) in zip((start, *(move.after for move in moves)), moves):
        others = group_size(mesh, axes) - 1
        exchange = Exchange(Layout.of(shape, held, mesh), Layout.of(shape, after, mesh))
        for number, rank in enumerate(ranks if kind not in LOCAL else ()):
            if "reduce" in kind:
                size = as_number(product(shard_box(shape, after, mesh, rank).shape))
                share = 2 / (others + 1) if kind == "all_reduce" else 1
                received[number] += size * others * share
            else:
                received[number] += as_number(exchange.lacking(rank, rank))
    return receiving_cost(received)
