"""Meshes, placements, and the part of a tensor that each rank holds."""

from __future__ import annotations

import itertools
import math
import operator
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar

import numpy as np

from .dtypes import REDUCTIONS
from .extents import (
    Extent,
    Shape,
    axis_name,
    evaluate,
    flat_index,
    maximum,
    minimum,
    part,
    pick,
    start,
    symbol,
)
from .limits import MOST_MESH_AXES, MOST_MESH_RANKS

ExtentT = TypeVar("ExtentT", bound=Extent)


def _device_ids(devices: Iterable[Any] | None, sizes: tuple[int, ...]) -> Sequence[int]:
    count = math.prod(sizes)
    if devices is None or (isinstance(devices, range) and devices == range(count)):
        return range(count)
    try:
        ids = tuple(map(operator.index, np.array(list(devices), object).ravel()))
    except (TypeError, ValueError):
        raise TypeError(f"device ids are integers, as in range({count}), not {devices!r}") from None
    if len(ids) != count:
        raise ValueError(f"a mesh of shape {sizes} needs {count} device ids, not {len(ids)}")
    if min(ids) < 0:
        raise ValueError(f"device id {min(ids)} is negative; ids count from 0")
    (repeated, times), *_ = Counter(ids).most_common(1)
    if times > 1:
        raise ValueError(f"duplicate device id {repeated}; each may appear only once in a mesh")
    run = range(ids[0], ids[0] + count)
    return run if ids == tuple(run) else ids


@dataclass(frozen=True, init=False)
class Mesh:
    """A grid of ranks, numbered in row-major order.

    `devices` gives each rank's device id, which tells where two meshes share memory.
    """

    _world: ClassVar[Any] = None
    """The MPI processes that run it, which only the public class can have."""

    shape: tuple[int, ...]
    names: tuple[str, ...] | None
    devices: Sequence[int]

    def __init__(
        self,
        shape: int | Iterable[int],
        names: Iterable[str] | None = None,
        devices: Iterable[Any] | None = None,
    ) -> None:
        sizes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else (shape,)))
        if not sizes or min(sizes) < 1:
            raise ValueError(f"a mesh needs one or more axes of size 1 or more, not {sizes}")
        if math.prod(sizes) > MOST_MESH_RANKS or len(sizes) > MOST_MESH_AXES:
            raise ValueError(
                f"a mesh has at most {MOST_MESH_RANKS} ranks and {MOST_MESH_AXES} axes, not {sizes}"
            )
        if isinstance(names, int):
            raise TypeError(f"a mesh takes its shape as one tuple: Mesh({(*sizes, names)})")
        if names is not None:
            names = (names,) if isinstance(names, str) else tuple(names)
            if len(names) != len(sizes) or len(set(names)) != len(names):
                raise ValueError(f"a mesh of shape {sizes} needs one distinct name per axis")
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "names", names)
        object.__setattr__(self, "devices", _device_ids(devices, sizes))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def coordinates(self) -> Iterator[tuple[int, ...]]:
        """The coordinates of every rank, in rank order."""
        return itertools.product(*map(range, self.shape))

    def __repr__(self) -> str:
        names = f", names={self.names}" if self.names else ""
        devices = "" if self.devices == range(self.size) else f", devices={self.devices}"
        return f"Mesh({self.shape}{names}{devices})"


def same_grid(first: Mesh, second: Mesh) -> bool:
    return (first.shape, first.devices) == (second.shape, second.devices)


def joint_mesh(meshes: Iterable[Mesh]) -> Mesh:
    """All their devices in one line."""
    devices = sorted({device for mesh in meshes for device in mesh.devices})
    return Mesh(len(devices), devices=devices)


def coordinates_in(mesh: Mesh, ranks: Mesh) -> list[tuple[int, ...] | None]:
    """For each of `ranks`, the coordinates of its device in `mesh`, if it lies there."""
    found = dict(zip(mesh.devices, mesh.coordinates()))
    if missing := found.keys() - set(ranks.devices):
        raise ValueError(f"device {min(missing)} of {mesh} is not part of {ranks}")
    return [found.get(device) for device in ranks.devices]


def axis_numbers(mesh: Mesh, axes: int | str | Iterable[int | str] | None) -> tuple[int, ...]:
    """Mesh axes given by name or number, in order. None means all of them."""
    count, names = len(mesh.shape), mesh.names or ()
    known = {**{n: n for n in range(count)}, **dict(zip(names, range(count)))}
    given = list(range(count) if axes is None else [axes] if isinstance(axes, int | str) else axes)
    if unknown := [axis for axis in given if axis not in known]:
        raise ValueError(f"{mesh} has no axis {unknown[0]!r}; its axes are {list(known)}")
    return tuple(sorted({known[axis] for axis in given}))


SINGLE = Mesh(1)
"""Where a program without a mesh runs."""

Entry: TypeAlias = int | str | None
"""For one mesh axis: the dimension it splits, the reduction it awaits, or None to replicate."""

_ENTRY = re.compile(r"s\[([0-9]+)\]|p\[(\w+)\]|r")
_BETWEEN_ENTRIES = re.compile(r",|(?<=[]r])\s+(?=r\s*(?:$|[,rsp])|[sp]\s*\[)", re.IGNORECASE)
"""A comma, or just a space."""


class Placement(NamedTuple):
    """How a tensor lies on a mesh, written like `S[0], R`."""

    entries: tuple[Entry, ...]

    @staticmethod
    def replicated(mesh: Mesh) -> Placement:
        return Placement((None,) * len(mesh.shape))

    @staticmethod
    def parse(text: str) -> Placement:
        if not isinstance(text, str):
            raise TypeError(f"a placement is text such as 'S[0], R', not {text!r}")
        entries: list[Entry] = []
        for word in _BETWEEN_ENTRIES.split(text):
            match = _ENTRY.fullmatch("".join(word.split()).lower())
            if match is None or match[2] not in (None, *REDUCTIONS):
                raise ValueError(
                    f"{word.strip()!r} in placement {text!r} is not R, S[dimension] "
                    "or one of P[sum], P[prod], P[max], P[min]"
                )
            entries.append(match[2] if match[1] is None else int(match[1]))
        if len({entry for entry in entries if isinstance(entry, str)}) > 1:
            raise ValueError(f"placement {text!r} mixes reductions; a tensor can await only one")
        return Placement(tuple(entries))

    def __str__(self) -> str:
        return ", ".join(
            "R" if entry is None else f"S[{entry}]" if isinstance(entry, int) else f"P[{entry}]"
            for entry in self.entries
        )

    def check(self, mesh: Mesh, ndim: int) -> Placement:
        if len(self.entries) != len(mesh.shape):
            raise ValueError(
                f"placement '{self}' needs one entry per axis of the mesh {mesh.shape}: "
                f"{len(mesh.shape)}, not {len(self.entries)}, as in '{Placement.replicated(mesh)}'"
            )
        for entry in self.entries:
            if isinstance(entry, int) and entry >= ndim:
                fitting = {0: "R", 1: "R or S[0]"}.get(ndim, f"R, or S[0] to S[{ndim - 1}]")
                raise ValueError(
                    f"placement '{self}' splits dimension {entry} of a {ndim}-dimensional tensor; "
                    f"use {fitting}"
                )
        return self

    def axes_of(self, entry: Entry) -> tuple[int, ...]:
        """The mesh axes that have this entry, major first."""
        return tuple(axis for axis, stated in enumerate(self.entries) if stated == entry)

    def with_entry(self, axes: Iterable[int], entry: Entry) -> Placement:
        changed = set(axes)
        return Placement(tuple(entry if a in changed else e for a, e in enumerate(self.entries)))

    @property
    def reduction(self) -> str | None:
        return next((entry for entry in self.entries if isinstance(entry, str)), None)

    @property
    def partial_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, entry in enumerate(self.entries) if isinstance(entry, str))

    @property
    def split_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, entry in enumerate(self.entries) if isinstance(entry, int))

    @property
    def split_dims(self) -> set[int]:
        return {entry for entry in self.entries if isinstance(entry, int)}

    def reduced(self) -> Placement:
        return self.with_entry(self.partial_axes, None)

    def gathered(self) -> Placement:
        return self.with_entry(self.split_axes, None)

    def effective(self, mesh: Mesh) -> Placement:
        """On an axis of one rank, every entry means the same."""
        return self.with_entry((axis for axis, size in enumerate(mesh.shape) if size == 1), None)


class Box(NamedTuple):
    """A rectangular part of a tensor."""

    starts: Shape
    shape: Shape

    @staticmethod
    def whole(shape: Shape) -> Box:
        return Box((0,) * len(shape), shape)

    def cut(self, dim: int, axes: Iterable[int], mesh: Mesh, rank: Sequence[Extent]) -> Box:
        """The piece that `rank` gets when each of `axes` in turn splits dimension `dim`."""
        starts, shape = list(self.starts), list(self.shape)
        for axis in axes:
            starts[dim] += start(shape[dim], mesh.shape[axis], rank[axis])
            shape[dim] = part(shape[dim], mesh.shape[axis], rank[axis])
        return Box(tuple(starts), tuple(shape))

    def with_range(self, dim: int, first: Extent, count: Extent) -> Box:
        starts, shape = list(self.starts), list(self.shape)
        starts[dim], shape[dim] = first, count
        return Box(tuple(starts), tuple(shape))

    def intersection(self, other: Box) -> Box:
        starts = tuple(map(maximum, self.starts, other.starts))
        ends = (minimum(a + m, b + n) for a, m, b, n in zip(*self, *other))
        return Box(starts, tuple(maximum(end - first, 0) for first, end in zip(starts, ends)))

    def slices(self) -> tuple[slice, ...]:
        return tuple(
            slice(evaluate(first, {}), evaluate(first + size, {}))
            for first, size in zip(self.starts, self.shape)
        )


def rank_coordinates(mesh: Mesh) -> Shape:
    """The coordinates of the running rank, as symbols."""
    return tuple(symbol(axis_name(a)) if size > 1 else 0 for a, size in enumerate(mesh.shape))


def coordinate_values(rank: Sequence[ExtentT]) -> dict[str, ExtentT]:
    return {axis_name(axis): coordinate for axis, coordinate in enumerate(rank)}


@lru_cache(maxsize=256)
def _all_coordinate_values(mesh: Mesh) -> list[dict[str, int]]:
    return list(map(coordinate_values, mesh.coordinates()))


def on_each_rank(extent: Extent, mesh: Mesh, sizes: Mapping[str, int]) -> list[int]:
    return [evaluate(extent, {**sizes, **rank}) for rank in _all_coordinate_values(mesh)]


def shard_box(shape: Shape, placement: Placement, mesh: Mesh, rank: Sequence[Extent]) -> Box:
    box = Box.whole(shape)
    for axis, entry in enumerate(placement.entries):
        if isinstance(entry, int):
            box = box.cut(entry, (axis,), mesh, rank)
    return box


@lru_cache(maxsize=4096)
def local_box(shape: Shape, placement: Placement, mesh: Mesh) -> Box:
    """The running rank's shard."""
    return shard_box(shape, placement, mesh, rank_coordinates(mesh))


def position_in_group(mesh: Mesh, axes: Sequence[int]) -> Extent:
    """Of the running rank, among those that differ from it only along `axes`."""
    rank = rank_coordinates(mesh)
    return flat_index([rank[axis] for axis in axes], [mesh.shape[axis] for axis in axes])


def held_shape(shape: Shape, placement: Placement, mesh: Mesh, ranks: Mesh) -> Shape:
    """The running rank's shard of a tensor on `mesh`, in a function that runs on `ranks`."""
    if same_grid(mesh, ranks):
        return local_box(shape, placement, mesh).shape
    shapes = [
        (0,) * len(shape) if rank is None else shard_box(shape, placement, mesh, rank).shape
        for rank in coordinates_in(mesh, ranks)
    ]
    position = position_in_group(ranks, range(len(ranks.shape)))
    return tuple(pick(position, *extents) for extents in zip(*shapes))


def group_size(mesh: Mesh, axes: Iterable[int]) -> int:
    return math.prod(mesh.shape[axis] for axis in axes)


def group_members(
    mesh: Mesh, axes: Sequence[int], rank: Sequence[ExtentT]
) -> list[tuple[ExtentT | int, ...]]:
    """The ranks that differ from `rank` only along `axes`, in row-major order."""
    choices = [range(size) if a in axes else [rank[a]] for a, size in enumerate(mesh.shape)]
    return list(itertools.product(*choices))


def rank_groups(mesh: Mesh, axes: Sequence[int]) -> list[list[tuple[int, ...]]]:
    """The members of every group along `axes`."""
    firsts = (rank for rank in mesh.coordinates() if not any(rank[axis] for axis in axes))
    return [group_members(mesh, axes, rank) for rank in firsts]


def device_groups(mesh: Mesh, axes: Sequence[int]) -> list[list[int]]:
    devices = dict(zip(mesh.coordinates(), mesh.devices))
    return [[devices[member] for member in group] for group in rank_groups(mesh, axes)]
