"""Turns operands into recorded values, and gives results their dtype, layout and home."""

import operator
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ...dialects.support.dtypes import BOOL, FLOAT64, INT64, DType, compiles
from ...runtime.locks import RECORDING_LOCK
from ...runtime.sharded import ShardedArray
from ...targets.shards import Array
from ..execution.steps import Shape, Unsupported
from ..execution.symbolic import Number, as_index, pinned, value_of
from ..recording.memory import owner_of
from ..recording.recorder import Recorder
from ..recording.traced import Traced, is_traced, pick
from .active import current
from .fallback import run_in_numpy
from .integers import facts_of, require
from .layouts import iteration_order, stored_in

Value = Any
"""A `Tracer`, with all of an array's operators."""

PLAIN_ARRAYS = (np.ndarray, np.memmap)
WEAK = (int, float, complex)
"""The numbers that take their dtype from the other operands."""


def is_array(value: Any) -> bool:
    return type(value) in PLAIN_ARRAYS or type(value) is ShardedArray or is_traced(value)


def holds_traced(operand: Any) -> bool:
    """A symbolic number counts, so it must be pinned first where no lowering takes it."""
    if type(operand) not in (list, tuple):
        return is_traced(operand) or type(operand) is Number
    return not {*map(type, operand)} <= {*WEAK} and any(map(holds_traced, operand))


def lift(operand: Any) -> Value:
    """Any operand as a traced array to read. A plain array is taken as it is now."""
    recorder, kind = current(), type(operand)
    if issubclass(kind, Traced):
        value = recorder.by_reference(operand)
        return as_scalar(recorder.copy(value)) if value._is_weak else value
    if kind in PLAIN_ARRAYS:
        found = recorder.memory.find(operand)
        return recorder.snapshot(np.asarray(operand)) if found is None else found
    if kind is bool or kind in WEAK or issubclass(kind, np.generic):
        return as_scalar(recorder.constant(operand, np.asarray(operand).dtype))
    if kind is Number:
        dtype = np.asarray(operand.value).dtype
        is_huge = operand.__class__ is int and dtype != INT64  # Then its value decides its dtype.
        return as_scalar(recorder.constant(pinned(operand) if is_huge else operand, dtype))
    if kind is ShardedArray:
        return recorder.holding(np.asarray(operand) if recorder.mesh is None else operand)
    if kind not in (list, tuple, range):
        raise Unsupported
    if holds_traced(operand):
        return copied(np.stack(list(map(lift, operand))))
    return recorder.plain_operand(np.array(operand))


def lift_unless_weak(operand: Any) -> Any:
    is_weak = type(value_of(operand)) in WEAK or (is_traced(operand) and operand._is_weak)
    return operand if is_weak else lift(operand)


def lift_mask(where: Any) -> Value:
    if (mask := lift(where)).dtype != BOOL:
        raise Unsupported
    return mask


def viewable(operand: Any) -> Value:
    """The array itself: a view must see later writes, so it cannot be taken of a snapshot."""
    if is_traced(operand) and operand._is_scalar:
        return current().copy(lift(operand))
    return lift(operand) if type(operand) in (list, tuple) else current().by_reference(operand)


def adopted(recorder: Recorder, array: Array) -> Value:
    """A plain array that a jitted call made, traced from now on with all views of its memory."""
    with RECORDING_LOCK:
        if (found := recorder.memory.find(array)) is not None:
            return found
        whole = recorder.memory.adopt(owner_of(array))
        whole._root()._is_static = True
        return whole if whole._original is array else recorder.memory.adopt(array)


def writable(operand: Any) -> Value:
    """Only a jitted call can trace a plain array, because it sees every later use of it."""
    recorder = current()
    if type(operand) in PLAIN_ARRAYS and not recorder.is_lazy and compiles(operand.dtype):
        return adopted(recorder, operand)
    return recorder.by_reference(operand)


def record(
    name: str, operands: Sequence[Traced], shape: Shape, dtype: DType, **named: Any
) -> Value:
    return current().record(name, operands, shape, dtype, **named)


def copied(value: Value) -> Value:
    return current().copy(value)


def as_scalar(value: Value) -> Value:
    """NumPy gives a scalar in the place of a new 0-d array."""
    if not value._type.shape:
        value._is_scalar = True
    return value


def checked_dtype(dtype: Any) -> DType:
    """One that a call asks for. `longlong`, fields and metadata compare equal, so would be lost."""
    dtype = np.dtype(dtype)
    is_plain = dtype.names is None and dtype.metadata is None and dtype.char not in "qQ"
    if not (is_plain and compiles(dtype)):
        raise Unsupported
    return dtype


def _require_fits(number: Value, value: Value, dtype: DType) -> None:
    """NumPy raises for a number of Python's that an integer dtype cannot hold."""
    low, high = int(np.iinfo(dtype).min), min(int(np.iinfo(dtype).max), 2**62)
    if value.dtype.kind == "f" or not facts_of(number).lies_in(low, high):
        require((value >= low) & (value <= high))


def cast(operand: Any, dtype: DType) -> Value:
    if type(operand) is bool or type(value_of(operand)) in WEAK:
        return current().constant(operand, dtype)
    value = lift(operand)
    if value.dtype == dtype:
        return value
    if dtype.kind in "iu" and is_traced(operand) and operand._is_weak and value.dtype.kind in "if":
        _require_fits(operand, value, dtype)
    if value.dtype.kind == "c" and dtype.kind not in "cb":
        raise Unsupported  # NumPy warns.
    result = record("cast", [value], value.shape, dtype)
    return stored_in(result, iteration_order(value)) if value._is_permuted else result


def common_dtype(operands: Sequence[Any]) -> DType:
    return np.result_type(
        *(
            (x._as_numpy_gives(0) if x._is_weak else x.dtype) if is_traced(x) else value_of(x)
            for x in operands
        )
    )


def reshaped(value: Value, shape: Sequence[int]) -> Value:
    """To read: it may be the value itself."""
    shape = tuple(shape)
    return value if value.shape == shape else record("reshape", [value], shape, value.dtype)


def flattened(value: Value) -> Value:
    return reshaped(value, (value.size,))


def with_axis(operand: Any, axis: Any) -> tuple[Value, int]:
    """For a function that works along one axis, and flattens its operand if it is given none."""
    if type(axis) is bool:
        raise Unsupported
    value = lift(operand)
    if axis is None or not value.ndim:
        value, axis = flattened(value), axis or 0
    return value, normalize_axis_index(axis, value.ndim)


def spread(value: Value, shape: Shape) -> Value:
    """A broadcast view."""
    if value.shape == shape:
        return value
    extra = len(shape) - value.ndim
    if extra < 0 or any(extent not in (1, n) for extent, n in zip(value.shape, shape[extra:])):
        raise ValueError(
            f"could not broadcast input array from shape {value.shape} into shape {shape}"
        )
    picks = [
        (dim - extra if dim >= extra and value.shape[dim - extra] == n else None, 1, n)
        for dim, n in enumerate(shape)
    ]
    view = pick(value, (0,) * value.ndim, tuple(picks))
    view._is_read_only = True
    return view


def iota(count: int) -> Value:
    return record("iota", [], (count,), INT64, start=0)


def integers(shape: Any) -> Shape:
    is_sequence = type(shape) in (tuple, list) or np.ndim(shape) > 0
    return tuple(map(operator.index, shape if is_sequence else (shape,)))


def extents(shape: Any) -> Shape:
    """Like `integers`, but they may be symbolic."""
    if type(shape) is Number:
        return (as_index(shape),)
    return tuple(map(as_index, shape)) if type(shape) in (tuple, list) else integers(shape)


def checked_shape(shape: Any) -> Shape:
    """Raises NumPy's error for one that no array can have."""
    shape = extents(shape)
    stand_in(tuple([value_of(n) if n >= 0 else pinned(n) for n in shape]))
    return shape


def rearranged(function: Callable[[Array], Array], shape: Shape) -> Shape:
    """The shape that NumPy gives, by a function that only adds or drops dimensions of 1."""
    if Number not in map(type, shape):
        return function(stand_in(shape)).shape
    others = iter([n for n in shape if n != 1])
    outline = function(stand_in(tuple([1 if n == 1 else 2 for n in shape]))).shape
    return tuple([1 if n == 1 else next(others) for n in outline])


@lru_cache(maxsize=1024)
def stand_in(shape: Shape) -> Array:
    """An array of this shape that takes no memory, for NumPy to work out a result's shape."""
    return np.broadcast_to(False, shape)


def is_same_view(left: Value, right: Value) -> bool:
    """As in the second half of `x[a:b] += y`."""
    if left._base is None or left._base is not right._base:
        return False
    return left._index_map is right._index_map and left._starts == right._starts


def assign(target: Value, value: Any) -> None:
    """`target[...] = value`."""
    value = packed(value, target.dtype)
    if is_same_view(target, value) and not target._is_read_only:
        return
    current().write(target, spread(without_extra_axes(value, target.ndim), target.shape))


@cache
def _assigning(dtype: DType) -> Callable[[Any], Any]:
    def assigned(number: Any) -> Any:
        element = np.empty((), dtype)
        element[...] = number
        return element[()]

    return assigned


def converted(value: Any, dtype: DType) -> Value:
    """A plain number or list that does not fit is an error."""
    if type(value) is Number:
        if dtype.kind != "f":
            value = current().journal.expressions.apply(_assigning(dtype), value)
        return current().constant(value, dtype)
    if type(value) in (list, tuple) and holds_traced(value):
        return np.stack([packed(item, dtype) for item in value])
    if holds_traced(value) or type(value) in (*PLAIN_ARRAYS, ShardedArray):
        return cast(value, dtype)
    plain = np.empty(np.shape(value), dtype)
    plain[...] = value
    return current().plain_operand(plain) if plain.ndim else current().constant(plain, dtype)


def packed(value: Any, dtype: DType) -> Value:
    """As by assignment: a computed scalar that a signed integer cannot hold is an error too."""
    is_narrowed = is_traced(value) and value._is_scalar and not np.can_cast(value.dtype, dtype)
    if is_traced(value) and value._is_weak:
        if value.dtype.kind == "c" and dtype.kind not in "cb":
            raise Unsupported
        return cast(value, dtype)
    if not is_narrowed or dtype.kind != "i" or value.dtype.kind not in "iuf":
        return converted(value, dtype)
    recorder, value, limits = current(), lift(value), np.iinfo(dtype)
    op, *operands = recorder.segment.steps[recorder.node(value)]
    # What follows holds for this value and not for all of its type, so it must make no template.
    recorder.materializations += 1
    if op.name == "argreduce" and recorder.segment.types[operands[0]].size <= limits.max:
        return cast(value, dtype)
    if recorder.forbids_breaks is None:
        reason = "storing a scalar as an integer"
        return lift(run_in_numpy(recorder, reason, np.array, ([value], dtype), {}))[0]
    whole = np.trunc(cast(value, FLOAT64)) if value.dtype.kind == "f" else value
    fits = (cast(whole, FLOAT64) >= float(limits.min)) & (whole < limits.max + 1)
    if recorder.trip is not None:
        require(fits)
        return cast(value, dtype)
    # Only a lookup can fail within a trace.
    table, index = reshaped(cast(value, dtype), (1,)), cast(~fits, INT64)
    result = record("take", [table, index], (), dtype, axis=0)
    recorder.may_fail(result)
    return result


def without_extra_axes(value: Value, ndim: int) -> Value:
    extra = value.ndim - ndim
    if extra > 0 and {*value.shape[:extra]} == {1}:
        return reshaped(value, value.shape[extra:])
    return value


def deliver(result: Value, out: Any) -> Any:
    """For the `out` of a function that is no ufunc. Those differ in how they convert to it."""
    if out is None:
        return result
    target = writable(out)
    if target.shape != result.shape or target.dtype != result.dtype:
        raise Unsupported
    current().write(target, result)
    return target
