"""What the patterns of `convert-coll-to-kernel` share while they convert one function.

A tensor does not become an SSA value but a `View`, so a pattern cannot replace its op at once. It
emits kernels before the op, and records where the results lie. The op is erased when its whole
block is converted.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue

from ...dialects.coll.ops import CollectiveOp
from ...dialects.interfaces import FactoredOp
from ...dialects.kernel.builder import KernelBuilder
from ...dialects.kernel.functions import EnterOp
from ...dialects.kernel.ops import RequireOp
from ...dialects.kernel.views import View
from ...dialects.stack.ops import EmptyOp
from ...dialects.support.building import refuse
from ...dialects.support.control_flow import RegionOp, RegionTerminator, is_scalar_op, nested_ops
from ...dialects.support.in_place import in_place_pairs
from ...dialects.support.shaped import BufferType, DistTensorType, buffer_type, is_shaped, shaped
from ...dialects.trace.base import TraceOp, has_complex
from ..rewriting import Conversion, builder_before, unexpected
from ..trace.decompose import is_composite
from .bufferization import Bufferization
from .writes import keep_writes_in_place

Views = Sequence[View]
"""Where the tensors lie that an op gives."""
_Unchanged = RequireOp | EnterOp | EmptyOp


def is_tensor(value: SSAValue) -> bool:
    return is_shaped(value.type) and not isinstance(value.type, BufferType)


def _missing_pass(op: Operation) -> str | None:
    """The pass that must run before this op can be converted, if any."""
    if is_composite(op):
        return "trace-decompose"
    if any(isinstance(type_, DistTensorType) for type_ in (*op.operand_types, *op.result_types)):
        return "lower-to-coll"
    if (isinstance(op, TraceOp) and not op.has_legal_dtypes()) or (
        isinstance(op, CollectiveOp) and has_complex(op)
    ):
        return "trace-legalize-dtypes"
    return None


def refusal(op: Operation) -> Exception:
    if (remedy := _missing_pass(op)) == "lower-to-coll":
        return refuse(op, f"{op.name} is not yet per rank; run {remedy} first")
    return unexpected(op, "convert-coll-to-kernel", remedy)


class ConversionState(Conversion):
    def __init__(self, function: func.FuncOp) -> None:
        self._in_place, block = keep_writes_in_place(function), function.body.block
        ops = [op for op in nested_ops(block) if not is_scalar_op(op)]
        super().__init__(function, [op for op in ops if not isinstance(op, _Unchanged)])
        self._replaced: dict[Block | None, list[Operation]] = defaultdict(list)
        self.blocks: dict[Block | None, Bufferization] = {}
        """Those that are being converted."""
        self.donated: dict[Operation, list[SSAValue]] = {}
        """The buffers that each loop or branch may overwrite."""
        self.passed: dict[Operation, list[SSAValue]] = {}
        """The buffers of the tensors that each `scf.while` passes on from its condition."""

        arguments: dict[SSAValue, SSAValue] = {}
        for tensor in block.args:
            arguments[tensor] = block.insert_arg(buffer_type(*shaped(tensor)), len(block.args))
            arguments[tensor].name_hint = tensor.name_hint
        self._in_place.update([arguments[x] for x in arguments if x in self._in_place])
        returned, pairs = ops[-1].operands, in_place_pairs(function).items()
        final_values = {arguments[block.args[n]]: returned[result] for result, n in pairs}
        self.open(block, {x: View.of(buffer) for x, buffer in arguments.items()}, final_values)
        self.buffers = self.blocks[block]
        """The block of the op that is being converted. It emits before that op."""
        self.buffers.final_values = final_values

    def open(self, block: Block, views: dict[SSAValue, View], donated: Iterable[SSAValue]) -> None:
        """Begin a block, whose arguments and captured tensors lie at `views`."""
        self.blocks[block] = Bufferization(block, donated, self._in_place)
        for value, view in views.items():
            self.blocks[block].define(value, view)

    def begin(self, op: Operation) -> None:
        if _missing_pass(op) is not None:
            raise refusal(op)
        self.buffers = self.blocks[op.parent]
        self.buffers.build = builder_before(op, KernelBuilder)
        if isinstance(op, FactoredOp):
            self.buffers.build.require(op.requirements())

    def record(self, op: Operation, views: Views) -> None:
        """A loop or a branch is replaced only at its last terminator, and a terminator stays."""
        if not isinstance(op, RegionOp | RegionTerminator | func.ReturnOp):
            self.replace(op, views)

    def replace(self, op: Operation, views: Views) -> None:
        buffers = self.blocks[op.parent]
        for result, view in zip(filter(is_tensor, op.results), views, strict=True):
            buffers.define(result, view)
        buffers.finish(op)
        self._replaced[op.parent].append(op)

    def close(self, terminator: Operation, operands: Sequence[SSAValue]) -> None:
        """End a block with these operands, and erase all that is left of its tensors."""
        terminator.operands = operands
        block = self.blocks.pop(terminator.parent).block
        for op in reversed(self._replaced.pop(block, ())):
            block.erase_op(op)
        for argument in filter(is_tensor, block.args[::-1]):
            block.erase_arg(argument)
