"""Tries every way through a trip, from every signature that one can start with."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...dialects.support.dtypes import INT64, OVERWRITE
from ..capture.kinds import MISSING
from ..execution.steps import Unsupported
from ..numpy.integers import Facts
from ..numpy.python_numbers import as_number, carried_number, is_number, to_carry
from ..numpy.values import lift
from ..recording.traced import Traced
from .appending import Appends, is_only_known_as, length_of
from .body import Body, Exit
from .graph import Graph, Node
from .keys import Ref
from .knowledge import Abandoned, Cell, Knowledge, Outdated, Place
from .state import Assembly, Description, Signature, Slot, unfix
from .trip import MOST_STEPS, TripRecording, home_of, recording_at
from .watcher import Appender, TripWatcher, contents_of, fill

MOST_RUNS, MOST_STEPS_TRIED = 192, 60_000
"""Each `if` on data doubles the runs of a trip. Either limit takes some tenths of a second."""
TOO_MANY_WAYS = "there are too many ways through a trip"
MOST_SIGNATURES = 6
"""Enough for a first trip, and then three buffers that rotate or a float that is of two kinds."""

COUNTER = Slot((".counter",), (), INT64)


class Outcome(NamedTuple):
    exit: Exit
    signature: Signature


class Leaf(NamedTuple):
    """The end of a path. With neither a `successor` nor an `outcome`, Python must run the loop."""

    values: dict[Slot, Node]
    successor: int | None = None
    """The number of the signature with which the next trip starts."""
    outcome: Outcome | None = None
    lent: frozenset[Ref] = frozenset()
    """The older roots whose values lie in the slots of variables, and not in their homes."""


class Fork(NamedTuple):
    condition: Node
    if_true: Tree
    if_false: Tree
    is_required: bool = False


Tree = Leaf | Fork
FAILURE = Leaf({})
Conditions = tuple[tuple[Node, bool], ...]


def leaves_in(tree: Tree) -> Iterator[Leaf]:
    if isinstance(tree, Leaf):
        yield tree
    else:
        yield from leaves_in(tree.if_true)
        yield from leaves_in(tree.if_false)


def with_leaves(
    tree: Tree, change: Callable[[Leaf], Tree], condition: Callable[[Node], Node] = lambda x: x
) -> Tree:
    if isinstance(tree, Leaf):
        return change(tree)
    arms = (with_leaves(arm, change, condition) for arm in (tree.if_true, tree.if_false))
    return Fork(condition(tree.condition), next(arms), next(arms), tree.is_required)


def to_operand(value: Any) -> Traced:
    return to_carry(value) if is_number(value) else lift(value)


class _Run(NamedTuple):
    trip: TripRecording
    nodes: dict[Slot, int] | None
    """None if the trip has raised."""
    exit: Exit | None
    signature: Signature
    state: Description


class Paths:
    def __init__(self, watcher: TripWatcher, body: Body, known: Knowledge) -> None:
        self._watcher, self._recorder = watcher, watcher.recorder
        self.body, self.known, self._runs, self._steps = body, known, 0, 0
        self.error: str | None = None
        """The last that a path has raised."""
        for name in body.loop.assigned & known.entry.keys():
            if is_number(known.entry[name]):  # It saves a run to learn that it changes.
                unfix(watcher, known, (name,))

    def explore(self) -> None:
        static = set(self._recorder.journal.static)
        while True:
            try:
                return self._explore()
            except Outdated:
                self._recorder.journal.static &= static

    def _explore(self) -> None:
        known, self.graph = self.known, Graph(self.body.loop.site)
        self.trees: list[Tree] = []
        self.endings: list[Leaf] = []
        """For each signature, what a `for` loop leaves if it has no more items."""
        self.reached: dict[Node, dict[int, set[Conditions]]] = {}
        """For each inner loop, by signature, the conditions under which it runs."""
        self.appends = Appends(known, self.body.count)
        entry = Description(self._watcher, known, "entry", lambda _: True)
        self.signatures, self.entry = [entry.signature(self._in_order(known.entry))], entry
        for number, _ in enumerate(self.signatures):
            self.trees.append(self._tree(number, ()))
            if self.body.count is not None:
                self.endings.append(self._path(number, (), is_spent=True)[1])
        self.appends.check(self._recorder.mesh is not None)

    def _in_order(self, places: Mapping[Place, Any]) -> dict[Place, Any]:
        names = sorted(x for x in places if isinstance(x, str) and x not in self.known.appended)
        return {x: places[x] for x in (*names, *self.known.cells) if x in places}

    def _tree(self, number: int, choices: tuple[bool, ...]) -> Tree:
        forks, tree = self._path(number, choices)
        for at in reversed(range(len(choices), len(forks))):
            condition, is_required = forks[at]
            other = (*choices, *[True] * (at - len(choices)), False)
            if_false = FAILURE if is_required else self._tree(number, other)
            tree = Fork(condition, tree, if_false, is_required)
        return tree

    def _path(
        self, number: int, choices: Sequence[bool], is_spent: bool = False
    ) -> tuple[list[tuple[Node, bool]], Leaf]:
        run = self._run(number, choices, is_spent)
        if run.state.suspects:
            # An object that two runs both meet was made by neither.
            again = set(map(id, self._run(number, choices, is_spent).state.suspects))
            if older := [value for value in run.state.suspects if id(value) in again]:
                for value in older:
                    self.known.note_older(value)
                raise Outdated
            if run.state.strangers:
                raise Abandoned(f"it carries a new {type(run.state.strangers[0]).__name__}")
        nodes, branches = self.graph.take_in(run.trip.segment), run.trip.branches
        for at, node in enumerate(nodes):
            if node.name == "rolled":
                before = [(nodes[x.condition], x.is_taken) for x in branches if x.position <= at]
                self.reached.setdefault(node, {}).setdefault(number, set()).add(tuple(before))
        forks = [(nodes[branch.condition], branch.is_required) for branch in branches]
        if run.nodes is None:
            return forks, FAILURE
        values = {slot: nodes[node] for slot, node in run.nodes.items()}
        for slot in [slot for slot in values if slot.path[0] == ".appended"]:
            history = self.appends.history_of(slot)
            values[history] = self._with_row(history, values.pop(slot))
        if run.exit is not None:
            return forks, Leaf(values, outcome=Outcome(run.exit, run.signature))
        return forks, Leaf(values, self._number_of(run.signature), lent=frozenset(run.state.lent))

    def _with_row(self, history: Slot, row: Node) -> Node:
        operands = [self.parameter(history), self.parameter(COUNTER), row]
        properties = (("reduction", OVERWRITE), ("axis", 0))
        return self.graph.add("scatter", operands, history.dtype, history.shape, properties)

    def parameter(self, slot: Slot) -> Node:
        return self.graph.parameter(slot, slot.shape, slot.dtype)

    def _number_of(self, signature: Signature) -> int:
        if signature not in self.signatures:
            if len(self.signatures) == MOST_SIGNATURES:
                last = dict(self.signatures[-1])
                place = next((x for x, form in signature if last.get(x) != form), "a variable")
                name = repr(place.key if isinstance(place, Cell) else place)
                raise Abandoned(f"{name} keeps changing its shape, type or identity")
            self.signatures.append(signature)
        return self.signatures.index(signature)

    # One run

    def _run(self, number: int, choices: Sequence[bool], is_spent: bool) -> _Run:
        self._runs += 1
        if self._runs > MOST_RUNS or self._steps > MOST_STEPS_TRIED:
            raise Abandoned(TOO_MANY_WAYS)
        trip = TripRecording(self._watcher, self.known, choices)
        try:
            return trip.run(lambda: self._recorded(trip, self.signatures[number], is_spent))
        except Unsupported:
            raise Abandoned("it carries a value that cannot be compiled") from None

    def _start(self, trip: TripRecording, signature: Signature) -> tuple[dict[str, Any], Assembly]:
        def root_in(slot: Slot) -> Traced:
            return self._recorder.pending(trip.parameter(slot))

        assembly = Assembly(root_in, lambda slot: carried_number(root_in(slot)))
        places, trip.lent = assembly.places(signature), assembly.lent
        for cell in self.known.cells:
            self._watcher.keep_contents(holder := cell.holder.value)
            self._watcher.before_assigning(self.known.owners[cell.holder], cell.key)
            contents = contents_of(holder) | {cell.key: places.pop(cell, MISSING)}
            fill(holder, {key: value for key, value in contents.items() if value is not MISSING})
        variables = {place: value for place, value in places.items() if isinstance(place, str)}
        appenders = {name: Appender(self._recorder) for name in self.known.appended}
        return variables | appenders, assembly

    def _counter(self, trip: TripRecording) -> Any:
        """That of a `while` serves only for its appends."""
        counter = self._recorder.pending(trip.parameter(COUNTER))
        return as_number(counter, Facts.between(0, self.appends.rows - 1))

    def _recorded(self, trip: TripRecording, signature: Signature, is_spent: bool) -> _Run:
        known, recorder = self.known, self._recorder
        variables, start = self._start(trip, signature)
        nodes_at_start = [(root, root._node) for root in start.roots.values()]
        counter: Any = None if is_spent else self._counter(trip)
        if known.appended and self.body.count is None:
            trip.require(counter < self.appends.rows - 1)
        try:
            taken, after = self.body.run(self._watcher, variables, counter)
        except Exception as error:
            taken, after, self.error = None, None, repr(error)
        self._steps += len(trip.segment.steps)
        if trip.abandoned is not None:
            raise Abandoned(*trip.abandoned)
        if len(trip.segment.steps) > MOST_STEPS or recorder.has_other_meshes:
            raise Abandoned("a trip is too long, or lies on several meshes")
        state = Description(self._watcher, known, "exit" if taken else "trip", trip.is_older)
        if after is None:
            return _Run(trip, None, None, (), state)
        self._note_changes(state)
        known.writes_carried |= any(root._node != node for root, node in nodes_at_start)
        if any(after.get(name, variables[name]) is not variables[name] for name in known.appended):
            raise Abandoned("it replaces a list that it appends to")
        cells = ((cell, contents_of(cell.holder.value)) for cell in known.cells)
        stored = {cell: contents[cell.key] for cell, contents in cells if cell.key in contents}
        signature = state.signature(self._in_order({**after, **stored}))
        values = dict(state.values)
        items = {name: variables[name]._appended for name in known.appended}
        if items and not is_spent:
            values |= self.appends.values_of(items, trip, start.roots.values(), state, bool(taken))
        for name, appended in items.items() if taken else ():
            values[length_of(name)] = self.body.count if is_spent else counter + len(appended)
        values |= self._homes(trip, state)
        if state.has_learnt:
            raise Outdated
        with recording_at(recorder, self.body.loop.site):
            nodes = {slot: recorder.node(to_operand(x)) for slot, x in values.items()}
        return _Run(trip, nodes, taken, signature, state)

    def _homes(self, trip: TripRecording, state: Description) -> dict[Slot, Traced]:
        """The older roots that may not hold what their homes do."""
        known, homes = self.known, {home_of(lent.value): lent.value for lent in trip.lent}
        for root, is_written in trip.entered():
            is_older = trip.is_older(root) if is_written else False
            if is_older is None:
                state.suspects.append(root)
            elif is_older:
                homes[home_of(root)] = root
                is_new = Ref(root) not in known.written
                state.has_learnt |= is_new and Ref(root) in known.read_in_python
                known.written.add(Ref(root))
        known.roots.update(homes.items())
        return homes

    def _note_changes(self, state: Description) -> None:
        """What a trip assigns in an older container becomes a variable of the loop."""
        watcher, known = self._watcher, self.known
        for holder, before in watcher.changed.values():
            after, owner = contents_of(holder), watcher.owners.get(id(holder))
            keys = [
                k for k in before | after if before.get(k, MISSING) is not after.get(k, MISSING)
            ]
            if not (cells := [Cell(Ref(holder), key) for key in keys]):
                continue
            if not known.is_older(holder):
                state.suspects.append(holder)
            elif type(holder) is list and len(after) != len(before):
                self._note_appended(holder)
            elif [key for key in after if key in before] != list(before):
                raise Abandoned("it deletes an item, an attribute or a nonlocal variable")
            elif new := [cell for cell in cells if cell not in known.cells]:
                known.cells += new
                known.owners[Ref(holder)] = owner
                for cell in (cell for cell in new if cell.key in before):
                    value = watcher.number_behind(owner, cell.key, before[cell.key])
                    known.entry[cell] = known.fixed[cell,] = value
                    unfix(watcher, known, (cell,))
                state.has_learnt = True
        if state.has_learnt:
            raise Outdated

    def _note_appended(self, holder: list[Any]) -> None:
        variables = {x: value for x, value in self.known.entry.items() if isinstance(x, str)}
        name = next((name for name, value in variables.items() if value is holder), None)
        if name is None or not is_only_known_as(self._watcher, name, variables, self.body.cells):
            raise Abandoned("it changes the length of a list that others know")
        self.known.appended.append(name)
        raise Outdated
