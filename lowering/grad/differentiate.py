from dataclasses import dataclass

from xdsl.builder import Builder
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.dist import ops as dist
from ...dialects.support.shaped import DistTensorType
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.gradients import MarkerOp, PullbackOp
from ..dist.meshes import locally_called
from ..rewriting import SymbolNames, tensor_functions
from .sweep import Sweep


def _since_variables(op: PullbackOp) -> list[Operation]:
    awaited, ops = {variable.owner for variable in op.variables}, list[Operation]()
    earlier = op.prev_op
    while earlier is not None and awaited:
        ops.append(earlier)
        awaited.discard(earlier)
        earlier = earlier.prev_op
    return ops[::-1]


def _replace(op: Operation, build: TraceBuilder, values: list[SSAValue]) -> None:
    """A placement that the op states is kept."""
    for number, result in enumerate(op.results):
        if isinstance(result.type, DistTensorType) and values[number].type != result.type:
            values[number] = build.value(dist.AnnotateOp, [values[number]], result.type)
    Rewriter.replace_op(op, (), values)


def _before(op: Operation) -> TraceBuilder:
    return TraceBuilder(Builder(InsertPoint.before(op)), op.location)


def expand_pullbacks(module: ModuleOp) -> None:
    """In the order of the program, so that a later one goes through the ops of an earlier."""
    per_shard, names = locally_called(module), SymbolNames(module.ops)
    functions = sorted(tensor_functions(module), key=lambda f: f.sym_name.data not in per_shard)
    for function in functions:
        for op in [op for op in function.body.ops if isinstance(op, PullbackOp)]:
            build, pairs = _before(op), zip(op.values, op.cotangents)
            gradients = Sweep(build, names).gradients(_since_variables(op), pairs, op.variables)
            _replace(op, build, gradients)


def erase_markers(function: func.FuncOp) -> None:
    for op in [op for op in function.body.ops if isinstance(op, MarkerOp)]:
        _replace(op, _before(op), [op.inputs[0]])
    function.update_function_type()


@dataclass(frozen=True)
class DifferentiatePass(ModulePass):
    """Replaces each `trace.pullback` by the ops that compute it.

    Pullbacks are expanded in the order of the program, so a later one can go through an earlier.
    The ops that only guide gradients, such as `trace.variable` and `trace.detach`, are then
    dropped. Each new op has the source location of the op whose derivative it is. An op that a
    gradient must pass, and that has no rule, is an error.
    """

    name = "trace-differentiate"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        ops = (own for function in tensor_functions(op) for own in function.body.ops)
        if any(isinstance(own, PullbackOp | MarkerOp) for own in ops):
            expand_pullbacks(op)
            for function in tensor_functions(op):
                erase_markers(function)
