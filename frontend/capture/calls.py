"""Decides how each call in watched code is made.

The user's functions run as instrumented copies, and NumPy's are recorded. Of Python's own, those
in `standard` are understood. Any other runs on plain arrays, and may have any side effect.
"""

from __future__ import annotations

from functools import lru_cache, partial
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from ...runtime.reads import dict_entry
from ..arrays.creation import CREATORS
from ..arrays.tracer import IMPURE_METHODS, call_function, call_method, to_scalar_type
from ..arrays.values import PLAIN_ARRAYS, holds_traced
from ..recording.locations import NUMPY
from ..recording.traced import is_traced
from . import operators, standard
from .kinds import MISSING, Callee, Handle, is_ours, is_users
from .watcher import Foreign, Watcher

Call = tuple[Any, tuple[Any, ...], dict[str, Any]]

_NUMPY_WITH_STATE = """
    array2string array_repr array_str asmatrix bmat broadcast flatiter from_dlpack
    frombuffer fromfile fromregex genfromtxt get_printoptions getbufsize geterr geterrcall info load
    loadtxt matrix memmap ndenumerate nditer nested_iters printoptions save savetxt savez
    savez_compressed set_printoptions setbufsize seterr seterrcall show_config show_runtime
    vectorize
""".split()
_PURE_MODULES = (
    "numpy",
    "numpy.linalg",
    "numpy.fft",
    "numpy.lib.stride_tricks",
    "numpy.lib.scimath",
    "numpy.lib.array_utils",
    "numpy._core.multiarray",
    "numpy._core._multiarray_umath",
)
_TAKING_ANYTHING = """
    per_shard per_shard_of grad value_and_grad vjp custom_vjp recompute stop_gradient
""".split()
"""Our functions that find the arrays among their arguments themselves."""


def name_of(function: Any) -> str:
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    return name if type(name) is str else type(function).__name__


def call(watcher: Watcher, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    function, args, kwargs = resolve(watcher, function, args, kwargs)
    return function(*args, **kwargs)


def _cell(function: FunctionType, position: int) -> Any:
    cell: CellType = function.__closure__[position]  # pyright: ignore[reportOptionalSubscript]
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _is_watched(watcher: Watcher, function: FunctionType) -> bool:
    """A library's decorator is watched for the sake of the user's function inside."""
    wrapped = function.__dict__.get("__wrapped__")
    is_wrapper = type(wrapped) is FunctionType and _is_watched(watcher, wrapped)
    return is_wrapper or is_users(function, watcher.home)


def _watched_copy(watcher: Watcher, function: FunctionType) -> FunctionType | None:
    from .instrument import instrumented

    if (found := instrumented(function.__code__)) is None:
        return None
    guards, recorder, namespace = watcher.guards, watcher.recorder, function.__globals__
    position = guards.positions.get(id(function))
    if id(found.code) not in watcher.codes or position is not None:
        watcher.codes[id(found.code)] = found.code
        for name in found.globals_read:
            guards.read(guards.constant(namespace), dict_entry, name)
        for name in found.globals_written:
            recorder.tape.refuse(f"it assigns the global {name!r}")
            watcher.escapes.add_key(namespace, name)
        recorder.checks_at_once |= found.catches and recorder.forbids_cuts is None
    if position is not None:
        for name in ("__defaults__", "__kwdefaults__"):
            guards.read(position, getattr, name)
        for at, (name, cell) in enumerate(zip(found.code.co_freevars, function.__closure__ or ())):
            guards.read(position, _cell, at)
            if name in found.cells_written:
                recorder.tape.refuse(f"it assigns the nonlocal {name!r}")
                watcher.escapes.add(cell)
    copy = FunctionType(
        found.code, namespace, function.__name__, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
    if position is not None:
        watcher.functions[id(function)] = copy
    return copy


@lru_cache(maxsize=256)
def _has_native_loops(ufunc: np.ufunc) -> bool:
    """One from `np.frompyfunc` has none."""
    return any("O" not in loop for loop in ufunc.types)


def _is_pure_numpy(function: Any) -> bool:
    if type(function) is np.ufunc:
        return _has_native_loops(function)
    if type(function) is FunctionType and not function.__code__.co_filename.startswith(NUMPY):
        return False
    is_listed = getattr(function, "__module__", None) in _PURE_MODULES
    return is_listed and name_of(function) not in _NUMPY_WITH_STATE


_FUNCTION_KINDS = (np.ufunc, type(np.sum), BuiltinFunctionType, FunctionType, type, type(np.dtype))


def _numpy_call(
    watcher: Watcher, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Call:
    args, kwargs = watcher.for_numpy(args, kwargs)
    if type(function) is np.ufunc:
        return function, args, kwargs
    if function not in CREATORS and not holds_traced((*args, *kwargs.values())):
        return function, args, kwargs
    if isinstance(function, type) and issubclass(function, np.generic):
        return to_scalar_type, (watcher.recorder, function, *args), kwargs
    return call_function, (watcher.recorder, function, args, kwargs), {}


def _array_method(
    watcher: Watcher, array: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Call:
    if name in IMPURE_METHODS:
        raise Foreign
    (array, *rest), kwargs = watcher.for_numpy((array, *args), kwargs)
    if is_traced(array) or not holds_traced((*rest, *kwargs.values())):
        return getattr(array, name), tuple(rest), kwargs
    return call_method, (watcher.recorder, name, (array, *rest), kwargs), {}


def _construct(watcher: Watcher, kind: type, /, *args: Any, **kwargs: Any) -> Any:
    new = watcher.class_attribute(kind, "__new__")
    if type(new) is staticmethod:
        made = call(watcher, new.__func__, kind, *args, **kwargs)
    else:
        made = object.__new__(kind)
    initialise = watcher.class_attribute(type(made), "__init__")
    if isinstance(made, kind) and type(initialise) is FunctionType:
        call(watcher, initialise, made, *args, **kwargs)
    return made


def _class_call(
    watcher: Watcher, kind: type, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Call:
    new, initialise = (watcher.class_attribute(kind, name) for name in ("__new__", "__init__"))
    if type(new) is not staticmethod and type(initialise) is not FunctionType:
        if issubclass(kind, BaseException) or (new, initialise) == (
            object.__new__,
            object.__init__,
        ):
            return kind, args, kwargs
    if (
        watcher.class_attribute(type(kind), "__call__") is vars(type)["__call__"]
        and (type(new) is staticmethod or new is object.__new__)
        and (type(initialise) is FunctionType or initialise is object.__init__)
        and not kind.__module__.startswith(("numpy", "meshwright."))
    ):
        return _construct, (watcher, kind, *args), kwargs
    raise Foreign


def _python_call(
    watcher: Watcher, function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Call:
    name = function.__name__
    if (
        name in ("__enter__", "__exit__")
        and args
        and type(args[0]) in (np.errstate, operators.Manager)
    ):
        return function, args, kwargs
    if is_ours(function):
        if name in ("shard", "redistribute"):
            return function, watcher.prepared(args), watcher.prepared(kwargs)
        if name in _TAKING_ANYTHING:
            return function, args, kwargs
    elif _is_watched(watcher, function) and (copy := _watched_copy(watcher, function)) is not None:
        return copy, args, kwargs
    raise Foreign


def _c_call(watcher: Watcher, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    receiver = function.__self__
    if type(receiver) in PLAIN_ARRAYS:
        return _array_method(watcher, receiver, function.__name__, args, kwargs)
    if type(receiver) is not np.ufunc or not _is_pure_numpy(receiver):
        return standard.method(watcher, function, args, kwargs)
    if function.__name__ == "at" and args:
        args = (operators.for_writing(watcher, args[0], args[1:]), *args[1:])
    return function, watcher.prepared(args), watcher.prepared(kwargs)


def _understood(
    watcher: Watcher, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Call:
    kind = type(function)
    if (copy := watcher.functions.get(id(function))) is not None:
        return copy, args, kwargs
    if issubclass(kind, Callee):
        return function, args, kwargs
    if kind is MethodType:
        if is_traced(function.__self__) or isinstance(function.__self__, Handle):
            return function, watcher.prepared(args), watcher.prepared(kwargs) if kwargs else kwargs
        if standard.is_harmless(function.__self__):
            return standard.with_side_effect(watcher, function, args, kwargs)
        return resolve(watcher, function.__func__, (function.__self__, *args), kwargs)
    is_bound = kind is BuiltinFunctionType and not isinstance(
        function.__self__, ModuleType | type | None
    )
    if kind in _FUNCTION_KINDS and not is_bound:
        if function in standard.HANDLERS:
            return standard.HANDLERS[function](watcher, function, args, kwargs)
        if _is_pure_numpy(function):
            return _numpy_call(watcher, function, args, kwargs)
    if kind is FunctionType:
        return _python_call(watcher, function, args, kwargs)
    if kind in (BuiltinFunctionType, MethodWrapperType):
        return _c_call(watcher, function, args, kwargs)
    if kind in (MethodDescriptorType, WrapperDescriptorType) and args:
        if function.__objclass__ is np.ndarray and args[0].__class__ is np.ndarray:
            return _array_method(watcher, args[0], function.__name__, args[1:], kwargs)
        if issubclass(type(args[0]), function.__objclass__):
            return resolve(watcher, function.__get__(args[0], type(args[0])), args[1:], kwargs)
    elif kind is partial:
        return resolve(watcher, function.func, (*function.args, *args), function.keywords | kwargs)
    elif issubclass(kind, type):
        return _class_call(watcher, function, args, kwargs)
    elif method := operators.users_method(watcher, function, "__call__"):
        if is_ours(method):  # `mw.lazy`
            return function, args, kwargs
        return resolve(watcher, method, (function, *args), kwargs)
    raise Foreign


def resolve(watcher: Watcher, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    """What to call in its place."""
    try:
        return _understood(watcher, function, args, kwargs)
    except Foreign:
        if standard.reads_its_caller(function, args):
            watcher.lose_track(f"calls {name_of(function)}")
            return function, args, kwargs
        return watcher.opaque, (name_of(function), function, args, kwargs), {}
