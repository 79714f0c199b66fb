"""Chooses a strategy for every node, so that the function as a whole costs least.

Each node is a variable, whose values are its candidates. Each use of a value is a table of costs
over two variables: the node that gives it and the node that takes it. A value with several users
may be resharded once for them all, so it has one more variable, its *shared placement*. Each user
then takes the cheaper of the original and the shared copy.

One mesh axis is chosen at a time, with the others held, until none can be improved.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import SSAValue

from ...dialects.support.mesh import Entry, Mesh, Placement
from .candidates import Candidates, candidates_along
from .elimination import Table, minimize
from .nodes import Node
from .operand_costs import REPEATED_OP, OperandCost, cheapest_route

MOST_SWEEPS = 3
"""Over all mesh axes. Later sweeps seldom improve on the second."""
SMALL_PROGRAM = 300
"""Up to this many nodes, the search is quick enough to try the axes in the opposite order too."""

Choices = tuple[Placement, ...]
"""A value's placement under each candidate of a variable."""
Costs = NDArray[np.float64]
SharedEntries = dict[SSAValue, list[Entry]]
"""The candidates of each shared placement, along one mesh axis."""


def _varied(placement: Placement, axis: int, entries: Sequence[Entry]) -> Choices:
    before, after = placement.entries[:axis], placement.entries[axis + 1 :]
    return tuple([Placement((*before, entry, *after)) for entry in entries])


@lru_cache(maxsize=4096)
def _direct_costs(cost: OperandCost, held: Choices, needed: Choices, results: Choices) -> Costs:
    """By the giver's choice, and the user's."""
    users = list(zip(needed, results))
    return np.array([[cheapest_route(cost, old, *user)[0] for user in users] for old in held])


@lru_cache(maxsize=4096)
def _shared_costs(cost: OperandCost, held: Choices, shared: Choices, *user: Choices) -> Costs:
    """By the giver's choice, the user's, and the shared placement."""
    direct, through = _direct_costs(cost, held, *user), _direct_costs(cost, shared, *user)
    return np.minimum(direct[:, :, None], through.T)


class Search:
    """Of the nodes on one mesh. `run` leaves its answer in each `Node.chosen`, and in `shared`."""

    def __init__(self, nodes: Sequence[Node], mesh: Mesh) -> None:
        self.nodes, self.mesh = nodes, mesh
        self.shared: dict[SSAValue, Placement] = {}
        self._users: dict[SSAValue, list[tuple[int, int]]] = defaultdict(list)
        """The position of each node that takes a value, and as which of its operands."""
        for position, node in enumerate(nodes):
            for number, operand in enumerate(node.operands):
                self._users[operand].append((position, number))
        self._candidates = [candidates_along(nodes, axis) for axis in range(len(mesh.shape))]

    def run(self) -> None:
        axes = range(len(self.mesh.shape))
        self._descend(axes)
        if len(axes) > 1 and len(self.nodes) <= SMALL_PROGRAM:
            cost, shared, chosen = self._cost(), self.shared, [node.chosen for node in self.nodes]
            self._descend(axes[::-1])
            if cost <= self._cost():
                self.shared = shared
                for node, strategies in zip(self.nodes, chosen):
                    node.chosen = strategies

    def _descend(self, axes: range) -> None:
        """Until an axis has had its turn, everything is replicated along it."""
        for node in self.nodes:
            node.chosen = [node.replicated] * len(axes)
        replicated = Placement.replicated(self.mesh)
        self.shared = {value: replicated for value, users in self._users.items() if users[1:]}
        settled = 0
        for turn, axis in enumerate(list(axes) * MOST_SWEEPS):
            settled = 1 if self._improve(axis) or turn < len(axes) else settled + 1
            if settled == len(axes):
                break

    def _cost(self) -> float:
        """Of bringing all operands, as things are chosen now."""
        present = [Candidates([node.chosen[0]], False) for node in self.nodes]
        shared = {value: [placement.entries[0]] for value, placement in self.shared.items()}
        return sum(table.costs.item() for table in self._tables(0, present, shared))

    def _improve(self, axis: int) -> bool:
        candidates = self._candidates[axis]
        shared = dict(self._shared_entries(candidates))
        domains: list[list[Any]] = [*(each.strategies for each in candidates), *shared.values()]
        present = [node.chosen[axis] for node in self.nodes]
        present += [self.shared[value].entries[axis] for value in shared]
        old = [domain.index(x) if x in domain else 0 for x, domain in zip(present, domains)]
        tables = list(self._tables(axis, candidates, shared))
        new = minimize(list(map(len, domains)), tables)
        # A gain below the smallest tie-breaker is an error of rounding.
        is_better = sum(table.at(new) - table.at(old) for table in tables) < -REPEATED_OP / 64
        chosen = [domain[number] for domain, number in zip(domains, new if is_better else old)]
        for node, strategy in zip(self.nodes, chosen):
            node.chosen[axis] = strategy
        for value, entry in zip(shared, chosen[len(self.nodes) :]):
            self.shared[value] = self.shared[value].with_entry([axis], entry)
        return is_better

    def _shared_entries(
        self, candidates: Sequence[Candidates]
    ) -> Iterator[tuple[SSAValue, list[Entry]]]:
        """A shared copy is replicated, placed as the value is, or split as a user takes it."""
        for node, (strategies, _) in zip(self.nodes, candidates):
            for number, value in enumerate(node.results):
                if value in self.shared:
                    entries = [None, *(strategy.results[number] for strategy in strategies)]
                    if any(entry is not None for entry in entries):
                        for taker, n in self._users[value]:
                            taken = (s.operands[n] for s in candidates[taker].strategies)
                            entries += [entry for entry in taken if isinstance(entry, int)]
                    yield value, list(dict.fromkeys(entries))

    def _tables(
        self, axis: int, candidates: Sequence[Candidates], shared: SharedEntries
    ) -> Iterator[Table]:
        """The variables are numbered with the nodes first, and then the shared placements."""
        variables = {value: number for number, value in enumerate(shared, len(self.nodes))}
        given = [
            [
                _varied(node.result_placement(n), axis, [s.results[n] for s in strategies])
                for n in range(len(node.results))
            ]
            for node, (strategies, _) in zip(self.nodes, candidates)
        ]
        for giver, (node, (strategies, should_split)) in enumerate(zip(self.nodes, candidates)):
            if strategies[1:]:
                costs = [node.cost(strategy, axis, should_split) for strategy in strategies]
                yield Table((giver,), node.runs * np.array(costs))
            for value, held in zip(node.results, given[giver]):
                users, copy = self._users.get(value, []), ()
                if value in shared:
                    copy = _varied(self.shared[value], axis, shared[value])
                    runs = max(self.nodes[taker].operand_runs[n] for taker, n in users)
                    cost = self.nodes[users[0][0]].operand_costs[users[0][1]].without_fetching()
                    costs = _direct_costs(cost, held, copy, copy)
                    yield Table((giver, variables[value]), runs * costs)
                for taker, number in users:
                    user, choices = self.nodes[taker], candidates[taker].strategies
                    entries = [strategy.operands[number] for strategy in choices]
                    needed = _varied(user.operand_placement(number), axis, entries)
                    cost, runs = user.operand_costs[number], user.operand_runs[number]
                    results = needed if cost.movement is None else given[taker][0]
                    if copy:
                        costs = _shared_costs(cost, held, copy, needed, results)
                        yield Table.of((giver, taker, variables[value]), runs * costs)
                    else:
                        costs = _direct_costs(cost, held, needed, results)
                        yield Table.of((giver, taker), runs * costs)
