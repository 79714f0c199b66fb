"""Cuts a NumPy array into the shards of a placement, and puts them together again."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..dialects.support.dtypes import REDUCTIONS, neutral
from ..dialects.support.mesh import Mesh, Placement, same_grid, shard_box

Array = NDArray[Any]


@lru_cache(maxsize=1024)
def _pieces(
    shape: tuple[int, ...], placement: Placement, mesh: Mesh
) -> list[tuple[Any, bool, bool]]:
    """For each rank: its index, and whether it is first among its replicas, and its partials."""
    replicas, partials = placement.axes_of(None), placement.partial_axes
    return [
        (
            (*shard_box(shape, placement, mesh, rank).slices(), ...),
            not any(rank[axis] for axis in replicas),
            not any(rank[axis] for axis in partials),
        )
        for rank in mesh.coordinates()
    ]


def shard_of(array: Array, placement: Placement, mesh: Mesh, position: int) -> Array:
    """A view of the array. Of partial shards, all but the first are neutral."""
    index, _, first_partial = _pieces(array.shape, placement, mesh)[position]
    if first_partial or placement.reduction is None:
        return array[index]
    return np.full_like(array[index], neutral(placement.reduction, array.dtype))


def split(array: Array, placement: Placement, mesh: Mesh) -> list[Array]:
    return [shard_of(array, placement, mesh, position) for position in range(mesh.size)]


def _common(first: Sequence[slice], second: Sequence[slice]) -> tuple[Any, ...]:
    """Where the second box meets the first, as an index into the first."""
    ends = (
        (max(b.start - a.start, 0), min(a.stop, b.stop) - a.start) for a, b in zip(first, second)
    )
    return (*(slice(low, max(low, high)) for low, high in ends), ...)


def assemble(
    shards: Iterable[Array],
    shape: tuple[int, ...],
    placement: Placement,
    mesh: Mesh,
    ranges: Sequence[slice] | None = None,
) -> Array:
    """The whole array, or just these ranges of it. Of replicas only the first is looked at."""
    sizes = shape if ranges is None else tuple(span.stop - span.start for span in ranges)
    array, pieces = None, _pieces(shape, placement, mesh)
    for shard, (index, first_replica, first_partial) in zip(shards, pieces):
        array = np.empty(sizes, shard.dtype) if array is None else array
        if not first_replica:
            continue
        if ranges is not None:
            shard, index = shard[_common(index[:-1], ranges)], _common(ranges, index[:-1])
        if first_partial or placement.reduction is None:
            array[index] = shard
        else:
            with np.errstate(all="ignore"):
                REDUCTIONS[placement.reduction](array[index], shard, out=array[index])
    assert array is not None
    return array


Gather = Callable[[Sequence[Array], tuple[int, ...], Placement, Mesh], Array]
"""`assemble`, or what does more besides."""


def among(shards: Sequence[Array], mesh: Mesh, ranks: Mesh) -> Sequence[Array]:
    """The shards of `mesh` in the order of `ranks`, whose other devices get an empty one."""
    if same_grid(mesh, ranks):
        return shards
    held, absent = dict(zip(mesh.devices, shards)), np.zeros((0,) * shards[0].ndim, shards[0].dtype)
    return [held.get(device, absent) for device in ranks.devices]


def held_by(shards: Sequence[Array], mesh: Mesh, ranks: Mesh) -> Sequence[Array]:
    """The reverse of `among`."""
    if same_grid(mesh, ranks):
        return shards
    return list(map(dict(zip(ranks.devices, shards)).__getitem__, mesh.devices))
