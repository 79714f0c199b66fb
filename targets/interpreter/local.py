"""What the ops mean that each rank runs by itself. Tensors and buffers are NumPy arrays."""

import math
from collections.abc import Sequence
from functools import singledispatch
from typing import Any

import numpy as np
from xdsl.dialects import tensor
from xdsl.ir import Operation, SSAValue

from ...dialects.interfaces import Evaluable, FactoredOp
from ...dialects.kernel import ops as kernel
from ...dialects.kernel.scalars import ReadOp, WriteOp
from ...dialects.stack import ops as stack
from ...dialects.support.errors import fault, location_of
from ...dialects.support.extents import evaluate, evaluate_all
from ...dialects.support.shaped import dtype_of, shape_of, shaped
from ...dialects.trace.scalars import FromScalarOp, ItemOp
from ..shards import Array
from .kernels import Iterations, Sizes, can_run_kernel, run_kernel
from .scalars import run_scalar_op, scalar_function

Arrays = Sequence[Array]


def require(op: Any, sizes: Sizes) -> None:
    for slack, message in op.requirements():
        if evaluate(slack, sizes) < 0:
            raise fault(ValueError, message, location_of(op))


def shape_at(value: SSAValue, sizes: Sizes) -> tuple[int, ...]:
    return evaluate_all(shape_of(value), sizes)


def unwritten(value: SSAValue, sizes: Sizes) -> Array:
    """Memory for a buffer, with the bits that `mw-run` puts in its results: NaN, or -1."""
    array = np.empty(shape_at(value, sizes), dtype_of(value))
    array.reshape(-1).view(np.uint8).fill(1 if array.dtype.kind == "b" else 0xFF)
    return array


@singledispatch
def run_locally(op: Operation, operands: Arrays, sizes: Sizes) -> Arrays:
    return [run_scalar_op(op, operands)]


def can_run_locally(op: Operation) -> bool:
    if isinstance(op, kernel.KernelOp):
        return can_run_kernel(op)
    is_registered = run_locally.dispatch(type(op)) is not run_locally.dispatch(Operation)
    return is_registered or scalar_function(op) is not None


@run_locally.register
def _evaluate(op: Evaluable, operands: Arrays, sizes: Sizes) -> Arrays:
    if isinstance(op, FactoredOp):
        require(op, sizes)
    try:
        return [np.asarray(op.evaluate(operands, sizes))]
    except (IndexError, ValueError) as error:
        raise fault(type(error), str(error), location_of(op)) from None


@run_locally.register
def _element(op: ItemOp | FromScalarOp | ReadOp, operands: Arrays, sizes: Sizes) -> Arrays:
    return [operands[0].copy()]


@run_locally.register
def _write(op: WriteOp, operands: Arrays, sizes: Sizes) -> Arrays:
    operands[1][...] = operands[0]
    return []


@run_locally.register
def _empty_stack(op: stack.EmptyOp, operands: Any, sizes: Sizes) -> Any:
    """A stack is (), or else the pair of a stack and its top."""
    return [()]


@run_locally.register
def _push(op: stack.PushOp, operands: Any, sizes: Sizes) -> Any:
    return [(operands[0], operands[1].copy())]


@run_locally.register
def _pop(op: stack.PopOp, operands: Any, sizes: Sizes) -> Any:
    return operands[0] or ((), np.zeros(shape_at(op.element, sizes), dtype_of(op.element)))


@run_locally.register
def _pop_into(op: stack.PopIntoOp, operands: Any, sizes: Sizes) -> Any:
    rest, operands[1][...] = operands[0] or ((), 0)
    return [rest]


def _checked_index(op: Operation, array: Array, indices: Arrays) -> tuple[Any, ...]:
    index = (*map(int, indices), ...)
    try:
        array[index]
    except IndexError as error:
        raise fault(IndexError, str(error), location_of(op)) from None
    return index


@run_locally.register
def _extract(op: tensor.ExtractOp, operands: Arrays, sizes: Sizes) -> Arrays:
    array, *indices = operands
    return [array[_checked_index(op, array, indices)]]


@run_locally.register
def _insert(op: tensor.InsertOp, operands: Arrays, sizes: Sizes) -> Arrays:
    scalar, array, *indices = operands
    (changed := array.copy())[_checked_index(op, array, indices)] = scalar
    return [changed]


@run_locally.register
def _from_scalars(
    op: tensor.FromElementsOp | tensor.SplatOp, operands: Arrays, sizes: Sizes
) -> Arrays:
    return [np.resize(np.array(operands), shape_at(op.results[0], sizes))]


@run_locally.register
def _require(op: kernel.RequireOp, operands: Arrays, sizes: Sizes) -> Arrays:
    require(op, sizes)
    return []


@run_locally.register
def _alloc(op: kernel.AllocOp, operands: Arrays, sizes: Sizes) -> Arrays:
    return [unwritten(op.result, sizes)]


@run_locally.register
def _constant(op: kernel.ConstantOp, operands: Arrays, sizes: Sizes) -> Arrays:
    return [op.value.array(*shaped(op.result))]


@run_locally.register
def _view(op: kernel.ViewOp, operands: Arrays, sizes: Sizes) -> Arrays:
    require(op, sizes)
    shape, dtype = shape_at(op.result, sizes), dtype_of(op.result)
    memory = operands[0].reshape(-1).view(np.uint8)
    return [memory[: math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)]


@run_locally.register
def _kernel(op: kernel.KernelOp, operands: Arrays, sizes: Sizes) -> Arrays:
    require(op, sizes)
    run_kernel(op, Iterations(op, operands, sizes))
    return []
