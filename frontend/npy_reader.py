"""Reads parts of a `.npy` file, all from the version that was there when it was opened."""

import math
import os
import tokenize
from typing import BinaryIO

import numpy as np
from numpy.typing import DTypeLike

from ..dialects.support.dtypes import DType, is_bfloat16
from ..targets.shards import Array

BLOCK_BYTES = 1 << 24
"""The most for one system call, which bounds temporary memory and the wait for Ctrl-C."""
SHORTEST_RUN = 4096
"""In bytes. A system call for each shorter run would cost more than moving the data does."""


def _header(file: BinaryIO) -> tuple[tuple[int, ...], bool, DType]:
    formats = np.lib.format
    major, minor = formats.read_magic(file)
    if major not in (1, 2, 3) or minor:
        raise ValueError(f"its format has the unknown version {major}.{minor}")
    read = formats.read_array_header_1_0 if major == 1 else formats.read_array_header_2_0
    shape, is_fortran, dtype = read(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects")
    if min(shape, default=0) < 0 or dtype.shape:
        raise ValueError(f"its header is damaged: {dtype} of shape {shape}")
    if os.fstat(file.fileno()).st_size < file.tell() + math.prod(shape) * dtype.itemsize:
        raise ValueError(f"it is too short for {dtype} of shape {shape}")
    return shape, is_fortran, dtype


class NpyReader:
    """It does not map the file, as the process would die if another program then shortened it."""

    def __init__(self, file: BinaryIO, name: str, wanted: DTypeLike | None) -> None:
        self._file, self._name = file, name
        self._version = self._present_version()
        try:
            self.shape, self._is_fortran, self._dtype = _header(file)
            self._start = file.tell()
        except (ValueError, TypeError, EOFError, SyntaxError, tokenize.TokenError) as error:
            raise ValueError(f"{name} is not a whole .npy file of numbers: {error}") from None
        if self._dtype.kind == "V" and self._dtype.names is None:
            # That is how NumPy saves bfloat16. Read as any other type, the values would be wrong.
            if wanted is None or not is_bfloat16(np.dtype(wanted)) or self._dtype.itemsize != 2:
                raise TypeError(f"{name} holds raw items, such as bfloat16; pass that as dtype=")
            self._dtype = np.dtype(wanted)

    def _present_version(self) -> tuple[int, ...]:
        status = os.fstat(self._file.fileno())
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns

    def is_as(self, other: "NpyReader") -> bool:
        """Whether both read the same version of the same file."""
        return self._version == other._version

    def check_unchanged(self) -> None:
        """`np.save` and `cp` write into the old file, and not a new one."""
        if self._present_version() != self._version:
            raise ValueError(f"{self._name} was overwritten while it was being read")

    def _fill(self, array: Array, offset: int) -> None:
        raw = array.reshape(-1).view(np.uint8)
        while raw.size:
            if not (count := os.preadv(self._file.fileno(), [raw[:BLOCK_BYTES].data], offset)):
                raise ValueError(f"{self._name} was shortened while it was being read")
            raw, offset = raw[count:], offset + count

    def _read(self, part: Array, shape: tuple[int, ...], index: tuple[slice, ...], at: int) -> None:
        """Of the dense array of this shape that begins at that byte."""
        if not shape:
            return self._fill(part, at)
        row_bytes, (rows, *inner) = math.prod(shape[1:]) * part.itemsize, index
        at += rows.start * row_bytes
        if part.shape[1:] == shape[1:]:
            self._fill(part, at)
        elif row_bytes > 8 * SHORTEST_RUN:
            for row in range(len(part)):
                self._read(part[row], shape[1:], tuple(inner), at + row * row_bytes)
        else:  # Short rows are read whole, many in one system call, and are cut in a small buffer.
            step = max(BLOCK_BYTES // 16 // row_bytes, 1)
            for first in range(0, len(part), step):
                block = np.empty((min(step, len(part) - first), *shape[1:]), part.dtype)
                self._fill(block, at + first * row_bytes)
                part[first : first + step] = block[:, *inner]

    def read(self, index: tuple[slice, ...]) -> Array:
        """The elements at these ranges, which have a start and a stop within the array."""
        order = -1 if self._is_fortran else 1
        part = np.empty([entry.stop - entry.start for entry in index[::order]], self._dtype)
        if part.size:
            self._read(part, self.shape[::order], index[::order], self._start)
        return part.T if self._is_fortran else part
