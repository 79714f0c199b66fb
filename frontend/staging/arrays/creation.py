"""Functions that make arrays, and copies."""

from dataclasses import replace
from typing import Any

import numpy as np

from ....dialects.support.dtypes import BOOL, FLOAT64, INT64, DType
from ....dialects.support.linear import Integer
from ..builder import AlwaysLeaves, Unstageable
from ..scalars import operators as scalars
from ..scalars.casts import cast, category, for_storing, limits, require_within, truth
from ..scalars.ufuncs import call_ufunc, choose
from ..stage import Stage
from ..values import NONE, Array, Expression, Number, Staged, described, dtype_of_kind, int_number
from . import memory
from .assignment import assign
from .broadcasting import broadcast, require_fit
from .conversion import dtype_named, elements, integer, integers, operand, scalar, setting, stored
from .extents import Index, checked_size, compared
from .layouts import Order, c_order, order_named
from .memory import converted, derived, filled, reading, write
from .shapes import diagonal, diagonal_of, is_contiguous
from .slices import is_forward
from .ufuncs import common_dtype, masked, selected_by, weak_operand, with_dtype
from .views import rearranged


def _order(stage: Stage, order: Any, rank: int) -> Order:
    if (letter := setting(stage, order)) not in ("C", "F"):
        raise Unstageable(f"the order {letter!r}")
    return c_order(rank)[:: 1 if letter == "C" else -1]


def empty(stage: Stage, shape: Staged, dtype: Staged = NONE, order: Any = "C") -> Array:
    extents, chosen = integers(stage, shape), dtype_named(stage, dtype, FLOAT64)
    return memory.empty(stage, chosen, extents, _order(stage, order, len(extents)))


def ndarray(stage: Stage, shape: Staged, dtype: Staged = NONE, *, order: Any = "C") -> Array:
    return empty(stage, shape, dtype, order)


def _full(
    stage: Stage, value: Staged | int, dtype: DType, shape: Index, order: Order
) -> Expression:
    checked_size(stage, shape)
    if isinstance(value, int):
        return filled(scalar(stage, value, dtype), shape, order)
    if isinstance(value, Number) and value.kind is int:
        value = for_storing(stage, value, dtype)
    source = converted(stage, elements(stage, value), dtype)
    require_fit(stage, source.shape, shape)
    return replace(broadcast(stage, source, shape), order=order)


def constant(
    value: int, stage: Stage, shape: Staged, dtype: Staged = NONE, order: Any = "C"
) -> Expression:
    extents, chosen = integers(stage, shape), dtype_named(stage, dtype, FLOAT64)
    return _full(stage, value, chosen, extents, _order(stage, order, len(extents)))


def full(
    stage: Stage, shape: Staged, fill_value: Staged, dtype: Staged = NONE, order: Any = "C"
) -> Expression:
    extents = integers(stage, shape)
    chosen = dtype_named(stage, dtype) or operand(stage, fill_value).dtype
    return _full(stage, fill_value, chosen, extents, _order(stage, order, len(extents)))


def _like(
    stage: Stage, a: Staged, dtype: Staged, order: Any, shape: Staged
) -> tuple[DType, Index, Order]:
    model = elements(stage, a)
    extents = model.shape if shape == NONE else integers(stage, shape)
    if len(extents) == len(model.shape):
        layout = order_named(setting(stage, order), model)
    else:
        layout = _order(stage, "C" if setting(stage, order) == "K" else order, len(extents))
    return dtype_named(stage, dtype, model.dtype), extents, layout


def empty_like(
    stage: Stage, a: Staged, /, dtype: Staged = NONE, order: Any = "K", *, shape: Staged = NONE
) -> Array:
    return memory.empty(stage, *_like(stage, a, dtype, order, shape))


def full_like(
    stage: Stage,
    a: Staged,
    fill_value: Staged | int,
    dtype: Staged = NONE,
    order: Any = "K",
    *,
    shape: Staged = NONE,
) -> Expression:
    return _full(stage, fill_value, *_like(stage, a, dtype, order, shape))


def constant_like(
    value: int,
    stage: Stage,
    a: Staged,
    dtype: Staged = NONE,
    order: Any = "K",
    *,
    shape: Staged = NONE,
) -> Expression:
    return full_like(stage, a, value, dtype, order, shape=shape)


def _banded(
    stage: Stage, predicate: str, shape: Index, offset: Staged | int, dtype: DType
) -> Expression:
    """Whether `column - row` compares so with the offset."""
    checked_size(stage, shape)
    shift = integer(stage, offset)

    def element(index: Index) -> Number:
        return Number(BOOL.type, (compared(stage, predicate, index[1] - index[0], shift),))

    return converted(stage, derived(BOOL, shape, element, [], cost=1), dtype)


def eye(
    stage: Stage, N: Staged, M: Staged = NONE, k: Staged | int = 0, dtype: Staged = NONE
) -> Expression:
    shape = integer(stage, N), integer(stage, N if M == NONE else M)
    return _banded(stage, "eq", shape, k, dtype_named(stage, dtype, FLOAT64))


def identity(stage: Stage, n: Staged, dtype: Staged = NONE) -> Expression:
    return eye(stage, n, dtype=dtype)


def triangle(predicate: str, stage: Stage, m: Staged, k: Staged | int = 0) -> Expression:
    value = elements(stage, m)
    if len(value.shape) < 2:
        raise Unstageable("a triangle of a vector")
    mask = _banded(stage, predicate, value.shape[-2:], k, BOOL)
    return selected_by(stage, mask, value, filled(scalar(stage, 0, value.dtype)))


def diag(stage: Stage, v: Staged, k: Staged | int = 0) -> Array:
    source = operand(stage, v)
    if len(source.shape) != 1:
        return diagonal(stage, source, k)
    shift = stage.fixed(integer(stage, k))
    shape = (stage.exact("add", source.shape[0], abs(shift)),) * 2
    result = memory.computed(stage, filled(scalar(stage, 0, source.dtype), shape))
    places = replace(diagonal_of(stage, result, shift), shape=source.shape)
    write(stage, places, reading(stage, source))
    return result


def fill_diagonal(stage: Stage, a: Staged, val: Staged) -> Staged:
    if not isinstance(a, Array) or not isinstance(val, Number):
        raise Unstageable("np.fill_diagonal with several values")
    assign(stage, diagonal_of(stage, a), val)
    return NONE


def _numbers(values: list[Staged], what: str) -> list[Number]:
    for value in values:
        if not isinstance(value, Number) or category(value) not in "if":
            raise Unstageable(f"{described(value)} as an argument of {what}")
    return values  # pyright: ignore[reportReturnType]


def arange(
    stage: Stage, start: Staged, stop: Staged = NONE, step: Staged = NONE, dtype: Staged = NONE
) -> Expression:
    if stop == NONE:
        start, stop = int_number(stage, 0), start
    numbers = _numbers([start, stop, int_number(stage, 1) if step == NONE else step], "np.arange")
    kinds = {dtype_of_kind(number.kind) for number in numbers}
    if not kinds <= {INT64, FLOAT64} and (len(kinds - {INT64}) > 1 or step != NONE):
        raise Unstageable("np.arange in steps of a narrow type")
    if all(kind.kind == "i" for kind in kinds):
        first, last, stride = (integer(stage, number) for number in numbers)
        return _integer_range(stage, first, last, stride, dtype_named(stage, dtype, INT64))
    if not kinds <= {INT64, FLOAT64} or dtype_named(stage, dtype, FLOAT64) != FLOAT64:
        raise Unstageable("np.arange of floats in another dtype than float64")
    return _float_range(stage, *numbers)


def _integer_range(
    stage: Stage, start: Integer, stop: Integer, step: Integer, dtype: DType
) -> Expression:
    """NumPy finds the length and the elements in floats, or in the dtype. They must be exact."""
    if dtype.kind not in "iuf":
        raise Unstageable(f"np.arange of {dtype}")
    exact = 2 ** np.finfo(dtype if dtype.kind == "f" else FLOAT64).nmant
    low, high = (-exact, exact) if dtype.kind == "f" else limits(dtype.type)
    low, high, what = max(low, -exact), min(high, exact), "np.arange beyond the range of its dtype"
    require_within(stage, start, low, high, what)
    require_within(stage, stop, low - 1, high + 1, what)
    require_within(stage, step, -exact, exact, what)
    is_forward(stage, step)

    def element(index: Index) -> Number:
        return cast(stage, int_number(stage, start + stage.product(index[0], step)), dtype.type)

    return derived(dtype, [stage.range_length(start, stop, step)], element, [], cost=1)


def _as_float(stage: Stage, number: Staged | Integer) -> Number:
    number = number if isinstance(number, Staged) else int_number(stage, number)
    return cast(stage, number, np.float64)


def _quotient(stage: Stage, span: Number, divisor: Number) -> Number:
    """NumPy has special cases for one that underflows."""
    quotient = call_ufunc(stage, np.true_divide, span, divisor)
    is_plain = stage.either(truth(stage, quotient), stage.negation(truth(stage, span)))
    stage.check(is_plain, "a range of floats whose step is tiny or huge")
    return quotient


def _float_range(stage: Stage, start: Number, stop: Number, step: Number) -> Expression:
    span = _as_float(stage, scalars.binary(stage, "sub", stop, start))
    second = _as_float(stage, scalars.binary(stage, "add", start, step))
    start, step = _as_float(stage, start), _as_float(stage, step)
    steps = _quotient(stage, span, step)
    count = integer(stage, for_storing(stage, call_ufunc(stage, np.ceil, steps), INT64))
    delta = call_ufunc(stage, np.subtract, second, start)

    def element(index: Index) -> Number:
        offset = call_ufunc(stage, np.multiply, _as_float(stage, index[0]), delta)
        number = call_ufunc(stage, np.add, start, offset)
        number = choose(stage, compared(stage, "eq", index[0], 1), second, number)
        return choose(stage, compared(stage, "eq", index[0], 0), start, number)

    return derived(FLOAT64, [stage.maximum(count, 0)], element, [], cost=4)


def linspace(
    stage: Stage,
    start: Staged,
    stop: Staged,
    num: Staged | int = 50,
    endpoint: Any = True,
    *,
    dtype: Staged = NONE,
) -> Expression:
    numbers = _numbers([start, stop], "np.linspace")
    chosen = dtype_named(stage, dtype, FLOAT64)
    if any(number.kind is np.float32 for number in numbers) or chosen.kind != "f":
        raise Unstageable("np.linspace that is not worked out in float64")
    first, last = (_as_float(stage, number) for number in numbers)
    count = integer(stage, num)
    has_end = bool(setting(stage, endpoint))
    stage.require(1 + has_end, count, "np.linspace with no step")
    span = call_ufunc(stage, np.subtract, last, first)
    step = _quotient(stage, span, _as_float(stage, count - has_end))

    def element(index: Index) -> Number:
        offset = call_ufunc(stage, np.multiply, _as_float(stage, index[0]), step)
        number = call_ufunc(stage, np.add, offset, first)
        if has_end:
            return choose(stage, compared(stage, "eq", index[0], count - 1), last, number)
        return number

    return converted(stage, derived(FLOAT64, [count], element, [], cost=4), chosen)


def copy(stage: Stage, a: Staged, order: Any = "K") -> Expression:
    value = elements(stage, a)
    return replace(value, order=order_named(setting(stage, order), value))


def copy_method(stage: Stage, a: Staged, order: Any = "C") -> Expression:
    return copy(stage, a, order)


def array(
    stage: Stage, object: Staged, dtype: Staged = NONE, *, copy: Any = True, order: Any = "K"
) -> Array | Expression:
    wanted, letter, must_copy = (
        dtype_named(stage, dtype),
        setting(stage, order),
        setting(stage, copy),
    )
    value = operand(stage, object, wanted)
    if must_copy is False:
        raise Unstageable("np.array with `copy=False`")
    layout = order_named(letter or "K", reading(stage, value))
    if isinstance(value, Array) and (wanted is None or wanted == value.dtype):
        if (value is not object or not must_copy) and _has_order(stage, value, letter or "K"):
            return value
    source = converted(stage, reading(stage, value), wanted or value.dtype)
    return replace(source, order=layout)


def _has_order(stage: Stage, array: Array, letter: str) -> bool:
    if letter == "F":
        array = rearranged(array, c_order(len(array.shape))[::-1])
    return letter in "KA" or is_contiguous(stage, array)


def asarray(stage: Stage, a: Staged, dtype: Staged = NONE, order: Any = "K") -> Staged:
    return array(stage, a, dtype, copy=None, order=order)


def ascontiguousarray(stage: Stage, a: Staged, dtype: Staged = NONE) -> Staged:
    result = array(stage, a, dtype, copy=None, order="C")
    return result if result.shape else rearranged(stored(stage, result), [None])


def astype(stage: Stage, a: Staged, dtype: Staged, order: Any = "K", *, copy: Any = True) -> Staged:
    if dtype == NONE:
        raise Unstageable("astype(None)")
    return array(stage, a, dtype, copy=setting(stage, copy) or None, order=order)


def fill(stage: Stage, a: Staged, value: Staged) -> Staged:
    if not isinstance(value, Number):
        raise Unstageable(f"a fill with {described(value)}")
    assign(stage, stored(stage, a), value)
    return NONE


def copyto(stage: Stage, dst: Staged, src: Staged, *, where: Staged | None = None) -> Staged:
    if not isinstance(dst, Array):
        raise Unstageable(f"np.copyto into {described(dst)}")
    source = weak_operand(stage, src)
    given = (
        source.dtype
        if isinstance(source, Expression)
        else common_dtype([reading(stage, dst), source])
    )
    if not np.can_cast(given, dst.dtype, "same_kind"):
        raise AlwaysLeaves(f"a cast from {given} to {dst.dtype}")
    value = with_dtype(stage, source, dst.dtype)
    if where is not None:
        value = masked(stage, where, value, dst)
        require_fit(stage, value.shape, dst.shape)
    assign(stage, dst, src if where is None and isinstance(src, Array) else value)
    return NONE
