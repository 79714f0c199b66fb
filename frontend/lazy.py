"""`mw.lazy`, and the switches that it shares with `mw.jit`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import ref

import numpy as np
from numpy.typing import ArrayLike

from ..dialects.support.dtypes import compiles
from ..runtime.locks import RECORDING_LOCK
from .execution import switches
from .execution.job import Job
from .execution.programs import Programs, trace_text
from .execution.stats import Stats
from .numpy.active import state
from .numpy.tracer import Tracer
from .recording.flush import structure_for
from .recording.recorder import Recorder
from .recording.segment import live_roots
from .recording.traced import is_traced

_programs = Programs()


def _thread_recorder() -> Recorder:
    if state.lazy is None:
        state.lazy = Recorder(LazyArray, _programs, is_lazy=True)
    return state.lazy


class LazyArray(Tracer):
    """Made by `mw.lazy`. It works as an `np.ndarray`, and computes when its elements are needed."""

    _default_recorder = staticmethod(_thread_recorder)
    _rows_read: tuple[tuple[Any, ref[Any]], ...] = ()
    """The last two, each with its position and the instruction that read it."""

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        if type(index) is int and type(item) is LazyArray:
            self._rows_read = (*self._rows_read[-1:], ((index, _instruction()), ref(item)))
        return item

    def __setitem__(self, index: Any, value: Any) -> None:
        """Compiled code that sees no array in this, as NumPy's `shuffle`, swaps rows as in a list.

        Only such code can do `x[i], x[j] = x[j], x[i]` within one instruction. There the row that
        is about to be overwritten keeps its values, as an item of a list would.
        """
        if type(index) is int and len(self._rows_read) == 2:
            ((_, first_at), first), (last_read, last) = self._rows_read
            is_swap = first() is value and last_read == (index, first_at)
            if is_swap and first_at == _instruction() and (row := last()) is not None:
                with RECORDING_LOCK:
                    kept = row.copy()[...]
                    vars(row).clear()
                    vars(row).update(vars(kept))
        super().__setitem__(index, value)


def _instruction() -> tuple[Any, int] | None:
    """That which called the method that calls this."""
    frame = sys._getframe(1).f_back
    return frame and (frame.f_code, frame.f_lasti)


class _Lazy:
    """`mw.lazy(a)` gives an array that records what is done with it, until elements are needed."""

    def __call__(self, array: ArrayLike, /) -> Any:
        """A lazy copy of the array. Inside a jitted call it is an ordinary copy."""
        if state.recorder is not None or (is_traced(array) and array._root()._recorder.is_lazy):  # pyright: ignore
            return np.copy(array if state.watcher is None else state.watcher.see(array))
        if isinstance(array, np.ndarray) and array.__class__ not in (np.ndarray, np.memmap):
            raise TypeError(f"lazy takes a plain array, not a {type(array).__name__}")
        copy = np.array(array, order="K")
        if not compiles(copy.dtype):
            return copy  # Nothing that is done with it could be recorded.
        with RECORDING_LOCK:
            value = _thread_recorder().holding(copy)
        value._root()._owner = ref(value)
        return value

    @property
    def stats(self) -> Stats:
        """What the lazy arrays of all threads have done so far."""
        return _programs.stats

    def pending(self) -> str:
        """The ops that this thread has recorded and still needs, as IR. Nothing is run."""
        with RECORDING_LOCK:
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
        with RECORDING_LOCK:
            switches.current = wanted
            if state.lazy is not None:
                state.lazy.segment.limit = 0

    before = switches.current
    use(before.changed(changes))
    try:
        yield
    finally:
        use(before)
