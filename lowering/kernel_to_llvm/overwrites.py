"""Finds where a function begins to overwrite its arguments, and so can no longer be interrupted."""

from collections.abc import Sequence

from xdsl.dialects import func, memref, vector
from xdsl.ir import Operation, SSAValue, Use

from ...dialects.kernel.ops import root_of, written_buffers
from ...dialects.kernel.tasks import CallOp, GemmOp, LaunchOp
from ...dialects.simd import ops as simd
from ...dialects.support.building import find_function
from ...dialects.support.in_place import in_place_pairs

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


def first_overwrite(function: func.FuncOp) -> Operation | None:
    """The first step that may write to an argument."""
    arguments = {function.args[number] for number in in_place_pairs(function).values()}
    steps = function.body.block.ops if arguments else ()
    return next((op for op in steps if arguments.intersection(map(root_of, _may_write(op)))), None)
