"""Rough costs, in vector instructions, of a kernel's body and of the ways to vectorise it."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from xdsl.ir import Operation

from ...dialects.kernel import ops as kernel
from ...dialects.kernel.matmul import MatmulOp
from ...dialects.simd.builder import bit_width
from ...dialects.simd.ops import is_float
from ...dialects.support.extents import Extent, Shape, linear_form, loop_name, product
from ...dialects.support.shaped import dtype_of
from ...dialects.support.sizes import ranges_at
from ..kernel.fuse import is_costly
from .machine import MOST_SHUFFLED_STRIDE

_COSTLY = 16
"""A division or a transcendental function takes about as long as this many additions."""
_ACROSS_LANES = 10
"""The shuffles and steps that reduce one vector to a scalar."""


def is_transcendental(op: Operation) -> bool:
    return is_costly(op) and op.name.startswith(("math.", "simd.")) and op.name != "math.sqrt"


def cost_of(ops: Iterable[Operation]) -> int:
    return sum(_COSTLY if is_costly(op) else 1 for op in ops)


def product_work(op: MatmulOp) -> Extent:
    """Its multiply-adds, and the packing of both operands."""
    m, n, k = op.core.data
    return product(op.batch.data) * k * (m * n + 4 * (m + n))


def natural_lanes(op: kernel.MapOp, vector_bits: int) -> int:
    """How many of its widest floats, or else of its widest elements, fill a register."""
    types = [value.type for nested in op.body.ops for value in (*nested.operands, *nested.results)]
    floats = [bit_width(type_) for type_ in types if is_float(type_)]
    return vector_bits // max(floats or [8 * dtype_of(buffer).itemsize for buffer in op.operands])


class Loop(NamedTuple):
    extent: Extent
    strides: Shape
    """Of the ins, the outs, and then the `kernel.index` ops."""


def loops_of(op: kernel.KernelOp) -> tuple[list[Extent], list[Loop]]:
    """The offset that goes with each stride, and the loops as they are written."""
    count = len(op.loops)
    forms = [access.strided(count) for access in op.accesses]
    body = op.body.ops if isinstance(op, kernel.MapOp) else ()
    forms += [linear_form(o.index.data, count) for o in body if isinstance(o, kernel.IndexOp)]
    loops = [Loop(n, tuple(strides[k] for _, strides in forms)) for k, n in enumerate(op.loops)]
    return [offset for offset, _ in forms], loops


def merged(loops: Sequence[Loop]) -> list[Loop]:
    """Adjacent loops become one, where every operand steps through them as through one."""
    result: list[Loop] = []
    for loop in loops:
        if loop.extent == 1:
            continue
        if result and result[-1].strides == tuple(s * loop.extent for s in loop.strides):
            loop = Loop(result.pop().extent * loop.extent, loop.strides)
        result.append(loop)
    return result


def is_gathered(stride: Extent) -> bool:
    return not isinstance(stride, int) or abs(stride) > MOST_SHUFFLED_STRIDE


class LaneCosts:
    """The cost per element of running a kernel with its lanes along one loop or another."""

    def __init__(self, op: kernel.MapOp, lanes: int) -> None:
        self.lanes, self.inputs, self.operands = lanes, op.input_count.data, len(op.operands)
        ops = [nested for nested in op.body.ops if nested.operands and nested.results]
        core = {loop_name(loop) for loop in range(len(op.batch.data), len(op.loops))}
        varying = op.varying(core, through_reductions=False)
        per_row = [nested for nested in ops if core and nested.results[0] not in varying]
        reductions = sum(isinstance(nested, kernel.ReduceOp) for nested in per_row)
        self.body = min(cost_of(ops) - cost_of(per_row) + reductions, 64)
        ending = _ACROSS_LANES * (reductions + 1) + cost_of(per_row) / 4
        self.typical = ranges_at(op).typical
        self.row = ending / max(self.typical(product(op.core.data)), 1)

    def _access(self, number: int, stride: Extent) -> float:
        if stride in (0, 1):
            return 1 if stride else 0.25
        cost = 1.5 * self.lanes if is_gathered(stride) else 1 + abs(self.typical(stride))
        return cost if number < self.inputs else 2 * cost

    def along(self, loop: Loop, is_core: bool, rearranged: Collection[int] = ()) -> float:
        """The `rearranged` operands count as contiguous."""
        strides = enumerate(loop.strides[: self.operands])
        accesses = sum(self._access(n, 1 if n in rearranged else stride) for n, stride in strides)
        extent = max(self.typical(loop.extent), 1)
        steps = -(-extent // self.lanes)
        return ((self.body + accesses) * steps + 1) / extent + self.row * is_core
