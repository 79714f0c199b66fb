"""Functions that are a few of the other models put together, much as NumPy's own are."""

from functools import partial
from typing import Any

import numpy as np

from ....dialects.support.dtypes import FLOAT64, INT64
from ....dialects.support.linear import Integer
from ..builder import Unstageable, Values
from ..scalars.casts import for_storing, truth
from ..scalars.ufuncs import call_ufunc, choose
from ..stage import Stage
from ..values import NONE, Array, Expression, Number, Staged, Tuple, int_number, staged_constant
from .conversion import elements, integer, integers, scalar, setting, stored
from .extents import Index, checked_size, require_equal
from .joins import stack
from .layouts import is_column_major
from .memory import as_result, computed, converted, derived, filled, mapped, reusable, write
from .nests import fold
from .products import matmul
from .selections import clip_method
from .shapes import diagonal_of, part, transpose
from .sorting import searchsorted
from .statistics import count_nonzero, mean, reduce
from .ufuncs import applied, selected_by
from .views import narrowed, with_new_axes


def at_least(rank: int, stage: Stage, a: Staged, /) -> Array:
    array = stored(stage, a)
    return with_new_axes(array, range(rank - len(array.shape)))


def angle(stage: Stage, z: Staged) -> Staged:
    value = reusable(stage, elements(stage, z))
    if value.dtype.kind not in "fc":
        raise Unstageable(f"np.angle of {value.dtype}")
    imaginary = part(1, stage, value) if value.dtype.kind == "c" else int_number(stage, 0)
    return as_result(stage, applied(stage, np.arctan2, [imaginary, part(0, stage, value)]))


def _without_nans(stage: Stage, a: Staged) -> tuple[Expression, Expression]:
    """With zeros in their places, and which elements are left."""
    value = reusable(stage, elements(stage, a))
    is_number = applied(stage, np.equal, [value, value])
    return selected_by(stage, is_number, value, filled(scalar(stage, 0, value.dtype))), is_number


def nansum(stage: Stage, a: Staged, axis: Staged = NONE) -> Staged:
    return reduce(np.add, stage, _without_nans(stage, a)[0], axis)


def nanmean(stage: Stage, a: Staged) -> Staged:
    value, is_number = _without_nans(stage, a)
    if value.dtype.kind not in "fc":
        return mean(stage, value)
    stage.require(1, count := integer(stage, count_nonzero(stage, is_number)), "a mean of NaNs")
    operands = [reduce(np.add, stage, value), elements(stage, int_number(stage, count))]
    return as_result(stage, converted(stage, applied(stage, np.true_divide, operands), value.dtype))


def average(stage: Stage, a: Staged, axis: Staged = NONE, weights: Staged = NONE) -> Staged:
    if weights == NONE:
        return mean(stage, a, axis)
    value, shares = elements(stage, a), reusable(stage, elements(stage, weights))
    if axis != NONE or len(value.shape) != len(shares.shape):
        raise Unstageable("np.average with weights along an axis")
    for pair in zip(value.shape, shares.shape):
        require_equal(stage, *pair, "weights of another shape")
    dtype = np.result_type(value.dtype, shares.dtype, *[FLOAT64] * (value.dtype.kind in "biu"))
    shares = converted(stage, shares, dtype)
    scale = reduce(np.add, stage, shares)
    stage.check(truth(stage, scale), "weights that sum to zero")
    total = reduce(np.add, stage, applied(stage, np.multiply, [value, shares], dtype))
    return call_ufunc(stage, np.true_divide, total, scale)


def cov(stage: Stage, m: Staged, y: Staged) -> Expression:
    """Of two real vectors."""
    vectors = [elements(stage, a) for a in (m, y)]
    if any(len(a.shape) != 1 or a.dtype.kind == "c" for a in vectors):
        raise Unstageable("a covariance of anything but two real vectors")
    rows = stack(stage, Tuple(tuple([converted(stage, a, FLOAT64) for a in vectors])))
    stage.require(2, count := rows.shape[1], "a covariance of fewer than two observations")
    means = stored(stage, mean(stage, rows, int_number(stage, 1), keepdims=True))
    deviations = computed(stage, applied(stage, np.subtract, [rows, means]))
    sums = matmul(stage, deviations, transpose(stage, deviations))
    return applied(stage, np.true_divide, [sums, int_number(stage, count - 1)])


def corrcoef(stage: Stage, x: Staged, y: Staged) -> Staged:
    covariances = computed(stage, cov(stage, x, y))
    spreads = computed(stage, applied(stage, np.sqrt, [diagonal_of(stage, covariances)]))
    scaled = applied(stage, np.true_divide, [covariances, with_new_axes(spreads, [1])])
    scaled = applied(stage, np.true_divide, [scaled, spreads])
    return clip_method(stage, scaled, int_number(stage, -1), int_number(stage, 1))


def polyval(stage: Stage, p: Staged, x: Staged) -> Staged:
    """By Horner's rule."""
    coefficients, points = stored(stage, p), elements(stage, x)
    dtype = np.promote_types(coefficients.dtype, points.dtype)
    if len(coefficients.shape) != 1 or dtype.kind == "b":
        raise Unstageable("np.polyval of booleans, or of several polynomials")
    stage.require(1, coefficients.shape[0], "a polynomial with no coefficients")

    def value_at(point: Number) -> Number:
        def step(index: Index, parts: Values) -> Values:
            product = call_ufunc(stage, np.multiply, Number(dtype.type, tuple(parts)), point)
            return call_ufunc(stage, np.add, product, stage.load(coefficients, index)).parts

        parts = fold(stage, coefficients.shape, [0], scalar(stage, 0, dtype).parts, step)
        return Number(dtype.type, tuple(parts))

    # It is computed at once, as an expression would have to list the coefficients that it reads.
    return as_result(stage, computed(stage, mapped(points, dtype, value_at)))


def interp(stage: Stage, x: Staged, xp: Staged, fp: Staged) -> Staged:
    points, knots, values = (converted(stage, elements(stage, a), FLOAT64) for a in (x, xp, fp))
    if len(knots.shape) != 1 or len(values.shape) != 1:
        raise Unstageable("np.interp between what are not vectors")
    count = require_equal(stage, knots.shape[0], values.shape[0], "knots without their values")
    stage.require(2, count, "np.interp with fewer than two knots")
    points, knots, values = (reusable(stage, a) for a in (points, knots, values))
    places = elements(stage, searchsorted(stage, knots, points, "right"))
    call = partial(call_ufunc, stage)

    def element(index: Index) -> Number:
        point, place = points.element(index), stage.integer(places.element(index).value)
        low = stage.minimum(stage.maximum(place - 1, 0), count - 2)
        (x0, x1), (y0, y1) = ([a.element([n]) for n in (low, low + 1)] for a in (knots, values))
        slope = call(np.true_divide, call(np.subtract, y1, y0), call(np.subtract, x1, x0))
        result, mirrored = (
            call(np.add, call(np.multiply, slope, call(np.subtract, point, at)), start)
            for at, start in ((x0, y0), (x1, y1))
        )
        # Next to an infinite value, NumPy tries from the other knot, and then a flat piece.
        flat = choose(stage, call(np.equal, y0, y1).value, y0, mirrored)
        for other in (mirrored, flat):
            result = choose(stage, call(np.isnan, result).value, other, result)
        result = choose(stage, call(np.less_equal, point, x0).value, y0, result)
        result = choose(stage, call(np.greater_equal, point, x1).value, y1, result)
        return choose(stage, call(np.isnan, point).value, point, result)

    return as_result(stage, derived(FLOAT64, points.shape, element, [places, values]))


def convolve(stage: Stage, a: Staged, v: Staged, mode: Any = "full") -> Array:
    signal, taps, named = stored(stage, a), stored(stage, v), setting(stage, mode)
    if len(signal.shape) != 1 or len(taps.shape) != 1 or named not in ("full", "same", "valid"):
        raise Unstageable("this call of np.convolve")
    (n,), (m,) = signal.shape, taps.shape
    stage.require(1, shorter := stage.minimum(n, m), "a convolution of no elements")
    start, count = {
        "full": (0, n + m - 1),
        "same": (stage.quotient(shorter - 1, 2), n + m - shorter),
        "valid": (shorter - 1, n + m + 1 - shorter * 2),
    }[named]

    def element(index: Index) -> Number:
        k = start + index[0]
        first = stage.maximum(k - m + 1, 0)
        length = stage.minimum(k + 1, n) - first
        factors = (
            narrowed(stage, signal, 0, first, length),
            narrowed(stage, taps, 0, k - first, length, -1),
        )
        return elements(stage, matmul(stage, *factors)).element(())

    return computed(
        stage, derived(np.promote_types(signal.dtype, taps.dtype), [count], element, [])
    )


def pad(
    stage: Stage,
    array: Staged,
    pad_width: Staged,
    mode: Any = "constant",
    *,
    constant_values: Any = 0,
) -> Array:
    value, width = elements(stage, array), integer(stage, pad_width)
    fill = setting(stage, constant_values)
    if setting(stage, mode) != "constant" or not value.shape or type(fill) not in (int, float):
        raise Unstageable("np.pad with anything but one constant")
    stage.require(0, width, "a negative width")
    shape = [stage.exact("add", n, stage.exact("mul", width, 2)) for n in value.shape]
    if is_column_major(value):
        raise Unstageable("np.pad of a transposed array")
    border = for_storing(stage, staged_constant(stage, fill), value.dtype)
    result = inside = computed(stage, filled(border, shape))
    for axis, extent in enumerate(value.shape):
        inside = narrowed(stage, inside, axis, width, extent)
    write(stage, inside, value)
    return result


def unravel_index(stage: Stage, indices: Staged, shape: Staged) -> Tuple:
    rest, extents = integer(stage, indices), integers(stage, shape)
    stage.require_index(rest, checked_size(stage, extents), "a flat index out of range")
    found: list[Integer] = []
    for extent in reversed(extents):
        outer = stage.quotient(rest, extent)
        found.insert(0, position := rest - stage.product(outer, extent))
        stage.facts.assume_within(position, 0, extent - 1)
        rest = outer
    return Tuple(tuple([Number(INT64.type, (stage.value_of(position),)) for position in found]))
