"""Finds where a function begins to overwrite its arguments.

From there on Ctrl-C waits, so that a call has changed either nothing or everything. But a loop may
never end. If one runs there or later, Ctrl-C waits only for the end of a trip: see `polling.py`.
"""

from collections.abc import Mapping, Sequence
from itertools import dropwhile
from typing import NamedTuple

from xdsl.dialects import func, memref, vector
from xdsl.ir import Operation, SSAValue, Use

from ...dialects.kernel.functions import EnterOp
from ...dialects.kernel.ops import possible_roots, written_buffers
from ...dialects.kernel.tasks import CallOp, GemmOp, LaunchOp
from ...dialects.simd import ops as simd
from ...dialects.support.building import find_function
from ...dialects.support.control_flow import LoopOp, RegionOp, nested_ops
from ...dialects.support.in_place import in_place_pairs
from .converter import Summary


class Overwrite(NamedTuple):
    op: Operation
    """The first op of a function's body that may write to an argument."""
    has_loops: bool
    """Whether a loop runs there or later."""


_READS = (memref.LoadOp, vector.LoadOp, vector.MaskedLoadOp, simd.GatherOp, simd.PrefetchOp)
_GEMM_OUTPUT = 6


def _only_reads(use: Use) -> bool:
    op = use.operation
    return isinstance(op, _READS) or (isinstance(op, GemmOp) and use.index != _GEMM_OUTPUT)


def _may_write(op: Operation) -> Sequence[SSAValue]:
    """`written_buffers`, but looking into a task function, and knowing a collective's input."""
    if isinstance(op, LaunchOp):
        task = find_function(op, op.callee)
        pairs = zip(op.inputs, task.body.block.args if task.body.blocks else ())
        return [buffer for buffer, memory in pairs if not all(map(_only_reads, memory.uses))]
    return op.inputs[1:] if isinstance(op, CallOp) else written_buffers(op)


def may_loop(op: Operation, summaries: Mapping[str, Summary]) -> bool:
    """Whether it is a loop, or calls a function with one."""
    if isinstance(op, EnterOp):
        return summaries[op.callee.string_value()].has_loops
    return isinstance(op, LoopOp)


def first_overwrite(function: func.FuncOp, summaries: Mapping[str, Summary]) -> Overwrite | None:
    arguments = {function.args[number] for number in in_place_pairs(function).values()}
    body, first = function.body.block, None
    for op in nested_ops(body) if arguments else ():
        written = () if isinstance(op, RegionOp) else _may_write(op)
        if first is None and any(arguments.intersection(possible_roots(x)) for x in written):
            first = body.find_ancestor_op_in_block(op)
    later = dropwhile(lambda op: op is not first, nested_ops(body))
    return None if first is None else Overwrite(first, any(may_loop(op, summaries) for op in later))
