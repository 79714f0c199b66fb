"""Guards a function's globals and cells, and gives hooks to those that are symbolic or assigned.

The others are loaded by Python's own instructions, which cost the recording nothing.
"""

from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any

from ...runtime.cpython.reads import MISSING, dict_entry
from ..execution.symbolic import REAL_TYPES, is_symbolic, pinned
from ..numpy.active import state
from .changes import names_by_instruction
from .reads import Place
from .watcher import Watcher

_LOADS, _STORES = ("LOAD_GLOBAL", "LOAD_DEREF"), ("STORE_GLOBAL", "STORE_DEREF")

Name = tuple[str, str]
"""GLOBAL or DEREF, and the variable's name."""


def _cell(function: FunctionType, at: int) -> CellType:
    return function.__closure__[at]  # pyright: ignore[reportOptionalSubscript]


def cell_contents(function: FunctionType, at: int) -> Any:
    try:
        return _cell(function, at).cell_contents
    except ValueError:
        return MISSING


def _set_cell(function: FunctionType, at: int, value: Any) -> None:
    _cell(function, at).cell_contents = value


class _Variable:
    """A hook that sees what an instruction has loaded, or is about to store."""

    def __init__(
        self, name: Name, is_store: bool, place: Place | None = None, call: int = 0
    ) -> None:
        self.name, self.is_store, self._place, self._call = name, is_store, place, call

    def __getitem__(self, value: Any) -> Any:
        watcher, place = state.watcher, self._place
        if id(watcher) != self._call or watcher.recorder.journal.refusal or place is None:
            return pinned(value)
        if not self.is_store:
            number = watcher.guards.symbols.get(place)
            return number if is_symbolic(number) else value
        if not watcher.may_store(f"assigns {self.name[1]!r}"):
            return pinned(value)
        if place[1] is dict_entry:
            watcher.module_reads.clear()
            return watcher.stores.to_variable(place, value)
        return watcher.stores.to_variable(place, value, _set_cell)


@lru_cache(maxsize=1024)
def _with_hooks(code: CodeType, _identity: int, names: frozenset[Name]) -> CodeType:
    from bytecode import Instr

    from ..flow.listing import put_together, taken_apart
    from .instrument import _applied

    rewritten, items = taken_apart(code), list[Any]()
    for item in rewritten:
        items.append(item)
        if isinstance(item, Instr) and item.name in (*_LOADS, *_STORES):
            arg: Any = item.arg[1] if type(item.arg) is tuple else item.arg
            name = (item.name.partition("_")[2], getattr(arg, "name", arg))
            if name in names:
                hook: Any = _Variable(name, is_store := item.name in _STORES)
                at = len(items) - is_store
                items[at:at] = [Instr(*op, location=item.location) for op in _applied(hook)]
    rewritten[:] = items
    return put_together(rewritten, code.co_stacksize)


def guard_globals(watcher: Watcher, function: FunctionType, names: tuple[str, ...]) -> None:
    guards, written = (
        watcher.guards,
        names_by_instruction(function.__code__).get("STORE_GLOBAL", ()),
    )
    for name in names:
        namespace = guards.constant(function.__globals__)
        if guards.read_number(namespace, dict_entry, name, name in written) is MISSING:
            guards.read(guards.constant(function.__builtins__), dict_entry, name)


def guard_cells(watcher: Watcher, function: FunctionType, written: frozenset[str]) -> None:
    """Of a function from outside. A cell that others share has the place where it was first met."""
    guards, position = watcher.guards, watcher.guards.positions[id(function)]
    for at, name in enumerate(function.__code__.co_freevars):
        place = (position, cell_contents, at)
        first = watcher.cells.setdefault(id(_cell(function, at)), place)
        is_number = type(cell_contents(function, at)) in REAL_TYPES
        if first != place and (is_number or name in written or first in watcher.stores.places):
            guards.read(first[0], _cell, first[2])
            guards.read(position, _cell, at)
        else:
            guards.read_number(*place, name in written)


def hooked(watcher: Watcher, function: FunctionType, code: CodeType) -> CodeType:
    """The function's instrumented code, with the hooks that its variables need in this call."""
    guards, names = watcher.guards, names_by_instruction(function.__code__)
    namespace = guards.constant(function.__globals__)
    places: dict[Name, Place] = {}
    for name in (*names.get("LOAD_GLOBAL", ()), *names.get("STORE_GLOBAL", ())):
        places["GLOBAL", name] = (namespace, dict_entry, name)
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        if (place := watcher.cells.get(id(cell))) is not None:
            places["DEREF", name] = place
            if name in names.get("DELETE_DEREF", ()):
                watcher.side_effect(f"deletes the nonlocal {name!r}")
    for name in names.get("DELETE_GLOBAL", ()):
        watcher.side_effect(f"deletes the global {name!r}")
    needed = frozenset(
        (kind, name)
        for (kind, name), place in places.items()
        if place in guards.symbols or name in names.get(f"STORE_{kind}", ())
    )
    if not needed or watcher.recorder.journal.refusal:
        return code
    code = _with_hooks(code, id(code), needed)
    constants = [
        _Variable(x.name, x.is_store, places[x.name], id(watcher)) if type(x) is _Variable else x
        for x in code.co_consts
    ]
    return code.replace(co_consts=tuple(constants))
