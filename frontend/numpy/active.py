"""Which recorder takes the array operations of this thread."""

import threading
from typing import Any

from ..recording.recorder import Recorder


class ThreadState(threading.local):
    recorder: Recorder | None = None
    """That of the jitted call whose code is running, or of the lazy op being recorded."""
    lazy: Recorder | None = None
    watcher: Any = None
    """What `capture` knows of the jitted call."""


state = ThreadState()


def current() -> Recorder:
    recorder = state.recorder
    assert recorder is not None
    return recorder


class Unrecorded:
    """Runs its block as if outside any jitted call."""

    def __enter__(self) -> None:
        self._outer = state.recorder, state.watcher
        state.recorder = state.watcher = None

    def __exit__(self, *_: object) -> None:
        state.recorder, state.watcher = self._outer
