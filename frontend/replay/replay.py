"""Does again what a recorded call did, without running its Python."""

import operator
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from ...dialects.trace.meanings import check_indices
from ...runtime.cpython.reads import array_layout, maker, nothing, rereader
from ..capture.guards import Guards
from ..capture.kinds import MISSING, Callee
from ..capture.surroundings import surroundings
from ..capture.watcher import Watcher
from ..execution.stats import Stats
from ..numpy.values import PLAIN_ARRAYS
from ..recording.footprints import Footprints, overlap
from .inputs import Inputs
from .recipe import Recipe
from .shortcut import make_shortcut, simple_call

MOST_COMPARED = 16
"""So many arrays are compared pair by pair."""


def _confusable(guards: Guards) -> list[list[int]]:
    """Groups of objects that were distinct, and that their guards would let be one in a replay."""
    by_kind: dict[type, list[int]] = {}
    for at in guards.positions.values():
        by_kind.setdefault(guards.reads[at - 1].kind, []).append(at)
    return [
        group
        for group in by_kind.values()
        if len(group) > 1 and any(guards.reads[at - 1].summarise is not id for at in group)
    ]


class Replay:
    """Made once the call's last segment has run. It keeps none of the call's arrays."""

    def __init__(self, watcher: Watcher, result: Any) -> None:
        guards, journal = watcher.guards, watcher.recorder.journal
        recipe = Recipe(watcher, result)
        inputs = Inputs(guards, journal)
        if journal.static & journal.written & journal.given:
            journal.refuse("it writes a table that steered it")
        self.reads, self.reads_by_value, self._numbers = inputs.reads, guards.reads, inputs.numbers
        self._recipe, self._entries, self._apart = recipe.reads, journal.entries, inputs.apart
        self.inputs = tuple(
            read.key
            for at, read in enumerate(inputs.reads, 1)
            if read.source == 0 and read.reader is operator.getitem
            if at in guards.outlines or (read.summarise is nothing and read.kind in (int, float))
        )
        """The positions of the arguments that may have other values or extents."""
        self._outlines, self._layouts = list(guards.outlines), dict[int, Any]()
        self._given, self._slot_count = guards.slots, journal.slot_count
        self.bytes = journal.constant_bytes
        self.read_again, self._distinct = rereader(inputs.reads), _confusable(guards)
        # A guard that compares ids holds only while no other object can have them.
        pairs = list(zip(guards.objects[1:], guards.reads))
        self._alive = [value for value, read in pairs if read.summarise is id]
        self._tables = {
            at: guards.objects[at].tobytes()
            for at, slot in self._given.items()
            if slot in journal.static
        }
        self._arrays = [at for at in self._given if type(guards.objects[at]) in PLAIN_ARRAYS]
        self._written = [at for at in self._arrays if self._given[at] in journal.written]
        self._constants, self._indices = journal.constants, list(journal.indices.values())
        escaping = {journal.origins.get(slot, slot) for slot in recipe.slots}
        self._copied = [
            slot for slot in journal.constants if slot in journal.written or slot in escaping
        ]
        last = {
            slot: at
            for at, entry in enumerate(journal.entries)
            for slot in (*entry.inputs, *entry.outputs)
        }
        self._dying: list[list[int]] = [[] for _ in journal.entries]
        for slot in last.keys() - recipe.slots:
            self._dying[last[slot]].append(slot)
        self._simple_call = simple_call(watcher, recipe, inputs)
        self.last_used = 0
        self._shortcut_state: tuple[Any, ...] = ()
        self._shortcuts: list[Callable[..., Any]] = []

    @cached_property
    def _make(self) -> Callable[[tuple[Any, Any]], Any]:
        return maker(self._recipe)

    def install(self, callees: Sequence[Callee], stats: Stats) -> None:
        """After a call without keywords, let these make the next such call natively."""
        if self._simple_call is None:
            return
        if (call := self._simple_call.as_of_now(self._layouts)) is None:
            return
        state = surroundings(), call.job.bind_to, call.layouts
        if state != self._shortcut_state:
            made = make_shortcut(call, self.reads, self._alive, self._distinct, stats)
            self._shortcut_state = state
            self._shortcuts = [made(partial(type(c)._entry, c)) for c in callees] if made else []
        for callee, shortcut in zip(callees, self._shortcuts):
            vars(callee)["_entry"] = shortcut

    def _holds_for(self, found: list[Any]) -> bool:
        if any(len({id(found[at]) for at in group}) != len(group) for group in self._distinct):
            return False
        if any(found[at].tobytes() != content for at, content in self._tables.items()):
            return False
        return not (self._written and self._writes_to_an_overlap(found))

    def _writes_to_an_overlap(self, found: list[Any]) -> bool:
        if self._apart is not None and found[self._apart]:
            return False
        if all(found[at].base is None for at in self._arrays):
            return False
        index = Footprints[int]()
        is_indexed = len(self._arrays) > MOST_COMPARED and len(self._written) > MOST_COMPARED
        for at in self._arrays if is_indexed else ():
            index.add(found[at], at)
        return any(
            other != at and overlap(found[at], found[other])
            for at in self._written
            for other in (index.near(found[at]) if is_indexed else self._arrays)
        )

    def __call__(self, arguments: tuple[Any, ...]) -> Any:
        """The result, or MISSING if the body must run, in which case nothing has been written."""
        found = self.read_again(arguments)
        if isinstance(found, int) or not self._holds_for(found):
            return MISSING
        slots: list[Any] = [None] * self._slot_count
        for at, slot in self._given.items():
            slots[slot] = np.asarray(found[at]) if type(found[at]) is np.memmap else found[at]
        for slot, at in self._numbers.items():
            slots[slot] = found[at]
        try:
            for place, extent in self._indices:
                check_indices(place.within(slots), 0, extent)
        except IndexError:
            return MISSING
        for slot, constant in self._constants.items():
            slots[slot] = constant
        for slot in self._copied:
            slots[slot] = np.array(slots[slot], order="K")
        for (run, inputs, outputs, _, may_fail, _), dying in zip(self._entries, self._dying):
            try:
                results = run([slots[slot] for slot in inputs])
            except Exception:
                if not may_fail:
                    raise
                return MISSING
            for slot, result in zip(outputs, results):
                slots[slot] = result
            for slot in dying:
                slots[slot] = None
        if self._outlines and self._simple_call is not None:
            self._layouts = {at: array_layout(found[at]) for at in self._outlines}
        return self._make((found, slots))
