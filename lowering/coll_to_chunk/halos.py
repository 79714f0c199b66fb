"""Spares a halo exchange its copy of the shard, by computing the shard within the halo's buffer.

A halo is the rows of its neighbours that a rank needs beside its shard. Suppose that a kernel
writes the shard `%w`, and an exchange gives `%wide`: the same with a row above and a row below.
If every use of `%w[i]` becomes one of `%wide[i + 1]`, only the two outer rows remain to be filled.
"""

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.kernel.builder import KernelBuilder
from ...dialects.kernel.ops import Access, MapOp, ViewOp, root_of
from ...dialects.support.extents import Extent, as_number, pick, product
from ...dialects.support.layouts import Piece
from ...dialects.support.shaped import buffer_type, dtype_of, shape_of, shaped
from ..kernel.copies import is_in_loop
from ..kernel.parts import set_accesses
from ..rewriting import builder_before
from .bypass import LEAST_BYTES
from .exchanges import ExchangeCopies
from .uses import Timeline, direct_users, users, writers


def _may_land_in(piece: Piece, first: int, end: int) -> bool:
    offset, strides = piece.received
    spans = [stride * (count - 1) for count, stride in zip(piece.counts, strides)]
    known = [span for span in spans if isinstance(span, int)]
    if not isinstance(offset, int) or len(known) < len(spans):
        return True
    low, high = (offset + sum(side(0, span) for span in known) for side in (min, max))
    return low < end and high >= first


def _rows_above(copies: ExchangeCopies, shard: SSAValue, wide: SSAValue) -> Extent | None:
    """If the exchange only puts rows around the shard, how many of them come first."""
    inner, outer = shape_of(shard), shape_of(wide)
    row, size, wide_size = product(inner[1:]), product(inner), product(outer)
    if not (isinstance(row, int) and isinstance(size, int) and isinstance(wide_size, int)):
        return None
    if not inner or not row or inner[1:] != outer[1:]:
        return None
    rows: list[int] = []
    for kept, arriving in zip(copies.keeping.pieces, copies.unpacking.pieces):
        shift, *others = {piece.received.offset - piece.sent.offset for piece in kept} or [0]
        if others or any(piece.received.strides != piece.sent.strides for piece in kept):
            return None
        if not isinstance(shift, int) or shift % row or not 0 <= shift <= wide_size - size:
            return None
        if any(_may_land_in(piece, shift, shift + size) for piece in arriving):
            return None
        rows.append(shift // row)
    return pick(copies.keeping.position, *rows)


def _can_shift(buffer: SSAValue, exchange: Operation) -> bool:
    """Whether, but for the exchange, only kernels use it, directly or by a flat view."""
    flat = buffer_type((product(shape_of(buffer)),), dtype_of(buffer))
    for op in direct_users(buffer):
        if isinstance(op, MapOp):
            if any(used is buffer and at[0] is None for used, at in op.accesses):
                return False
        elif isinstance(op, ViewOp):
            if op.result.type != flat or not _can_shift(op.result, exchange):
                return False
        elif op is not exchange:
            return False
    return True


def find_embeddable(
    copies: ExchangeCopies, exchange: Operation, timeline: Timeline
) -> tuple[SSAValue, Extent] | None:
    """The operand or a duplicate of it, if that can lie within the result, and from which row."""
    shard, wide, now = exchange.operands[0], exchange.results[0], timeline.time(exchange)
    is_only_read = all(isinstance(op, MapOp) for op in users(wide)) and not any(writers(wide))
    if not is_only_read or (rows := _rows_above(copies, shard, wide)) is None:
        return None
    is_carried = is_in_loop(timeline.block) and not timeline.allocates(root_of(shard))
    if is_carried and as_number(shaped(shard).bytes) > LEAST_BYTES:
        return None  # `bypass` lets a snapshot of it become a swap, which costs no copy at all.
    for buffer in (shard, *timeline.duplicates(shard, exchange, exchange)):
        if timeline.allocates(buffer) and _can_shift(buffer, exchange):
            # A buffer that a loop carries, or writes back to a carried one, must stay whole.
            is_final = all(
                op.parent is exchange.parent and timeline.time(op) < now for op in writers(buffer)
            )
            if is_final and not timeline.write_backs(buffer):
                return buffer, rows
    return None


def _shift_uses(buffer: SSAValue, wide: SSAValue, rows: Extent) -> None:
    def shifted(access: Access) -> Access:
        return Access(wide, (access.position[0] + rows, *access.at[1:]))

    for op in direct_users(buffer):
        if isinstance(op, MapOp):
            set_accesses(op, [shifted(a) if a.buffer is buffer else a for a in op.accesses])


def embed(buffer: SSAValue, rows: Extent, wide: SSAValue) -> None:
    """Allocates `wide` where the buffer was, and lets the buffer's users use its rows instead."""
    allocation, old = wide.owner, buffer.owner
    assert isinstance(allocation, Operation) and isinstance(old, Operation)
    allocation.detach()
    Rewriter.insert_op(allocation, InsertPoint.before(old))
    build = builder_before(old, KernelBuilder)
    flat, views = build.view(wide, (product(shape_of(wide)),)), [buffer]
    for view in views:
        views += (op.result for op in direct_users(view) if isinstance(op, ViewOp))
    for view in views[1:]:
        _shift_uses(view, flat, rows * product(shape_of(buffer)[1:]))
    _shift_uses(buffer, wide, rows)
