"""The order of the ops in a block, and which of them write or touch each buffer.

A loop or a branch counts as one op of its block, which reads and writes all that its regions do.
So a buffer from outside a loop is alive for the whole loop, and what one trip leaves in it is safe
for the next.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsTerminator

from ...dialects.kernel import ops as kernel
from ...dialects.kernel.apply import ApplyOp, core_may_fail
from ...dialects.kernel.functions import EnterOp
from ...dialects.kernel.ops import possible_roots, root_of, written_buffers
from ...dialects.support.building import find_function
from ...dialects.support.control_flow import RegionOp, inner_blocks, nested_ops, used_values
from ...dialects.support.shaped import BufferType
from .copies import is_local


def has_checks(op: Operation) -> bool:
    """Whether the op, or one inside it, may end the call with an error."""
    return any(
        core_may_fail(find_function(nested, nested.callee))
        if isinstance(nested, ApplyOp)
        else isinstance(nested, (kernel.CheckOp, kernel.RequireOp, EnterOp))
        for nested in op.walk()
    )


def _touches(ops: Iterable[Operation]) -> Iterator[tuple[Operation, SSAValue]]:
    """For the ops of one block, the roots that each reads or writes.

    A buffer that a loop or a branch gives may lie in any root that the loop or branch touches.
    """
    given: dict[SSAValue, dict[SSAValue, None]] = {}
    for op in ops:
        if isinstance(op, (kernel.AllocOp, kernel.ViewOp)):
            continue
        roots: dict[SSAValue, None] = {}
        for value in used_values(op) if isinstance(op, RegionOp) else (*op.operands, *op.results):
            if isinstance(value.type, BufferType):
                roots |= given.get(root := root_of(value)) or {root: None}
        if isinstance(op, RegionOp):
            given |= dict.fromkeys(op.results, roots)
        yield from ((op, root) for root in roots)


def lifetimes(ops: Iterable[Operation]) -> dict[SSAValue, tuple[Operation, Operation]]:
    """For the ops of one block: the first and the last that touches each buffer that they define.

    A buffer that the block returns is left out.
    """
    spans: dict[SSAValue, tuple[Operation, Operation]] = {}
    for op, root in _touches(ops):
        if is_local(root, op.parent):
            spans[root] = (spans.get(root, (op,))[0], op)
    return {root: span for root, span in spans.items() if not span[1].has_trait(IsTerminator)}


def lifetime_events(block: Block) -> Iterator[tuple[SSAValue, bool]]:
    """Each allocation of a block and its regions: with True as its life starts, False as it ends.

    Two that are not alive at once in this sequence never are when the block runs.
    """
    starts, ends = (defaultdict[Operation, list[SSAValue]](list) for _ in range(2))
    for root, (first, last) in lifetimes(block.ops).items():
        if isinstance(root.owner, kernel.AllocOp):
            starts[first].append(root)
            ends[last].append(root)
    for op in block.ops:
        yield from ((root, True) for root in starts[op])
        for inner in inner_blocks(op):
            yield from lifetime_events(inner)
        yield from ((root, False) for root in ends[op])


def carries_buffers(function: func.FuncOp) -> bool:
    """If so, two roots may be the same memory."""
    carriers = (op for op in nested_ops(function.body.block) if isinstance(op, RegionOp))
    types = (type_ for op in carriers for type_ in (*op.operand_types, *op.result_types))
    return any(isinstance(type_, BufferType) for type_ in types)


class Order:
    """The positions of a block's ops, and of those that write each root, within one run of it."""

    def __init__(self, block: Block) -> None:
        self.block, self.ops = block, list(block.ops)
        self.positions = {op: position for position, op in enumerate(self.ops)}
        self.writes: dict[SSAValue, list[int]] = defaultdict(list)
        for op, position in self.positions.items():
            for root in possible_roots(*written_buffers(op)):
                self.writes[root].append(position)

    @cached_property
    def touches(self) -> dict[SSAValue, list[int]]:
        """The positions of the ops that read or write each root."""
        touches: dict[SSAValue, list[int]] = defaultdict(list)
        for op, root in _touches(self.ops):
            touches[root].append(self.positions[op])
        return touches

    def next_touch(self, root: SSAValue, op: Operation) -> Operation | None:
        """The first op of the block after `op` that reads or writes the root."""
        touches = self.touches[root]
        later = bisect_right(touches, self.positions[op])
        return self.ops[touches[later]] if later < len(touches) else None

    def is_written(self, root: SSAValue, after: int, before: int) -> bool:
        """Whether an op strictly between two positions may write it."""
        lists = (self.writes.get(candidate, []) for candidate in possible_roots(root))
        return any(bisect_right(writes, after) < bisect_left(writes, before) for writes in lists)

    def only_writer(self, buffer: SSAValue) -> kernel.KernelOp | None:
        """None for a buffer from outside the block too, which may be written there."""
        writes, owner = self.writes.get(buffer, []), root_of(buffer).owner
        is_defined_here = owner is self.block or owner in self.positions
        op = self.ops[writes[0]] if len(writes) == 1 and is_defined_here else None
        return op if isinstance(op, kernel.KernelOp) and buffer in op.operands else None
