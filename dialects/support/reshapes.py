"""Which elements a shard of a tensor shares with a shard of the same tensor in another shape.

Within a group of dimensions that hold the same elements, each split dimension starts a segment,
and a shard is one range of each segment. In a shape that is cut wherever either side starts a
segment, such a range is a few boxes, and boxes can be intersected.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .extents import (
    Extent,
    Shape,
    ceildiv,
    content,
    maximum,
    minimum,
    product,
    row_major_strides,
    total,
)
from .factors import reshape_groups
from .mesh import Box, Mesh, Placement, group_size


class Run(NamedTuple):
    """Where a nest of loops finds its elements in a flat array."""

    offset: Extent
    strides: Shape


Side = tuple[Shape, Placement, Box]
Overlap = tuple[Shape, Run, Run]
Ranges = tuple[tuple[Extent, Extent], ...]


def _segments(dims: Sequence[int], placement: Placement) -> list[list[int]]:
    segments: list[list[int]] = []
    for dim in dims:
        if not segments or dim in placement.entries:
            segments.append([])
        segments[-1].append(dim)
    return segments


def _units(shape: Shape, placement: Placement, dims: Sequence[int]) -> list[Extent]:
    """For each segment, how many elements of the group lie between two of its own."""
    segments = _segments(dims, placement)
    return [product(shape[dim] for dim in dims if dim > segment[-1]) for segment in segments]


def _cuts(units: Sequence[Extent]) -> list[int] | None:
    """The strides of the shape that has all these cuts, if there is one."""
    cuts = sorted({1, *(unit for unit in units if isinstance(unit, int))}, reverse=True)
    if not set(units) <= set(cuts) or any(a % b for a, b in itertools.pairwise(cuts)):
        return None
    return cuts


def can_overlap(old: Shape, held: Placement, new: Shape, wanted: Placement) -> bool:
    """Whether `reshaped_overlaps` can serve these placements. It can if no minor one is split."""
    return 0 in old or all(
        _cuts([*_units(old, held, first), *_units(new, wanted, second)]) is not None
        for first, second in reshape_groups(old, new)
    )


def keeps_shards(old: Shape, held: Placement, new: Shape, wanted: Placement, mesh: Mesh) -> bool:
    """Whether each rank's new shard is just its old one, reshaped."""
    unexplained = {*held.split_axes, *wanted.split_axes}
    for first, second in reshape_groups(old, new) if 0 not in old else ():
        if first and second and (axes := held.axes_of(first[0])) == wanted.axes_of(second[0]):
            leading = math.gcd(content(old[first[0]]), content(new[second[0]]))
            if len(first) == len(second) == 1 or leading % group_size(mesh, axes) == 0:
                unexplained -= set(axes)
    return not unexplained


def _boxes(low: Extent, high: Extent, radices: Sequence[int]) -> Iterator[Ranges]:
    """A range of row-major positions as boxes. The first dimension has no radix."""
    if isinstance(high - low, int) and maximum(high - low, 0) == 0:
        return
    if not radices:
        yield ((low, high),)
        return
    row = product(radices)
    first, last = ceildiv(low, row), ceildiv(high + 1, row) - 1
    before = (first - 1) * row
    for rest in _boxes(low - before, minimum(high - before, row), radices[1:]):
        yield ((first - 1, first), *rest)
    yield ((first, last), *((0, radix) for radix in radices))
    for rest in _boxes(0, high - maximum(first, last) * row, radices[1:]):
        yield ((last, last + 1), *rest)


def _within_group(side: Side, dims: Sequence[int], cuts: list[int]) -> tuple[list[Ranges], Run]:
    """A shard as boxes of the finely cut shape, and where that shape's elements lie in it."""
    shape, placement, box = side
    local = row_major_strides(box.shape)
    choices, strides, offset, covered = list[list[Ranges]](), list[Extent](), 0, 0
    for segment, unit in zip(_segments(dims, placement), _units(shape, placement, dims)):
        assert isinstance(unit, int)
        steps = [cut // unit for cut in cuts[covered:] if cut >= unit]
        covered += len(steps)
        inner = product(shape[dim] for dim in segment[1:])
        low, count = box.starts[segment[0]] * inner, box.shape[segment[0]] * inner
        choices.append(
            list(_boxes(low, low + count, [a // b for a, b in itertools.pairwise(steps)]))
        )
        strides += [step * local[segment[-1]] for step in steps]
        offset -= low * local[segment[-1]]
    if not dims:
        return [((0, 1),) * len(cuts)], Run(0, (1,) * len(cuts))
    return [sum(boxes, ()) for boxes in itertools.product(*choices)], Run(offset, tuple(strides))


def _group_overlaps(sides: tuple[Side, Side], groups: Sequence[list[int]]) -> Iterator[Overlap]:
    cuts = _cuts([unit for side, dims in zip(sides, groups) for unit in _units(*side[:2], dims)])
    assert cuts is not None
    found, runs = zip(*(_within_group(side, dims, cuts) for side, dims in zip(sides, groups)))
    for held, wanted in itertools.product(*found):
        lows = [maximum(a[0], b[0]) for a, b in zip(held, wanted)]
        highs = [minimum(a[1], b[1]) for a, b in zip(held, wanted)]
        counts = tuple(maximum(high - low, 0) for low, high in zip(lows, highs))
        if 0 not in counts:
            sent, received = (
                Run(offset + total(low * n for low, n in zip(lows, strides)), strides)
                for offset, strides in runs
            )
            yield counts, sent, received


def reshaped_overlaps(source: Side, target: Side) -> Iterator[Overlap]:
    sides = (source, target)
    # A dimension of 1 is in no group, but if it is split, only some ranks have anything.
    present = product(n for shape, _, box in sides for n, e in zip(box.shape, shape) if e == 1)
    if present == 0 or 0 in source[0]:
        return
    groups = sorted(reshape_groups(source[0], target[0]))
    for parts in itertools.product(*(_group_overlaps(sides, dims) for dims in groups)):
        sent, received = (
            Run(
                total(run.offset for run in runs),
                (1, *(stride for run in runs for stride in run.strides)),
            )
            for runs in ([part[1] for part in parts], [part[2] for part in parts])
        )
        yield (present, *(count for part in parts for count in part[0])), sent, received
