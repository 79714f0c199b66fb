"""Plans where the elements of slices, updates and concatenations come from.

Such an op's result is filled from *patches*: a value, and the exchange that puts its elements in
place. A slice of a slice or of a concatenation is fetched straight from the first tensors, so
`np.roll(u, 1)` is two patches of `u`. Slices a few elements apart, as `u[:-2]` and `u[2:]`, are cut
from one shard with a halo, which one exchange fills.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median_low
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ...dialects.interfaces import Fetching
from ...dialects.support.extents import Extent, Shape, as_number, maximum
from ...dialects.support.layouts import Exchange, Halo, Layout, is_local
from ...dialects.support.mesh import Box, Mesh, Placement
from ...dialects.support.shaped import placement_of
from ...dialects.support.sizes import ranges_at
from ...dialects.trace import ops as trace
from .control_flow import defining_block

MOST_DEPTH = 5
"""How many ops a patch is traced back through. Each concatenation multiplies the patches."""
LEAST_HALO = 4
"""Slices this far apart share an exchange even where shards are thin."""


class Patch(NamedTuple):
    value: SSAValue
    exchange: Exchange


class Fetch:
    """What fills one local array."""

    def __init__(self, target: Layout, patches: list[Patch]) -> None:
        self.target, self.patches = target, patches


def direct_patches(op: Fetching, mesh: Mesh) -> list[Patch]:
    """Those that come from the placed op's own operands."""
    result = placement_of(op.results[0])
    return [
        Patch(op.operands[number], exchange.placed(placement_of(op.operands[number]), result))
        for number, exchange in op.movements(mesh).items()
    ]


def _is_only_fetched(value: SSAValue) -> bool:
    """Whether all its users could take its elements from elsewhere, so that it need not exist."""
    return value.first_use is not None and all(
        isinstance(use.operation, trace.SliceOp | trace.UpdateOp | trace.ConcatenateOp)
        and use.operation.parent is defining_block(value)
        and (use.index == 1 or not isinstance(use.operation, trace.UpdateOp))
        for use in value.uses
    )


def is_passed_over(op: Operation) -> bool:
    """Whether it is a slice that only becomes part of a concatenation or of a dense update."""
    if not isinstance(op, trace.SliceOp) or not _is_only_fetched(op.result):
        return False
    user = op.result.get_user_of_unique_use()
    return isinstance(user, trace.ConcatenateOp) or (
        isinstance(user, trace.UpdateOp) and user.steps is None
    )


def _span(offsets: Shape, steps: Sequence[int], box: Box) -> Box:
    """The smallest box that holds the places of the box's elements."""
    starts, shape = list[Extent](), list[Extent]()
    for offset, step, first, count in zip(offsets, steps, *box):
        starts.append(offset + step * (first if step > 0 else first + count - 1))
        shape.append(count if abs(step) == 1 else maximum(abs(step) * (count - 1) + 1, 0))
    return Box(tuple(starts), tuple(shape))


def _whole_with_halo(layout: Layout) -> Box:
    return layout._replace(placement=Placement.replicated(layout.mesh)).held(())


def composed(second: Exchange, first: Exchange) -> Exchange | None:
    """One exchange for the elements that pass through both, if there may be any."""
    (outer, target, _), (source, middle, _) = second, first
    window = outer.window or Box.whole(outer.shape)
    window = _span(middle.offsets, middle.steps, window)
    window = window._replace(starts=tuple(a - b for a, b in zip(window.starts, source.offsets)))
    places = zip(middle.offsets, middle.steps, target.offsets, outer.offsets, source.offsets)
    target = target._replace(
        offsets=tuple(start + step * (origin - a) - b for start, step, origin, a, b in places),
        steps=tuple(a * b for a, b in zip(middle.steps, target.steps)),
    )
    whole = Box.whole(source.shape)
    wanted = _span(target.offsets, target.steps, _whole_with_halo(target)).intersection(whole)
    if 0 in (found := wanted.intersection(window)).shape:
        return None
    clip = None if found == wanted else window.intersection(whole)
    source = source._replace(offsets=whole.starts, window=clip)
    return Exchange(source, target)


def _clusters(slices: list[trace.SliceOp], mesh: Mesh) -> Iterator[list[trace.SliceOp]]:
    """Of slices with one operand and one type, those that lie close to each other."""
    (patch,) = direct_patches(slices[0], mesh)
    shard = patch.exchange.target.shard((0,) * len(mesh.shape)).shape
    # A halo of up to a quarter of the shard costs less than a second copy of it.
    limits = [max(ranges_at(slices[0]).typical(extent) // 4, LEAST_HALO) for extent in shard]
    while slices:
        gaps = {op: [a - b for a, b in zip(op.starts.data, slices[0].starts.data)] for op in slices}
        near = [
            op
            for op in slices
            if all(isinstance(gap, int) and abs(gap) <= most for gap, most in zip(gaps[op], limits))
        ]
        yield near
        slices = [op for op in slices if op not in near]


def _with_halo(cluster: Sequence[trace.SliceOp], mesh: Mesh) -> tuple[Patch, list[Shape]]:
    """One patch for all the slices, and where each starts in the array that it fills."""
    first = cluster[0].starts.data
    gaps = [[as_number(a - b) for a, b in zip(op.starts.data, first)] for op in cluster]
    low, middle, high = ([pick(along) for along in zip(*gaps)] for pick in (min, median_low, max))
    halo = Halo(
        tuple(b - a for a, b in zip(low, middle)),
        tuple(b - a for a, b in zip(middle, high)),
        any(sum(a != b for a, b in zip(gap, middle)) > 1 for gap in gaps),
    )
    ((value, (source, target, _)),) = direct_patches(cluster[0], mesh)
    target = target._replace(offsets=tuple(a + b for a, b in zip(first, middle)), halo=halo)
    starts: list[Shape] = [tuple(a - b for a, b in zip(gap, low)) for gap in gaps]
    return Patch(value, Exchange(source, target)), starts


class FetchPlan:
    """The analysis that the patterns of `dist-partition` consult. Reshapes are left to them."""

    def __init__(self, ops: Sequence[Operation], mesh: Mesh) -> None:
        self.mesh = mesh
        self.direct: dict[Operation, list[Patch]] = {
            op: direct_patches(op, mesh) for op in ops if isinstance(op, Fetching)
        }
        self._patched = [
            op for op, patches in self.direct.items() if not patches[0].exchange.reshapes
        ]
        self.in_halo: dict[Operation, tuple[Fetch, Shape]] = {}
        """The slices that are cut from a shared array, and where."""
        self._share_halos()
        self.fetches: dict[Operation, Fetch] = {}
        """Of the other ops. One that is in neither table is not needed."""
        read: set[SSAValue] = set()
        for op in reversed(self._patched):
            if op in self.in_halo:
                fetch = self.in_halo[op][0]
            elif op.results[0] in read or not _is_only_fetched(op.results[0]):
                patches = self.direct[op]
                fetch = self.fetches[op] = Fetch(patches[0].exchange.target, self._traced(patches))
            else:
                continue
            read.update(patch.value for patch in fetch.patches)

    def _share_halos(self) -> None:
        groups: dict[object, list[trace.SliceOp]] = defaultdict(list)
        for op in self._patched:
            if isinstance(op, trace.SliceOp) and op.steps is None:
                if not _is_only_fetched(op.result):
                    groups[op.parent, op.inputs[0], op.result.type].append(op)
        shared: list[Fetch] = []
        for cluster in (near for group in groups.values() for near in _clusters(group, self.mesh)):
            if cluster[1:] and not all(is_local(self.direct[op][0].exchange) for op in cluster):
                patch, starts = _with_halo(cluster, self.mesh)
                shared.append(Fetch(patch.exchange.target, [patch]))
                self.in_halo |= {op: (shared[-1], start) for op, start in zip(cluster, starts)}
        for fetch in shared:
            fetch.patches = self._traced(fetch.patches)

    def _traced(self, patches: Sequence[Patch], depth: int = MOST_DEPTH) -> list[Patch]:
        """The same elements, from further back wherever that spares an array or an exchange."""
        found: list[Patch] = []
        for patch in patches:
            op = patch.value.owner
            if depth and isinstance(op, Operation) and self._is_worth_skipping(op, patch.exchange):
                inner = ((x, composed(patch.exchange, joined)) for x, joined in self.direct[op])
                found += self._traced(
                    [Patch(x, joined) for x, joined in inner if joined], depth - 1
                )
            else:
                found.append(patch)
        return found

    def _is_worth_skipping(self, op: Operation, exchange: Exchange) -> bool:
        if not isinstance(op, trace.SliceOp | trace.ConcatenateOp) or not exchange.source.is_dense:
            return False
        inner = [patch.exchange for patch in self.direct[op]]
        if not _is_only_fetched(op.result) or all(map(is_local, (exchange, *inner))):
            return False
        users = {use.operation for use in op.result.uses}
        if len({self.in_halo[user][0] if user in self.in_halo else user for user in users}) == 1:
            return True
        # Several users would each repeat what the op itself moves.
        kept = placement_of(op.result).reduced().effective(self.mesh).entries
        return isinstance(op, trace.ConcatenateOp) and all(
            entry in (None, wanted)
            for e in inner
            for entry, wanted in zip(e.source.placement.entries, kept)
        )
