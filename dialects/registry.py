"""The dialects that Meshwright adds to xDSL's."""

from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.ir import Dialect

from .chunk.steps import Chunk
from .coll.exchange import ExchangeOp, LayoutAttr
from .coll.ops import GROUP_OPS, RunOp
from .dist.calls import CallLocalOp, CallOp
from .dist.ops import PLACING_OPS, MeshOp
from .kernel import scalars as kernel_scalars
from .kernel.apply import ApplyOp, InvokeOp
from .kernel.functions import EnterOp, KernelFuncOp
from .kernel.matmul import MatmulOp
from .kernel.ops import LOOP_OPS, IndicesAttr
from .kernel.ordered import ORDERED_OPS
from .kernel.tasks import TASK_OPS
from .kernel.tiles import TilesOp
from .simd.ops import Simd
from .support.literal import LiteralAttr
from .support.shaped import BufferType, DistTensorType, DTypeAttr, SymbolicTensorType
from .support.syntax import ATTRIBUTES
from .trace import scalars as trace_scalars
from .trace.composites import COMPOSITE_OPS
from .trace.gradients import GRADIENT_OPS
from .trace.ops import PRIMITIVE_OPS
from .trace.vectorize import VectorizeOp

Trace = Dialect(
    "trace",
    [*PRIMITIVE_OPS, *COMPOSITE_OPS, VectorizeOp, *GRADIENT_OPS, *trace_scalars.SCALAR_OPS],
    [SymbolicTensorType, LiteralAttr, DTypeAttr, *ATTRIBUTES],
)
Dist = Dialect("dist", [MeshOp, *PLACING_OPS, CallOp, CallLocalOp], [DistTensorType])
Coll = Dialect("coll", [*GROUP_OPS, ExchangeOp, RunOp], [LayoutAttr])
Kernel = Dialect(
    "kernel",
    [
        *LOOP_OPS,
        MatmulOp,
        *ORDERED_OPS,
        ApplyOp,
        TilesOp,
        *TASK_OPS,
        InvokeOp,
        KernelFuncOp,
        EnterOp,
        *kernel_scalars.SCALAR_OPS,
    ],
    [BufferType, IndicesAttr],
)

DIALECTS = (Trace, Dist, Coll, Kernel, Chunk, Simd)


def new_context() -> Context:
    context = Context()
    for name, factory in get_all_dialects().items():
        context.register_dialect(name, factory)
    for dialect in DIALECTS:
        context.load_dialect(dialect)
    return context
