"""What a function in C does with an argument, and how the argument is made ready for that."""

from collections.abc import Callable
from typing import Any

from .watcher import Watcher

Role = Callable[[Watcher, Any], Any]

data: Role = Watcher.prepared
"""It is read. This is the only role that raises `Foreign`, and it has no side effect."""


def kept(_: Watcher, value: Any) -> Any:
    """It is stored or passed on, and never looked into."""
    return value


def iterated(watcher: Watcher, value: Any) -> Any:
    return iteration.iterable(watcher, value)


def compared(watcher: Watcher, value: Any) -> Any:
    return watcher.readable(value, "compares or converts")


def tested(watcher: Watcher, value: Any) -> Any:
    return operators.truth(watcher, value)


def key(watcher: Watcher, value: Any) -> Any:
    return containers.hashable(watcher, value)


def member(watcher: Watcher, value: Any) -> Any:
    return containers.member(watcher, value)


def members(watcher: Watcher, value: Any) -> Any:
    return containers.members(watcher, value)


def pairs(watcher: Watcher, value: Any) -> Any:
    return containers.pairs(watcher, value)


def called(_: Watcher, function: Any) -> Any:
    return calls.Callback(function)


def predicate(_: Watcher, function: Any) -> Any:
    return calls.Callback(bool if function is None else function, tested)


def each(role: Role) -> Role:
    """It is iterated, and its items have this role."""
    return lambda watcher, value: iteration.mapped(watcher, role, value)


# Last, because these lead back to the tables that are made of the roles.
from . import calls, containers, iteration, operators  # noqa: E402
