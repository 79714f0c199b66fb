"""The process's locks. A fork waits for them, so that the child finds nothing half done."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from operator import attrgetter
from typing import Any

RECORDING_LOCK = threading.RLock()
LLVM_LOCK = threading.RLock()

_PACKAGE = __name__.partition(".")[0]
_IN_ORDER = (
    (__name__, "RECORDING_LOCK"),
    ("numba.core.compiler_lock", "global_compiler_lock._lock"),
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


def _half_imported() -> set[str]:
    """Our modules are imported on first use, and xDSL and numba with them."""
    ours = ((name, module) for name, module in sys.modules.copy().items() if _PACKAGE in name)
    return {
        name
        for name, module in ours
        if getattr(getattr(module, "__spec__", None), "_initializing", False)
        and name.partition(".")[0] == _PACKAGE
    }


def _before_fork() -> None:
    awaited = set[str]()
    while True:
        for module, place in _IN_ORDER:
            with suppress(KeyError, AttributeError):
                (lock := attrgetter(place)(sys.modules[module])).acquire()
                _held_for_fork.append(lock)
        if not (names := _half_imported() - awaited):
            return
        _after_fork()
        for name in names:
            import_module(name)  # It waits for the thread that is importing it.
        awaited |= names


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
