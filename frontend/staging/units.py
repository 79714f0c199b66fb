"""Stages a whole call, or one loop of a running frame, into a program and its guards."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from ..flow.fragments import cell_names
from ..flow.graph import Loop, flow_of
from . import iteration, lists
from .arguments import Requirements
from .builder import Unstageable
from .exits import Legend
from .forms import ListsDiffer
from .interpreter import Interpreter
from .joins import is_taken
from .lessons import Lessons, Restage
from .machine import Reason
from .objects import Location, Records
from .program import Region, remove_dead_code
from .states import Activation, Cost, State
from .values import Tuple

MOST_ATTEMPTS = 16
"""Each starts again with a lesson, as about a list."""


class Context(NamedTuple):
    """What is the same for all the staged code of one jitted function."""

    lessons: Lessons
    home: str
    fastmath: bool


class Unit(NamedTuple):
    program: Region
    legend: Legend
    reasons: list[Reason]
    locks: list[int]
    """Their positions among the objects that the guards find."""
    cost: Cost


Plain = Callable[[Any], Any] | None


def _staged(
    context: Context, key: Hashable, root: Any, plain: Plain, run: Callable[[Interpreter], None]
) -> Unit:
    for _ in range(MOST_ATTEMPTS):
        machine = Interpreter(root, key, context.lessons, context.home)
        machine.fastmath, machine.inputs.plain = context.fastmath, plain
        try:
            try:
                run(machine)
                return _finished(machine)
            except ListsDiffer as difference:
                lists.reconcile(machine, difference)
        except Restage:
            continue
        except Unstageable as failure:
            failure.site = failure.site or machine.site
            raise
        except RecursionError:
            raise Unstageable("branches that are nested too deeply") from None
        finally:
            machine.inputs.forget_samples()
    raise Unstageable("lists whose items keep changing their types")


def _old_value(machine: Interpreter, location: Location) -> int:
    """Its position. A list is copied, unless it is only appended to."""
    holder, contents = location.holder.position, machine.first_contents.get(location)
    if contents is None:
        return machine.inputs.position_of_read(holder, location.reader, location.key)
    if type(contents) is Records and contents.unread != 0:
        return holder
    return machine.inputs.guard(holder, operator.getitem, slice(None))


def _finished(machine: Interpreter) -> Unit:
    program, inputs = machine.program, machine.inputs
    remove_dead_code(program)
    changed = {
        key: contents
        for key, contents in machine.first_contents.items()
        # One that is only appended to has not changed where the heap lacks it.
        if key in machine.changed_lists and not (type(contents) is Records and contents.unread != 0)
    }
    keys = dict.fromkeys([*changed, *(key for site in machine.sites for key in site.heap)])
    stored: list[Any] = [key for key in keys if type(key) is Location]
    old = {key: _old_value(machine, key) for key in stored}
    required: Requirements = inputs.requirements(bool(stored))
    arguments = {value.number: position for position, value in enumerate(program.arguments)}
    rows = dict(machine.lessons.list_rows)
    legend = Legend(machine.sites, arguments, inputs.originals, rows, changed, old, required)
    cost = machine.cost._replace(traps=tuple(x.with_traceback(None) for x in machine.cost.traps))
    return Unit(program, legend, list(machine.reasons), sorted(machine.locks), cost)


def _read_all(machine: Interpreter) -> Any:
    """The root's parts. Those that are tuples are read item by item, however long they are."""
    inputs, found = machine.inputs, list[Any]()
    for at, part in enumerate(inputs.objects[0]):
        if type(part) is tuple:
            position = inputs.guard(0, operator.getitem, at, len)
            items = [inputs.read(position, operator.getitem, n) for n in range(len(part))]
            found.append(Tuple(tuple(items)))
        else:
            found.append(inputs.read(0, operator.getitem, at))
    return found


def _caller(function: Callable[[], Any]) -> Any:
    """Its frame stands for the one that makes the call."""
    return function()


def stage_call(context: Context, root: tuple[Any, ...]) -> Unit:
    """The root is the function, its arguments, its keywords and their values."""

    def run(machine: Interpreter) -> None:
        function, args, names, values = _read_all(machine)
        flow = flow_of(_caller.__code__)
        assert flow is not None
        machine.activation = Activation(flow, machine.outside(globals()), {})
        after = 1 + next(at for at, op in enumerate(flow.ops) if op.name == "CALL")
        machine.current = State(after, [], {}, {}, None)
        machine.begin()
        keywords = dict(zip(machine.static(names), values.items))
        result = machine.nameable(machine.call(function, args.items, keywords))
        machine.current.stack.append(result)
        machine.take_checkpoint()
        machine.emit("loop.leave", [machine.state()], reason=0)

    return _staged(context, "call", root, None, run)


def stage_loop(context: Context, loop: Loop, root: tuple[Any, ...], plain: Plain = None) -> Unit:
    """The root is the globals, the cells, the variables' names and values, and the `Remaining`."""

    def run(machine: Interpreter) -> None:
        namespace, cells, names, values, left = _read_all(machine)
        if type(namespace.sample) is not dict:
            raise Unstageable("unusual globals")
        flow, machine.site = loop.flow, loop.site
        machine.activation = Activation(
            flow, namespace, dict(zip(cell_names(flow.code), cells.items))
        )
        variables = dict(zip(machine.static(names).split(), values.items))
        machine.current = State(loop.header, [], variables, {}, None)
        if loop.is_for:
            machine.current.stack.append(iteration.from_description(machine, left))
        machine.begin()
        paths = machine.run_loop(loop)
        *others, last = paths.states
        for position in others:
            machine.current = paths.states[position]
            machine.take_checkpoint()  # If no trip has written, the last may lie before the end.
            goes_elsewhere = machine.negation(is_taken(machine, paths, position))
            machine.emit("loop.check", [machine.state(), goes_elsewhere], reason=0)
        machine.current = paths.states[last]
        machine.take_checkpoint()
        machine.emit("loop.leave", [machine.state()], reason=0)

    return _staged(context, loop.site, root, plain, run)
