"""Records the making of arrays. Small ones are left to NumPy, and so are known at once."""

import math
import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any
from weakref import ref

import numpy as np

from ...dialects.support.dtypes import FLOAT64, INT64, DType
from ..execution.steps import Shape, Unsupported
from ..execution.symbolic import Number, as_index, is_symbolic, pinned, value_of
from ..recording.journal import Entry
from ..recording.traced import is_traced, layout_of
from .active import current
from .catalog import lowers
from .layouts import order_of, stored_in, stored_like
from .ufuncs import select
from .values import (
    Value,
    cast,
    checked_dtype,
    checked_shape,
    copied,
    holds_traced,
    iota,
    lift,
    reshaped,
    spread,
)

MOST_PLAIN = 1024
"""The elements of the largest array that a jitted function makes, and computes on, in NumPy.
Such arrays often give shapes and indices, which would otherwise need a graph break."""

MOST_FILLED_BYTES = 2**27
"""Zeros up to this size are a constant that fuses. Larger ones may well be a sparse table."""

CREATORS: set[Any] = set()
"""The functions that are recorded although no argument is traced."""


def creates(*functions: Any) -> Callable[[Any], Any]:
    CREATORS.update(functions)
    return lowers(*functions)


def _large(shape: Any, *others: Any) -> Shape:
    """A small array is recorded too, if that keeps its extents or the `others` symbolic."""
    shape = checked_shape(shape)
    is_needed = any(map(is_symbolic, (*shape, *others)))
    if is_needed and math.prod(map(value_of, shape)) <= MOST_PLAIN:
        is_needed = current().journal.expressions.may_make_array()
    if not is_needed and math.prod(shape) <= MOST_PLAIN:
        raise Unsupported
    return shape


@cache
def _filling(dtype: DType) -> Callable[[Any], Any]:
    return lambda fill: np.full(np.shape(fill), fill, dtype)[()]


def _filled(shape: Shape, fill: Any, dtype: Any, order: Shape) -> Value:
    dtype = checked_dtype(dtype)
    if type(fill) is Number:
        fill = current().journal.expressions.apply(_filling(dtype), fill)
    elif not holds_traced(fill):
        fill = _filling(dtype)(fill)
    return stored_in(copied(spread(cast(fill, dtype), shape)), order)


def _untouched_zeros(shape: Shape, dtype: DType, order: str) -> Value:
    """NumPy's own, of which only the pages that are written take memory."""
    journal = (recorder := current()).journal
    memory, slot = np.zeros(shape, dtype, order), journal.new_slot()  # pyright: ignore
    journal.add(Entry(lambda _: [np.zeros(shape, dtype, order)], [], [slot], frozenset()))  # pyright: ignore
    value = recorder.holding(memory, slot)
    value._root()._owner = ref(value)
    return value


@creates(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Value:
    is_traced_anyway = holds_traced(fill_value) and type(fill_value) is not Number
    shape = checked_shape(shape) if is_traced_anyway else _large(shape, fill_value)
    dims = tuple(range(len(shape)))
    if order not in ("C", "F"):
        raise Unsupported
    dtype = lift(fill_value).dtype if dtype is None else dtype
    return _filled(shape, fill_value, dtype, dims if order == "C" else dims[::-1])


@creates(np.zeros, np.empty)
def zeros(shape: Any, dtype: Any = None, order: str = "C") -> Value:
    shape, dtype, recorder = _large(shape), checked_dtype(dtype), current()
    is_local = recorder.mesh is None and recorder.forbids_breaks is None
    if is_local and math.prod(shape) * dtype.itemsize > MOST_FILLED_BYTES:
        return _untouched_zeros(shape, dtype, order)
    return full(shape, 0, dtype, order)


@creates(np.ndarray)
def _ndarray(shape: Any, dtype: Any = None, *, order: str = "C") -> Value:
    return zeros(shape, dtype, order)


@creates(np.ones)
def ones(shape: Any, dtype: Any = None, order: str = "C") -> Value:
    return full(shape, 1, np.dtype(dtype), order)


@lowers(np.full_like)
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None
) -> Value:
    model = lift(a)
    shape = model.shape if shape is None else checked_shape(shape)
    if len(shape) != model.ndim and order != "K":
        raise Unsupported
    dims = order_of(model, order) if len(shape) == model.ndim else tuple(range(len(shape)))
    if order == "K" and len(shape) == model.ndim and shape != model.shape:
        layout = layout_of(model)  # Now a dimension of one element may count too.
        if not layout.flags.c_contiguous:
            by_strides = sorted(range(model.ndim), key=lambda dim: -abs(layout.strides[dim]))
            dims = order_of(model, "F") if layout.flags.f_contiguous else tuple(by_strides)
    return _filled(shape, fill_value, model.dtype if dtype is None else dtype, dims)


lowers(np.zeros_like, np.empty_like)(lambda a, *rest, **named: full_like(a, 0, *rest, **named))
lowers(np.ones_like)(lambda a, *rest, **named: full_like(a, 1, *rest, **named))


def _above_diagonal(rows: int, columns: int) -> Value:
    """How far each element lies to the right of the main diagonal."""
    return iota(columns) - reshaped(iota(rows), (rows, 1))


def _band(compare: Any, N: int, M: int | None = None, k: int = 0, dtype: Any = float) -> Value:
    """Ones where an element's diagonal compares so with the `k`-th, and zeros elsewhere."""
    mask = compare(_above_diagonal(*_large((N, N if M is None else M), k)), as_index(k))
    return copied(cast(mask, checked_dtype(dtype)))


creates(np.eye)(partial(_band, operator.eq))
creates(np.identity)(lambda n, dtype=None: _band(operator.eq, n, dtype=dtype))
creates(np.tri)(partial(_band, operator.le))


def _triangle(compare: Any, m: Any, k: int = 0) -> Value:
    x = lift(m)
    if not x.ndim:
        raise Unsupported
    rows, columns = x.shape[-2:] if x.ndim > 1 else (x.size, x.size)
    mask = compare(_above_diagonal(rows, columns), as_index(k))
    return stored_like(select(mask, x, cast(0, x.dtype)), [mask, x])


lowers(np.tril)(partial(_triangle, operator.le))
lowers(np.triu)(partial(_triangle, operator.ge))


@lowers(np.diag)
def diag(v: Any, k: int = 0) -> Value:
    if np.ndim(v) == 2:
        return np.diagonal(v, k)
    x, k = lift(v), operator.index(k)
    if x.ndim != 1 or not x.size:
        raise Unsupported
    count = x.size + abs(k)
    row = np.pad(x, (max(k, 0), max(-k, 0)))
    return select(_above_diagonal(count, count) == k, row, cast(0, x.dtype))


def _is_real(number: Any) -> bool:
    """Whether it is a plain real number, in the range where float64 has every integer."""
    return type(number) in (int, float, np.int64, np.float64) and abs(number) < 2**53


@creates(np.arange)
def arange(*bounds: Any, dtype: Any = None) -> Value:
    if Number in map(type, bounds):
        if len(bounds) <= 2 and dtype is None and all(x.__class__ is int for x in bounds):
            start, stop = (0, *bounds)[-2:]
            return copied(iota(*_large(max(stop - start, 0), start)) * 1 + start)
        bounds = tuple(map(pinned, bounds))
    if not 1 <= len(bounds) <= 3 or not all(map(_is_real, bounds)):
        raise Unsupported
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    is_whole = all(isinstance(bound, int | np.integer) for bound in bounds)
    dtype = checked_dtype((INT64 if is_whole else FLOAT64) if dtype is None else dtype)
    (count,) = _large(max(math.ceil((stop - start) / step), 0) if step else 0)
    if is_whole and dtype.kind in "iuf":
        ends = [int(start), int(start + step * (count - 1))]
        # NumPy counts in the dtype itself, which is the same while every number is exact.
        most = 2 ** (np.finfo(dtype).nmant - 1) if dtype.kind == "f" else np.iinfo(dtype).max
        if max(map(abs, ends)) <= most and (dtype.kind != "u" or min(ends) >= 0):
            return copied(cast(iota(count) * int(step) + int(start), dtype))
    if dtype != FLOAT64:
        raise Unsupported
    return iota(count) * float((start + step) - start) + float(start)


@creates(np.linspace)
def linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, *, dtype: Any = None
) -> Value:
    for end in (start, stop):
        if not (end.ndim == 0 and end.dtype == FLOAT64 if is_traced(end) else _is_real(end)):
            raise Unsupported
    (count,) = (operator.index(num),) if holds_traced((start, stop)) else _large(num)
    if count < 2 or np.dtype(dtype).kind != "f":
        raise Unsupported
    start, stop = (cast(end, FLOAT64) for end in (start, stop))
    positions, intervals = iota(count), count - bool(endpoint)
    step = (stop - start) / intervals
    line = select(step == 0, positions / intervals * (stop - start), positions * step) + start
    return copied(cast(select(positions == intervals, stop, line), checked_dtype(dtype)))
