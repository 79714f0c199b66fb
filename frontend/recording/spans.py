"""Lets compiled code read an array with gaps where it lies, and not from a copy."""

from typing import Any

import numpy as np

from ...targets.shards import Array
from .footprints import repeats_elements

LEAST_BYTES = 2**15
"""Smaller arrays are copied, so that their strides cause no compiles."""


def element_strides(data: Any) -> tuple[int, ...] | None:
    """None for an array that is dense, or that is better copied."""
    if type(data) is not np.ndarray or data.flags.c_contiguous or data.nbytes < LEAST_BYTES:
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
