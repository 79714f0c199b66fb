"""Meshes, placements, and the part of a tensor that each rank holds."""

from __future__ import annotations

import itertools
import math
import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

from .dtypes import REDUCTIONS
from .extents import Extent, Shape, axis_name, evaluate, part, start, symbol

ExtentT = TypeVar("ExtentT", bound=Extent)


@dataclass(frozen=True, init=False)
class Mesh:
    """A grid of ranks, numbered in row-major order. Ranks are threads of this process."""

    shape: tuple[int, ...]
    names: tuple[str, ...] | None

    def __init__(self, shape: int | Iterable[int], names: Iterable[str] | None = None) -> None:
        sizes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else (shape,)))
        if not sizes or min(sizes) < 1:
            raise ValueError(f"a mesh needs one or more axes of size 1 or more, not {sizes}")
        if names is not None:
            names = (names,) if isinstance(names, str) else tuple(names)
            if len(names) != len(sizes) or len(set(names)) != len(names):
                raise ValueError(f"a mesh of shape {sizes} needs one distinct name per axis")
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "names", names)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def coordinates(self) -> Iterator[tuple[int, ...]]:
        """The coordinates of every rank, in rank order."""
        return itertools.product(*map(range, self.shape))

    def __repr__(self) -> str:
        return f"Mesh({self.shape}" + (f", names={self.names})" if self.names else ")")


SINGLE = Mesh(1)
"""Where a program without a mesh runs."""

Entry: TypeAlias = int | str | None
"""For one mesh axis: the dimension it splits, the reduction it awaits, or None to replicate."""

_ENTRY = re.compile(r"s\[([0-9]+)\]|p\[(\w+)\]|r")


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
        for word in text.split(","):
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
                f"{len(mesh.shape)}, not {len(self.entries)}"
            )
        for entry in self.entries:
            if isinstance(entry, int) and entry >= ndim:
                raise ValueError(
                    f"placement '{self}' splits dimension {entry} of a {ndim}-dimensional tensor"
                )
        return self

    def axes_of(self, entry: Entry) -> tuple[int, ...]:
        """The mesh axes that have this entry, major first."""
        return tuple(axis for axis, own in enumerate(self.entries) if own == entry)

    def with_entry(self, axes: Iterable[int], entry: Entry) -> Placement:
        changed = set(axes)
        return Placement(tuple(entry if a in changed else e for a, e in enumerate(self.entries)))

    @property
    def reduction(self) -> str | None:
        return next((entry for entry in self.entries if isinstance(entry, str)), None)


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

    def slices(self) -> tuple[slice, ...]:
        return tuple(
            slice(evaluate(first, {}), evaluate(first + size, {}))
            for first, size in zip(self.starts, self.shape)
        )


def own_coordinates(mesh: Mesh) -> Shape:
    """The coordinates of the running rank, as symbols."""
    return tuple(symbol(axis_name(a)) if size > 1 else 0 for a, size in enumerate(mesh.shape))


def coordinate_values(rank: Sequence[ExtentT]) -> dict[str, ExtentT]:
    return {axis_name(axis): coordinate for axis, coordinate in enumerate(rank)}


def shard_box(shape: Shape, placement: Placement, mesh: Mesh, rank: Sequence[Extent]) -> Box:
    box = Box.whole(shape)
    for axis, entry in enumerate(placement.entries):
        if isinstance(entry, int):
            box = box.cut(entry, (axis,), mesh, rank)
    return box


def group_members(mesh: Mesh, axes: Sequence[int], rank: Sequence[Extent]) -> list[Shape]:
    """The ranks that differ from `rank` only along `axes`, in row-major order."""
    choices = [range(size) if a in axes else [rank[a]] for a, size in enumerate(mesh.shape)]
    return list(itertools.product(*choices))
