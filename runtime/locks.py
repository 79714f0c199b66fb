"""The process's locks. A fork waits for them, so that the child finds nothing half done."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from operator import attrgetter
from typing import Any

from .signals import LAZY_PACKAGES

RECORDING_LOCK = threading.RLock()
"""Held while any trace grows, compiles or runs, as one thread may flush another's lazy arrays."""
LLVM_LOCK = threading.RLock()

_IMPORTER: Any = import_module("importlib._bootstrap")
_IN_ORDER = (
    (__name__, "RECORDING_LOCK"),
    (f"{__package__}.numba_support", "COMPILER_LOCK"),
    (__name__, "LLVM_LOCK"),
    ("llvmlite.binding.ffi", "lib._lock._lock"),
)
"""Each lock's module and place in it, from the outermost."""

_held_for_fork: list[Any] = []


@contextmanager
def others_may_record() -> Iterator[None]:
    """For a wait that may end only when another thread has had its turn."""
    lock: Any = RECORDING_LOCK
    state = None
    try:
        if lock._is_owned():
            state = lock._release_save()
        yield
    finally:
        if state is not None:
            lock._acquire_restore(state)


def _being_imported() -> set[str]:
    return {x for x in _IMPORTER._module_locks.copy() if x.partition(".")[0] in LAZY_PACKAGES}


def _before_fork() -> None:
    if "numba" in sys.modules:  # The program itself may be compiling with it.
        with suppress(ImportError):
            from . import numba_support  # noqa: F401
    awaited = set[str]()
    while True:
        for module, place in _IN_ORDER:
            with suppress(KeyError, AttributeError):
                (lock := attrgetter(place)(sys.modules[module])).acquire()
                _held_for_fork.append(lock)
        if not (names := _being_imported() - awaited):
            return
        _after_fork()
        for name in names:
            _IMPORTER._lock_unlock_module(name)
        awaited |= names


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
