"""What a core reads from its module and its closure. numba compiles those values into its code."""

import dis
import marshal
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

MOST_FROZEN_BYTES = 10**6
"""numba reads a larger array where it lies."""

_LIBRARIES = {*sys.stdlib_module_names, "numpy", "numba", "scipy"}


def _paths(code: CodeType, free: set[str]) -> Iterator[tuple[str, ...]]:
    """Each outer name that it loads, with the attributes that it then takes."""
    path: tuple[str, ...] = ()
    for instruction in dis.get_instructions(code):
        kind, name = instruction.opname, instruction.argval
        if path and kind in ("LOAD_ATTR", "LOAD_METHOD"):
            path += (name,)
        elif kind != "EXTENDED_ARG":
            yield from [path] if path else ()
            is_outer = kind == "LOAD_GLOBAL" or (kind == "LOAD_DEREF" and name in free)
            path = (name,) if is_outer else ()
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _paths(inner, free)


def _is_library(value: Any) -> bool:
    return isinstance(value, ModuleType) and value.__name__.partition(".")[0] in _LIBRARIES


def _parts(values: tuple[Any, ...]) -> Iterator[Any]:
    for value in values:
        yield value
        if isinstance(value, tuple):
            yield from _parts(value)


def _summary(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        is_frozen = value.nbytes <= MOST_FROZEN_BYTES
        contents = value.tobytes() if is_frozen else value.__array_interface__["data"]
        return type(value).__name__, str(value.dtype), value.shape, value.strides, contents
    if type(value) in (bool, int, float, complex, str, bytes):
        return value
    return (id(type(value)), len(value)) if isinstance(value, tuple) else [id(value)]


class Captured:
    def __init__(self, function: FunctionType) -> None:
        self._function = function
        self._cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
        paths = dict.fromkeys(_paths(function.__code__, set(self._cells)))
        self.paths = [path for path in paths if not self._is_constant(path[0])]
        """Those that may change."""

    def _is_constant(self, name: str) -> bool:
        value = self._find((name,))
        return _is_library(value) or (value is None and name in self._function.__builtins__)

    def _find(self, path: tuple[str, ...]) -> Any:
        name, *attributes = path
        value = None if name in self._cells else self._function.__globals__.get(name)
        with suppress(KeyError, ValueError):  # The cell may still be empty.
            value = self._cells[name].cell_contents
        while attributes and isinstance(value, ModuleType):
            value = getattr(value, attributes.pop(0), None)
        return value

    def values(self) -> list[Any]:
        return list(_parts(tuple(map(self._find, self.paths))))

    def state(self, _: object = None) -> bytes:
        """It differs whenever the compiled code would, as long as the values are kept alive."""
        return marshal.dumps(list(map(_summary, self.values())), 2)
