"""The state of a thread on which a call depends, apart from the objects that it reads."""

from typing import Any

from ...runtime.cpython.reads import Read, dict_entry, itself, nothing, the_key
from ..execution import switches
from ..numpy.active import state
from ..recording.errstate import (
    StateRead,
    errstate_read,
    errstate_token,
    filters_read,
    warning_filters,
)


def surroundings() -> tuple[Any, ...]:
    """While this stays equal, so do the reads of `read_surroundings`."""
    return errstate_token(), [*warning_filters()], switches.current


def read_surroundings(reads: list[Read]) -> list[Any]:
    """Adds those that require the state to be what it is now. It gives what must be kept alive."""
    alive: list[Any] = []
    by_identity: list[StateRead] = [
        (state, getattr, "watcher"),
        (vars(switches), dict_entry, "current"),
        errstate_read(),
    ]
    for holder, reader, key in by_identity:
        alive.append(value := reader(holder, key))
        reads.append(Read(0, the_key, holder, type(holder), nothing, None))
        reads.append(Read(len(reads), reader, key, type(value), id, id(value)))
    holder, reader, key = filters_read()
    reads.append(Read(0, the_key, holder, type(holder), nothing, None))
    reads.append(Read(len(reads), reader, key, list, itself, [*reader(holder, key)]))
    return alive
