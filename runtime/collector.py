"""Keeps Python's garbage collector out of work that makes many lasting objects."""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_pausing_thread: int | None = None


@contextmanager
def collector_paused() -> Iterator[None]:
    """Its passes over all objects would make a large compile take more than linear time."""
    global _pausing_thread
    if not gc.isenabled():
        yield
        return
    try:
        _pausing_thread = threading.get_ident()
        gc.disable()
        yield
    finally:
        _pausing_thread = None
        gc.enable()


def _resume_in_child() -> None:
    global _pausing_thread
    if _pausing_thread not in (None, threading.get_ident()):
        _pausing_thread = None
        gc.enable()


os.register_at_fork(after_in_child=_resume_in_child)
