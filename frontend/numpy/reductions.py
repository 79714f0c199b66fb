"""Records reductions and scans."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...dialects.support.dtypes import (
    BOOL,
    FLOAT64,
    INT64,
    REDUCTIONS,
    DType,
    is_half,
    is_ordered,
    kind_of,
    neutral,
    part_dtype,
)
from ..execution.steps import Shape, Unsupported
from ..recording.traced import is_traced, permute
from .catalog import lowers
from .layouts import iteration_order, order_of, stored_in, stored_like
from .selections import is_selection
from .ufuncs import select
from .values import (
    Value,
    as_scalar,
    cast,
    checked_dtype,
    deliver,
    flattened,
    lift,
    lift_mask,
    packed,
    record,
    reshaped,
    spread,
    with_axis,
)

_ABSENT: Any = np._NoValue  # pyright: ignore[reportAttributeAccessIssue]


def axes_of(x: Value, axis: Any) -> Shape:
    if type(axis) in (list, bool) or (type(axis) is not tuple and np.ndim(axis)):
        raise Unsupported
    return tuple(sorted(range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)))


def count_of(x: Value, axis: Any) -> int:
    return math.prod(x.shape[dim] for dim in axes_of(x, axis))


def _finished(result: Value, x: Value, axes: Shape, keepdims: Any, order: Shape) -> Value:
    """The result of reducing `x`, stored as the dimensions that are left lie in `order`."""
    if keepdims and keepdims is not _ABSENT:
        result = reshaped(result, [1 if dim in axes else n for dim, n in enumerate(x.shape)])
    else:
        order = tuple([dim - sum(a < dim for a in axes) for dim in order if dim not in axes])
    return as_scalar(stored_in(result, order))


def _along(name: str, x: Value, axis: Any, keepdims: Any, **properties: Any) -> Value:
    axes = axes_of(x, axis)
    shape = tuple([n for dim, n in enumerate(x.shape) if dim not in axes])
    dtype = INT64 if name == "argreduce" else x.dtype
    result = record(name, [x], shape, dtype, axes=axes, **properties)
    order = order_of(x, "C") if name == "argreduce" else iteration_order(x)
    return _finished(result, x, axes, keepdims, order)


def _product_in_order(x: Value, axes: Shape, keepdims: Any, initial: Any) -> Value:
    """NumPy begins with `initial`, and takes the factors as they lie in memory."""
    order, kept = iteration_order(x), [dim for dim in range(x.ndim) if dim not in axes]
    shape = [x.shape[dim] for dim in kept]
    rows: Value = permute(x, [*kept, *(dim for dim in order if dim in axes)])
    rows = reshaped(rows, [*shape, count_of(x, axes)])
    if initial is not _ABSENT:
        rows = np.concatenate([spread(packed(initial, x.dtype), (*shape, 1)), rows], -1)
    result = record("reduce", [rows], tuple(shape), x.dtype, axes=(len(kept),), reduction="prod")
    return _finished(result, x, axes, keepdims, order)


def fold(
    reduction: str,
    x: Value,
    axis: Any,
    keepdims: Any = False,
    initial: Any = _ABSENT,
    where: Any = True,
) -> Value:
    if initial is None or np.ndim(initial) or (x.dtype.kind == "c" and reduction != "sum"):
        raise Unsupported
    if not x.ndim and type(axis) is int and axis in (0, -1):
        axis = None  # NumPy allows it.
    if reduction in ("max", "min") and initial is _ABSENT:
        if where is not True or not count_of(x, axis):
            raise ValueError(f"a zero-size axis, or a mask, needs an initial {reduction}imum")
    if where is not True:
        mask, filler = lift_mask(where), lift(neutral(reduction, x.dtype))
        x = stored_like(select(spread(mask, x.shape), x, filler), [x, mask])
    is_mixed = x._is_permuted and len(axes_of(x, axis)) > 1
    if is_ordered(reduction, x.dtype) and (is_mixed or initial is not _ABSENT):
        return _product_in_order(x, axes_of(x, axis), keepdims, initial)
    result = _along("reduce", x, axis, keepdims, reduction=reduction)
    if initial is _ABSENT:
        return result
    start = packed(initial, x.dtype)
    total = REDUCTIONS[reduction](start, result)
    if reduction != "sum" or kind_of(x.dtype) not in "fc" or not _may_be_negative_zero(initial):
        return total
    if x.dtype.kind == "c":
        raise Unsupported
    # A sum starts from 0.0, which hides that every term was -0.0.
    is_negative = np.signbit(start) & fold("prod", np.signbit(x), axis, keepdims)
    return as_scalar(stored_like(select(is_negative, -(0 - total), total), [total]))


def _may_be_negative_zero(number: Any) -> bool:
    if is_traced(number):
        return number.dtype.kind != "c"
    return any(part == 0 and np.signbit(part) for part in (np.real(number), np.imag(number)))


def scan(reduction: str, x: Value, axis: Any) -> Value:
    if x.dtype.kind == "c":
        if reduction != "sum":
            raise Unsupported
        parts = [scan("sum", part, axis) for part in (x.real, x.imag)]
        return record("complex", parts, x.shape, x.dtype)
    (axis,) = axes_of(x, axis if axis is not None else ())
    result = record("scan", [x], x.shape, x.dtype, reduction=reduction, axis=axis)
    return stored_in(result, iteration_order(x))


def widened(ufunc: np.ufunc, a: Any, dtype: Any) -> Value:
    """In the dtype in which the ufunc would reduce it."""
    x = lift(a)
    dtype = dtype if dtype is None else checked_dtype(dtype)
    return cast(x, ufunc.reduce(np.zeros(1, x.dtype), dtype=dtype).dtype)


def _accumulated(
    reduction: str,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    *rest: Any,
    **named: Any,
) -> Any:
    if is_selection(a) and not (rest or named) and (axes := a._axes_for(axis)) is not None:
        a, axis, named = a._dense, axes, {"where": a._chooser.against(a._dense)}
    return deliver(fold(reduction, widened(np.add, a, dtype), axis, *rest, **named), out)


def _selected(
    reduction: str,
    dtype: DType | None,
    a: Any,
    axis: Any = None,
    out: Any = None,
    *rest: Any,
    **named: Any,
) -> Any:
    x = lift(a) if dtype is None else cast(a, dtype)
    return deliver(fold(reduction, x, axis, *rest, **named), out)


def _position(
    reduction: str, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False
) -> Any:
    x = lift(a)
    if x.dtype.kind == "c" or type(axis) is tuple:
        raise Unsupported
    if not x.ndim and axis in (0, -1):
        axis = None
    if not count_of(x, axis):
        raise ValueError(f"attempt to get arg{reduction} of an empty sequence")
    if axis is not None:
        return deliver(_along("argreduce", x, axis, keepdims, reduction=reduction), out)
    result = _along("argreduce", flattened(x), 0, False, reduction=reduction)
    return deliver(reshaped(result, (1,) * x.ndim) if keepdims else result, out)


def _running(reduction: str, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    return deliver(scan(reduction, *with_axis(widened(np.add, a, dtype), axis)), out)


lowers(np.sum, method="sum")(partial(_accumulated, "sum"))
lowers(np.prod, method="prod")(partial(_accumulated, "prod"))
lowers(np.max, np.amax, method="max")(partial(_selected, "max", None))
lowers(np.min, np.amin, method="min")(partial(_selected, "min", None))
lowers(np.any, method="any")(partial(_selected, "sum", BOOL))
lowers(np.all, method="all")(partial(_selected, "prod", BOOL))
lowers(np.argmax, method="argmax")(partial(_position, "max"))
lowers(np.argmin, method="argmin")(partial(_position, "min"))
lowers(np.cumsum, method="cumsum")(partial(_running, "sum"))
lowers(np.cumprod, method="cumprod")(partial(_running, "prod"))


def _inexact(a: Any, dtype: Any = None) -> Value:
    x = lift(a)
    if dtype is None:
        return x if kind_of(x.dtype) in "fc" else cast(x, FLOAT64)
    if kind_of(np.dtype(dtype)) not in "fc":
        raise Unsupported
    return cast(x, np.dtype(dtype))


@lowers(np.mean, method="mean")
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
) -> Any:
    is_plain = dtype is None and not keepdims and is_selection(a) and not is_half(a.dtype)
    if is_plain and (axes := a._axes_for(axis)) is not None:
        x, mask = _inexact(a._dense), a._chooser.against(a._dense)
        count = a._chooser.value.sum() * (count_of(x, axes) // max(a._chooser.value.size, 1))
        return deliver(fold("sum", x, axes, where=mask) / cast(count, part_dtype(x.dtype)), out)
    x = _inexact(a, dtype)
    if x.dtype.kind == "c":
        return deliver(fold("sum", x, axis, keepdims) / count_of(x, axis), out)
    return deliver(_along("mean", x, axis, keepdims), out)


@lowers(np.var, method="var")
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
) -> Any:
    x = _inexact(a, dtype)
    if type(ddof) is not int or ddof < 0 or not np.can_cast(lift(a).dtype, x.dtype):
        raise Unsupported
    if x.dtype.kind == "c":
        if dtype is not None:
            raise Unsupported
        real, imag = (var(part, axis, None, None, ddof, keepdims) for part in (x.real, x.imag))
        return deliver(real + imag, out)
    return deliver(_along("var", x, axis, keepdims, **({"ddof": ddof} if ddof else {})), out)


@lowers(np.std, method="std")
def std(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *rest: Any, **named: Any
) -> Any:
    return deliver(np.sqrt(var(a, axis, dtype, None, *rest, **named)), out)
