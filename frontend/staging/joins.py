"""Stages both arms of a branch, and joins the states in which they end."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from .builder import AlwaysLeaves, Scope, Unstageable
from .forms import Fixed, Form, form_of, joined, leaves_of, parts, rebuilt, slots_of
from .machine import Machine
from .objects import UNBOUND, Location
from .program import Value
from .slots import assume_ranges, extracted, filled, is_equal
from .states import Paths, State
from .values import Constant, Number, Outside, Reference, Slice, Staged, Tuple, Union

WITHIN = -1
"""The position of a path that goes on within the present instruction."""


class Variable(NamedTuple):
    name: str


class StackItem(NamedTuple):
    depth: int


Places = dict[Hashable, Staged]
"""All that a state holds: by a `Variable`, by a `StackItem`, or by a key of the heap."""
Forms = dict[Hashable, Form]


class Arm(NamedTuple):
    state: State
    run: Callable[[], Paths]
    is_needed: bool = False
    """Otherwise it is left to Python if it cannot be staged."""


# States as places


def places_of(machine: Machine, state: State, token: Hashable) -> Places:
    """What is dead is left out. The objects that this frame has made get keys from the token."""
    is_between = state.position != WITHIN
    live = machine.activation.flow.live[state.position] if is_between else state.variables
    places: Places = {StackItem(depth): value for depth, value in enumerate(state.stack)}
    places |= {Variable(x): state.variables[x] for x in sorted(live) if x in state.variables}
    pinned = machine.activation.pinned
    made = {key for key in state.heap if type(key) is not Location and key not in pinned}
    if not is_between or not made:
        return places | state.heap
    places |= {key: value for key, value in state.heap.items() if key not in made}
    return _renamed(places, state, made, token)


def _renamed(places: Places, state: State, made: set[Any], token: Hashable) -> Places:
    """An object is named after the first place that has it, so that like objects are joined."""
    names: dict[Hashable, Hashable] = {}

    def renamed(value: Any) -> Any:
        if type(value) is Reference:
            return Reference(value.kind, names[value.key]) if value.key in made else value
        if not any(type(leaf) is Reference for leaf in leaves_of(value)):
            return value
        key, children = parts(value)
        return rebuilt(key, list(map(renamed, children)))

    waiting = list(places.items())
    for place, value in waiting:
        for count, leaf in enumerate(x for x in leaves_of(value) if type(x) is Reference):
            if leaf.key in made and leaf.key not in names:
                names[leaf.key] = (token, place, count, leaf.kind)
                waiting.append((names[leaf.key], state.heap[leaf.key]))
    return {place: renamed(value) for place, value in waiting}


def held(machine: Machine, places: Places, place: Hashable) -> Staged | None:
    return places.get(place, UNBOUND) if type(place) is Variable else machine.content(place, places)


def forms_of(machine: Machine, incoming: Sequence[Places], base: Places, depth: int) -> Forms:
    """`base` has values that are known to be from outside the region."""
    forms: Forms = {}
    for place in dict.fromkeys(place for places in incoming for place in places):
        for places in incoming:
            if (value := held(machine, places, place)) is not None:
                form = Fixed(value) if base.get(place) is value else form_of(machine, value, depth)
                forms[place] = joined(forms[place], form) if place in forms else form
    return forms


def values_for(
    machine: Machine, forms: Forms, state: State | None, places: Places, is_meant: Value
) -> list[Value]:
    """Without a state, they are fillers."""
    machine.current = state or machine.current
    found = ((form, state and held(machine, places, place)) for place, form in forms.items())
    return [value for pair in found for value in extracted(machine, *pair, is_meant)]


def state_from(machine: Machine, position: int, forms: Forms, values: Iterator[Value]) -> State:
    state = State(position, [], {}, {}, None)
    for place, form in forms.items():
        value = filled(machine, form, values)
        if type(place) is StackItem:
            state.stack.append(value)
        elif type(place) is Variable:
            state.variables[place.name] = value
        else:
            state.heap[place] = value
    return state


def is_taken(machine: Machine, paths: Paths, position: int) -> Value:
    if paths.selector is None or position not in paths.states or len(paths.states) == 1:
        return machine.constant(position in paths.states, "i1")
    return is_equal(machine, paths.selector, position)


def selector_of(machine: Machine, paths: Paths) -> Value:
    if paths.selector is None or len(paths.states) == 1:
        return machine.constant(next(iter(paths.states)), "i32")
    return paths.selector


def go_on(machine: Machine, state: State) -> None:
    machine.current = state
    if state.checkpoint is None and state.position != WITHIN:
        machine.take_checkpoint()


# Branches


def fork(
    machine: Machine, condition: Value, arms: Sequence[Arm], is_transparent: bool = False
) -> Paths:
    """The first arm is taken if the condition holds."""
    if (truth := machine.known_truth(condition)) is not None:
        machine.current = arms[not truth].state
        return arms[not truth].run()
    site, cost, staged = machine.site, machine.cost, list[tuple[Scope, Paths]]()
    for holds, arm in zip((True, False), arms):
        scope, machine.current = Scope(is_transparent), arm.state.copy()
        try:
            with machine.inside(scope):
                machine.assume(condition, holds)
                staged.append((scope, arm.run()))
        except Unstageable as failure:
            failure.site = failure.site or machine.site
            machine.site, machine.cost = site, cost
            leave_unless(machine, machine.negation(condition) if holds else condition, arm, failure)
            machine.current = arms[holds].state
            return arms[holds].run()
    machine.site = site
    return _joined_paths(machine, condition, arms[0].state, staged)


def leave_unless(machine: Machine, condition: Value, arm: Arm, failure: Unstageable) -> None:
    """A check takes the place of an arm that cannot be staged."""
    if not isinstance(failure, AlwaysLeaves):
        if failure.is_final or arm.is_needed or not (machine.loop_depth or machine.cost.loops):
            raise failure
        if machine.loop_depth:
            machine.cost = machine.cost._replace(traps=(*machine.cost.traps, failure))
    site, machine.site, machine.current = machine.site, failure.site or machine.site, arm.state
    machine.check(condition, str(failure))
    machine.site = site


def _joined_paths(
    machine: Machine, condition: Value, before: State, arms: list[tuple[Scope, Paths]]
) -> Paths:
    depth, token = machine.depth, object()
    base: Places = {Variable(name): value for name, value in before.variables.items()}
    base |= {StackItem(n): value for n, value in enumerate(before.stack)} | before.heap
    positions = sorted({position for _, paths in arms for position in paths.states})
    places = [
        {at: places_of(machine, state, token) for at, state in paths.states.items()}
        for _, paths in arms
    ]
    forms = {
        at: forms_of(machine, [each[at] for each in places if at in each], base, depth)
        for at in positions
    }
    for (scope, paths), each in zip(arms, places):
        with machine.inside(scope) as region:
            region.results = [selector_of(machine, paths)]
            for at in positions:
                state, is_meant = paths.states.get(at), is_taken(machine, paths, at)
                region.results += values_for(machine, forms[at], state, each.get(at, {}), is_meant)
    selector, *results = _emit_if(machine, condition, [scope for scope, _ in arms])
    slots = [slot for at in positions for form in forms[at].values() for slot in slots_of(form)]
    if len(positions) == 1:
        assume_ranges(machine, slots, results)
    values, states = iter(results), dict[int, State]()
    for at in positions:
        state = states[at] = state_from(machine, at, forms[at], values)
        first, *others = (paths.states[at].checkpoint for _, paths in arms if at in paths.states)
        if first is not None and first.depth <= depth and all(x is first for x in others):
            state.checkpoint = first
        go_on(machine, state)
    return Paths(states, selector)


def _emit_if(machine: Machine, condition: Value, scopes: list[Scope]) -> list[Value]:
    """A pair of values that are defined before the branch needs only a `select`."""
    regions, depth = [scope.region for scope in scopes], machine.depth
    pairs = list(zip(*(region.results for region in regions), strict=True))
    inner = [
        pair
        for pair in dict.fromkeys(pairs)
        if max(x.depth for x in pair) > depth or (pair[0] is not pair[1] and " " in pair[0].type)
    ]
    has_effects = any(not x.is_removable for region in regions for x in region.instructions)
    results: dict[tuple[Value, ...], Value] = {}
    if inner or has_effects:
        for n, region in enumerate(regions):
            region.results = [pair[n] for pair in inner]
        types = [first.type for first, _ in inner]
        results.update(
            zip(inner, machine.emit("scf.if", [condition], types, regions, not has_effects))
        )
    return [results.get(pair) or machine.select(condition, *pair) for pair in pairs]


# Branches within one instruction


def choose(
    machine: Machine, condition: Value, taken: Callable[[], Staged], other: Callable[[], Staged]
) -> Staged:
    if (truth := machine.known_truth(condition)) is not None:
        return taken() if truth else other()
    machine.settle_stack()
    state = machine.current
    position = state.position

    def arm(compute: Callable[[], Staged]) -> Arm:
        def run() -> Paths:
            result = machine.settled(compute())
            machine.current.stack.append(result)
            machine.current.position = WITHIN
            return Paths({WITHIN: machine.current})

        return Arm(state, run)

    machine.current = fork(machine, condition, [arm(taken), arm(other)], True).states[WITHIN]
    machine.current.position = position
    return machine.current.stack.pop()


def choose_by_number(
    machine: Machine, number: Value, options: Sequence[Callable[[], Staged]], first: int = 0
) -> Staged:
    if first == len(options) - 1:
        return options[first]()
    is_first = is_equal(machine, number, first)
    return choose(
        machine,
        is_first,
        options[first],
        lambda: choose_by_number(machine, number, options, first + 1),
    )


def _first_union(value: Any) -> Union | None:
    if type(value) is Union:
        return value
    if type(value) not in (tuple, Tuple, Slice):
        return None
    return next(filter(None, map(_first_union, parts(value)[1])), None)


def _with_option(value: Any, tag: Value, number: int) -> Any:
    """Unions with one tag were joined at the same branches, and so have their options in step."""
    if type(value) is Union and value.tag is tag and number < len(value.options):
        return value.options[number]
    if type(value) not in (tuple, Tuple, Slice):
        return value
    key, children = parts(value)
    return rebuilt(key, [_with_option(child, tag, number) for child in children])


def for_each_option(
    machine: Machine, model: Callable[..., Staged], *operands: Staged, is_deep: bool = True
) -> Staged:
    """Call the model with no union among the operands, nor if `is_deep` within their tuples."""
    unions = (x for x in operands if type(x) is Union)
    if (union := _first_union(operands) if is_deep else next(unions, None)) is None:
        return model(*operands)

    def with_option(number: int) -> Callable[[], Staged]:
        narrowed = _with_option(operands, union.tag, number)
        return lambda: for_each_option(machine, model, *narrowed, is_deep=is_deep)

    return choose_by_number(machine, union.tag, list(map(with_option, range(len(union.options)))))


def condition_for_each(machine: Machine, model: Callable[..., Value], *operands: Staged) -> Value:
    def as_bool(*options: Staged) -> Staged:
        return Number(bool, (model(*options),))

    result = for_each_option(machine, as_bool, *operands, is_deep=False)
    assert type(result) is Number
    return result.value


def without_option(
    machine: Machine, value: Staged, option: Constant | Outside, what: str
) -> Staged:
    """Check that it is not this option."""
    if value == option:
        raise AlwaysLeaves(what)
    if type(value) is not Union or option not in value.options:
        return value
    number = value.options.index(option)
    machine.check(machine.negation(is_equal(machine, value.tag, number)), what)
    if len(value.options) == 2:
        return value.options[1 - number]
    return for_each_option(machine, lambda x: without_option(machine, x, option, what), value)
