"""Minimises a sum of small cost tables over discrete variables, by variable elimination.

To eliminate `b` from `f(a, b) + g(b, c)`, add the two and keep the least over `b`: a table of `a`
and `c`. That is exact while the tables stay small, as they do where few values are alive at once.
Past a limit, a variable's tables are eliminated in groups (Dechter's mini-buckets), and the answer
may miss the minimum.
"""

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MOST_CELLS = 1 << 20
"""The largest table: 8 MiB, which takes milliseconds to add up."""
CELLS_A_VARIABLE = 1 << 13
"""Each variable's share of a budget for all tables, so that time grows only as the program does."""


class Table(NamedTuple):
    variables: tuple[int, ...]
    """In increasing order, one for each dimension."""
    costs: NDArray[np.float64]

    @staticmethod
    def of(variables: tuple[int, ...], costs: NDArray[np.float64]) -> "Table":
        """For up to three variables in any order. One that is named twice gives the diagonal."""
        ordered = tuple(sorted({*variables}))
        if ordered != variables:
            letters = "".join("abc"[ordered.index(variable)] for variable in variables)
            costs = np.einsum(f"{letters}->{'abc'[: len(ordered)]}", costs)
        return Table(ordered, costs)

    def at(self, choices: Sequence[int]) -> float:
        return self.costs.item(*[choices[variable] for variable in self.variables])


def _groups(
    tables: list[Table], sizes: Sequence[int], most_cells: int
) -> Iterator[tuple[list[int], list[Table]]]:
    groups: list[tuple[set[int], list[Table]]] = []
    for table in sorted(tables, key=lambda table: -table.costs.size):
        for variables, members in groups:
            if math.prod([sizes[v] for v in variables.union(table.variables)]) <= most_cells:
                variables.update(table.variables)
                members.append(table)
                break
        else:
            groups.append((set(table.variables), [table]))
    return ((sorted(variables), members) for variables, members in groups)


def _summed(variables: list[int], tables: list[Table], sizes: Sequence[int]) -> Table:
    spread = (
        costs.reshape([sizes[v] if v in scope else 1 for v in variables]) for scope, costs in tables
    )
    return Table(tuple(variables), sum(spread, next(spread)))


def minimize(sizes: Sequence[int], tables: Iterable[Table]) -> list[int]:
    """A choice for each variable, which has `sizes[variable]` values."""
    buckets: list[dict[int, Table]] = [{} for _ in sizes]

    def add(table: Table) -> None:
        for variable in table.variables:
            buckets[variable][id(table)] = table

    def weight(variable: int) -> int:
        if len(buckets[variable]) > 16:  # Counting its neighbours each time would be quadratic.
            return CELLS_A_VARIABLE * len(buckets[variable])
        near = {other for table in buckets[variable].values() for other in table.variables}
        return math.prod([sizes[other] for other in near])

    for variables, costs in tables:
        if free := tuple([variable for variable in variables if sizes[variable] > 1]):
            add(Table(free, costs.reshape([sizes[variable] for variable in free])))
    weights = {variable: weight(variable) for variable, bucket in enumerate(buckets) if bucket}
    queue = sorted((cells, variable) for variable, cells in weights.items())
    eliminated: list[tuple[int, list[Table]]] = []
    spare = CELLS_A_VARIABLE * len(weights) + 4 * MOST_CELLS
    while queue:
        cells, variable = heapq.heappop(queue)
        if weights.get(variable) != cells:
            continue
        del weights[variable]
        taken = list(buckets[variable].values())
        for table in taken:
            for other in table.variables:
                del buckets[other][id(table)]
        most_cells = min(max(spare // 4, CELLS_A_VARIABLE), MOST_CELLS)
        sums = [_summed(*group, sizes) for group in _groups(taken, sizes, most_cells)]
        spare -= sum(table.costs.size for table in sums)
        eliminated.append((variable, taken))
        for variables, costs in sums:
            least = costs.min(variables.index(variable))
            # Without the constant part, small differences survive beside large ones.
            add(Table(tuple([v for v in variables if v != variable]), least - least.min()))
        for other in {other for table in sums for other in table.variables} - {variable}:
            weights[other] = weight(other)
            heapq.heappush(queue, (weights[other], other))

    choices = [0] * len(sizes)
    for variable, taken in reversed(eliminated):
        lines = [
            costs[tuple([slice(None) if v == variable else choices[v] for v in variables])]
            for variables, costs in taken
        ]
        choices[variable] = int(sum(lines[1:], lines[0]).argmin())
    return choices
