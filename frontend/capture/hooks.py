"""What instrumented bytecode applies. Outside a jitted call, each does just what Python would."""

import operator
import sys
from collections.abc import Callable
from functools import partial
from types import MethodType, ModuleType
from typing import Any

import numpy as np

from ...runtime.cpython.reads import dict_entry, itself
from ...runtime.sharded import ShardedArray
from ..execution.symbolic import pinned
from ..locations import CallSite, user_site
from ..numpy.active import state
from ..numpy.catalog import FUNCTIONS
from ..numpy.dispatch import quickly
from ..numpy.elements import is_element
from ..numpy.indexing import quick_view, quick_write
from ..numpy.members import ARITHMETIC, COMPARISONS, LOWERING_OF_METHOD
from ..numpy.templates import repeat
from ..numpy.tracer import Tracer
from ..numpy.ufunc_methods import lowering_of
from ..recording.traced import Traced, is_traced
from . import attributes, containers, iteration, operators
from .callbacks import Callback, Manager
from .escapes import Escapes
from .kinds import ATOMS, MISSING, class_attribute
from .special_methods import is_plain_container
from .watcher import DIRECT, Watcher

Function = Callable[..., Any]

NOTHING: Any = type("Nothing", (), {})()
"""In the place of the NULL that CPython keeps beside a callable."""

_SEEN = frozenset({np.ndarray, ShardedArray})
"""The usual types of arrays that a traced one may stand for."""
_TRACED = DIRECT - ATOMS
_NUMPY_FUNCTION = type(np.sum)
_MATMUL: Any = lowering_of(np.matmul, "__call__")[1]
_NESTS_ARGUMENTS = sys.version_info >= (3, 13)


class Hook:
    def __getitem__(self, operands: Any) -> Any:
        raise NotImplementedError


class Operation(Hook):
    """Applies one of Python's own functions to the operands.

    Within a jitted call, `watched` takes the watcher and the operands in its place. Without that,
    the function is called as watched code would call it.
    """

    def __init__(self, plain: Function, watched: Function | None = None) -> None:
        self._plain = plain
        self._watched = watched or (lambda watcher, *operands: watcher.call(plain, *operands))

    def __getitem__(self, operands: Any) -> Any:
        watcher = state.watcher
        return self._plain(*operands) if watcher is None else self._watched(watcher, *operands)


class _Placed(Hook):
    """Serves one instruction, whose place it finds out once."""

    site: CallSite = None

    def find_site(self) -> CallSite:
        self.site = user_site()
        return self.site


class Binary(_Placed):
    def __init__(self, name: str, in_place: bool) -> None:
        self._name, self._in_place = name, in_place
        self._function = operators.function_named(name, in_place)
        self._ufunc = None if name == "pow" else (ARITHMETIC | COMPARISONS)[name]

    def __getitem__(self, operands: Any) -> Any:
        left, right = operands
        if (type(left) in ATOMS and type(right) in ATOMS) or (watcher := state.watcher) is None:
            return self._function(left, right)
        if type(left) in _SEEN or type(right) in _SEEN:
            left, right = operands = watcher.see(left), watcher.see(right)
        if type(left) not in DIRECT or type(right) not in DIRECT:
            return operators.binary(watcher, left, right, self._name, self._in_place)
        site = self.site or self.find_site()
        array = left if type(left) not in ATOMS else right
        if self._ufunc is np.matmul:
            result = repeat(watcher.recorder, _MATMUL, operands, {}, site)
        else:
            result = self._ufunc and quickly(array, self._ufunc, operands, site)
        if result is not None:
            if not self._in_place or array is not left or left._is_scalar:
                return result
            if quick_write(watcher.recorder, left, result, site):
                return left
        return self._function(left, right)


class Unary(Hook):
    def __init__(self, name: str) -> None:
        self._name, self._function = name, getattr(operator, name)

    def __getitem__(self, operands: Any) -> Any:
        if type(operands) in DIRECT or (watcher := state.watcher) is None:
            return self._function(operands)
        return operators.unary(watcher, operands, self._name)


def _is_plain_index(key: Any) -> bool:
    for item in key if type(key) is tuple else (key,):
        if type(item) is not slice:
            if type(item) not in DIRECT:
                return False
        elif not (
            type(item.start) in DIRECT and type(item.stop) in DIRECT and type(item.step) in DIRECT
        ):
            return False
    return True


class _GetItem(Hook):
    def __getitem__(self, operands: Any) -> Any:
        holder, key = operands
        if (watcher := state.watcher) is None:
            return holder[key]
        watcher.operations += 1
        if watcher.guards.items:  # The holder or the key may have symbolic numbers.
            return containers.get_item(watcher, holder, key)
        if type(holder) in _SEEN:
            holder = watcher.see(holder)
        if type(holder) is Tracer and not is_element(holder, key):
            if (view := quick_view(watcher.recorder, holder, key)) is not None:
                return view
        if type(holder) in (Tracer, list, tuple, dict) and _is_plain_index(key):
            return holder[key]
        return containers.get_item(watcher, holder, key)


class SetItem(_Placed):
    def __getitem__(self, operands: Any) -> None:
        value, holder, key = operands
        if (watcher := state.watcher) is None:
            holder[key] = value
            return
        watcher.operations += 1
        if watcher.guards.items:
            return containers.set_item(watcher, holder, key, value)
        if type(holder) in _SEEN:
            holder = watcher.see(holder)
        if type(holder) is Tracer and type(value) is Tracer and not is_element(holder, key):
            view, site = quick_view(watcher.recorder, holder, key), self.site or self.find_site()
            if view is not None and quick_write(watcher.recorder, view, value, site):
                return
        if type(holder) is Tracer and type(value) in DIRECT and _is_plain_index(key):
            holder[key] = value
        else:
            containers.set_item(watcher, holder, key, value)


class GetAttribute(Hook):
    def __init__(self, name: str) -> None:
        self._name = name

    def __getitem__(self, operands: Any) -> Any:
        if type(operands) in DIRECT or (watcher := state.watcher) is None:
            return getattr(operands, self._name)
        if type(operands) is ModuleType and (operands, self._name) in watcher.module_reads:
            return getattr(operands, self._name)
        return attributes.get_attribute(watcher, operands, self._name)


class _Import(Hook):
    def __getitem__(self, operands: Any) -> Any:
        (level, names, module), frame = operands, sys._getframe(1)
        if (watcher := state.watcher) is not None:
            watcher.guards.read(watcher.guards.constant(frame.f_builtins), dict_entry, "__import__")
        return Callback(frame.f_builtins["__import__"])(module, frame.f_globals, None, names, level)


class ImportFrom(GetAttribute):
    def __getitem__(self, operands: Any) -> Any:
        if (watcher := state.watcher) is not None:
            if type(operands) is ModuleType and self._name in vars(operands):
                super().__getitem__(operands)
            else:
                watcher.lose_track(f"imports {self._name}")
        return operands


class _Super(Hook):
    def __getitem__(self, operands: Any) -> Any:
        function, owner, instance = operands
        return super(owner, instance) if function is super else Callback(function)()


class _BuildDict(Hook):
    def __getitem__(self, operands: Any) -> Any:
        return {KEY[key]: value for key, value in zip(operands[::2], operands[1::2])}


def _stacked(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """In the order that puts them on the stack."""
    return ((kwargs, args), function) if _NESTS_ARGUMENTS else (kwargs, args, function)


def _callee(first: Any, second: Any, args: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """Two slots hold a callable and NOTHING, in either order, or else it and its first argument."""
    if first is NOTHING:
        return second, args
    return first, args if second is NOTHING else (second, *args)


def _resolved(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (watcher := state.watcher) is not None:
        function, args, kwargs = watcher.resolve(function, args, kwargs)
        if type(function) is MethodType and function.__func__ is Watcher.opaque:
            return _stacked(watcher.opaque_call(*args, **kwargs), (), {})
    return _stacked(function, args, kwargs)


class Call(_Placed):
    def __init__(self, keywords: tuple[str, ...] | None) -> None:
        """None if the keywords are on the stack."""
        self._keywords = keywords

    def _recorded_quickly(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """The result of a ufunc by its fast path, or of a function or method by its template."""
        kind, watcher = type(function), state.watcher
        if kind is MethodType and type(function.__self__) is Tracer:
            lowering, args = LOWERING_OF_METHOD.get(function.__func__), (function.__self__, *args)
        elif kind is np.ufunc and args and not kwargs:
            args = tuple(map(watcher.see, args))
            array = args[0] if type(args[0]) in _TRACED else args[-1]
            site = self.site or self.find_site()
            return quickly(array, function, args, site) if type(array) in _TRACED else None
        else:
            lowering = FUNCTIONS.get(function) if kind is _NUMPY_FUNCTION else None
        return lowering and repeat(
            watcher.recorder, lowering, args, kwargs, self.site or self.find_site()
        )

    def __getitem__(self, operands: Any) -> Any:
        keywords = self._keywords
        if keywords is None:
            operands, keywords = operands[:-1], operands[-1]
        end = len(operands) - len(keywords)
        kwargs = dict(zip(keywords, operands[end:])) if keywords else {}
        function, args = _callee(operands[0], operands[1], operands[2:end])
        if (watcher := state.watcher) is not None and not watcher.guards.items:
            if (result := self._recorded_quickly(function, args, kwargs)) is not None:
                return _stacked(itself, (result,), {})
        return _resolved(function, args, kwargs)


class _CallUnpacked(Hook):
    def __getitem__(self, operands: Any) -> Any:
        first, second, args, *rest = operands
        kwargs = rest[0] if rest and rest[0] is not NOTHING else {}
        return _resolved(*_callee(first, second, tuple(ITERABLE[args])), kwargs)


class _Filter(Hook):
    """Gives the object that the next instruction takes in the place of its operand."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def __getitem__(self, operands: Any) -> Any:
        if type(operands) is bool or (watcher := state.watcher) is None:
            return operands
        return self._function(watcher, operands)


def _subject(watcher: Watcher, value: Any) -> Any:
    """Of a sequence pattern or a mapping pattern."""
    watcher.guards.pin_items(value)
    if issubclass(type(value), dict):
        return containers.mapping(watcher, value)
    value = watcher.see(pinned(value))
    if type(value) not in DIRECT and not is_plain_container(watcher, value):
        watcher.lose_track(f"matches a {type(value).__name__}")
    return value


class _Manager(Hook):
    """Also outside a call, as Python may put a NULL beside the methods of other managers."""

    def __getitem__(self, operands: Any) -> Any:
        kind, watcher = type(operands), state.watcher
        find = class_attribute if watcher is None else watcher.class_attribute
        if kind is np.errstate or any(find(kind, x) is MISSING for x in ("__enter__", "__exit__")):
            return operands
        return Manager(operands)


def _matched(watcher: Watcher, value: Any) -> Any:
    watcher.lose_track("matches a class pattern")
    return value


def _raised(watcher: Watcher, value: Any) -> Any:
    """`raise` makes an instance of a class, and sets the traceback of one that exists."""
    if issubclass(type(value), type):
        return watcher.call(value) if issubclass(value, BaseException) else value
    watcher.changes(value, "raises an exception that it did not make")
    return value


def _plain(value: Traced) -> Any:
    return value if value._root()._recorder.is_lazy else value._as_numpy_gives(np.asarray(value))


class _Yielded(Hook):
    """A generator may be resumed by a library, or after the call. Those get plain arrays."""

    def __getitem__(self, operands: Any) -> Any:
        if state.watcher is not None or type(operands) in ATOMS:
            return operands
        return _plain(operands) if is_traced(operands) else Escapes(()).replaced(operands, _plain)


def enter_loop(visit: Any) -> Any:
    return None if (watcher := state.watcher) is None else watcher.enter_loop(watcher, visit)


IS = Operation(partial(operators.is_same, None), operators.is_same)
CONTAINS = Operation(operator.contains, containers.contains)
DELETE_ITEM = Operation(operator.delitem, containers.delete_item)
SET_ATTRIBUTE = Operation(setattr, attributes.set_attribute)
DELETE_ATTRIBUTE = Operation(delattr, attributes.delete_attribute)
GET_ITEM, IMPORT, SUPER = _GetItem(), _Import(), _Super()
CALL_UNPACKED, BUILD_DICT, MANAGER, YIELDED = _CallUnpacked(), _BuildDict(), _Manager(), _Yielded()
SUBJECT, MATCHED, RAISED = map(_Filter, (_subject, _matched, _raised))
ITERABLE, TRUTH = _Filter(iteration.iterable), _Filter(operators.truth)
KEY, MAPPING = _Filter(containers.hashable), _Filter(containers.mapping)
MEMBER, MEMBERS = _Filter(containers.member), _Filter(containers.members)
