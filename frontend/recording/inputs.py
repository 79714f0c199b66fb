"""A segment's inputs, which it reads only when it runs, and if it can, where they lie.

Until then it retains them, and they may change.
"""

from collections.abc import Sequence
from typing import Any
from weakref import ref

import numpy as np

from ...runtime.aliases import same_bits
from ...runtime.sharded import ShardedArray
from ...targets.shards import Array
from ..execution.steps import Data
from .footprints import repeats_elements
from .traced import Traced

MAX_SPENT_BYTES = 16 * 2**20
"""How much a segment may keep alive that NumPy might have freed, before a graph break."""

LEAST_STRIDED_BYTES = 2**15
"""Smaller arrays with gaps are copied, so that their strides cause no compiles."""


def element_strides(data: Any) -> tuple[int, ...] | None:
    """None for an array that is dense, or that is better copied."""
    if type(data) is not np.ndarray or data.flags.c_contiguous or data.nbytes < LEAST_STRIDED_BYTES:
        return None
    if data.dtype.kind == "c" or not data.flags.aligned or min(data.strides) < 0:
        return None
    if repeats_elements(data):  # BLAS could not read them.
        return None
    return tuple([step // data.itemsize * (n > 1) for step, n in zip(data.strides, data.shape)])


def span_of(array: Any) -> Array:
    """All the memory from its first element to its last."""
    last = sum(step * (n - 1) for step, n in zip(array.strides, array.shape)) // array.itemsize
    words = array.view(f"u{array.itemsize}")  # `as_strided` would lose the dtype of bfloat16.
    span = np.lib.stride_tricks.as_strided(words, (last + 1,), (array.itemsize,), writeable=False)
    return span.view(array.dtype)


class RetainedInputs:
    """The arrays that are new in a segment. A loop over a stream must not keep them all."""

    def __init__(self) -> None:
        self._roots: dict[int, tuple[ref[Traced], int]] = {}
        self._unchecked_bytes = 0
        self.are_too_many = False

    def add(self, root: Traced, data: Data) -> None:
        if id(data) in self._roots:
            return
        if self._unchecked_bytes > MAX_SPENT_BYTES:
            # Whether the program still has a plain array is not known.
            earlier = ((weak(), size) for weak, size in self._roots.values())
            spent = sum(size for each, size in earlier if each is None or each._is_visible)
            self._unchecked_bytes = min(spent, MAX_SPENT_BYTES // 2)
            self.are_too_many |= spent > MAX_SPENT_BYTES
        size = data.size * data.dtype.itemsize
        self._roots[id(data)] = (ref(root), size)
        self._unchecked_bytes += size


def _state_of(data: Any) -> Any:
    if type(data) is not ShardedArray:
        return data.copy("K")
    data._live_alias()
    return data._version


class InputChecks:
    """What a segment's inputs held when unwatched code ran, in a call that forbids graph breaks."""

    def __init__(self) -> None:
        self._seen: list[tuple[Any, Any, str]] = []

    def add(self, roots: Sequence[Traced], code: str) -> None:
        """`roots` begins with those of the last time."""
        self._seen += [(x._memory, _state_of(x._memory), code) for x in roots[len(self._seen) :]]

    def first_suspect(self) -> str | None:
        """If an input has changed, the first code that had the chance."""
        for data, before, code in self._seen:
            is_sharded = type(data) is ShardedArray
            if not (_state_of(data) == before if is_sharded else same_bits(data, before)):
                return code
        return None
