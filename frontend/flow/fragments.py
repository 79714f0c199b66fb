"""Copies of a function's code that call a hook at each loop, or that start in its middle.

The hook may run the loop in its own way, and tell the frame where to go on. A *fragment* starts at
any instruction, with a given stack and variables. It runs to the function's end, or only until it
leaves a loop or comes back to that loop's header.
"""

from __future__ import annotations

import ctypes
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from bytecode import BinaryOp, Instr, Label
from bytecode.instr import CellVar, FreeVar

from .graph import Flow, Loop, ReadsFrame, closure
from .iterators import Remaining, is_unshared, remaining
from .listing import Handler, put_together, with_handlers
from .regions import LoopRegion, region_of

VERSION = sys.version_info[:2]
SUBSCRIPT: tuple[Any, ...] = (
    ("BINARY_OP", BinaryOp["SUBSCR"]) if VERSION >= (3, 14) else ("BINARY_SUBSCR",)
)
NULL: Any = type("Null", (), {})()
"""For CPython's NULL on the stack, and for a variable that is not bound."""

_IF = "POP_JUMP_IF" if VERSION >= (3, 12) else "POP_JUMP_FORWARD_IF"
_LOAD_CELL = "LOAD_FAST" if VERSION >= (3, 13) else "LOAD_CLOSURE"
_START = ".start"


class Departure(NamedTuple):
    """How a frame goes on after a hook or a fragment: at the loop's header, or at an exit."""

    target: int
    stack: list[Any]
    """What lies above the loop's base, such as its iterator."""
    variables: dict[str, Any]
    """Those that are live there and bound. Any that is left out keeps its value."""


def variables_of(frame: FrameType, names: Collection[str]) -> dict[str, Any]:
    found = frame.f_locals
    variables = {name: found[name] for name in names if name in found}
    if type(found) is dict:  # It is a copy, which the frame would keep with all that it holds.
        found.clear()
    return variables


def assign(frame: FrameType, variables: dict[str, Any]) -> None:
    found = frame.f_locals
    if type(found) is not dict:
        found.update(variables)
        return
    found.clear()
    found.update(variables)
    ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)
    found.clear()


def cell_names(code: CodeType) -> tuple[str, ...]:
    return (*code.co_cellvars, *code.co_freevars)


class LoopVisit:
    """A frame at the header of a loop."""

    def __init__(
        self, region: LoopRegion, frame: FrameType, operands: tuple[Any, ...], is_entry: bool
    ) -> None:
        self.region, self.loop, self.frame, self.is_entry = region, region.loop, frame, is_entry
        # The frame's stack and the operands have it.
        self._is_unshared = is_unshared(operands, 0, 2)
        self.iterator: Any = operands[0]
        """None in a `while` loop."""
        self.cells: tuple[CellType, ...] = operands[1:]
        """In the order of `cell_names`."""
        # Before Python 3.12, a `cached_property` takes a lock, and half a microsecond.
        self._variables: dict[str, Any] | None = None
        self._remaining: Remaining | None = NULL

    @property
    def variables(self) -> dict[str, Any]:
        """Those that are live and bound."""
        if self._variables is None:
            self._variables = variables_of(self.frame, self.loop.live_names)
        return self._variables

    @property
    def remaining(self) -> Remaining | None:
        """What is left of the iterator, if that can be told and nothing else uses it."""
        if self._remaining is NULL:
            self._remaining = remaining(self.iterator) if self._is_unshared else None
        return self._remaining

    def trip_function(self, names: Sequence[str]) -> FunctionType:
        """A function that runs one trip, and gives a `Departure`. It has no hooks of its own.

        It takes one list: the iterator of a `for` loop, and the values of these variables.
        """
        start = Start(self.loop.header, (False,) * self.loop.is_for, tuple(names))
        code = fragment(self.loop.flow, start, self.region, None)
        return FunctionType(code, self.frame.f_globals, closure=self.cells)


Enter = Callable[[LoopVisit], Departure | None]
"""Runs the loop, or some of its trips. With None, the frame goes on by itself."""


class Hooks(NamedTuple):
    enter: Enter
    period: int = 0
    """Unless it is 0, `enter` is also asked once in so many trips, or on each of an outer `for`."""
    gate: Callable[[Loop, bool], Callable[[Any], bool]] | None = None
    """For a loop's entry or its trips, a built-in function of the iterator: whether to ask."""


class FlowHook:
    """Applied by subscripting it, which is the same in every version of CPython."""


def _subscripting(function: Callable[[Any], Any]) -> FlowHook:
    """A built-in function is not bound, so no Python frame comes between."""
    return type("_Gate", (FlowHook,), {"__getitem__": function})()


class _AtHeader(FlowHook):
    def __init__(self, region: LoopRegion, enter: Enter, period: int) -> None:
        self._region, self._enter, self._period, self._trips = region, enter, period, 0
        self._targets = (region.loop.header, *region.exits)

    def __getitem__(self, operands: tuple[Any, ...]) -> Any:
        """None, or for each of the targets a pair: its stack or None, and the next such pair."""
        self._trips += 1
        if self._trips < self._period:
            return None
        self._trips, region, frame = 0, self._region, sys._getframe(1)
        departure = self._enter(LoopVisit(region, frame, operands, not self._period))
        if departure is None:
            return None
        if departure.variables:
            assign(frame, departure.variables)
        route: Any = (departure.stack[::-1], None)
        for _ in range(self._targets.index(departure.target)):
            route = (None, route)
        return route


class _AtExit(FlowHook, ReadsFrame):
    def __init__(self, target: int, live: Collection[str]) -> None:
        self._target, self.names = target, frozenset(live)

    def __getitem__(self, stack: list[Any]) -> Departure:
        return Departure(self._target, stack, variables_of(sys._getframe(1), self.names))


class Start(NamedTuple):
    """Where a fragment begins."""

    position: int
    nulls: tuple[bool, ...]
    """For each item of the stack, whether it is NULL and so is not passed."""
    names: tuple[str, ...]
    """Of the variables that are passed, after the stack."""
    raises: bool = False
    """The last item of the stack is an exception, which is raised as if by that instruction."""
    asks_first: bool = False
    """At the header of a loop, the hook is called before any trip."""
    runs_all_trips: bool = False
    """Otherwise it ends when it comes back to the header of its region."""


class _Writer:
    def __init__(self, flow: Flow, region: LoopRegion | None, is_fragment: bool) -> None:
        self._flow, self._region, self._is_fragment = flow, region, is_fragment
        self._items: list[tuple[Instr | Label, Handler | None]] = []
        self.labels: dict[int, Label] = defaultdict(Label)
        self.back_labels: dict[int, Label] = defaultdict(Label)
        self._handler: Handler | None = None
        self._position = 0

    def _add(self, *items: Label | tuple[Any, ...]) -> None:
        location = self._flow.ops[self._position].source.location
        for item in items:
            added = item if isinstance(item, Label) else Instr(*item, location=location)
            self._items.append((added, self._handler))

    def _at(self, position: int) -> None:
        handler = self._flow.ops[position].handler
        is_outside = self._region is not None and handler == self._region.handler
        self._position, self._handler = position, None if is_outside else handler

    def _apply(self, hook: FlowHook) -> None:
        self._add(("LOAD_CONST", hook), ("SWAP", 2), SUBSCRIPT)

    def _cell(self, name: str) -> Any:
        is_made_here = name in self._flow.code.co_cellvars and not self._is_fragment
        return CellVar(name) if is_made_here else FreeVar(name)

    def _label_of(self, target: int, source: int) -> Label:
        loop = self._flow.loops.get(target)
        is_back_edge = loop is not None and source in loop.positions
        return (self.back_labels if is_back_edge else self.labels)[target]

    def prologue(self, start: Start) -> Label:
        """Gives the label that is to stand just before the instruction at which it starts."""
        cells, label = cell_names(self._flow.code), Label()
        self._position = start.position
        self._add(*[("COPY_FREE_VARS", len(cells))] * bool(cells), ("RESUME", 0))
        self._add(*[("LOAD_CONST", None)] * (self._region.base if self._region else 0))
        slots = [f".stack{n}" for n, is_null in enumerate(start.nulls) if not is_null]
        self._add(("LOAD_FAST", _START), ("UNPACK_SEQUENCE", len(slots) + len(start.names)))
        self._add(*(("STORE_FAST", name) for name in (*slots, *start.names)))
        for n, is_null in enumerate(start.nulls):
            name = f".stack{n}"
            self._add(
                *[("PUSH_NULL",)] if is_null else [("LOAD_FAST", name), ("DELETE_FAST", name)]
            )
        is_asked = start.asks_first and start.position in self._flow.loops
        if start.raises:
            self._at(start.position)
            self._add(("RAISE_VARARGS", 1))
        elif is_asked and (self._region is None or start.position != self._region.loop.header):
            self._add(("JUMP_FORWARD", self.labels[start.position]))
        else:
            self._add(("JUMP_FORWARD", label))
        return label

    def epilogue(self, target: int, *labels: Label) -> None:
        assert self._region is not None
        self._position, self._handler = target, None
        self._add(*labels, ("BUILD_LIST", self._region.stack_items(target)))
        self._apply(_AtExit(target, self._flow.live[target]))
        self._add(*[("SWAP", 2), ("POP_TOP",)] * self._region.base, ("RETURN_VALUE",))

    def header(self, loop: Loop, hooks: Hooks | None, period: int) -> None:
        header, region = loop.header, region_of(loop)
        self._at(header)
        entry, again, body, routing = (
            self.labels[header],
            self.back_labels[header],
            Label(),
            Label(),
        )
        if hooks is None or region is None:
            self._add(entry, again)
            return
        for label, each in ((entry, 0), (again, period))[: 1 + bool(period)]:
            cells = [(_LOAD_CELL, self._cell(name)) for name in cell_names(self._flow.code)]
            iterator = ("COPY", 1) if loop.is_for else ("LOAD_CONST", None)
            self._add(label)
            if hooks.gate is not None:
                self._add(iterator)
                self._apply(_subscripting(hooks.gate(loop, not each)))
                self._add((f"{_IF}_FALSE", body))
            self._add(iterator, *cells, ("BUILD_TUPLE", 1 + len(cells)))
            self._apply(_AtHeader(region, hooks.enter, each))
            self._add(("COPY", 1), (f"{_IF}_NOT_NONE", routing), ("POP_TOP",))
            self._add(("JUMP_FORWARD", body))
        self._add(routing, *[("SWAP", 2), ("POP_TOP",)] * loop.is_for)
        for target in (header, *region.exits):
            other, is_last = Label(), target == (header, *region.exits)[-1]
            self._add(
                ("UNPACK_SEQUENCE", 2), *[("COPY", 1), (f"{_IF}_NONE", other)] * (not is_last)
            )
            self._add(("SWAP", 2), ("POP_TOP",), ("UNPACK_SEQUENCE", region.stack_items(target)))
            label = body if target == header else self._label_of(target, header)
            self._add(("JUMP_FORWARD" if target >= header else "JUMP_BACKWARD", label))
            self._add(*[other, ("POP_TOP",)] * (not is_last))
        self._add(body, *[again] * (not period))

    def instruction(self, position: int, start: Label | None) -> None:
        op = self._flow.ops[position]
        self._at(position)
        self._add(*[self.labels[position]] * (position not in self._flow.loops))
        argument = op.argument
        if op.jumps:
            argument = self._label_of(argument, position)
        elif isinstance(argument, CellVar | FreeVar):
            argument = self._cell(argument.name)
        elif op.name in ("LOAD_FAST", "LOAD_DEREF") and argument in cell_names(self._flow.code):
            argument = self._cell(argument)
        self._add(start or Label())
        self._items.append((op.instruction(argument), self._handler))

    def code(self) -> CodeType:
        original = self._flow.code
        bytecode = type(self._flow.bytecode)(with_handlers(self._items, self.labels))
        bytecode._copy_attr_from(self._flow.bytecode)
        if self._is_fragment:
            bytecode.argnames, bytecode.argcount = [_START], 1
            bytecode.posonlyargcount = bytecode.kwonlyargcount = 0
            bytecode.cellvars, bytecode.freevars = [], list(cell_names(original))
            bytecode.flags &= ~(CO_VARARGS | CO_VARKEYWORDS)
        room = original.co_nlocals + original.co_stacksize + len(original.co_freevars)
        return put_together(bytecode, original.co_stacksize + room + len(original.co_cellvars))


def with_loop_hooks(flow: Flow, hooks: Hooks) -> CodeType:
    if not any(map(region_of, flow.loops.values())):
        return flow.code
    writer = _Writer(flow, None, is_fragment=False)
    for position in range(flow.end):
        if (loop := flow.loops.get(position)) is not None:
            is_outer = loop.is_for and loop.has_inner_loops
            writer.header(loop, hooks, min(hooks.period, 1) if is_outer else hooks.period)
        writer.instruction(position, None)
    return writer.code()


def fragment(flow: Flow, start: Start, region: LoopRegion | None, hooks: Hooks | None) -> CodeType:
    """Its closure has all the function's cells. Within a region, it gives a `Departure`.

    The loops in whose middle it starts call the hook on every trip.
    """
    writer, top = _Writer(flow, region, is_fragment=True), region.loop.header if region else -1

    def neighbours(position: int) -> list[int]:
        if region is not None and position not in region.positions:
            return []
        handler = flow.ops[position].handler
        is_caught = handler is not None and (region is None or handler != region.handler)
        return [*flow.following(position), *(handler[:1] if handler and is_caught else ())]

    first = writer.prologue(start)
    for position in sorted(closure([start.position], neighbours)):
        loop, label = flow.loops.get(position), first if position == start.position else None
        if region is not None and position not in region.positions:
            labels = writer.labels[position], writer.back_labels[position], label or Label()
            writer.epilogue(position, *labels)
            continue
        if position == top and start.runs_all_trips:
            writer.header(flow.loops[top], None, 0)
        elif position == top:
            writer.epilogue(position, writer.back_labels[position])
        elif loop is not None:
            writer.header(loop, hooks, int(start.position in loop.positions))
        writer.instruction(position, label)
    return writer.code()


def drained(items: list[Any]) -> Iterator[Any]:
    """For a fragment's argument. Its frame is then the only one that has an iterator."""
    items.reverse()
    while items:
        yield items.pop()
