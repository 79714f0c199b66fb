"""The watcher: what is known of one call's Python objects while its instrumented code runs."""

import enum
import operator
import weakref
from collections import Counter
from collections.abc import Callable
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ...runtime.cpython.headers import is_python_class
from ...runtime.locks import RECORDING_LOCK
from ...runtime.sharded import ShardedArray
from ..execution.symbolic import Number, is_symbolic, pinned
from ..numpy.active import Unrecorded, state
from ..numpy.creation import MOST_PLAIN
from ..numpy.tracer import TracedScalar, Tracer
from ..numpy.values import PLAIN_ARRAYS, adopted
from ..recording.recorder import Recorder, recorder_of
from ..recording.traced import Traced, is_traced
from ..trees import TreeMap, leaves_of
from .changes import Changes
from .escapes import Escapes
from .guards import Guards, field
from .kinds import ATOMS, PYTHON_ATOMS, is_fixed
from .reads import Place
from .stores import Stores

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Call = tuple[Any, Args, Kwargs]
"""A function, its positional arguments and its keywords."""
MOST_STATIC_ELEMENTS = 64
"""A captured table of integers up to this size may give shapes. Each replay compares its bytes."""
MOST_NESTING = 64
"""Of lists that are prepared. It is the most dimensions that an array can have."""

DIRECT = ATOMS | {Tracer, TracedScalar}
"""The types that need no preparing."""

_SUBCLASSED_DATA = (tuple, int, float, complex, str, bytes, enum.Enum)

ITEMS_AN_OPERATION = 50
"""So many of a container are searched for traced arrays in the time that it takes to record one."""

_TEXTS = (str, bytes, np.str_, np.bytes_)
_CLOCK_WORDS = ("now", "today")


def _names_the_clock(value: Any) -> bool:
    """NumPy reads these words as the present time, wherever it parses a date."""
    if issubclass(type(value), _TEXTS):
        text = value[:6].lower()
        return (text if isinstance(text, str) else text.decode("latin-1")) in _CLOCK_WORDS
    if not issubclass(type(value), list | tuple):
        return False
    return not {int, float, Tracer, TracedScalar}.issuperset(map(type, value)) and any(
        map(_names_the_clock, value)
    )


def _print_options(*_: Any) -> str | None:
    """NumPy's, or None if they name functions of the user's."""
    options = np.get_printoptions()
    return None if options["formatter"] or options.get("override_repr") else repr(options)


class Foreign(Exception):
    """What is about to be done is not modelled. None of it has been done yet.

    The unwatched code runs after the `except` block, so that its errors have no `__context__`.
    """


class Watcher:
    def __init__(
        self,
        recorder: Recorder,
        arguments: tuple[Any, ...],
        home_package: str,
        changes: Changes | None = None,
    ) -> None:
        self.recorder, self.home_package = recorder, home_package
        self.guards = Guards(recorder.journal, arguments, changes)
        self.stores = Stores(self.guards)
        self.cells: dict[int, Place] = {}
        """For each cell from outside, by its id, where the guards read it."""
        self.class_attribute = self.guards.class_attribute
        self.escapes = Escapes(self.guards.positions)
        self.enter_loop: Callable[[Watcher, Any], Any] = lambda *_: None
        """Is given the `LoopVisit` of each loop, and may run that loop in another way."""
        self.rolled, self.unrolled = Counter[Any](), Counter[Any]()
        """How often each loop has been rolled, and how often it could not be."""
        self.operations = 0
        """Roughly how many the hooks have performed."""
        self.module_reads: set[tuple[ModuleType, str]] = set()
        self.codes: dict[int, CodeType] = {}
        self.functions: dict[int, FunctionType] = {}
        """The instrumented copy of each function from outside."""
        self._argument_count = len(self.guards.objects)
        self._given: dict[int, Traced] = {}
        self._resumption: weakref.ref[Any] | None = None

    def resolve(self, function: Any, args: Args, kwargs: Kwargs) -> Call:
        """What to call in the place of a call that watched code makes. See `calls`."""
        raise NotImplementedError

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Make a call as watched code would."""
        function, args, kwargs = self.resolve(function, args, kwargs)
        return function(*args, **kwargs)

    def is_external(self, value: Any) -> bool:
        return id(value) in self.guards.positions or issubclass(type(value), type | ModuleType)

    # Arrays

    def known_as(self, array: Any) -> Traced | None:
        return self._given.get(id(array))

    def given(self, array: Any, position: int) -> Traced:
        """A new value for the array from outside that a read found."""
        recorder, slot = self.recorder, self.guards.slots[position]
        with RECORDING_LOCK:
            value = recorder.memory.adopt_apart(array, slot, self.guards.shapes.get(position, ()))
        root = value._root()
        root._name = ""
        is_table = array.dtype.kind in "iub" and array.size <= MOST_STATIC_ELEMENTS
        root._is_static = is_table and position >= self._argument_count
        if (first := self._given.setdefault(id(array), value)) is not value:
            recorder.memory.name(first, array)
        return value

    def see(self, value: Any) -> Any:
        """The traced array that stands for a plain one, if any does. Other objects are kept."""
        known = self._given.get(id(value))
        if known is not None and known._type.fixed.shape == value.shape:
            if known.dtype == value.dtype:
                return known
        kind = type(value)
        if kind not in PLAIN_ARRAYS and kind is not ShardedArray:
            return value
        recorder, position = self.recorder, self.guards.positions.get(id(value))
        if value.dtype.hasobject or (kind is ShardedArray and recorder.mesh is None):
            return value
        with RECORDING_LOCK:
            recorder.memory.follow_loans()
            if (known := recorder.memory.known(value)) is not None:
                return known
            if position is not None and id(value) not in self._given:
                return self.given(value, position)
            if kind is ShardedArray:
                return recorder.memory.adopt_apart(value)
            if (known := recorder.memory.find(value)) is not None:
                return known
            return adopted(recorder, value) if value.size > MOST_PLAIN else value

    # Operands of code in C

    def prepared(self, value: Any, depth: int = 0, keeps: bool = False) -> Any:
        """Plain data with each array in it seen, for code that only reads it. Raises `Foreign`.

        Its numbers are pinned, unless it `keeps` them symbolic.
        """
        kind = type(value)
        if kind in ATOMS or issubclass(kind, Traced) or is_fixed(kind):
            return value
        if kind is Number:
            return value if keeps and is_symbolic(value) else pinned(value)
        if id(value) in self.guards.items:
            if keeps and kind in (list, tuple, dict):
                value = kind(self.guards.with_symbols(value))
            else:
                self.guards.pin_items(value)
        if kind in PLAIN_ARRAYS or kind is ShardedArray:
            seen = self.see(value)
            if is_traced(seen) or (kind is not ShardedArray and not value.dtype.hasobject):
                return seen
        elif kind is tuple or kind is list or kind is set or kind is frozenset:
            items = self._prepared_items(value, depth, keeps)
            return value if items is value else kind(items)
        elif kind is slice:
            bounds = self._prepared_items(
                before := (value.start, value.stop, value.step), depth, keeps
            )
            return value if bounds is before else slice(*bounds)
        elif kind is dict:
            self._prepared_items(value, depth, keeps)
            items = self._prepared_items(before := value.values(), depth, keeps)
            return value if items is before else dict(zip(value, items))
        elif kind is type:
            if not is_python_class(value) or value in ATOMS or issubclass(value, np.generic):
                return value
        elif issubclass(kind, _SUBCLASSED_DATA) and not self.guards.adds_special_methods(kind):
            if issubclass(kind, enum.Enum):
                self.prepared(self.field_of(value, "_value_"), depth + 1)
            if not issubclass(kind, tuple):
                return value
            if (items := self._prepared_items(value, depth, keeps)) is value:
                return value
            if not kind.__dictoffset__:
                return tuple.__new__(kind, items)
        raise Foreign

    def _prepared_items(self, items: Any, depth: int, keeps: bool) -> Any:
        """The same object if none has changed."""
        if DIRECT.issuperset(map(type, items)):
            return items
        if depth > MOST_NESTING:
            raise Foreign
        prepared = [self.prepared(item, depth + 1, keeps) for item in items]
        return items if all(new is old for new, old in zip(prepared, items)) else prepared

    def for_numpy(self, args: Args, kwargs: Kwargs, keeps: bool = False) -> tuple[Any, Any]:
        """Prepared as the arguments of a call whose result a replay may take for a constant."""
        args, kwargs = self.prepared(args, 0, keeps), kwargs and self.prepared(kwargs, 0, keeps)
        if not DIRECT.issuperset(map(type, args)):  # A named tuple is an index like any tuple.
            args = tuple([tuple(x) if issubclass(type(x), tuple) else x for x in args])
        if _names_the_clock((*args, *kwargs.values())):
            self.recorder.journal.refuse("it may read the clock")
        return args, kwargs

    def for_text(self, value: Any) -> Any:
        """Prepared for code that formats it."""
        value = self.prepared(value)
        if not PYTHON_ATOMS.issuperset(map(type, leaves_of(value))):
            if self.guards.read(self.guards.constant(np), _print_options, "printoptions") is None:
                raise Foreign
        return value

    def readable(self, value: Any, verb: str) -> Any:
        """Prepared if it can be. Otherwise as it is, for code that is not watched."""
        try:
            return self.prepared(value)
        except Foreign:
            self.lose_track(f"{verb} a {type(value).__name__}")
            return value

    def field_of(self, holder: Any, name: str) -> Any:
        """Of an object from outside, with a guard."""
        self.guards.include(holder)
        return self.guards.read(self.guards.positions[id(holder)], field, name)

    # Side effects

    def side_effect(self, what: str) -> None:
        """It must not come before an error that is due, and a replay would skip it."""
        self.recorder.check_now()
        self.recorder.segment.has_side_effects = True
        self.recorder.journal.refuse(f"it {what}")

    def before_assigning(self, holder: Any, name: str) -> None:
        """An attribute that lies in a dict or a slot."""

    def may_store(self, what: str) -> bool:
        """Before a store to an object from outside. Whether a replay can make it again."""
        self.recorder.check_now()
        self.recorder.segment.has_side_effects = True
        if self.guards.has_finalizable:
            self._changes_outside(what)
        return self.recorder.journal.refusal is None

    def changes(self, target: Any, what: str) -> bool:
        """Note a change to an object. Gives whether other code may know that object."""
        if self.guards.is_complete and not self.is_external(target):
            return False
        self._changes_outside(what)
        return True

    def _changes_outside(self, what: str) -> None:
        self.side_effect(what)
        if self.guards.release_finalizable():
            self.lose_track("may let an object with a finalizer die")

    def note_copies(self, tree: TreeMap) -> None:
        """A container that it has rebuilt has the plain values of its numbers."""
        for original in tree.originals():
            self.guards.pin_items(original)

    def write_back(self, tree: TreeMap) -> None:
        """What was done to the containers that it rebuilt is done to those that they stand for."""
        for container in tree.write_back():
            if self.changes(container, f"changes a {type(container).__name__}"):
                self.escapes.add(container)

    def lose_track(self, what: str) -> None:
        """Rule out a replay: unwatched code is about to run, and may use any known array."""
        self._before_unwatched(what)
        self.recorder.settle(f"code that is not watched: it {what}")

    def _before_unwatched(self, what: str) -> None:
        self.side_effect(f"{what}, which is not watched")
        self.guards.is_complete = False
        self.functions.clear()
        self.guards.release_finalizable()
        if self.recorder.journal.expressions.was_used:
            self.escapes.replace_stored(lambda value: value)  # That makes the numbers plain.
        if self.recorder.tapes:
            written = (value for value in self._given.values() if value._root()._is_checked)
            reason = f"code that {what} after a differentiated value was stored outside the call"
            self.recorder.refuse_loss(reason, written)

    def _plain_call(self, name: str, function: Any, args: Args, kwargs: Kwargs) -> partial[Any]:
        recorder, reason, handed = self.recorder, f"{name}, which is not watched,", list[Traced]()
        self._before_unwatched(f"calls {name}")

        def checked(array: Any) -> Any:
            recorder.refuse_loss(reason, [array])
            return array

        def plain_unless_lazy(value: Traced) -> Any:
            if (owner := recorder_of(value)).is_lazy:
                return value
            handed.append(checked(value))
            return value._as_numpy_gives(owner.hand_over(value, name))

        given, on_plain = (function, *args), checked if recorder.tapes else None
        plain, named = self.escapes.replaced((given, kwargs), plain_unless_lazy, on_plain)
        searched = sum(len(x) for x in args if type(x) in (list, tuple, dict))
        self.operations += 1 + searched // ITEMS_AN_OPERATION
        if handed:
            recorder.count_fallback(name)
        recorder.settle(name, any(type(x) in PLAIN_ARRAYS for x in (*given, *kwargs.values())))
        return partial(operator.call, *plain, **named)

    def hand_over(self, what: str, values: Any) -> Any:
        """The values with plain arrays, for a part of the user's own code that runs unwatched."""

        def plain(value: Traced) -> Any:
            owner = recorder_of(value)
            return value if owner.is_lazy else value._as_numpy_gives(owner.hand_over(value, what))

        self._before_unwatched(f"has {what}")
        self.escapes.replace_stored(plain)
        values = self.escapes.replaced(values, plain)
        self.recorder.settle(what)
        return values

    def opaque(self, name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Run it on plain arrays, exactly as without `jit`."""
        call = self._plain_call(name, function, args, kwargs)
        with Unrecorded():
            return call()

    def opaque_call(self, name: str, function: Any, /, *args: Any, **kwargs: Any) -> partial[Any]:
        """Like `opaque`, but for the user's frame to call at once, and then to drop.

        Loggers and debuggers look at their caller, so no frame of ours may lie between. Recording
        stops here, and goes on when the callable dies, whether it has returned or raised. That
        takes no Python code, in which an interrupt would be lost.
        """
        call, thread = self._plain_call(name, function, args, kwargs), vars(state)
        resume = map(thread.update, [{"recorder": self.recorder, "watcher": self}])
        self._resumption = weakref.ref(call, partial(next, resume))
        thread.update(recorder=None, watcher=None)
        return call
