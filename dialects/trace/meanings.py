"""What each `trace` op means in NumPy. It needs no xDSL, and shares no code with the kernels.

A meaning takes the result's shape and dtype, then the operands, and the properties by name. It
never changes an operand, but may give a view of one.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..support.dtypes import FLOAT16, FLOAT32, REDUCTIONS, DType, is_half, neutral
from .functions import FUNCTIONS, STRONG_ZEROS

Array = NDArray[Any]
Shape = tuple[int, ...]
Meaning = Callable[..., Any]

SAME_VALUE = ("again", "variable", "detach")
"""The ops that give their first operand."""


def window_index(starts: Sequence[int], steps: Sequence[int] | None, counts: Shape) -> Any:
    slices: list[slice] = []
    for start, step, count in zip(starts, steps or (1,) * len(starts), counts):
        stop = start + step * count
        slices.append(slice(start, None if stop < 0 else stop, step) if count else slice(0))
    return (*slices, ...)


def update_in_place(x: Array, value: Array, starts: Shape, steps: Shape | None = None) -> Array:
    x[window_index(starts, steps, value.shape)] = value
    return x


def scatter_in_place(
    x: Array, indices: Array, values: Array, reduction: str, axis: int, rows: Any = None
) -> Array:
    first, count = rows or (0, x.shape[axis])
    check_indices(indices, axis, count)
    if rows is not None:
        local = np.where(indices < 0, indices + count, indices) - first
        is_held = (local >= 0) & (local < x.shape[axis])
        indices, values = np.asarray(local)[is_held], values[(*[slice(None)] * axis, is_held)]
    index: Any = (*[slice(None)] * axis, indices)
    if reduction in REDUCTIONS:
        REDUCTIONS[reduction].at(x, index, values)
    else:
        x[index] = values
    return x


IN_PLACE: dict[str, Meaning] = {"update": update_in_place, "scatter": scatter_in_place}
"""For a caller that no longer needs the first operand: these overwrite it, and take no shape."""


def out_of_bounds(index: int, axis: int, count: int) -> IndexError:
    return IndexError(f"index {index} is out of bounds for axis {axis} with size {count}")


def check_indices(indices: Array, axis: int, count: int) -> None:
    if (wrong := (indices < -count) | (indices >= count)).any():
        raise out_of_bounds(np.asarray(indices)[wrong].flat[0], axis, count)


def _take(_: Shape, dtype: DType, table: Array, indices: Array, axis: int, rows: Any = None) -> Any:
    held = table.shape[axis]
    first, count = rows or (0, held)
    check_indices(indices, axis, count)
    if rows is None:
        return np.take(table, indices, axis)
    local = np.where(indices < 0, indices + count, indices) - first
    absent = np.full((*table.shape[:axis], 1, *table.shape[axis + 1 :]), neutral("sum", dtype))
    local = np.where((local >= 0) & (local < held), local, held)
    return np.take(np.concatenate([table, absent], axis), local, axis)


def _reduce(_: Shape, dtype: DType, x: Array, reduction: str, axes: Shape) -> Any:
    initial = dtype.type(0) if reduction == "sum" else neutral(reduction, dtype)
    return REDUCTIONS[reduction].reduce(x, axes, dtype, initial=initial)


def _matmul(_: Shape, dtype: DType, left: Array, right: Array, subscripts: Any = None) -> Any:
    if subscripts is None:
        return np.matmul(left, right)
    return np.einsum(subscripts, left, right, optimize=dtype.kind in "fc" and left.size > 256)


def _strided(shape: Shape, _: DType, x: Array, strides: Shape) -> Any:
    steps = (*(stride * x.strides[0] for stride in strides), *x.strides[1:])
    elements = x.view(f"V{x.itemsize}")  # `as_strided` would lose the dtype of bfloat16.
    return np.lib.stride_tricks.as_strided(elements, shape, steps, writeable=False).view(x.dtype)


def _softmax(_: Shape, dtype: DType, x: Array, axes: Shape) -> Any:
    weights = np.exp(x - x.max(axes, keepdims=True, initial=-np.inf))
    return weights / weights.sum(axes, keepdims=True)


def _cast(_: Shape, dtype: DType, x: Any) -> Any:
    return (x.real if x.dtype.kind == "c" and dtype.kind not in "cb" else x).astype(dtype)


def _complex(shape: Shape, dtype: DType, real: Array, imag: Array) -> Any:
    result = np.empty(shape, dtype)
    result.real, result.imag = real, imag
    return result


def _of_operands(function: Meaning) -> Meaning:
    return lambda _, __, *operands: function(*operands)


def _with_strong_zeros(ufunc: np.ufunc, count: int) -> Meaning:
    def meaning(_: Shape, dtype: DType, *operands: Array) -> Any:
        result = ufunc(*operands)
        for operand in operands[:count]:
            result = np.where(operand == 0, dtype.type(0), result)
        return result

    return meaning


def _on_a_copy(change: Meaning) -> Meaning:
    return lambda _, __, x, *rest, **named: change(np.array(x, order="C"), *rest, **named)


def _widened(meaning: Meaning) -> Meaning:
    """Halves are accumulated in float32. Products of float16 are left to NumPy."""

    def widened(shape: Shape, dtype: DType, *operands: Array, **named: Any) -> Any:
        if not is_half(dtype) or (dtype, named.get("reduction")) == (FLOAT16, "prod"):
            return meaning(shape, dtype, *operands, **named)
        return meaning(shape, FLOAT32, *(x.astype(FLOAT32) for x in operands), **named).astype(
            dtype
        )

    return widened


MEANINGS: dict[str, Meaning] = {
    **{name: _of_operands(getattr(np, name)) for name in (*FUNCTIONS, "where", "real", "imag")},
    **{name: _with_strong_zeros(*row) for name, row in STRONG_ZEROS.items()},
    **{name: _on_a_copy(change) for name, change in IN_PLACE.items()},
    "constant": lambda shape, _, value: np.broadcast_to(value, shape),
    "iota": lambda shape, _, start: start + (np.arange(*shape) if shape else np.int64(0)),
    **dict.fromkeys(SAME_VALUE, lambda _, __, x, *like: x),
    "cast": _cast,
    "complex": _complex,
    "broadcast": lambda shape, _, x: np.broadcast_to(x, shape),
    "reshape": lambda shape, _, x: x.reshape(shape),
    "transpose": lambda _, __, x, permutation: x.transpose(permutation),
    "slice": lambda shape, _, x, starts, steps=None: x[window_index(starts, steps, shape)],
    "strided": _strided,
    "concatenate": lambda _, __, *operands, axis: np.concatenate(operands, axis),
    "take": _take,
    "scan": _widened(
        lambda _, dtype, x, reduction, axis: REDUCTIONS[reduction].accumulate(x, axis, dtype)
    ),
    "reduce": _widened(_reduce),
    "matmul": _widened(_matmul),
    "mean": _widened(lambda _, __, x, axes: x.mean(axes)),
    "var": _widened(lambda _, __, x, axes, ddof=0: x.var(axes, ddof=ddof)),
    "softmax": _widened(_softmax),
    "argreduce": lambda _, __, x, reduction, axes: getattr(np, f"arg{reduction}")(x, axes[0]),
}
