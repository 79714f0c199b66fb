"""Turns calls on tensors into kernels on buffers."""

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from ...dialects.coll import ops as coll
from ...dialects.dist.calls import CallOp, sizes_of
from ...dialects.kernel.apply import ApplyOp
from ...dialects.kernel.functions import EnterOp, KernelFuncOp
from ...dialects.kernel.ops import Access
from ...dialects.support.cores import CoreSignature
from ...dialects.support.shaped import shape_of, shaped
from ...dialects.support.syntax import NumberAttr
from .bufferization import Storage


def _apply_core(op: CallOp, ins: list[SSAValue], outs: list[SSAValue]) -> Operation:
    """One call, in which every dimension is a core dimension with a name of its own."""
    accesses = [Access(buffer, (None,) * len(shape_of(buffer))) for buffer in (*ins, *outs)]
    dims = tuple(
        tuple(f"d{number}_{dim}" for dim in range(len(access.at)))
        for number, access in enumerate(accesses)
    )
    signature = StringAttr(str(CoreSignature(dims[: len(ins)], dims[len(ins) :])))
    call = ApplyOp.of((), (), accesses[: len(ins)], accesses[len(ins) :])
    return call.calling(op.callee, signature, sizes_of(op))


def called(storage: Storage, op: CallOp | coll.RunOp) -> list[SSAValue]:
    """The results' buffers. A `kernel.func` is inlined, so that it fuses with its neighbours."""
    build, ins = storage.build, list(map(storage.stored, op.operands))
    outs = [build.alloc(*shaped(result)) for result in op.results]
    if isinstance(op, coll.RunOp):
        build.create(EnterOp, [*ins, *outs], input_count=NumberAttr(len(ins)), **op.properties)
    elif (kernel := op.bound_kernel("inlined")) is None:
        build.insert(_apply_core(op, ins, outs))
    else:
        values: dict[SSAValue, SSAValue] = dict(zip(kernel.body.block.args, (*ins, *outs)))
        for own in kernel.body.ops:
            build.builder.insert(own.clone(values))
    return outs


def erase_kernel_functions(module: ModuleOp) -> None:
    for op in list(module.ops):
        if isinstance(op, KernelFuncOp):
            Rewriter.erase_op(op)
