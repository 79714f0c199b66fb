"""What a function in C does with an argument, and how the argument is made ready for that."""

from collections.abc import Callable
from typing import Any

from . import containers, iteration, operators
from .callbacks import Callback
from .watcher import Watcher

Role = Callable[[Watcher, Any], Any]

data: Role = Watcher.prepared
"""It is read. This is the only role that raises `Foreign`, and it has no side effect."""
iterated: Role = iteration.iterable
tested: Role = operators.truth
key: Role = containers.hashable
member: Role = containers.member
members: Role = containers.members
pairs: Role = containers.pairs


def kept(_: Watcher, value: Any) -> Any:
    """It is stored or passed on, and never looked into."""
    return value


def compared(watcher: Watcher, value: Any) -> Any:
    return watcher.readable(value, "compares or converts")


def called(_: Watcher, function: Any) -> Any:
    return Callback(function)


def predicate(_: Watcher, function: Any) -> Any:
    return Callback(bool if function is None else function, tested)


def each(role: Role) -> Role:
    """It is iterated, and its items have this role."""
    return lambda watcher, value: iteration.mapped(watcher, role, value)
