"""Expands an exchange: which elements each pair of ranks passes, and the kernels that copy them."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...dialects.coll.exchange import Coordinates, ExchangeOp, Member
from ...dialects.kernel.builder import KernelBuilder
from ...dialects.kernel.ops import Access
from ...dialects.kernel.views import copy_box, loops_for
from ...dialects.support.extents import (
    Extent,
    Shape,
    estimate,
    pick,
    product,
    row_major_strides,
    total,
)
from ...dialects.support.layouts import Exchange, Piece, Rank
from ...dialects.support.mesh import Mesh, position_in_group
from ...dialects.support.reshapes import Run
from ...dialects.support.shaped import shape_of


class Copies(NamedTuple):
    """For each member of the group its pieces, or one list for all."""

    pieces: list[list[Piece]]
    position: Extent

    def emit(self, build: KernelBuilder, source: SSAValue, target: SSAValue) -> None:
        """All members run the same kernels, each with its own numbers from a table."""
        ordered = [sorted(own, key=_shape_of_work, reverse=True) for own in self.pieces]
        flat = [build.view(buffer, (product(shape_of(buffer)),)) for buffer in (source, target)]
        for turn in range(max(map(len, ordered))):
            idle = _emptied(next(own[turn] for own in ordered if turn < len(own)))
            counts, *runs = zip(*(own[turn] if turn < len(own) else idle for own in ordered))
            loops, index = loops_for(_picked(self.position, counts))
            accesses = []
            for buffer, side in zip(flat, runs):
                strides = _picked(self.position, [run.strides for run in side])
                offset = pick(self.position, *(run.offset for run in side))
                accesses.append(
                    Access(buffer, (offset + total(map(product, zip(strides, index))),))
                )
            build.copy(loops, *accesses)

    @property
    def size(self) -> Extent:
        sizes = (total(product(piece.counts) for piece in own) for own in self.pieces)
        return pick(self.position, *sizes)


def _picked(position: Extent, rows: Sequence[Shape]) -> Shape:
    return tuple(pick(position, *column) for column in zip(*rows))


def _shape_of_work(piece: Piece) -> list[int]:
    return [estimate(count) for count in reversed(piece.counts)]


def _emptied(piece: Piece) -> Piece:
    return piece._replace(counts=(0, *piece.counts[1:]))


def _with_a_loop(piece: Piece) -> Piece:
    """So that even one element can be absent."""
    return piece if piece.counts else Piece((1,), *(Run(run.offset, (1,)) for run in piece[1:]))


def _densely(pieces: Sequence[Piece]) -> list[Run]:
    runs, offset = list[Run](), 0
    for piece in pieces:
        runs.append(Run(offset, row_major_strides(piece.counts)))
        offset += product(piece.counts)
    return runs


def _is_sent(sender: Member, receiver: Member) -> bool:
    return None not in (sender.source, receiver.target) and sender.replica == receiver.replica


class Expansion:
    """What a rank has already goes straight to its place. The rest is packed for each peer."""

    def __init__(self, op: ExchangeOp, mesh: Mesh) -> None:
        self._op, self._geometry, self._members = op, op.geometry(), op.members(mesh)
        self._position, members = position_in_group(mesh, op.group_axes()), self._members
        passed = [
            [
                self._pieces(a.source or (), b.target or ()) if _is_sent(a, b) else []
                for b in members
            ]
            for a in members
        ]
        kept = [row[number] for number, row in enumerate(passed)]
        for number, row in enumerate(passed):
            row[number] = []
        sizes = [[total(product(piece.counts) for piece in own) for own in row] for row in passed]
        self.sent, self.received = tuple(map(tuple, sizes)), tuple(zip(*sizes))
        """For each member, the length of its chunk for, or from, each other."""
        packs, unpacks = ([[*chain(*own)] for own in table] for table in (passed, zip(*passed)))
        if op.open_pairs():
            kept, packs, unpacks = ([own] for own in self._for_any_member())
        self.keeping = Copies(kept, self._position)
        self.packing = Copies(
            [[p._replace(received=run) for p, run in zip(own, _densely(own))] for own in packs],
            self._position,
        )
        self.unpacking = Copies(
            [[p._replace(sent=run) for p, run in zip(own, _densely(own))] for own in unpacks],
            self._position,
        )

    def keep_as_a_box(self, build: KernelBuilder, source: SSAValue, target: SSAValue) -> bool:
        """In the place of `keeping`, if each rank keeps one dense box. Gives whether it does."""
        held, wanted, reshapes = self._geometry
        if reshapes or not (held.is_dense and wanted.is_dense) or self._op.open_pairs():
            return False
        if wanted.halo is not None and len(self._op.inputs) == 1:
            # Nothing is promised of the corners, so they may be filled too.
            wanted = wanted._replace(halo=wanted.halo._replace(corners=True))
        boxes = [
            list(Exchange(held, wanted).overlaps(own.source or (), own.target or ()))
            if _is_sent(own, own)
            else []
            for own in self._members
        ]
        if any(len(own) != 1 for own in boxes):
            return False
        counts, *sides = zip(*(own[0] for own in boxes))
        starts = ([tuple(span.start for span in spans) for spans in side] for side in sides)
        firsts = (_picked(self._position, own) for own in starts)
        copy_box(build, _picked(self._position, counts), *map(Access, (source, target), firsts))
        return True

    def _pieces(self, sender: Rank, receiver: Rank) -> list[Piece]:
        return list(map(_with_a_loop, self._geometry.pieces(sender, receiver)))

    def _for_any_member(self) -> tuple[list[Piece], list[Piece], list[Piece]]:
        """With symbols any two ranks may meet, and a table for all pairs would be too much code."""
        members, (source, target, _) = self._members, self._geometry

        def own(places: list[Coordinates | None], mesh: Mesh) -> Shape:
            rows = [place or (0,) * len(mesh.shape) for place in places]
            return _picked(self._position, rows)

        def only(flags: list[bool], sender: Rank | None, receiver: Rank | None) -> list[Piece]:
            if sender is None or receiver is None or not any(flags):
                return []
            present = pick(self._position, *map(int, flags))
            pieces = self._pieces(sender, receiver)
            return [p._replace(counts=(p.counts[0] * present, *p.counts[1:])) for p in pieces]

        held = own([member.source for member in members], source.mesh)
        wanted = own([member.target for member in members], target.mesh)
        packs, unpacks = list[Piece](), list[Piece]()
        for peer in members:
            packs += only([m is not peer and _is_sent(m, peer) for m in members], held, peer.target)
            unpacks += only(
                [m is not peer and _is_sent(peer, m) for m in members], peer.source, wanted
            )
        return only([_is_sent(m, m) for m in members], held, wanted), packs, unpacks
