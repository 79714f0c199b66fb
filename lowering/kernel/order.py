"""Where the ops of a function stand, and which of them write or touch each buffer."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue

from ...dialects.kernel import ops as kernel
from ...dialects.kernel.apply import ApplyOp, core_may_fail
from ...dialects.kernel.ops import root_of, written_buffers
from ...dialects.support.building import find_function


def has_checks(op: Operation) -> bool:
    """Whether the op may end the call."""
    if isinstance(op, ApplyOp):
        return core_may_fail(find_function(op, op.callee))
    return any(isinstance(nested, kernel.CheckOp) for nested in op.walk())


def lifetimes(ops: Iterable[Operation]) -> dict[SSAValue, tuple[Operation, Operation]]:
    """The first and the last op that touches each buffer that is neither given nor returned."""
    spans: dict[SSAValue, tuple[Operation, Operation]] = {}
    for op in ops:
        if isinstance(op, kernel.AllocOp | kernel.ViewOp):
            continue
        for root in map(root_of, (*op.operands, *op.results)):
            if isinstance(root.owner, Operation):
                spans[root] = (spans.get(root, (op,))[0], op)
    return {root: span for root, span in spans.items() if not isinstance(span[1], func.ReturnOp)}


class Order:
    def __init__(self, function: func.FuncOp) -> None:
        self.ops = list(function.body.ops)
        self.positions = {op: position for position, op in enumerate(self.ops)}
        self.writes: dict[SSAValue, list[int]] = defaultdict(list)
        for op, position in self.positions.items():
            for buffer in written_buffers(op):
                self.writes[root_of(buffer)].append(position)

    def is_written(self, root: SSAValue, after: int, before: int) -> bool:
        writes = self.writes.get(root, [])
        return bisect_right(writes, after) < bisect_left(writes, before)

    def only_writer(self, buffer: SSAValue) -> kernel.LoopOp | None:
        writes = self.writes.get(buffer, [])
        op = self.ops[writes[0]] if len(writes) == 1 else None
        return op if isinstance(op, kernel.LoopOp) and buffer in op.operands else None
