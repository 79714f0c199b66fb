"""Memory for results. A large one that nobody holds any more is used again.

Fresh pages cost more than a cheap kernel does, and `malloc` soon gives freed ones back.
"""

import sys
import threading
import weakref

import numpy as np

from ..dialects.dtypes import DType
from ..targets.shards import Array

LEAST_BYTES = 2**20
MOST_BYTES = 64 * 2**20
"""Of all the arrays that are remembered."""

_lock = threading.Lock()
_recent: list[Array] = []


def _references(arrays: list[Array], at: int) -> int:
    """Views and buffers count too."""
    return sys.getrefcount(arrays[at]) + weakref.getweakrefcount(arrays[at])


_UNUSED = _references([np.empty(0)], 0)


def new_result(shape: tuple[int, ...], dtype: DType) -> Array:
    array = np.empty(shape, dtype)
    if not LEAST_BYTES <= array.nbytes <= MOST_BYTES // 2 or not _lock.acquire(blocking=False):
        return array
    try:
        layout = (shape, dtype, array.strides)
        for at in reversed(range(len(_recent))):
            if _references(_recent, at) == _UNUSED:
                if (_recent[at].shape, _recent[at].dtype, _recent[at].strides) == layout:
                    array = _recent.pop(at)
                    array.flags.writeable = True
                    break
        _recent.append(array)
        while sum(own.nbytes for own in _recent) > MOST_BYTES:
            del _recent[0]
        return array
    finally:
        _lock.release()
