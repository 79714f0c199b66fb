"""Expands the ops that ask for gradients."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects.dist.calls import CallLocalOp
from ...dialects.support.control_flow import nested_ops
from ...dialects.support.symbols import find_symbol
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.gradients import MarkerOp, PullbackOp
from ..rewriting import builder_before, callees_first, tensor_functions, with_nested
from ..trace.placed_types import keep_placement, reconcile_types
from .sweep import Sweep, Twins


def _since_variables(pullback: PullbackOp) -> list[Operation]:
    """The ops that have run or begun since its first variable: also the loops that it lies in."""
    awaited, ops = {variable.owner for variable in pullback.variables}, list[Operation]()
    op: Operation | None = pullback
    while op is not None:
        awaited.discard(op)
        if op.prev_op is None and op.parent is not None:
            awaited.discard(op.parent)
        if (op := (op.prev_op or op.parent_op()) if awaited else None) is not None:
            ops.append(op)
    return ops[::-1]


def _replace(op: Operation, values: list[SSAValue]) -> None:
    build = builder_before(op, TraceBuilder)
    Rewriter.replace_op(op, (), [keep_placement(build, *pair) for pair in zip(values, op.results)])


def _calls_of(function: func.FuncOp) -> dict[func.FuncOp, Operation]:
    calls = (op for op in with_nested(function) if isinstance(op, func.CallOp | CallLocalOp))
    callees = {find_symbol(call, call.callee): call for call in calls}
    return {callee: call for callee, call in callees.items() if isinstance(callee, func.FuncOp)}


def expand_pullbacks(module: ModuleOp, twins: Twins) -> None:
    """In the order of the program, so that a later one goes through the ops of an earlier."""
    functions = list(tensor_functions(module))
    for function in filter(functions.__contains__, callees_first(functions, _calls_of)):
        for op in [op for op in nested_ops(function.body.block) if isinstance(op, PullbackOp)]:
            sweep = Sweep(builder_before(op, TraceBuilder), twins)
            pairs = zip(op.values, op.cotangents)
            _replace(op, sweep.gradients(_since_variables(op), pairs, op.variables))


def erase_markers(module: ModuleOp) -> None:
    for op in [op for op in module.walk() if isinstance(op, MarkerOp)]:
        _replace(op, [op.inputs[0]])
    reconcile_types(module)


@dataclass(frozen=True)
class DifferentiatePass(ModulePass):
    """Replaces each `trace.pullback` by the ops that compute it.

    Pullbacks are expanded in the order of the program, so a later one can go through an earlier.
    The ops that only guide gradients, such as `trace.variable` and `trace.detach`, are then
    dropped. Each new op has the source location of the op whose derivative it is. An op that a
    gradient must pass, and that has no rule, is an error. `trace.item` has none.

    A loop or a branch goes back as another one. The forward op pushes what that needs of each trip
    on stacks, in as few bytes as may be, and the backward op computes the rest again. A call goes
    back as the call of a new function. A pullback may also lie inside a region.
    """

    name = "trace-differentiate"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if any(isinstance(x, PullbackOp | MarkerOp) for x in with_nested(*tensor_functions(op))):
            expand_pullbacks(op, Twins(op))
            erase_markers(op)
