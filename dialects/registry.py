"""The dialects that Meshwright adds to xDSL's."""

from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.ir import Dialect

from .chunk.steps import Chunk
from .coll.exchange import ExchangeOp, LayoutAttr
from .coll.ops import GROUP_OPS, RunOp
from .dist.calls import CallLocalOp, CallOp
from .dist.ops import AnnotateOp, MeshOp, RedistributeOp, ReplicaToShardOp
from .kernel import apply, functions, matmul, memory, ops, ordered, scalars, tasks, tiles
from .loop import ops as loop
from .loop.launches import LAUNCH_OPS
from .simd.ops import Simd
from .stack.ops import Stack
from .support.literal import LiteralAttr
from .support.shaped import BufferType, DistTensorType, DTypeAttr, SymbolicTensorType
from .support.syntax import ATTRIBUTES
from .trace.composites import ArgReduceOp, MeanOp, SoftmaxOp, VarOp
from .trace.gradients import GRADIENT_OPS
from .trace.ops import PRIMITIVE_OPS
from .trace.scalars import FromScalarOp, ItemOp
from .trace.vectorize import VectorizeOp

Trace = Dialect(
    "trace",
    [
        *PRIMITIVE_OPS,
        *(MeanOp, VarOp, SoftmaxOp, ArgReduceOp),
        *(VectorizeOp, *GRADIENT_OPS, ItemOp, FromScalarOp),
    ],
    [SymbolicTensorType, LiteralAttr, DTypeAttr, *ATTRIBUTES],
)
Dist = Dialect(
    "dist",
    [MeshOp, AnnotateOp, RedistributeOp, ReplicaToShardOp, CallOp, CallLocalOp],
    [DistTensorType],
)
Coll = Dialect("coll", [*GROUP_OPS, ExchangeOp, RunOp], [LayoutAttr])
Kernel = Dialect(
    "kernel",
    [
        *(memory.AllocOp, memory.ConstantOp, memory.ViewOp, ops.RequireOp),
        *(ops.MapOp, ops.IndexOp, ops.ReduceOp, ops.LoadOp, ops.CheckOp, ops.YieldOp),
        *(matmul.MatmulOp, ordered.ScanOp, ordered.ScatterOp, apply.ApplyOp, tiles.TilesOp),
        *(tasks.LaunchOp, tasks.CallOp, tasks.GemmOp, tasks.FailOp, apply.InvokeOp),
        *(functions.KernelFuncOp, functions.EnterOp, scalars.ReadOp, scalars.WriteOp),
    ],
    [BufferType, ops.IndicesAttr],
)
Loop = Dialect("loop", [*loop.STAGED_OPS, *LAUNCH_OPS], [loop.StateType, loop.ViewType])
DIALECTS = (Trace, Dist, Coll, Kernel, Chunk, Loop, Simd, Stack)


def new_context() -> Context:
    context = Context()
    for name, factory in get_all_dialects().items():
        context.register_dialect(name, factory)
    for dialect in DIALECTS:
        context.load_dialect(dialect)
    return context
