"""How a loop function has ended, whether it ran as machine code or in the interpreter."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..dialects.support.dtypes import DType
from .shards import Array

Shape = tuple[int, ...]

_LOWEST = 64
_ALL_MEMORY = memoryview((ctypes.c_char * 2**60).from_address(_LOWEST))
"""An array at any address is quickly made as a part of this."""


def memory_at(address: int, size: int) -> memoryview:
    return _ALL_MEMORY[address - _LOWEST : address - _LOWEST + size].cast("B")


def is_dense(dtype: DType, shape: Shape, strides: Shape) -> bool:
    """Whether the elements fill their memory, in some order of the dimensions."""
    expected = dtype.itemsize
    for stride, extent in sorted(zip(strides, shape)):
        if extent != 1 and stride != expected:
            return False
        expected *= extent
    return True


class Exit:
    """A state and a reason. What the function has allocated lasts as long as this does."""

    __slots__ = ("_owners", "error", "reason", "site", "values")

    site: int
    reason: int
    values: tuple[Any, ...]
    """The state's operands, as ints, bools and floats. A memref is its address."""
    error: BaseException | None
    """What is to be raised, if the reason is INTERRUPTED."""
    _owners: dict[int, Array]
    """The array that owns the contents of each block which has been asked for."""

    def array(self, address: int, dtype: DType, shape: Shape, offset: int, strides: Shape) -> Array:
        """An array on memory that `loop.alloc` made. The offset and the strides are in bytes.

        The first array on a block owns it, as one from NumPy would, if it is all of the block.
        Otherwise it is a view, like any other that lies differently. So ask for whole arrays first.
        """
        dtype = np.dtype(dtype)
        if (owner := self._owners.get(address)) is None:
            size = self._size_of(address)
            is_whole = not offset and math.prod(shape) * dtype.itemsize == size
            if is_whole and (not size or is_dense(dtype, shape, strides)):
                owner = self._owners[address] = self._new_owner(address, dtype, shape, strides)
                return owner
            item = np.dtype(np.uint8) if size % dtype.itemsize else dtype
            flat = (size // item.itemsize,), (item.itemsize,)
            owner = self._owners[address] = self._new_owner(address, item, *flat)
        if 0 in shape:
            return np.empty(shape, dtype)
        if not offset and (dtype, shape, strides) == (owner.dtype, owner.shape, owner.strides):
            return owner
        return np.ndarray(shape, dtype, owner.ravel("K"), offset, strides)

    def arrays(
        self, addresses: Sequence[int], dtype: DType, shape: Shape, offset: int, strides: Shape
    ) -> list[Array]:
        """`array` for each address, and quicker. Where an address recurs, so does its array."""
        made = {x: self.array(x, dtype, shape, offset, strides) for x in dict.fromkeys(addresses)}
        return [made[address] for address in addresses]

    def _size_of(self, address: int) -> int:
        raise NotImplementedError

    def _new_owner(self, address: int, dtype: DType, shape: Shape, strides: Shape) -> Array:
        """A dense array with the contents of the whole block."""
        if 0 in shape:
            return np.empty(shape, dtype)
        return np.ndarray(shape, dtype, _ALL_MEMORY, address - _LOWEST, strides).copy("K")
