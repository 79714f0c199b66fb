from dataclasses import dataclass

from xdsl.builder import Builder
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.dist import ops as dist
from ...dialects.dist.calls import CallLocalOp, CallOp, find_callee, is_per_shard
from ...dialects.kernel.builder import KernelBuilder
from ...dialects.support.building import refuse
from ...dialects.support.layouts import is_local
from ...dialects.support.mesh import Box, Mesh, own_coordinates, shard_box
from ...dialects.support.shaped import DistTensorType, dtype_of, held_as, placement_of, tensor_type
from ...dialects.support.syntax import ExtentAttr, ExtentsAttr
from ...dialects.trace import ops as trace
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.composites import CompositeOp
from ..dist.meshes import global_functions, locally_called
from ..dist.patches import Fetch, Patched, Planner, own_patches
from ..dist.strategies import Mover, Way, partial_ways, split_ways
from ..rewriting import SymbolNames, apply_patterns, replace_body, tensor_functions, unexpected
from .calls import localized_kernel
from .fetch import Fetcher
from .products import GatherFactors
from .reshard import exchanged, resharded
from .scans import carried
from .stages import split_by_mesh


def _check_placed(function: func.FuncOp) -> None:
    ops = list(function.body.ops)
    for op, values in ((function, function.args), *((op, op.results) for op in ops)):
        if isinstance(op, CompositeOp):
            raise unexpected(op, PartitionPass.name, "trace-decompose")
        if not all(isinstance(value.type, DistTensorType) for value in values):
            raise refuse(op, f"{op.name} has a value without a placement; run dist-propagate first")
    for op in ops:
        if not isinstance(op, trace.FactoredOp | dist.RedistributeOp | CallLocalOp | func.ReturnOp):
            raise unexpected(op, PartitionPass.name, "dist-propagate")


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


class _Partition:
    def __init__(self, function: func.FuncOp, mesh: Mesh, names: SymbolNames) -> None:
        self.function, self.mesh, self.names = function, mesh, names
        self.block = Block(arg_types=list(map(self._local_type, function.args)))
        self.build = TraceBuilder(self.block)
        self.shards: dict[SSAValue, SSAValue] = dict(zip(function.args, self.block.args))
        self.fetcher = Fetcher(self.build, self.shards)
        self.halos: dict[Fetch, SSAValue] = {}

    def run(self) -> None:
        ops = list(self.function.body.ops)
        for op in ops:
            if isinstance(op, trace.FactoredOp) and not _runs_on_shards(op, self.mesh):
                listed = " and ".join(f"'{placement_of(x)}'" for x in op.operands) or "nothing"
                raise refuse(
                    op,
                    f"{op.name} cannot give '{placement_of(op.results[0])}' from {listed} without "
                    "communication; run dist-propagate first",
                )
        planner = Planner(ops, self.mesh)
        for op in ops:
            self.build.location = op.location
            for old, new in zip(op.results, self._converted(op, planner)):
                self.shards[old], new.name_hint = new, new.name_hint or old.name_hint
        self.function.attributes[dist.SIGNATURE] = self.function.function_type
        replace_body(self.function, self.block)

    def _own_box(self, value: SSAValue) -> Box:
        tensor, _, placement = held_as(value)
        return shard_box(tensor.shape, placement, self.mesh, own_coordinates(self.mesh))

    def _local_type(self, value: SSAValue) -> Attribute:
        return tensor_type(self._own_box(value).shape, dtype_of(value))

    def _on_shards(self, op: Operation, **changes: Attribute | None) -> list[SSAValue]:
        properties = {k: v for k, v in (op.properties | changes).items() if v is not None}
        local = (CallOp if isinstance(op, CallLocalOp) else type(op)).create(
            operands=[self.shards[operand] for operand in op.operands],
            result_types=list(map(self._local_type, op.results)),
            properties=properties,
            attributes=op.attributes,
        )
        return list(self.build.insert(local).results)

    def _converted(self, op: Operation, planner: Planner) -> list[SSAValue]:
        match op:
            case dist.RedistributeOp():
                (value,), wanted = op.inputs, placement_of(op.result)
                return [
                    resharded(self.build, self.shards[value], held_as(value), wanted, self.mesh)
                ]
            case _ if isinstance(op, Mover):
                KernelBuilder(self.block, op.location).require(op.requirements())
                return self._fetched(op, planner)
            case trace.IotaOp():
                first = sum(self._own_box(op.result).starts, op.start.data)
                return self._on_shards(op, start=ExtentAttr(first))
            case trace.TableOp() if (
                start := self._own_box(op.inputs[0]).starts[op.axis.data]
            ) != 0:
                first, count = op.window()
                return self._on_shards(op, rows=ExtentsAttr((first + start, count)))
            case trace.ScanOp():
                (own,), (_, name, placement) = self._on_shards(op), held_as(op.result)
                axes = placement.effective(self.mesh).axes_of(op.axis.data)
                return [carried(self.build, op, own, axes, name, self.mesh) if axes else own]
            case CallOp():
                return self._called(op)
            case CallLocalOp() if is_per_shard(callee := find_callee(op)):
                return self._inlined(op, callee)
            case _:
                return self._on_shards(op)

    def _fetched(self, op: Mover, planner: Planner) -> list[SSAValue]:
        own = own_patches(op, self.mesh)
        if not isinstance(op, Patched):
            ((value, exchange),) = own
            if is_local(exchange):
                return self._on_shards(op)
            return [exchanged(self.build, [self.shards[value]], exchange, held_as(value))]
        if op in planner.in_halo:
            fetch, starts = planner.in_halo[op]
            if fetch not in self.halos:
                self.halos[fetch] = self.fetcher.fetched(fetch, op.result)
            box = Box(starts, self._own_box(op.result).shape)
            return [self.build.slice(self.halos[fetch], box)]
        if op not in planner.fetches:
            return []
        fetch, placement = planner.fetches[op], own[0].exchange.target.placement
        is_alike = all(patch.exchange.source.placement == placement for patch in own)
        if fetch.patches == own and is_alike and not op.factor_map().coupled & placement.split_dims:
            return self._on_shards(op)
        into = self.shards[op.inputs[0]] if isinstance(op, trace.UpdateOp) else None
        return [self.fetcher.fetched(fetch, op.result, into)]

    def _called(self, op: CallOp) -> list[SSAValue]:
        name = self.names.fresh(f"{op.callee.string_value()}.shard")
        if (kernel := localized_kernel(op, name, self.mesh)) is None:
            return self._on_shards(op)
        Rewriter.insert_op(kernel, InsertPoint.before(self.function))
        return self._on_shards(op, callee=SymbolRefAttr(name), sizes=None)

    def _inlined(self, op: CallLocalOp, callee: Operation) -> list[SSAValue]:
        body = callee.regions[0].block
        values = dict[SSAValue, SSAValue](zip(body.args, (self.shards[x] for x in op.operands)))
        *ops, terminator = body.ops
        self.block.add_ops(own.clone(values) for own in ops)
        return [values[value] for value in terminator.operands]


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
    """

    name = "dist-partition"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        per_shard = locally_called(op)
        for function, meshes in list(global_functions(op)):
            _check_placed(function)
            stages = split_by_mesh(function, op, meshes) if meshes[1:] else [(function, meshes[0])]
            for stage, name in stages:
                _Partition(stage, dist.find_mesh(op, name), SymbolNames(op.ops)).run()
        for function in tensor_functions(op):
            if function.sym_name.data in per_shard:
                Rewriter.erase_op(function)
                continue
            for own in list(function.body.ops):
                if isinstance(own, dist.ReplicaToShardOp):
                    build = TraceBuilder(Builder(InsertPoint.before(own)), own.location)
                    Rewriter.replace_op(own, (), (build.slice(own.inputs[0], own.piece()),))
            apply_patterns(function, GatherFactors())
