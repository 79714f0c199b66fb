"""The base of `grad`, `per_shard` and others that record a user's function in their own way."""

import functools
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, SupportsIndex

from ..dialects.support.errors import CompileError
from ..dialects.support.mesh import Mesh
from .capture.kinds import Callee
from .capture.watcher import Watcher
from .execution.stats import Stats
from .jit import Jitted, name_leading_to
from .numpy.active import state


class Wrapper(Callee):
    """Within a jitted call it is part of that. Called alone, it is jitted by itself."""

    _takes_symbols = True

    def __init__(self, function: Callable[..., Any], name: str, mesh: Mesh | None = None) -> None:
        if not callable(function):
            raise TypeError(f"{name} takes a function, not {function!r}")
        functools.update_wrapper(self, function, updated=())
        self._function, self._maker, self._kind = function, state.watcher, name
        self._mesh = mesh or (function._mesh if isinstance(function, Wrapper | Jitted) else None)
        self._jitted: Jitted | None = None

    @property
    def stats(self) -> Stats:
        """Of its calls from outside any jitted function. The others count for their callers."""
        self._jitted = self._jitted or self._new_jitted()
        return self._jitted.stats

    def __repr__(self) -> str:
        return f"<{self._kind} of {self._function!r}>"

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """By name, as for a function, if the name leads here."""
        return name_leading_to(self) or super().__reduce_ex__(protocol)

    def _entry(self, /, *args: Any, **kwargs: Any) -> Any:
        if (watcher := state.watcher) is None:
            return self._alone(args, kwargs)
        if self._maker is not watcher:
            watcher.guards.include(self._function)
        recorder = watcher.recorder
        try:
            result = self._within(watcher, args, kwargs)
            if recorder.refusal is not None:
                raise recorder.refusal
        except CompileError as error:
            if error is recorder.refusal and not recorder.tapes and not recorder.forbids_breaks:
                recorder.refusal = None  # It has come out, and its caller may do without it.
            raise
        return result

    def _alone(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        self._jitted = self._jitted or self._new_jitted()
        return self._jitted(*args, **kwargs)

    def _new_jitted(self) -> Jitted:
        return Jitted(self, self._mesh)

    def _within(self, watcher: Watcher, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError
