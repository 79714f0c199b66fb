"""The nodes of the sharding graph: each chooses how its operands and results are placed.

A node has one `Strategy` for each mesh axis, and their entries make up its placements. A matrix
product that splits `m` along axis 0 and `k` along axis 1 takes "S[0], S[1]" and "R, S[0]", and
gives "S[0], P[sum]".
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from operator import contains

from xdsl.ir import SSAValue

from ...dialects.dist.calls import multiply_adds
from ...dialects.interfaces import FactoredOp, Fetching, Partitionable, Strategy
from ...dialects.support.factors import reshape_groups
from ...dialects.support.layouts import Exchange, is_local
from ...dialects.support.mesh import Entry, Mesh, Placement, group_size
from ...dialects.support.shaped import shape_of, shaped
from ...dialects.support.sizes import ranges_at
from .operand_costs import COLLECTIVE, IMPOSSIBLE, REPEATED_OP, OperandCost, is_mixed
from .patches import composed, is_passed_over

REPEATED_PRODUCT = 1e20
"""The cost of repeating a matrix product that should be split. No traffic outweighs it."""
REPEATED_BYTE = 0.5
"""In a loop, the cost of a byte of work that a split would spare, where a received byte costs 1.

Traffic alone would have a long loop gather its arrays once, and every rank do all the work.
"""

Entries = Mapping[SSAValue, set[Entry]]
"""For each value, some splits or pending reductions that it may have along one mesh axis."""


def split_dims(entries: Iterable[Entry]) -> set[int]:
    return {entry for entry in entries if type(entry) is int}


class Node:
    """Its subclasses say which strategies are worth trying, and what they cost."""

    def __init__(
        self, operands: Sequence[SSAValue], results: Sequence[SSAValue], mesh: Mesh
    ) -> None:
        self.operands, self.results, self.mesh = list(operands), list(results), mesh
        self.replicated = Strategy((None,) * len(operands), (None,) * len(results))
        self.chosen = [self.replicated] * len(mesh.shape)
        """The present strategy along each mesh axis."""
        self.operand_costs = list(map(self._plain_cost, operands))
        self.runs = 1
        """How often it runs, in loops and calls."""
        self.operand_runs = [1] * len(operands)
        """How often each operand is brought to it."""

    def _plain_cost(self, value: SSAValue) -> OperandCost:
        (shape, dtype), sizes = shaped(value), ranges_at(value.owner)
        return OperandCost(tuple(map(sizes.typical, shape)), dtype.itemsize, self.mesh, sizes=sizes)

    def operand_placement(self, number: int) -> Placement:
        return Placement(tuple([strategy.operands[number] for strategy in self.chosen]))

    def result_placement(self, number: int) -> Placement:
        return Placement(tuple([strategy.results[number] for strategy in self.chosen]))

    def from_operands(self, axis: int, arriving: Entries, may_switch: bool) -> list[Strategy]:
        """The strategies that take some operand as it may arrive.

        With `may_switch`, a split that the node could keep only by communicating may also switch to
        any other dimension.
        """
        return []

    def for_results(self, axis: int, requested: Entries) -> list[Strategy]:
        """The strategies that give some result as its users request it."""
        return []

    def requests(self, strategy: Strategy) -> Iterable[tuple[SSAValue, Entry]]:
        """What a strategy asks of the nodes that give its operands."""
        return [pair for pair in zip(self.operands, strategy.operands) if type(pair[1]) is int]

    def candidates(self, found: Iterable[Strategy]) -> list[Strategy]:
        return list(dict.fromkeys((self.replicated, *found)))

    def cost(self, strategy: Strategy, axis: int, should_split: bool) -> float:
        """Of one run with this strategy along the axis, apart from bringing the operands."""
        for number, entry in enumerate(strategy.results):
            if isinstance(entry, str):
                if is_mixed(self.result_placement(number).with_entry([axis], entry)):
                    return IMPOSSIBLE
        if split_dims((*strategy.operands, *strategy.results)):
            return self._splitting_cost(strategy, axis)
        tie_breaker = REPEATED_OP * (1 if strategy == self.replicated else 2)
        return tie_breaker + (self._repeating_cost(axis) if should_split else 0)

    def _splitting_cost(self, strategy: Strategy, axis: int) -> float:
        return 0

    def _repeating_cost(self, axis: int) -> float:
        return 0


class StatedNode(Node):
    """The user has stated its placements. If it `propagates`, it requests those of its operands."""

    def __init__(
        self,
        operands: Sequence[tuple[SSAValue, Placement]],
        results: Sequence[tuple[SSAValue, Placement]],
        mesh: Mesh,
        propagates: bool = True,
    ) -> None:
        super().__init__([x for x, _ in operands], [x for x, _ in results], mesh)
        self._sides, self._propagates = (operands, results), propagates

    def from_operands(self, axis: int, arriving: Entries, may_switch: bool) -> list[Strategy]:
        return [Strategy(*(tuple(p.entries[axis] for _, p in side) for side in self._sides))]

    def requests(self, strategy: Strategy) -> Iterable[tuple[SSAValue, Entry]]:
        return zip(self.operands, strategy.operands) if self._propagates else ()

    def candidates(self, found: Iterable[Strategy]) -> list[Strategy]:
        return list(found)


class OpenArgument(Node):
    """An argument that states no placement. The caller supplies it in any, at no cost."""

    def for_results(self, axis: int, requested: Entries) -> list[Strategy]:
        return [Strategy((), (dim,)) for dim in sorted(split_dims(requested[self.results[0]]))]


class OpenResult(Node):
    """A result that states no placement. It is reduced, and split only as its value may be."""


class EdgeNode(Node):
    """A data-flow edge, such as a loop's carried value: all its sources and targets lie alike."""

    def _alike(self, entries: Iterable[Entry]) -> list[Strategy]:
        sides, ordered = (self.operands, self.results), sorted(set(entries), key=str)
        return [Strategy(*((entry,) * len(side) for side in sides)) for entry in ordered]

    def from_operands(self, axis: int, arriving: Entries, may_switch: bool) -> list[Strategy]:
        return self._alike(entry for source in self.operands for entry in arriving[source])

    def for_results(self, axis: int, requested: Entries) -> list[Strategy]:
        return self._alike(dim for target in self.results for dim in split_dims(requested[target]))


class OpNode(Node):
    """An op with factors, which states its strategies itself."""

    def __init__(self, op: FactoredOp, mesh: Mesh, fastmath: bool) -> None:
        super().__init__(op.operands, op.results, mesh)
        self._op, self._fastmath = op, fastmath
        self._splits = list(op.split_strategies())
        movements: dict[int, Exchange] = {}
        if isinstance(op, Fetching) and not is_passed_over(op):
            movements = op.movements(mesh)
        self._reshape = next((each for each in movements.values() if each.reshapes), None)
        for number, movement in movements.items():
            source, cost = self.operands[number].owner, self.operand_costs[number]
            if isinstance(source, Fetching) and is_passed_over(source):
                # The slice lies as its operand does, and the elements come straight from there.
                movement = composed(movement, source.movements(mesh)[0]) or movement
                cost = cost._replace(keeps_splits=True)
            is_joined = len(movements) > 1
            self.operand_costs[number] = cost._replace(movement=movement, is_one_of_many=is_joined)

    def from_operands(self, axis: int, arriving: Entries, may_switch: bool) -> list[Strategy]:
        given = [arriving[operand] for operand in self.operands]
        if not any(given):
            return []
        pending = {entry for entries in given for entry in entries if isinstance(entry, str)}
        others = self._splits if self._loses_split(given, axis, may_switch) else []
        partial = self._op.partial_strategies(sorted(pending), self._fastmath) if pending else ()
        return others + [
            strategy
            for strategy in (*self._splits, *partial)
            if any(map(contains, given, strategy.operands))
            and self._splits_major(strategy, axis, of_result=True)
        ]

    def for_results(self, axis: int, requested: Entries) -> list[Strategy]:
        wanted = [requested[result] for result in self.results]
        return [
            strategy
            for strategy in (self._splits if any(wanted) else ())
            if any(map(contains, wanted, strategy.results))
            and self._splits_major(strategy, axis, of_result=False)
        ]

    def _loses_split(self, given: Sequence[set[Entry]], axis: int, may_switch: bool) -> bool:
        """Whether an operand may arrive with a split that the op cannot keep, or not for free."""
        may_switch = may_switch and isinstance(self._op, Fetching | Partitionable)
        factor_map = self._op.factor_maps()[0] if may_switch else None
        if self._reshape is not None:
            if factor_map is None or not factor_map.windows:
                return False
            whole, kept = Placement.replicated(self.mesh), set[Entry]()
            for (old,), (new,) in self._splits:
                held, wanted = whole.with_entry([axis], old), whole.with_entry([axis], new)
                if old in given[0] and is_local(self._reshape.placed(held, wanted)):
                    kept.add(old)
            return any(self._reshape.source.shape[dim] != 1 for dim in split_dims(given[0]) - kept)
        for number, entries in enumerate(given):
            lost = entries.difference([strategy.operands[number] for strategy in self._splits])
            if factor_map is not None and self.runs == 1:  # In a loop, a stencil exchanges halos.
                factors = factor_map.operands[number]
                lost |= {dim for dim in split_dims(entries) if factors[dim] in factor_map.windows}
            if lost and any(shape_of(self.operands[number])[dim] != 1 for dim in split_dims(lost)):
                return True
        return False

    def _splits_major(self, strategy: Strategy, axis: int, of_result: bool) -> bool:
        """False for a reshape that splits a minor dimension, where the major one divides evenly.

        A split of 768 elements goes to the 12 heads of `[12, 64]` on four ranks, but not on eight.
        """
        if self._reshape is None or not isinstance(dim := strategy[of_result][0], int):
            return True
        shapes = (self._reshape.source.shape, self._reshape.target.shape)
        groups = (pair[of_result] for pair in reshape_groups(*shapes))
        major = next((dims[0] for dims in groups if dim in dims), dim)
        extent = shapes[of_result][major]
        return dim == major or (isinstance(extent, int) and extent % self.mesh.shape[axis] != 0)

    def _splitting_cost(self, strategy: Strategy, axis: int) -> float:
        dim, ranks = strategy.results[0], self.mesh.shape[axis]
        if not isinstance(self._op, Partitionable) or not isinstance(dim, int):
            return 0
        if not (rows := self._op.received_rows(dim, ranks)):
            return 0
        (shape, itemsize, *_), held = self._plain_cost(self.results[0]), self.result_placement(0)
        across = set(held.split_axes) - {axis, *held.axes_of(dim)}
        row = math.prod(shape) / max(shape[dim], 1) / group_size(self.mesh, across)
        return rows * row * itemsize + COLLECTIVE

    def _repeating_cost(self, axis: int) -> float:
        if multiply_adds(self._op) != 0:
            return REPEATED_PRODUCT
        if self.runs == 1:
            return 0
        operand_bytes = (math.prod(cost.shape) * cost.itemsize for cost in self.operand_costs)
        return REPEATED_BYTE * max(operand_bytes, default=0) * (1 - 1 / self.mesh.shape[axis])
