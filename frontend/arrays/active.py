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


class Recording:
    """Runs its block under this recorder and watcher. With None, as if outside any call."""

    def __init__(self, recorder: Recorder | None, watcher: Any = None) -> None:
        self._other = recorder, watcher

    def _swap(self, *_: object) -> None:
        outer = state.recorder, state.watcher
        (state.recorder, state.watcher), self._other = self._other, outer

    __enter__ = __exit__ = _swap
