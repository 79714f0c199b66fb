from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

from xdsl.builder import Builder
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.dist import ops as dist
from ...dialects.dist.calls import CallLocalOp
from ...dialects.support.building import OpBuilder
from ...dialects.support.mesh import Mesh, Placement
from ...dialects.support.shaped import DistTensorType, dist_type, shaped, tensor_type
from ...dialects.trace import ops as trace
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.composites import CompositeOp
from ..rewriting import unexpected
from .meshes import assign_meshes, global_functions
from .nodes import Computing, OpenArgument, OpenResult, Site, Stated
from .routes import route
from .search import Search

_Moving = dist.PlacingOp | dist.ReplicaToShardOp


def _stated(value: SSAValue) -> Placement | None:
    return value.type.data.placement if isinstance(value.type, DistTensorType) else None


def _annotate_stated_results(op: trace.FactoredOp) -> None:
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
    for op in list(function.body.ops):
        if isinstance(op, CompositeOp):
            raise unexpected(op, PropagatePass.name, "trace-decompose")
        if not isinstance(op, trace.FactoredOp | _Moving | CallLocalOp | func.ReturnOp):
            raise unexpected(op, PropagatePass.name)
        if isinstance(op, dist.ReplicaToShardOp) and _stated(op.result) is None:
            raise unexpected(op, PropagatePass.name)
        if isinstance(op, trace.FactoredOp):
            _annotate_stated_results(op)
        if isinstance(op, trace.StridedOp):
            _look_up_strides(op)


class _Propagation:
    def __init__(self, function: func.FuncOp, names: list[str], fastmath: bool) -> None:
        self.function, self.fastmath = function, fastmath
        self.meshes = {name: dist.find_mesh(function, name) for name in names}
        self.typical = dist.typical_sizes(function)
        self.homes = assign_meshes(function, names)
        if len(names) > 1:
            self._bridge_arguments()
        self.sites: dict[str, list[Site]] = {name: [] for name in names}
        self.takers: dict[Operation, list[tuple[Site, int]]] = {}
        """For each operand of an op, the site that takes it and as which of its own."""
        for argument in function.args:
            self._add(self._argument(argument))
        for op in function.body.ops:
            sites = list(map(self._add, self._sites_of(op)))
            self.takers[op] = [(site, n) for site in sites for n in range(len(site.operands))]
        self.shared: dict[SSAValue, Placement] = {}

    def _bridge_arguments(self) -> None:
        """An open argument that several meshes use is sent from the first to the others."""
        for argument in self.function.args:
            copies: dict[str, SSAValue] = {self.homes[argument]: argument}
            for use in list(argument.uses) if _stated(argument) is None else ():
                if isinstance(use.operation, dist.PlacingOp | func.ReturnOp):
                    continue
                if (name := self.homes[use.operation.results[0]]) not in copies:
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

    def _add(self, site: Site) -> Site:
        site.assume(self.typical)
        self.sites[self.homes[(*site.operands, *site.results)[0]]].append(site)
        return site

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

    def _sites_of(self, op: Operation) -> Iterator[Site]:
        if isinstance(op, func.ReturnOp):
            yield from map(self._result, op.operands)
            return
        mesh, results = self._mesh_of(op.results[0]), list(map(self._required, op.results))
        if isinstance(op, trace.FactoredOp):
            yield Computing(op, mesh, self.fastmath)
        elif isinstance(op, CallLocalOp):
            yield Stated(list(map(self._required, op.operands)), results, mesh)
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
        copies: dict[SSAValue, dict[Placement, SSAValue]] = {}
        places = {cast(SSAValue, x): op.location for op in self.takers for x in op.results}

        def placed_type(value: SSAValue, placement: Placement) -> DistTensorType:
            return dist_type(shaped(value), self.homes[value], placement)

        def place(value: SSAValue) -> None:
            type_ = placed_type(value, placements[value])
            copies[value] = {placements[value]: Rewriter.replace_value_with_new_type(value, type_)}

        def moved(value: SSAValue, old: Placement, new: Placement, build: OpBuilder) -> SSAValue:
            if new not in copies[value]:
                first = placements[value]
                operand = moved(value, first, first if old == new else old, build)
                type_ = placed_type(value, new)
                copies[value][new] = build.value(dist.RedistributeOp, (operand,), type_)
            return copies[value][new]

        def taken(site: Site, number: int, build: OpBuilder) -> SSAValue:
            value, needed = site.operands[number], site.needs(number)
            cargo = site.cargoes[number]
            result = needed if cargo.movement is None else site.gives(0)
            origins = dict.fromkeys((*copies[value], self.shared.get(value, placements[value])))
            routes = {origin: route(cargo, origin, needed, result) for origin in origins}
            # A reduction is owed to the op that began it, and a return is no cause of anything.
            if (placements[value].reduction or not site.results) and value in places:
                build = OpBuilder(build.builder, places[value])
            origin = min(routes, key=lambda origin: routes[origin][0])
            return moved(value, origin, routes[origin][1], build)

        for argument in self.function.args:
            place(argument)
        for op, takers in self.takers.items():
            build = OpBuilder(Builder(InsertPoint.before(op)), op.location)
            op.operands = [taken(site, number, build) for site, number in takers]
            if isinstance(op, _Moving):
                value, type_ = op.operands[0], placed_type(op.result, placements[op.result])
                if value.type != type_:
                    value = build.value(dist.RedistributeOp, (value,), type_)
                copies[op.result] = {placements[op.result]: value}
                Rewriter.replace_op(op, (), (value,))
            else:
                for result in list(op.results):
                    place(result)
        self.function.update_function_type()


@dataclass(frozen=True)
class PropagatePass(ModulePass):
    """Gives every value of a function on meshes a placement, so that few bytes are moved.

    Composites must be decomposed. Stated placements are kept, and no matrix product that a split
    comes down to is repeated on every rank. Afterwards `dist.redistribute` ops hold all changes of
    placement but those that a slice, update, concatenation or reshape makes as it fetches. A
    `trace.strided` becomes a `trace.take`.

    A partial sum of floats is scaled before its reduction only by a constant between 0 and 1, and
    no arithmetic is done on a partial product of floats. `fastmath=true` lifts both limits.
    """

    name = "dist-propagate"
    fastmath: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function, names in global_functions(op):
            _prepare(function)
            propagation = _Propagation(function, names, self.fastmath)
            propagation.choose()
            propagation.rewrite()
