"""Runs an action once the program's own exit handlers have run."""

import atexit
from collections.abc import Callable


class _OnRelease:
    def __init__(self, action: Callable[[], object]) -> None:
        self._action = action

    def __call__(self) -> None:
        pass

    def __del__(self) -> None:
        self._action()


def after_exit_handlers(action: Callable[[], object]) -> None:
    """`atexit` drops all handlers after the last has run, even one that came too late to run."""
    atexit.register(_OnRelease(action))
