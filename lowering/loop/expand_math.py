"""`loop-expand-math`: what `kernel-expand-math` does, for the vectors of a loop function."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter

from ...dialects.simd.builder import TRANSCENDENTAL_OPS
from ...dialects.simd.ops import lanes_of
from ..cpu.host import host_has_fma
from ..rewriting import SymbolNames
from .structure import loop_functions, ops_within


@dataclass(frozen=True)
class ExpandLoopMathPass(ModulePass):
    """Replaces transcendental functions of vectors by calls of vector code.

    Those of scalars stay, and become calls of the C library, as in Python.
    """

    name = "loop-expand-math"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        found = [
            inner
            for function in loop_functions(op)
            for inner in ops_within(function)
            if type(inner) in TRANSCENDENTAL_OPS and lanes_of(inner.results[0].type) is not None
        ]
        if not found or not host_has_fma():
            return
        from ..cpu.expand_math import CallExpansion  # Most first calls need not wait for it.

        pattern = CallExpansion(SymbolNames(op.ops))
        for inner in found:
            pattern.match_and_rewrite(inner, PatternRewriter(inner))
        op.body.block.add_ops(pattern.functions.values())
