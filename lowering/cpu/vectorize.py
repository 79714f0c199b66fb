"""`kernel-vectorize`: `nest.py` chooses the loops of a kernel, and `emit.py` builds them."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, op_type_rewrite_pattern

from ...dialects.kernel import ops as kernel
from ...dialects.simd.builder import OPS
from ...dialects.support.building import refuse
from ...dialects.support.dtypes import NUMPY_DTYPES
from .emit import emit_map
from .machine import Cpu, CpuPass
from .nest import plan_nest
from .tasks import LaunchSizes, OutlinePattern

_SCALARS = {kernel.scalar_type(dtype) for dtype in NUMPY_DTYPES if dtype.kind != "c"}


def _body_key(op: kernel.MapOp) -> Hashable:
    """What the body computes. Raises CompileError for an op that cannot be vectorised."""
    numbers: dict[SSAValue, int] = {arg: n for n, arg in enumerate(op.body.block.args)}
    steps: list[Hashable] = [op.body.block.arg_types]
    for nested in op.body.ops:
        known = nested.name in OPS or isinstance(nested, kernel.BodyOp | kernel.IndexOp)
        if not known or len(nested.results) > 1:
            raise refuse(nested, f"{nested.name} is not supported in the body of a kernel")
        if not _SCALARS.issuperset(nested.result_types):
            raise refuse(nested, f"the body of a kernel cannot use type {nested.result_types[0]}")
        properties = () if isinstance(nested, kernel.IndexOp) else tuple(nested.properties.items())
        place = nested.location if isinstance(nested, kernel.CheckOp) else None
        operands = tuple(numbers[operand] for operand in nested.operands)
        steps.append((nested.name, operands, properties, nested.result_types, place))
        numbers |= {result: len(numbers) for result in nested.results}
    return tuple(steps)


@dataclass
class VectorizeMap(OutlinePattern):
    cpu: Cpu
    fastmath: bool

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernel.MapOp, rewriter: PatternRewriter, /) -> None:
        if 0 in op.batch.data:
            rewriter.erase(op)
            return
        sizes = LaunchSizes()
        nest, items, work = plan_nest(op, self.cpu, sizes)
        emit = partial(emit_map, op, nest, self.cpu, self.fastmath)
        self.outline(op, rewriter, (nest, _body_key(op)), sizes, items, work, emit)


@dataclass(frozen=True)
class VectorizePass(CpuPass):
    """Replaces each `kernel.map` by the launch of vector loops with masked tails.

    Kernels that differ only in run-time sizes and offsets share one function. Accesses that are not
    provably in bounds get run-time checks. An op of a body that cannot be vectorised is an error.

    With `fastmath=true` the bodies' float arithmetic gets LLVM's flags
    `arcp contract afn reassoc nsz`.
    """

    name = "kernel-vectorize"

    fastmath: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        VectorizeMap(self.cpu(), self.fastmath).apply(op)
