from dataclasses import dataclass

from xdsl.builder import Builder
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import dist, trace
from ...dialects.building import refuse
from ...dialects.factors import Rule
from ...dialects.mesh import Box, Mesh, own_coordinates, shard_box
from ...dialects.trace_composites import CompositeOp
from ...dialects.shaped import DistTensorType, Distributed, tensor_type
from ...dialects.syntax import ExtentAttr, ExtentsAttr
from ...dialects.trace_builder import TraceBuilder
from ..rewriting import unexpected
from .reshard import Resharding
from .splits import allows, global_functions, operand_placements, result_placement, split_factor


def _distributed(op: Operation, value: SSAValue) -> Distributed:
    if not isinstance(value.type, DistTensorType):
        raise refuse(op, f"{op.name} has a value without a placement; run dist-propagate first")
    return value.type.data


def _own_box(op: Operation, value: SSAValue, mesh: Mesh) -> Box:
    tensor, _, placement = _distributed(op, value)
    return shard_box(tensor.shape, placement, mesh, own_coordinates(mesh))


def _check_runs_on_shards(op: trace.FactoredOp, result: SSAValue, rule: Rule, mesh: Mesh) -> None:
    placements = [_distributed(op, value).placement for value in (*op.operands, result)]
    split: list[int | None] = []
    for entries in zip(*(placement.entries for placement in placements)):
        factors = map(split_factor, (*rule.operands, rule.result), entries)
        split.append(next((factor for factor in factors if factor is not None), None))
    divisible = all(f is None or allows(rule, split, a, f, mesh) for a, f in enumerate(split))
    expected = [*operand_placements(rule, split), result_placement(rule, split)]
    if not divisible or placements != expected:
        listed = " and ".join(f"'{placement}'" for placement in placements[:-1])
        raise refuse(
            op,
            f"{op.name} cannot give '{placements[-1]}' from {listed or 'nothing'} without "
            "communication; run dist-propagate first",
        )


def _localize_offsets(op: trace.FactoredOp, mesh: Mesh) -> None:
    """Ops that know global positions learn where this rank's shard starts."""
    if isinstance(op, trace.IotaOp):
        op.start = ExtentAttr(sum(_own_box(op, op.result, mesh).starts, op.start.data))
    elif isinstance(op, trace.TakeOp):
        start = _own_box(op, op.inputs[0], mesh).starts[op.axis.data]
        first, count = op.window()
        if start != 0:
            op.rows = ExtentsAttr((first + start, count))


def _partition(function: func.FuncOp, mesh: Mesh) -> None:
    values: list[SSAValue] = list(function.args)
    for arg in values:
        _distributed(function, arg)
    moves: list[tuple[dist.RedistributeOp, Distributed, Distributed]] = []
    for op in function.body.ops:
        values += op.results
        if isinstance(op, CompositeOp):
            raise unexpected(op, PartitionPass.name, "trace-decompose")
        if isinstance(op, trace.FactoredOp):
            for result, rule in zip(op.results, op.rules()):
                _check_runs_on_shards(op, result, rule, mesh)
            _localize_offsets(op, mesh)
        elif isinstance(op, dist.RedistributeOp):
            moves.append((op, _distributed(op, op.inputs[0]), op.result.type.data))
        elif not isinstance(op, func.ReturnOp):
            raise unexpected(op, PartitionPass.name, "dist-propagate")

    function.attributes[dist.SIGNATURE] = function.function_type
    for value in values:
        local = tensor_type(*dist.local_shaped(value.type, mesh))
        Rewriter.replace_value_with_new_type(value, local)
    for op, source, target in moves:
        build = TraceBuilder(Builder(InsertPoint.before(op)), op.location)
        moved = Resharding(build, op.operands[0], source, mesh).to(target.placement)
        Rewriter.replace_op(op, (), (moved,))
    function.update_function_type()


@dataclass(frozen=True)
class PartitionPass(ModulePass):
    """Turns a placed function into the one program that every rank runs on its own shards.

    Types become local, with symbolic extents where shards are uneven. Each `dist.redistribute`
    becomes collectives or a local slice. The global types are kept in `dist.signature`.
    """

    name = "dist-partition"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function, _, mesh in global_functions(op):
            _partition(function, mesh)
