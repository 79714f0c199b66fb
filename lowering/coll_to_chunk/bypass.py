"""Lets the kernels after an exchange read what a rank kept from where it already lay.

Each reader is cut into its inside, which needs only kept elements, and thin slabs around that. The
copy of the shard shrinks to what the slabs read.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xdsl.builder import Builder
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.kernel import ops as kernel
from ...dialects.kernel.builder import KernelBuilder
from ...dialects.kernel.ops import Access, MapOp, root_of
from ...dialects.kernel.views import copy_box
from ...dialects.support.extents import Extent, Shape, flat_index, linear_form, pick, substitute
from ...dialects.support.mesh import Box, Mesh, coordinate_values, group_members, position_in_group
from ...dialects.support.shaped import dtype_of, shape_of
from ..kernel.order import Order, has_checks
from ..kernel.parts import narrow, set_accesses
from .halos import whole_copies

LEAST_BYTES = 2**18
"""A smaller copy costs less than the slabs' code."""
MOST_READERS = 4
THINNEST = 8
"""The slabs take at most one in this many iterations of a loop."""

Table = NDArray[np.int64]
"""It has a row for each rank."""
Margins = dict[int, tuple[int, int]]
"""For some batch loops, how many of the first and of the last iterations are not inside."""


class _CopyNeeded(Exception):
    pass


class Ranks:
    """The members of one group, for which extents are worked out one by one."""

    def __init__(self, mesh: Mesh, axes: Sequence[int]) -> None:
        members = group_members(mesh, axes, (0,) * len(mesh.shape))
        self._values = [
            {name: n for axis, (name, n) in enumerate(own.items()) if axis in axes}
            for own in map(coordinate_values, members)
        ]
        self._position, self._known = position_in_group(mesh, axes), dict[Extent, list[Extent]]()

    def table(self, extents: Shape) -> Table:
        for extent in extents:
            if extent not in self._known:
                self._known[extent] = [substitute(extent, own) for own in self._values]
        columns = [self._known[extent] for extent in extents]
        if not all(isinstance(n, int) for column in columns for n in column):
            raise _CopyNeeded
        return np.array(columns, np.int64).reshape(len(extents), len(self._values)).T

    def picked(self, table: Table) -> Shape:
        return tuple(pick(self._position, *column) for column in table.T.tolist())


class _Reach(NamedTuple):
    """The box of a buffer that an access stays within."""

    low: Table
    end: Table

    def holds(self, other: "_Reach") -> bool:
        return bool((self.low <= other.low).all() and (other.end <= self.end).all())

    def meets(self, other: "_Reach") -> bool:
        """On some rank."""
        overlaps = np.maximum(self.low, other.low) < np.minimum(self.end, other.end)
        return bool(overlaps.all(axis=1).any())


class _Plan(NamedTuple):
    stand_in: SSAValue
    readers: dict[MapOp, Margins]


def _users(buffer: SSAValue) -> Iterator[Operation]:
    """Through all its views."""
    for use in buffer.uses:
        if isinstance(use.operation, kernel.ViewOp):
            yield from _users(use.operation.result)
        else:
            yield use.operation


class _Bypass:
    def __init__(self, copy: MapOp, ranks: Ranks, order: Order) -> None:
        self.copy, self.ranks, self.order = copy, ranks, order
        self.source, self.target = copy.operands
        self.shift = tuple(a - b for a, b in zip(copy.ins[0].position, copy.outs[0].position))
        self.kept = self._reach(copy, copy.outs[0].at)

    def _reach(self, op: MapOp, at: kernel.Index) -> _Reach:
        """Of an index into the target. It is empty on a rank that has no iterations."""
        counts, lows, ends = self.ranks.table(op.loops), list[Table](), list[Table]()
        for entry, extent in zip(at, shape_of(self.target)):
            offset, strides = linear_form(entry or 0, len(op.loops))
            first, last = self.ranks.table((offset, extent - 1 if entry is None else offset)).T
            moves = self.ranks.table(strides) * (counts - 1)
            lows.append(first + np.minimum(moves, 0).sum(axis=1))
            ends.append(last + np.maximum(moves, 0).sum(axis=1) + 1)
        low, end = np.stack(lows, axis=1), np.stack(ends, axis=1)
        return _Reach(low, np.where((counts > 0).all(axis=1, keepdims=True), end, low))

    def _spoils(self, op: MapOp, out: Access) -> bool:
        """Whether the write may reach a kept element."""
        if out.buffer is self.target:
            return self._reach(op, out.at).meets(self.kept)
        written, kept = (
            self._reach(own, (flat_index(access.position, shape_of(access.buffer)),))
            for own, access in ((op, out), (self.copy, self.copy.outs[0]))
        )
        return dtype_of(out.buffer) != dtype_of(self.target) or written.meets(kept)

    def _readers(self) -> list[MapOp]:
        positions, readers = self.order.positions, list[MapOp]()
        now = positions[self.copy]
        for op in sorted(dict.fromkeys(_users(self.target)), key=positions.__getitem__):
            if positions[op] < now or op is self.copy:
                continue
            if not isinstance(op, MapOp):
                raise _CopyNeeded
            reads, writes = (
                [access for access in side if root_of(access.buffer) is self.target]
                for side in (op.ins, op.outs)
            )
            if any(self._spoils(op, out) for out in writes):
                raise _CopyNeeded
            if reads and (writes or has_checks(op) or any(x is not self.target for x, _ in reads)):
                raise _CopyNeeded
            readers += [op] if reads else []
        if not 0 < len(readers) <= MOST_READERS:
            raise _CopyNeeded
        return readers

    def _stand_in(self, readers: Sequence[MapOp]) -> SSAValue:
        """The source, or a copy of it, that holds the kept elements until all are read."""
        positions, is_written = self.order.positions, self.order.is_written
        now, first, end = positions[self.copy], positions[readers[0]], positions[readers[-1]] + 1
        if not is_written(source := root_of(self.source), now, end):
            return self.source
        for op, twin in whole_copies(self.source):
            then = positions[op]
            is_equal = then < first and not is_written(source, min(then, now), max(then, now))
            if (
                is_equal
                and root_of(twin) is not source
                and not is_written(root_of(twin), then, end)
            ):
                return twin
        raise _CopyNeeded

    def _margins(self, reader: MapOp) -> Margins:
        margins, counts = Margins(), self.ranks.table(reader.loops).min(axis=0)
        for at in (access.at for access in reader.ins if access.buffer is self.target):
            reach = self._reach(reader, at)
            before = (self.kept.low - reach.low).max(axis=0, initial=0).tolist()
            after = (reach.end - self.kept.end).max(axis=0, initial=0).tolist()
            for dim, (entry, *widths) in enumerate(zip(at, before, after)):
                if entry is None and shape_of(self.source)[dim] != shape_of(self.target)[dim]:
                    raise _CopyNeeded
                if not any(widths):
                    continue
                strides = linear_form(entry or 0, len(reader.loops))[1]
                moving = [loop for loop, stride in enumerate(strides) if stride != 0]
                if len(moving) != 1 or strides[moving[0]] != 1:
                    raise _CopyNeeded
                first, last = map(max, margins.get(moving[0], (0, 0)), widths)
                margins[moving[0]] = first, last
        if any(
            loop >= len(reader.batch.data) or THINNEST * sum(widths) > counts[loop]
            for loop, widths in margins.items()
        ):
            raise _CopyNeeded
        return margins

    def plan(self) -> _Plan:
        """Raises `_CopyNeeded`, and changes nothing."""
        sizes = (self.kept.end - self.kept.low).prod(axis=1) * dtype_of(self.target).itemsize
        if sizes.min() < LEAST_BYTES or not isinstance(self.target.owner, kernel.AllocOp):
            raise _CopyNeeded
        readers = self._readers()
        return _Plan(self._stand_in(readers), {op: self._margins(op) for op in readers})

    def _note_added(self, since: Operation | None, op: Operation) -> None:
        """What was inserted just before the op runs when that did."""
        added = op.prev_op
        while added is not since and added is not None:
            self.order.positions[added], added = self.order.positions[op], added.prev_op

    def _redirect(self, part: MapOp, stand_in: SSAValue) -> None:
        """An access that may leave the kept elements stays, and gets those that it needs."""
        accesses, staying = part.accesses, list[_Reach]()
        for number, (buffer, at) in enumerate(accesses):
            if buffer is self.target and self.kept.holds(self._reach(part, at)):
                moved = (None if e is None else e + by for e, by in zip(at, self.shift))
                accesses[number] = Access(stand_in, tuple(moved))
            elif buffer is self.target:
                staying.append(self._reach(part, at))
        set_accesses(part, accesses)
        if not any(reach.meets(self.kept) for reach in staying):
            return
        low = np.maximum(np.min([reach.low for reach in staying], axis=0), self.kept.low)
        end = np.minimum(np.max([reach.end for reach in staying], axis=0), self.kept.end)
        starts, counts = map(self.ranks.picked, (low, np.maximum(end - low, 0)))
        build = KernelBuilder(Builder(InsertPoint.before(self.copy)), self.copy.location)
        sent = tuple(start + by for start, by in zip(starts, self.shift))
        copy_box(build, counts, Access(self.source, sent), Access(self.target, starts))

    def _cut(self, reader: MapOp, margins: Margins) -> list[MapOp]:
        """The reader itself keeps the inside."""
        build = KernelBuilder(Builder(InsertPoint.before(reader)), reader.location)
        inside, slabs, since = Box.whole(reader.loops), list[MapOp](), reader.prev_op
        for loop, (first, last) in sorted(margins.items()):
            count = reader.loops[loop]
            for start, width in ((0, first), (count - last, last)):
                if width:
                    slabs.append(build.insert(reader.clone()))
                    narrow(slabs[-1], *inside.with_range(loop, start, width))
            inside = inside.with_range(loop, first, count - first - last)
        narrow(reader, *inside)
        self._note_added(since, reader)
        return [*slabs, reader]

    def apply(self, plan: _Plan) -> None:
        since = self.copy.prev_op
        for reader, margins in plan.readers.items():
            for part in self._cut(reader, margins):
                self._redirect(part, plan.stand_in)
        self._note_added(since, self.copy)
        Rewriter.erase_op(self.copy)


def bypass(copy: MapOp, ranks: Ranks, order: Order) -> None:
    """`copy` moves a box from one buffer to another. It stays unless all its readers can be cut."""
    try:
        rewrite = _Bypass(copy, ranks, order)
        plan = rewrite.plan()
    except _CopyNeeded:
        return
    rewrite.apply(plan)
