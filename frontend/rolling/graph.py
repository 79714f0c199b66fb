"""The steps of all paths through a trip, as one graph in which equal steps are one node.

So paths share what they did before they parted. `Graph.choose` joins them again, and shares what
they did alike afterwards.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from ...dialects.support.dtypes import BOOL, FLOAT64, INT64, DType
from ..execution.steps import (
    RESULT_OPS,
    Op,
    Properties,
    Shape,
    StepList,
    Type,
    numbers_by_node,
    pinned_type,
    typed_op,
)
from ..execution.symbolic import Number, pinned
from ..locations import CallSite, locate
from ..trees import Recursion, run_recursion
from .keys import number_key

K = TypeVar("K")

LOOP = ("loop",)
"""The key of a parameter that stands for the loop itself. A `pin` on it is never hoisted."""

_MARKERS = ("variable", "rank_variable", "again", "detach")
"""Two of these are distinct although they have one operand."""
_UNSHARED = ("parameter", "pin", "pullback", "leave", *_MARKERS)
"""A pullback names the very steps that it passes through, so these are never made anew to share.
Nor is the end of a per-shard function, whose steps cannot choose."""

_IN_PYTHON: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "negative": operator.neg,
    "absolute": abs,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "bitwise_and": operator.and_,
}
_PYTHON_TYPES = {BOOL: bool, INT64: int, FLOAT64: float}


class Node:
    __slots__ = ("label", "numbers", "op", "operands", "order", "results", "site", "type")

    op: Op
    type: Type
    site: CallSite
    numbers: Any
    """The value of a constant, the starts of a slice, or the key of a parameter."""
    results: tuple[Type, ...]
    """Their types, if it has several."""
    operands: tuple[Node, ...]
    order: int
    """Greater than its operands'."""

    @property
    def name(self) -> str:
        return self.op.name

    label: Hashable
    """All but its operands. It has a location, as CPython's offset for one instruction varies."""


def closure(roots: Iterable[Node], known: Mapping[Node, Any] | None = None) -> list[Node]:
    """They and all that they depend on, in order. The search stops at the `known` nodes."""
    found, waiting = set[Node](), list(roots)
    while waiting:
        if (node := waiting.pop()) not in found and (known is None or node not in known):
            found.add(node)
            waiting += node.operands
    return sorted(found, key=lambda node: node.order)


def parameters_of(roots: Iterable[Node]) -> list[Node]:
    return [node for node in closure(roots) if node.name == "parameter"]


def _are_alike(left: Node, right: Node) -> bool:
    """Whether they come from one instruction, and differ only in their operands' values."""
    if left.name in _UNSHARED or left.label != right.label:
        return False
    if left.name in RESULT_OPS:
        return _are_alike(left.operands[0], right.operands[0])
    types = ([(x.type.shape, x.type.dtype) for x in node.operands] for node in (left, right))
    return operator.eq(*types)


class Graph:
    def __init__(self, site: CallSite) -> None:
        self.site = site
        """The loop's own, for the steps that steer it."""
        self._nodes: dict[Hashable, Node] = {}

    def _interned(self, node: Node, operands: Iterable[Node], count: int = 0) -> Node:
        node.operands, node.order = tuple(operands), len(self._nodes)
        return self._nodes.setdefault((node.label, node.operands, count), node)

    def _draft(
        self, op: Op, type_: Type, site: CallSite, numbers: Any, results: Iterable[Type] = ()
    ) -> Node:
        node = Node()
        node.op, node.type, node.site = op, type_, site
        node.numbers, node.results = numbers, tuple(results)
        if op.name == "constant":
            node.label = op, number_key(numbers)
        else:
            node.label = op, type_.shape, locate(site), numbers, node.results
        return node

    def add(
        self,
        name: str,
        operands: Sequence[Node],
        dtype: DType,
        shape: Shape = (),
        properties: Properties = (),
        numbers: Any = None,
    ) -> Node:
        typed = typed_op(name, shape, dtype, properties)
        return self._interned(self._draft(*typed, self.site, numbers), operands)

    def constant(self, number: Any, dtype: DType) -> Node:
        if type(number) is not Number:
            number = dtype.type(number)
        return self.add("constant", (), dtype, numbers=number)

    def zeros(self, type_: Type) -> Node:
        zero = self.constant(0, type_.dtype)
        return self.add("broadcast", [zero], type_.dtype, type_.shape) if type_.shape else zero

    def parameter(self, key: Hashable, shape: Shape, dtype: DType) -> Node:
        return self.add("parameter", (), dtype, shape, numbers=key)

    def like(self, node: Node, operands: Iterable[Node]) -> Node:
        if (operands := tuple(operands)) == node.operands:
            return node
        draft = self._draft(node.op, node.type, node.site, node.numbers, node.results)
        return self._interned(draft, operands, node.order if node.name in _MARKERS else 0)

    def take_in(self, segment: StepList) -> list[Node]:
        """A node for each step of a trip. Its inputs are the keys of parameters."""
        steps, nodes, seen = segment.steps, list[Node](), Counter[Node]()
        types = list(map(pinned_type, segment.types))
        starts = [tuple(map(pinned, each)) for each in segment.starts]
        numbers = numbers_by_node(
            steps, scalars=segment.scalars, starts=starts, inputs=segment.inputs
        )
        results: dict[int, list[Type]] = {}
        for step, type_ in zip(steps, types):
            if step[0].name == "result":
                results.setdefault(step[1], []).append(type_)
        for at, ((op, *positions), type_) in enumerate(zip(steps, types)):
            if op.name == "input":
                nodes.append(self.parameter(numbers[at], type_.shape, type_.dtype))
                continue
            operands, count = [nodes[position] for position in positions], 0
            if op.name == "variable":  # It must stay in the block of its pullback.
                loop = self.parameter(LOOP, (), INT64)
                operands = [self.add("pin", [*operands, loop], type_.dtype, type_.shape)]
            if op.name in _MARKERS:
                count = seen[operands[0]] = seen[operands[0]] - 1
            if op.name == "constant" and type(numbers[at]) is not Number:
                numbers[at] = type_.dtype.type(numbers[at])
            draft = self._draft(op, type_, segment.sites[at], numbers.get(at), results.get(at, ()))
            nodes.append(self._interned(draft, operands, count))
        return nodes

    def substituted(self, values: Mapping[K, Node], changes: Mapping[Node, Node]) -> dict[K, Node]:
        new = dict(changes)
        for node in closure(values.values(), changes):
            new[node] = self.like(node, [new[operand] for operand in node.operands])
        return {key: new[node] for key, node in values.items()}

    def choose(
        self, condition: Node, if_true: Mapping[K, Node], if_false: Mapping[K, Node]
    ) -> dict[K, Node]:
        """The values of one side or the other. Any will do where one side has none.

        `f(a)` or `f(b)` becomes `f(a or b)`, so only what differs ends up in the arms of an `if`.
        """
        alike, apart = set[tuple[Node, Node]](), dict[tuple[Node, Node], Node | None]()
        waiting = [(node, if_false[key]) for key, node in if_true.items() if key in if_false]
        while waiting:
            left, right = pair = waiting.pop()
            if left is right or pair in alike or pair in apart:
                continue
            if _are_alike(left, right):
                alike.add(pair)
                waiting += zip(left.operands, right.operands)
            else:
                apart[pair] = self._as_condition(condition, left, right)
        chosen = {pair: node for pair, node in apart.items() if node is not None}
        if pairs := [pair for pair, node in apart.items() if node is None]:
            chosen.update(zip(pairs, self._branch(condition, pairs)))
        for pair in sorted(alike, key=lambda pair: (pair[0].order, pair[1].order)):
            operands = zip(pair[0].operands, pair[1].operands)
            chosen[pair] = self.like(pair[0], [chosen.get(x, x[0]) for x in operands])
        joined = {key: chosen.get((x, if_false.get(key, x)), x) for key, x in if_true.items()}
        return {**if_false, **joined}

    def _as_condition(self, condition: Node, left: Node, right: Node) -> Node | None:
        if not (left.name == right.name == "constant" and left.type.dtype == BOOL):
            return None
        if bool(left.numbers) == bool(right.numbers):
            return left
        return condition if left.numbers else self.add("invert", [condition], BOOL)

    def _branch(self, condition: Node, pairs: Sequence[tuple[Node, Node]]) -> list[Node]:
        lefts, rights = zip(*pairs)
        site, types = condition.site or self.site, [x.type for x in lefts]
        draft = self._draft(*typed_op("if", (), INT64), site, None, types)
        branch = self._interned(draft, (condition, *lefts, *rights))
        return [
            self.add("result", [branch], x.type.dtype, x.type.shape, (("number", number),))
            for number, x in enumerate(lefts)
        ]


class Rewriter:
    """Gives nodes other operands, which are rewritten in turn."""

    def __init__(self, graph: Graph, operands_of: Callable[[Node], Sequence[Node]]) -> None:
        self._graph, self._operands_of, self._new = graph, operands_of, dict[Node, Node]()

    def __call__(self, root: Node) -> Node:
        for node in closure([root], self._new):  # In their order, which the new nodes keep.
            run_recursion(self._rewritten(node))
        return self._new[root]

    def _rewritten(self, node: Node) -> Recursion:
        if node not in self._new:
            operands: list[Node] = []
            for operand in self._operands_of(node):
                operands.append((yield self._rewritten(operand)))
            self._new[node] = self._graph.like(node, operands)
        return self._new[node]


def evaluated(root: Node, known: Mapping[Node, Any]) -> Any:
    """Its value, if that takes only simple arithmetic on numbers. Otherwise None.

    Python computes it, so a symbolic number gives a symbolic one, and is guarded if it steers.
    """
    values = dict(known)
    nodes = closure([root], known)
    if any(node.type.shape or node.type.dtype not in _PYTHON_TYPES for node in nodes):
        return None
    if any(node.name not in ("constant", "cast", *_IN_PYTHON) for node in nodes):
        return None
    for node in nodes:
        operands, kind = [values[x] for x in node.operands], _PYTHON_TYPES[node.type.dtype]
        if any(operand is None for operand in operands):
            return None
        try:
            if node.name in _IN_PYTHON:
                value = _IN_PYTHON[node.name](*operands)
            else:
                value = operands[0] if operands else node.numbers
            if value.__class__ is not kind:
                if kind is not float and node.name in _IN_PYTHON:
                    return None
                value = value.table.apply(kind, value) if type(value) is Number else kind(value)
        except (ArithmeticError, ValueError):
            return None
        if kind is int and not abs(value) <= np.iinfo(INT64).max:
            return None
        values[node] = value
    return values[root]
