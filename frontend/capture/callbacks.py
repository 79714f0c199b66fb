"""Objects through which the interpreter, or other code in C, calls back into watched code."""

from collections.abc import Callable
from typing import Any

from ..numpy.active import state
from . import attributes
from .kinds import class_attribute
from .watcher import Watcher


class Callback:
    """Lets code in C call a function as watched code would. `after` takes each result."""

    def __init__(self, function: Any, after: Callable[[Watcher, Any], Any] | None = None) -> None:
        self._function, self._after = function, after

    def __call__(self, *args: Any) -> Any:
        if (watcher := state.watcher) is None:
            return self._function(*args)
        result = watcher.call(self._function, *args)
        return result if self._after is None else self._after(watcher, result)


class Manager:
    """Calls a context manager's methods as watched code would."""

    def __init__(self, manager: Any) -> None:
        self._manager = manager

    def _call(self, name: str, *args: Any) -> Any:
        manager, watcher = self._manager, state.watcher
        if watcher is None:
            stored = class_attribute(type(manager), name)
            get = getattr(type(stored), "__get__", lambda stored, *_: stored)
            return get(stored, manager, type(manager))(*args)
        stored = watcher.class_attribute(type(manager), name)
        return watcher.call(attributes.bound(watcher, stored, manager, type(manager)), *args)

    def __enter__(self) -> Any:
        return self._call("__enter__")

    def __exit__(self, *exception: Any) -> Any:
        return self._call("__exit__", *exception)
