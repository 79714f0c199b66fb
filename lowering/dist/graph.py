"""Builds the nodes of a function and of all that it calls."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue

from ...dialects.dist import ops as dist
from ...dialects.interfaces import FactoredOp
from ...dialects.support.control_flow import DataFlowEdge, LoopOp, Operand
from ...dialects.support.mesh import Mesh, Placement
from ...dialects.support.shaped import is_shaped
from ...dialects.trace.scalars import FromScalarOp, ItemOp
from ..rewriting import with_nested
from .control_flow import call_tree, callee_of, edges_in, hoisting_point, run_counts, trip_count
from .meshes import MeshNames, assign_meshes
from .nodes import EdgeNode, Node, OpenArgument, OpenResult, OpNode, StatedNode

USUAL_TRIPS = 16
"""Of a loop without constant bounds: enough for its body to outweigh the code around it."""
MOST_RUNS = 1 << 20
"""Counting more would lose the costs of the ops that run once to rounding."""


def _weighed_trips(loop: LoopOp) -> int:
    """At least two, so that a loop is placed as a loop whatever its bounds."""
    trips = trip_count(loop)
    return USUAL_TRIPS if trips is None else max(trips, 2)


class NodeOperand(NamedTuple):
    node: Node
    number: int
    point: Operation
    """The op before which it is resharded: its user, or a loop around that."""


class Graph:
    def __init__(self, root: func.FuncOp, mesh_names: MeshNames, fastmath: bool) -> None:
        self.functions, self.mesh_names = call_tree(root), mesh_names
        self.meshes = {op.sym_name.data: op.mesh for op in dist.declared_meshes(root)}
        self.nodes: dict[str, list[Node]] = defaultdict(list)
        """By mesh, in the order of the program."""
        self.operands: dict[Operation, dict[int, NodeOperand]] = defaultdict(dict)
        """For each op, what its tensor operands are to the nodes."""
        self._fastmath = fastmath
        self._runs = run_counts(self.functions, _weighed_trips)
        for op in with_nested(*self.functions):
            if isinstance(op, func.CallOp) and (callee := callee_of(op)) not in mesh_names:
                mesh_names |= assign_meshes(callee, [mesh_names[op]])
        edges: dict[Operation, list[DataFlowEdge]] = defaultdict(list)
        for owner, edge in edges_in(self.functions):
            ends = (*edge.targets, *(source.value for source in edge.sources))
            if ends and is_shaped(ends[0].type):
                edges[owner].append(edge)
        for argument in root.args:
            self._add(self._boundary(OpenArgument, (), [argument]), [], root.body.block)
        for op in with_nested(*self.functions):
            for sources, targets in edges.get(op, ()):
                values = [source.value for source in sources]
                self._add(self._boundary(EdgeNode, values, targets), sources, root.body.block)
            operands = (Operand(op, number) for number in range(len(op.operands)))
            for node in self._nodes_of(op):
                self._add(node, [next(operands) for _ in node.operands], op.parent)

    def _mesh_of(self, subject: SSAValue | Operation) -> Mesh:
        return self.meshes[self.mesh_names[subject]]

    def _runs_of(self, block: Block | None) -> int:
        return min(self._runs[block], MOST_RUNS)

    def _add(self, node: Node, operands: Sequence[Operand], block: Block | None) -> None:
        node.runs = self._runs_of(block)
        self.nodes[self.mesh_names[(*node.operands, *node.results)[0]]].append(node)
        for number, (op, index) in enumerate(operands):
            point = hoisting_point(op, op.operands[index])
            self.operands[op][index] = NodeOperand(node, number, point)
            # An op that fetches is charged on each trip, or a long loop would gather its operand.
            is_fetched = node.operand_costs[number].movement is not None
            node.operand_runs[number] = self._runs_of((op if is_fetched else point).parent)

    def _boundary(
        self, kind: type[Node], operands: Sequence[SSAValue], results: Sequence[SSAValue]
    ) -> Node:
        """For values of one type that enter or leave a block. The type may state the placement."""
        first = (*results, *operands)[0]
        if (placement := dist.stated_placement(first)) is None:
            return kind(operands, results, self._mesh_of(first))
        taken, given = ([(x, placement) for x in side] for side in (operands, results))
        return StatedNode(taken, given, self._mesh_of(first))

    def _nodes_of(self, op: Operation) -> Iterator[Node]:
        """In the order of the operands that they take. Data-flow edges take the rest."""
        if op is self.functions[0].body.block.last_op:
            yield from (self._boundary(OpenResult, [value], ()) for value in op.operands)
        elif isinstance(op, ItemOp | FromScalarOp):
            mesh = self._mesh_of(op)
            tensors = ([x for x in side if is_shaped(x.type)] for side in (op.operands, op.results))
            taken, given = ([(x, Placement.replicated(mesh)) for x in side] for side in tensors)
            yield StatedNode(taken, given, mesh)
        elif isinstance(op, FactoredOp):
            yield OpNode(op, self._mesh_of(op), self._fastmath)
        elif isinstance(op, dist.ConstrainingOp):
            mesh = self._mesh_of(op)
            taken = list(zip(op.operands, op.operand_placements(mesh)))
            given = [
                (x, dist.stated_placement(x) or Placement.replicated(mesh)) for x in op.results
            ]
            if taken and self.mesh_names[op.operands[0]] != self.mesh_names[op]:
                # Any placement on one mesh can be sent to another.
                yield OpenResult(op.operands, (), self._mesh_of(op.operands[0]))
                taken = []
            yield StatedNode(taken, given, mesh, op.PROPAGATES)
