"""The user's side of a loop: its items, and the code of one trip."""

from __future__ import annotations

from collections.abc import Hashable
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from ..capture.kinds import ITERATORS
from ..capture.watcher import Watcher
from ..flow.fragments import Departure, LoopVisit, Start, fragment
from ..flow.graph import RETURNS
from ..flow.iterators import Enumerated, Items, Remaining, Zipped, count_of
from ..flow.regions import LoopRegion
from ..numpy.values import is_array
from .keys import number_key
from .knowledge import Abandoned

_DO_NOTHING = ("NOP", "NOT_TAKEN", "JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")


class Exit(NamedTuple):
    target: int
    iterators: int
    """How many are still on the stack there, only to be dropped."""


def has_rows_only(items: Remaining) -> bool:
    """Whether each item can be computed from the number of its trip."""
    match items:
        case Items(sequence, _, _):
            return is_array(sequence)
        case Enumerated(source, _):
            return has_rows_only(source)
        case Zipped(sources):
            return all(map(has_rows_only, sources))
        case _:
            return type(items) is range


def _affine(counter: Any, start: int, step: int) -> Any:
    scaled = counter if step == 1 else counter * step
    return scaled + start if start else scaled


def _item(watcher: Watcher, items: Remaining, counter: Any) -> Any:
    match items:
        case Items(sequence, position, is_backwards):
            return watcher.see(sequence)[_affine(counter, position, -1 if is_backwards else 1)]
        case Enumerated(source, start):
            return _affine(counter, start, 1), _item(watcher, source, counter)
        case Zipped(sources):
            return tuple([_item(watcher, source, counter) for source in sources])
        case _:
            assert type(items) is range
            return _affine(counter, items.start, items.step)


@lru_cache(maxsize=256)
def _trip_code(region: LoopRegion, names: tuple[str, ...]) -> CodeType:
    loop = region.loop
    return fragment(loop.flow, Start(loop.header, (False,) * loop.is_for, names), region, None)


def _sequel(region: LoopRegion, target: int) -> Hashable:
    """Equal for exits after which the same happens. CPython repeats a short way to a `return`."""
    flow, to_drop = region.loop.flow, region.stack_items(target)
    for _ in flow.ops:
        name = flow.ops[target].name
        if name not in _DO_NOTHING and not (to_drop and name in ("POP_TOP", "POP_ITER")):
            break
        to_drop -= name not in _DO_NOTHING
        (target,) = flow.following(target)
    end = target
    while flow.following(end) == [end + 1] and flow.ops[end].name not in RETURNS:
        end += 1
    if flow.ops[end].name not in RETURNS:
        return target
    ops = flow.ops[target : end + 1]
    arguments = (op.argument if type(op.argument) is tuple else [op.argument] for op in ops)
    keys = (tuple(map(number_key, each)) for each in arguments)
    return to_drop, *((op.name, op.handler, op.source.lineno, key) for op, key in zip(ops, keys))


class Body:
    def __init__(self, visit: LoopVisit) -> None:
        self._visit, self.loop, self.cells = visit, visit.loop, visit.cells
        self.items = visit.remaining if self.loop.is_for else None
        self.count = None if self.items is None else count_of(self.items)
        self._exits: dict[Hashable, Exit] = {}

    @property
    def may_branch(self) -> bool:
        flow, blocks = self.loop.flow, self.loop.blocks
        ends = (flow.ops[flow.block(block)[-1]].name for block in blocks)
        return any("_IF_TRUE" in name or "_IF_FALSE" in name for name in ends)

    def run(
        self, watcher: Watcher, variables: dict[str, Any], counter: Any
    ) -> tuple[Exit | None, dict[str, Any]]:
        """One trip, or with no counter the end of a `for`. Gives no exit if the loop goes on."""
        visit, stack = self._visit, list[Any]()
        if self.items is not None:
            stack.append(iter([] if counter is None else [_item(watcher, self.items, counter)]))
        code = _trip_code(visit.region, tuple(variables))
        function = FunctionType(code, visit.frame.f_globals, closure=visit.cells)
        arguments = [*stack, *variables.values()]
        target, left, variables = watcher.call(function, arguments)
        variables = dict(sorted(variables.items()))
        if target == self.loop.header:
            return None, variables
        if not all(x is None or type(x) in ITERATORS for x in left):
            raise Abandoned("it is left in the middle of an expression")
        found = Exit(target, len(left))
        return self._exits.setdefault(_sequel(visit.region, target), found), variables

    def departure(self, taken: Exit, variables: dict[str, Any]) -> Departure:
        return Departure(taken.target, [None] * taken.iterators, variables)
