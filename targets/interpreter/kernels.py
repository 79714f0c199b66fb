"""Runs one kernel on one rank's buffers, with all its iterations at once."""

from collections.abc import Mapping, Sequence
from functools import singledispatch

import numpy as np
from xdsl.ir import Operation, SSAValue

from ...dialects.kernel import ops as kernel
from ...dialects.kernel.matmul import MatmulOp
from ...dialects.kernel.ops import Access, KernelOp, MapOp, exception_name, scalar_type
from ...dialects.kernel.ordered import ScanOp, ScatterOp
from ...dialects.support.abi import EXCEPTIONS
from ...dialects.support.dtypes import REDUCTIONS, neutral
from ...dialects.support.errors import fault, location_of
from ...dialects.support.extents import Extent, evaluate, evaluate_all, linear_form
from ..shards import Array
from .scalars import run_scalar_op, scalar_dtype, scalar_function, unsigned

Sizes = Mapping[str, int]


class Iterations:
    """A value is an array with a dimension for each loop, of length 1 where it does not vary."""

    def __init__(self, op: KernelOp, buffers: Sequence[Array], sizes: Sizes) -> None:
        self.buffers, self.sizes = dict(zip(op.operands, buffers)), sizes
        self.shape = evaluate_all(op.loops, sizes)
        self.core = tuple(range(len(op.batch.data), len(self.shape)))

    def index(self, index: Extent) -> Array:
        offset, strides = linear_form(index, len(self.shape))
        steps = zip(evaluate_all(strides, self.sizes), np.indices(self.shape, sparse=True))
        first = np.full((1,) * len(self.shape), evaluate(offset, self.sizes))
        return np.asarray(sum((stride * i for stride, i in steps if stride), first))

    def position(self, access: Access, row: Array | None = None) -> tuple[Array, ...]:
        """`row` is the index along the dimension that is handed over whole."""
        return tuple(np.asarray(row) if i is None else self.index(i) for i in access.at)

    def holds(self, column: Access, row: Array) -> Array:
        return (row >= 0) & (row < self.buffers[column.buffer].shape[column.at.index(None)])

    def read(self, access: Access, row: Array | None = None) -> Array:
        buffer = self.buffers[access.buffer]
        if not buffer.size:  # Nothing can use the value.
            return np.zeros((1,) * len(self.shape), buffer.dtype)
        # Where a loop has no iterations, an index need not lie within the buffer.
        at = (np.clip(i, 0, n - 1) for i, n in zip(self.position(access, row), buffer.shape))
        return np.array(buffer[tuple(at)], ndmin=len(self.shape))

    def write(self, access: Access, value: Array) -> None:
        buffer = self.buffers[access.buffer]
        value, *at = np.broadcast_arrays(value.view(buffer.dtype), *self.position(access))
        if value.size and 0 not in self.shape[: len(self.shape) - len(self.core)]:
            buffer[tuple(at)] = value if at else value.flat[-1]

    def everywhere(self, value: Array) -> Array:
        return np.broadcast_to(value, self.shape)

    def reduce(self, reduction: str, value: Array) -> Array:
        if reduction in ("umax", "umin"):
            return self.reduce(reduction[1:], unsigned(value)).astype(value.dtype)
        first = value.dtype.type(0) if reduction == "sum" else neutral(reduction, value.dtype)
        combine, spread = REDUCTIONS[reduction].reduce, self.everywhere(value)
        return combine(spread, self.core, value.dtype, keepdims=True, initial=first)


@singledispatch
def run_kernel(op: KernelOp, loops: Iterations) -> None:
    raise NotImplementedError(op.name)


_BODY_OPS = kernel.IndexOp | kernel.ReduceOp | kernel.LoadOp | kernel.CheckOp | kernel.YieldOp


def can_run_kernel(op: Operation) -> bool:
    body = op.body.ops if isinstance(op, MapOp) else ()
    return type(op) in run_kernel.registry and all(
        isinstance(inner, _BODY_OPS) or scalar_function(inner) is not None for inner in body
    )


@run_kernel.register
def _map(op: MapOp, loops: Iterations) -> None:
    def element(access: Access, row: Array | None = None) -> Array:
        value = loops.read(access, row)
        return value.view(scalar_dtype(scalar_type(value.dtype)))

    accesses: dict[SSAValue, Access] = dict(zip(op.body.block.args, op.ins))
    known = {x: element(access) for x, access in accesses.items() if None not in access.at}
    for inner in op.body.ops:
        operands = [known[x] for x in inner.operands if x in known]
        match inner:
            case kernel.YieldOp():
                for access, value in zip(op.outs, operands):
                    loops.write(access, value)
            case kernel.IndexOp():
                known[inner.result] = loops.index(inner.index.data)
            case kernel.ReduceOp():
                known[inner.result] = loops.reduce(inner.reduction.data, operands[0])
            case kernel.LoadOp():
                (row, fill), column = operands, accesses[inner.inputs[0]]
                known[inner.result] = np.where(loops.holds(column, row), element(column, row), fill)
            case kernel.CheckOp():
                if not loops.everywhere(operands[0]).all():
                    exception = EXCEPTIONS[exception_name(inner.exception)]
                    raise fault(exception, inner.message.data, location_of(inner))
            case _:
                known[inner.results[0]] = run_scalar_op(inner, operands)


@run_kernel.register
def _matmul(op: MatmulOp, loops: Iterations) -> None:
    (*batch, m, n, k), (left, right) = loops.shape, map(loops.read, op.ins)
    left = np.broadcast_to(left, (*batch, m, 1, k))[..., 0, :]
    right = np.broadcast_to(right, (*batch, 1, n, k))[..., 0, :, :]
    loops.write(op.outs[0], (left @ right.mT)[..., None])


@run_kernel.register
def _scan(op: ScanOp, loops: Iterations) -> None:
    values = loops.everywhere(loops.read(op.ins[0]))
    loops.write(op.outs[0], REDUCTIONS[op.reduction.data].accumulate(values, -1, values.dtype))


@run_kernel.register
def _scatter(op: ScatterOp, loops: Iterations) -> None:
    (rows, values), (out,) = map(loops.read, op.ins), op.outs
    table = loops.buffers[out.buffer]
    is_held = loops.everywhere(loops.holds(out, rows))
    values, *at = (loops.everywhere(x)[is_held] for x in (values, *loops.position(out, rows)))
    if op.reduction.data in REDUCTIONS:
        REDUCTIONS[op.reduction.data].at(table, tuple(at), values)
    else:
        table[tuple(at)] = values
