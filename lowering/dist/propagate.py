"""`dist-propagate`: builds the graph of a function's choices, searches it, and applies the best."""

from dataclasses import dataclass

from xdsl.builder import Builder
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import LocationAttr, ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.dist import ops as dist
from ...dialects.interfaces import FactoredOp
from ...dialects.kernel.ops import RequireOp
from ...dialects.stack.ops import StackOp
from ...dialects.support.building import OpBuilder, refuse
from ...dialects.support.control_flow import RegionOp, RegionTerminator, is_scalar_op, nested_ops
from ...dialects.support.mesh import Placement
from ...dialects.support.shaped import DistTensorType, dist_type, shaped, tensor_type
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.ops import StridedOp
from ...dialects.trace.scalars import FromScalarOp, ItemOp
from ..rewriting import builder_after, builder_before, unexpected, with_nested
from ..trace.decompose import is_composite
from .control_flow import call_tree, defined_values, separate_callees
from .graph import Graph, NodeOperand
from .meshes import MeshNames, assign_meshes, global_functions, send_arguments
from .operand_costs import cheapest_route
from .search import Search

_Forwarding = RegionOp | RegionTerminator | func.CallOp | func.ReturnOp | StackOp
"""The ops that only hand values on."""


def _annotate_stated_results(op: Operation) -> None:
    """The op is then free to compute them in another placement, from which they are resharded."""
    for result in op.results:
        if dist.stated_placement(result) is not None:
            annotation = builder_after(op, OpBuilder).create(dist.AnnotateOp, (), result.type)
            result.replace_all_uses_with(annotation.result)
            plain = tensor_type(*shaped(result))
            annotation.operands = [Rewriter.replace_value_with_new_type(result, plain)]


def _prepare(function: func.FuncOp) -> None:
    for op in list(nested_ops(function.body.block)):
        if isinstance(op, FactoredOp | FromScalarOp):
            if is_composite(op):
                raise unexpected(op, PropagatePass.name, "trace-decompose")
            _annotate_stated_results(op)
        elif isinstance(op, dist.ConstrainingOp):
            if not all(map(dist.stated_placement, op.results)):  # It is for per-rank functions.
                raise unexpected(op, PropagatePass.name)
        elif not (isinstance(op, ItemOp | RequireOp | _Forwarding) or is_scalar_op(op)):
            raise refuse(op, f"{op.name} has no factors, so {PropagatePass.name} cannot shard it")
        if isinstance(op, StridedOp):  # As a lookup, it can be split along any dimension.
            build = builder_before(op, TraceBuilder)
            Rewriter.replace_op(op, (), (build.take(op.inputs[0], op.row_indices(build)),))


class _Placer:
    """States each chosen placement in a type, and each change of one in a `dist.redistribute`.

    Its tables are keyed by the values from before it, as the nodes are.
    """

    def __init__(self, graph: Graph, shared: dict[SSAValue, Placement]) -> None:
        self.graph, self.shared = graph, shared
        self.placements = {
            value: node.result_placement(number)
            for nodes in graph.nodes.values()
            for node in nodes
            for number, value in enumerate(node.results)
        }
        self.placed: dict[SSAValue, SSAValue] = {}
        self.locations: dict[SSAValue, LocationAttr] = {}
        self.copies: dict[tuple[SSAValue, Block | None], dict[Placement, SSAValue]] = {}
        """The resharded copies of each value, by the block that they are made in."""

    def place(self, op: Operation) -> None:
        operands = list(op.operands)
        for index, operand in self.graph.operands.get(op, {}).items():
            operands[index] = self._brought(operand, op.location)
        op.operands = operands
        for value in filter(self.placements.__contains__, defined_values(op)):
            type_ = self._type(value, self.placements[value])
            self.placed[value] = Rewriter.replace_value_with_new_type(value, type_)
            if value.owner is op:
                self.locations[value] = op.location
            if isinstance(op, dist.PlacingOp | dist.ReplicaToShardOp):
                (same,) = operands
                if same.type != type_:
                    same = builder_before(op, OpBuilder).value(dist.RedistributeOp, operands, type_)
                self.placed[value] = same
                Rewriter.replace_op(op, (), (same,))

    def _type(self, value: SSAValue, placement: Placement) -> DistTensorType:
        return dist_type(shaped(value), self.graph.mesh_names[value], placement)

    def _visible(self, value: SSAValue, point: Operation | None) -> dict[Placement, SSAValue]:
        """The value, and its copies in the blocks around an op."""
        if point is None or isinstance(point, func.FuncOp):
            return {self.placements[value]: self.placed[value]}
        return self._visible(value, point.parent_op()) | self.copies.get((value, point.parent), {})

    def _brought(self, operand: NodeOperand, location: LocationAttr) -> SSAValue:
        """The operand as its node takes it, by the cheapest route from it or from a copy."""
        node, number, point = operand
        value, needed = node.operands[number], node.operand_placement(number)
        cost, known = node.operand_costs[number], self._visible(value, point)
        result = needed if cost.movement is None else node.result_placement(0)
        origins = dict.fromkeys((*known, self.shared.get(value, self.placements[value])))
        routes = {origin: cheapest_route(cost, origin, needed, result) for origin in origins}
        origin = min(routes, key=lambda origin: routes[origin][0])
        # Reports blame a reduction on the op that began it, and nothing on a return.
        if self.placements[value].reduction or not node.results:
            location = self.locations.get(value, location)
        copy, wanted = self.placed[value], routes[origin][1]
        for placement in (wanted,) if wanted in known else (origin, wanted):
            if placement not in known:
                build = OpBuilder(Builder(InsertPoint.before(point)), location)
                copy = build.value(dist.RedistributeOp, (copy,), self._type(value, placement))
                self.copies.setdefault((value, point.parent), {})[placement] = copy
            copy = known.setdefault(placement, copy)
        return copy


def _propagate(root: func.FuncOp, mesh_names: MeshNames, fastmath: bool) -> None:
    graph, shared = Graph(root, mesh_names, fastmath), dict[SSAValue, Placement]()
    for name, nodes in graph.nodes.items():
        (search := Search(nodes, graph.meshes[name])).run()
        shared |= search.shared
    placer = _Placer(graph, shared)
    for function in graph.functions:
        for op in list(with_nested(function)):
            placer.place(op)
        function.update_function_type()


@dataclass(frozen=True)
class PropagatePass(ModulePass):
    """Gives every value of a function on meshes a placement, so that few bytes are moved.

    Composites must be decomposed. Stated placements are kept, and no matrix product that a stated
    split reaches is repeated on every rank. Afterwards `dist.redistribute` ops hold all changes of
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
        roots, mesh_names = dict(global_functions(op)), MeshNames()
        for function in dict.fromkeys(callee for root in roots for callee in call_tree(root)):
            _prepare(function)
        for root, names in roots.items():
            mesh_names |= assign_meshes(root, names)
        if roots:
            separate_callees(op, mesh_names)
        for root, names in roots.items():
            if names[1:]:
                send_arguments(root, mesh_names)
            _propagate(root, mesh_names, self.fastmath)
