"""Watches a trip. It stops before any side effect, or else notes how to undo it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from inspect import CO_GENERATOR, getmro
from types import CellType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any, NoReturn

from ...runtime.cpython.headers import UNSHARED
from ...runtime.cpython.reads import instance_entry
from ...runtime.locks import RECORDING_LOCK
from ..capture.calls import CallWatcher
from ..capture.guards import field
from ..capture.instrument import instrumented
from ..capture.kinds import ITERATORS, Handle, builtin_base, is_ours, name_of
from ..capture.reads import Place
from ..capture.watcher import Args, Call, Kwargs, Watcher
from ..execution.symbolic import Number, pinned
from ..flow.graph import Loop
from ..numpy import python_numbers
from ..numpy.dispatch import dispatch
from ..numpy.members import OF_ARRAYS
from ..numpy.values import PLAIN_ARRAYS, adopted
from ..recording.recorder import Recorder
from ..recording.traced import Traced, is_traced
from .knowledge import Abandoned

_READS_ITS_LIST = "it reads a list that it appends to"

Holder = list[Any] | dict[Any, Any] | CellType


def contents_of(holder: Holder) -> dict[Any, Any]:
    if not isinstance(holder, CellType):
        return dict(holder if isinstance(holder, dict) else enumerate(holder))
    try:
        return {0: holder.cell_contents}
    except ValueError:
        return {}


def fill(holder: Holder, contents: dict[Any, Any]) -> None:
    if isinstance(holder, list):
        holder[:] = contents.values()
    elif isinstance(holder, dict):
        for key in holder.keys() - contents.keys():
            del holder[key]
        if list(holder) != list(contents):
            holder.clear()
        holder.update(contents)
    elif contents:
        holder.cell_contents = contents[0]
    elif contents_of(holder):
        del holder.cell_contents


class Appender(Handle):
    """Stands for a list that the loop appends to. Any other use of it abandons the loop."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._trip = recorder, recorder.trip
        self._appended: list[Any] = []

    def append(self, item: Any, /) -> None:
        if (trip := self._recorder.trip) is not self._trip and trip is not None:
            # That trip stands for many, and may yet be taken back.
            trip.abandon("it appends to the list of a loop around it")
        self._appended.append(item)

    def __bool__(self) -> NoReturn:
        raise Abandoned(_READS_ITS_LIST)

    @property
    def __class__(self) -> NoReturn:  # pyright: ignore[reportIncompatibleMethodOverride]
        raise Abandoned(_READS_ITS_LIST)


class TripWatcher(CallWatcher):
    """It shares the guards of the call's watcher."""

    def __init__(
        self, outer: Watcher, loop: Loop, enter_loop: Callable[[Watcher, Any], Any]
    ) -> None:
        vars(self).update(vars(outer))
        self.loops: tuple[Loop, ...] = (
            (*outer.loops, loop) if type(outer) is TripWatcher else (loop,)
        )
        """Those whose trips are being recorded, from the outermost."""
        self.enter_loop, self.codes, self.functions = enter_loop, {}, {}
        self.adopted: dict[int, Traced] = outer.adopted if type(outer) is TripWatcher else {}
        """The roots of the small arrays that are traced only for the sake of the loop."""
        self.start_trip()

    def start_trip(self) -> None:
        self.changed: dict[int, tuple[Holder, dict[Any, Any]]] = {}
        """Each with its contents before the trip."""
        self.owners: dict[int, Any] = {}
        """For a dict among those that has an instance's attributes, that instance."""
        self.looks = 0
        """At loops within the trip that are being unrolled."""
        self._hidden: dict[Place, Number] = {}
        self._iterators: dict[int, Any] = {}

    def abandon(self, reason: str) -> NoReturn:
        assert self.recorder.trip is not None
        self.recorder.trip.abandon(reason)

    def see(self, value: Any) -> Any:
        """Small arrays are traced too, or a write to one could not be taken back."""
        seen = super().see(value)
        if type(seen) in PLAIN_ARRAYS and not seen.dtype.hasobject:
            with RECORDING_LOCK:
                seen = adopted(self.recorder, seen)
            self.adopted[id(seen._root())] = seen._root()
        return seen

    # Side effects

    def side_effect(self, what: str) -> NoReturn:
        self.abandon(f"it {what}")

    def _plain_call(self, name: str, function: Any, args: Args, kwargs: Kwargs) -> NoReturn:
        if Appender in map(type, args):
            self.abandon(_READS_ITS_LIST)
        self.side_effect(f"calls {name}, which is not watched")

    def may_store(self, what: str) -> bool:
        """It is only noted, by `changes`. The loop's last value is stored once it is recorded."""
        return False

    def before_assigning(self, holder: Any, name: Any) -> None:
        """The guards must know the attribute as it was, and give its new value from now on."""
        if (position := self.guards.positions.get(id(holder))) is not None:
            self.guards.read_number(position, instance_entry, name)
            if (
                number := self.guards.symbols.pop((position, instance_entry, name), None)
            ) is not None:
                self._hidden[position, instance_entry, name] = number

    def number_behind(self, owner: Any, key: Any, plain: Any) -> Any:
        """What a hook would have given for the place before the trip: perhaps a symbolic number."""
        if (position := self.guards.positions.get(id(owner))) is not None:
            return self._hidden.get((position, instance_entry, key), plain)
        return plain

    def keep_contents(self, holder: Holder) -> None:
        if id(holder) not in self.changed:
            self.guards.pin_items(holder)
            pinned(self.guards.symbols.get(self.cells.get(id(holder))))  # pyright: ignore
            self.changed[id(holder)] = (holder, contents_of(holder))

    def changes(self, target: Any, what: str) -> bool:
        kind, holder = type(target), target
        if kind is not list and kind is not dict:
            is_instance = builtin_base(kind) is None and not issubclass(kind, type | ModuleType)
            holder = field(target, "__dict__")
            has_slots = any(vars(base).get("__slots__") for base in getmro(kind))
            if not is_instance or has_slots or type(holder) is not dict:
                self.side_effect(what)
            self.owners[id(holder)] = target
        self.keep_contents(holder)
        return False

    def undo_changes(self) -> None:
        for holder, contents in self.changed.values():
            fill(holder, contents)
        self.guards.symbols.update(self._hidden)

    # Calls

    def is_external(self, value: Any) -> bool:
        """A step of an iterator cannot be taken back, so the trip must have made it."""
        if type(value) in ITERATORS or type(value) is GeneratorType:
            return id(value) not in self._iterators
        return super().is_external(value)

    def _noting_iterators(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        made = [function(*args, **kwargs)]
        is_iterator = type(made[0]) in ITERATORS or type(made[0]) is GeneratorType
        if is_iterator and sys.getrefcount(made[0]) <= UNSHARED:
            self._iterators[id(made[0])] = made[0]
        return made[0]

    def _lowering_of(self, function: Any, args: Args) -> tuple[Any, Args] | None:
        """For one of Python's functions of a traced scalar."""
        if type(function) is MethodType and function.__func__ is OF_ARRAYS["item"] and not args:
            return python_numbers.item, (function.__self__,)
        if type(function) in (type, type(len)) and any(map(is_traced, args)):
            lowering = python_numbers.OF_SCALARS.get(function)
            return lowering and (lowering, args)
        return None

    def _before_running(self, function: FunctionType) -> None:
        """Its stores to globals and cells may have no hooks."""
        if (found := instrumented(function.__code__)) is not None:
            for name in found.globals_written:
                self.side_effect(f"assigns the global {name!r}")
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
                if name in found.cells_written:
                    self.keep_contents(cell)

    def resolve(self, function: Any, args: Args, kwargs: Kwargs) -> Call:
        if function is id:
            self.side_effect("calls id")
        if (found := None if kwargs else self._lowering_of(function, args)) is not None:
            call = (self.recorder, name_of(function), found[0], function, found[1], {})
            return dispatch, call, {}
        original, (function, args, kwargs) = function, super().resolve(function, args, kwargs)
        if type(original) is type(function) is FunctionType and function is not original:
            self._before_running(original)
        if type(function) is FunctionType and not is_ours(function):
            if not function.__code__.co_flags & CO_GENERATOR:
                return function, args, kwargs
        elif type(function) is MethodType or function is super:
            return function, args, kwargs
        return self._noting_iterators, (function, *args), kwargs
