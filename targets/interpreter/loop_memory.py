"""The memory of an interpreted loop function, and what the ops on vectors mean."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from xdsl.dialects import arith, builtin, memref, vector
from xdsl.ir import Operation

from ...dialects.simd import ops as simd
from ...dialects.support.dtypes import DType
from ..loop_exit import memory_at
from ..shards import Array
from .scalars import FUNCTIONS

_ANY_LENGTH = 2**40
"""Of memory that is known only by its address."""
_REDUCTIONS = {"add": np.add, "mul": np.multiply, "and": np.bitwise_and, "or": np.bitwise_or}


class Memory:
    """What a memref points to. Where its length is known, an access beyond that is an error."""

    def __init__(self, address: int, dtype: DType, length: int | None = None) -> None:
        self.address, self.dtype, self.length = address, dtype, length

    def _span(self, offsets: Array) -> tuple[Array, Array]:
        """The elements from the least offset to the greatest, and the offsets among those."""
        low, high = int(offsets.min()), int(offsets.max())
        least, beyond = (-_ANY_LENGTH, _ANY_LENGTH) if self.length is None else (0, self.length)
        if low < least or high >= beyond:
            wrong = low if low < least else high
            raise ValueError(f"the element {wrong} lies outside memory of {beyond} elements")
        size = self.dtype.itemsize
        raw = memory_at(self.address + low * size, (high - low + 1) * size)
        return np.frombuffer(raw, self.dtype), offsets - low

    def read(self, offsets: Any) -> Array:
        if not np.size(offsets):
            return np.empty(np.shape(offsets), self.dtype)
        elements, positions = self._span(np.asarray(offsets))
        return np.array(elements[positions])

    def write(self, offsets: Any, values: Array) -> None:
        if np.size(offsets):
            elements, positions = self._span(np.asarray(offsets))
            elements[positions] = values


def _gather(memory: Memory, offsets: Array, mask: Array, fill: Array) -> Array:
    result = fill.copy()
    result[mask] = memory.read(offsets[mask])
    return result


def _scatter(memory: Memory, offsets: Array, mask: Array, values: Array) -> None:
    memory.write(offsets[mask], values[mask])


def _each(ramp: Array | int, offset: Any, stride: Any = 0) -> Array:
    return offset + stride * ramp


def _ramp(op: Operation) -> Array | int:
    """The lanes' numbers, if the op has vectors."""
    lanes = map(simd.lanes_of, (*op.result_types, *op.operand_types))
    return next((np.arange(count) for count in lanes if count is not None), 0)


def vector_function(op: Operation) -> Callable[..., Any] | None:
    """For the ops of `vector`, `simd` and `memref` that do more than compute lane by lane."""
    ramp = _ramp(op)
    match op:
        case arith.ConstantOp(value=builtin.DenseIntOrFPElementsAttr() as numbers):
            return lambda: np.array(numbers.get_values())
        case vector.BroadcastOp():
            return lambda value: np.broadcast_to(value, np.shape(ramp))
        case vector.ShuffleOp():
            return lambda *halves: np.concatenate(halves)[list(op.mask.get_values())]
        case vector.CreateMaskOp():
            return lambda count: ramp < count
        case vector.ReductionOp():
            step = _REDUCTIONS.get(op.kind.data) or FUNCTIONS.get(op.kind.data)
            return step and (lambda lanes, *first: reduce(step, map(np.asarray, (*first, *lanes))))
        case simd.LaneOp():
            return lambda lanes, position: lanes[position]
        case vector.LoadOp() | memref.LoadOp():
            return lambda memory, offset: memory.read(offset + ramp)
        case vector.StoreOp() | memref.StoreOp():
            return lambda value, memory, offset: memory.write(offset + ramp, value)
        case vector.MaskedLoadOp():
            return lambda memory, offset, mask, fill: _gather(memory, offset + ramp, mask, fill)
        case vector.MaskedStoreOp():
            return lambda memory, offset, mask, value: _scatter(memory, offset + ramp, mask, value)
        case simd.GatherOp():
            return _gather
        case simd.ScatterOp():
            return _scatter
        case simd.LoadEachOp():
            return lambda memory, *place: memory.read(_each(ramp, *place))
        case simd.StoreEachOp():
            return lambda memory, *rest: memory.write(_each(ramp, *rest[:-1]), rest[-1])
        case simd.PrefetchOp():
            return lambda *_: None
        case memref.ExtractAlignedPointerAsIndexOp():
            return lambda memory: memory.address
        case _:
            return None
