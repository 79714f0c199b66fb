"""Which ops use a buffer, and when. An exchange asks this before it spares itself a copy."""

import math
from collections.abc import Iterator

from xdsl.ir import Block, Operation, SSAValue

from ...dialects.kernel import ops as kernel
from ...dialects.kernel.memory import carrier_of
from ...dialects.kernel.ops import MapOp, ViewOp, root_of, written_buffers
from ...dialects.support.control_flow import RegionOp, RegionTerminator
from ..kernel.copies import as_copy


def direct_users(buffer: SSAValue) -> list[Operation]:
    return list(dict.fromkeys(use.operation for use in buffer.uses))


def users(buffer: SSAValue) -> Iterator[Operation]:
    """The ops that use the buffer or any view of it."""
    for op in direct_users(buffer):
        yield from users(op.result) if isinstance(op, ViewOp) else (op,)


def writers(buffer: SSAValue) -> Iterator[Operation]:
    root = root_of(buffer)
    return (op for op in users(root) if root in map(root_of, written_buffers(op)))


def has_aliases(buffer: SSAValue) -> bool:
    """Whether a loop or a branch passes it on, so that `users` does not find all its uses."""
    is_passed = any(isinstance(op, RegionOp | RegionTerminator) for op in users(root_of(buffer)))
    return is_passed or carrier_of(root_of(buffer)) is not None


def is_whole_copy(op: MapOp) -> bool:
    """Whether the kernel only copies all of one buffer to another of the same type."""
    copy = as_copy(op)
    return copy is not None and copy.window is None and len(set(op.operand_types)) == 1


class Timeline:
    """The order of a block's ops. It stays valid while the conversion adds and erases ops.

    It is of one run of the block. An op in a nested loop or branch has the time of that loop or
    branch, and one outside the block has the time -1.
    """

    def __init__(self, block: Block) -> None:
        self.block = block
        self._times: dict[Operation, float] = {op: time for time, op in enumerate(block.ops)}

    def time(self, op: Operation) -> float:
        """Ops that were added since share the time just before the next original op."""
        if (ancestor := self.block.find_ancestor_op_in_block(op)) is None:
            return -1
        run = [ancestor]
        while run[-1] not in self._times and run[-1].next_op is not None:
            run.append(run[-1].next_op)
        self._times |= dict.fromkeys(run[:-1], math.ceil(self._times[run[-1]]) - 0.5)
        return self._times[ancestor]

    def allocates(self, buffer: SSAValue) -> bool:
        """Whether the buffer lives for just one run of the block, so no later trip reads it."""
        owner = buffer.owner
        is_local = isinstance(owner, kernel.AllocOp) and owner.parent is self.block
        return is_local and not has_aliases(buffer)

    def writers_between(self, buffer: SSAValue, *ends: Operation) -> list[Operation]:
        """The ops that write the buffer from the earliest of `ends` to the latest, inclusive."""
        if has_aliases(buffer):
            return list(ends)
        first, last = min(times := list(map(self.time, ends))), max(times)
        return [op for op in writers(buffer) if first <= self.time(op) <= last]

    def duplicates(self, buffer: SSAValue, at: Operation, *readers: Operation) -> list[SSAValue]:
        """Whole copies of the buffer, in which all `readers` find what it holds `at` some op."""
        return [
            copy.operands[1]
            for copy in direct_users(buffer)
            if isinstance(copy, MapOp)
            and copy.parent is self.block
            and self.time(copy) < min(map(self.time, readers))
            and is_whole_copy(copy)
            and not self.writers_between(buffer, copy, at)
            and self.writers_between(copy.operands[1], copy, *readers) == [copy]
        ]

    def write_backs(self, buffer: SSAValue) -> list[MapOp]:
        """The whole copies of it to buffers from outside the block, such as a loop's carried ones.

        `kernel-assign-buffers` turns those into swaps, so they cost nothing while they stay whole.
        """
        copies = (op for op in direct_users(buffer) if isinstance(op, MapOp) and is_whole_copy(op))
        in_region = [op for op in copies if isinstance(op.parent_op(), RegionOp)]
        return [op for op in in_region if not self.allocates(op.operands[1])]
