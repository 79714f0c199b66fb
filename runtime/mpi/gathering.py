"""Gathers an array whose shards lie in other processes."""

from collections.abc import Iterator

import numpy as np
from mpi4py import MPI

from ...dialects.support.extents import evaluate_all
from ...dialects.support.mesh import Mesh, Placement, shard_box
from ...targets.shards import Array, assemble
from .world import World


def _broadcast(world: World, shard: Array, root: int) -> Array:
    raw, longest = shard.reshape(-1).view(np.uint8), world.state.longest_message
    for first in range(0, raw.size, longest):
        world.wait(world.messages.Ibcast([raw[first : first + longest], MPI.BYTE], root))
    return shard


def gather(
    shard: Array,
    shape: tuple[int, ...],
    placement: Placement,
    mesh: Mesh,
    ranges: tuple[slice, ...] | None,
) -> Array:
    """Each process may ask for other ranges. It holds one other's shard at a time."""
    world, replicas = mesh._world, placement.axes_of(None)
    if len(replicas) == len(mesh.shape) and mesh.size == world.size:
        return shard[(*(ranges or ()), ...)].copy()

    def shards() -> Iterator[Array]:
        for device, rank in zip(mesh.devices, mesh.coordinates()):
            if any(rank[axis] for axis in replicas):
                yield shard  # It is not looked at.
                continue
            sizes = evaluate_all(shard_box(shape, placement, mesh, rank).shape, {})
            buffer = shard if device == world.rank else np.empty(sizes, shard.dtype)
            yield _broadcast(world, buffer, device)

    what = f"gathering {shard.dtype} of shape {shape} from {mesh} as '{placement}'"
    return world.together(what, lambda: assemble(shards(), shape, placement, mesh, ranges))
