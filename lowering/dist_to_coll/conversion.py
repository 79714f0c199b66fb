"""`dist-partition`: one pattern for each way in which a global op becomes work on shards."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.dist import ops as dist
from ...dialects.dist.calls import CallLocalOp, CallOp, find_callee, is_per_shard
from ...dialects.interfaces import FactoredOp, Fetching, Partitionable, Strategy
from ...dialects.kernel.builder import KernelBuilder
from ...dialects.kernel.ops import RequireOp
from ...dialects.support.building import refuse
from ...dialects.support.control_flow import RegionOp, RegionTerminator, is_scalar, nested_ops
from ...dialects.support.layouts import is_local
from ...dialects.support.mesh import Box, Mesh
from ...dialects.support.shaped import DistTensorType, held_as, placement_of
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.ops import SliceOp
from ...dialects.trace.scalars import FromScalarOp, ItemOp
from ..coll.uniformity import check_uniform_control
from ..dist.control_flow import call_tree, defined_values, root_functions
from ..dist.meshes import global_functions, locally_called
from ..rewriting import (
    SymbolNames,
    apply_conversion,
    apply_patterns,
    called_symbols,
    replace_with,
    tensor_functions,
    unexpected,
)
from ..trace.decompose import is_composite
from .calls import localized_kernel
from .fetch import Fetcher
from .partition import Partition, PartitionPattern
from .products import GatherFactors
from .reshard import exchanged, resharded
from .stages import split_by_mesh

Results = Sequence[SSAValue]


def _has_strategy(op: FactoredOp, mesh: Mesh) -> bool:
    """Whether its placements make up one of its strategies along each mesh axis."""
    operands, results = (list(map(placement_of, side)) for side in (op.operands, op.results))
    pending = {placement.reduction for placement in results if placement.reduction is not None}
    replicated = Strategy((None,) * len(operands), (None,) * len(results))
    strategies = [replicated, *op.partial_strategies(pending, fastmath=True)]
    if isinstance(op, Fetching):  # It takes any splits, but for those of what it overwrites.
        movements = op.movements(mesh)
        if not all(
            movements[n].placed(held, results[0]).is_possible
            if n in movements
            else held == results[0]
            for n, held in enumerate(operands)
        ):
            return False
        operands, results = ([each.gathered() for each in side] for side in (operands, results))
    else:
        strategies += op.split_strategies()
    return all(
        Strategy(*(tuple(each.entries[axis] for each in side) for side in (operands, results)))
        in strategies
        for axis in range(len(mesh.shape))
    )


def _check_placements(function: func.FuncOp) -> None:
    """What the patterns assume, and `dist-propagate` ensures."""
    checked: set[object] = set()
    for op in (function, *nested_ops(function.body.block)):
        if is_composite(op):
            raise unexpected(op, PartitionPass.name, "trace-decompose")
        problem, types = None, (value.type for value in defined_values(op))
        if not all(isinstance(type_, DistTensorType) or is_scalar(type_) for type_ in types):
            problem = "has a value without a placement"
        elif isinstance(op, ItemOp | FromScalarOp):
            placements = filter(None, map(dist.stated_placement, (*op.operands, *op.results)))
            problem = "needs a replicated tensor" if next(placements).reduction else None
        elif isinstance(op, FactoredOp):
            # Programs repeat their layers, so most ops are like an earlier one.
            key = (op.name, op.operand_types, op.result_types, *op.properties.items())
            if key not in checked and not _has_strategy(
                op, dist.find_mesh(op, held_as(op.results[0]).mesh)
            ):
                listed = " and ".join(f"'{placement_of(x)}'" for x in op.operands) or "nothing"
                given = placement_of(op.results[0])
                problem = f"cannot give '{given}' from {listed} without communication"
            checked.add(key)
        if problem is not None:
            raise refuse(op, f"{op.name} {problem}; run dist-propagate first")


def _require(op: FactoredOp, partition: Partition) -> None:
    """An op that becomes an exchange would lose the checks of its extents."""
    KernelBuilder(partition.build.builder, op.location).require(op.requirements())


class ConvertRedistribute(PartitionPattern):
    """A change of placement becomes collectives and local ops."""

    SOURCE = dist.RedistributeOp

    def convert(self, op: dist.RedistributeOp, partition: Partition) -> Results:
        shard, held = partition.shards[op.inputs[0]], held_as(op.inputs[0])
        return [resharded(partition.build, shard, held, placement_of(op.result), partition.mesh)]


class SliceFromHalo(PartitionPattern):
    """Slices that lie close together are cut from one shard with a halo, fetched for the first."""

    SOURCE = SliceOp

    def convert(self, op: SliceOp, partition: Partition) -> Results | None:
        if op not in partition.fetch_plan.in_halo:
            return None
        _require(op, partition)
        build, (fetch, starts) = partition.build, partition.fetch_plan.in_halo[op]
        if fetch not in partition.halos:
            partition.halos[fetch] = Fetcher(build, partition.shards).fetched(fetch, op.result)
        return [build.slice(partition.halos[fetch], Box(starts, partition.box(op.result).shape))]


class ExchangeReshaped(PartitionPattern):
    """A reshape is an exchange, unless each rank's new shard holds the elements of its old one."""

    SOURCE = Fetching

    def convert(self, op: Fetching, partition: Partition) -> Results | None:
        (value, exchange), *_ = partition.fetch_plan.direct[op]
        if not exchange.reshapes:
            return None
        _require(op, partition)
        if is_local(exchange):
            return partition.on_shards(op)
        return [exchanged(partition.build, [partition.shards[value]], exchange, held_as(value))]


class FetchPatches(PartitionPattern):
    """An op that moves boxes of elements fills its shard from patches, near or on other ranks."""

    SOURCE = Fetching

    def convert(self, op: Fetching, partition: Partition) -> Results:
        _require(op, partition)
        if (fetch := partition.fetch_plan.fetches.get(op)) is None:
            return []  # Its users fetch straight from its operands.
        direct, placement = partition.fetch_plan.direct[op], fetch.target.placement
        is_alike = all(patch.exchange.source.placement == placement for patch in direct)
        factor_map = op.factor_maps()[0]
        cuts_shards = any(
            factor_map.result[dim] in factor_map.windows for dim in placement.split_dims
        )
        if fetch.patches == direct and is_alike and not cuts_shards:
            return partition.on_shards(op)
        moved = op.movements(partition.mesh) if len(direct) < len(op.operands) else None
        kept = (partition.shards[x] for n, x in enumerate(op.operands) if moved and n not in moved)
        fetcher = Fetcher(partition.build, partition.shards)
        return [fetcher.fetched(fetch, op.results[0], into=next(kept, None))]


class ShrinkKernel(PartitionPattern):
    """A `dist.call` on split tensors calls a copy of the kernel with shorter loops."""

    SOURCE = CallOp

    def convert(self, op: CallOp, partition: Partition) -> Results | None:
        name = partition.names.fresh(f"{op.callee.string_value()}.shard")
        if (kernel := localized_kernel(op, name, partition.mesh)) is None:
            return None
        Rewriter.insert_op(kernel, InsertPoint.before(partition.function))
        return partition.on_shards(op, callee=SymbolRefAttr(name), sizes=None)


class ConvertCallLocal(PartitionPattern):
    """Its callee is written for shards. A function is inlined, and a kernel is called as it is."""

    SOURCE = CallLocalOp

    def convert(self, op: CallLocalOp, partition: Partition) -> Results:
        if not is_per_shard(callee := find_callee(op)):
            return partition.emit_as(CallOp, op, op.properties).results
        shards = (partition.shards[operand] for operand in op.operands)
        values = dict[SSAValue, SSAValue](zip(callee.body.block.args, shards))
        *ops, terminator = callee.body.ops
        partition.build.builder.insert([inner.clone(values) for inner in ops])
        return [values[value] for value in terminator.operands]


class ApplyPartitionRule(PartitionPattern):
    """The op says what one rank does, as a scan does that adds the totals of earlier shards."""

    SOURCE = Partitionable

    def convert(self, op: Partitionable, partition: Partition) -> Results:
        return op.partition(partition)


class RunOnShards(PartitionPattern):
    """An op with factors, or one that hands values on, does to shards what it did to tensors."""

    _Passing = func.ReturnOp | func.CallOp | RegionTerminator | ItemOp | FromScalarOp
    SOURCE = FactoredOp | RequireOp | _Passing

    def convert(self, op: Operation, partition: Partition) -> Results:
        return partition.on_shards(op)


class ConvertRegions(PartitionPattern):
    """A loop or a branch carries shards. The ops inside it have their turns afterwards."""

    SOURCE = RegionOp

    def convert(self, op: RegionOp, partition: Partition) -> Results:
        local = partition.emit_as(type(op), op, op.properties)
        for region in op.regions:
            local.add_region(op.detach_region(region))
            if region.blocks:
                partition.convert_arguments(region)
        return local.results


class SliceReplica(RewritePattern):
    """In a per-rank function, `dist.redistribute_replica_to_shard` is a slice."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if isinstance(op, dist.ReplicaToShardOp):
            piece = TraceBuilder(rewriter, op.location).slice(op.inputs[0], op.piece())
            replace_with(rewriter, op, piece)


PATTERNS = (
    ConvertRedistribute,
    SliceFromHalo,
    ExchangeReshaped,
    FetchPatches,
    ShrinkKernel,
    ConvertCallLocal,
    ApplyPartitionRule,
    RunOnShards,
    ConvertRegions,
)
"""The first that takes an op converts it."""


def _partition(function: func.FuncOp, mesh: Mesh, names: SymbolNames) -> None:
    partition = Partition(function, mesh, names)
    apply_conversion(
        function,
        [pattern(partition) for pattern in PATTERNS],
        is_legal=lambda op: op not in partition.unconverted,
        refusal=lambda op: unexpected(op, PartitionPass.name, "dist-propagate"),
    )
    partition.finish()


@dataclass(frozen=True)
class PartitionPass(ModulePass):
    """Turns a placed function into the one program that every rank runs on its own shards.

    Every value needs a placement, and every op must be able to run on those of its operands, as
    after `dist-propagate`. Types become local, with symbolic extents where shards are uneven, and
    the global types are kept in `dist.signature`. Each `dist.redistribute` becomes collectives or
    local ops, and ops that cut across shards become exchanges. A function on several meshes is cut
    into functions on one mesh each, which it runs. A product of floats over more than two ranks
    gathers its factors, to keep their order. The pipelines then legalise dtypes and canonicalise
    again.

    Loops and branches carry shards, and a callee becomes a per-rank function too. Where ranks may
    disagree about a loop or a branch with a collective inside, as they can in code that is written
    for one rank, the pass refuses it, because those that enter would wait for ever.
    """

    name = "dist-partition"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        per_shard, names = locally_called(op), SymbolNames(op.ops)
        roots = dict(global_functions(op))
        for function in (callee for root in roots for callee in call_tree(root)):
            _check_placements(function)
        meshes: dict[func.FuncOp, str] = {}
        for root, used in roots.items():
            stages = split_by_mesh(root, op, used, names) if used[1:] else [(root, used[0])]
            meshes |= {callee: name for stage, name in stages for callee in call_tree(stage)}
        for function, name in meshes.items():
            _partition(function, dist.find_mesh(op, name), names)
        unused = per_shard and per_shard - set(called_symbols(op))
        for function in tensor_functions(op):
            if function.sym_name.data in unused:
                Rewriter.erase_op(function)
            else:
                apply_patterns(function, SliceReplica(), GatherFactors())
        for function in root_functions(op) if dist.declared_meshes(op) else ():
            check_uniform_control(function)
