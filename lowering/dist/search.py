"""Chooses the ways of all sites together, so that the function moves the fewest bytes.

One mesh axis is chosen at a time, with the others held, until none can be improved.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import SSAValue

from ...dialects.dist.calls import multiply_adds
from ...dialects.support.mesh import Entry, Mesh, Placement, group_size
from ...dialects.trace import ops as trace
from .elimination import Table, minimize
from .nodes import Computing, Options, Site, options_along
from .routes import COLLECTIVE, IMPOSSIBLE, REPEATED_OP, Cargo, is_mixed, route
from .strategies import Way

REPEATED_PRODUCT = 1e20
REPEATED_BYTE = 0.5
"""In a loop, the cost of a byte of work that a split would have spared. A received byte costs 1.

Bytes received alone would have a long loop gather its arrays once, and every rank do all the work.
"""
MOST_SWEEPS = 3
SMALL_PROGRAM = 300
"""Up to this many sites, the mesh axes are also tried in the opposite order."""

Choices = tuple[Placement, ...]
Costs = NDArray[np.float64]


def _varied(placement: Placement, axis: int, entries: Sequence[Entry]) -> Choices:
    before, after = placement.entries[:axis], placement.entries[axis + 1 :]
    return tuple([Placement((*before, entry, *after)) for entry in entries])


@lru_cache(maxsize=4096)
def _route_costs(cargo: Cargo, held: Choices, needed: Choices, results: Choices) -> Costs:
    return np.array(
        [[route(cargo, own, *user)[0] for user in zip(needed, results)] for own in held]
    )


@lru_cache(maxsize=4096)
def _shared_costs(cargo: Cargo, held: Choices, shared: Choices, *user: Choices) -> Costs:
    direct, through = _route_costs(cargo, held, *user), _route_costs(cargo, shared, *user)
    return np.minimum(direct[:, None], through)


def _own_cost(site: Site, way: Way, axis: int, is_due: bool) -> float:
    is_split = any(isinstance(entry, int) for entry in (*way.operands, *way.results))
    ranks = site.mesh.shape[axis]
    op = site.op if isinstance(site, Computing) else None
    if any(isinstance(entry, str) for entry in way.results):
        placements = (site.gives(n).with_entry([axis], e) for n, e in enumerate(way.results))
        if any(map(is_mixed, placements)):
            return IMPOSSIBLE
    if not is_split:
        if is_due and op is not None and multiply_adds(op) != 0:
            return REPEATED_PRODUCT
        cost = REPEATED_OP * (1 if way == site.idle else 2)
        if is_due and op is not None and site.runs > 1:
            work = max((math.prod(c.shape) * c.itemsize for c in site.cargoes), default=0)
            cost += REPEATED_BYTE * work * (1 - 1 / ranks)
        return cost
    if isinstance(op, trace.ScanOp) and way.results[0] == op.axis.data and ranks > 1:
        (shape, itemsize, mesh, *_), held = site.cargoes[0], site.gives(0)
        across = (a for a in held.split_axes if a != axis and held.entries[a] != op.axis.data)
        row = np.prod(shape) / max(shape[op.axis.data], 1) / group_size(mesh, across)
        return float((ranks - 1) * row * itemsize + COLLECTIVE)
    return 0


class Search:
    """A value with several users has one more placement, which it is moved to once for all."""

    def __init__(self, sites: Sequence[Site], mesh: Mesh) -> None:
        self.sites, self.mesh = sites, mesh
        self.users: dict[SSAValue, list[tuple[int, int]]] = defaultdict(list)
        for position, site in enumerate(sites):
            for number, operand in enumerate(site.operands):
                self.users[operand].append((position, number))
        self.shared: dict[SSAValue, Placement] = {}
        self._options = [options_along(sites, axis) for axis in range(len(mesh.shape))]

    def run(self) -> None:
        axes = range(len(self.mesh.shape))
        orders = (
            [axes, axes[::-1]] if len(axes) > 1 and len(self.sites) <= SMALL_PROGRAM else [axes]
        )
        _, ways, self.shared = min(map(self._descend, orders), key=lambda outcome: outcome[0])
        for site, own in zip(self.sites, ways):
            site.ways = own

    def _descend(self, axes: range) -> tuple[float, list[list[Way]], dict[SSAValue, Placement]]:
        """Until an axis has had its turn, it is as if the mesh did not have it."""
        for site in self.sites:
            site.ways = [site.idle] * len(axes)
        replicated = Placement.replicated(self.mesh)
        self.shared = {value: replicated for value, users in self.users.items() if users[1:]}
        settled = 0
        for turn, axis in enumerate(list(axes) * MOST_SWEEPS):
            settled = 1 if self._improve(axis) or turn < len(axes) else settled + 1
            if settled == len(axes):
                break
        cost = self._cost() if len(axes) > 1 and len(self.sites) <= SMALL_PROGRAM else 0
        return cost, [site.ways for site in self.sites], self.shared

    def _cost(self) -> float:
        present = [Options([site.ways[0]], False) for site in self.sites]
        hubs = {value: [placement.entries[0]] for value, placement in self.shared.items()}
        return sum(table.costs.item() for table in self._tables(0, present, hubs))

    def _improve(self, axis: int) -> bool:
        options = self._options[axis]
        hubs = dict(self._hub_entries(options))
        domains: list[list[Any]] = [*(own.ways for own in options), *hubs.values()]
        present = [
            *(site.ways[axis] for site in self.sites),
            *(self.shared[value].entries[axis] for value in hubs),
        ]
        old = [own.index(x) if x in own else 0 for x, own in zip(present, domains)]
        tables = list(self._tables(axis, options, hubs))
        new = minimize(list(map(len, domains)), tables)
        is_better = sum(table.at(new) - table.at(old) for table in tables) < -REPEATED_OP / 64
        chosen = [own[number] for own, number in zip(domains, new if is_better else old)]
        for site, way in zip(self.sites, chosen):
            site.ways[axis] = way
        for value, entry in zip(hubs, chosen[len(self.sites) :]):
            self.shared[value] = self.shared[value].with_entry([axis], entry)
        return is_better

    def _hub_entries(self, options: Sequence[Options]) -> Iterator[tuple[SSAValue, list[Entry]]]:
        for site, (ways, _) in zip(self.sites, options):
            for number, value in enumerate(site.results):
                if value in self.shared:
                    entries = [None, *(way.results[number] for way in ways)]
                    if any(entry is not None for entry in entries):
                        users = self.users[value]
                        needs = (way.operands[n] for at, n in users for way in options[at].ways)
                        entries += [entry for entry in needs if isinstance(entry, int)]
                    yield value, list(dict.fromkeys(entries))

    def _tables(
        self, axis: int, options: Sequence[Options], hubs: dict[SSAValue, list[Entry]]
    ) -> Iterator[Table]:
        """The variables are the sites, and then the shared placements."""
        numbers = {value: number for number, value in enumerate(hubs, len(self.sites))}
        given = [
            [
                _varied(site.gives(number), axis, [way.results[number] for way in ways])
                for number in range(len(site.results))
            ]
            for site, (ways, _) in zip(self.sites, options)
        ]
        for position, (site, (ways, is_due)) in enumerate(zip(self.sites, options)):
            if ways[1:]:
                own = [_own_cost(site, way, axis, is_due) for way in ways]
                yield Table((position,), site.runs * np.array(own))
            for value, held in zip(site.results, given[position]):
                shared = _varied(self.shared[value], axis, hubs[value]) if value in hubs else ()
                for count, (at, number) in enumerate(self.users.get(value, ())):
                    user, entries = self.sites[at], [w.operands[number] for w in options[at].ways]
                    cargo, needed = user.cargoes[number], _varied(user.needs(number), axis, entries)
                    results = needed if cargo.movement is None else given[at][0]
                    runs = user.operand_runs[number]
                    if not shared:
                        costs = _route_costs(cargo, held, needed, results)
                        yield Table.of((position, at), runs * costs)
                        continue
                    if not count:
                        most = max(self.sites[n].operand_runs[k] for n, k in self.users[value])
                        costs = _route_costs(Cargo(*cargo[:3]), held, shared, shared)
                        yield Table((position, numbers[value]), most * costs)
                    costs = _shared_costs(cargo, held, shared, needed, results)
                    yield Table.of((position, at, numbers[value]), runs * costs.swapaxes(1, 2))
