"""Converts calls on tensors to calls that fill their callers' buffers."""

from xdsl.dialects import func
from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation, SSAValue

from ...dialects.coll import ops as coll
from ...dialects.dist import calls as dist
from ...dialects.kernel.apply import ApplyOp
from ...dialects.kernel.functions import EnterOp
from ...dialects.kernel.ops import Access
from ...dialects.kernel.views import View
from ...dialects.support.building import find_function, refuse
from ...dialects.support.cores import CoreSignature
from ...dialects.support.in_place import IN_PLACE, in_place_pairs
from ...dialects.support.shaped import shape_of, shaped
from ...dialects.support.syntax import NumberAttr
from .bufferization import Bufferization
from .state import ConversionState, Views, is_tensor


def _ins_and_outs(op: Operation, buffers: Bufferization) -> tuple[list[SSAValue], list[SSAValue]]:
    ins = list(map(buffers.contiguous, op.operands))
    return ins, [buffers.build.alloc(*shaped(result)) for result in op.results]


def convert_call(op: func.CallOp | coll.RunOp, state: ConversionState) -> Views | None:
    """To a `kernel.enter` of the callee, which is converted like any other function."""
    callee = find_function(op, op.callee)
    if callee.is_declaration or not all(map(is_tensor, (*op.operands, *op.results))):
        return None
    if in_place_pairs(callee):
        raise refuse(op, f"{op.callee} has {IN_PLACE}, so only an inlined call can run it")
    ins, outs = _ins_and_outs(op, state.buffers)
    count = NumberAttr(len(ins))
    state.buffers.build.create(EnterOp, [*ins, *outs], input_count=count, **op.properties)
    return list(map(View.of, outs))


def convert_kernel_call(op: dist.CallOp, state: ConversionState) -> Views:
    """Inlines a `kernel.func`, so that it fuses with its neighbours, or applies a core function."""
    ins, outs = _ins_and_outs(op, state.buffers)
    if (callee := op.bound_kernel("inlined")) is None:
        state.buffers.build.insert(_applied_once(op, ins, outs))
    else:
        values: dict[SSAValue, SSAValue] = dict(zip(callee.body.block.args, (*ins, *outs)))
        for nested in callee.body.ops:
            state.buffers.build.builder.insert(nested.clone(values))
    return list(map(View.of, outs))


def _applied_once(op: dist.CallOp, ins: list[SSAValue], outs: list[SSAValue]) -> Operation:
    """One call, in which every dimension is a core dimension with a name of its own."""
    accesses = [Access(buffer, (None,) * len(shape_of(buffer))) for buffer in (*ins, *outs)]
    dims = tuple(
        tuple(f"d{number}_{dim}" for dim in range(len(access.at)))
        for number, access in enumerate(accesses)
    )
    signature = StringAttr(str(CoreSignature(dims[: len(ins)], dims[len(ins) :])))
    call = ApplyOp.of((), (), accesses[: len(ins)], accesses[len(ins) :])
    return call.calling(op.callee, signature, dist.sizes_of(op))
