"""Tells whose code an operation on an object would run: Python's own, or the user's."""

from collections import OrderedDict, defaultdict, deque
from types import FunctionType, GeneratorType
from typing import Any

from ...runtime.sharded import ShardedArray
from ..numpy.values import PLAIN_ARRAYS
from ..recording.traced import is_traced
from .kinds import ATOMS, BUILTIN_CONTAINERS, ITERATORS, builtin_base, class_attribute
from .watcher import Watcher

BUILTIN_TYPES = ATOMS | BUILTIN_CONTAINERS | {*PLAIN_ARRAYS, ShardedArray}


def users_method(watcher: Watcher, holder: Any, name: str) -> Any:
    """The special method, if it is a function written in Python. Otherwise None."""
    if type(holder) in BUILTIN_TYPES or is_traced(holder):
        return None
    method = watcher.class_attribute(type(holder), name)
    return method if type(method) is FunctionType else None


def is_plain_container(watcher: Watcher, value: Any) -> bool:
    """One of Python's own, or of a subclass that leaves all special methods as they are."""
    if (kind := type(value)) in BUILTIN_CONTAINERS:
        return True
    return builtin_base(kind) is not None and not watcher.guards.adds_special_methods(kind)


def keeps_to_itself(watcher: Watcher, container: Any) -> bool:
    """Whether the methods of its base never call those that a subclass overrides."""
    calls_back = builtin_base(type(container)) in (OrderedDict, defaultdict, deque)
    return not calls_back or is_plain_container(watcher, container)


def has_builtin_method(watcher: Watcher, value: Any, name: str) -> bool:
    """Whether it is a container that has this special method from Python's own class."""
    if (kind := type(value)) in BUILTIN_CONTAINERS:
        return True
    if (base := builtin_base(kind)) is None:
        return False
    is_inherited = watcher.class_attribute(kind, name) is class_attribute(base, name)
    return is_inherited and keeps_to_itself(watcher, value)


def is_made_here(watcher: Watcher, value: Any) -> bool:
    """Whether it is an iterator or a view that the call made, which runs only watched code."""
    is_watched = type(value) is GeneratorType and id(value.gi_code) in watcher.codes
    return (is_watched or type(value) in ITERATORS) and not watcher.is_external(value)
