from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ...dialects.coll import ops as coll
from ...dialects.dist import ops as dist
from ...dialects.support.shaped import DistTensorType, dtype_of, shape_of
from ...dialects.trace import ops as trace
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.composites import CompositeOp
from ...dialects.trace.functions import Formula
from ...dialects.trace.terms import Term
from ..rewriting import apply_patterns, replace_with


def replace_placed(
    rewriter: PatternRewriter, op: trace.TraceOp | coll.CollectiveOp, value: SSAValue
) -> None:
    """Replace an op, and keep the placement that it states."""
    if isinstance(op.result.type, DistTensorType):
        value = TraceBuilder(rewriter, op.location).value(dist.AnnotateOp, (value,), op.result.type)
    replace_with(rewriter, op, value)


def _real_formula(op: Operation) -> Formula | None:
    if not isinstance(op, trace.FunctionOp) or (dtype := dtype_of(op.inputs[0])).kind == "c":
        return None
    definition = op.FUNCTION.definition(dtype)
    return definition if isinstance(definition, Formula) else None


def is_composite(op: Operation) -> bool:
    return isinstance(op, CompositeOp) or _real_formula(op) is not None


def decomposed(build: TraceBuilder, op: trace.TraceOp) -> SSAValue:
    if isinstance(op, CompositeOp):
        return op.decompose(build, op.inputs[0])
    formula = _real_formula(op)
    assert formula is not None
    return formula.expand(*(Term(build, x) for x in op.inputs)).spread(shape_of(op.result))


class Decompose(RewritePattern):
    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if isinstance(op, trace.TraceOp) and is_composite(op):
            replace_placed(rewriter, op, decomposed(TraceBuilder(rewriter, op.location), op))


@dataclass(frozen=True)
class DecomposePass(ModulePass):
    """Replaces composite ops, and functions that are defined by others, by primitives.

    A placement that the op states is kept. Functions of complex numbers are left to
    `trace-legalize-dtypes`, which should run first.
    """

    name = "trace-decompose"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        # A decomposition may use other composites.
        while any(map(is_composite, op.walk())):
            apply_patterns(op, Decompose())
