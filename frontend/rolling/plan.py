"""The steps of a rolled loop, with what comes just before and after it, ready to be recorded."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from ...dialects.support.dtypes import is_inexact
from ..execution.nesting import LOOPS, LoopOperands, arms_of
from ..execution.steps import OF_A_RANK, RESULT_OPS, SIDE_LISTS, StepList, numbers_by_node, typed_op
from .graph import Node, closure
from .keys import number_key


class Plan:
    """Its first steps are its parameters. The very first says whether the loop is reached at all.

    Within a trip of another loop it is one `rolled` step, so that the paths there can share it.
    """

    def __init__(self, parameters: Sequence[Node]) -> None:
        self.steps, self.parameter_count = StepList(), len(parameters)
        self.outputs: list[int] = []
        self.positions: dict[Node, int] = {}
        """Of the nodes that have been added."""
        self._results: dict[Node, list[int]] = {}
        self._local: set[Node] = set()
        self._key: object = None
        for node in parameters:
            self.positions[node] = self.steps.add((node.op, node.type), None)

    def __eq__(self, other: object) -> bool:
        return type(other) is Plan and self._key == other._key

    def __hash__(self) -> int:
        return len(self.steps.steps)

    def add(self, roots: Iterable[Node]) -> list[int]:
        """Add the nodes, with all that they need."""
        roots, positions = list(roots), self.positions
        for node in closure(roots, positions):
            if node.name == "leave":
                self._add_per_shard(node)
            elif node.name.startswith(OF_A_RANK) or not self._local.isdisjoint(node.operands):
                self._local.add(node)
            else:
                self._add(node)
        return [positions[root] for root in roots]

    def _add_per_shard(self, end: Node) -> None:
        """Its steps lie together, and no other call shares them."""
        local = closure([end], self.positions)
        for node in local:
            self._add(node)
        for node in local[:-1]:
            del self.positions[node]

    def _add(self, node: Node) -> None:
        steps, positions = self.steps, self.positions
        operands = [positions[operand] for operand in node.operands]
        if node.name == "result":
            number = dict(node.op.properties)["number"]
            positions[node] = self._results[node.operands[0]][number]
        elif node.name == "rolled":
            inner: Plan = dict(node.op.properties)["plan"]
            nodes = inner.expand(steps, operands)
            positions[node], self._results[node] = -1, [nodes[x] for x in inner.outputs]
        elif node.results:
            types = [(type_.shape, type_.dtype) for type_ in node.results]
            positions[node] = len(steps.steps)
            typed = (node.op, node.type)
            self._results[node] = steps.add_call(typed, node.site, operands, types)
        else:
            if (side := SIDE_LISTS.get(node.name)) is not None:
                getattr(steps, side).append(node.numbers)
            positions[node] = steps.add((node.op, node.type), node.site, *operands)

    def add_argument(self, name: str, node: Node, *operands: int) -> int:
        """A step that the loop gives a value to, in the place of a parameter."""
        typed = typed_op(name, node.type.shape, node.type.dtype)
        self.positions[node] = self.steps.add(typed, node.site, *operands)
        return self.positions[node]

    def finish(self, outputs: Iterable[Node]) -> None:
        self.outputs, steps = self.add(outputs), self.steps
        scalars = list(map(number_key, steps.scalars))
        self._key = steps.steps, steps.types, steps.starts, scalars, self.outputs
        self.positions, self._results, self._local = {}, {}, set()

    def expand(self, target: StepList, operands: Sequence[int]) -> list[int]:
        """Add its steps to another list. Gives the node there of each."""
        steps, nodes = self.steps, list(operands)
        numbers = numbers_by_node(steps.steps, scalars=steps.scalars, starts=steps.starts)
        for at in range(self.parameter_count, len(steps.steps)):
            op, *positions = steps.steps[at]
            if at in numbers:
                getattr(target, SIDE_LISTS[op.name]).append(numbers[at])
            typed, site = (op, steps.types[at]), steps.sites[at]
            nodes.append(target.add(typed, site, *[nodes[x] for x in positions]))
        return nodes

    def _sources(self) -> dict[int, Sequence[int]]:
        """For each step, those from which a gradient could pass to it."""
        steps, sources = self.steps.steps, dict[int, Sequence[int]]()
        for at, (op, *operands) in enumerate(steps):
            sources[at] = operands[1:] if op.name == "detach" else operands
            if op.name in LOOPS:
                loop = LoopOperands.of(steps[at])
                sources.update(zip(loop.carried, zip(loop.initial, loop.next)))
            elif op.name == "result":
                call, number = steps[operands[0]], dict(op.properties)["number"]
                if call[0].name == "if":
                    sources[at] = [arm[number] for arm in arms_of(call)]
                elif call[0].name in LOOPS:
                    loop = LoopOperands.of(call)
                    sources[at] = [(loop.carried if call[0].name == "for" else loop.passed)[number]]
        calls = {step[1] for step in steps if step[0].name in RESULT_OPS}
        return {at: x for at, x in sources.items() if at in calls or is_inexact(steps[at][0].dtype)}

    def varying(self, parameters: Collection[int]) -> set[int]:
        """The steps that a gradient at these parameters passes through."""
        sources, varying, count = self._sources(), set(parameters), -1
        while count < (count := len(varying)):
            for at, operands in sources.items():
                if not varying.isdisjoint(operands):
                    varying.add(at)
        return varying
