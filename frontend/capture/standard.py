"""The functions and methods of Python's own library whose behaviour is known."""

from __future__ import annotations

import cmath
import collections
import copy
import functools
import inspect
import itertools
import math
import operator
import random
import sys
import time
import types
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...runtime.meshes import Mesh
from ...runtime.sharded import ShardedArray
from ..arrays.active import state
from ..arrays.tracer import ARITHMETIC, COMPARISONS
from ..arrays.values import PLAIN_ARRAYS
from ..recording.traced import is_traced, original_of
from ..trees import leaves_of
from . import attributes, calls, operators
from .kinds import ATOMS, CONTAINERS, MISSING, is_fixed
from .watcher import Foreign, Watcher

if TYPE_CHECKING:
    from .calls import Call

    Handler = Callable[[Watcher, Any, tuple[Any, ...], dict[str, Any]], Call]

HANDLERS: dict[Any, Handler] = {}


def _handles(*functions: Any) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def _performed_by(function: Any, performer: Callable[..., Any]) -> None:
    HANDLERS[function] = lambda watcher, _, args, kwargs: (performer, (watcher, *args), kwargs)


@_handles(
    *(issubclass, callable, slice, super, object, object.__new__),
    *(functools.partial, types.SimpleNamespace),
)
def _blind(watcher: Watcher, function: Any, args: Any, kwargs: Any) -> Call:
    """It never looks into its arguments."""
    return function, args, kwargs


@_handles(
    *(abs, ascii, bin, bool, chr, complex, divmod, float, format, hex, int, oct, ord, pow, range),
    *(repr, round, str, operator.index, operator.neg, operator.abs, itertools.count, Mesh),
    *(f for module in (math, cmath) for f in vars(module).values() if inspect.isbuiltin(f)),
)
def _pure(watcher: Watcher, function: Any, args: Any, kwargs: Any) -> Call:
    return function, watcher.prepared(args), watcher.prepared(kwargs)


@_handles(print, id)
def with_side_effect(watcher: Watcher, function: Any, args: Any, kwargs: Any) -> Call:
    """It keeps state or shows something, but touches no array other than its arguments."""
    if function is id:
        args = tuple(map(original_of, args))
    else:
        args, kwargs = watcher.prepared(args), watcher.prepared(kwargs)
        if function is not print and any(map(is_traced, leaves_of((args, kwargs)))):
            raise Foreign
    watcher.recorder.tape.refuse(f"it calls {calls.name_of(function)}")
    return function, args, kwargs


def is_harmless(receiver: Any) -> bool:
    """Whether its methods are all for `with_side_effect`."""
    kind = type(receiver)
    return receiver is time or kind is random.Random or kind.__module__.startswith("numpy.random.")


def reads_its_caller(function: Any, args: Any) -> bool:
    return any(
        function is own
        for own in (locals, globals, sys._getframe, warnings.warn, breakpoint, inspect.currentframe)
    ) or (not args and (function is vars or function is dir))


def _callback(function: Any, reads_result: bool = False) -> Any:
    def watched(*args: Any) -> Any:
        if (watcher := state.watcher) is None:
            return function(*args)
        result = calls.call(watcher, function, *args)
        return _item(watcher, result) if reads_result else result

    return watched


def _item(watcher: Watcher, item: Any) -> Any:
    return watcher.readable(item, "compares or converts")


@_handles(
    *(list, tuple, set, frozenset, zip, enumerate, collections.deque, itertools.chain),
    *(itertools.product, itertools.islice, itertools.pairwise, itertools.zip_longest),
    *(itertools.combinations, itertools.permutations, itertools.cycle),
)
def _iterating(watcher: Watcher, function: Any, args: Any, kwargs: Any) -> Call:
    kwargs = {
        name: operators.iterable(watcher, x) if name == "iterable" else watcher.see(x)
        for name, x in kwargs.items()
    }
    return function, tuple([operators.iterable(watcher, x) for x in args]), kwargs


@_handles(tuple.__new__)
def _new_tuple(watcher: Watcher, function: Any, args: Any, kwargs: Any) -> Call:
    """As in a named tuple's `_make`."""
    return function, (*args[:1], *(operators.iterable(watcher, x) for x in args[1:])), kwargs


@_handles(itertools.repeat)
def _repeat(watcher: Watcher, function: Any, args: Any, kwargs: Any) -> Call:
    """It reads the count, and not what it repeats."""
    return function, (*args[:1], *watcher.prepared(args[1:])), watcher.prepared(kwargs)


def _unpackable(item: Any) -> Any:
    """For code in C that goes through each item too, as through the pairs that make a dict."""
    return item if (watcher := state.watcher) is None else operators.iterable(watcher, item)


def _pairs(source: Any) -> Any:
    return source if hasattr(source, "keys") else map(_unpackable, source)


@_handles(iter, next)
def _stepping(watcher: Watcher, function: Any, args: Any, kwargs: Any) -> Call:
    if (
        not args
        or (function is iter and len(args) > 1)
        or (function is next and not hasattr(args[0], "__next__"))
    ):
        raise Foreign
    return function, (operators.iterable(watcher, args[0]), *args[1:]), kwargs


@_handles(map, filter, functools.reduce, itertools.starmap)
def _mapping(watcher: Watcher, function: Any, args: Any, kwargs: Any) -> Call:
    count = len(args) if function is map else 2
    sources = [operators.iterable(watcher, x) for x in args[1:count]]
    if not args or args[0] is None:
        raise Foreign
    if function is itertools.starmap:
        sources = [map(_unpackable, source) for source in sources]
    return function, (_callback(args[0], function is filter), *sources, *args[count:]), kwargs


@_handles(min, max, sorted, any, all, math.prod, math.fsum)
def _consuming(watcher: Watcher, function: Any, args: Any, kwargs: Any) -> Call:
    if kwargs.get("key") is not None:
        sources = (operators.iterable(watcher, args[0]),) if len(args) == 1 else args
        return function, sources, kwargs | {"key": _callback(kwargs["key"], reads_result=True)}
    if len(args) != 1:
        return _pure(watcher, function, args, kwargs)
    items = map(functools.partial(_item, watcher), operators.iterable(watcher, args[0]))
    return function, (items,), watcher.prepared(kwargs)


def _is_native(watcher: Watcher, value: Any, method: str) -> bool:
    """Whether Python's own code has the method, and touches nothing that is not guarded."""
    kind = type(value)
    if kind in ATOMS or kind in PLAIN_ARRAYS or is_traced(value):
        return True
    return operators.is_made_here(watcher, value) or operators.is_container(watcher, value, method)


@_handles(dict, collections.OrderedDict, collections.defaultdict, reversed)
def _copying(watcher: Watcher, function: Any, args: Any, kwargs: Any) -> Call:
    first = function is collections.defaultdict
    if not all(_is_native(watcher, x, "__iter__") for x in args[first:]):
        raise Foreign
    sources = map(watcher.see, args[first:])
    if function is not reversed:
        sources = map(_pairs, sources)
    return function, (*args[:first], *sources), kwargs


@_handles(len)
def _length(watcher: Watcher, function: Any, args: Any, kwargs: Any) -> Call:
    if all(type(x) is ShardedArray or _is_native(watcher, x, "__len__") for x in args):
        return function, args, kwargs
    if own := operators.users_method(watcher, args[0], "__len__"):
        return calls.resolve(watcher, own, args, kwargs)
    raise Foreign


@_handles(isinstance)
def _isinstance(watcher: Watcher, function: Any, args: Any, kwargs: Any) -> Call:
    """A traced scalar has an array's methods, which would make it `Sized` or `Iterable`."""
    if args and is_traced(args[0]) and args[0]._is_scalar:
        args = (args[0].dtype.type(0), *args[1:])
    return function, args, kwargs


@_handles(type)
def _type(watcher: Watcher, function: Any, args: Any, kwargs: Any) -> Call:
    if len(args) != 1:
        raise Foreign
    return (getattr, (args[0], "__class__"), kwargs) if is_traced(args[0]) else (type, args, kwargs)


@_handles(copy.copy, copy.deepcopy)
def _copy(watcher: Watcher, function: Any, args: Any, kwargs: Any) -> Call:
    is_shallow = function is copy.copy and len(args) == 1 and type(args[0]) in CONTAINERS
    return (function, args, kwargs) if is_shallow else _pure(watcher, function, args, kwargs)


def _sum(watcher: Watcher, items: Any, /, start: Any = 0) -> Any:
    items = iter(operators.iterable(watcher, items))
    # Python's own sum of floats is compensated.
    numbers: list[Any] = []
    for item in items:
        if type(item) not in ATOMS or type(start) not in ATOMS:
            total = sum(numbers, start) if numbers else start
            for each in itertools.chain([item], items):
                total = operators.binary(watcher, "add", False, operator.add, total, each)
            return total
        numbers.append(item)
    return sum(numbers, start)


def _getattr(watcher: Watcher, holder: Any, name: str, default: Any = MISSING, /) -> Any:
    try:
        if is_traced(holder) and default is not MISSING and not hasattr(holder.__class__, name):
            return default
        return attributes.get_attribute(watcher, holder, name)
    except AttributeError:
        if default is MISSING:
            raise
        return default


_NONE_FOUND = object()
_performed_by(sum, _sum)
_performed_by(getattr, _getattr)
_performed_by(
    hasattr,
    lambda watcher, holder, name: _getattr(watcher, holder, name, _NONE_FOUND) is not _NONE_FOUND,
)
_performed_by(setattr, lambda *args: attributes.set_attribute(*args))
_performed_by(operator.getitem, lambda *args: operators.get_item(*args))
_performed_by(operator.setitem, lambda *args: operators.set_item(*args))


def _operator(name: str, in_place: bool) -> None:
    function = getattr(operator, f"__{'i' * in_place}{name}__")
    _performed_by(
        function, lambda watcher, a, b: operators.binary(watcher, name, in_place, function, a, b)
    )


for _name in ARITHMETIC | COMPARISONS:
    _operator(_name, in_place=False)
for _name in ARITHMETIC:
    _operator(_name, in_place=True)

_READING = frozenset({"copy", "items", "keys", "values", "get", "index", "count", "__len__"})
_CHANGING = {
    *("append", "appendleft", "insert", "extend", "update", "add", "setdefault"),
    *("pop", "popleft", "popitem", "clear", "discard", "remove", "reverse", "sort", "rotate"),
}


def _container_method(watcher: Watcher, function: Any, args: Any, kwargs: Any) -> Call:
    holder, name = function.__self__, function.__name__
    if name not in _READING | _CHANGING:
        raise Foreign
    if name in ("index", "count", "remove", "sort"):
        if watcher.prepared(holder) is not holder:
            raise Foreign
        args, kwargs = watcher.prepared(args), watcher.prepared(kwargs)
    elif name in ("extend", "update"):
        args = tuple([x if isinstance(x, dict) else operators.iterable(watcher, x) for x in args])
        if any(type(x) is operators.UnwatchedIterator for x in args) and name == "update":
            raise Foreign
        if isinstance(holder, dict):
            args = tuple(map(_pairs, args))
    elif args and isinstance(holder, dict | set):
        args = (operators.key_for(watcher, args[0]), *args[1:])
    elif args and name in ("pop", "insert", "rotate"):
        args = (watcher.prepared(args[0]), *args[1:])
    if name in _CHANGING and watcher.changes(holder, f"calls {type(holder).__name__}.{name}"):
        watcher.escapes.add(holder, len(holder) if name in ("append", "extend") else 0)
    return function, args, kwargs


def method(watcher: Watcher, function: Any, args: Any, kwargs: Any) -> Call:
    """A function written in C, with or without an object that it is bound to."""
    holder, name = function.__self__, function.__name__
    if is_harmless(holder):
        return with_side_effect(watcher, function, args, kwargs)
    if type(holder) in ATOMS or is_fixed(type(holder)):
        if name == "join":
            return _consuming(watcher, function, args, kwargs)
        return _pure(watcher, function, args, kwargs)
    base = getattr(function, "__objclass__", None)
    if base is object and name == "__setattr__":
        return attributes.set_attribute, (watcher, holder, *args, True), kwargs
    if base is object and name == "__init__":
        return function, args, kwargs
    if isinstance(holder, CONTAINERS):
        return _container_method(watcher, function, args, kwargs)
    raise Foreign
