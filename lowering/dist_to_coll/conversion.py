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
from ...dialects.kernel.builder import KernelBuilder
from ...dialects.support.building import refuse
from ...dialects.support.control_flow import RegionOp, RegionTerminator, is_scalar, nested_ops
from ...dialects.support.layouts import is_local
from ...dialects.support.mesh import Box, Mesh
from ...dialects.support.shaped import DistTensorType, held_as, placement_of
from ...dialects.support.syntax import ExtentAttr, ExtentsAttr
from ...dialects.trace import ops as trace
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.composites import CompositeOp
from ...dialects.trace.scalars import FromScalarOp, ItemOp
from ..coll.uniformity import check_uniform_control
from ..dist.control_flow import call_tree, defined_values, root_functions
from ..dist.meshes import global_functions, locally_called
from ..dist.patches import Patched, own_patches
from ..dist.strategies import Mover, Way, partial_ways, split_ways
from ..rewriting import (
    SymbolNames,
    apply_conversion,
    apply_patterns,
    called_symbols,
    replace_with,
    tensor_functions,
    unexpected,
)
from .calls import localized_kernel
from .fetch import Fetcher
from .partition import Partition, PartitionPattern
from .products import GatherFactors
from .reshard import exchanged, resharded
from .scans import carried
from .stages import split_by_mesh

Shards = Sequence[SSAValue]


def _check_placed(function: func.FuncOp) -> None:
    for op in (function, *nested_ops(function.body.block)):
        if isinstance(op, CompositeOp):
            raise unexpected(op, PartitionPass.name, "trace-decompose")
        types = (value.type for value in defined_values(op))
        if not all(isinstance(type_, DistTensorType) or is_scalar(type_) for type_ in types):
            raise refuse(op, f"{op.name} has a value without a placement; run dist-propagate first")
        if isinstance(op, ItemOp) and any(
            e is not None for e in placement_of(op.inputs[0]).entries
        ):
            raise refuse(op, f"{op.name} needs a replicated operand; run dist-propagate first")
        if isinstance(op, FromScalarOp) and placement_of(op.result).reduction is not None:
            raise refuse(op, f"{op.name} gives a replicated result; run dist-propagate first")


def _runs_on_shards(op: trace.FactoredOp, mesh: Mesh) -> bool:
    operands, results = (
        [placement_of(x).entries for x in own] for own in (op.operands, op.results)
    )
    awaited = {entry for entries in results for entry in entries if isinstance(entry, str)}
    idle = Way((None,) * len(operands), (None,) * len(results))
    ways = [idle, *partial_ways(op, awaited, fastmath=True)]
    if not isinstance(op, Mover):
        ways += split_ways(op, op.factor_maps())
    elif not all(patch.exchange.is_possible for patch in own_patches(op, mesh)) or (
        isinstance(op, trace.UpdateOp) and operands[0] != results[0]
    ):
        return False
    else:
        operands, results = (
            [placement_of(x).gathered().entries for x in own] for own in (op.operands, op.results)
        )
    return all(
        Way(tuple(own[axis] for own in operands), tuple(own[axis] for own in results)) in ways
        for axis in range(len(mesh.shape))
    )


class ConvertRedistribute(PartitionPattern):
    """A change of placement becomes collectives and local ops."""

    SOURCE = dist.RedistributeOp

    def convert(self, op: dist.RedistributeOp, build: TraceBuilder) -> Shards:
        (value,), wanted, mesh = op.inputs, placement_of(op.result), self.partition.mesh
        return [resharded(build, self.partition.shards[value], held_as(value), wanted, mesh)]


class SliceFromHalo(PartitionPattern):
    """Slices that lie close together are cut from one shard with a halo, fetched for the first."""

    SOURCE = trace.SliceOp

    def convert(self, op: trace.SliceOp, build: TraceBuilder) -> Shards | None:
        partition = self.partition
        if op not in partition.fetch_plan.in_halo:
            return None
        KernelBuilder(build.builder, op.location).require(op.requirements())
        fetch, starts = partition.fetch_plan.in_halo[op]
        if fetch not in partition.halos:
            partition.halos[fetch] = Fetcher(build, partition.shards).fetched(fetch, op.result)
        box = Box(starts, partition.local_box(op.result).shape)
        return [build.slice(partition.halos[fetch], box)]


class FetchPatches(PartitionPattern):
    """A slice, update or concatenation fills its shard from patches, near or on other ranks."""

    SOURCE = Patched

    def convert(self, op: Patched, build: TraceBuilder) -> Shards:
        partition = self.partition
        KernelBuilder(build.builder, op.location).require(op.requirements())
        if (fetch := partition.fetch_plan.fetches.get(op)) is None:
            return []  # Its users fetch straight from its operands.
        direct = own_patches(op, partition.mesh)
        placement = direct[0].exchange.target.placement
        is_alike = all(patch.exchange.source.placement == placement for patch in direct)
        crosses_shards = op.factor_map().coupled & placement.split_dims
        if fetch.patches == direct and is_alike and not crosses_shards:
            return build.insert(partition.local_copy(op)).results
        into = partition.shards[op.inputs[0]] if isinstance(op, trace.UpdateOp) else None
        return [Fetcher(build, partition.shards).fetched(fetch, op.result, into)]


class ConvertReshape(PartitionPattern):
    """A reshape is an exchange, unless each rank's new shard holds the elements of its old one."""

    SOURCE = trace.ReshapeOp

    def convert(self, op: trace.ReshapeOp, build: TraceBuilder) -> Shards:
        KernelBuilder(build.builder, op.location).require(op.requirements())
        ((value, exchange),) = own_patches(op, self.partition.mesh)
        if is_local(exchange):
            return build.insert(self.partition.local_copy(op)).results
        return [exchanged(build, [self.partition.shards[value]], exchange, held_as(value))]


class ShrinkKernel(PartitionPattern):
    """A `dist.call` on split tensors calls a copy of the kernel with shorter loops."""

    SOURCE = CallOp

    def convert(self, op: CallOp, build: TraceBuilder) -> Shards | None:
        partition = self.partition
        name = partition.names.fresh(f"{op.callee.string_value()}.shard")
        if (kernel := localized_kernel(op, name, partition.mesh)) is None:
            return None
        Rewriter.insert_op(kernel, InsertPoint.before(partition.function))
        call = partition.local_copy(op, callee=SymbolRefAttr(name), sizes=None)
        return build.insert(call).results


class ConvertCallLocal(PartitionPattern):
    """Its callee is written for shards. A function is inlined, and a kernel is called as it is."""

    SOURCE = CallLocalOp

    def convert(self, op: CallLocalOp, build: TraceBuilder) -> Shards:
        if not is_per_shard(callee := find_callee(op)):
            return build.insert(self.partition.local_copy(op, CallOp)).results
        shards = (self.partition.shards[operand] for operand in op.operands)
        values = dict[SSAValue, SSAValue](zip(callee.body.block.args, shards))
        *ops, terminator = callee.body.ops
        build.builder.insert([inner.clone(values) for inner in ops])
        return [values[value] for value in terminator.operands]


class RunOnShards(PartitionPattern):
    """An op with factors does to the shards what it did to the whole tensors."""

    SOURCE = trace.FactoredOp

    def convert(self, op: trace.FactoredOp, build: TraceBuilder) -> Shards:
        partition, changes = self.partition, {}
        if isinstance(op, trace.IotaOp):
            changes["start"] = ExtentAttr(sum(partition.local_box(op.result).starts, op.start.data))
        if isinstance(op, trace.TableOp):
            start = partition.local_box(op.inputs[0]).starts[op.axis.data]
            if start != 0:
                changes["rows"] = ExtentsAttr((op.window()[0] + start, op.window()[1]))
        results = build.insert(partition.local_copy(op, **changes)).results
        if isinstance(op, trace.ScanOp):
            _, name, placement = held_as(op.result)
            if axes := placement.effective(partition.mesh).axes_of(op.axis.data):
                return [carried(build, op, results[0], axes, name, partition.mesh)]
        return results


class ConvertRegions(PartitionPattern):
    """A loop or a branch carries shards. The ops inside it have their own turns afterwards."""

    SOURCE = RegionOp

    def convert(self, op: RegionOp, build: TraceBuilder) -> Shards:
        local = build.insert(self.partition.local_copy(op))
        for region in op.regions:
            local.add_region(op.detach_region(region))
            if region.blocks:
                self.partition.convert_arguments(region)
        return local.results


class PassShards(PartitionPattern):
    """An op that only hands values on hands on their shards. Scalars are the same on all ranks."""

    SOURCE = func.ReturnOp | func.CallOp | RegionTerminator | ItemOp | FromScalarOp

    def convert(self, op: Operation, build: TraceBuilder) -> Shards:
        return build.insert(self.partition.local_copy(op)).results


class SliceReplica(RewritePattern):
    """In a per-rank function, `dist.redistribute_replica_to_shard` is a slice."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if isinstance(op, dist.ReplicaToShardOp):
            piece = TraceBuilder(rewriter, op.location).slice(op.inputs[0], op.piece())
            replace_with(rewriter, op, piece)


PATTERNS = (
    ConvertRedistribute,
    SliceFromHalo,
    FetchPatches,
    ConvertReshape,
    ShrinkKernel,
    ConvertCallLocal,
    RunOnShards,
    ConvertRegions,
    PassShards,
)


def _partition(function: func.FuncOp, mesh: Mesh, names: SymbolNames) -> None:
    for op in nested_ops(function.body.block):
        if isinstance(op, trace.FactoredOp) and not _runs_on_shards(op, mesh):
            listed = " and ".join(f"'{placement_of(x)}'" for x in op.operands) or "nothing"
            raise refuse(
                op,
                f"{op.name} cannot give '{placement_of(op.results[0])}' from {listed} without "
                "communication; run dist-propagate first",
            )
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
            _check_placed(function)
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
