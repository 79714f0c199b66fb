"""NumPy's functions that reduce or scan, with their arguments."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ....dialects.support.dtypes import BOOL, FLOAT64, INT64, DType, part_dtype
from ..builder import AlwaysLeaves, Unstageable
from ..scalars.casts import cast, for_storing
from ..stage import Stage
from ..values import NONE, Expression, Number, Staged, Tuple, int_number
from .conversion import axes_named, axis_named, dtype_named, elements, integer, is_sequence, setting
from .extents import size_of
from .layouts import asking_numpy, c_order
from .memory import as_result, converted, filled, mapped, reading, reusable
from .reductions import accumulated, position_of_extreme, reduced, require_elements, with_kept_axes
from .shapes import ravel
from .ufuncs import applied


@cache
def _dtype_of_totals(ufunc: np.ufunc, given: DType, wanted: DType | None) -> DType:
    return ufunc.reduce(np.ones(1, given), dtype=wanted, keepdims=True).dtype


def _in_dtype_of_totals(stage: Stage, ufunc: np.ufunc, a: Staged, dtype: Staged) -> Expression:
    value, wanted = elements(stage, a), dtype_named(stage, dtype)
    if wanted is not None:
        value = converted(stage, value, wanted)
    with asking_numpy():
        return converted(stage, value, _dtype_of_totals(ufunc, value.dtype, wanted))


def _axes(stage: Stage, axis: Staged, rank: int) -> tuple[int, ...]:
    if is_sequence(axis) and not isinstance(axis, Tuple):
        raise AlwaysLeaves("axes that are not a tuple")
    return axes_named(stage, axis, rank)


def _result(
    stage: Stage, totals: Expression, of: Expression, axes: Sequence[int], keepdims: Any
) -> Staged:
    if setting(stage, keepdims):
        totals = with_kept_axes(totals, axes, of.order)
    return as_result(stage, totals)


def reduce(
    ufunc: np.ufunc,
    stage: Stage,
    a: Staged,
    axis: Staged = NONE,
    dtype: Staged = NONE,
    *,
    keepdims: Any = False,
) -> Staged:
    value = _in_dtype_of_totals(stage, ufunc, a, dtype)
    axes = _axes(stage, axis, len(value.shape))
    return _result(stage, reduced(stage, ufunc, value, axes), value, axes, keepdims)


def reduce_alike(
    ufunc: np.ufunc, stage: Stage, a: Staged, axis: Staged = NONE, *, keepdims: Any = False
) -> Staged:
    """For the functions that take no dtype, such as `np.any`."""
    return reduce(ufunc, stage, a, axis, keepdims=keepdims)


def extreme(
    ufunc: np.ufunc,
    stage: Stage,
    a: Staged,
    axis: Staged = NONE,
    *,
    keepdims: Any = False,
    initial: Staged = NONE,
) -> Staged:
    value = elements(stage, a)
    axes = _axes(stage, axis, len(value.shape))
    first = None if initial == NONE else for_storing(stage, initial, value.dtype)
    return _result(stage, reduced(stage, ufunc, value, axes, first=first), value, axes, keepdims)


def accumulate(
    ufunc: np.ufunc, stage: Stage, a: Staged, axis: Staged = NONE, dtype: Staged = NONE
) -> Staged:
    value = _in_dtype_of_totals(stage, ufunc, a, dtype)
    if axis == NONE:
        flat = value if len(value.shape) == 1 else reading(stage, ravel(stage, value))
        return accumulated(stage, ufunc, flat, 0)
    return accumulated(stage, ufunc, value, axis_named(stage, axis, len(value.shape)))


def arg_extreme(
    beats: np.ufunc, stage: Stage, a: Staged, axis: Staged = NONE, *, keepdims: Any = False
) -> Staged:
    value = elements(stage, a)
    rank = len(value.shape)
    axes = c_order(rank) if axis == NONE else (axis_named(stage, axis, rank),)
    positions = position_of_extreme(stage, beats, value, axes)
    return _result(stage, positions, replace(value, order=c_order(rank)), axes, keepdims)


def count_nonzero(stage: Stage, a: Staged, axis: Staged = NONE, *, keepdims: Any = False) -> Staged:
    value = converted(stage, converted(stage, elements(stage, a), BOOL), INT64)
    result = reduce(np.add, stage, value, axis, keepdims=keepdims)
    if isinstance(result, Number) and axis == NONE:  # Older releases of NumPy give an int.
        return cast(stage, result, type(np.count_nonzero(np.ones(1))))
    return result


def _inexact(stage: Stage, a: Staged, dtype: Staged = NONE) -> Expression:
    value = elements(stage, a)
    wanted = dtype_named(stage, dtype, value.dtype if value.dtype.kind in "fc" else FLOAT64)
    if wanted.kind not in "fc":
        raise Unstageable("a mean in integers")
    return converted(stage, value, wanted)


def _mean(stage: Stage, value: Expression, axes: Sequence[int], ddof: Any = 0) -> Expression:
    require_elements(stage, value, axes, "the mean")  # NumPy warns of it.
    count = size_of(stage, [value.shape[axis] for axis in axes])
    if isinstance(ddof, Staged):
        count = stage.exact("sub", count, integer(stage, ddof))
        stage.require(1, count, "a variance with no degrees of freedom")
    divisor = filled(cast(stage, int_number(stage, count), INT64.type))
    quotient = applied(stage, np.true_divide, [reduced(stage, np.add, value, axes), divisor])
    return converted(stage, quotient, value.dtype)


def mean(
    stage: Stage, a: Staged, axis: Staged = NONE, dtype: Staged = NONE, *, keepdims: Any = False
) -> Staged:
    value = _inexact(stage, a, dtype)
    axes = _axes(stage, axis, len(value.shape))
    return _result(stage, _mean(stage, value, axes), value, axes, keepdims)


def _squared_magnitudes(stage: Stage, value: Expression) -> Expression:
    dtype = part_dtype(value.dtype)

    def square(number: Number) -> Number:
        first, *rest = [stage.apply("arith.mulf", part, part) for part in number.parts]
        return Number(dtype.type, (stage.apply("arith.addf", first, *rest) if rest else first,))

    return mapped(value, dtype, square)


def var(
    stage: Stage, a: Staged, axis: Staged = NONE, *, ddof: Any = 0, keepdims: Any = False
) -> Staged:
    value = reusable(stage, _inexact(stage, a))
    axes = _axes(stage, axis, len(value.shape))
    means = reusable(stage, with_kept_axes(_mean(stage, value, axes), axes, value.order))
    squares = _squared_magnitudes(stage, applied(stage, np.subtract, [value, means]))
    return _result(stage, _mean(stage, squares, axes, ddof), squares, axes, keepdims)


def std(
    stage: Stage, a: Staged, axis: Staged = NONE, *, ddof: Any = 0, keepdims: Any = False
) -> Staged:
    variance = var(stage, a, axis, ddof=ddof, keepdims=keepdims)
    return as_result(stage, applied(stage, np.sqrt, [variance]))


def ptp(stage: Stage, a: Staged, axis: Staged = NONE, *, keepdims: Any = False) -> Staged:
    value = reusable(stage, elements(stage, a))
    ends = [reduce(x, stage, value, axis, keepdims=keepdims) for x in (np.maximum, np.minimum)]
    return as_result(stage, applied(stage, np.subtract, ends))


def norm(
    stage: Stage, x: Staged, ord: Staged = NONE, axis: Staged = NONE, keepdims: Any = False
) -> Staged:
    value, kind = _inexact(stage, x), setting(stage, ord)
    axes = _axes(stage, axis, len(value.shape))
    is_euclidean = (kind, len(axes)) in ((None, 1), (None, 2), (2, 1), ("fro", 2))
    if is_euclidean or (kind is None and axis == NONE):
        squares = reduced(stage, np.add, _squared_magnitudes(stage, value), axes)
        totals = applied(stage, np.sqrt, [squares])
    elif len(axes) == 1 and kind in (1, np.inf, -np.inf):
        ufunc = np.add if kind == 1 else np.maximum if kind > 0 else np.minimum
        totals = reduced(stage, ufunc, applied(stage, np.absolute, [value]), axes)
    else:
        raise Unstageable(f"np.linalg.norm of order {kind}")
    return _result(stage, totals, value, axes, keepdims)
