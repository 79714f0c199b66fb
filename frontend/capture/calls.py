"""Decides how each call in watched code is made.

The user's functions run as instrumented copies, and NumPy's are recorded. Of Python's own, those
in `standard` are understood. Any other runs on plain arrays, and may have any side effect.
"""

import functools
import sys
import weakref
from functools import partial
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from ...runtime.sharded import METADATA
from ..execution.symbolic import Number, pinned
from ..numpy.catalog import FUNCTIONS, METHODS
from ..numpy.creation import CREATORS
from ..numpy.dispatch import call_function, call_method, giving_arrays, to_scalar_type
from ..numpy.members import LOWERING_OF_METHOD
from ..numpy.purity import PURE_METHODS, is_pure_numpy
from ..numpy.symbols import admitted, without_symbols
from ..numpy.values import PLAIN_ARRAYS, holds_traced
from ..recording.traced import is_traced
from ..trees import leaves_of, map_leaves
from . import numbers, operators, standard, variables
from .callbacks import Manager
from .changes import updated_attributes
from .kinds import GETTERS, MISSING, Callee, Handle, is_ours, is_users, name_of
from .special_methods import users_method
from .watcher import Args, Call, Foreign, Kwargs, Watcher

MOST_FRAMES = 4000
"""Each call in watched code takes some of the C stack, which is only a few megabytes."""

_TAKING_ANYTHING = """
    per_shard per_shard_of grad value_and_grad vjp custom_vjp recompute stop_gradient
""".split()
"""Our functions that find the arrays among their arguments themselves."""

_PLACEHOLDER = getattr(functools, "Placeholder", MISSING)


def _is_watched(watcher: Watcher, function: FunctionType) -> bool:
    """A library's decorator is watched for the sake of the user's function inside."""
    wrapped = function.__dict__.get("__wrapped__")
    is_wrapper = type(wrapped) is FunctionType and _is_watched(watcher, wrapped)
    return is_wrapper or is_users(function, watcher.home_package)


def _is_too_deep(watcher: Watcher) -> bool:
    """Hooks add frames, so the rest of a deep recursion runs unwatched if it may."""
    recorder = watcher.recorder
    must_record = recorder.tapes or recorder.forbids_breaks is not None
    limit = MOST_FRAMES if must_record else min(sys.getrecursionlimit() // 2, MOST_FRAMES)
    try:
        sys._getframe(limit)
    except ValueError:
        return False
    return True


def _watched_copy(watcher: Watcher, function: FunctionType) -> FunctionType | None:
    from .instrument import instrumented

    guards, recorder, namespace = watcher.guards, watcher.recorder, function.__globals__
    if type(namespace) is not dict or type(function.__builtins__) is not dict:
        return None
    if (found := instrumented(function.__code__)) is None:
        return None
    position = guards.positions.get(id(function))
    if id(found.code) not in watcher.codes or position is not None:
        watcher.codes[id(found.code)] = found.code
        guards.updated |= updated_attributes(function.__code__)
        variables.guard_globals(watcher, function, found.globals_read)
        for name in found.globals_written:
            watcher.escapes.add_key(namespace, name)
        if found.catches or found.globals_written:
            recorder.check_at_once()
    if position is not None:
        guards.read(position, getattr, "__defaults__")
        if found.code.co_kwonlyargcount:
            guards.read(position, getattr, "__kwdefaults__")
        variables.guard_cells(watcher, function, found.cells_written)
    for name, cell in zip(found.code.co_freevars, function.__closure__ or ()):
        if name in found.cells_written and (id(cell) in watcher.cells or not guards.is_complete):
            watcher.escapes.add(cell)
            recorder.check_at_once()
    code = found.code
    if guards.symbols or found.globals_written or found.cells_written:
        code = variables.hooked(watcher, function, code)
        watcher.codes[id(code)] = code
    copy = FunctionType(
        code, namespace, function.__name__, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
    return copy


def _ufunc_call(function: Any, args: Args, kwargs: Kwargs) -> Call:
    if kwargs.get("out") is ...:
        return giving_arrays, (function, *args), kwargs
    return function, args, kwargs


def _with_symbols(watcher: Watcher, function: Any, args: Args, kwargs: Kwargs) -> tuple[Any, Any]:
    """The arguments of one of NumPy's functions, with the numbers that its lowering takes."""
    if type(function) is np.ufunc:
        if Number in map(type, args):
            args = tuple([numbers.traced_beside_a_number(watcher, x) for x in args])
        return (args, kwargs) if any(map(is_traced, args)) else admitted(None, args, kwargs)
    if function in METADATA:
        return map_leaves(pinned, (args, kwargs))
    args, kwargs = admitted(FUNCTIONS.get(function), args, kwargs)
    leaves = leaves_of((args, kwargs))
    if function not in CREATORS and Number in map(type, leaves) and not any(map(is_traced, leaves)):
        if not watcher.recorder.journal.expressions.may_make_array():
            return admitted(None, args, kwargs)
        args = tuple([numbers.traced_beside_a_number(watcher, x) for x in args])
    return args, kwargs


def _numpy_call(watcher: Watcher, function: Any, args: Args, kwargs: Kwargs) -> Call:
    has_symbols = watcher.recorder.journal.expressions.was_used
    args, kwargs = watcher.for_numpy(args, kwargs, has_symbols)
    if has_symbols:
        if function not in (*CREATORS, np.array, np.asarray, np.where):
            if call := numbers.call_on_numbers(watcher, function, args, kwargs):
                return call
        args, kwargs = _with_symbols(watcher, function, args, kwargs)
    if type(function) is np.ufunc:
        return _ufunc_call(function, args, kwargs)
    if function not in CREATORS and not holds_traced((*args, *kwargs.values())):
        return function, args, kwargs
    if isinstance(function, type) and issubclass(function, np.generic):
        return to_scalar_type, (watcher.recorder, function, *args), kwargs
    return call_function, (watcher.recorder, function, args, kwargs), {}


def _array_method(watcher: Watcher, array: Any, name: str, args: Args, kwargs: Kwargs) -> Call:
    if name not in PURE_METHODS:
        raise Foreign
    args, kwargs = watcher.for_numpy((array, *args), kwargs, keeps=True)
    if watcher.recorder.journal.expressions.was_used:
        is_recorded = is_traced(args[0])
        args, kwargs = admitted(METHODS.get(name) if is_recorded else None, args, kwargs)
    array, *rest = args
    if is_traced(array) or not holds_traced((*rest, *kwargs.values())):
        return getattr(array, name), tuple(rest), kwargs
    return call_method, (watcher.recorder, name, (array, *rest), kwargs), {}


def _construct(watcher: Watcher, kind: type, /, *args: Any, **kwargs: Any) -> Any:
    new = watcher.class_attribute(kind, "__new__")
    if type(new) is staticmethod:
        made = watcher.call(new.__func__, kind, *args, **kwargs)
    else:
        made = watcher.call(object.__new__, kind)
    if kind not in type(made).__mro__:
        return made
    initialise = watcher.class_attribute(type(made), "__init__")
    if initialise is not object.__init__:
        result = watcher.call(initialise, made, *args, **kwargs)
        if result is not None:
            raise TypeError(f"__init__() should return None, not {type(result).__name__!r}")
    return made


def _construct_finalizable(watcher: Watcher, kind: type, /, *args: Any, **kwargs: Any) -> Any:
    """Its `__del__` may run between any two ops, and use any array."""
    made = watcher.opaque(f"{kind.__name__}, a class with a finalizer,", kind, *args, **kwargs)
    is_alive = weakref.ref(made) if type(made).__weakrefoffset__ else lambda: kind
    watcher.recorder.run_in_numpy_while(is_alive)
    return made


def _class_call(watcher: Watcher, kind: type, args: Args, kwargs: Kwargs) -> Call:
    finalizer = watcher.class_attribute(kind, "__del__")
    if type(finalizer) is FunctionType and is_users(finalizer, watcher.home_package):
        return _construct_finalizable, (watcher, kind, *args), kwargs
    if method := users_method(watcher, kind, "__call__"):
        return watcher.resolve(method, (kind, *args), kwargs)
    if watcher.class_attribute(type(kind), "__call__") is not vars(type)["__call__"]:
        raise Foreign
    new, initialise = (watcher.class_attribute(kind, name) for name in ("__new__", "__init__"))
    if type(new) is BuiltinFunctionType and type(initialise) is WrapperDescriptorType:
        is_bare = new is object.__new__ and initialise is object.__init__
        is_exception = issubclass(kind, BaseException) and not issubclass(kind, OSError)
        if (is_bare or is_exception) and finalizer is MISSING:
            return kind, tuple(map(pinned, args)), kwargs
    elif (
        (type(new) is staticmethod or new is object.__new__)
        and (type(initialise) is FunctionType or initialise is object.__init__)
        and not kind.__module__.startswith(("numpy", "meshwright."))
    ):
        return _construct, (watcher, kind, *args), kwargs
    raise Foreign


def _python_call(watcher: Watcher, function: FunctionType, args: Args, kwargs: Kwargs) -> Call:
    name = function.__name__
    if name in ("__enter__", "__exit__") and args and type(args[0]) in (np.errstate, Manager):
        return function, args, kwargs
    if is_ours(function):
        if name in ("shard", "redistribute"):
            return function, watcher.prepared(args), watcher.prepared(kwargs)
        if name in _TAKING_ANYTHING:
            if name in ("vjp", "stop_gradient"):
                watcher.guards.pin_all_items()
            return function, args, kwargs
    elif _is_watched(watcher, function) and not _is_too_deep(watcher):
        copy = watcher.functions.get(id(function))
        if (copy := copy or _watched_copy(watcher, function)) is not None:
            if id(function) in watcher.guards.positions:
                watcher.functions[id(function)] = copy
            return copy, args, kwargs
    raise Foreign


def _c_call(watcher: Watcher, function: Any, args: Args, kwargs: Kwargs) -> Call:
    receiver = function.__self__
    if type(receiver) in PLAIN_ARRAYS:
        return _array_method(watcher, receiver, function.__name__, args, kwargs)
    if type(receiver) is not np.ufunc or not is_pure_numpy(receiver):
        return standard.method(watcher, function, args, kwargs)
    args, kwargs = watcher.for_numpy(args, kwargs)
    if function.__name__ == "at" and args:
        args = (operators.for_writing(watcher, args[0], args[1:]), *args[1:])
    return _ufunc_call(function, args, kwargs)


def _without_symbols(watcher: Watcher, args: Args, kwargs: Kwargs) -> tuple[Any, Any]:
    if not watcher.recorder.journal.expressions.was_used:
        return args, kwargs
    without_symbols(list(map(watcher.see, leaves_of((args, kwargs)))))
    return map_leaves(pinned, (args, kwargs))


def _understood(watcher: Watcher, function: Any, args: Args, kwargs: Kwargs) -> Call:
    kind = type(function)
    if issubclass(kind, Callee):
        if not function._takes_symbols:
            watcher.guards.pin_all_items()
            return function, *_without_symbols(watcher, args, kwargs)
        return function, args, kwargs
    if kind is MethodType:
        if is_traced(function.__self__) or issubclass(type(function.__self__), Handle):
            keeps = function.__func__ in LOWERING_OF_METHOD  # Then `dispatch` sees to them.
            args, kwargs = (
                watcher.prepared(args, 0, keeps),
                kwargs and watcher.prepared(kwargs, 0, keeps),
            )
            if not is_traced(function.__self__):
                args, kwargs = _without_symbols(watcher, args, kwargs)
            return function, args, kwargs
        if standard.is_harmless(function.__self__):
            return standard.with_side_effect(watcher, function, args, kwargs)
        return watcher.resolve(function.__func__, (function.__self__, *args), kwargs)
    if is_pure_numpy(function):
        return _numpy_call(watcher, function, args, kwargs)
    if kind in (BuiltinFunctionType, FunctionType, type) and function in standard.HANDLERS:
        if watcher.recorder.journal.expressions.was_used:
            if call := numbers.standard_call(watcher, function, args, kwargs):
                return call
        return standard.HANDLERS[function](watcher, function, args, kwargs)
    if kind is FunctionType:
        return _python_call(watcher, function, args, kwargs)
    if kind in (BuiltinFunctionType, MethodWrapperType):
        return _c_call(watcher, function, args, kwargs)
    if kind in (MethodDescriptorType, WrapperDescriptorType) and args:
        is_on_array = is_traced(args[0]) or type(args[0]) is np.ndarray
        if function.__objclass__ is np.ndarray and is_on_array:
            return _array_method(watcher, args[0], function.__name__, args[1:], kwargs)
        if issubclass(type(args[0]), function.__objclass__):
            return watcher.resolve(function.__get__(args[0], type(args[0])), args[1:], kwargs)
    elif kind is partial:
        if sum(fixed is _PLACEHOLDER for fixed in function.args) <= len(args):
            rest = iter(args)
            leading = [next(rest) if fixed is _PLACEHOLDER else fixed for fixed in function.args]
            return watcher.resolve(function.func, (*leading, *rest), function.keywords | kwargs)
    elif kind in GETTERS:
        if len(args) == 1 and not kwargs and standard.has_plain_keys(function):
            return standard.apply_getter, (watcher, function, *args), kwargs
    elif issubclass(kind, type):
        return _class_call(watcher, function, args, kwargs)
    elif method := users_method(watcher, function, "__call__"):
        if is_ours(method):  # `mw.lazy`
            return function, args, kwargs
        return watcher.resolve(method, (function, *args), kwargs)
    raise Foreign


class CallWatcher(Watcher):
    """It is apart from its base, as resolving calls needs all the rest of `capture`."""

    def resolve(self, function: Any, args: Args, kwargs: Kwargs) -> Call:
        try:
            return _understood(self, function, args, kwargs)
        except Foreign:
            return self.opaque, (name_of(function), function, *args), kwargs
