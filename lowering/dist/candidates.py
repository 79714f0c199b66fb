"""Finds the strategies that are worth trying at each node, along one mesh axis.

They are those that continue a split that the user stated. In `y = tanh(x @ w) + b`, with the
columns of `w` split, that split *arrives* at the product, the `tanh` and the sum. The sum then
*requests* it of `b`. Whatever no stated split leads to stays replicated.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...dialects.interfaces import Strategy
from ...dialects.support.mesh import Entry
from .nodes import EdgeNode, Entries, Node, OpenResult, split_dims

Found = dict[Node, list[Strategy]]
Growing = defaultdict[SSAValue, set[Entry]]


class Candidates(NamedTuple):
    strategies: list[Strategy]
    should_split: bool
    """Whether a stated split arrives at the node, or all uses of its results lead to one."""


def _add(entries: Growing, pairs: Iterable[tuple[SSAValue, Entry]]) -> list[SSAValue]:
    """Gives the values for which an entry is new."""
    grown: list[SSAValue] = []
    for value, entry in pairs:
        if entry is not None and entry not in entries[value]:
            entries[value].add(entry)
            grown.append(value)
    return grown


def _to_fixed_point(
    nodes: Iterable[Node], visit: Callable[[Node], list[SSAValue]], is_forwards: bool
) -> None:
    """Visit each node, and again whenever a later visit has news of a value that it reads.

    Only a loop or a call leads back to a node that has had its turn.
    """
    pending, visited = OrderedDict.fromkeys(nodes), set[Node]()
    readers: dict[SSAValue, list[Node]] = defaultdict(list)
    while pending:
        node, _ = pending.popitem(last=False)
        if node not in visited:
            visited.add(node)
            for value in node.operands if is_forwards else node.results:
                readers[value].append(node)
        for value in visit(node):
            for reader in readers.get(value, ()):
                pending[reader] = None


def _forwards(found: Found, axis: int, may_switch: bool) -> Entries:
    """Add the strategies that continue earlier ones, and give how each value may arrive."""
    arriving = Growing(set)

    def visit(node: Node) -> list[SSAValue]:
        # A loop keeps a split that the user stated, however many trips would pay for another.
        if not (may_switch and isinstance(node, EdgeNode) and found[node]):
            continuing = node.from_operands(axis, arriving, may_switch)
            found[node] = list(dict.fromkeys(found[node] + continuing))
        return _add(arriving, [pair for s in found[node] for pair in zip(node.results, s.results)])

    _to_fixed_point(found, visit, is_forwards=True)
    return arriving


def _backwards(found: Found, axis: int) -> Entries:
    """Add the strategies that lead to later ones, and give how each value is requested."""
    requested = Growing(set)

    def visit(node: Node) -> list[SSAValue]:
        found[node] = list(dict.fromkeys(found[node] + node.for_results(axis, requested)))
        return _add(requested, [pair for s in found[node] for pair in node.requests(s)])

    _to_fixed_point(reversed(found), visit, is_forwards=False)
    return requested


def _should_split(found: Found, reached: set[Node], requested: Entries) -> set[Node]:
    """The nodes that a split has `reached`, and those whose results no user needs whole."""
    should_split, needed_whole = set(found), set[SSAValue]()

    def visit(node: Node) -> list[SSAValue]:
        if node not in reached and any(not requested[x] or x in needed_whole for x in node.results):
            should_split.discard(node)
        columns = zip(node.operands, *[strategy.operands for strategy in found[node]])
        whole = [x for x, *taken in columns if node not in should_split or not split_dims(taken)]
        new = [value for value in whole if value not in needed_whole]
        needed_whole.update(new)
        return new

    _to_fixed_point(reversed(found), visit, is_forwards=False)
    return should_split


def candidates_along(nodes: Sequence[Node], axis: int) -> list[Candidates]:
    """For each node. They are in the order of the program."""
    found: Found = {node: [] for node in nodes}
    arriving = _forwards(found, axis, may_switch=False)
    reached = {node for node in nodes if any(split_dims(s.operands) for s in found[node])}
    requested = _backwards(found, axis)
    should_split = _should_split(found, reached, requested)
    # A value that is split for one user may stay so for the others.
    _forwards(found, axis, may_switch=True)
    for node in nodes:
        if isinstance(node, OpenResult):
            entries = arriving[node.operands[0]] | requested[node.operands[0]]
            found[node] += (Strategy((dim,), ()) for dim in sorted(split_dims(entries)))
    return [Candidates(node.candidates(found[node]), node in should_split) for node in nodes]
