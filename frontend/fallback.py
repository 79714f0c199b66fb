"""Runs in NumPy what has no lowering, and lets tracing go on with the results."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..dialects.errors import describe
from .locations import user_location
from .recorder import active_recorder
from .traced import Traced
from .trees import map_leaves

_CANNOT_ALIAS = (type(None), bool, int, float, complex, str, bytes, np.generic, np.dtype)


def run_in_numpy(reason: str, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    recorder = active_recorder()
    if recorder is not None:
        recorder.hand_over([], reason)
        recorder.count_fallback(reason)
    given: dict[int, tuple[Any, Any]] = {}

    def unwrap(leaf: Any) -> Any:
        if isinstance(leaf, Traced):
            (array,) = leaf._recorder.hand_over([leaf], reason)
            given[id(array)] = (array, leaf)
            return array[()] if leaf._is_scalar else array
        if isinstance(leaf, np.ndarray):
            given[id(leaf)] = (leaf, leaf)
            if recorder is not None:
                recorder.expose(leaf)
        return leaf

    def wrap(leaf: Any) -> Any:
        if recorder is None or isinstance(leaf, _CANNOT_ALIAS):
            return leaf
        if id(leaf) in given:
            return given[id(leaf)][1]
        if type(leaf) is np.ndarray:
            return recorder.holding(leaf)
        # An iterator or a buffer, through which the operands may be written later.
        for array, _ in given.values():
            recorder.expose(array)
        return leaf

    args, kwargs = map_leaves(unwrap, (args, kwargs))
    try:
        result = function(*args, **kwargs)
    except Exception as error:
        if recorder is not None:
            error.add_note(describe(f"raised by {reason}", user_location()))
        raise
    return map_leaves(wrap, result)
