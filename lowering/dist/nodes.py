"""The places of a function where a placement is chosen, and the choices worth trying at each.

A choice is worth trying if it continues a split that the user stated, forwards or backwards.
"""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...dialects.support.extents import estimate, substitute_all
from ...dialects.support.factors import reshape_groups
from ...dialects.support.mesh import Entry, Mesh, Placement
from ...dialects.support.reshapes import keeps_shards
from ...dialects.support.shaped import shape_of, shaped
from ...dialects.trace import ops as trace
from .patches import composed, is_passed_over
from .routes import Cargo
from .strategies import Way, movements, partial_ways, split_ways

Entries = dict[SSAValue, set[Entry]]


class Site:
    """Takes operands and gives results, each in the placement that its ways make up."""

    def __init__(
        self, operands: Sequence[SSAValue], results: Sequence[SSAValue], mesh: Mesh
    ) -> None:
        self.operands, self.results, self.mesh = list(operands), list(results), mesh
        self.idle = Way((None,) * len(self.operands), (None,) * len(self.results))
        """Every rank along the axis does the same."""
        self.ways = [self.idle] * len(mesh.shape)
        """The present choice for each mesh axis."""
        self.cargoes = list(map(self._cargo, self.operands))
        self.runs = 1
        """How often it runs, in loops and calls."""
        self.operand_runs = [1] * len(self.operands)
        """How often each operand is brought to it."""

    def _cargo(self, value: SSAValue) -> Cargo:
        shape, dtype = shaped(value)
        return Cargo(tuple(map(estimate, shape)), dtype.itemsize, self.mesh)

    def assume(self, sizes: dict[str, int]) -> None:
        """Weigh the operands for these values of the symbols."""
        for number, operand in enumerate(self.operands if sizes else ()):
            shape = tuple(map(estimate, substitute_all(shape_of(operand), sizes)))
            self.cargoes[number] = self.cargoes[number]._replace(
                shape=shape, typical=tuple(sizes.items())
            )

    def needs(self, number: int) -> Placement:
        return Placement(tuple([way.operands[number] for way in self.ways]))

    def gives(self, number: int) -> Placement:
        return Placement(tuple([way.results[number] for way in self.ways]))

    def following(self, axis: int, reached: Entries, is_bold: bool) -> list[Way]:
        """The ways that continue what reaches the operands.

        If it `is_bold`, a split that would make shards talk may move to any other dimension.
        """
        return []

    def leading(self, axis: int, wished: Entries) -> list[Way]:
        """The ways that give what users wish of the results."""
        return []

    def options(self, continuing: Iterable[Way]) -> list[Way]:
        return list(dict.fromkeys((self.idle, *continuing)))

    def wishes(self, way: Way) -> Iterable[tuple[SSAValue, Entry]]:
        return (
            (x, entry) for x, entry in zip(self.operands, way.operands) if isinstance(entry, int)
        )


class Stated(Site):
    """The user has chosen."""

    def __init__(
        self,
        operands: Sequence[tuple[SSAValue, Placement]],
        results: Sequence[tuple[SSAValue, Placement]],
        mesh: Mesh,
        spreads: bool = True,
    ) -> None:
        super().__init__([x for x, _ in operands], [x for x, _ in results], mesh)
        self._sides, self._spreads = (operands, results), spreads

    def following(self, axis: int, reached: Entries, is_bold: bool) -> list[Way]:
        return [Way(*(tuple(p.entries[axis] for _, p in side) for side in self._sides))]

    def options(self, continuing: Iterable[Way]) -> list[Way]:
        return list(dict.fromkeys(continuing))

    def wishes(self, way: Way) -> Iterable[tuple[SSAValue, Entry]]:
        return zip(self.operands, way.operands) if self._spreads else ()


class OpenArgument(Site):
    def leading(self, axis: int, wished: Entries) -> list[Way]:
        return [Way((), (dim,)) for dim in sorted(_dimensions(wished[self.results[0]]))]


class OpenResult(Site):
    """It is reduced, and split only in a way that its value might be anyway."""


class Carried(Site):
    """A data-flow edge, such as a loop's carried value: all its sources and targets lie alike."""

    def _alike(self, entries: Iterable[Entry]) -> list[Way]:
        sides = (self.operands, self.results)
        ordered = sorted(set(entries), key=str)
        return [Way(*((entry,) * len(side) for side in sides)) for entry in ordered]

    def following(self, axis: int, reached: Entries, is_bold: bool) -> list[Way]:
        return self._alike(entry for source in self.operands for entry in reached[source])

    def leading(self, axis: int, wished: Entries) -> list[Way]:
        return self._alike(dim for target in self.results for dim in _dimensions(wished[target]))


def _dimensions(entries: Iterable[Entry]) -> set[int]:
    return {entry for entry in entries if isinstance(entry, int)}


class Computing(Site):
    def __init__(self, op: trace.FactoredOp, mesh: Mesh, fastmath: bool) -> None:
        super().__init__(op.operands, op.results, mesh)
        self.op, self._fastmath = op, fastmath
        self._factor_maps = op.factor_maps()
        self._splits = list(split_ways(op, self._factor_maps))
        for number, movement in () if is_passed_over(op) else movements(op, mesh).items():
            source, is_joined = op.operands[number].owner, isinstance(op, trace.ConcatenateOp)
            cargo = self.cargoes[number]._replace(is_one_of_many=is_joined)
            if is_passed_over(source):
                # The slice lies as its operand does, and the elements come straight from there.
                direct = composed(movement, movements(source, mesh)[0])
                self.cargoes[number] = cargo._replace(movement=direct or movement, stays=True)
            else:
                self.cargoes[number] = cargo._replace(movement=movement)

    def following(self, axis: int, reached: Entries, is_bold: bool) -> list[Way]:
        arriving = [reached[operand] for operand in self.operands]
        if not any(arriving):
            return []
        awaited = sorted({e for entries in arriving for e in entries if isinstance(e, str)})
        others = self._splits if self._loses(arriving, axis, is_bold) else []
        return others + [
            way
            for way in (*self._splits, *partial_ways(self.op, awaited, self._fastmath))
            if any(entry in entries for entry, entries in zip(way.operands, arriving))
            and self._is_natural(way.results[0], axis, of_result=True)
        ]

    def leading(self, axis: int, wished: Entries) -> list[Way]:
        wanted = [wished[result] for result in self.results]
        return [
            way
            for way in (self._splits if any(wanted) else ())
            if any(entry in entries for entry, entries in zip(way.results, wanted))
            and self._is_natural(way.operands[0] if way.operands else None, axis, of_result=False)
        ]

    def _loses(self, arriving: Sequence[set[Entry]], axis: int, is_bold: bool) -> bool:
        """Whether a split dimension cannot stay one here, so that any other may take its place."""
        factor_map = self._factor_maps[0]
        if isinstance(self.op, trace.ReshapeOp):
            if not is_bold or not factor_map.coupled:
                return False
            old, new = self.op.shapes[0], shape_of(self.op.result)
            whole = Placement.replicated(self.mesh)
            splits = (way for way in self._splits if way.operands[0] in arriving[0])
            kept = {
                a
                for (a,), (b,) in splits
                if keeps_shards(
                    old, whole.with_entry([axis], a), new, whole.with_entry([axis], b), self.mesh
                )
            }
            return any(old[dim] != 1 for dim in _dimensions(arriving[0]) - kept)
        is_bold = is_bold and self.runs == 1  # In a loop, a stencil exchanges halos.
        return any(
            (factors[dim] is None or (is_bold and factors[dim] in factor_map.coupled))
            and shape_of(operand)[dim] != 1
            for operand, factors, entries in zip(self.operands, factor_map.operands, arriving)
            for dim in _dimensions(entries)
        )

    def _is_natural(self, entry: Entry, axis: int, of_result: bool) -> bool:
        """In a reshape, a split moves to a minor dimension only if the major is cut unevenly."""
        if not isinstance(self.op, trace.ReshapeOp) or not isinstance(entry, int):
            return True
        shapes = (self.op.shapes[0], shape_of(self.op.result))
        groups = (pair[of_result] for pair in reshape_groups(*shapes))
        major = next((dims[0] for dims in groups if entry in dims), entry)
        extent = shapes[of_result][major]
        return entry == major or (isinstance(extent, int) and extent % self.mesh.shape[axis] != 0)


class Options(NamedTuple):
    ways: list[Way]
    is_due: bool
    """Whether a stated split comes down to the site, or all uses of its results lead to one."""


def _note(entries: Entries, pairs: Iterable[tuple[SSAValue, Entry]]) -> list[SSAValue]:
    """Gives the values for which an entry is new."""
    grown: list[SSAValue] = []
    for value, entry in pairs:
        if entry is not None and entry not in entries[value]:
            entries[value].add(entry)
            grown.append(value)
    return grown


def _to_fixed_point(
    sites: Iterable[Site], visit: Callable[[Site], list[SSAValue]], is_forwards: bool
) -> None:
    """Visit each site, and again whenever a visit says that it has learnt of one of its values.

    Only a loop or a call leads back to a site that has had its turn.
    """
    pending = OrderedDict.fromkeys(sites)
    readers: dict[SSAValue, list[Site]] = defaultdict(list)
    visited = set[Site]()
    while pending:
        site, _ = pending.popitem(last=False)
        if site not in visited:
            visited.add(site)
            for value in site.operands if is_forwards else site.results:
                readers[value].append(site)
        for value in visit(site):
            for reader in readers.get(value, ()):
                pending[reader] = None


def _forwards(ways: dict[Site, list[Way]], axis: int, is_bold: bool) -> Entries:
    """Add the ways that continue those before them, and give what reaches each value."""
    reached: Entries = defaultdict(set)

    def visit(site: Site) -> list[SSAValue]:
        # A loop keeps a split that the user stated, however many trips would pay for another.
        is_settled = is_bold and isinstance(site, Carried) and ways[site]
        following = [] if is_settled else site.following(axis, reached, is_bold)
        own = ways[site] = list(dict.fromkeys(ways[site] + following))
        return _note(reached, (pair for way in own for pair in zip(site.results, way.results)))

    _to_fixed_point(ways, visit, is_forwards=True)
    return reached


def _backwards(ways: dict[Site, list[Way]], axis: int) -> tuple[Entries, set[Site]]:
    """Add the ways that lead to those after them. Give what is wished, and the due sites."""
    wished, due, needed_whole = defaultdict[SSAValue, set[Entry]](set), set(ways), set[SSAValue]()
    reached = {site for site, own in ways.items() if any(_dimensions(w.operands) for w in own)}

    def wish(site: Site) -> list[SSAValue]:
        own = ways[site] = list(dict.fromkeys(ways[site] + site.leading(axis, wished)))
        return _note(wished, (pair for way in own for pair in site.wishes(way)))

    def need(site: Site) -> list[SSAValue]:
        if site not in reached and any(not wished[x] or x in needed_whole for x in site.results):
            due.discard(site)
        columns = zip(site.operands, *(way.operands for way in ways[site]))
        whole = [x for x, *entries in columns if site not in due or not _dimensions(entries)]
        new = [value for value in whole if value not in needed_whole]
        needed_whole.update(new)
        return new

    _to_fixed_point(reversed(ways), wish, is_forwards=False)
    _to_fixed_point(reversed(ways), need, is_forwards=False)
    return wished, due


def options_along(sites: Sequence[Site], axis: int) -> list[Options]:
    """For each site. They are in the order of the program."""
    ways: dict[Site, list[Way]] = {site: [] for site in sites}
    reached = _forwards(ways, axis, is_bold=False)
    wished, due = _backwards(ways, axis)
    # A value that is split for one user may stay so for the others.
    _forwards(ways, axis, is_bold=True)
    for site, own in ways.items():
        if isinstance(site, OpenResult):
            entries = reached[site.operands[0]] | wished[site.operands[0]]
            own += (Way((dim,), ()) for dim in sorted(_dimensions(entries)))
    return [Options(site.options(own), site in due) for site, own in ways.items()]
