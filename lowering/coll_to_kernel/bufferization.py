"""Decides where tensors lie while a function moves to buffers, and when one may be overwritten."""

from collections.abc import Sequence

from xdsl.builder import Builder
from xdsl.dialects import func
from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from ...dialects.coll import ops as coll
from ...dialects.kernel import ops as kernel
from ...dialects.kernel.builder import KernelBuilder
from ...dialects.kernel.ops import root_of, written_buffers
from ...dialects.kernel.views import View, copied, copy_into
from ...dialects.support.extents import estimate
from ...dialects.support.in_place import in_place_pairs
from ...dialects.support.shaped import buffer_type, shape_of, shaped
from .writes import keep_writes_in_place

_OWNERS = kernel.AllocOp | coll.CollectiveOp
"""The ops whose buffers belong to the function."""


def _root(view: View) -> SSAValue | None:
    return root_of(view.source) if isinstance(view.source, SSAValue) else None


def _bytes(value: SSAValue) -> int:
    return estimate(shaped(value).bytes)


class Storage:
    def __init__(self, function: func.FuncOp) -> None:
        self.pinned = keep_writes_in_place(function)
        """The states of the arguments that are partly written. Nothing else may write to those."""
        self.block = Block(arg_types=[buffer_type(*shaped(arg)) for arg in function.args])
        self.build = KernelBuilder(self.block)
        self.views: dict[SSAValue, View] = {}
        """Of the tensors that are still to be used."""
        self._last_users = {value: op for op in function.body.ops for value in op.operands}
        for old, new in zip(function.args, self.block.args):
            new.name_hint = old.name_hint
            self.define(old, View.of(new))
        terminator = function.body.block.last_op
        assert terminator is not None
        self._pairs = {k: self.block.args[n] for k, n in in_place_pairs(function).items()}
        self._owed: dict[SSAValue, SSAValue] = {
            arg: terminator.operands[k] for k, arg in self._pairs.items()
        }
        """The tensor that each in-place argument must end up holding."""
        self._reserved = {
            new for old, new in zip(function.args, self.block.args) if old in self.pinned
        }

    def define(self, value: SSAValue, view: View) -> None:
        if value in self._last_users:
            self.views[value] = view

    def finish(self, op: Operation) -> None:
        """Forget what the op was the last to use, and overwrite arguments as soon as may be.

        An early copy can fuse with the kernel that computes its source.
        """
        for value in op.operands:
            if self._last_users[value] is op:
                self.views.pop(value, None)
        for argument, value in self._owed.items():
            if value in self.views and value not in self.pinned and not self._viewers(argument):
                copy_into(self.build, self.views[value], shape_of(value), View.of(argument))
                self.views[value] = View.of(argument)

    def _viewers(self, root: SSAValue) -> list[SSAValue]:
        return [value for value, view in self.views.items() if _root(view) is root]

    def stored(self, value: SSAValue) -> SSAValue:
        """A buffer that holds the tensor in row-major order."""
        view, (shape, dtype) = self.views[value], shaped(value)
        if (buffer := view.contiguous_buffer(shape)) is None:
            return copied(self.build, view, shape, dtype)
        return self.build.view(buffer, shape)

    def _move_out(self, value: SSAValue) -> None:
        self.views[value] = View.of(copied(self.build, self.views[value], *shaped(value)))

    def writable(self, op: Operation, number: int = 0) -> SSAValue:
        """A buffer that holds this operand of the op, and that nothing else will read."""
        others = list(op.operands)
        base = others.pop(number)
        buffer = self.stored(base)
        root = root_of(buffer)
        if root in self._reserved and op.results[0] not in self.pinned:
            return copied(self.build, View.of(buffer), *shaped(buffer))
        later = [value for value in self._viewers(root) if self._last_users[value] is not op]
        are_few = sum(map(_bytes, later)) < _bytes(root)
        if root in self._owed and self._owed[root] not in later and not are_few:
            self._preserve(root)
        elif not (are_few and (root in self._owed or isinstance(root.owner, _OWNERS))):
            return copied(self.build, View.of(buffer), *shaped(buffer))
        for value in self._viewers(root):
            if value in later or value in others:
                self._move_out(value)
        return buffer

    def _preserve(self, argument: SSAValue) -> None:
        """Copy it right after its last write, so that kernels since can fuse into the next."""
        since: list[Operation] = []
        op = self.block.last_op
        while op is not None and argument not in map(root_of, written_buffers(op)):
            since.append(op)
            op = op.prev_op
        point = InsertPoint.before(since[-1]) if since else InsertPoint.at_end(self.block)
        early = KernelBuilder(Builder(point), self.build.location)
        copy = copied(early, View.of(argument), *shaped(argument))
        for op in since:
            if isinstance(op, kernel.LoopOp):
                op.operands = [copy if buffer is argument else buffer for buffer in op.operands]
        for value in self._viewers(argument):
            view = self.views[value]
            self.views[value] = View(self.build.view(copy, *shaped(view.access().buffer)), view.at)

    def results(self, values: Sequence[SSAValue]) -> list[SSAValue]:
        buffers: dict[int, SSAValue] = {}
        for number, value in enumerate(values):
            if number not in self._pairs:
                buffer = self.stored(value)
                root = root_of(buffer)
                is_borrowed = isinstance(root.owner, Block | kernel.ConstantOp)
                if is_borrowed or root in map(root_of, buffers.values()):
                    buffer = copied(self.build, View.of(buffer), *shaped(buffer))
                buffers[number] = buffer
        owed = {
            argument: value
            for argument, value in self._owed.items()
            if self.views[value].contiguous_buffer(shape_of(value)) is None
            or _root(self.views[value]) is not argument
        }
        for value in owed.values():
            if isinstance(root := _root(self.views[value]), BlockArgument) and root in owed:
                self._move_out(value)
        for argument, value in owed.items():
            copy_into(self.build, self.views[value], shape_of(value), View.of(argument))
        return [(buffers | self._pairs)[number] for number in range(len(values))]
