"""Runs a compiled loop function. `dialects/loop/frames.py` has the contract between the two."""

import math
import struct
from array import array
from collections.abc import Callable, Sequence
from ctypes import PYFUNCTYPE, c_int64, c_void_p, py_object
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..dialects.loop import frames
from ..dialects.loop.exits import INTERRUPTED
from ..dialects.support.dtypes import DType
from ..targets.loop_exit import Exit, Shape, is_dense
from ..targets.shards import Array
from .cpython.objects import Tables, as_method
from .native.library import Library, support_addresses
from .thread_pool import share_threads

LEAST_ADOPTED_BYTES = 2**14
"""To copy a smaller block takes no longer than to hand it over."""

_WORD = 8
_HEAD = struct.Struct("qq")
"""The number of the exit, and the reason."""
_VALUES = frames.VALUES * _WORD


class LoopArtifact(NamedTuple):
    """Plain data, so that it can be stored and run without xDSL."""

    signature: frames.LoopSignature
    code: bytes


@cache
def _array_maker(name: str, arguments: int) -> Callable[..., Any]:
    return PYFUNCTYPE(py_object, *[c_void_p] * arguments)(support_addresses()[name])


def _header(address: int, position: int) -> int:
    return c_int64.from_address(address + position * _WORD).value


class _NativeExit(Exit):
    __slots__ = ("frame",)

    frame: Any
    """What owns its memory."""

    def _size_of(self, address: int) -> int:
        return _header(address, frames.SIZE)

    def _new_owner(self, address: int, dtype: DType, shape: Shape, strides: Shape) -> Array:
        """A block that an earlier trip has left much too large is not worth keeping."""
        size = self._size_of(address)
        if size < LEAST_ADOPTED_BYTES or _header(address, frames.CAPACITY) > 2 * size:
            return super()._new_owner(address, dtype, shape, strides)
        tables = Tables()
        return _array_maker("mw_adopt_block", 2)(tables.layout(dtype, shape, strides), address)

    def arrays(
        self, addresses: Sequence[int], dtype: DType, shape: Shape, offset: int, strides: Shape
    ) -> list[Array]:
        dtype = np.dtype(dtype)
        size = math.prod(shape) * dtype.itemsize
        if offset or not 0 < size < LEAST_ADOPTED_BYTES or not is_dense(dtype, shape, strides):
            return super().arrays(addresses, dtype, shape, offset, strides)
        owners, tables, distinct = self._owners, Tables(), set(addresses)
        known = owners.keys() & distinct
        are_new = len(distinct) == len(addresses) and not known
        new = array("q", addresses if are_new else distinct - known)
        layout, (blocks, count) = tables.layout(dtype, shape, strides), new.buffer_info()
        copies = _array_maker("mw_copy_blocks", 4)(layout, blocks, count, size)
        if len(copies) != count:
            return super().arrays(addresses, dtype, shape, offset, strides)
        owners.update(zip(new, copies))
        if are_new:
            return copies
        views = {address: self.array(address, dtype, shape, offset, strides) for address in known}
        return [views[address] if address in views else owners[address] for address in addresses]


@cache
def _frame_with_heap() -> type[bytearray]:
    """Its finaliser is native, as one in Python would swallow a Ctrl-C that came meanwhile."""
    free = as_method(Tables().function("mw_free_frame", [frames.HEAP]))
    return type("Frame", (bytearray,), {"__slots__": (), "__del__": free})


def _layout(codes: str) -> struct.Struct:
    return struct.Struct(codes.replace("?", "?7x"))


class LoopCode:
    """Any number of threads may run it at once, and so may a signal's handler."""

    def __init__(self, artifact: LoopArtifact) -> None:
        share_threads()
        signature, tables = artifact.signature, Tables()
        library = Library(artifact.code, signature.name, (), {})
        tables.pointer(library)
        self.signature, self.entry = signature, library.entry
        self._call = tables.function("mw_call_loop", [library.entry])
        self._new_frame = _frame_with_heap() if signature.allocates else bytearray
        self._frame_bytes = signature.frame_words * _WORD
        self._pack = _layout(signature.arguments).pack_into
        self._exits = [(site, _layout(codes).unpack_from) for site, codes in signature.exits]

    def run(self, arguments: Sequence[Any]) -> Exit:
        """The arguments are ints, bools and floats, and an address for each memref."""
        frame = self._new_frame(self._frame_bytes)
        try:
            self._pack(frame, _VALUES, *arguments)
        except struct.error:  # An unsigned integer has its highest bit set.
            wrapped = (x - 2**64 if type(x) is int and x >= 2**63 else x for x in arguments)
            self._pack(frame, _VALUES, *wrapped)
        exit_ = _NativeExit()
        exit_.frame, status, error = frame, 0, None
        try:
            status = self._call(frame)
        except BaseException as raised:
            if not any(frame[:_WORD]):  # The function has not run.
                raise
            error = raised
        return self._filled(exit_, frame, status, error)

    def exit_in(self, frame: memoryview, owner: object, status: int, error: Any) -> Exit:
        """Of a run that native code has made. The frame and its heap last as long as `owner`."""
        if error is not None and not any(frame[:_WORD]):  # The function has not run.
            raise error
        exit_ = _NativeExit()
        exit_.frame = owner
        return self._filled(exit_, frame, status, error)

    def _filled(self, exit_: Exit, frame: Any, status: int, error: BaseException | None) -> Exit:
        if status and error is None:
            error = MemoryError("there is no memory for the intermediate arrays")
        exit_._owners = {}
        number, reason = _HEAD.unpack_from(frame)
        exit_.site, unpack = self._exits[number - 1]
        exit_.values = unpack(frame, _VALUES)
        exit_.reason, exit_.error = reason if error is None else INTERRUPTED, error
        return exit_
