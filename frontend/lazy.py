"""`mw.lazy`, and the switches that it shares with `mw.jit`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .arrays.active import state
from .arrays.tracer import Tracer
from .recording import switches
from .recording.flush import live_roots, structure_for
from .recording.job import Job
from .recording.locking import LOCK
from .recording.programs import Programs, trace_text
from .recording.recorder import Recorder
from .recording.stats import Stats
from .recording.traced import is_traced

_programs = Programs()


def _thread_recorder() -> Recorder:
    if state.lazy is None:
        state.lazy = Recorder(LazyArray, _programs, is_lazy=True)
    return state.lazy


class LazyArray(Tracer):
    """Made by `mw.lazy`. It works as an `np.ndarray`, and computes when a value is looked at."""

    @staticmethod
    def _recorder_now() -> Recorder:
        return state.recorder or _thread_recorder()


class _Lazy:
    """`mw.lazy(a)` gives an array that records what is done with it, until a value is looked at."""

    def __call__(self, array: ArrayLike, /) -> Any:
        """A lazy copy of the array. Inside a jitted call it is an ordinary copy."""
        if state.recorder is not None or (is_traced(array) and isinstance(array, LazyArray)):
            return np.copy(array if state.watcher is None else state.watcher.see(array))
        if isinstance(array, np.ndarray) and array.__class__ not in (np.ndarray, np.memmap):
            raise TypeError(f"lazy takes a plain array, not a {type(array).__name__}")
        with LOCK:
            return _thread_recorder().holding(np.array(array, order="K"))

    @property
    def stats(self) -> Stats:
        """What the lazy arrays of all threads have done so far."""
        return _programs.stats

    def pending(self) -> str:
        """The ops that this thread has recorded and still needs, as IR. Nothing is run."""
        with LOCK:
            recorder = state.recorder or _thread_recorder()
            roots = live_roots(recorder.segment)
            return (
                trace_text(Job(structure_for(recorder, roots), recorder.segment)) if roots else ""
            )


lazy = _Lazy()


@contextmanager
def tracing(**changes: Any) -> Iterator[None]:
    """Set switches for all threads, within a `with` block.

    `engine` is "auto", "compiler" or "interpreter". `print_traces` prints each trace as it runs.
    `max_length` bounds a trace's steps. `flush_until=n` runs each of the block's first n ops
    alone, and `flush_from=n` each from the n-th on.
    """

    def use(wanted: switches.Switches) -> None:
        with LOCK:
            switches.current = wanted
            if state.lazy is not None:
                state.lazy.segment.limit = 0

    before = switches.current
    use(before.changed(changes))
    try:
        yield
    finally:
        use(before)
