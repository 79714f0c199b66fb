"""What is known of one call's Python objects while its code runs."""

from collections.abc import Callable, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ...runtime.sharded import ShardedArray
from ..arrays.active import Recording
from ..arrays.creation import MOST_PLAIN
from ..arrays.tracer import Tracer
from ..arrays.values import PLAIN_ARRAYS, adopted
from ..recording.locking import LOCK
from ..recording.recorder import Recorder
from ..recording.traced import Traced, is_traced
from ..trees import leaves_of
from .escapes import Escapes
from .guards import Guards
from .kinds import ATOMS, class_attribute, is_fixed, is_python_class

MOST_STEERING = 64

DIRECT = ATOMS | {Tracer}
"""The types that need no preparing."""


_TEXTS = (str, bytes, np.str_, np.bytes_)
_CLOCK_WORDS = ("now", "today")


def _names_the_clock(value: Any) -> bool:
    """NumPy reads these words as the present time, wherever it parses a date."""
    if type(value) in _TEXTS:
        text = value[:6].lower()
        return (text if isinstance(text, str) else text.decode("latin-1")) in _CLOCK_WORDS
    if type(value) not in (list, tuple):
        return False
    may_hold_text = not {*_TEXTS, list, tuple}.isdisjoint(map(type, value))
    return may_hold_text and any(map(_names_the_clock, value))


class Foreign(Exception):
    """An operand is an object that could run any code."""


class Watcher:
    def __init__(self, recorder: Recorder, arguments: tuple[Any, ...], home: str) -> None:
        self.recorder, self.home = recorder, home
        self.guards = Guards(recorder.tape, arguments)
        self.escapes = Escapes(self.guards.positions)
        self.operations = 0
        """Roughly how many the hooks have performed."""
        self.module_reads: set[tuple[ModuleType, str]] = set()
        self.codes: dict[int, CodeType] = {}
        self.functions: dict[int, FunctionType] = {}
        """The instrumented copy of each function from outside."""
        self._argument_count = len(self.guards.objects)
        self._given: dict[int, Traced] = {}

    def is_external(self, value: Any) -> bool:
        return id(value) in self.guards.positions or isinstance(value, type | ModuleType)

    def known_as(self, array: Any) -> Traced | None:
        return self._given.get(id(array))

    def given(self, array: Any, position: int) -> Traced:
        """A new value for the array from outside that a read found."""
        recorder, slot = self.recorder, self.guards.slots[position]
        with LOCK:
            if type(array) is ShardedArray:
                value = recorder.holding(array, slot)
                value._original, value._is_visible = array, True
            else:
                value = recorder.memory.adopt_apart(array, slot)
        root = value._root()
        root._name = ""
        is_table = array.dtype.kind in "iub" and array.size <= MOST_STEERING
        root._steers = is_table and position >= self._argument_count
        if (first := self._given.setdefault(id(array), value)) is not value:
            recorder.memory.name(first, array)
        return value

    def see(self, value: Any) -> Any:
        """The traced array that stands for a plain one, if any does. Other objects are kept."""
        known = self._given.get(id(value))
        if known is not None and known._type.shape == value.shape:
            return known
        kind = type(value)
        if kind not in PLAIN_ARRAYS and kind is not ShardedArray:
            return value
        recorder, position = self.recorder, self.guards.positions.get(id(value))
        if value.dtype.hasobject or (kind is ShardedArray and recorder.mesh is None):
            return value
        if kind is ShardedArray:
            return recorder.holding(value) if position is None else self.given(value, position)
        with LOCK:
            if (known := recorder.memory.known(value)) is not None:
                return known
            if position is not None and id(value) not in self._given:
                return self.given(value, position)
            if (known := recorder.memory.find(value)) is not None:
                return known
            return adopted(recorder, value) if value.size > MOST_PLAIN else value

    def prepared(self, value: Any) -> Any:
        """With each array in it seen, for code that only reads it. Raises `Foreign`."""
        kind = type(value)
        if kind in ATOMS or issubclass(kind, Traced):
            return value
        if kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_make")):
            if DIRECT.issuperset(map(type, value)):
                return value
            items = list(map(self.prepared, value))
            is_same = all(new is old for new, old in zip(items, value))
            return value if is_same else getattr(kind, "_make", kind)(items)
        if kind is slice:
            return slice(*self.prepared((value.start, value.stop, value.step)))
        if kind is dict:
            if DIRECT.issuperset(map(type, (*value, *value.values()))):
                return value
            self.prepared(list(value))
            items = self.prepared(before := list(value.values()))
            return value if items is before else dict(zip(value, items))
        if kind in PLAIN_ARRAYS or kind is ShardedArray:
            seen = self.see(value)
            if is_traced(seen) or (kind is not ShardedArray and not value.dtype.hasobject):
                return seen
        elif is_fixed(kind) or kind is type:
            return value
        elif kind is set or kind is frozenset:
            self.prepared(list(value))  # Only to raise.
            return value
        raise Foreign

    def for_numpy(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        """Prepared as the arguments of a call whose result a replay may take for a constant."""
        args, kwargs = self.prepared(args), self.prepared(kwargs) if kwargs else kwargs
        if _names_the_clock((*args, *kwargs.values())):
            self.recorder.tape.refuse("it may read the clock")
        return args, kwargs

    def readable(self, value: Any, verb: str) -> Any:
        """Prepared if it can be. Otherwise as it is, for code that is not watched."""
        try:
            return self.prepared(value)
        except Foreign:
            self.lose_track(f"{verb} a {type(value).__name__}")
            return value

    def class_attribute(self, kind: type, name: str) -> Any:
        if not is_python_class(kind):
            return class_attribute(kind, name)
        return self.guards.read(self.guards.constant(kind), class_attribute, name)

    def changes(self, target: Any, what: str) -> bool:
        """Note a change to an object. Gives whether that is a side effect."""
        if is_external := self.is_external(target):
            self.recorder.tape.refuse(f"it {what}")
        return is_external

    def lose_track(self, what: str) -> None:
        """Code that is not watched is about to run, and may use any array that others know."""
        self.recorder.tape.refuse(f"it {what}, which is not watched")
        self.recorder.settle(f"code that is not watched: it {what}")

    def opaque(
        self, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """Run it on plain arrays, exactly as without `jit`."""
        recorder = self.recorder
        recorder.tape.refuse(f"it calls {name}, which is not watched")
        if recorder.ledgers:
            recorder.refuse_loss(f"{name}, which is not watched,", leaves_of((args, kwargs)))
        handed: list[Traced] = []

        def plain_unless_lazy(value: Traced) -> Any:
            if (own := value._root()._recorder).is_lazy:
                return value
            recorder.refuse_loss(f"{name}, which is not watched,", [value])
            handed.append(value)
            return value._as_numpy_gives(own.hand_over(value, name))

        args, kwargs = self.escapes.replaced((tuple(args), kwargs), plain_unless_lazy)
        if handed:
            recorder.count_fallback(name)
        recorder.settle(name, any(type(x) in PLAIN_ARRAYS for x in (*args, *kwargs.values())))
        with Recording(None):
            return function(*args, **kwargs)
