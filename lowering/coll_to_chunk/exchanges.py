"""Works out which elements each pair of ranks passes in an exchange, and the kernels to copy them.

A `Piece` is a box of elements, with its offset and strides on the side that sends it and on the
side that receives it. A rank packs its pieces for each peer into one chunk, and unpacks likewise.
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple, cast

from xdsl.ir import SSAValue

from ...dialects.coll.exchange import Coordinates, ExchangeOp, Member
from ...dialects.kernel.builder import KernelBuilder
from ...dialects.kernel.ops import Access, MapOp
from ...dialects.kernel.views import copy_box, loops_for
from ...dialects.support.extents import Extent, Shape, pick, product, row_major_strides, total
from ...dialects.support.layouts import Exchange, Piece, Rank
from ...dialects.support.mesh import Mesh, position_in_group
from ...dialects.support.reshapes import Run
from ...dialects.support.shaped import shape_of
from ...dialects.support.sizes import ranges_at


def pick_row(position: Extent, rows: Sequence[Shape]) -> Shape:
    """Of a table with a row for each member of a group, the row of the member that runs."""
    return tuple(pick(position, *column) for column in zip(*rows))


def _elements(pieces: Sequence[Piece]) -> Extent:
    return total(product(piece.counts) for piece in pieces)


class PieceCopies(NamedTuple):
    """The pieces that each member of the group copies, or one list that holds for all."""

    pieces: list[list[Piece]]
    position: Extent

    def emit(self, build: KernelBuilder, source: SSAValue, target: SSAValue) -> None:
        """Kernel k copies each member's k-th piece. Sorting gives it pieces of like shapes."""
        typical = ranges_at(source.owner).typical

        def innermost_counts(piece: Piece) -> list[int]:
            return list(map(typical, reversed(piece.counts)))

        ordered = [sorted(pieces, key=innermost_counts, reverse=True) for pieces in self.pieces]
        flat = [build.view(buffer, (product(shape_of(buffer)),)) for buffer in (source, target)]
        for k in range(max(map(len, ordered))):
            sample = next(pieces[k] for pieces in ordered if k < len(pieces))
            empty = sample._replace(counts=(0, *sample.counts[1:]))
            counts, *sides = zip(*(pieces[k] if k < len(pieces) else empty for pieces in ordered))
            loops, index = loops_for(pick_row(self.position, counts))
            accesses: list[Access] = []
            for buffer, runs in zip(flat, sides):
                first = pick(self.position, *(run.offset for run in runs))
                strides = pick_row(self.position, [run.strides for run in runs])
                accesses.append(Access(buffer, (first + total(map(product, zip(strides, index))),)))
            build.copy(loops, *accesses)


def _with_a_loop(piece: Piece) -> Piece:
    """A single element gets a loop too, so that a member that lacks it can have zero trips."""
    return piece if piece.counts else Piece((1,), *(Run(run.offset, (1,)) for run in piece[1:]))


def _packed(pieces: Sequence[Piece], side: str) -> list[Piece]:
    """The pieces, lying one after another on the side that is "sent" or "received"."""
    packed, offset = list[Piece](), 0
    for piece in pieces:
        packed.append(piece._replace(**{side: Run(offset, row_major_strides(piece.counts))}))
        offset += product(piece.counts)
    return packed


def _supplies(sender: Member, receiver: Member) -> bool:
    return None not in (sender.source, receiver.target) and sender.replica == receiver.replica


class ExchangeCopies:
    """What each rank copies in an exchange: `packing`, `unpacking`, and `keeping` what it has."""

    def __init__(self, op: ExchangeOp, mesh: Mesh) -> None:
        self._op, self._geometry, self._members = op, op.geometry(), op.members(mesh)
        self._position = position = position_in_group(mesh, op.group_axes())
        passed = [[self._passed(a, b) for b in self._members] for a in self._members]
        kept = [row[number] for number, row in enumerate(passed)]
        for number, row in enumerate(passed):
            row[number] = []
        sent = [tuple(map(_elements, row)) for row in passed]
        self.lengths: list[tuple[Shape, Shape]] = list(zip(sent, zip(*sent)))
        """For each member, the lengths of its chunks for the others, and of those from them."""
        packs, unpacks = ([[*chain(*row)] for row in table] for table in (passed, zip(*passed)))
        if op.open_pairs():
            kept, packs, unpacks = ([pieces] for pieces in self._for_any_member())
        self.keeping = PieceCopies(kept, position)
        self.packing = PieceCopies([_packed(pieces, "received") for pieces in packs], position)
        self.unpacking = PieceCopies([_packed(pieces, "sent") for pieces in unpacks], position)
        self.packed_sizes = [pick(position, *map(_elements, side)) for side in (packs, unpacks)]

    def keep_as_box(self, build: KernelBuilder, source: SSAValue, target: SSAValue) -> MapOp | None:
        """If each rank keeps one dense box, emits a kernel for it in the place of `keeping`."""
        held, wanted, reshapes = self._geometry
        if reshapes or not (held.is_dense and wanted.is_dense) or self._op.open_pairs():
            return None
        if (halo := wanted.halo) is not None:
            # The corners may be filled too, unless a second operand says what they hold.
            has_corners = sum(map(any, zip(halo.below, halo.above))) > 1
            if len(self._op.inputs) == 1 or not has_corners:
                wanted = wanted._replace(halo=halo._replace(corners=True))
        overlaps = Exchange(held, wanted).overlaps
        kept = [
            list(overlaps(m.source or (), m.target or ())) if _supplies(m, m) else []
            for m in self._members
        ]
        if any(len(boxes) != 1 for boxes in kept):
            return None
        counts, *sides = zip(*(box for (box,) in kept))
        starts = ([tuple(span.start for span in spans) for spans in side] for side in sides)
        firsts = (pick_row(self._position, rows) for rows in starts)
        copy_box(build, pick_row(self._position, counts), *map(Access, (source, target), firsts))
        return cast(MapOp, self._op.prev_op)

    def _passed(self, sender: Member, receiver: Member) -> list[Piece]:
        if not _supplies(sender, receiver):
            return []
        return self._pieces(sender.source or (), receiver.target or ())

    def _pieces(self, sender: Rank, receiver: Rank) -> list[Piece]:
        return list(map(_with_a_loop, self._geometry.pieces(sender, receiver)))

    def _for_any_member(self) -> tuple[list[Piece], list[Piece], list[Piece]]:
        """The kept, packed and unpacked pieces, as functions of the running rank's coordinates.

        With symbolic sizes any two ranks may meet, and tables for all pairs would be too much code.
        """
        members, (source, target, _) = self._members, self._geometry

        def coordinates(places: list[Coordinates | None], mesh: Mesh) -> Shape:
            return pick_row(self._position, [place or (0,) * len(mesh.shape) for place in places])

        def only(flags: list[bool], sender: Rank | None, receiver: Rank | None) -> list[Piece]:
            """The pieces between the two, which are empty for a member whose flag is false."""
            if sender is None or receiver is None or not any(flags):
                return []
            present = pick(self._position, *map(int, flags))
            pieces = self._pieces(sender, receiver)
            return [p._replace(counts=(p.counts[0] * present, *p.counts[1:])) for p in pieces]

        held = coordinates([member.source for member in members], source.mesh)
        wanted = coordinates([member.target for member in members], target.mesh)
        packs, unpacks = list[Piece](), list[Piece]()
        for p in members:
            packs += only([m is not p and _supplies(m, p) for m in members], held, p.target)
            unpacks += only([m is not p and _supplies(p, m) for m in members], p.source, wanted)
        return only([_supplies(m, m) for m in members], held, wanted), packs, unpacks
