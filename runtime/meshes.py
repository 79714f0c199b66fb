"""`mw.Mesh`: a grid, and who runs its ranks."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from ..dialects.support.mesh import Mesh as Grid
from ..dialects.support.mesh import same_grid


class Mesh(Grid):
    """A grid of ranks, numbered in row-major order. They are threads, or the processes of `comm`.

    `devices` gives each rank's device id, which under MPI is its rank in `comm`. All processes of
    `comm` make their first mesh on it together. From then on, one that waits for another for
    `timeout` seconds ends the job.
    """

    def __init__(
        self,
        shape: int | Iterable[int],
        names: Iterable[str] | None = None,
        devices: Iterable[Any] | None = None,
        *,
        comm: Any = None,
        timeout: float | None = None,
    ) -> None:
        super().__init__(shape, names, devices)
        if timeout is not None and (comm is None or not 0 < timeout <= math.inf):
            raise ValueError("a timeout is a positive number of seconds, for a mesh with a comm")
        world = None
        if comm is not None:
            from .mpi.world import world_for

            world = world_for(comm, self, devices is not None, timeout)
        self.__dict__.update(_comm=comm, _world=world)

    @property
    def comm(self) -> Any:
        """The MPI communicator, or None if the ranks are threads."""
        return self.__dict__["_comm"]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Grid):
            return NotImplemented
        return same_grid(self, other) and self.names == other.names and self._world is other._world

    __hash__ = Grid.__hash__

    def __repr__(self) -> str:
        text = super().__repr__()
        return text if self._world is None else f"{text[:-1]}, comm=...)"

    def __deepcopy__(self, memo: object) -> Mesh:
        return self

    def __reduce__(self) -> Any:
        return _restored, (self.shape, self.names, self.devices, self.comm)


def mesh_on(grid: Grid, world: Any = None) -> Mesh:
    """The public mesh for a grid that these MPI processes, or else threads, run."""
    mesh = object.__new__(Mesh)
    mesh.__dict__.update(grid.__dict__, _comm=world and world.comm, _world=world)
    return mesh


def _restored(shape: Any, names: Any, devices: Any, comm: Any) -> Mesh:
    return Mesh(shape, names, devices, comm=comm)


def local_position(mesh: Grid, world: Any) -> int | None:
    return mesh.devices.index(world.rank) if world.rank in mesh.devices else None


def local_ranks(mesh: Grid) -> list[tuple[int, ...] | None]:
    """The coordinates of this process's ranks. An MPI process outside the mesh has just None."""
    ranks: list[tuple[int, ...] | None] = list(mesh.coordinates())
    if mesh._world is None:
        return ranks
    position = local_position(mesh, mesh._world)
    return [None if position is None else ranks[position]]
