"""The part of a function that is run in the place of one of its loops, and the ways out of it."""

from __future__ import annotations

from functools import lru_cache
from inspect import CO_GENERATOR
from typing import NamedTuple

from .graph import RETURNS, Flow, Loop, closure
from .listing import Handler

_NEVER_RAISE = ("NOP", "NOT_TAKEN", "JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
"""CPython may leave them out of the `try` in which they stand."""
_FILL_A_COMPREHENSION = ("LIST_APPEND", "SET_ADD", "MAP_ADD")


class LoopRegion(NamedTuple):
    """The loop, with the handlers of the `try` and `with` statements within it."""

    loop: Loop
    positions: frozenset[int]
    handler: Handler | None
    """That of the loop as a whole."""
    base: int
    """The depth of the stack beneath the loop's iterator."""
    exits: tuple[int, ...]

    @property
    def assigned(self) -> frozenset[str]:
        return self.loop.flow.assigned_at(self.positions)

    def stack_items(self, target: int) -> int:
        """How many there are above the base, at the header or at an exit."""
        return self.loop.flow.depths[target] - self.base


def _handlers_around(flow: Flow, position: int) -> list[Handler | None]:
    """From the innermost. The last is None."""
    chain = [flow.ops[position].handler]
    while (last := chain[-1]) is not None and chain.count(last) == 1:
        chain.append(flow.ops[last.target].handler)
    return chain


def _only_raises_again(flow: Flow, position: int) -> bool:
    while flow.following(position) == [position + 1]:
        position += 1
    return flow.ops[position].name == "RERAISE"


def _is_separable(region: LoopRegion) -> bool:
    flow, header = region.loop.flow, region.loop.header
    if header - 1 in region.positions and flow.ops[header - 1].falls_through:
        return False
    for at in region.positions:
        op = flow.ops[at]
        if op.name in _FILL_A_COMPREHENSION and flow.depths[at] - op.argument - 1 <= region.base:
            return False
        if op.name == "DELETE_FAST" and any(op.argument in flow.live[x] for x in region.exits):
            return False
        if op.name not in _NEVER_RAISE and region.handler not in _handlers_around(flow, at):
            return False
    return all(region.stack_items(target) >= 0 for target in region.exits)


@lru_cache(maxsize=1024)
def region_of(loop: Loop) -> LoopRegion | None:
    """None if the loop cannot run apart from its function, as that of a comprehension."""
    flow = loop.flow
    if flow.code.co_flags & CO_GENERATOR or loop.header not in flow.order:
        return None
    around = _handlers_around(flow, loop.header)
    outer = next((h for h in around if h is None or h.target not in loop.positions), None)
    if around[0] != outer:
        return None
    ending = range(0)
    if loop.is_for:
        ending = range(flow.ops[loop.header].argument, flow.after_loop(loop.header))

    inner = {h for at in loop.positions for h in _handlers_around(flow, at)} - {*around}

    def belongs(position: int) -> bool:
        if position in loop.positions or position in ending:
            return True
        is_protected = not inner.isdisjoint(_handlers_around(flow, position))
        is_return = flow.ops[position].name in RETURNS
        return not is_return and (is_protected or _only_raises_again(flow, position))

    def neighbours(position: int) -> list[int]:
        handler = flow.ops[position].handler
        raised = [] if handler is None or handler == outer else [handler.target]
        return [*raised, *filter(belongs, flow.following(position))]

    positions = closure([loop.header], neighbours)
    exits = {target for at in positions for target in flow.following(at)} - positions
    base = flow.depths[loop.header] - loop.is_for
    region = LoopRegion(loop, frozenset(positions), outer, base, tuple(sorted(exits)))
    return region if _is_separable(region) else None
