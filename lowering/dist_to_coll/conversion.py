"""`dist-partition`: one pattern for each way in which a global op becomes work on shards."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.chunk.topology import hosts_of
from ...dialects.coll import ops as coll
from ...dialects.dist import ops as dist
from ...dialects.dist.calls import CallLocalOp, CallOp, find_callee, is_per_shard
from ...dialects.interfaces import FactoredOp, Fetching, Partitionable, Strategy
from ...dialects.kernel.ops import RequireOp
from ...dialects.stack.ops import StackOp, StackType
from ...dialects.support.building import refuse
from ...dialects.support.control_flow import RegionOp, RegionTerminator, is_scalar
from ...dialects.support.layouts import is_local
from ...dialects.support.mesh import Box
from ...dialects.support.shaped import DistTensorType, held_as, placement_of
from ...dialects.support.syntax import NumberAttr, NumbersAttr
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.ops import SliceOp
from ...dialects.trace.scalars import FromScalarOp, ItemOp
from ..coll.uniformity import check_uniform_control
from ..dist.control_flow import call_tree, defined_values, root_functions
from ..dist.meshes import global_functions, locally_called
from ..rewriting import (
    SymbolNames,
    apply_patterns,
    called_symbols,
    replace_with,
    tensor_functions,
    unexpected,
    with_nested,
)
from ..trace.decompose import is_composite
from .calls import localized_kernel
from .fetch import fetched
from .partition import Partition
from .reshard import GatherFactors, exchanged, resharded
from .stages import split_by_mesh

Results = Sequence[SSAValue]
_Passing = func.ReturnOp | func.CallOp | RegionTerminator | ItemOp | FromScalarOp | StackOp


def _has_strategy(op: FactoredOp) -> bool:
    """Whether its placements make up one of its strategies along each mesh axis."""
    mesh = dist.find_mesh(op, held_as(op.results[0]).mesh)
    operands, results = (list(map(placement_of, side)) for side in (op.operands, op.results))
    pending = {placement.reduction for placement in results if placement.reduction is not None}
    replicated = Strategy((None,) * len(operands), (None,) * len(results))
    strategies = [replicated, *op.partial_strategies(pending, fastmath=True)]
    if isinstance(op, Fetching):  # It takes any splits, but for those of what it overwrites.
        movements, result = op.movements(mesh), results[0]
        for n, held in enumerate(operands):
            moved = movements.get(n)
            if not (moved.placed(held, result).is_possible if moved else held == result):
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
    for op in with_nested(function):
        if is_composite(op):
            raise unexpected(op, PartitionPass.name, "trace-decompose")
        problem, types = None, (value.type for value in defined_values(op))
        if not all(
            isinstance(type_, DistTensorType | StackType) or is_scalar(type_) for type_ in types
        ):
            problem = "has a value without a placement"
        elif isinstance(op, ItemOp | FromScalarOp):
            placements = filter(None, map(dist.stated_placement, (*op.operands, *op.results)))
            problem = "needs a replicated tensor" if next(placements).reduction else None
        elif isinstance(op, FactoredOp):
            # Programs repeat their layers, so most ops are like an earlier one.
            key = (op.name, op.operand_types, op.result_types, *op.properties.items())
            if key not in checked and not _has_strategy(op):
                listed = " and ".join(f"'{placement_of(x)}'" for x in op.operands) or "nothing"
                given = placement_of(op.results[0])
                problem = f"cannot give '{given}' from {listed} without communication"
            checked.add(key)
        if problem is not None:
            raise refuse(op, f"{op.name} {problem}; run dist-propagate first")


def convert_redistribute(op: dist.RedistributeOp, partition: Partition) -> Results:
    """A change of placement becomes collectives and local ops."""
    shard, held = partition.shards[op.inputs[0]], held_as(op.inputs[0])
    return [resharded(partition.build, shard, held, placement_of(op.result), partition.mesh)]


def slice_from_halo(op: SliceOp, partition: Partition) -> Results | None:
    """Slices that lie close together are cut from one shard with a halo, fetched for the first."""
    if op not in partition.fetch_plan.in_halo:
        return None
    build, (fetch, starts) = partition.build, partition.fetch_plan.in_halo[op]
    if fetch not in partition.halos:
        partition.halos[fetch] = fetched(partition, fetch, op.result)
    return [build.slice(partition.halos[fetch], Box(starts, partition.box(op.result).shape))]


def exchange_reshaped(op: Fetching, partition: Partition) -> Results | None:
    """A reshape is an exchange, unless each rank's new shard holds the elements of its old one."""
    (value, exchange), *_ = partition.fetch_plan.direct[op]
    if not exchange.reshapes:
        return None
    if is_local(exchange):
        return partition.on_shards(op)
    return [exchanged(partition.build, [partition.shards[value]], exchange, held_as(value))]


def fetch_patches(op: Fetching, partition: Partition) -> Results:
    """An op that moves boxes of elements fills its shard from patches, near or on other ranks."""
    if (fetch := partition.fetch_plan.fetches.get(op)) is None:
        return []  # Its users fetch straight from its operands.
    direct, placement = partition.fetch_plan.direct[op], fetch.target.placement
    is_alike = all(patch.exchange.source.placement == placement for patch in direct)
    factors = op.factor_maps()[0]
    cuts_shards = any(factors.result[dim] in factors.windows for dim in placement.split_dims)
    if fetch.patches == direct and is_alike and not cuts_shards:
        return partition.on_shards(op)
    moved = op.movements(partition.mesh) if len(direct) < len(op.operands) else None
    kept = (partition.shards[x] for n, x in enumerate(op.operands) if moved and n not in moved)
    return [fetched(partition, fetch, op.results[0], into=next(kept, None))]


def shrink_kernel(op: CallOp, partition: Partition) -> Results | None:
    """A `dist.call` on split tensors calls a copy of the kernel with shorter loops."""
    if not any(placement_of(value).split_axes for value in (*op.operands, *op.results)):
        return None
    name = partition.names.fresh(f"{op.callee.string_value()}.shard")
    kernel = localized_kernel(op, name, partition.mesh)
    Rewriter.insert_op(kernel, InsertPoint.before(partition.function))
    return partition.on_shards(op, callee=SymbolRefAttr(name), sizes=None)


def convert_call_local(op: CallLocalOp, partition: Partition) -> Results:
    """Its callee is written for shards. A function is inlined, and a kernel is called as it is."""
    if not is_per_shard(callee := find_callee(op)):
        return partition.emit_as(CallOp, op, op.properties).results
    shards = (partition.shards[operand] for operand in op.operands)
    values = dict[SSAValue, SSAValue](zip(callee.body.block.args, shards))
    *ops, terminator = callee.body.ops
    partition.build.builder.insert([inner.clone(values) for inner in ops])
    return [values[value] for value in terminator.operands]


def apply_partition_rule(op: Partitionable, partition: Partition) -> Results:
    """The op says what one rank does, as a scan does that adds the totals of earlier shards."""
    return op.partition(partition)


def agree_on_item(op: ItemOp, partition: Partition) -> Results | None:
    """Hosts with different CPUs may round replicas differently, yet must take one branch."""
    module, mesh = op.get_toplevel_object(), held_as(op.inputs[0]).mesh
    if not isinstance(module, ModuleOp) or hosts_of(module) is None:
        return None
    build, replica = partition.build, partition.shards[op.inputs[0]]
    axes = NumbersAttr(tuple(range(len(partition.mesh.shape))))
    group = {"mesh": SymbolRefAttr(dist.mesh_name(op, mesh)), "axes": axes, "root": NumberAttr(0)}
    first = build.value(coll.BroadcastOp, [replica], replica.type, **group)
    return [build.value(ItemOp, [first], op.result.type)]


def run_on_shards(op: FactoredOp | RequireOp | _Passing, partition: Partition) -> Results:
    """An op with factors, or one that hands values on, does to shards what it did to tensors."""
    return partition.on_shards(op)


def convert_regions(op: RegionOp, partition: Partition) -> Results:
    """A loop or a branch carries shards. The ops inside it have their turns afterwards."""
    local = partition.emit_as(type(op), op, op.properties)
    for region in op.regions:
        local.add_region(op.detach_region(region))
        if region.blocks:
            partition.convert_arguments(region)
    return local.results


class SliceReplica(RewritePattern):
    """In a per-rank function, `dist.redistribute_replica_to_shard` is a slice."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: dist.ReplicaToShardOp, rewriter: PatternRewriter, /) -> None:
        piece = TraceBuilder(rewriter, op.location).slice(op.inputs[0], op.piece())
        replace_with(rewriter, op, piece)


PATTERNS = (
    convert_redistribute,
    slice_from_halo,
    exchange_reshaped,
    fetch_patches,
    shrink_kernel,
    convert_call_local,
    apply_partition_rule,
    agree_on_item,
    run_on_shards,
    convert_regions,
)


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
            partition = Partition(function, dist.find_mesh(op, name), names)
            partition.run(PATTERNS, lambda left: unexpected(left, self.name, "dist-propagate"))
            partition.finish()
        unused = per_shard and per_shard - set(called_symbols(op))
        for function in tensor_functions(op):
            if function.sym_name.data in unused:
                Rewriter.erase_op(function)
            else:
                apply_patterns(function, SliceReplica(), GatherFactors())
        for function in root_functions(op) if dist.declared_meshes(op) else ():
            check_uniform_control(function)
