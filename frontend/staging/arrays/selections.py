"""Functions that choose among elements, round them or compare whole arrays."""

from dataclasses import replace
from typing import Any

import numpy as np

from ....dialects.support.dtypes import BOOL
from ..builder import Unstageable
from ..program import Value
from ..scalars import operators as scalars
from ..scalars.casts import cast
from ..scalars.ufuncs import choose, element_function
from ..stage import Stage
from ..values import NONE, Expression, Number, Slice, Staged, Tuple, staged_constant
from . import gathers
from .assignment import assign
from .broadcasting import combined, require_fit
from .conversion import axis_named, elements, integer, operand, setting
from .extents import compared
from .indexing import get_item
from .joins import stack
from .layouts import c_order, order_named
from .memory import as_result, converted, reusable
from .reductions import holds_for_all
from .shapes import flatten
from .ufuncs import applied, common_dtype, output, selected_by, weak_operand, with_dtype
from .views import rearranged

_MOST_DECIMALS = 22
"""Greater powers of ten are not exact."""


def nonzero(stage: Stage, a: Staged) -> Tuple:
    return Tuple(tuple(gathers.nonzero(stage, elements(stage, a))))


def flatnonzero(stage: Stage, a: Staged) -> Staged:
    return nonzero(stage, flatten(stage, a)).items[0]


def argwhere(stage: Stage, a: Staged) -> Staged:
    return rearranged(stack(stage, nonzero(stage, a)), (1, 0))


def where(
    stage: Stage, condition: Staged, x: Staged | None = None, y: Staged | None = None, /
) -> Staged:
    if x is None:
        return nonzero(stage, condition)
    if y is None:
        raise Unstageable("np.where with two arguments")
    mask = converted(stage, elements(stage, condition), BOOL)
    options = [weak_operand(stage, x), weak_operand(stage, y)]
    dtype = common_dtype(options)
    return selected_by(stage, mask, *(with_dtype(stage, option, dtype) for option in options))


def take(stage: Stage, a: Staged, indices: Staged, axis: Staged = NONE) -> Staged:
    value, positions = operand(stage, a), operand(stage, indices)
    if positions.dtype.kind != "i":
        raise Unstageable(f"np.take at positions of {positions.dtype}")
    if axis == NONE and len(value.shape) != 1:
        value = flatten(stage, value)
    dim = axis_named(stage, 0 if axis == NONE else axis, len(value.shape))
    result = get_item(stage, value, Tuple((*[Slice(NONE, NONE, NONE)] * dim, positions)))
    if isinstance(result, Expression):
        return replace(result, order=c_order(len(result.shape)))
    return result


def _delivered(stage: Stage, result: Expression, out: Staged) -> Staged:
    if (target := output(stage, out)) is None:
        return as_result(stage, result)
    if target.dtype != result.dtype:
        raise Unstageable("an `out` of another dtype")
    require_fit(stage, result.shape, target.shape)
    assign(stage, target, result)
    return target


def clip(
    stage: Stage,
    a: Staged,
    a_min: Staged | None = None,
    a_max: Staged | None = None,
    out: Staged = NONE,
    *,
    min: Staged = NONE,
    max: Staged = NONE,
) -> Staged:
    if a_min is None and a_max is None:
        return clip_method(stage, a, min, max, out)
    if a_min is None or a_max is None or (min, max) != (NONE, NONE):
        raise Unstageable("these bounds of np.clip")
    return clip_method(stage, a, a_min, a_max, out)


def clip_method(
    stage: Stage, a: Staged, min: Staged = NONE, max: Staged = NONE, out: Staged = NONE
) -> Staged:
    value = elements(stage, a)
    if NONE in (min, max):
        if min == max:
            raise Unstageable("np.clip with no bounds")
        ufunc, bound = (np.minimum, max) if min == NONE else (np.maximum, min)
        return _delivered(stage, applied(stage, ufunc, [value, bound]), out)
    operands = [value, weak_operand(stage, min), weak_operand(stage, max)]
    if (dtype := common_dtype(operands)).kind == "c":
        raise Unstageable("np.clip of complex numbers")
    operands = [with_dtype(stage, x, dtype) for x in operands]
    # Of two zeros NumPy keeps the element if both bounds are numbers, and else takes the bound.
    keeps = all(extent == 1 for bound in operands[1:] for extent in bound.shape)

    def limited(number: Number, bound: Number, ufunc: np.ufunc) -> Number:
        if dtype.kind != "f":
            return element_function(ufunc, [dtype, dtype], dtype)(stage, number, bound)
        beyond = ("ol" if ufunc is np.maximum else "og") + ("t" if keeps else "e")
        is_bound = stage.compare(beyond, number.value, bound.value)
        if bound.value.constant is None or bound.value.constant != bound.value.constant:
            is_bound = stage.either(is_bound, stage.compare("uno", bound.value, bound.value))
        return choose(stage, is_bound, bound, number)

    def element(number: Number, low: Number, high: Number) -> Number:
        return limited(limited(number, low, np.maximum), high, np.minimum)

    return _delivered(stage, combined(stage, dtype, element, operands, 2), out)


def round_(stage: Stage, a: Staged, decimals: Staged | int = 0) -> Staged:
    value = elements(stage, a)
    places = stage.fixed(integer(stage, decimals))
    if value.dtype.kind in "iu" and places >= 0 and isinstance(a, Number | Expression):
        return as_result(stage, value)
    if value.dtype.kind != "f" or abs(places) > _MOST_DECIMALS:
        raise Unstageable(f"np.round of {value.dtype} to {places} decimals")
    if not places:
        return as_result(stage, applied(stage, np.rint, [value]))
    scale = staged_constant(stage, 10.0 ** abs(places))
    there, back = (np.multiply, np.true_divide)[:: 1 if places > 0 else -1]
    rounded = applied(stage, np.rint, [applied(stage, there, [value, scale])])
    result = applied(stage, back, [rounded, scale])
    return as_result(stage, replace(result, order=order_named("A", value)))


def isclose(
    stage: Stage, a: Staged, b: Staged, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False
) -> Staged:
    """`(abs(x - y) <= atol + rtol * abs(y)) & isfinite(y) | (x == y)`, as NumPy has it."""

    def call(ufunc: np.ufunc, *operands: Staged) -> Staged:
        if all(isinstance(x, Number) and x.kind in (int, float) for x in operands):
            if ufunc in _PYTHONS:  # They stay Python's numbers, and yield to an array's dtype.
                return _PYTHONS[ufunc](stage, *operands)
        return applied(stage, ufunc, operands)

    x, y = (weak_operand(stage, value) for value in (a, b))
    if isinstance(y, Expression):
        y = reusable(stage, converted(stage, y, np.result_type(y.dtype, 1.0)))
    elif isinstance(y, Number) and y.kind is int:
        y = cast(stage, y, float)
    if isinstance(x, Expression):
        x = reusable(stage, x)
    rtol, atol = (t if isinstance(t, Staged) else staged_constant(stage, t) for t in (rtol, atol))
    if not all(isinstance(t, Number) and t.kind is not complex for t in (rtol, atol)):
        raise Unstageable("np.isclose with an array of tolerances")
    allowed = call(np.add, atol, call(np.multiply, rtol, call(np.absolute, y)))
    is_near = call(np.less_equal, call(np.absolute, call(np.subtract, x, y)), allowed)
    result = call(np.logical_and, is_near, call(np.isfinite, y))
    result = call(np.logical_or, result, call(np.equal, x, y))
    if setting(stage, equal_nan):
        both = call(np.logical_and, call(np.isnan, x), call(np.isnan, y))
        result = call(np.logical_or, result, both)
    return as_result(stage, elements(stage, result))


_PYTHONS = {
    np.absolute: lambda stage, x: scalars.unary(stage, "abs", x),
    np.add: lambda stage, x, y: scalars.binary(stage, "add", x, y),
    np.subtract: lambda stage, x, y: scalars.binary(stage, "sub", x, y),
    np.multiply: lambda stage, x, y: scalars.binary(stage, "mul", x, y),
}


def allclose(
    stage: Stage, a: Staged, b: Staged, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False
) -> Number:
    are_close = elements(stage, isclose(stage, a, b, rtol, atol, equal_nan))
    return Number(bool, (holds_for_all(stage, are_close),))


def array_equal(stage: Stage, a1: Staged, a2: Staged) -> Number:
    first, second = elements(stage, a1), elements(stage, a2)
    is_alike = stage.constant(len(first.shape) == len(second.shape), "i1")
    for pair in zip(first.shape, second.shape):
        is_alike = stage.both(is_alike, compared(stage, "eq", *pair))

    def compare() -> list[Value]:
        return [
            holds_for_all(
                stage, applied(stage, np.equal, [first, replace(second, shape=first.shape)])
            )
        ]

    return Number(bool, tuple(stage.branch(is_alike, compare, lambda: [stage.constant(0, "i1")])))
