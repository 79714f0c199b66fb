"""Does again what a recorded call did, without running its Python."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from types import BuiltinFunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ...dialects.trace.meanings import check_indices
from ...runtime.cpython.reads import rereader
from ..capture.guards import Guards, field
from ..capture.kinds import ATOMS, MISSING, Callee, class_attribute, is_fixed
from ..capture.watcher import Watcher
from ..execution import switches
from ..execution.stats import Stats
from ..numpy.values import PLAIN_ARRAYS
from ..recording.errstate import errstate_token, warning_filters
from ..recording.footprints import Footprints, overlap
from ..recording.journal import Place
from ..recording.memory import owner_of
from ..recording.traced import is_traced, original_of
from ..trees import Recursion, run_recursion
from .shortcut import make_shortcut, simple_call

MOST_COMPARED = 16
"""So many arrays are compared pair by pair."""

Maker = Callable[[list[Any], list[Any], list[Any]], Any]
"""Takes what the guards found, the journal's slots, and the earlier parts of the result."""


class Unrepeatable(Exception):
    """The result holds an object that cannot be made again."""


def _instance(kind: type, names: list[str], parts: list[int]) -> Maker:
    def make(_: Any, __: Any, made: list[Any]) -> Any:
        instance = kind() if kind is SimpleNamespace else object.__new__(kind)
        field(instance, "__dict__").update(zip(names, [made[part] for part in parts]))
        return instance

    return make


class _Recipe:
    """How to make a call's result, part by part."""

    def __init__(self, watcher: Watcher, result: Any) -> None:
        self.makers: list[Maker] = []
        self.slots: set[int] = set()
        self._watcher, self._parts, self._owners = watcher, dict[int, int | None](), set[int]()
        run_recursion(self._part(result))

    def _each(self, values: Iterable[Any]) -> Recursion:
        parts: list[int] = []
        for value in values:
            parts.append((yield self._part(value)))
        return parts

    def _part(self, value: Any) -> Recursion:
        value = original_of(value)
        if (part := self._parts.get(id(value), MISSING)) is MISSING:
            self._parts[id(value)] = None
            self.makers.append((yield self._maker(value)))
            part = self._parts[id(value)] = len(self.makers) - 1
        if part is None:
            raise Unrepeatable("a result that holds itself")
        return part

    def _maker(self, value: Any) -> Recursion:
        kind: Any = type(value)
        watcher = self._watcher
        if (position := watcher.guards.positions.get(id(value))) is not None:
            return lambda found, _, __: found[position]
        if (
            kind in ATOMS
            or is_fixed(kind)
            or (kind is BuiltinFunctionType and type(value.__self__) is ModuleType)
            or issubclass(kind, type | ModuleType)
        ):
            return lambda *_: value
        traced: Any = watcher.recorder.memory.find(value) if kind in PLAIN_ARRAYS else value
        if is_traced(traced):
            place = Place.of(traced)
            self.slots.add(place.slot)
            return lambda _, slots, __: place.within(slots)
        if kind is np.ndarray and not value.dtype.hasobject and value.flags.writeable:
            if id(owner := owner_of(value)) in self._owners:
                raise Unrepeatable("views of one plain array")
            self._owners.add(id(owner))
            watcher.recorder.journal.constant_bytes += value.nbytes
            if value.strides != value.copy("K").strides:
                raise Unrepeatable("a view with gaps of a plain array")
            constant = value.copy("K")
            return lambda *_: constant.copy("K")
        if kind is dict:
            pairs = list(zip((yield self._each(value)), (yield self._each(value.values()))))
            return lambda _, __, made: {made[key]: made[item] for key, item in pairs}
        is_tuple = kind is tuple or (issubclass(kind, tuple) and "_make" in dir(kind))
        if kind is list or (is_tuple and not kind.__dictoffset__):
            parts = yield self._each(value if kind is list else tuple.__iter__(value))
            build = list if kind is list else partial(tuple.__new__, type(value))
            return lambda _, __, made: build([made[part] for part in parts])
        is_plain = kind is SimpleNamespace or class_attribute(kind, "__new__") is object.__new__
        if kind in watcher.escapes.classes and is_plain and not hasattr(kind, "__slots__"):
            attributes = field(value, "__dict__")
            if watcher.is_external(attributes) or id(attributes) in self._parts:
                raise Unrepeatable(f"the attributes of a {kind.__name__}")
            self._parts[id(attributes)] = None
            return _instance(kind, list(attributes), (yield self._each(attributes.values())))
        raise Unrepeatable(f"a {kind.__name__}")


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
        recipe = _Recipe(watcher, result)
        if journal.static & journal.written & journal.given:
            journal.refuse("it writes a table that steered it")
        self.reads, self._makers, self._entries = guards.reads, recipe.makers, journal.entries
        self._given, self._slot_count = guards.slots, journal.slot_count
        self.bytes = journal.constant_bytes
        self.read_again, self._distinct = rereader(guards.reads), _confusable(guards)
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
        self._simple_call = simple_call(watcher, result)
        self.last_used = 0
        self._shortcut_state: tuple[Any, ...] = ()
        self._shortcuts: list[Callable[..., Any]] = []

    def install(self, callees: Sequence[Callee], stats: Stats) -> None:
        """After a call without keywords, let these make the next such call natively."""
        if (call := self._simple_call) is None:
            return
        state = errstate_token(), [*warning_filters()], switches.current, call.job.bind_to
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
        made: list[Any] = []
        for maker in self._makers:
            made.append(maker(found, slots, made))
        return made[-1]
