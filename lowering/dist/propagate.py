"""`dist-propagate`: builds the graph of a function's choices, searches it, and applies the best."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.builder import Builder
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import LocationAttr, ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.dist import ops as dist
from ...dialects.dist.calls import CallLocalOp
from ...dialects.support.building import OpBuilder
from ...dialects.support.control_flow import (
    DataFlowEdge,
    LoopOp,
    Operand,
    RegionOp,
    RegionTerminator,
    is_scalar_op,
    nested_ops,
)
from ...dialects.support.mesh import Mesh, Placement
from ...dialects.support.shaped import DistTensorType, dist_type, is_shaped, shaped, tensor_type
from ...dialects.trace import ops as trace
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.composites import CompositeOp
from ...dialects.trace.scalars import FromScalarOp, ItemOp
from ..rewriting import unexpected
from .control_flow import (
    call_tree,
    callee_of,
    calls_in,
    defined_values,
    edges_in,
    hoisting_point,
    run_counts,
    separate_callees,
    trip_count,
)
from .meshes import MeshNames, assign_meshes, global_functions
from .nodes import Carried, Computing, OpenArgument, OpenResult, Site, Stated
from .routes import route
from .search import Search

USUAL_TRIPS = 16
"""Of a loop without constant bounds: enough for its body to outweigh the code around it."""
MOST_RUNS = 1 << 20
"""Counting more would lose the costs of the ops that run once to rounding."""

_Moving = dist.PlacingOp | dist.ReplicaToShardOp
_Forwarding = RegionOp | RegionTerminator | func.CallOp | func.ReturnOp


def _weighed_trips(loop: LoopOp) -> int:
    """At least two, so that a loop is placed as a loop whatever its bounds."""
    trips = trip_count(loop)
    return USUAL_TRIPS if trips is None else max(trips, 2)


def _stated(value: SSAValue) -> Placement | None:
    return value.type.data.placement if isinstance(value.type, DistTensorType) else None


def _annotate_stated_results(op: Operation) -> None:
    for result in op.results:
        if _stated(result) is not None:
            build = OpBuilder(Builder(InsertPoint.after(op)), op.location)
            annotation = build.create(dist.AnnotateOp, (), result.type)
            result.replace_all_uses_with(annotation.result)
            plain = tensor_type(*shaped(result))
            annotation.operands = [Rewriter.replace_value_with_new_type(result, plain)]


def _look_up_strides(op: trace.StridedOp) -> None:
    """As a lookup, it can be split along any dimension."""
    build = TraceBuilder(Builder(InsertPoint.before(op)), op.location)
    Rewriter.replace_op(op, (), (build.take(op.inputs[0], build.strided_rows(op)),))


def _prepare(function: func.FuncOp) -> None:
    for op in list(nested_ops(function.body.block)):
        if isinstance(op, CompositeOp):
            raise unexpected(op, PropagatePass.name, "trace-decompose")
        if isinstance(op, trace.FactoredOp | FromScalarOp):
            _annotate_stated_results(op)
        elif not isinstance(op, _Moving | CallLocalOp | ItemOp | _Forwarding):
            if not is_scalar_op(op):
                raise unexpected(op, PropagatePass.name)
        if isinstance(op, dist.ReplicaToShardOp) and _stated(op.result) is None:
            raise unexpected(op, PropagatePass.name)
        if isinstance(op, trace.StridedOp):
            _look_up_strides(op)


class _Propagation:
    def __init__(
        self, function: func.FuncOp, names: list[str], homes: MeshNames, fastmath: bool
    ) -> None:
        self.function, self.homes, self.fastmath = function, homes, fastmath
        self.meshes = {name: dist.find_mesh(function, name) for name in names}
        self.typical = dist.typical_sizes(function)
        if len(names) > 1:
            self._bridge_arguments()
        self.functions = call_tree(function)
        for call in (call for caller in self.functions for call in calls_in(caller)):
            if callee_of(call) not in homes:
                homes |= assign_meshes(callee_of(call), [homes[call]])
        self.runs = run_counts(self.functions, _weighed_trips)
        self.sites: dict[str, list[Site]] = {name: [] for name in names}
        self.takers: dict[Operation, list[tuple[int, Site, int, Operation]]] = defaultdict(list)
        """For each tensor operand of an op: its index, the site that takes it and as which of its
        own, and the op before which it is resharded."""
        self.shared: dict[SSAValue, Placement] = {}
        edges: dict[Operation, list[DataFlowEdge]] = defaultdict(list)
        for owner, edge in edges_in(self.functions):
            if is_shaped(edge.targets[0].type):
                edges[owner].append(edge)
        for argument in function.args:
            self._add(self._argument(argument), [], function.body.block)
        for caller in self.functions:
            for op in (caller, *nested_ops(caller.body.block)):
                for edge in edges.get(op, ()):
                    self._add(self._edge(edge), list(edge.sources), function.body.block)
                operands = (Operand(op, number) for number in range(len(op.operands)))
                for site in self._sites_of(op):
                    self._add(site, [next(operands) for _ in site.operands], op.parent)

    def _bridge_arguments(self) -> None:
        """An open argument that several meshes use is sent from the first to the others."""
        for argument in self.function.args:
            copies: dict[str, SSAValue] = {self.homes[argument]: argument}
            for use in list(argument.uses) if _stated(argument) is None else ():
                is_outermost = use.operation.parent_op() is self.function
                if is_outermost and isinstance(use.operation, dist.PlacingOp | func.ReturnOp):
                    continue
                if (name := self.homes[use.operation]) not in copies:
                    build = OpBuilder(Builder(InsertPoint.at_start(self.function.body.block)))
                    build.location = use.operation.location
                    type_ = dist_type(
                        shaped(argument), name, Placement.replicated(self.meshes[name])
                    )
                    copies[name] = build.value(dist.RedistributeOp, (argument,), type_)
                    self.homes[copies[name]] = name
                use.operation.operands[use.index] = copies[name]

    def _mesh_of(self, value: SSAValue) -> Mesh:
        return self.meshes[self.homes[value]]

    def _runs(self, block: Block | None) -> int:
        assert block is not None
        return min(self.runs[block], MOST_RUNS)

    def _add(self, site: Site, operands: list[Operand], block: Block | None) -> None:
        site.assume(self.typical)
        site.runs = self._runs(block)
        self.sites[self.homes[(*site.operands, *site.results)[0]]].append(site)
        for number, (op, index) in enumerate(operands):
            point = hoisting_point(op, op.operands[index])
            self.takers[op].append((index, site, number, point))
            # An op that fetches is charged on each trip, or a long loop would gather its operand.
            is_fetched = site.cargoes[number].movement is not None
            site.operand_runs[number] = self._runs((op if is_fetched else point).parent)

    def _required(self, value: SSAValue) -> tuple[SSAValue, Placement]:
        return value, _stated(value) or Placement.replicated(self._mesh_of(value))

    def _argument(self, value: SSAValue) -> Site:
        if _stated(value) is None:
            return OpenArgument((), [value], self._mesh_of(value))
        return Stated((), [self._required(value)], self._mesh_of(value))

    def _result(self, value: SSAValue) -> Site:
        if _stated(value) is None:
            return OpenResult([value], (), self._mesh_of(value))
        return Stated([self._required(value)], (), self._mesh_of(value))

    def _edge(self, edge: DataFlowEdge) -> Site:
        sources, mesh = [source.value for source in edge.sources], self._mesh_of(edge.targets[0])
        if (placement := _stated(edge.targets[0])) is None:
            return Carried(sources, edge.targets, mesh)
        sides = ([(value, placement) for value in side] for side in (sources, edge.targets))
        return Stated(next(sides), next(sides), mesh)

    def _sites_of(self, op: Operation) -> Iterator[Site]:
        """In the order of the operands that they take. Data-flow edges take the rest."""
        if op is self.function.body.block.last_op:
            yield from map(self._result, op.operands)
            return
        if isinstance(op, ItemOp):
            mesh = self._mesh_of(op.inputs[0])
            yield Stated([(op.inputs[0], Placement.replicated(mesh))], (), mesh)
            return
        if not isinstance(op, trace.FactoredOp | CallLocalOp | FromScalarOp | _Moving):
            return
        mesh, results = self._mesh_of(op.results[0]), list(map(self._required, op.results))
        if isinstance(op, trace.FactoredOp):
            yield Computing(op, mesh, self.fastmath)
        elif isinstance(op, CallLocalOp):
            yield Stated(list(map(self._required, op.operands)), results, mesh)
        elif isinstance(op, FromScalarOp):
            yield Stated((), results, mesh)
        elif self._crosses(op):
            yield OpenResult(op.operands, (), self._mesh_of(op.operands[0]))
            yield Stated((), results, mesh)
        else:
            needed = op.replicated() if isinstance(op, dist.ReplicaToShardOp) else results[0][1]
            spreads = not isinstance(op, dist.RedistributeOp)
            yield Stated([(op.operands[0], needed)], results, mesh, spreads)

    def _crosses(self, op: Operation) -> bool:
        return self.homes[op.operands[0]] != self.homes[op.results[0]]

    def choose(self) -> None:
        for name, sites in self.sites.items():
            search = Search(sites, self.meshes[name])
            search.run()
            self.shared |= search.shared

    def rewrite(self) -> None:
        """State every placement in a type, and every move in a `dist.redistribute`."""
        placements = {
            value: site.gives(number)
            for sites in self.sites.values()
            for site in sites
            for number, value in enumerate(site.results)
        }
        placed: dict[SSAValue, SSAValue] = {}
        copies: dict[tuple[SSAValue, Block | None], dict[Placement, SSAValue]] = {}
        """The resharded copies of each value, by the block that they are made in."""
        places: dict[SSAValue, LocationAttr] = {}

        def placed_type(value: SSAValue, placement: Placement) -> DistTensorType:
            return dist_type(shaped(value), self.homes[value], placement)

        def place(op: Operation) -> None:
            for value in defined_values(op):
                if value in placements:
                    type_ = placed_type(value, placements[value])
                    placed[value] = Rewriter.replace_value_with_new_type(value, type_)

        def visible(value: SSAValue, point: Operation | None) -> dict[Placement, SSAValue]:
            if point is None or isinstance(point, func.FuncOp):
                return {placements[value]: placed[value]}
            return visible(value, point.parent_op()) | copies.get((value, point.parent), {})

        def taken(site: Site, number: int, point: Operation, location: LocationAttr) -> SSAValue:
            value, needed = site.operands[number], site.needs(number)
            cargo, known = site.cargoes[number], visible(value, point)
            result = needed if cargo.movement is None else site.gives(0)
            origins = dict.fromkeys((*known, self.shared.get(value, placements[value])))
            routes = {origin: route(cargo, origin, needed, result) for origin in origins}
            # A reduction is owed to the op that began it, and a return is no cause of anything.
            if placements[value].reduction or not site.results:
                location = places.get(value, location)
            origin = min(routes, key=lambda origin: routes[origin][0])
            copy, wanted = placed[value], routes[origin][1]
            for placement in (wanted,) if wanted in known else (origin, wanted):
                if placement not in known:
                    build = OpBuilder(Builder(InsertPoint.before(point)), location)
                    type_ = placed_type(value, placement)
                    known[placement] = build.value(dist.RedistributeOp, (copy,), type_)
                    copies.setdefault((value, point.parent), {})[placement] = known[placement]
                copy = known[placement]
            return copy

        for function in self.functions:
            place(function)
            for op in list(nested_ops(function.body.block)):
                operands = list(op.operands)
                for index, site, number, point in self.takers.get(op, ()):
                    operands[index] = taken(site, number, point, op.location)
                op.operands = operands
                places |= dict.fromkeys(op.results, op.location)
                if isinstance(op, _Moving):
                    value, type_ = op.operands[0], placed_type(op.result, placements[op.result])
                    if value.type != type_:
                        build = OpBuilder(Builder(InsertPoint.before(op)), op.location)
                        value = build.value(dist.RedistributeOp, (value,), type_)
                    placed[op.result] = value
                    Rewriter.replace_op(op, (), (value,))
                else:
                    place(op)
            function.update_function_type()


@dataclass(frozen=True)
class PropagatePass(ModulePass):
    """Gives every value of a function on meshes a placement, so that few bytes are moved.

    Composites must be decomposed. Stated placements are kept, and no matrix product that a split
    comes down to is repeated on every rank. Afterwards `dist.redistribute` ops hold all changes of
    placement but those that a slice, update, concatenation or reshape makes as it fetches. A
    `trace.strided` becomes a `trace.take`.

    A value that a loop carries, or a branch or a call hands on, has one placement throughout. What
    a loop's body moves counts once for each trip, and so does work that a split would have spared.
    A value from outside a loop is resharded before the loop. The operand of `trace.item` is
    replicated, so that all ranks take the same branch. A loop, branch or call lies on one mesh.

    A partial sum of floats is scaled before its reduction only by a constant between 0 and 1, and
    no arithmetic is done on a partial product of floats. `fastmath=true` lifts both limits.
    """

    name = "dist-propagate"
    fastmath: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        roots, homes = dict(global_functions(op)), MeshNames()
        for function in dict.fromkeys(callee for root in roots for callee in call_tree(root)):
            _prepare(function)
        for root, names in roots.items():
            homes |= assign_meshes(root, names)
        if roots:
            separate_callees(op, homes)
        for root, names in roots.items():
            propagation = _Propagation(root, names, homes, self.fastmath)
            propagation.choose()
            propagation.rewrite()
