"""The minimum cut of a graph whose nodes have costs, by the method of Edmonds and Karp."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

T = TypeVar("T", bound=Hashable)

_START, _END = "start", "end"


def min_cut(
    costs: Mapping[T, float], edges: Iterable[tuple[T, T]], starts: Iterable[T], ends: Iterable[T]
) -> list[T]:
    """The cheapest nodes that block every path. Of equal choices, the one nearest to the starts.

    Each node becomes an entrance and an exit, between which as much may flow as the node costs.
    """
    room = defaultdict[Hashable, dict[Hashable, float]](dict)

    def connect(tail: Hashable, head: Hashable, capacity: float = math.inf) -> None:
        room[tail][head] = capacity
        room[head].setdefault(tail, 0)

    for node, cost in costs.items():
        connect((node, "in"), (node, "out"), cost)
    for tail, head in edges:
        connect((tail, "out"), (head, "in"))
    for node in starts:
        connect(_START, (node, "in"))
    for node in ends:
        connect((node, "out"), _END)

    while _END in (came_from := _breadth_first(room)):
        path, head = list[tuple[Hashable, Hashable]](), _END
        while head != _START:
            path.append((came_from[head], head))
            head = came_from[head]
        flow = min(room[tail][head] for tail, head in path)
        for tail, head in path:
            room[tail][head] -= flow
            room[head][tail] += flow
    return [node for node in costs if (node, "in") in came_from and (node, "out") not in came_from]


def _breadth_first(room: Mapping[Hashable, Mapping[Hashable, float]]) -> dict[Hashable, Hashable]:
    """All that more flow can reach from the start, each with the step before it."""
    came_from: dict[Hashable, Hashable] = {_START: _START}
    pending: list[Hashable] = [_START]
    for tail in pending:
        for head, capacity in room[tail].items():
            if capacity > 0 and head not in came_from:
                came_from[head] = tail
                pending.append(head)
    return came_from
