"""The dialects that Meshwright adds to xDSL's."""

from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.ir import Dialect

from .chunk_steps import Chunk
from .coll import GROUP_OPS, RunOp
from .coll_exchange import ExchangeOp, LayoutAttr
from .dist import PLACING_OPS, MeshOp
from .dist_calls import CallLocalOp, CallOp
from .kernel import LOOP_OPS, IndicesAttr
from .kernel_apply import ApplyOp, InvokeOp
from .kernel_functions import EnterOp, KernelFuncOp
from .kernel_matmul import MatmulOp
from .kernel_ordered import ORDERED_OPS
from .kernel_tasks import TASK_OPS
from .kernel_tiles import TilesOp
from .literal import LiteralAttr
from .shaped import BufferType, DistTensorType, DTypeAttr, SymbolicTensorType
from .simd import Simd
from .syntax import ATTRIBUTES
from .trace import PRIMITIVE_OPS
from .trace_composites import COMPOSITE_OPS
from .trace_gradients import GRADIENT_OPS
from .trace_vectorize import VectorizeOp

Trace = Dialect(
    "trace",
    [*PRIMITIVE_OPS, *COMPOSITE_OPS, VectorizeOp, *GRADIENT_OPS],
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
