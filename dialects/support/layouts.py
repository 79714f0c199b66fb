"""Which elements of one sharded tensor another needs: the geometry of an exchange.

Two `Layout`s put their tensors in one index space, and elements at the same point correspond. For
`y = x[3:]`, `x` lies at offset 0 and `y` at offset 3. A rank's shard of `y` then overlaps the
shards of `x` on a few ranks, and each overlap is a box to send.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from .extents import (
    Extent,
    Shape,
    ceildiv,
    flat_index,
    maximum,
    minimum,
    product,
    row_major_strides,
    total,
)
from .mesh import Box, Mesh, Placement, group_members, shard_box
from .reshapes import Run, can_overlap, keeps_shards, reshaped_overlaps

Rank = Sequence[Extent]


class Halo(NamedTuple):
    """How many more elements each shard has before and after its own, in each dimension."""

    below: tuple[int, ...]
    above: tuple[int, ...]
    corners: bool
    """Whether elements are needed that lie in the halos of two dimensions."""


class Layout(NamedTuple):
    """A sharded tensor in an index space, where its element `i` lies at `offsets + steps * i`."""

    shape: Shape
    placement: Placement
    mesh: Mesh
    offsets: Shape
    steps: tuple[int, ...]
    window: Box | None = None
    """The part of the tensor that is exchanged, or None for all of it."""
    halo: Halo | None = None

    @staticmethod
    def of(shape: Shape, placement: Placement, mesh: Mesh) -> Layout:
        offsets, steps = (0,) * len(shape), (1,) * len(shape)
        return Layout(shape, placement.reduced().effective(mesh), mesh, offsets, steps)

    @property
    def is_unmoved(self) -> bool:
        return self.is_dense and not any(self.offsets) and self.window is None and self.halo is None

    @property
    def is_dense(self) -> bool:
        return all(step == 1 for step in self.steps)

    def placed(self, placement: Placement) -> Layout:
        return self._replace(placement=placement.reduced().effective(self.mesh))

    def along(self, dim: int) -> Layout:
        """The one-dimensional layout of this dimension alone."""
        entries = tuple(0 if entry == dim else None for entry in self.placement.entries)
        one, window, halo = slice(dim, dim + 1), self.window, self.halo
        return Layout(
            self.shape[one],
            Placement(entries),
            self.mesh,
            self.offsets[one],
            self.steps[one],
            window and Box(window.starts[one], window.shape[one]),
            halo and Halo(halo.below[one], halo.above[one], True),
        )

    def shard(self, rank: Rank) -> Box:
        return shard_box(self.shape, self.placement, self.mesh, rank)

    def held(self, rank: Rank) -> Box:
        """The shard with its halo."""
        box = self.shard(rank)
        if self.halo is None:
            return box
        below, above, _ = self.halo
        starts = tuple(first - width for first, width in zip(box.starts, below))
        return Box(starts, tuple(map(total, zip(box.shape, below, above))))

    def parts(self, rank: Rank) -> Iterator[Box]:
        """Disjoint boxes that cover `held` within the window, less unneeded corners."""
        box, held = self.shard(rank), self.held(rank)
        if self.halo is None or self.halo.corners:
            shape = (
                n if n == bare else n * minimum(bare, 1) for n, bare in zip(held.shape, box.shape)
            )
            yield self._clipped(Box(held.starts, tuple(shape)))
            return
        yield self._clipped(box)
        for dim, (first, count) in enumerate(zip(*box)):
            below, above = self.halo.below[dim], self.halo.above[dim]
            for start, width in ((first - below, below), (first + count, above)):
                if width:
                    yield self._clipped(box.with_range(dim, start, width * minimum(count, 1)))

    def _clipped(self, box: Box) -> Box:
        return box if self.window is None else box.intersection(self.window)


class Span(NamedTuple):
    """Elements `start, start + step, ...` of one dimension of a rank's own array."""

    start: Extent
    step: int


class Overlap(NamedTuple):
    counts: Shape
    sent: tuple[Span, ...]
    received: tuple[Span, ...]


class Piece(NamedTuple):
    """A nest of loops that copies from one flat array to another."""

    counts: Shape
    sent: Run
    received: Run


def _meeting(
    origin: Extent, step: int, count: Extent, low: Extent, length: Extent
) -> tuple[Extent, Extent]:
    """The first `i` below `count` with `origin + step * i` in a range, and how many there are."""
    ends = (low - origin, low + length - origin)
    if step < 0:
        ends = (1 - ends[1], 1 - ends[0])
    first, last = (minimum(ceildiv(maximum(end, 0), abs(step)), count) for end in ends)
    return first, maximum(last - first, 0)


class Exchange(NamedTuple):
    """The target gets the source's elements. In each dimension, one of them has a step of 1."""

    source: Layout
    target: Layout
    reshapes: bool = False
    """Whether elements correspond by their row-major order, and not by their indices."""

    @property
    def axes(self) -> tuple[int, ...]:
        """On one mesh, the axes that either side is split along."""
        return tuple(sorted({*self.source.placement.split_axes, *self.target.placement.split_axes}))

    @property
    def is_possible(self) -> bool:
        (old, held, *_), (new, wanted, *_) = self.source, self.target
        return not self.reshapes or can_overlap(old, held, new, wanted)

    def placed(self, held: Placement, wanted: Placement) -> Exchange:
        return Exchange(self.source.placed(held), self.target.placed(wanted), self.reshapes)

    def overlaps(self, sender: Rank, receiver: Rank) -> Iterator[Overlap]:
        sides = (self.source, self.target)
        origins = (self.source.held(sender).starts, self.target.held(receiver).starts)
        for boxes in itertools.product(self.source.parts(sender), self.target.parts(receiver)):
            counts, spans = list[Extent](), (list[Span](), list[Span]())
            for dim in range(len(self.source.shape)):
                sparse = int(self.source.steps[dim] == 1)
                dense, step = 1 - sparse, sides[sparse].steps[dim]
                origin = sides[sparse].offsets[dim] + step * boxes[sparse].starts[dim]
                low = sides[dense].offsets[dim] + boxes[dense].starts[dim]
                lengths = (boxes[sparse].shape[dim], boxes[dense].shape[dim])
                first, count = _meeting(origin, step, lengths[0], low, lengths[1])
                counts.append(count)
                start = boxes[sparse].starts[dim] + first
                spans[sparse].append(Span(start - origins[sparse][dim], 1))
                start = origin + step * first - sides[dense].offsets[dim]
                spans[dense].append(Span(start - origins[dense][dim], step))
            if 0 not in counts:
                yield Overlap(tuple(counts), tuple(spans[0]), tuple(spans[1]))

    def pieces(self, sender: Rank, receiver: Rank) -> list[Piece]:
        """What the sender's shard holds of the receiver's."""
        boxes = (self.source.held(sender), self.target.held(receiver))
        if self.reshapes:
            sides = [
                (side.shape, side.placement, box)
                for side, box in zip((self.source, self.target), boxes)
            ]
            return [Piece(*found) for found in reshaped_overlaps(*sides)]
        return [
            Piece(counts, *(_run(side, box.shape) for side, box in zip(spans, boxes)))
            for counts, *spans in self.overlaps(sender, receiver)
        ]

    def lacking(self, receiver: Rank, holder: Rank | None) -> Extent:
        """How many elements a rank needs from others. On the source's mesh, it is `holder`."""
        if self.reshapes:
            needed = product(self.target.shard(receiver).shape)
        else:
            whole = self.source._replace(placement=Placement.replicated(self.source.mesh))
            needed = _size(Exchange(whole, self.target).overlaps((), receiver))
        if holder is None:
            return needed
        return needed - _size((self.pieces if self.reshapes else self.overlaps)(holder, receiver))


def _size(parts: Iterator[Overlap] | list[Piece]) -> Extent:
    return total(product(part.counts) for part in parts)


def _run(spans: Sequence[Span], shape: Shape) -> Run:
    strides = (span.step * stride for span, stride in zip(spans, row_major_strides(shape)))
    return Run(flat_index([span.start for span in spans], shape), tuple(strides))


@lru_cache(maxsize=4096)
def is_local(exchange: Exchange) -> bool:
    """Whether, on one mesh, each rank can provably do its part alone, by one slice or reshape."""
    source, target, reshapes = exchange
    if reshapes:
        return keeps_shards(
            source.shape, source.placement, target.shape, target.placement, source.mesh
        )
    dims = source.placement.split_dims
    return all(_holds_enough(Exchange(source.along(dim), target.along(dim))) for dim in dims)


def _holds_enough(line: Exchange) -> bool:
    source, target, _ = line
    axes = source.placement.split_axes
    if (
        target.placement.split_axes[: len(axes)] == axes
        and (target.halo is None or not any(target.halo.below + target.halo.above))
        and len({(side.shape, side.offsets, side.steps) for side in (source, target)}) == 1
    ):
        return True
    ranks = group_members(source.mesh, line.axes, (0,) * len(source.mesh.shape))
    return all(line.lacking(rank, rank) == 0 for rank in ranks)
