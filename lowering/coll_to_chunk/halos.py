"""Spares a halo exchange its copy of the shard, by computing the shard within the halo's buffer."""

from collections.abc import Iterator, Mapping

from xdsl.builder import Builder
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.kernel import ops as kernel
from ...dialects.kernel.builder import KernelBuilder
from ...dialects.kernel.ops import Access, IndicesAttr, root_of
from ...dialects.kernel.views import loops_for
from ...dialects.support.extents import Extent, pick, product
from ...dialects.support.layouts import Piece
from ...dialects.support.shaped import buffer_type, dtype_of, shape_of
from .exchanges import Expansion

Positions = Mapping[Operation, int]
"""Of the ops as they were. Those that were added lie somewhere before the exchange."""


def _may_touch(piece: Piece, first: int, end: int) -> bool:
    offset, strides = piece.received
    reach = [stride * (count - 1) for count, stride in zip(piece.counts, strides)]
    steps = [own for own in reach if isinstance(own, int)]
    if not isinstance(offset, int) or len(steps) < len(reach):
        return True
    low, high = (offset + sum(side(0, step) for step in steps) for side in (min, max))
    return low < end and high >= first


def _rows_before(expansion: Expansion, operand: SSAValue, result: SSAValue) -> Extent | None:
    """If the result is the operand with more rows around it, how many come first."""
    inner, outer = shape_of(operand), shape_of(result)
    row, size, room = product(inner[1:]), product(inner), product(outer)
    if not (isinstance(row, int) and isinstance(size, int) and isinstance(room, int)):
        return None
    if not inner or not row or inner[1:] != outer[1:]:
        return None
    shifts: list[int] = []
    for kept, arriving in zip(expansion.keeping.pieces, expansion.unpacking.pieces):
        shift, *others = {own.received.offset - own.sent.offset for own in kept} or [0]
        if others or any(own.received.strides != own.sent.strides for own in kept):
            return None
        if not isinstance(shift, int) or shift % row or not 0 <= shift <= room - size:
            return None
        if any(_may_touch(piece, shift, shift + size) for piece in arriving):
            return None
        shifts.append(shift // row)
    return pick(expansion.keeping.position, *shifts)


def _users(buffer: SSAValue) -> list[Operation]:
    return list(dict.fromkeys(use.operation for use in buffer.uses))


def _writers(buffer: SSAValue) -> Iterator[Operation]:
    """Through all its views. Only a kernel is known just to read."""
    for user in _users(buffer):
        if isinstance(user, kernel.ViewOp):
            yield from _writers(user.result)
        elif not isinstance(user, kernel.MapOp) or any(out.buffer is buffer for out in user.outs):
            yield user


def _is_indexed(buffer: SSAValue, exchange: Operation, flat: object = None) -> bool:
    """Whether only kernels use it, or its view of the type `flat`, and each states its row."""
    for user in _users(buffer):
        if isinstance(user, kernel.MapOp):
            if any(own.buffer is buffer and own.at[0] is None for own in user.accesses):
                return False
        elif isinstance(user, kernel.ViewOp):
            if user.result.type != flat or not _is_indexed(user.result, exchange):
                return False
        elif user is not exchange:
            return False
    return True


def _can_move(buffer: SSAValue, exchange: Operation, positions: Positions) -> bool:
    flat = buffer_type((product(shape_of(buffer)),), dtype_of(buffer))
    is_final = all(positions.get(op, -1) <= positions[exchange] for op in _writers(buffer))
    is_own = isinstance(buffer.owner, kernel.AllocOp)
    return is_own and is_final and _is_indexed(buffer, exchange, flat)


def whole_copies(buffer: SSAValue) -> Iterator[tuple[Operation, SSAValue]]:
    """The kernels that do nothing but copy it, and their targets."""
    loops, index = loops_for(shape_of(buffer))
    for user in _users(buffer):
        if isinstance(user, kernel.MapOp):
            target = user.outs[0].buffer
            if (
                (user.ins, user.outs) == ([Access(buffer, index)], [Access(target, index)])
                and (tuple(user.loops), target.type) == (tuple(loops), buffer.type)
                and list(user.yielded) == list(user.body.block.args)
            ):
                yield user, target


def _copies(operand: SSAValue, exchange: Operation, positions: Positions) -> Iterator[SSAValue]:
    """Buffers that were made as its copies, and still equal it at the exchange."""
    now = positions[exchange]
    for user, target in whole_copies(operand):
        then = positions.get(user, now)
        writers = {*_writers(root_of(operand)), *_writers(target)} - {user, exchange}
        if then < now and not any(then < positions.get(op, now) <= now for op in writers):
            yield target


def find_home(
    expansion: Expansion, exchange: Operation, operand: SSAValue, positions: Positions
) -> tuple[SSAValue, Extent] | None:
    """A buffer that holds the operand and can lie within the result, and from which row."""
    (result,) = exchange.results
    if list(_writers(result)) or (rows := _rows_before(expansion, operand, result)) is None:
        return None
    found = (operand, *_copies(operand, exchange, positions))
    return next(((own, rows) for own in found if _can_move(own, exchange, positions)), None)


def _shift(buffer: SSAValue, home: SSAValue, by: Extent) -> None:
    for user in _users(buffer):
        if isinstance(user, kernel.MapOp):
            moved = [
                Access(home, (own.position[0] + by, *own.at[1:])) if own.buffer is buffer else own
                for own in user.accesses
            ]
            user.operands = [own.buffer for own in moved]
            user.indices = IndicesAttr(tuple(own.at for own in moved))


def move_into(result: SSAValue, buffer: SSAValue, rows: Extent) -> None:
    """The result is allocated in the buffer's place."""
    allocation, old = result.owner, buffer.owner
    assert isinstance(allocation, Operation) and isinstance(old, Operation)
    allocation.detach()
    Rewriter.insert_op(allocation, InsertPoint.before(old))
    build = KernelBuilder(Builder(InsertPoint.before(old)), old.location)
    flat = build.view(result, (product(shape_of(result)),))
    for user in _users(buffer):
        if isinstance(user, kernel.ViewOp):
            _shift(user.result, flat, rows * product(shape_of(buffer)[1:]))
    _shift(buffer, result, rows)
