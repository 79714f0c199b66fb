"""Replaces ops that are defined by simpler ones by those."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects.interfaces import Decomposable, FactoredOp
from ...dialects.kernel.builder import KernelBuilder
from ...dialects.trace.builder import TraceBuilder
from ..rewriting import apply_patterns, replace_with
from .placed_types import keep_placement, reconcile_types


def replace_placed(rewriter: PatternRewriter, op: Operation, value: SSAValue) -> None:
    """Replace an op, and keep the placement that it states."""
    build = TraceBuilder(rewriter, op.location)
    replace_with(rewriter, op, keep_placement(build, value, op.results[0]))


def is_composite(op: Operation) -> bool:
    return isinstance(op, Decomposable) and op.is_composite()


class Decompose(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: Decomposable, rewriter: PatternRewriter, /) -> None:
        if op.is_composite():
            if isinstance(op, FactoredOp):  # The simpler ops may not require as much.
                KernelBuilder(rewriter, op.location).require(op.requirements())
            replace_placed(rewriter, op, op.decompose(TraceBuilder(rewriter, op.location)))


@dataclass(frozen=True)
class DecomposePass(ModulePass):
    """Replaces composite ops, and functions that are defined by others, by primitives.

    A placement that the op states is kept. Functions of complex numbers are left to
    `trace-legalize-dtypes`, which should run first.
    """

    name = "trace-decompose"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        has_changed = False
        while any(map(is_composite, op.walk())):  # A decomposition may use other composites.
            apply_patterns(op, Decompose())
            has_changed = True
        if has_changed:
            reconcile_types(op)
