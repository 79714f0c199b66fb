"""NumPy functions that are recorded as several others."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ...dialects.support.dtypes import BOOL, FLOAT16, FLOAT64, is_bfloat16
from ..execution.steps import Unsupported
from ..recording.traced import is_traced
from .active import current
from .catalog import lowers
from .joins import along
from .layouts import order_given_by, order_of, stored_in, stored_like
from .reductions import axes_of
from .shapes import diagonal_of
from .ufuncs import select
from .values import (
    Value,
    as_scalar,
    assign,
    cast,
    common_dtype,
    converted,
    copied,
    deliver,
    lift,
    lift_mask,
    lift_unless_weak,
    spread,
    writable,
)


@lowers(np.where)
def where(condition: Any, x: Any, y: Any, /) -> Value:
    mask, choices = cast(condition, BOOL), [lift_unless_weak(x), lift_unless_weak(y)]
    dtype = common_dtype(choices)
    return stored_like(select(mask, *(cast(v, dtype) for v in choices)), [mask, *choices])


def _with_sign_of(zero: Value, result: Value) -> Value:
    """A result that equals it. Unlike `copysign`, this keeps the gradient where both are zero."""
    return select(np.signbit(zero), -(0 - result), result + 0)


@lowers(method="clip")
def _clip(a: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
    limits = ((np.maximum, min), (np.minimum, max))
    bounds = {ufunc: lift_unless_weak(limit) for ufunc, limit in limits if limit is not None}
    if not bounds:
        raise Unsupported
    result = x = lift(a)
    dtype = common_dtype([x, *bounds.values()])
    if any(is_traced(v) and is_bfloat16(v.dtype) for v in (x, *bounds.values())):
        raise Unsupported  # NumPy's result is sometimes float32.
    # Of two zeros NumPy keeps the element if both bounds are numbers, and else takes the bound.
    are_numbers = len(bounds) == 2 and all(np.size(v) == 1 for v in bounds.values())
    for ufunc, limit in bounds.items():
        element, bound = cast(result, dtype), cast(limit, dtype)
        result = ufunc(element, bound)
        if dtype.kind == "f" and (is_traced(limit) or limit == 0):
            kept = element if are_numbers or dtype == FLOAT16 else bound
            result = select(element == bound, _with_sign_of(kept, result), result)
    return deliver(as_scalar(stored_like(copied(result), [x, *bounds.values()])), out)


@lowers(np.clip)
def clip(a: Any, *bounds: Any, **named: Any) -> Any:
    """Its bounds are both `a_min` and `a_max`, or any of `min` and `max`."""
    missing = ("a_min", "a_max")[len(bounds) :]
    bounds += tuple([named.pop(name) for name in missing if name in named])
    if len(bounds) == 1:
        raise Unsupported
    return _clip(a, *bounds, **named)


@lowers(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target, value = writable(dst), lift_unless_weak(src)
    given = value.dtype if is_traced(value) else common_dtype([target, value])
    if casting in ("no", "equiv") or not np.can_cast(given, target.dtype, casting):
        raise Unsupported
    if where is not True:
        value = select(spread(lift_mask(where), target.shape), cast(value, target.dtype), target)
    assign(target, converted(value, target.dtype)[...])


@lowers(method="fill")
def _fill(a: Any, value: Any) -> None:
    if np.ndim(value):
        raise Unsupported
    assign(writable(a), value)


@lowers(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any) -> None:
    target = writable(a)
    if target.ndim != 2 or np.shape(val) not in ((), (min(target.shape),)):
        raise Unsupported
    if target._base is None and not np.ndim(val):
        # A choice between two values fuses with its neighbours, where a strided write would not.
        rows, columns = (np.arange(extent) for extent in target.shape)
        filler = copied(cast(0, target.dtype))
        assign(filler, val)
        return current().write(target, select(lift(rows[:, None]) == columns, filler, target))
    positions = np.arange(min(target.shape))
    target[positions, positions] = val


@lowers(method="conjugate")
@lowers(method="conj")
def _conjugate(a: Any) -> Value:
    return np.conjugate(a) if a.dtype.kind == "c" else a


@lowers(np.round, np.around, method="round")
def round_(a: Any, decimals: int = 0, out: Any = None) -> Any:
    x, decimals = lift(a), operator.index(decimals)
    if x.dtype.kind != "f" or abs(decimals) > 22:  # Greater powers of ten are not exact.
        raise Unsupported
    scale = 10.0 ** abs(decimals)
    if not decimals:
        return deliver(np.rint(x), out)
    result = np.rint(x * scale) / scale if decimals > 0 else np.rint(x / scale) * scale
    return deliver(as_scalar(stored_in(copied(result), order_of(x, "A"))), out)


@lowers(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1) -> Value:
    x = lift(a)
    if n < 1:
        raise Unsupported
    axis = normalize_axis_index(axis, x.ndim)
    for _ in range(n):
        later, earlier = along(x, axis, slice(1, None)), along(x, axis, slice(-1))
        x = later != earlier if x.dtype == BOOL else later - earlier
    return x


@lowers(np.gradient)
def gradient(f: Any, *spacings: Any, axis: Any = None) -> Any:
    x = lift(f)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    spacings = (spacings or (1.0,)) * len(axes) if len(spacings) <= 1 else spacings
    if x.dtype.kind in "bV" or any(map(np.ndim, spacings)) or min(x.shape[dim] for dim in axes) < 2:
        raise Unsupported
    x = x if x.dtype.kind in "fc" else cast(x, FLOAT64)
    results: list[Value] = []
    for dim, spacing in zip(axes, spacings, strict=True):
        first, inner, last = (
            (along(x, dim, slice(*later)) - along(x, dim, slice(*earlier))) / step
            for later, earlier, step in (
                ((1, 2), (0, 1), spacing),
                ((2, None), (0, -2), 2.0 * spacing),
                ((-1, None), (-2, -1), spacing),
            )
        )
        joined = np.concatenate([first, inner, last], dim, dtype=x.dtype)
        results.append(stored_in(copied(joined), order_of(lift(f), "K")))
    return results[0] if len(results) == 1 else tuple(results)


@lowers(np.cross)
def cross(a: Any, b: Any) -> Value:
    a, b = lift(a), lift(b)
    if a.shape[-1:] != (3,) or b.shape[-1:] != (3,):
        raise Unsupported
    pairs = ((1, 2), (2, 0), (0, 1))
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in pairs]
    return copied(np.stack(parts, -1))


@lowers(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Value:
    x = lift(x)
    x = x if x.dtype.kind in "fc" else cast(x, FLOAT64)
    count = len(axes_of(x, axis))
    if (ord is None and (axis is None or count in (1, 2))) or (ord, count) in ((2, 1), ("fro", 2)):
        squares = x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x
        return np.sqrt(squares.sum(axis, keepdims=keepdims))
    if count != 1 or ord not in (1, np.inf, -np.inf) or not x.size:
        raise Unsupported
    reduction = np.sum if ord == 1 else np.max if ord > 0 else np.min
    return reduction(abs(x), axis, keepdims=keepdims)


@lowers(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Value:
    if not all(is_traced(x) or np.isfinite(x).all() for x in (rtol, atol)):
        raise Unsupported  # NumPy warns.
    x, y = lift(a), lift_unless_weak(b)
    y = cast(y, common_dtype([y, 1.0])) if is_traced(y) else y * 1.0
    close = (abs(x - y) <= atol + rtol * abs(y)) & np.isfinite(y) | (x == y)
    return close | np.isnan(x) & np.isnan(y) if equal_nan else close


@lowers(np.allclose)
def allclose(*args: Any, **named: Any) -> bool:
    return bool(isclose(*args, **named).all())


@lowers(np.nan_to_num)
def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Value:
    x = lift(x)
    if x.dtype.kind != "f":
        raise Unsupported
    most = float(np.finfo(x.dtype).max)
    result = select(np.isnan(x), cast(nan, x.dtype), x)
    result = select(x == np.inf, cast(most if posinf is None else posinf, x.dtype), result)
    result = select(x == -np.inf, cast(-most if neginf is None else neginf, x.dtype), result)
    return as_scalar(stored_in(result, order_of(x, "K")))


@lowers(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Value:
    return np.subtract(*(extreme(lift(a), axis, keepdims=keepdims) for extreme in (np.max, np.min)))


@lowers(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Value:
    return lift(a).astype(BOOL, copy=False).sum(axis, keepdims=keepdims)


@lowers(np.trace, method="trace")
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Value:
    x = np.moveaxis(lift(a), (axis1, axis2), (0, 1))
    total = diagonal_of(x, operator.index(offset), 0, 1).sum(-1, dtype)
    return stored_in(copied(total), order_given_by(np.trace, [x])) if total.ndim > 1 else total


@lowers(np.angle)
def angle(z: Any) -> Value:
    x = lift(z)
    return np.arctan2(x.imag, x.real) if x.dtype.kind == "c" else np.arctan2(0, x)
