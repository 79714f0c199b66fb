"""Lets the kernels after an exchange read what a rank kept from where it already lies.

An exchange copies the box that a rank keeps from its operand, the source, to its result, the
target. For a stencil that is the whole shard. So each reader of the target is cut into an interior,
which needs only kept elements and reads the source instead, and thin edges, which also need what
arrived. The copy then shrinks to the few rows that the edges read.

In a loop the reader often updates the source, as in `u[1:-1] = u[2:] + u[:-2]`. It then writes a
second buffer that is copied back, and `kernel-assign-buffers` turns that copy into a swap.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from ...dialects.kernel.builder import KernelBuilder
from ...dialects.kernel.ops import Access, Index, MapOp, root_of
from ...dialects.kernel.views import View, copy_box, copy_into
from ...dialects.support.extents import (
    Extent,
    Shape,
    flat_index,
    linear_form,
    loop_indices,
    substitute,
)
from ...dialects.support.mesh import Mesh, coordinate_values, group_members, position_in_group
from ...dialects.support.shaped import dtype_of, shape_of, shaped
from ..kernel.copies import is_in_loop
from ..kernel.order import has_checks
from ..kernel.parts import peel_edges, set_accesses, shell
from ..rewriting import builder_after, builder_before
from .exchanges import pick_row
from .uses import Timeline, users

LEAST_BYTES = 2**18
"""A smaller copy is cheaper than compiling the edges' kernels, unless a loop repeats it."""
MOST_READERS = 4
"""Each is cloned for every edge, so more would bloat the code."""
ITERATIONS_PER_EDGE = 8
"""With fewer iterations of a loop for each one in an edge, much would be copied anyway."""

Table = NDArray[np.int64]
"""The values of some extents, with a row for each rank of the group."""
Margins = dict[int, tuple[int, int]]
"""For some batch loops, how many of the first and of the last iterations are edges."""


class KeptCopy(NamedTuple):
    """The kernel that copies the kept box, and the group of its exchange."""

    copy: MapOp
    mesh: Mesh
    axes: tuple[int, ...]


class _CopyNeeded(Exception):
    """Raised only before any op is changed."""


class _Bounds(NamedTuple):
    """On each rank, the box of a buffer that an access stays within."""

    low: Table
    end: Table

    def contains(self, other: "_Bounds") -> bool:
        return bool((self.low <= other.low).all() and (other.end <= self.end).all())

    def overlaps(self, other: "_Bounds") -> bool:
        meets = np.maximum(self.low, other.low) < np.minimum(self.end, other.end)
        return bool(meets.all(axis=1).any())


class _Bypass:
    def __init__(self, kept: KeptCopy, timeline: Timeline) -> None:
        (copy, mesh, axes), self.timeline = kept, timeline
        self.copy, self.position = copy, position_in_group(mesh, axes)
        self._coordinates = [
            {name: n for axis, (name, n) in enumerate(values.items()) if axis in axes}
            for values in map(coordinate_values, group_members(mesh, axes, (0,) * len(mesh.shape)))
        ]
        self._columns: dict[Extent, list[Extent]] = {}
        self.source, self.target = copy.operands
        self.shift = tuple(a - b for a, b in zip(copy.ins[0].position, copy.outs[0].position))
        self.kept = self._bounds(copy, copy.outs[0].at)

    def _table(self, extents: Shape) -> Table:
        for extent in extents:
            if extent not in self._columns:
                self._columns[extent] = [substitute(extent, rank) for rank in self._coordinates]
        columns = [self._columns[extent] for extent in extents]
        if not all(isinstance(n, int) for column in columns for n in column):
            raise _CopyNeeded
        return np.array(columns, np.int64).reshape(len(extents), len(self._coordinates)).T

    def _bounds(self, op: MapOp, at: Index) -> _Bounds:
        """Of an index into the target. They are empty on a rank that has no iterations."""
        counts, lows, ends = self._table(op.loops), list[Table](), list[Table]()
        for entry, extent in zip(at, shape_of(self.target)):
            offset, strides = linear_form(entry or 0, len(op.loops))
            first, last = self._table((offset, extent - 1 if entry is None else offset)).T
            moves = self._table(strides) * (counts - 1)
            lows.append(first + np.minimum(moves, 0).sum(axis=1))
            ends.append(last + np.maximum(moves, 0).sum(axis=1) + 1)
        low, end = np.stack(lows, axis=1), np.stack(ends, axis=1)
        return _Bounds(low, np.where((counts > 0).all(axis=1, keepdims=True), end, low))

    def _overwrites_kept(self, op: MapOp, out: Access) -> bool:
        if out.buffer is self.target:
            return self._bounds(op, out.at).overlaps(self.kept)
        written, kept = (  # A view has another shape, so compare offsets in memory.
            self._bounds(kernel, (flat_index(access.position, shape_of(access.buffer)),))
            for kernel, access in ((op, out), (self.copy, self.copy.outs[0]))
        )
        return dtype_of(out.buffer) != dtype_of(self.target) or written.overlaps(kept)

    def _readers(self) -> list[MapOp]:
        time, readers = self.timeline.time, list[MapOp]()
        for op in sorted(dict.fromkeys(users(self.target)), key=time):
            if time(op) < time(self.copy) or op is self.copy:
                continue
            if not isinstance(op, MapOp):
                raise _CopyNeeded
            reads, writes = (
                [access for access in side if root_of(access.buffer) is self.target]
                for side in (op.ins, op.outs)
            )
            if any(self._overwrites_kept(op, out) for out in writes):
                raise _CopyNeeded
            if reads and (writes or has_checks(op) or any(x is not self.target for x, _ in reads)):
                raise _CopyNeeded
            readers += [op] if reads else []
        if not 0 < len(readers) <= MOST_READERS:
            raise _CopyNeeded
        return readers

    def _intact_source(self, readers: Sequence[MapOp]) -> SSAValue | None:
        """The source, or a duplicate of it, that holds the kept elements until all are read.

        None if the last reader updates the source in a loop, and so may use a second buffer.
        """
        if not (writers := self.timeline.writers_between(self.source, self.copy, *readers)):
            return self.source
        for duplicate in self.timeline.duplicates(self.source, self.copy, *readers):
            return duplicate
        if writers != [readers[-1]] or not is_in_loop(self.timeline.block):
            raise _CopyNeeded
        return None

    def _double_buffer(self, update: MapOp) -> None:
        """The kernel writes its box of a new buffer, which is completed and copied back whole."""
        source, shape = self.source, shape_of(self.source)
        out, *others = (out for out in update.outs if root_of(out.buffer) is root_of(source))
        steps = (entry - linear_form(entry, len(update.loops))[0] for entry in out.position)
        is_box = tuple(step for step in steps if step != 0) == loop_indices(len(update.loops))
        is_plain = out.buffer is source and root_of(source) is source
        if others or not is_box or not is_plain or update.parent is not self.timeline.block:
            raise _CopyNeeded
        ends = self._table(shape)
        low, end = (table.clip(0, ends) for table in self._bounds(update, out.at))
        margins = zip(*(pick_row(self.position, widths.tolist()) for widths in (low, ends - end)))
        build = builder_before(update, KernelBuilder)
        new = build.alloc(*shaped(source))
        outs = (Access(new, out.at) if access == out else access for access in update.outs)
        set_accesses(update, [*update.ins, *outs])
        build = builder_after(update, KernelBuilder)
        for starts, counts in shell(shape, dict(enumerate(margins)))[0]:
            copy_box(build, counts, Access(source, starts), Access(new, starts))
        copy_into(build, View.of(new), shape, View.of(source))

    def _margins(self, reader: MapOp) -> Margins:
        margins, counts = Margins(), self._table(reader.loops).min(axis=0)
        for at in (access.at for access in reader.ins if access.buffer is self.target):
            bounds = self._bounds(reader, at)
            before = (self.kept.low - bounds.low).max(axis=0, initial=0).tolist()
            after = (bounds.end - self.kept.end).max(axis=0, initial=0).tolist()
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
        for loop, widths in margins.items():
            if loop >= len(reader.batch.data) or ITERATIONS_PER_EDGE * sum(widths) > counts[loop]:
                raise _CopyNeeded
        return margins

    def _redirect(self, kernel: MapOp, source: SSAValue) -> None:
        """An access that may leave the kept box stays, and what it needs of that is copied."""
        accesses, staying = kernel.accesses, list[_Bounds]()
        for number, (buffer, at) in enumerate(accesses):
            if buffer is self.target and self.kept.contains(self._bounds(kernel, at)):
                moved = (None if e is None else e + by for e, by in zip(at, self.shift))
                accesses[number] = Access(source, tuple(moved))
            elif buffer is self.target:
                staying.append(self._bounds(kernel, at))
        set_accesses(kernel, accesses)
        if not any(bounds.overlaps(self.kept) for bounds in staying):
            return
        low = np.maximum(np.min([bounds.low for bounds in staying], axis=0), self.kept.low)
        end = np.minimum(np.max([bounds.end for bounds in staying], axis=0), self.kept.end)
        starts, counts = (pick_row(self.position, t.tolist()) for t in (low, (end - low).clip(0)))
        build = builder_before(self.copy, KernelBuilder)
        firsts = tuple(start + by for start, by in zip(starts, self.shift))
        copy_box(build, counts, Access(self.source, firsts), Access(self.target, starts))

    def run(self) -> None:
        sizes = (self.kept.end - self.kept.low).prod(axis=1) * dtype_of(self.target).itemsize
        is_worth_it = sizes.min() >= LEAST_BYTES or is_in_loop(self.timeline.block)
        if not is_worth_it or not self.timeline.allocates(self.target):
            raise _CopyNeeded
        source = self._intact_source(readers := self._readers())
        margins = {reader: self._margins(reader) for reader in readers}
        if source is None:
            self._double_buffer(readers[-1])
        for reader, widths in margins.items():
            for kernel in (*peel_edges(reader, widths), reader):
                self._redirect(kernel, source or self.source)
        Rewriter.erase_op(self.copy)


def bypass(kept: KeptCopy, timeline: Timeline) -> None:
    """Removes the copy, unless one of its readers cannot be cut."""
    with suppress(_CopyNeeded):
        _Bypass(kept, timeline).run()
