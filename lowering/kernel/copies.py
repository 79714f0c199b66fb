"""Recognises the kernels that only copy one buffer to all or most of another.

`convert-coll-to-kernel` ends a loop's body with such a copy for each carried tensor that it could
not compute in place.
"""

from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from ...dialects.kernel.ops import Access, MapOp, root_of
from ...dialects.kernel.views import View
from ...dialects.support.control_flow import LoopOp
from ...dialects.support.extents import (
    is_nonnegative,
    loop_indices,
    loop_number,
    maximum,
    minimum,
    product,
    symbols_of,
)
from ...dialects.support.mesh import Box
from ...dialects.support.shaped import shape_of, shaped
from ...dialects.support.sizes import ranges_at

WRITE_BACK = "kernel.write_back"
"""Marks the ops right after a loop that store its variables in arguments. Ctrl-C waits for them."""


class Copy(NamedTuple):
    """`source` and `target` are roots. All of the source is read."""

    op: MapOp
    source: SSAValue
    target: SSAValue
    window: Box | None
    """The part of the target that is written, which has the source's shape. None for all of it."""

    @property
    def roots(self) -> tuple[SSAValue, SSAValue]:
        return self.source, self.target


def is_local(root: SSAValue, block: Block | None) -> bool:
    """Whether an op of this block defines it, so that in a loop it lives for only one trip."""
    return isinstance(root.owner, Operation) and root.owner.parent is block


def is_in_loop(block: Block) -> bool:
    holder = block.parent_op()
    while holder is not None and not isinstance(holder, LoopOp):
        holder = holder.parent_op()
    return holder is not None


def _sweeps_its_root(op: MapOp, access: Access) -> bool:
    """Whether the kernel visits all of the memory once, in order."""
    is_whole = shaped(access.buffer).bytes == shaped(root_of(access.buffer)).bytes
    view = View(access.buffer, access.position)
    return is_whole and view.contiguous_buffer(op.loops) is not None


def visited_box(op: MapOp, access: Access) -> Box | None:
    """The part of a root that the kernel visits, if that is a box."""
    shape, loops = shape_of(access.buffer), dict(zip(loop_indices(len(op.loops)), op.loops))
    box = Box(access.position, (1,) * len(shape))
    for dim, entry in enumerate(access.position):
        for index in list(loops):
            if all(loop_number(name) is None for name in symbols_of(entry - index)):
                box = box.with_range(dim, entry - index, loops.pop(index))
    is_box = not loops and all(loop_number(name) is None for name in symbols_of(*box.starts))
    return box if is_box and root_of(access.buffer) is access.buffer else None


def large_window(op: MapOp, access: Access) -> Box | None:
    """That box, if it is more than the border around it.

    Only an empty box can lie outside the root, as on a rank without rows. It is moved inside.
    """
    if (box := visited_box(op, access)) is None:
        return None
    shape, typical = shape_of(access.buffer), ranges_at(access.buffer.owner).typical
    for dim, (start, count, extent) in enumerate(zip(*box, shape)):
        if not all(map(is_nonnegative, (start, extent - start - count))):
            start = minimum(maximum(start, 0), extent)
            box = box.with_range(dim, start, minimum(count, extent - start))
    return box if 2 * typical(product(box.shape)) > typical(product(shape)) else None


def as_copy(op: Operation) -> Copy | None:
    if not isinstance(op, MapOp) or len(op.operands) != 2 or op.core.data:
        return None
    if len(op.body.ops) > 1 or list(op.yielded) != list(op.body.block.args):
        return None
    read, written = op.accesses
    source, target = root_of(read.buffer), root_of(written.buffer)
    if source is target or not _sweeps_its_root(op, read):
        return None
    if _sweeps_its_root(op, written):
        return Copy(op, source, target, None)
    window = large_window(op, written)
    if window is None or read.buffer is not source or shape_of(source) != window.shape:
        return None
    moves = (entry - start for entry, start in zip(written.position, window.starts))
    return Copy(op, source, target, window) if tuple(moves) == read.at else None
