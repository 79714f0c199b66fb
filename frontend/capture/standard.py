"""The functions and methods of Python's own library whose behaviour is modelled."""

import abc
import builtins
import cmath
import collections
import copy
import functools
import importlib.util
import itertools
import math
import operator
import random
import sys
import time
import types
from collections.abc import Callable
from functools import partial
from typing import Any

from ...runtime.cpython.reads import dict_entry
from ...runtime.meshes import Mesh
from ..execution.symbolic import pinned, value_of
from ..numpy.members import ARITHMETIC, COMPARISONS
from ..numpy.purity import PURE_METHODS
from ..recording.traced import class_of, is_traced, original_of
from ..trees import leaves_of
from . import attributes, container_methods, containers, iteration, numbers, operators, roles
from .callbacks import Callback
from .kinds import ATOMS, BUILTIN_CONTAINERS, GETTERS, MISSING, builtin_base, is_fixed, name_of
from .roles import Role
from .special_methods import is_made_here, is_plain_container, users_method
from .watcher import Args, Call, Foreign, Kwargs, Watcher

Handler = Callable[[Watcher, Any, Args, Kwargs], Call]

HANDLERS: dict[Any, Handler] = {}


def _handles(*functions: Any) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


# Functions that are called as they are, on arguments that are made ready


def _taking(
    *leading: Role, rest: Role = roles.data, others: Role = roles.data, **named: Role
) -> Handler:
    """`rest` is for further positional arguments, and `others` for further keywords."""

    def handler(watcher: Watcher, function: Any, args: Args, kwargs: Kwargs) -> Call:
        given = [*zip(itertools.chain(leading, itertools.repeat(rest)), args)]
        given += [(named.get(name, others), value) for name, value in kwargs.items()]
        # Data comes first, as it may be `Foreign`, and other roles may have side effects.
        values = [role(watcher, x) if role is roles.data else x for role, x in given]
        for at, (role, value) in enumerate(given):
            if role is not roles.data:
                values[at] = role(watcher, value)
        return function, tuple(values[: len(args)]), dict(zip(kwargs, values[len(args) :]))

    return handler


_pure = _taking()
_MATH = [f for module in (math, cmath) for f in vars(module).values() if type(f) is type(len)]

for _functions, _handler in (
    ((bin, chr, complex, divmod, float, hex, int, oct, ord, pow, range, round), _pure),
    ((operator.index, *GETTERS, itertools.count, Mesh, *_MATH), _pure),
    ((slice, super, object, partial), _taking(rest=roles.kept, others=roles.kept)),
    ((types.SimpleNamespace,), _taking(others=roles.kept)),
    ((list, tuple, enumerate, collections.deque), _taking(roles.iterated, iterable=roles.iterated)),
    ((itertools.islice, itertools.pairwise, itertools.cycle), _taking(roles.iterated)),
    ((itertools.combinations, itertools.permutations), _taking(roles.iterated)),
    ((zip, itertools.chain, itertools.product), _taking(rest=roles.iterated)),
    ((itertools.zip_longest,), _taking(rest=roles.iterated, fillvalue=roles.kept)),
    ((itertools.chain.from_iterable,), _taking(roles.each(roles.iterated))),
    ((itertools.repeat,), _taking(roles.kept)),
    ((set, frozenset), _taking(roles.members)),
    ((dict, collections.OrderedDict), _taking(roles.pairs, others=roles.kept)),
    ((dict.fromkeys,), _taking(roles.each(roles.key), roles.kept)),
    ((collections.defaultdict,), _taking(roles.kept, roles.pairs, others=roles.kept)),
    ((map,), _taking(roles.called, rest=roles.iterated)),
    ((filter,), _taking(roles.predicate, roles.iterated)),
    ((itertools.starmap,), _taking(roles.called, roles.each(roles.iterated))),
    ((functools.reduce,), _taking(roles.called, roles.iterated, roles.kept, initial=roles.kept)),
    ((any, all), _taking(roles.each(roles.tested))),
    ((math.prod, math.fsum), _taking(roles.each(roles.compared))),
):
    _handles(*_functions)(_handler)


@_handles(itertools.accumulate)
def _accumulate(watcher: Watcher, function: Any, args: Args, kwargs: Kwargs) -> Call:
    if len(args) == 1 and not kwargs.keys() - {"initial"}:
        args = (*args, operator.add)
    if len(args) != 2 or args[1] is None:
        raise Foreign
    handler = _taking(roles.iterated, roles.called, initial=roles.kept)
    return handler(watcher, function, args, kwargs)


@_handles(min, max, sorted)
def _ordering(watcher: Watcher, function: Any, args: Args, kwargs: Kwargs) -> Call:
    """The items are compared through a key, so that the results are the items themselves."""
    key = kwargs.get("key")
    key = partial(roles.compared, watcher) if key is None else Callback(key, roles.compared)
    role = roles.iterated if len(args) == 1 else roles.kept
    handler = _taking(rest=role, key=roles.kept, default=roles.kept)
    return handler(watcher, function, args, kwargs | {"key": key})


@_handles(ascii, format, repr, str)
def _text(watcher: Watcher, function: Any, args: Args, kwargs: Kwargs) -> Call:
    return function, watcher.for_text(args), watcher.for_text(kwargs)


@_handles(print)
def with_side_effect(watcher: Watcher, function: Any, args: Args, kwargs: Kwargs) -> Call:
    """It keeps state or shows something, but touches no array other than its arguments."""
    prepared = watcher.prepared((args, kwargs))
    if function is not print and any(map(is_traced, leaves_of(prepared))):
        raise Foreign
    watcher.side_effect(f"calls {name_of(function)}")
    return function, *prepared


@_handles(id)
def _identity(watcher: Watcher, function: Any, args: Args, kwargs: Kwargs) -> Call:
    recorder = watcher.recorder
    recorder.journal.refuse("it calls id")
    if recorder.forbids_breaks is None and recorder.mesh is None and not recorder.tapes:
        for x in args:  # It must have the identity now that it will have as a plain array.
            if is_traced(x) and not x._is_scalar and x._root()._recorder is recorder:
                recorder.hand_over(x, "id")
    return function, tuple([original_of(pinned(x)) for x in args]), kwargs


def is_harmless(receiver: Any) -> bool:
    """Whether its methods are all for `with_side_effect`."""
    kind = type(receiver)
    return receiver is time or kind is random.Random or kind.__module__.startswith("numpy.random.")


@_handles(object.__new__, tuple.__new__)
def _new(watcher: Watcher, function: Any, args: Args, kwargs: Kwargs) -> Call:
    """An instance with a finalizer has a side effect."""
    if not args or not isinstance(args[0], type):
        raise Foreign
    if watcher.class_attribute(args[0], "__del__") is not MISSING:
        watcher.lose_track(f"makes a {args[0].__name__}, which has a finalizer")
    return _taking(roles.kept, roles.iterated)(watcher, function, args, kwargs)


@_handles(reversed)
def _reversed(watcher: Watcher, function: Any, args: Args, kwargs: Kwargs) -> Call:
    if len(args) != 1:
        raise Foreign
    watcher.guards.pin_items(args[0])
    if type(args[0]) is tuple:
        return function, (iteration.iterable(watcher, args[0]),), kwargs
    if is_plain_container(watcher, args[0]) or is_made_here(watcher, args[0]):
        return function, args, kwargs
    if method := users_method(watcher, args[0], "__reversed__"):
        return watcher.resolve(method, args, kwargs)
    return _pure(watcher, function, args, kwargs)


@_handles(callable)
def _callable(watcher: Watcher, function: Any, args: Args, kwargs: Kwargs) -> Call:
    for value in args:
        watcher.class_attribute(type(value), "__call__")
    return function, args, kwargs


@_handles(type)
def _type(watcher: Watcher, function: Any, args: Args, kwargs: Kwargs) -> Call:
    if len(args) != 1:
        raise Foreign
    return class_of, args, kwargs


@_handles(copy.copy, copy.deepcopy)
def _copy(watcher: Watcher, function: Any, args: Args, kwargs: Kwargs) -> Call:
    if len(args) != 1 or kwargs:
        raise Foreign
    watcher.guards.pin_items(args[0])
    is_shallow = function is copy.copy and type(args[0]) in BUILTIN_CONTAINERS
    return (function, args, kwargs) if is_shallow else _pure(watcher, function, args, kwargs)


# Functions that are performed here


def _performed_by(function: Any, performer: Callable[..., Any], *counts: int) -> None:
    """For these numbers of positional arguments."""

    def handler(watcher: Watcher, _: Any, args: Args, kwargs: Kwargs) -> Call:
        if len(args) not in counts or kwargs.keys() - ({"start"} if function is sum else set()):
            raise Foreign
        return performer, (watcher, *args), kwargs

    HANDLERS[function] = handler


def _sum(watcher: Watcher, items: Any, /, start: Any = 0) -> Any:
    sum((), start)  # It refuses strings.
    items = iter(iteration.iterable(watcher, items))
    # Python's own sum of floats is compensated.
    terms: list[Any] = []
    for item in items:
        if type(value_of(item)) not in ATOMS or type(value_of(start)) not in ATOMS:
            total = numbers.summed(watcher, terms, start) if terms else start
            for each in itertools.chain([item], items):
                total = operators.binary(watcher, total, each, "add")
            return total
        terms.append(item)
    return numbers.summed(watcher, terms, start) if terms else start


def _name(name: Any) -> str:
    if not isinstance(name, str):
        raise TypeError(f"attribute name must be string, not {type(name).__name__!r}")
    return str.__str__(name)


def _getattr(watcher: Watcher, holder: Any, name: Any, default: Any = MISSING, /) -> Any:
    try:
        if is_traced(holder) and default is not MISSING and not hasattr(holder.__class__, name):
            return default
        return attributes.get_attribute(watcher, holder, _name(name))
    except AttributeError:
        if default is MISSING:
            raise
        return default


def _hasattr(watcher: Watcher, holder: Any, name: Any) -> bool:
    absent = object()
    return _getattr(watcher, holder, name, absent) is not absent


def _vars(watcher: Watcher, holder: Any) -> Any:
    if (attributes := _getattr(watcher, holder, "__dict__", None)) is None:
        raise TypeError("vars() argument must have __dict__ attribute")
    return attributes


def apply_getter(watcher: Watcher, getter: Any, holder: Any) -> Any:
    """Call an `itemgetter` or an `attrgetter`."""

    def get(key: Any) -> Any:
        if type(getter) is operator.itemgetter:
            return containers.get_item(watcher, holder, key)
        return functools.reduce(partial(_getattr, watcher), key.split("."), holder)

    keys = getter.__reduce__()[1]
    return get(keys[0]) if len(keys) == 1 else tuple(map(get, keys))


def has_plain_keys(getter: Any) -> bool:
    return ATOMS.issuperset(map(type, getter.__reduce__()[1]))


def _alternatives(classes: Any) -> list[Any]:
    if type(classes) is types.UnionType:
        classes = classes.__args__
    if type(classes) is not tuple:
        return [classes]
    return [kind for part in classes for kind in _alternatives(part)]


_BY_CLASS_ALONE = (type, abc.ABCMeta)


def _checks_classes(watcher: Watcher, classes: Any) -> bool:
    """Whether Python's own code decides what is an instance of them, and by its class alone."""
    for name in ("__instancecheck__", "__subclasscheck__"):
        known = [vars(metaclass)[name] for metaclass in _BY_CLASS_ALONE]
        for kind in _alternatives(classes):
            if not any(watcher.class_attribute(type(kind), name) is x for x in known):
                return False
    return True


def _issubclass(watcher: Watcher, kind: Any, classes: Any) -> bool:
    if not issubclass(type(kind), type) or not _checks_classes(watcher, classes):
        return watcher.opaque("issubclass", issubclass, kind, classes)
    if kind in ATOMS and all(type(x) is type for x in _alternatives(classes)):
        return issubclass(kind, classes)
    # A class can be registered later, or be given other bases.
    guards = watcher.guards
    return guards.read(guards.constant(kind), issubclass, tuple(_alternatives(classes)))


def _isinstance(watcher: Watcher, value: Any, classes: Any) -> bool:
    value = value_of(value) if _checks_classes(watcher, classes) else value
    has_plain_class = is_traced(value) or attributes.has_usual_class(watcher, value)
    if not has_plain_class or not _checks_classes(watcher, classes):
        return watcher.opaque("isinstance", isinstance, value, classes)
    return _issubclass(watcher, value.__class__ if is_traced(value) else type(value), classes)


def _import(watcher: Watcher, name: str, namespace: Any, _: Any, names: Any, level: int) -> Any:
    """As the `import` statement calls `__import__`."""
    guards, args = watcher.guards, (name, namespace, None, names, level)
    modules, full = guards.constant(sys.modules), name
    if level and type(package := namespace.get("__package__")) is str and package:
        full = importlib.util.resolve_name("." * level + name, package)
    wanted = (full,) if names else (full, full.partition(".")[0])
    found = [guards.read(modules, dict_entry, each) for each in wanted]
    is_loaded = all(type(module) is types.ModuleType for module in found)
    if is_loaded and all(each in vars(found[0]) for each in names or ()):
        return IMPORT(*args)
    return watcher.opaque(f"the import of {full}", IMPORT, *args)


IMPORT = builtins.__import__

_performed_by(sum, _sum, 1, 2)
_performed_by(getattr, _getattr, 2, 3)
_performed_by(vars, _vars, 1)
_performed_by(hasattr, _hasattr, 2)
_performed_by(setattr, lambda w, x, name, y: attributes.set_attribute(w, x, _name(name), y), 3)
_performed_by(isinstance, _isinstance, 2)
_performed_by(issubclass, _issubclass, 2)
_performed_by(len, operators.length, 1)
_performed_by(bool, operators.truth, 1)
_performed_by(iter, iteration.iterator, 1)
_performed_by(next, iteration.step, 1, 2)
_performed_by(operator.getitem, containers.get_item, 2)
_performed_by(operator.setitem, containers.set_item, 3)
if type(IMPORT) is types.BuiltinFunctionType:
    _performed_by(IMPORT, _import, 5)
_performed_by(abs, partial(operators.unary, name="abs"), 1)
for _word in ("abs", "neg", "pos", "invert"):
    _performed_by(getattr(operator, _word), partial(operators.unary, name=_word), 1)
for _word in ARITHMETIC | COMPARISONS:
    for _in_place in (False, True) if _word in ARITHMETIC else (False,):
        _performer = partial(operators.binary, name=_word, in_place=_in_place)
        _performed_by(operators.function_named(_word, _in_place), _performer, 2)


_OF_NUMPYS_ATOMS = PURE_METHODS | {"is_integer", "bit_count", "newbyteorder"}


def method(watcher: Watcher, function: Any, args: Args, kwargs: Kwargs) -> Call:
    """A function written in C, with or without an object that it is bound to."""
    holder, name = function.__self__, function.__name__
    if is_harmless(holder):
        return with_side_effect(watcher, function, args, kwargs)
    if holder is not None and (type(holder) in ATOMS or is_fixed(type(holder))):
        if name == "join":
            return _taking(roles.each(roles.compared))(watcher, function, args, kwargs)
        if type(holder) in (int, float, complex, str, bytes, range) or name in _OF_NUMPYS_ATOMS:
            return _text(watcher, function, args, kwargs)
    base = getattr(function, "__objclass__", None)
    if base is object and name == "__setattr__" and len(args) == 2:
        setter = object.__setattr__
        return attributes.set_attribute, (watcher, holder, _name(args[0]), args[1], setter), kwargs
    if base is object and name == "__init__":
        return function, args, kwargs
    if builtin_base(type(holder)) is not None:
        return container_methods.resolve_method(watcher, function, args, kwargs)
    raise Foreign
