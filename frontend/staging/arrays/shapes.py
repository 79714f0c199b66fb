"""Functions that give views, or copies where NumPy does."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, product
from typing import Any

from ....dialects.support.dtypes import part_dtype
from ....dialects.support.linear import Integer
from ..builder import AlwaysLeaves, Unstageable
from ..scalars.library import ATTRIBUTES as NUMBER_ATTRIBUTES
from ..stage import Stage, whole
from ..values import NONE, Array, Expression, Number, Staged, Storage, Tuple
from .broadcasting import require_fit
from .conversion import (
    axes_named,
    axis_named,
    elements,
    integer,
    integers,
    operand,
    scalar,
    setting,
    stored,
)
from .extents import Index, checked_size, compared, estimated_size, is_equal, require_equal, size_of
from .layouts import c_order, is_row_major, moving, order_named
from .memory import as_result, computed, filled, in_memory, mapped, reading, row_major_strides
from .views import flipped, narrowed, rearranged, stretched, with_new_axes

_SIZE = "a reshape to another size"
_SCATTERED, _CONTIGUOUS = "a reshape that has to copy", "a reshape that need not copy"


def _array(stage: Stage, a: Staged) -> Array:
    if isinstance(a, Number):  # NumPy would call the scalar's method, which gives a scalar.
        raise Unstageable("a view of a number")
    return stored(stage, a)


def transpose(stage: Stage, a: Staged, axes: Staged = NONE) -> Array:
    array = _array(stage, a)
    order = axes_named(stage, axes, len(array.shape))
    if len(order) != len(array.shape):
        raise AlwaysLeaves("axes that do not match the array")
    return rearranged(array, order[::-1] if axes == NONE else order)


def transpose_method(stage: Stage, a: Staged, *axes: Staged) -> Array:
    return transpose(stage, a, Tuple(axes) if len(axes) > 1 else axes[0] if axes else NONE)


def swapaxes(stage: Stage, a: Staged, axis1: Staged | int, axis2: Staged | int) -> Array:
    array = _array(stage, a)
    order = list(range(rank := len(array.shape)))
    first, second = axis_named(stage, axis1, rank), axis_named(stage, axis2, rank)
    order[first], order[second] = second, first
    return rearranged(array, order)


def moveaxis(stage: Stage, a: Staged, source: Staged, destination: Staged) -> Array:
    array = _array(stage, a)
    order = list(range(rank := len(array.shape)))
    moved = order.pop(axis_named(stage, source, rank))
    order.insert(axis_named(stage, destination, rank), moved)
    return rearranged(array, order)


def flip(stage: Stage, m: Staged, axis: Staged = NONE) -> Staged:
    array = _array(stage, m)
    for dim in axes_named(stage, axis, len(array.shape)):
        array = flipped(stage, array, dim)
    return as_result(stage, array)


def flip_along(axis: int, stage: Stage, m: Staged) -> Array:
    array = _array(stage, m)
    return flipped(stage, array, axis_named(stage, axis, len(array.shape)))


def expand_dims(stage: Stage, a: Staged, axis: Staged) -> Array:
    array = stored(stage, a)
    rank = len(array.shape) + len(integers(stage, axis))
    return with_new_axes(array, axes_named(stage, axis, rank))


def squeeze(stage: Stage, a: Staged, axis: Staged = NONE) -> Array:
    array = _array(stage, a)
    axes = axes_named(stage, axis, len(array.shape))
    if axis == NONE:
        axes = [dim for dim in axes if stage.estimate(array.shape[dim]) == 1]
    for dim, extent in enumerate(array.shape):
        if dim in axes or axis == NONE:
            is_squeezed = compared(stage, "eq" if dim in axes else "ne", extent, 1)
            stage.check(is_squeezed, "a squeeze that gives another rank")
    return rearranged(array, [dim for dim in range(len(array.shape)) if dim not in axes])


def broadcast_to(stage: Stage, array: Staged, shape: Staged) -> Array:
    source, extents = stored(stage, array), integers(stage, shape)
    checked_size(stage, extents)
    require_fit(stage, source.shape, extents)
    for extent, wanted in zip(reversed(source.shape), reversed(extents)):
        if extent != 1:
            require_equal(stage, extent, wanted, "an extent that is 1 only at run time")
    return replace(stretched(source, extents), is_writeable=False)


def _completed(stage: Stage, old: Index, new: Index) -> Index:
    """The new shape, with its -1 worked out and its size checked."""
    if list(new).count(-1) > 1:
        raise AlwaysLeaves("a reshape with several unknown dimensions")
    known = [extent for extent in new if extent != -1]
    if -1 not in new:
        if Counter(old) != Counter(new):
            require_equal(stage, checked_size(stage, new), size_of(stage, old), _SIZE)
        return new
    for extent in known:
        stage.require(1, extent, _SIZE)
    dividend = size_of(stage, [*(Counter(old) - Counter(known)).elements()])
    divisor = checked_size(stage, [*(Counter(known) - Counter(old)).elements()])
    missing = stage.quotient(dividend, divisor)
    require_equal(stage, stage.product(missing, divisor), dividend, _SIZE)
    return [missing if extent == -1 else extent for extent in new]


def _is_spanned(stage: Stage, stride: Integer, factors: Index, extents: Index) -> bool:
    """Whether a stride is this product. If it is not, that counts only if no extent is 1."""
    span = size_of(stage, factors)
    if is_equal(stage, stride, span):
        return True
    is_spanned = compared(stage, "eq", stride, span)
    is_likely = stage.estimate(stride) == estimated_size(stage, factors)
    if is_likely and is_spanned.constant is None and stage.may_guess(_SCATTERED):
        stage.check(is_spanned, _SCATTERED, is_guess=True)
        return True
    if not stage.may_guess(_CONTIGUOUS):
        raise Unstageable("a reshape that gives a view only at times")
    stage.check(stage.negation(is_spanned), _CONTIGUOUS, is_guess=True)
    for extent in extents:
        stage.check(compared(stage, "ne", extent, 1), _CONTIGUOUS, is_guess=True)
    return False


def _step_of(stage: Stage, array: Array, dims: Sequence[int]) -> Integer | None:
    """The distance from each element to the next along these dimensions, if there is just one."""
    strides = stage.flattened(array).strides
    for outer, inner in pairwise(dims):
        extents = array.shape[outer], array.shape[inner]
        if not _is_spanned(stage, strides[outer], (strides[inner], extents[1]), extents):
            return None
    return strides[dims[-1]] if dims else 1


def is_contiguous(stage: Stage, array: Array) -> bool:
    """In row-major order. The answer is checked if it is not proved."""
    step = _step_of(stage, array, dims := moving(array.shape))
    return step is not None and _is_spanned(
        stage, step, (), [array.shape[dim] for dim in dims[-1:]]
    )


def as_vector(stage: Stage, array: Array) -> Array | None:
    """A flat view, if the array is proved to be contiguous."""
    storage, span = stage.flattened(array), 1
    for dim in reversed(moving(array.shape)):
        if storage.strides[dim] != span:
            return None
        span = stage.product(span, array.shape[dim])
    return whole(array.dtype, [span], replace(storage, strides=(1,)), array.is_writeable)


def _groups(stage: Stage, old: Index, new: Index) -> Iterator[tuple[list[int], list[int]]]:
    """Runs of old and of new dimensions that are proved to hold the same elements."""
    before, after = moving(old), moving(new)
    while before or after:
        counts = len(before), len(after)
        for i, j in sorted(product(range(1, counts[0]), range(1, counts[1])), key=sum):
            extents = [old[dim] for dim in before[:i]], [new[dim] for dim in after[:j]]
            if is_equal(stage, size_of(stage, extents[0]), size_of(stage, extents[1])):
                counts = i, j
                break
        yield before[: counts[0]], after[: counts[1]]
        before, after = before[counts[0] :], after[counts[1] :]


def _viewed(stage: Stage, array: Array, shape: Index) -> Array | None:
    """None where NumPy has to copy."""
    strides: list[Integer] = [0] * len(shape)
    for old, new in _groups(stage, array.shape, shape):
        if (step := _step_of(stage, array, old)) is None:
            if len(new) > 1:  # Finer runs may show only at run time.
                raise Unstageable("a reshape of an array that is not contiguous")
            return None
        for dim in reversed(new):
            strides[dim], step = step, stage.product(step, shape[dim])
    storage = replace(stage.flattened(array), strides=tuple(strides))
    return whole(array.dtype, shape, storage, array.is_writeable)


def reshaped(stage: Stage, value: Array | Expression, shape: Index) -> Array:
    """To a shape of the same size."""
    old, new = moving(value.shape), moving(shape)
    if [value.shape[dim] for dim in old] == [shape[dim] for dim in new]:
        kept = dict(zip(new, old))
        return rearranged(in_memory(stage, value), [kept.get(dim) for dim in range(len(shape))])
    if isinstance(value, Array) or not (is_row_major(value) or len(new) < 2):
        if (view := _viewed(stage, value := in_memory(stage, value), shape)) is not None:
            return view
    copy = computed(stage, replace(reading(stage, value), order=c_order(len(value.shape))))
    return whole(
        copy.dtype, shape, Storage(copy.storage.memory, 0, row_major_strides(stage, shape))
    )


def _require_row_major(stage: Stage, order: Any) -> None:
    if (letter := setting(stage, order)) != "C":
        raise Unstageable(f"a reshape in the order {letter!r}")


def reshape(stage: Stage, a: Staged, shape: Staged, order: Any = "C") -> Staged:
    _require_row_major(stage, order)
    value, extents = operand(stage, a), integers(stage, shape)
    result = reshaped(stage, value, _completed(stage, value.shape, extents))
    return as_result(stage, result) if isinstance(a, Number) and not extents else result


def reshape_method(stage: Stage, a: Staged, first: Staged, *rest: Staged) -> Staged:
    return reshape(stage, a, Tuple((first, *rest)) if rest else first)


def flatten(stage: Stage, a: Staged, order: Any = "C") -> Array | Expression:
    _require_row_major(stage, order)
    value = elements(stage, a)
    if len(value.shape) == 1:
        return value
    return reshaped(stage, value, [size_of(stage, value.shape)])


def ravel(stage: Stage, a: Staged, order: Any = "C") -> Array | Expression:
    """A view only of a contiguous array."""
    _require_row_major(stage, order)
    value = operand(stage, a)
    if isinstance(value, Array) and is_contiguous(stage, value):
        return reshaped(stage, value, [size_of(stage, value.shape)])
    return flatten(stage, value)


def diagonal(stage: Stage, a: Staged, offset: Staged | int = 0) -> Array:
    """Read-only, as NumPy's is."""
    return replace(diagonal_of(stage, stored(stage, a), offset), is_writeable=False)


def diagonal_of(stage: Stage, array: Array, offset: Staged | int = 0) -> Array:
    if len(array.shape) != 2:
        raise Unstageable("a diagonal of what is not a matrix")
    shift = integer(stage, offset)
    for axis, start in enumerate((stage.exact("sub", 0, shift), shift)):
        start = stage.minimum(stage.maximum(start, 0), array.shape[axis])
        array = narrowed(stage, array, axis, start, array.shape[axis] - start)
    storage = stage.flattened(array)
    storage = replace(storage, strides=(storage.strides[0] + storage.strides[1],))
    return whole(array.dtype, [stage.minimum(*array.shape)], storage, array.is_writeable)


def part(which: int, stage: Stage, val: Staged) -> Staged:
    """`real` is part 0, and `imag` part 1."""
    if isinstance(val, Number):
        return NUMBER_ATTRIBUTES[("real", "imag")[which]](stage, val)
    value = operand(stage, val)
    dtype = part_dtype(value.dtype)
    if value.dtype.kind != "c":
        if which == 0:
            return value
        zeros = filled(
            scalar(stage, 0, dtype), value.shape, order_named("A", reading(stage, value))
        )
        return replace(computed(stage, zeros), is_writeable=False)
    if isinstance(value, Expression):
        return mapped(value, dtype, lambda number: Number(dtype.type, (number.parts[which],)))
    storage = value.storage
    strides = tuple([stride * 2 for stride in storage.strides])
    storage = Storage(storage.memory, storage.offset * 2 + which, strides)
    return replace(value, dtype=dtype, storage=storage)
