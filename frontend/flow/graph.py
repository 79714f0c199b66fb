"""A function's basic blocks, dominators, loops and live variables. A position names each block."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE
from itertools import pairwise
from types import CodeType

from .listing import Op, listing_of, taken_apart
from .quick import has_template_string

RETURNS = ("RETURN_VALUE", "RETURN_CONST")
_READS = ("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_AND_CLEAR", "DELETE_FAST")
_WRITES = ("STORE_FAST", "DELETE_FAST", "LOAD_FAST_AND_CLEAR")
_SHARED_READS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR")
_SEE_THEIR_CALLER = frozenset("eval exec locals vars dir super breakpoint".split())
"""As globals. An attribute may bear such a name, as in `spline.eval(x)`."""
_GIVE_A_FRAME = frozenset({"_getframe", "currentframe", "f_locals"})


class ReadsFrame:
    """A constant that is loaded in order to read these variables from the frame."""

    names: frozenset[str]


@dataclass(eq=False)
class Loop:
    """A natural loop: its header, and the blocks that lead back there without passing it."""

    flow: Flow
    header: int
    blocks: set[int] = field(default_factory=set[int])

    @property
    def is_for(self) -> bool:
        """If so, its iterator is on the stack at the header."""
        return self.flow.ops[self.header].name == "FOR_ITER"

    @cached_property
    def positions(self) -> frozenset[int]:
        return frozenset(at for block in self.blocks for at in self.flow.block(block))

    @cached_property
    def assigned(self) -> frozenset[str]:
        return self.flow.assigned_at(self.positions)

    @cached_property
    def live_names(self) -> list[str]:
        """At its header, in order."""
        return sorted(self.flow.live[self.header])

    @cached_property
    def can_break(self) -> bool:
        """Whether it has another way out than its iterator's end, or an exception."""
        flow = self.flow
        sources = (self.blocks - {self.header}) if self.is_for else self.blocks
        targets = (t for b in sources if b in flow.order for t in flow.successors[b])
        return any(t not in self.blocks and not flow.always_raises(t) for t in targets)

    @cached_property
    def tests_a_flag(self) -> bool:
        """Whether it may end for just the truth of something that other code can set meanwhile."""
        flow = self.flow
        for block in self.blocks & flow.order.keys():
            names = [
                flow.ops[at].name for at in flow.block(block) if flow.ops[at].name != "TO_BOOL"
            ]
            is_flag = len(names) > 1 and names[-2] in _SHARED_READS and "_IF_" in names[-1]
            targets = (x for x in flow.successors[block] if x not in self.blocks)
            if is_flag and not all(map(flow.always_raises, targets)):
                return True
        return False

    @cached_property
    def has_inner_loops(self) -> bool:
        return any(header != self.header for header in self.flow.loops.keys() & self.blocks)

    @cached_property
    def is_leaf(self) -> bool:
        """Whether a trip takes only about as long as its own instructions."""
        has_calls = any(self.flow.ops[at].name.startswith("CALL") for at in self.positions)
        return not (has_calls or self.has_inner_loops)

    @property
    def site(self) -> tuple[CodeType, int]:
        return self.flow.code, self.flow.ops[self.header].offset


def closure(starts: Iterable[int], neighbours: Callable[[int], Iterable[int]]) -> set[int]:
    found = set(waiting := list(starts))
    for position in waiting:
        waiting += (new := set(neighbours(position)) - found)
        found |= new
    return found


class Flow:
    """`order` and `dominates` leave exceptions aside. Loops and liveness take them into account."""

    def __init__(self, code: CodeType) -> None:
        self.code, self.bytecode = code, taken_apart(code)
        self.ops: list[Op] = listing_of(code, self.bytecode)
        self.end = len(self.ops) - 1
        """The position to which every return leads."""
        starts = {0, self.end}
        for at, op in enumerate(self.ops[:-1]):
            if op.jumps or not op.falls_through or op.handler != self.ops[at + 1].handler:
                starts.add(at + 1)
            if op.name in ("FOR_ITER", "YIELD_VALUE"):
                starts.add(self.after_loop(at) if op.name == "FOR_ITER" else at + 1)
            starts.update([op.argument] if op.jumps else [], op.handler[:1] if op.handler else [])
        self.starts = sorted(starts)
        self._ends = dict(zip(self.starts, [*self.starts[1:], len(self.ops)]))
        self.successors = {start: self.following(self._ends[start] - 1) for start in self.starts}
        self.order = {block: n for n, block in enumerate(self._reverse_postorder(self.successors))}
        """The rank of each block that is reached without an exception."""

    def block(self, start: int) -> range:
        return range(start, self._ends[start])

    def following(self, position: int) -> list[int]:
        """Where the instruction goes on, unless it raises."""
        op = self.ops[position]
        if op.name in RETURNS:
            return [] if position == self.end else [self.end]
        return [position + 1] * op.falls_through + [op.argument] * op.jumps

    @cached_property
    def _all_successors(self) -> dict[int, list[int]]:
        handlers = {start: self.ops[start].handler for start in self.starts}
        return {b: [*self.successors[b], *(h[:1] if h else ())] for b, h in handlers.items()}

    def _reverse_postorder(self, successors: dict[int, list[int]]) -> list[int]:
        finished: list[int] = []
        seen, path = {0}, [(0, reversed(successors[0]))]
        while path:
            rest = path[-1][1]
            if (following := next((x for x in rest if x not in seen), None)) is None:
                finished.append(path.pop()[0])
            else:
                seen.add(following)
                path.append((following, reversed(successors[following])))
        return finished[::-1]

    def _dominators(self, successors: dict[int, list[int]]) -> dict[int, frozenset[int]]:
        """Python's graphs are reducible, so one pass in reverse postorder finds them."""
        found: dict[int, frozenset[int]] = {}
        incoming: dict[int, frozenset[int]] = {0: frozenset()}
        for block in self._reverse_postorder(successors):
            found[block] = incoming[block] | {block}
            for target in successors[block]:
                incoming[target] = incoming.get(target, found[block]) & found[block]
        return found

    @cached_property
    def _normal_dominators(self) -> dict[int, frozenset[int]]:
        return self._dominators(self.successors)

    def dominates(self, first: int, second: int) -> bool:
        return first in self._normal_dominators[second]

    @cached_property
    def joins(self) -> frozenset[int]:
        """The blocks that several forward edges lead to."""
        edges = ((source, target) for source in self.order for target in self.successors[source])
        targets = sorted(t for source, t in edges if self.order[source] < self.order[t])
        return frozenset(a for a, b in pairwise(targets) if a == b)

    @cached_property
    def loops(self) -> dict[int, Loop]:
        """By their headers."""
        successors = self._all_successors
        dominators, loops = self._dominators(successors), dict[int, Loop]()
        sources: dict[int, list[int]] = {}
        for block in dominators:
            for target in successors[block]:
                sources.setdefault(target, []).append(block)
        for header in dominators:
            if ends := [x for x in sources.get(header, ()) if header in dominators[x]]:
                blocks = closure(ends, lambda x, top=header: () if x == top else sources[x])
                loops[header] = Loop(self, header, blocks | {header})
        return loops

    def assigned_at(self, positions: Iterable[int]) -> frozenset[str]:
        return frozenset(self.ops[at].argument for at in positions if self.ops[at].name in _WRITES)

    def always_raises(self, block: int) -> bool:
        return block not in self._may_go_on

    @cached_property
    def _may_go_on(self) -> set[int]:
        """The blocks from which a return or a loop can be reached."""
        found = {self.end, *self.loops}
        for block in reversed(self.order):
            if not found.isdisjoint(self.successors[block]):
                found.add(block)
        return found

    def after_loop(self, position: int) -> int:
        """Where a `FOR_ITER` goes on once its iterator is spent and has left the stack."""
        target = self.ops[position].argument
        if self.ops[target].name != "END_FOR":
            return target
        return target + (1 if self.ops[target].source.stack_effect() == -2 else 2)

    @cached_property
    def live(self) -> list[frozenset[str]]:
        """At each position, the local variables that may yet be read. Cells are not among them."""
        live = [frozenset[str]()] * len(self.ops)
        cells, has_changed = {*self.code.co_cellvars, *self.code.co_freevars}, True
        while has_changed:
            has_changed = False
            for at in reversed(range(self.end)):
                op, names = self.ops[at], frozenset[str]()
                for following in self.following(at):
                    names = names | live[following] if names else live[following]
                if op.name in _WRITES:
                    names -= {op.argument}
                if op.name in _READS and type(op.argument) is str and op.argument not in cells:
                    names |= {op.argument}
                if isinstance(op.argument, ReadsFrame):
                    names |= op.argument.names
                if op.handler is not None:
                    names |= live[op.handler.target]
                has_changed |= names != live[at]
                live[at] = names
        return live

    @cached_property
    def depths(self) -> dict[int, int]:
        """Of the stack, before each instruction that can be reached. Not for a generator."""
        depths, waiting = {0: 0}, [0]
        for at in waiting:
            op = self.ops[at]
            found = {
                target: depths[at] + _stack_effect(op, op.jumps and target == op.argument)
                for target in self.following(at)
            }
            if op.handler is not None:
                found[op.handler.target] = op.handler.depth + 1 + op.handler.pushes_offset
            for target in found.keys() - depths.keys():
                depths[target] = found[target]
                waiting.append(target)
        return depths

    @cached_property
    def body_start(self) -> int:
        """After the instructions that make the cells."""
        return next(at for at, op in enumerate(self.ops) if op.name == "RESUME") + 1


def _stack_effect(op: Op, is_jump: bool) -> int:
    if op.name != op.source.name:
        return 1 if op.name == "LOAD_FAST" else -1
    return op.source.stack_effect(jump=is_jump)


@lru_cache(maxsize=1024)
def _flow(code: CodeType, _identity: int) -> Flow | None:
    """Code objects from different files can be equal, hence the identity."""
    if code.co_flags & (CO_COROUTINE | CO_ASYNC_GENERATOR) or has_template_string(code):
        return None
    if _GIVE_A_FRAME.intersection(code.co_names):
        return None
    flow = Flow(code)
    named = (op.argument for op in flow.ops if op.name in ("LOAD_GLOBAL", "LOAD_NAME"))
    if any((x if type(x) is str else x[1]) in _SEE_THEIR_CALLER for x in named):
        return None
    makes_cells_later = any(op.name == "MAKE_CELL" for op in flow.ops[flow.body_start :])
    return None if makes_cells_later else flow


def flow_of(code: CodeType) -> Flow | None:
    """None for code that cannot be run in pieces, as it may look at its own frame."""
    return _flow(code, id(code))
