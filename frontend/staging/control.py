"""Stages a function's blocks in order, and so turns its jumps into nested `scf` regions.

A block is staged within the arm of the branch that dominates it. A jump to any other block ends the
arm as a pending path. When the arms are joined, a selector says which path was taken, and each
block that is then due is staged under a test of that selector. `break`, `continue` and `return`
need nothing more.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ...dialects.support.linear import Integer
from ..flow.graph import Loop
from . import iteration
from .builder import AlwaysLeaves, Unstageable, final
from .forms import Fixed, form_of, joined, slots_of
from .inputs import MOST_ITEMS
from .joins import (
    Arm,
    Forms,
    Places,
    StackItem,
    Variable,
    fork,
    forms_of,
    go_on,
    held,
    is_taken,
    leave_unless,
    places_of,
    selector_of,
    state_from,
    values_for,
)
from .machine import USUAL_TRIPS, Machine
from .objects import Iterator
from .program import Region, Value, walk
from .states import Paths, State
from .values import Number, Range, Union, int_number

MOST_UNROLLED = 16
"""Trips of a constant number, of a comprehension or of a loop that cannot be staged otherwise."""
MOST_COPIES = 512
"""Of the body of a nest that is unrolled. Each takes about a millisecond to stage."""
MOST_ROUNDS = 12
"""Of staging a loop's body until its carried values have forms that fit every trip."""

A_FLAG = "a flag that a thread or a signal's handler may set"

_EMPTY = "a loop without trips"


class _Unfit(Exception):
    """The body has been staged on assumptions that its next trip does not meet."""


class Control(Machine):
    innermost: Loop | None = None
    """The loop of the present function that is being staged."""
    _copies = 1
    """About how often the present instruction is staged, by the loops that are unrolled."""

    @abstractmethod
    def run_block(self) -> Paths:
        """From the present position to the end of its block."""

    # Blocks

    def jump(self, position: int) -> Paths:
        self.settle_stack()
        self.current.position = position
        return Paths({position: self.current})

    def branch_to(self, condition: Value, taken: State, other: State) -> Paths:
        flow = self.activation.flow
        arms = [self._arm(state) for state in (taken, other)]
        if self.known_truth(condition) is None:
            for holds, arm in zip((True, False), arms):
                if flow.always_raises(arm.state.position):
                    goes_on = self.negation(condition) if holds else condition
                    leave_unless(self, goes_on, arm, AlwaysLeaves("an exception"))
                    self.current = arms[holds].state
                    return arms[holds].run()
        return fork(self, condition, arms)

    def _arm(self, state: State) -> Arm:
        flow, position = self.activation.flow, state.position
        if position in flow.joins or not self._is_within_loop(position):
            return Arm(state, lambda: Paths({position: self.current}))
        # The test before a `while` loop is no rare branch.
        return Arm(state, self.run_dominated, is_needed=position in flow.loops)

    def _is_within_loop(self, position: int) -> bool:
        return self.innermost is None or (
            position in self.innermost.blocks and position != self.innermost.header
        )

    def run_dominated(self, first: Callable[[], Paths] | None = None) -> Paths:
        """Stage the present block, and those that it dominates within the present loop."""
        flow, root = self.activation.flow, self.current.position
        paths = (first or self._enter_block)()
        while True:
            due = [
                position
                for position in paths.states
                if position not in (root, flow.end)
                and self._is_within_loop(position)
                and flow.dominates(root, position)
            ]
            if not due:
                return paths
            position = min(due, key=flow.order.__getitem__)
            is_alone = len(paths.states) == 1
            paths = self._follow(
                paths, position, self._enter_block if is_alone else self.run_dominated
            )

    def _follow(self, paths: Paths, position: int, run: Callable[[], Paths]) -> Paths:
        others = {at: state for at, state in paths.states.items() if at != position}
        state = paths.states[position]
        rest = Arm(next(iter(others.values()), state), lambda: Paths(others, paths.selector))
        arm = Arm(state, run, is_needed=position in self.activation.flow.loops)
        return fork(self, is_taken(self, paths, position), [arm, rest])

    def _enter_block(self) -> Paths:
        flow, position = self.activation.flow, self.current.position
        if position == flow.end:
            return Paths({position: self.current})
        return self.run_loop(flow.loops[position]) if position in flow.loops else self.run_block()

    # Loops

    def run_loop(self, loop: Loop) -> Paths:
        """Gives the paths out of it."""
        outer, entry, cost = self.innermost, self.current, self.cost
        self.innermost, self.site = loop, loop.site
        try:
            trips = iteration.static_trips(self, entry.stack[-1]) if loop.is_for else None
            is_short = trips is not None and trips <= MOST_UNROLLED
            if trips == 0 or (loop.is_for and iteration.must_be_unrolled(self, entry.stack[-1])):
                return self._unrolled(loop)
            if is_short and self._fills_a_list(loop):
                return self._unrolled(loop)
            if loop.is_for:
                self._forget_target(loop)
            try:
                return self._rolled(loop, entry.copy())
            except Unstageable:
                if not is_short:
                    raise
            self.current, self.cost = entry, cost
            return self._unrolled(loop)
        finally:
            self.innermost = outer

    def _forget_target(self, loop: Loop) -> None:
        """Guess that a range is not empty, if its variable is read after the loop.

        Its earlier value is then dead, and does not tie the trips of the loops around together.
        """
        store, state = loop.flow.ops[loop.header + 1], self.current
        steps: Any = state.stack[-1]
        is_read = store.name == "STORE_FAST" and store.argument in loop.flow.live[loop.header]
        if not is_read or type(steps.sequence) is not Range or not self.loop_depth:
            return
        trips = iteration.stop_of(self, steps) - steps.position
        if self.is_given(trips) and self.estimate(trips) > 0 and self.may_guess(_EMPTY):
            self.require(1, trips, _EMPTY, is_guess=True)
            state.variables[store.argument] = int_number(self, 0)

    def _fills_a_list(self, loop: Loop) -> bool:
        return any(loop.flow.ops[at].name == "LIST_APPEND" for at in loop.positions)

    def _trip(self) -> Paths:
        return self.run_dominated(self.run_block)

    def _unrolled(self, loop: Loop) -> Paths:
        copies = self._copies
        self._copies *= max(iteration.static_trips(self, self.current.stack[-1]) or 1, 1)
        try:
            if self._copies > MOST_COPIES:
                raise Unstageable("nested loops over long lists of objects, or long tuples")
            return self._trip_by_trip(loop)
        finally:
            self._copies = copies

    def _trip_by_trip(self, loop: Loop) -> Paths:
        paths = Paths({loop.header: self.current})
        for _ in range(MOST_ITEMS + 1):
            self.current = paths.states[loop.header]
            if iteration.static_trips(self, self.current.stack[-1]) is None:
                break
            paths = self._follow(paths, loop.header, self._trip)
            if loop.header not in paths.states:
                return paths
        raise Unstageable("a loop over a list that it changes")

    def _rolled(self, loop: Loop, entry: State) -> Paths:
        """The forms of the carried values start narrow, and widen until a trip leaves them so."""
        token, depth, cost, weight = object(), self.depth, self.cost, self.weight
        places = places_of(self, entry, token)
        iterator: Any = places.pop(StackItem(len(entry.stack) - 1)) if loop.is_for else None
        forms: Forms = {place: Fixed(value) for place, value in places.items()}
        for name in loop.assigned:
            if type(value := places.get(Variable(name))) in (Number, Union):
                forms[Variable(name)] = form_of(self, value, -1)
        rolled = _RolledLoop(self, loop, token, forms, iterator)
        self.loop_depth += 1
        try:
            for _ in range(MOST_ROUNDS):
                self.current, self.cost, self.weight, self.site = entry, cost, weight, loop.site
                try:
                    return rolled.staged(entry, places, depth)
                except _Unfit:
                    continue
            raise Unstageable("a variable whose type changes on every trip")
        finally:
            self.loop_depth, self.weight = self.loop_depth - 1, weight


class _RolledLoop:
    """An `scf.for` if only its iterator's end leaves it, and otherwise an `scf.while`."""

    def __init__(
        self, machine: Control, loop: Loop, token: object, forms: Forms, iterator: Iterator | None
    ) -> None:
        self._machine, self._loop, self._token, self._forms = machine, loop, token, forms
        self._iterator = iterator
        self._is_counted = iterator is not None and not loop.can_break

    def staged(self, entry: State, places: Places, depth: int) -> Paths:
        machine, loop, iterator = self._machine, self._loop, self._iterator
        always = machine.constant(True, "i1")
        steps: Any = iterator and entry.stack[-1]  # Its list has another name within the loop.
        first, stop = (steps.position, iteration.stop_of(machine, steps)) if steps else (0, 0)
        bounds = [machine.value_of(first)] * loop.is_for
        inits = values_for(machine, self._forms, entry, places, always)
        slots = [slot for form in self._forms.values() for slot in slots_of(form)]
        signs = [slot.low <= slot.high and slot.low >= 0 for slot in slots]
        types = [value.type for value in (*bounds, *inits)]
        traps, exits = len(machine.cost.traps), dict[int, tuple[Forms, list[Value]]]()
        with machine.region(*types) as region:
            carried = region.arguments[loop.is_for :]
            for value, is_natural in zip(carried, signs):
                machine.facts.assume(machine.integer(value) if is_natural else 0)
            self._begin_trip(region, entry, carried, first, stop)
            machine.awaited.pop(loop, None)
            paths = machine._trip()
            machine.site, back = loop.site, paths.states.get(loop.header)
            if back is None and len(machine.cost.traps) > traps:
                raise machine.cost.traps[-1]
            if self._is_counted and list(paths.states) != [loop.header]:
                self._is_counted = False
                raise _Unfit
            goes_on = is_taken(machine, paths, loop.header)
            region.results = self._carried(back, places, depth, goes_on) if back else carried
            if any(is_natural and slot.low < 0 for slot, is_natural in zip(slots, signs)):
                raise _Unfit
            if back is not None:
                self._refuse_to_wait(region)
            if not self._is_counted:
                following = [machine.value_of(self._following(region))] if loop.is_for else []
                exits = self._exits(paths, depth)
                leaving = [value for _, values in exits.values() for value in values]
                selector = selector_of(machine, paths)
                region.results = [goes_on, *following, *region.results, selector, *leaving]
        machine.cost = machine.cost._replace(loops=machine.cost.loops + 1)
        marks = {"careful": machine.is_careful or loop.site in machine.lessons.careful_loops}
        if self._is_counted:
            operands = [*bounds, *map(machine.value_of, (stop, 1)), *inits]
            results = machine.emit("scf.for", operands, types[1:], [region], **marks)
            for value, is_natural in zip(results, signs):
                machine.facts.assume(machine.integer(value) if is_natural else 0)
            after = loop.flow.after_loop(loop.header)
            return self._paths({after: self._forms}, results, None, entry)
        if not exits:
            raise final(Unstageable("a loop that only an exception can end"))
        all_types = [value.type for value in region.results[1:]]
        results = machine.emit("scf.while", [*bounds, *inits], all_types, [region], **marks)
        selector, *values = results[len(types) :]
        return self._paths({at: forms for at, (forms, _) in exits.items()}, values, selector, entry)

    def _refuse_to_wait(self, body: Region) -> None:
        """A shared value that the loop itself changes would lie in a slot, or be stored to."""
        for memory, site in self._machine.awaited[self._loop].items():
            views = (x.operands[0].maker for x in walk(body) if x.name == "loop.store")
            if not any(view is not None and view.operands[0] is memory for view in views):
                self._machine.site = site
                raise final(Unstageable(A_FLAG))

    def _following(self, region: Region) -> Integer:
        return self._machine.integer(region.arguments[0]) + 1

    def _begin_trip(
        self, region: Region, entry: State, carried: list[Value], first: Integer, stop: Integer
    ) -> None:
        machine, loop = self._machine, self._loop
        state = state_from(machine, loop.header, self._forms, iter(carried))
        trips: float = USUAL_TRIPS
        if self._iterator is None:
            machine.cost = machine.cost._replace(has_open_loops=True, has_branches=True)
        else:
            position = machine.integer(region.arguments[0])
            machine.facts.assume(position - first)
            machine.facts.assume(stop - 1 - position if self._is_counted else 0)
            state.stack.append(replace(self._iterator, position=position))
            trips = machine.count_loop(region.arguments[0], first, stop)
        machine.weight = machine.weight * trips
        state.checkpoint = None if machine.activation.is_resumable else entry.checkpoint
        go_on(machine, state)
        if (checkpoint := state.checkpoint) is not None:
            machine.begin_body(machine.operands_of(checkpoint), checkpoint.site)

    def _carried(self, back: State, entry: Places, depth: int, goes_on: Value) -> list[Value]:
        """The values for the next trip."""
        machine, forms = self._machine, self._forms
        places = places_of(machine, back, self._token)
        if self._iterator is not None:
            del places[StackItem(len(back.stack) - 1)]
        wider = dict(forms)
        for place in dict.fromkeys([*forms, *places]):
            if (value := held(machine, places, place)) is None:
                continue
            old = forms.get(place)
            if old is None and (first := held(machine, entry, place)) is not None:
                old = Fixed(first)
            if type(old) is not Fixed or old.value is not value:
                new = form_of(machine, value, depth)
                wider[place] = new if old is None else joined(old, new)
        if any(form is not forms.get(place) for place, form in wider.items()):
            self._forms = wider
            raise _Unfit
        return values_for(machine, forms, back, places, goes_on)

    def _exits(self, paths: Paths, depth: int) -> dict[int, tuple[Forms, list[Value]]]:
        machine, exits = self._machine, dict[int, tuple[Forms, list[Value]]]()
        for at, state in paths.states.items():
            if at != self._loop.header:
                places = places_of(machine, state, self._token)
                forms = forms_of(machine, [places], {}, depth)
                exits[at] = (
                    forms,
                    values_for(machine, forms, state, places, is_taken(machine, paths, at)),
                )
        return exits

    def _paths(
        self, forms: dict[int, Forms], results: list[Value], selector: Value | None, entry: State
    ) -> Paths:
        machine, values, states = self._machine, iter(results), dict[int, State]()
        for at in forms:
            state = states[at] = state_from(machine, at, forms[at], values)
            state.checkpoint = None if machine.activation.is_resumable else entry.checkpoint
            go_on(machine, state)
        return Paths(states, selector)
