"""The autodiff tape: which steps vary, that is, depend on the arguments being differentiated.

The steps are kept in pieces. A piece ends at a graph break, at a call that has a custom rule, and
around a call that is to be recomputed. The compiler differentiates each piece.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ...dialects.support.dtypes import is_inexact
from ...runtime.aliases import same_bits
from ..execution.nesting import REGION_OPS
from ..execution.steps import OF_A_RANK, RESULT_OPS, SIDE_LISTS, Data, Step, Type
from ..locations import CallSite
from .builder import SegmentBuilder
from .segment import Segment
from .traced import Traced

_WITH_RESULTS = ("vectorize", "leave", "pullback", "op", "rolled", *REGION_OPS)


class Origin(NamedTuple):
    """Where a varying value comes from."""

    entry: int
    node: int
    """In a piece. For any other entry, the position among its results."""


class Kept(NamedTuple):
    step: Step
    type: Type
    site: CallSite
    numbers: Any
    """The value of a constant, or the starts of a slice."""


class Piece(NamedTuple):
    segment: Segment
    steps: dict[int, Kept]
    inputs: dict[int, Traced]
    """What the steps read from outside the piece. These and `products` are its residuals."""
    products: dict[int, Traced]
    origins: dict[int, Origin]
    """Of the inputs that vary."""
    recomputes: bool

    def needed(self, nodes: Iterable[int]) -> list[int]:
        return _closure({n: kept.step for n, kept in self.steps.items()}, nodes)


def _closure(steps: dict[int, Step], nodes: Iterable[int]) -> list[int]:
    """In order. The steps of all results follow their call."""
    needed = set(nodes)
    for node in reversed(steps):
        if node in needed:
            needed.update(steps[node][1:])
    results = (n for n, step in steps.items() if step[0].name in RESULT_OPS and step[1] in needed)
    return sorted(needed.union(results))


class Tape:
    def __init__(self, recorder: SegmentBuilder) -> None:
        self.recorder, self.forbade_breaks = recorder, recorder.forbids_breaks
        self.entries: list[Any] = []
        """The pieces, and between them whatever has made new variables."""
        self._key, self._recomputing = object(), 0
        self._visible: dict[int, Traced] = {}
        """Varying arrays that plain ones stand for, and that must therefore stay traced."""
        self._copies: dict[int, tuple[Data, Traced]] = {}
        self._begin(segment := recorder.segment)
        self._first = self._seen = len(segment.steps)
        self._used = {side: len(getattr(segment, side)) for side in SIDE_LISTS.values()}

    def _begin(self, segment: Segment) -> None:
        self._segment, self._origins = segment, dict[int, Origin]()
        self._numbers: dict[int, Any] = {}
        """For each step so far, its entry in the segment's side lists."""
        self._first = self._seen = 0
        self._used = dict.fromkeys(SIDE_LISTS.values(), 0)

    def _catch_up(self) -> None:
        if (segment := self.recorder.segment) is not self._segment:
            self._begin(segment)
        origins, entry = self._origins, len(self.entries)
        for node in range(self._seen, len(segment.steps)):
            op, *operands = segment.steps[node]
            if (side := SIDE_LISTS.get(op.name)) is not None:
                self._numbers[node] = getattr(segment, side)[self._used[side]]
                self._used[side] += 1
            # A `detach` has the value of its first operand, and the gradient of any second.
            if not origins.keys().isdisjoint(operands[1:] if op.name == "detach" else operands):
                if is_inexact(op.dtype) or op.name in _WITH_RESULTS:
                    origins[node] = Origin(entry, node)
        self._seen = len(segment.steps)

    def origin(self, value: Traced) -> Origin | None:
        """None if the value does not vary. A view has the origin of its root."""
        root = value._root()
        self._catch_up()
        if root._segment is self._segment:
            return self._origins.get(root._node)
        return root._origins.get(self._key) if root._origins else None

    def _declare(self, node: int, origin: Origin) -> None:
        self._catch_up()
        self._origins[node] = origin

    def ignore(self, nodes: Iterable[int | None]) -> None:
        """Take these new steps for constants."""
        self._catch_up()
        for node in nodes:
            self._origins.pop(node, None)  # pyright: ignore[reportArgumentType, reportCallIssue]

    def entered(self, root: Traced, node: int) -> None:
        if root._origins and (origin := root._origins.get(self._key)) is not None:
            self._declare(node, origin)

    def add(self, entry: Any, nodes: Iterable[int | None]) -> None:
        """Follow `end_piece` with something whose results are these new steps."""
        self._catch_up()
        for position, node in enumerate(nodes):
            if node is not None:
                self._declare(node, Origin(len(self.entries), position))
        self.entries.append(entry)
        self._first = self._seen

    def recompute(self, change: int) -> None:
        self.end_piece()
        self._recomputing += change

    def end_piece(self) -> None:
        self._catch_up()
        segment, origins, entry = self._segment, self._origins, len(self.entries)
        span, self._first = range(self._first, self._seen), self._seen
        if not (varying := [node for node in span if origins.get(node) == (entry, node)]):
            return
        computed = {
            node: segment.steps[node]
            for node in span
            if segment.steps[node][0].name != "input"
            and origins.get(node, (entry, node)) == (entry, node)
        }
        steps, inputs = dict[int, Kept](), dict[int, Traced]()
        for node in _closure(computed, varying):
            if node in computed:
                type_, site = segment.types[node], segment.sites[node]
                steps[node] = Kept(computed[node], type_, site, self._numbers.get(node))
            else:
                inputs[node] = self._held(node)
        names = {node: kept.step[0].name for node, kept in steps.items()}
        # A value within a per-shard function or a loop cannot be kept.
        is_flat = not any(name.startswith((*OF_A_RANK, *REGION_OPS)) for name in names.values())
        saves = is_flat and not self._recomputing
        products = {n: self.recorder.pending(n) for n in steps if saves and names[n] == "matmul"}
        sources = {node: origins[node] for node in inputs if node in origins}
        self.entries.append(Piece(segment, steps, inputs, products, sources, self._recomputing > 0))

    def _held(self, node: int) -> Traced:
        """All pieces of a long loop share one copy of an array that it only reads."""
        if self._segment.steps[node][0].name != "input" or node not in self._numbers:
            return self.recorder.pending(node)
        data = self._numbers[node]
        _, copy = self._copies.get(id(data), (None, None))
        is_watched = self.recorder.journal.refusal is None
        if copy is None or not (is_watched or same_bits(data, copy._memory)):
            copy = self.recorder.pending(node)
            self._copies[id(data)] = (data, copy)
        return copy

    def carry(self, roots: Iterable[Traced]) -> None:
        """Keep the origins of roots that are about to be computed, for later segments."""
        for root in roots:
            self._copies.pop(id(root._memory), None)
            root._origins = dict(root._origins or {})
            root._origins.pop(self._key, None)
            if (origin := self._origins.get(root._node)) is not None:
                root._origins[self._key] = origin
            if origin is not None and root._is_visible:
                self._visible[id(root)] = root


def residuals_of(entries: Iterable[Any]) -> Iterator[Traced]:
    for entry in entries:
        if isinstance(entry, Piece):
            yield from (*entry.inputs.values(), *entry.products.values())
