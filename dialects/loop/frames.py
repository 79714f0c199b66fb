"""The contract between a compiled loop function and `runtime/loops.py` or `entries.ll`.

They share a *frame* of 64-bit words, to which the context's `BUFFERS` points. An integer lies there
widened with its sign, a boolean as 0 or 1, a float as a double, and a memref as its address.
"""

from typing import NamedTuple

EXIT, REASON = 0, 1
"""The words that the function writes as it leaves. The first is a position in `exits`, plus 1."""
HEAP, HEAP_WORDS = 2, 4
"""A `%Heap` of `runtime/native/blocks.ll`, which owns all that the function has allocated."""
VALUES = HEAP + HEAP_WORDS
"""The arguments, and later the state's values. Copies of arrays from the stack follow those."""

CAPACITY, SIZE = -2, -1
"""The words before each block of memory: the bytes that it can hold, and those in use."""


class LoopSignature(NamedTuple):
    """Types are written as for `struct`: `q` for an integer or a memref, `?` and `d`."""

    name: str
    arguments: str
    exits: tuple[tuple[int, str], ...]
    """The site and the types of each state."""
    frame_words: int
    allocates: bool
