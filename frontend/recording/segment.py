"""The steps since the last graph break, and the traced arrays that depend on them."""

from typing import Any
from weakref import ref

from ...dialects.trace.functions import FUNCTIONS
from ...targets.shards import Array
from ..execution.steps import StepList, nodes_named
from ..execution.symbolic import is_symbolic
from .traced import Traced

_RECENT = 48
"""How far back `first_equal` searches: a few statements' worth of steps."""


def _text(number: Any) -> str:
    return f"#{id(number)}" if is_symbolic(number) else repr(number)


class Segment(StepList):
    def __init__(self, limit: int) -> None:
        super().__init__()
        self.pending: list[ref[Traced]] = []
        """The arrays whose values are computed here. One that is gone by then is not needed."""
        self.visible: list[Traced] = []
        """The inputs in memory that others know of. What is written to them is always needed."""
        self.writes: list[tuple[int, ref[Traced], int, int]] = []
        """How many steps came before each, its array, and that array's old and new node."""
        self.fallible: set[int] = set()
        """The steps that check their operands."""
        self.snapshots: dict[Any, Array] = {}
        self.keeps_inputs = False
        """No input may be overwritten: two overlap, or a core could fail halfway through one."""
        self.last_array = -1
        """The last input that is more than a copy of a plain operand."""
        self.placed: dict[int, int] = {}
        """For a node, the same elements in the placement that was last stated for them."""
        self.has_side_effects = False
        """Python has done something meanwhile that could not be taken back with these steps."""
        self.has_loops = False
        self.element_accesses = 0
        self.limit = limit
        """The length from which each op asks whether to break the graph before it."""

    def first_equal(self, node: int) -> int:
        """The earliest of the last few nodes with the same op, on the same operands or numbers."""
        steps, first = self.steps, max(len(self.steps) - _RECENT, 0)
        if node < first or steps[node][0].name not in FUNCTIONS:
            return node
        constants = [first + at for at in nodes_named(steps[first:], "constant")]
        numbers = dict(zip(reversed(constants), reversed(self.scalars)))

        def key(at: int) -> list[Any]:
            return [(steps[x][0], _text(numbers[x])) if x in numbers else x for x in steps[at][1:]]

        alike = (at for at in range(first, node + 1) if steps[at][0] is steps[node][0])
        return next(at for at in alike if key(at) == key(node))


def live_roots(segment: Segment) -> list[Traced]:
    roots = {id(root): root for ref in segment.pending if (root := ref()) is not None}
    return [
        root for root in roots.values() if root._segment is segment and root._node != root._entry
    ]
