"""Which ops use a buffer, and when. An exchange asks this before it spares itself a copy."""

import math
from collections.abc import Iterator

from xdsl.ir import Block, Operation, SSAValue

from ...dialects.kernel.ops import Access, AllocOp, MapOp, ViewOp, root_of, written_buffers
from ...dialects.kernel.views import loops_for
from ...dialects.support.shaped import shape_of


def direct_users(buffer: SSAValue) -> list[Operation]:
    return list(dict.fromkeys(use.operation for use in buffer.uses))


def users(buffer: SSAValue) -> Iterator[Operation]:
    """The ops that use the buffer or any view of it."""
    for op in direct_users(buffer):
        yield from users(op.result) if isinstance(op, ViewOp) else (op,)


def writers(buffer: SSAValue) -> Iterator[Operation]:
    root = root_of(buffer)
    return (op for op in users(root) if root in map(root_of, written_buffers(op)))


def is_whole_copy(op: MapOp) -> bool:
    """Whether the kernel only copies all of one buffer to another of the same type."""
    source, target = op.operands[0], op.operands[-1]
    loops, index = loops_for(shape_of(source))
    return (
        (op.ins, op.outs) == ([Access(source, index)], [Access(target, index)])
        and (op.loops, target.type) == (loops, source.type)
        and list(op.yielded) == list(op.body.block.args)
    )


class Timeline:
    """The order of a block's ops. It stays valid while the conversion adds and erases ops."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self._times: dict[Operation, float] = {op: time for time, op in enumerate(block.ops)}

    def time(self, op: Operation) -> float:
        """Ops that were added since share the time just before the next original op."""
        run = [op]
        while run[-1] not in self._times and run[-1].next_op is not None:
            run.append(run[-1].next_op)
        self._times |= dict.fromkeys(run[:-1], math.ceil(self._times[run[-1]]) - 0.5)
        return self._times[op]

    def allocates(self, buffer: SSAValue) -> bool:
        return isinstance(buffer.owner, AllocOp)

    def writers_between(self, buffer: SSAValue, *ends: Operation) -> list[Operation]:
        """The ops that write the buffer from the earliest of `ends` to the latest, inclusive."""
        first, last = min(times := list(map(self.time, ends))), max(times)
        return [op for op in writers(buffer) if first <= self.time(op) <= last]

    def duplicates(self, buffer: SSAValue, at: Operation, *readers: Operation) -> list[SSAValue]:
        """Whole copies of the buffer, in which all `readers` find what it holds `at` some op."""
        return [
            copy.operands[1]
            for copy in direct_users(buffer)
            if isinstance(copy, MapOp)
            and self.time(copy) < min(map(self.time, readers))
            and is_whole_copy(copy)
            and not self.writers_between(buffer, copy, at)
            and self.writers_between(copy.operands[1], copy, *readers) == [copy]
        ]
