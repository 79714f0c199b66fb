"""What the patterns of `convert-coll-to-kernel` share while they convert one function.

A tensor does not become an SSA value but a `View`, so a pattern cannot replace its op at once. It
emits kernels before the op, and records where the results lie. The op is erased when its whole
block is converted.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue

from ...dialects.coll.ops import CollectiveOp
from ...dialects.interfaces import FactoredOp
from ...dialects.kernel.builder import KernelBuilder
from ...dialects.kernel.functions import EnterOp
from ...dialects.kernel.ops import RequireOp
from ...dialects.kernel.views import View
from ...dialects.support.building import refuse
from ...dialects.support.control_flow import is_scalar_op, nested_ops
from ...dialects.support.in_place import in_place_pairs
from ...dialects.support.shaped import BufferType, DistTensorType, buffer_type, is_shaped, shaped
from ...dialects.trace.base import TraceOp, has_complex
from ..rewriting import Conversion, ConversionPattern, builder_before, unexpected
from ..trace.decompose import is_composite
from .bufferization import Bufferization
from .writes import keep_writes_in_place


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
        ops = (op for op in nested_ops(block) if not is_scalar_op(op))
        super().__init__(function, [op for op in ops if not isinstance(op, RequireOp | EnterOp)])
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
        returned, pairs = self.pending[0].operands, in_place_pairs(function).items()
        final_values = {arguments[block.args[n]]: returned[result] for result, n in pairs}
        self.open(block, {x: View.of(buffer) for x, buffer in arguments.items()}, final_values)
        self.blocks[block].final_values = final_values

    def open(self, block: Block, views: dict[SSAValue, View], donated: Iterable[SSAValue]) -> None:
        """Begin a block, whose arguments and captured tensors lie at `views`."""
        self.blocks[block] = Bufferization(block, donated, self._in_place)
        for value, view in views.items():
            self.blocks[block].define(value, view)

    def convert(self, op: Operation, pattern: ConversionPattern[Any]) -> None:
        """The pattern gets the `Bufferization` of the op's block, which emits before the op."""
        if _missing_pass(op) is not None:
            raise refusal(op)
        buffers = self.blocks[op.parent]
        buffers.build = builder_before(op, KernelBuilder)
        if isinstance(op, FactoredOp):
            buffers.build.require(op.requirements())
        pattern.convert(op, buffers)

    def replace(self, op: Operation, views: Sequence[View]) -> None:
        """`views` says where the op's tensor results lie."""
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


BufferizePattern = ConversionPattern[ConversionState]
