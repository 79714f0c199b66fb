"""Finds the region of each step, in a list of steps that has loops or branches.

The list itself is flat, and says only what depends on what. A loop is a `loop` step, from which its
`counter` and `carried` values derive, and a later step that closes it:

    for    (loop, trips, *initial, *carried, *next)               gives the last carried values
    while  (loop, condition, *initial, *carried, *next, *passed)  gives the passed values
    if     (condition, *if true, *if false)                       gives the one or the other

Each step goes to the innermost region that holds all its uses, so an arm computes only what it
needs. It then leaves every loop that it does not depend on. That is Click's global code motion.
It may run a step that Python would not have, so none within a region may fail.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .steps import RESULT_OPS, Step, Structure, of_ranks

LOOPS = ("for", "while")
REGION_OPS = (*LOOPS, "if")
ARGUMENTS = ("loop", "counter", "carried")
"""The steps that compute nothing, but get their values from the step that closes their loop."""


class LoopOperands(NamedTuple):
    loop: int
    control: int
    """The number of trips of a `for`, or the condition of a `while`."""
    initial: Sequence[int]
    carried: Sequence[int]
    next: Sequence[int]
    passed: Sequence[int]

    @staticmethod
    def of(step: Step) -> LoopOperands:
        op, loop, control, *rest = step
        count = dict(op.properties)["count"]
        initial, carried, next_ = (rest[n * count : (n + 1) * count] for n in range(3))
        return LoopOperands(loop, control, initial, carried, next_, rest[3 * count :])


def arms_of(step: Step) -> tuple[Sequence[int], Sequence[int]]:
    """What an `if` gives if its condition is true, and if it is false."""
    middle = 1 + len(step) // 2
    return step[2:middle], step[middle:]


class Region:
    def __init__(self, parent: Region | None, holder: int = -1, loop: int | None = None) -> None:
        self.parent, self.holder = parent, holder
        self.loop = loop
        """The `loop` step, if the region is the first of a loop."""
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.nodes: list[int] = []

    def outwards(self) -> Iterator[Region]:
        region: Region | None = self
        while region is not None:
            yield region
            region = region.parent


def _common_ancestor(left: Region, right: Region) -> Region:
    while left is not right:
        if left.depth < right.depth:
            left, right = right, left
        assert left.parent is not None
        left = left.parent
    return left


def _loops_depended_on(steps: Sequence[Step], nodes: Sequence[int]) -> dict[int, frozenset[int]]:
    loops: dict[int, frozenset[int]] = {}
    for node in nodes:
        op, *operands = steps[node]
        found = frozenset[int]([node] if op.name == "loop" else ())
        found = found.union(*(loops[operand] for operand in operands))
        loops[node] = found - {operands[0]} if op.name in LOOPS else found
    return loops


class Nesting:
    """The second region of a `while` counts as lying in the first, whose values it may use."""

    def __init__(self, structure: Structure, nodes: Sequence[int]) -> None:
        """`nodes` are those to place, in order."""
        self._steps, self.top = structure.steps, Region(None)
        self.regions_of: dict[int, tuple[Region, ...]] = {}
        """For each loop or branch, its own."""
        self.region: dict[int, Region] = dict.fromkeys(nodes, self.top)
        if any(self._steps[node][0].name in REGION_OPS for node in nodes):
            self._place([*structure.outputs, *structure.checks], nodes)
        for node in nodes:
            self.region[node].nodes.append(node)

    def _place(self, results: Sequence[int], nodes: Sequence[int]) -> None:
        steps, loops = self._steps, _loops_depended_on(self._steps, nodes)
        used_in = dict.fromkeys(results, self.top)
        local = of_ranks(steps)
        for node in reversed(nodes):
            name, region = steps[node][0].name, used_in.get(node, self.top)
            if name == "leave" or node not in local:  # A per-shard function stays in one piece.
                region = self._region_for(name, region, loops[node])
            self.region[node] = region
            for operand, user in self._uses(node, region):
                used_in[operand] = _common_ancestor(used_in.get(operand, user), user)
        for node in nodes:
            if steps[node][0].name in (*RESULT_OPS, "counter", "carried"):
                self.region[node] = self.region[steps[node][1]]

    def _region_for(self, name: str, used_in: Region, loops: frozenset[int]) -> Region:
        if name == "input":
            return self.top
        region = used_in
        for outer in used_in.outwards():
            if outer.loop in loops or outer.parent is None:
                # A gradient is taken within one block, so it stays with all that it passes through.
                return outer if name == "pullback" else region
            if outer.loop is not None:
                region = outer.parent
        return region

    def _uses(self, node: int, region: Region) -> list[tuple[int, Region]]:
        """Each operand, and the region in which the step uses it."""
        step = self._steps[node]
        if step[0].name == "if":
            arms = self.regions_of[node] = Region(region, node), Region(region, node)
            inside = [(x, arm) for arm, values in zip(arms, arms_of(step)) for x in values]
            return [(step[1], region), *inside]
        if step[0].name not in LOOPS:
            return [(operand, region) for operand in step[1:]]
        loop = LoopOperands.of(step)
        first = last = Region(region, node, loop.loop)
        if step[0].name == "while":
            last = Region(first, node)
        self.regions_of[node] = (first,) if first is last else (first, last)
        return [
            (loop.control, region if first is last else first),
            *((x, region) for x in loop.initial),
            *((x, first) for x in (loop.loop, *loop.carried, *loop.passed)),
            *((x, last) for x in loop.next),
        ]

    def outermost(self, node: int) -> int:
        """The step outside all regions that is, or holds, this one."""
        while self.region[node] is not self.top:
            node = self.region[node].holder
        return node

    def handed_on(self, node: int) -> list[int]:
        """The values of the first region of a `while` that its second region or its results use."""
        (first, second), loop = self.regions_of[node], LoopOperands.of(self._steps[node])
        inner = (x for x, region in self.region.items() if second in region.outwards())
        used = {*loop.next, *(operand for x in inner for operand in self._steps[x][1:])}
        local = [x for x in sorted(used - {loop.loop}) if self.region[x] is first]
        return list(dict.fromkeys([*loop.passed, *local]))
