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
from ...dialects.stack.ops import STACK, PopIntoOp, PopOp, PushOp
from ...dialects.support.in_place import in_place_pairs
from ...dialects.support.shaped import buffer_type, shape_of, shaped
from ...dialects.trace.scalars import FromScalarOp, ItemOp
from ...dialects.trace.shapes import ReshapeOp
from ...dialects.trace.vectorize import VectorizeOp
from ..rewriting import tensor_functions
from .calls import convert_call, convert_kernel_call
from .regions import REGION_PATTERNS
from .state import ConversionState, Views, refusal
from .vectorize import convert_vectorize, erase_scalar_functions


def reshape_in_place(op: ReshapeOp, state: ConversionState) -> Views | None:
    """What must lie in a donated argument stays a view of all of it, so that it can be written."""
    if op.result not in state.buffers.in_place:
        return None
    whole = state.buffers.contiguous(op.inputs[0])
    return [View.of(state.buffers.build.view(whole, shape_of(op.result)))]


def convert_by_rule(op: Bufferizable, state: ConversionState) -> Views:
    """Any op that has a rule for its kernels, also one from a plugin."""
    view = op.bufferize(state.buffers)
    if isinstance(view.source, SSAValue) and view.source.name_hint is None:
        view.source.name_hint = op.results[0].name_hint
    return [view]


def convert_collective(op: CollectiveOp, state: ConversionState) -> Views:
    """To the same collective, on buffers."""
    operands = list(map(state.buffers.contiguous, op.inputs))
    type_ = buffer_type(*shaped(op.result))
    return [View.of(state.buffers.build.value(type(op), operands, type_, **op.properties))]


def convert_item(op: ItemOp, state: ConversionState) -> Views:
    buffer = state.buffers.contiguous(op.inputs[0])
    scalar = state.buffers.build.value(ReadOp, [buffer], op.result.type)
    scalar.name_hint = op.result.name_hint
    op.result.replace_all_uses_with(scalar)
    return []


def convert_from_scalar(op: FromScalarOp, state: ConversionState) -> Views:
    buffer = state.buffers.build.alloc(*shaped(op.result))
    buffer.name_hint = op.result.name_hint
    state.buffers.build.create(WriteOp, [op.inputs[0], buffer])
    return [View.of(buffer)]


def convert_push(op: PushOp, state: ConversionState) -> Views:
    operands = [op.inputs[0], state.buffers.contiguous(op.element)]
    op.result.replace_all_uses_with(state.buffers.build.value(PushOp, operands, STACK))
    return []


def convert_pop(op: PopOp, state: ConversionState) -> Views:
    buffer = state.buffers.build.alloc(*shaped(op.element))
    buffer.name_hint = op.element.name_hint
    op.rest.replace_all_uses_with(state.buffers.build.value(PopIntoOp, [*op.inputs, buffer], STACK))
    return [View.of(buffer)]


def convert_return(op: func.ReturnOp, state: ConversionState) -> Views:
    """Gives each result a buffer of its own, or stores it in its donated argument."""
    function, buffers = state.function, state.buffers
    donated = dict(zip(in_place_pairs(function), buffers.final_values))
    others = [value for number, value in enumerate(op.operands) if number not in donated]
    fresh = iter(buffers.fresh_results(others))
    buffers.store(buffers.final_values)
    state.close(op, [donated.get(n) or next(fresh) for n in range(len(op.operands))])
    function.update_function_type()
    return []


PATTERNS = (
    reshape_in_place,
    convert_by_rule,
    convert_collective,
    convert_vectorize,
    convert_call,
    convert_kernel_call,
    convert_item,
    convert_from_scalar,
    convert_push,
    convert_pop,
    *REGION_PATTERNS,
    convert_return,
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
