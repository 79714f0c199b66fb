"""Finds what the kernels before a given one must compute, for a tile of its iterations.

That kernel is the root of a chain, and it and those others are the members. If the root reads
`t[i0]` and `t[i0 + 2]`, a tile of 64 iterations has a footprint of 66 elements in `t`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...dialects.kernel import ops as kernel
from ...dialects.kernel.apply import ApplyOp
from ...dialects.kernel.matmul import MatmulOp
from ...dialects.kernel.ops import Access, KernelOp, MapOp, possible_roots
from ...dialects.support.extents import Extent, Shape, linear_form, loop_indices, total
from ...dialects.support.shaped import shape_of
from ..kernel.order import Order, has_checks

MOST_MEMBERS = 16
"""It bounds the time of planning. In a longer chain the tiles would overlap too much anyway."""


class Span(NamedTuple):
    """The integers `low + sum(slope * i) + [0, pad]`, as the root's loops cross a tile."""

    slopes: tuple[int, ...]
    low: Extent
    pad: Extent

    @staticmethod
    def whole(extent: Extent, loops: int) -> Span:
        return Span((0,) * loops, 0, extent - 1)

    def start(self, starts: Shape, lengths: Shape) -> Extent:
        corners = (at if k > 0 else at + n - 1 for k, at, n in zip(self.slopes, starts, lengths))
        return self.low + total(k * at for k, at in zip(self.slopes, corners))

    def length(self, lengths: Sequence[Extent]) -> Extent:
        return sum((abs(k) * (n - 1) for k, n in zip(self.slopes, lengths) if k), self.pad + 1)


def _reached(entry: Extent | None, spans: Sequence[Span]) -> Span | None:
    if entry is None:
        return None
    low, strides = linear_form(entry, len(spans))
    slopes, pad = [0] * len(spans[0].slopes), 0
    for stride, span in zip(strides, spans):
        if not isinstance(stride, int) or any(stride * a * b for a, b in zip(slopes, span.slopes)):
            return None
        slopes = [a + stride * b for a, b in zip(slopes, span.slopes)]
        low += stride * (span.low if stride > 0 else span.low + span.pad)
        pad += abs(stride) * span.pad
    return Span(tuple(slopes), low, pad)


def _covering(spans: Iterable[Span | None]) -> Span | None:
    first, *others = spans
    below = above = 0
    for span in others:
        if first is None or span is None or span.slopes != first.slopes:
            return None
        lower, higher = first.low - span.low, span.low + span.pad - first.low - first.pad
        if not isinstance(lower, int) or not isinstance(higher, int):
            return None
        below, above = max(below, lower), max(above, higher)
    return first and Span(first.slopes, first.low - below, first.pad + below + above)


def parallel_loops(op: KernelOp) -> int:
    """How many of its first loops may be cut."""
    return len(op.batch.data) + 2 * isinstance(op, MatmulOp)


class Member(NamedTuple):
    op: KernelOp
    loops: list[Span]
    box: list[Span]
    """What is needed of its output."""
    readers: set[KernelOp]


def _member(
    op: KernelOp, reads: Sequence[tuple[Access, list[Span]]], readers: set[KernelOp]
) -> Member | None:
    """None unless the op writes each element of its buffer at one iteration."""
    count, (out,), names = len(reads[0][1][0].slopes), op.outs, loop_indices(len(op.loops))
    loops, box, seen = [Span.whole(extent, count) for extent in op.loops], list[Span](), set[int]()
    for dim, (entry, extent) in enumerate(zip(out.at, shape_of(out.buffer))):
        loop = names.index(entry) if entry in names else None
        needed = Span.whole(extent, count)
        if loop is None:
            if entry is not None and (entry, extent) != (0, 1):
                return None
        elif loop in seen or op.loops[loop] != extent:
            return None
        elif loop < parallel_loops(op):
            needed = _covering(_reached(access.at[dim], spans) for access, spans in reads) or needed
            loops[loop] = needed
        seen.add(-1 if loop is None else loop)
        box.append(needed)
    return Member(op, loops, box, readers)


def can_tile(op: object) -> bool:
    is_free = isinstance(op, MapOp | MatmulOp) or (isinstance(op, ApplyOp) and not op.core.data)
    return isinstance(op, KernelOp) and is_free and parallel_loops(op) > 0 and 0 not in op.loops


def footprints(root: KernelOp, order: Order, taken: set[KernelOp]) -> list[Member]:
    """The root, and then from last to first the kernels that only it or those others read."""
    count = parallel_loops(root)
    spans = [Span(tuple(int(k == loop) for k in range(count)), 0, 0) for loop in range(count)]
    spans += [Span.whole(extent, count) for extent in root.loops[count:]]
    members: dict[KernelOp, Member] = {root: Member(root, spans, [], set())}
    written = {x for out in root.outs for x in possible_roots(out.buffer)}
    waiting: set[SSAValue] = {access.buffer for access in root.ins}
    while len(members) < MOST_MEMBERS:
        producers = [op for buffer in waiting if (op := order.only_writer(buffer)) is not None]
        if not producers:
            break
        op = max(producers, key=order.positions.__getitem__)
        assert isinstance(op, KernelOp)
        waiting -= {out.buffer for out in op.outs}
        buffer = op.operands[-1]
        readers = {use.operation for use in buffer.uses} - {op}
        inputs = {x for access in op.ins for x in possible_roots(access.buffer)}
        if (
            op in taken
            or op in members
            or not can_tile(op)
            or len(op.outs) > 1
            or has_checks(op)
            or not isinstance(buffer.owner, kernel.AllocOp)
            or not readers <= members.keys()
            or inputs & {buffer, *written}
            or any(order.positions[reader] < order.positions[op] for reader in readers)
            or any(order.is_written(x, order.positions[op], order.positions[root]) for x in inputs)
        ):
            continue
        consumers = {reader for reader in members if reader in readers}
        reads = [(a, members[r].loops) for r in consumers for a in r.ins if a.buffer is buffer]
        if (member := _member(op, reads, consumers)) is not None:
            members[op] = member
            waiting |= {access.buffer for access in op.ins}
    return list(members.values())
