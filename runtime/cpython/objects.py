"""Lets native code work on Python objects: tables of words, array layouts, built-in functions."""

import ctypes
import mmap
from array import array
from collections.abc import Callable, Iterable
from ctypes import PYFUNCTYPE, c_char_p, c_int, c_int64, c_void_p, py_object
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from ...dialects.support.dtypes import DType
from ...targets.shards import Array
from ..locks import LLVM_LOCK
from ..native.library import support_addresses
from .headers import keep_for_ever

ONE_ARGUMENT, ANY_ARGUMENTS, ARRAY_OF_ARGUMENTS = 0x8, 0x3, 0x80
# Positions in NumPy's table of C functions, which its ABI fixes.
_SCALAR, _NEW_FROM_DESCR, _EQUIVALENT_TYPES, _SET_HANDLER = 60, 94, 182, 304


class _Handler(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char * 127), ("version", ctypes.c_uint8), ("calls", c_void_p * 5))


class _Method(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("code", c_void_p), ("flags", c_int), ("doc", c_char_p))


def _api(name: str, result: Any, *arguments: Any) -> Any:
    return PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


@cache
def _introduce_python() -> None:
    """Fills `%Python` of `calls.ll`."""
    support, name = support_addresses(), b"mem_handler"
    calls = (support[f"mw_array_{call}"] for call in ("malloc", "calloc", "realloc", "free"))
    handler = _Handler(b"meshwright", 1, (None, *calls))
    new_capsule = _api("PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
    capsule = new_capsule(ctypes.addressof(handler), name, None)
    keep_for_ever((handler, name, capsule))
    exported = import_module("numpy._core._multiarray_umath")._ARRAY_API
    address = _api("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)(exported, None)
    numpy = (c_int64 * (_SET_HANDLER + 1)).from_address(address)
    functions = (numpy[at] for at in (_NEW_FROM_DESCR, _EQUIVALENT_TYPES, _SET_HANDLER))
    words = (object.__basicsize__, id(np.ndarray), *functions, id(capsule), numpy[_SCALAR])
    (c_int64 * len(words)).from_address(support["mw_python"])[:] = words


@cache
def _maker(name: str, code: int, takes: int) -> Callable[[Any], Any]:
    with LLVM_LOCK:
        _introduce_python()
    keep_for_ever(method := _Method(name.encode(), code, takes))
    new = _api("PyCFunction_NewEx", py_object, c_void_p, py_object, c_void_p)
    return lambda self: new(ctypes.addressof(method), self, None)


def as_method(function: Any) -> Any:
    """A built-in function that, as an attribute of a class, is given the instance."""
    return _api("PyInstanceMethod_New", py_object, py_object)(function)


class Tables:
    """Memory for native code to read, with all the objects that it points to."""

    def __init__(self) -> None:
        self._alive: list[Any] = []
        self._layouts: dict[Any, int] = {}

    def pointer(self, value: object) -> int:
        self._alive.append(value)
        return id(value)

    def words(self, values: Iterable[int]) -> int:
        """An array is used as it is, so that it can still be changed."""
        self._alive.append(table := values if type(values) is array else array("q", values))
        return table.buffer_info()[0]

    def layout(
        self,
        dtype: DType,
        shape: tuple[int, ...],
        strides: tuple[int, ...] | None = None,
        mask: int = 0,
        flags: int = 0,
    ) -> int:
        """A `%Layout` of `calls.ll`."""
        if (key := (id(dtype), shape, strides, mask, flags)) not in self._layouts:
            steps = 0 if strides is None else self.words(strides)
            fields = (self.pointer(dtype), len(shape), self.words(shape), steps, mask, flags)
            self._layouts[key] = self.words(fields)
        return self._layouts[key]

    def function(
        self, name: str, table: Iterable[int], takes: int = ONE_ARGUMENT, code: int = 0
    ) -> Any:
        """A built-in function, which keeps these tables alive. Its `code` may lie elsewhere."""
        make = _maker(name, code or support_addresses()[name], takes)
        return make((self.words(table), self._alive))


@cache
def _new_array() -> Any:
    with LLVM_LOCK:
        _introduce_python()
    return PYFUNCTYPE(py_object, c_void_p, c_int64)(support_addresses()["mw_new_array"])


def new_result(shape: tuple[int, ...], dtype: DType, size: int) -> Array:
    """An array of `size` bytes. A large one is aligned, and reuses the memory of a dead one."""
    if size < mmap.PAGESIZE:
        return np.empty(shape, dtype)
    tables = Tables()
    return _new_array()(tables.layout(dtype, shape), size)


def dense(array: Array) -> Array:
    """The array, or a copy of it, as generated code needs it: C-contiguous and aligned."""
    array = np.asarray(array)
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()
