"""`convert-coll-to-kernel`: from ops on tensors to kernels on buffers.

Each op of the `trace` dialect says what its kernels are. Which buffers they may overwrite is
decided in `bufferization.py`, which the patterns consult through their `ConversionState`.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects.coll.ops import CollectiveOp
from ...dialects.interfaces import Bufferizable
from ...dialects.kernel.functions import KernelFuncOp
from ...dialects.kernel.scalars import ReadOp, WriteOp
from ...dialects.kernel.views import View
from ...dialects.support.in_place import in_place_pairs
from ...dialects.support.shaped import buffer_type, shape_of, shaped
from ...dialects.trace.scalars import FromScalarOp, ItemOp
from ...dialects.trace.shapes import ReshapeOp
from ...dialects.trace.vectorize import VectorizeOp
from ..rewriting import tensor_functions
from .bufferization import Bufferization
from .calls import ConvertCall, ConvertKernelCall
from .regions import REGION_PATTERNS
from .state import BufferizePattern, ConversionState, refusal
from .vectorize import ConvertVectorize, erase_scalar_functions


class ReshapeInPlace(BufferizePattern):
    """What must lie in a donated argument stays a view of all of it, so that it can be written."""

    def matches(self, op: ReshapeOp) -> bool:
        return op.result in self.state.blocks[op.parent].in_place

    def convert(self, op: ReshapeOp, buffers: Bufferization) -> None:
        reshaped = buffers.build.view(buffers.contiguous(op.inputs[0]), shape_of(op.result))
        self.state.replace(op, [View.of(reshaped)])


class ConvertByRule(BufferizePattern):
    """Any op that has a rule for its kernels, also one from a plugin."""

    def convert(self, op: Bufferizable, buffers: Bufferization) -> None:
        view = op.bufferize(buffers)
        if isinstance(view.source, SSAValue) and view.source.name_hint is None:
            view.source.name_hint = op.results[0].name_hint
        self.state.replace(op, [view])


class ConvertCollective(BufferizePattern):
    """To the same collective, on buffers."""

    def convert(self, op: CollectiveOp, buffers: Bufferization) -> None:
        operands, type_ = list(map(buffers.contiguous, op.inputs)), buffer_type(*shaped(op.result))
        result = buffers.build.value(type(op), operands, type_, **op.properties)
        self.state.replace(op, [View.of(result)])


class ConvertItem(BufferizePattern):
    def convert(self, op: ItemOp, buffers: Bufferization) -> None:
        scalar = buffers.build.value(ReadOp, [buffers.contiguous(op.inputs[0])], op.result.type)
        scalar.name_hint = op.result.name_hint
        op.result.replace_all_uses_with(scalar)
        self.state.replace(op, [])


class ConvertFromScalar(BufferizePattern):
    def convert(self, op: FromScalarOp, buffers: Bufferization) -> None:
        buffer = buffers.build.alloc(*shaped(op.result))
        buffer.name_hint = op.result.name_hint
        buffers.build.create(WriteOp, [op.inputs[0], buffer])
        self.state.replace(op, [View.of(buffer)])


class ConvertReturn(BufferizePattern):
    """Gives each result a buffer of its own, or stores it in its donated argument."""

    def convert(self, op: func.ReturnOp, buffers: Bufferization) -> None:
        function = op.parent_op()
        assert isinstance(function, func.FuncOp)
        donated = dict(zip(in_place_pairs(function), buffers.final_values))
        others = [value for number, value in enumerate(op.operands) if number not in donated]
        fresh = iter(buffers.fresh_results(others))
        buffers.store(buffers.final_values)
        self.state.close(op, [donated.get(n) or next(fresh) for n in range(len(op.operands))])
        function.update_function_type()


PATTERNS = (
    ReshapeInPlace,
    ConvertByRule,
    ConvertCollective,
    ConvertVectorize,
    ConvertCall,
    ConvertKernelCall,
    ConvertItem,
    ConvertFromScalar,
    *REGION_PATTERNS,
    ConvertReturn,
)


@dataclass(frozen=True)
class ConvertToKernelPass(ModulePass):
    """Moves a per-rank function from tensors to buffers, with a kernel for each computing op.

    The function must have no placements or composites left, and its dtypes must be legalised. Views
    and uniform constants become part of their users' indices and bodies. Collectives stay, on
    buffers. Updates and scatters write in place where that is safe. Every result has a buffer of
    its own, or else that of its `abi.in_place` argument. Of such an argument, only the elements
    that the function writes are stored.

    Loops and branches stay, and carry only scalars. A tensor that one carried or gave is a buffer
    from outside it, which its regions overwrite. A call becomes `kernel.enter`.
    """

    name = "convert-coll-to-kernel"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        vectorized = {o.callee.string_value() for o in op.walk() if isinstance(o, VectorizeOp)}
        for function in tensor_functions(op):
            ConversionState(function).run(PATTERNS, refusal)
        for symbol in list(op.ops):
            if isinstance(symbol, KernelFuncOp):
                Rewriter.erase_op(symbol)
        erase_scalar_functions(op, vectorized)
