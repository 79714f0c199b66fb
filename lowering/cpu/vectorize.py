from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ...dialects.kernel import ops as kernel
from ...dialects.simd.builder import OPS
from ...dialects.support.building import refuse
from ...dialects.support.dtypes import NUMPY_DTYPES
from ..rewriting import apply_patterns, entry_functions
from .emit import Emitter
from .machine import Cpu, CpuPass
from .nest import plan_nest
from .tasks import Outliner, Sizes

_SCALARS = {kernel.scalar_type(dtype) for dtype in NUMPY_DTYPES if dtype.kind != "c"}


def _body_key(op: kernel.MapOp) -> Hashable:
    """What the body computes. Raises CompileError for an op that cannot be vectorised."""
    numbers: dict[SSAValue, int] = {arg: n for n, arg in enumerate(op.body.block.args)}
    steps: list[Hashable] = [op.body.block.arg_types]
    for nested in op.body.ops:
        known = nested.name in OPS
        if (
            not (known or isinstance(nested, kernel.BodyOp | kernel.IndexOp))
            or len(nested.results) > 1
        ):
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
class VectorizeMap(RewritePattern):
    outliner: Outliner
    cpu: Cpu
    fastmath: bool

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, kernel.MapOp):
            return
        if 0 in op.batch.data:
            rewriter.erase(op)
            return
        sizes = Sizes()
        nest, items, work = plan_nest(op, self.cpu, sizes)
        self.outliner.replace(
            op,
            rewriter,
            (nest, _body_key(op)),
            sizes,
            items,
            work,
            lambda task: Emitter(op, nest, self.cpu, self.fastmath, task).emit(),
        )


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
        pattern = VectorizeMap(Outliner(op), self.cpu(), self.fastmath)
        for function in entry_functions(op):
            apply_patterns(function, pattern)
