"""The inliner."""

from collections import Counter
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import (
    PatternRewriter,
    PatternRewriteWalker,
    RewritePattern,
    op_type_rewrite_pattern,
)

from ...dialects.dist.calls import CallLocalOp
from ...dialects.dist.ops import global_signature
from ...dialects.support.building import OpBuilder, find_function, refuse
from ...dialects.support.control_flow import RegionOp
from ...dialects.support.in_place import IN_PLACE
from ...dialects.support.limits import MOST_INLINED_OPS
from ...dialects.support.sizes import inherit_sizes
from ...dialects.trace.gradients import VariableOp, is_variable
from ...dialects.verify import is_per_rank
from ..rewriting import called_symbols, callees_first, entry_functions, uses_buffers, with_nested

NO_INLINE = "no_inline"


def _calls(function: func.FuncOp) -> dict[func.FuncOp, Operation]:
    """Its callees, each with the first call of it."""
    callees: dict[func.FuncOp, Operation] = {}
    for op in with_nested(function):
        if isinstance(op, func.CallOp):
            callees.setdefault(find_function(op, op.callee), op)
    return callees


@dataclass
class InlineCall(RewritePattern):
    kept: set[func.FuncOp]
    """The functions whose calls stay, in the function that is being rewritten."""
    forced_ops: int = 0

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: func.CallOp, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op.parent_op(), func.FuncOp | RegionOp):  # It is in a kernel's body.
            return
        if (callee := find_function(op, op.callee)) in self.kept:
            return
        if len(callee.body.blocks) != 1:
            raise refuse(op, f"{op.callee} needs a body of one block, to be called from here")
        values: dict[SSAValue, SSAValue] = dict(zip(callee.args, op.operands))
        *ops, returned = callee.body.ops
        if _calls(callee):
            self.forced_ops += len(ops)
        if self.forced_ops > MOST_INLINED_OPS:
            raise refuse(op, f"nested calls expand past the limit of {MOST_INLINED_OPS:,} ops")
        build = OpBuilder(rewriter, op.location)
        for argument in filter(is_variable, callee.args):
            # As an argument it was independent of all else, which the operand need not be.
            values[argument] = build.value(VariableOp, [values[argument]], argument.type)
        copies = [inner.clone(values) for inner in ops]
        rewriter.replace(op, copies, [values[value] for value in returned.operands])


@dataclass(frozen=True)
class InlinePass(ModulePass):
    """Puts a copy of the callee in the place of a `func.call`, so that ops fuse across the call.

    A call stays, and its callee is compiled once, if that has the attribute `no_inline`, or if its
    copies would add more than `growth` ops. Calls of functions on scalars alone or on buffers, and
    calls within hand-written per-rank functions, are always inlined. A private function that is
    no longer called is removed. Recursion is refused.
    """

    name = "trace-inline"
    growth: int = 2048

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entries = dict.fromkeys(entry_functions(op))
        if not any(map(_calls, entries)):
            return
        functions, calls = callees_first(entries, _calls), Counter(called_symbols(op))
        per_shard = {x.callee.string_value() for x in op.walk() if isinstance(x, CallLocalOp)}
        kept, pattern = set[func.FuncOp](), InlineCall(set())
        for function in filter(entries.__contains__, functions):
            name, on_buffers = function.sym_name.data, uses_buffers(function)
            is_local = on_buffers or name in per_shard or is_per_rank(function)
            # `dist-partition` has given such a callee the types of its shards.
            pattern.kept = set(filter(global_signature, kept)) if is_local else kept
            PatternRewriteWalker(pattern).rewrite_region(function.body)
            added = sum(1 for _ in function.walk()) * (calls[name] - 1)
            is_wanted = function.get_attr_or_prop(NO_INLINE) is not None or added > self.growth
            if is_wanted and not on_buffers and IN_PLACE not in function.attributes:
                kept.add(function)
        remaining = Counter(called_symbols(op))
        for function in reversed(functions):
            for callee in _calls(function):
                inherit_sizes(callee, function)
            name, visibility = function.sym_name.data, function.sym_visibility
            is_private = visibility is not None and visibility.data == "private"
            if is_private and calls[name] and not remaining[name]:
                remaining.subtract(called_symbols(function))
                op.body.block.erase_op(function)
