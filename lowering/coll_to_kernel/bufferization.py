"""Bufferization: which buffer holds each live tensor of a block, and when it may be overwritten.

A tensor is *live* until its last use. Several live tensors may be views of one buffer, as a matrix
and its transpose are; those are the buffer's *aliases*. An op such as `trace.update` overwrites its
operand's buffer if the block owns that buffer, once the aliases that are still needed have been
copied away. If those are as large as the buffer, it works on a copy.

A block owns what it allocates, and what is *donated* to it. To a function, that is the arguments
of `abi.in_place`. To a loop's body it is the buffers of the carried tensors, and to a branch those
that nothing needs after it. All else that a region captures it only reads.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from xdsl.builder import Builder
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from ...dialects.coll import ops as coll
from ...dialects.kernel import ops as kernel
from ...dialects.kernel.builder import KernelBuilder
from ...dialects.kernel.ops import root_of, written_buffers
from ...dialects.kernel.views import View, copied, copy_into
from ...dialects.support.control_flow import RegionOp, used_values
from ...dialects.support.shaped import shape_of, shaped
from ...dialects.support.sizes import ranges_at


def _root(view: View) -> SSAValue | None:
    return root_of(view.source) if isinstance(view.source, SSAValue) else None


def _bytes(value: SSAValue) -> int:
    return ranges_at(value.owner).typical(shaped(value).bytes)


class Bufferization:
    """The state of one block while its ops are converted in order. It supplies `Buffers`."""

    def __init__(self, block: Block, donated: Iterable[SSAValue], in_place: set[SSAValue]) -> None:
        self.block, self.build = block, KernelBuilder(block)
        self.in_place = in_place
        """The partly written arguments' buffers, and the tensors that alone may overwrite them."""
        self.final_values: dict[SSAValue, SSAValue] = {}
        """In a function's own block, the tensor that each donated argument must end up holding."""
        self._donated = set(map(root_of, donated))
        self._views: dict[SSAValue, View] = {}
        self._last_users = {value: op for op in block.ops for value in used_values(op)}
        self._last_used: dict[Operation, list[SSAValue]] = defaultdict(list)
        for value, op in self._last_users.items():
            self._last_used[op].append(value)

    def view(self, value: SSAValue) -> View:
        return self._views[value]

    def define(self, value: SSAValue, view: View) -> None:
        if value in self._last_users:
            self._views[value] = view

    def is_last_use(self, value: SSAValue, op: Operation) -> bool:
        return self._last_users[value] is op

    def finish(self, op: Operation) -> None:
        """Forget what the op was the last to use, and fill donated arguments as soon as may be.

        An early copy can fuse with the kernel that computes its source.
        """
        for value in self._last_used[op]:
            self._views.pop(value, None)
        for argument, value in self.final_values.items():
            if value in self._views and value not in self.in_place and not self._aliases(argument):
                copy_into(self.build, self._views[value], shape_of(value), View.of(argument))
                self._views[value] = View.of(argument)

    def _aliases(self, root: SSAValue) -> list[SSAValue]:
        return [value for value, view in self._views.items() if _root(view) is root]

    def filled_root(self, value: SSAValue) -> SSAValue | None:
        """The memory that holds just this tensor, in row-major order, if there is such."""
        buffer = self._views[value].contiguous_buffer(shape_of(value))
        return None if buffer is None else root_of(buffer)

    def contiguous(self, value: SSAValue) -> SSAValue:
        view, (shape, dtype) = self._views[value], shaped(value)
        if (buffer := view.contiguous_buffer(shape)) is None:
            return copied(self.build, view, shape, dtype)
        return self.build.view(buffer, shape)

    def writable(self, op: Operation, number: int = 0) -> SSAValue:
        others = list(op.operands)
        return self.take_over(op, others.pop(number), op.results[0], others)

    def take_over(
        self, op: Operation, old: SSAValue, new: SSAValue, still_read: Collection[SSAValue]
    ) -> SSAValue:
        """A buffer that holds `old`, for the op to turn into `new` while it reads `still_read`."""
        buffer = self.contiguous(old)
        if self.vacate(root_of(buffer), op, new in self.in_place, still_read):
            return buffer
        return copied(self.build, View.of(buffer), *shaped(buffer))

    def vacate(
        self, root: SSAValue, op: Operation, is_in_place: bool, still_read: Collection[SSAValue]
    ) -> bool:
        """Free a buffer for the op to overwrite, if that is allowed and cheaper than a copy."""
        is_allocated = isinstance(root.owner, kernel.AllocOp | coll.CollectiveOp)
        if root not in self._donated and not (is_allocated and root.owner.parent is self.block):
            return False
        # An argument is no scratch memory for a loop, which may fail or be interrupted on any trip.
        is_reserved = root in (self.final_values if isinstance(op, RegionOp) else ())
        if (is_reserved or root in self.in_place) and not is_in_place:
            return False
        later = [value for value in self._aliases(root) if not self.is_last_use(value, op)]
        if later and sum(map(_bytes, later)) >= _bytes(root):
            is_unfilled = root in self.final_values and self.final_values[root] not in later
            if not is_unfilled and root not in self.in_place:
                return False
            self._move_readers_to_a_copy(root, op)
        for value in self._aliases(root):
            if value in later or value in still_read:
                self._copy_away(value)
        return True

    def _copy_away(self, value: SSAValue) -> None:
        self._views[value] = View.of(copied(self.build, self._views[value], *shaped(value)))

    def _move_readers_to_a_copy(self, argument: SSAValue, writer: Operation) -> None:
        """Copy it right after its last write, so that the kernels since can fuse into `writer`."""
        first = writer
        while first.prev_op and argument not in map(root_of, written_buffers(first.prev_op)):
            first = first.prev_op
        early = KernelBuilder(Builder(InsertPoint.before(first)), self.build.location)
        copy, op = copied(early, View.of(argument), *shaped(argument)), first
        while op is not None and op is not writer:
            if isinstance(op, kernel.KernelOp):
                op.operands = [copy if buffer is argument else buffer for buffer in op.operands]
            op = op.next_op
        for value in self._aliases(argument):
            view = self._views[value]
            self._views[value] = View(self.build.view(copy, *shaped(view.access().buffer)), view.at)

    def store(self, tensors: Mapping[SSAValue, SSAValue]) -> None:
        """Fill each buffer with its tensor, as if all at once: each may lie in another's buffer."""
        pending = {
            buffer: value
            for buffer, value in tensors.items()
            if self.filled_root(value) is not root_of(buffer)
        }
        while pending:
            read = {_root(self._views[value]) for value in pending.values()}
            if not (ready := [buffer for buffer in pending if root_of(buffer) not in read]):
                self._copy_away(next(iter(pending.values())))
            for buffer in ready:
                value = pending.pop(buffer)
                copy_into(self.build, self._views[value], shape_of(value), View.of(buffer))

    def fresh_results(self, values: Sequence[SSAValue]) -> list[SSAValue]:
        """For each tensor a buffer that the function has allocated, and no two the same."""
        buffers: dict[SSAValue, SSAValue] = {}
        for buffer in map(self.contiguous, values):
            root = root_of(buffer)
            if isinstance(root.owner, Block | kernel.ConstantOp) or root in buffers:
                root = buffer = copied(self.build, View.of(buffer), *shaped(buffer))
            buffers[root] = buffer
        return list(buffers.values())
