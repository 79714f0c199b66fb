from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ...dialects import dist, trace
from ...dialects.shaped import DistTensorType
from ...dialects.trace_builder import TraceBuilder
from ..rewriting import apply_patterns, replace_with


class Decompose(RewritePattern):
    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, trace.CompositeOp):
            return
        build = TraceBuilder(rewriter, op.location)
        value = op.decompose(build, op.inputs[0])
        if isinstance(op.result.type, DistTensorType):
            value = build.value(dist.AnnotateOp, (value,), op.result.type)
        replace_with(rewriter, op, value)


@dataclass(frozen=True)
class DecomposePass(ModulePass):
    """Replaces every composite op by primitives."""

    name = "trace-decompose"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        # A decomposition may use other composites.
        while any(isinstance(nested, trace.CompositeOp) for nested in op.walk()):
            apply_patterns(op, Decompose())
