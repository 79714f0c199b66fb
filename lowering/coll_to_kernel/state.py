"""What the patterns of `convert-coll-to-kernel` share while they convert one function.

A tensor does not become an SSA value but a `View`, so a pattern cannot replace its op at once. It
emits kernels before the op, and records where the results lie. As in MLIR's dialect conversion, the
op is erased later: here, when its whole block is converted.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar, get_type_hints

from xdsl.builder import Builder
from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint

from ...dialects.coll.ops import CollectiveOp
from ...dialects.interfaces import FactoredOp
from ...dialects.kernel.builder import KernelBuilder
from ...dialects.kernel.functions import EnterOp
from ...dialects.kernel.ops import RequireOp
from ...dialects.kernel.views import View
from ...dialects.support.control_flow import is_scalar_op, nested_ops
from ...dialects.support.in_place import in_place_pairs
from ...dialects.support.shaped import BufferType, DistTensorType, buffer_type, is_shaped, shaped
from ...dialects.trace.base import TraceOp, has_complex
from ..trace.decompose import is_composite
from .bufferization import Bufferization
from .writes import keep_writes_in_place

OpT = TypeVar("OpT", bound=Operation)


def is_tensor(value: SSAValue) -> bool:
    return is_shaped(value.type) and not isinstance(value.type, BufferType)


def missing_pass(op: Operation) -> str | None:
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


class ConversionState:
    def __init__(self, function: func.FuncOp) -> None:
        self._in_place, block = keep_writes_in_place(function), function.body.block
        ops = (op for op in nested_ops(block) if not is_scalar_op(op))
        self._pending = [op for op in ops if not isinstance(op, RequireOp | EnterOp)][::-1]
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
        returned, pairs = self._pending[0].operands, in_place_pairs(function).items()
        final_values = {arguments[block.args[n]]: returned[result] for result, n in pairs}
        self.open(block, {x: View.of(buffer) for x, buffer in arguments.items()}, final_values)
        self.blocks[block].final_values = final_values

    def open(self, block: Block, views: dict[SSAValue, View], donated: Iterable[SSAValue]) -> None:
        """Begin a block, whose arguments and captured tensors lie at `views`."""
        self.blocks[block] = Bufferization(block, donated, self._in_place)
        for value, view in views.items():
            self.blocks[block].define(value, view)

    def is_next(self, op: Operation) -> bool:
        """Whether it is the first op that is not converted. Later ones may need its results."""
        return bool(self._pending) and self._pending[-1] is op

    def is_legal(self, op: Operation) -> bool:
        """Of an op that no pattern took, only the first is at fault."""
        return not self.is_next(op)

    def start(self, op: Operation, rewriter: PatternRewriter) -> Bufferization:
        rewriter.notify_op_modified(self._pending.pop())
        buffers = self.blocks[op.parent]
        buffers.build = KernelBuilder(Builder(InsertPoint.before(op)), op.location)
        if isinstance(op, FactoredOp):
            buffers.build.require(op.requirements())
        return buffers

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


@dataclass
class BufferizePattern(RewritePattern, ABC, Generic[OpT]):
    """Converts the ops of the type that `rewrite` takes, each after all those before it."""

    state: ConversionState

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._op_type: type[OpT] = get_type_hints(cls.rewrite)["op"]

    def matches(self, op: OpT) -> bool:
        return True

    @abstractmethod
    def rewrite(self, op: OpT, buffers: Bufferization) -> None:
        """`buffers` is the state of the op's block, and emits before the op."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, self._op_type) or not self.state.is_next(op):
            return
        if self.matches(op) and missing_pass(op) is None:
            self.rewrite(op, self.state.start(op, rewriter))
