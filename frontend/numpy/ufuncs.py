"""Records calls of ufuncs, with NumPy's promotion rules."""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ...dialects.support.dtypes import BOOL, FLOAT32, FLOAT64, DType, compiles, kind_of, part_dtype
from ...dialects.trace.functions import FUNCTIONS
from ..execution.steps import Shape, Type, Unsupported, typed_op
from ..execution.symbolic import Number, is_symbolic
from ..recording.fast_path import FastPath, Operand
from ..recording.traced import is_traced
from .active import current
from .layouts import stored_like
from .values import (
    WEAK,
    Value,
    as_scalar,
    cast,
    checked_dtype,
    lift_mask,
    lift_unless_weak,
    record,
    spread,
    writable,
)

_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")

_OPERATORS: dict[Any, np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.neg: np.negative,
}
MOST_SUNK = 6
"""The depth of an expression that moves into the trace. Each use of it records it again."""


@lru_cache(maxsize=1024)
def broadcast_shape(*shapes: Shape) -> Shape:
    """`np.broadcast_shapes` takes only half as many dimensions as an array may have."""
    ndim = max(map(len, shapes), default=0)
    columns = zip(*[(1,) * (ndim - len(shape)) + shape for shape in shapes])
    extents = [[n for n in column if n != 1] or [1] for column in columns]
    if any(n is not first and n != first for first, *rest in extents for n in rest):
        listed = " ".join(map(str, shapes))
        raise ValueError(f"operands could not be broadcast together with shapes {listed}")
    return tuple([column[0] for column in extents])


def elementwise(name: str, operands: Sequence[Value], dtype: DType) -> Value:
    return record(name, operands, broadcast_shape(*[x.shape for x in operands]), dtype)


def select(condition: Value, x: Value, y: Value) -> Value:
    return elementwise("where", [condition, x, y], x.dtype)


def _is_defined(name: str, dtypes: Sequence[DType]) -> bool:
    return (
        name in FUNCTIONS
        and len(set(dtypes)) == 1
        and compiles(dtypes[0])
        and FUNCTIONS[name].definition(dtypes[0]) is not None
    )


def primitive(name: str, *operands: Value) -> Value:
    dtypes = [operand.dtype for operand in operands]
    if not _is_defined(name, dtypes):
        if name in _COMPARISONS and {dtype.kind for dtype in dtypes} == {"i", "u"}:
            return _compare_across_signs(name, *operands)
        raise Unsupported
    return elementwise(name, operands, FUNCTIONS[name].result_dtype(dtypes[0]))


def _compare_across_signs(name: str, left: Value, right: Value) -> Value:
    is_first = left.dtype.kind == "i"
    if_negative = bool(getattr(np, name)(*((-1, 0) if is_first else (0, -1))))
    unsigned = primitive(name, *(cast(x, np.dtype(np.uint64)) for x in (left, right)))
    return select((left if is_first else right) < 0, cast(if_negative, BOOL), unsigned)


def _logical(name: str) -> Callable[..., Value]:
    return lambda *operands: primitive(name, *(cast(x, BOOL) for x in operands))


def _modf(x: Value) -> tuple[Value, Value]:
    whole = primitive("trunc", x)
    return np.copysign(select(np.isinf(x), cast(0, x.dtype), x - whole), x), whole


def _power(x: Value, exponent: Value) -> Value:
    result = primitive("power", x, exponent)
    if x.dtype.kind == "i":
        current().may_fail(result)
    return result


SPELLED_OUT: dict[str, Callable[..., Any]] = {
    "logical_and": _logical("bitwise_and"),
    "logical_or": _logical("bitwise_or"),
    "logical_xor": _logical("bitwise_xor"),
    "logical_not": _logical("invert"),
    "degrees": lambda x: primitive("rad2deg", x),
    "radians": lambda x: primitive("deg2rad", x),
    "power": _power,
    "float_power": _power,
    "divmod": lambda x, y: (primitive("floor_divide", x, y), primitive("remainder", x, y)),
    "modf": _modf,
}


_FLOAT_POWERS: dict[float, np.ufunc] = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal}
"""NumPy computes these another way than `pow`, which differs at -0.0 and -inf."""


def _constant_power(x: Value, exponent: float) -> Value:
    if x.dtype in (FLOAT32, FLOAT64) and exponent in _FLOAT_POWERS:
        return _FLOAT_POWERS[exponent](x)
    if x.dtype.kind in "iu" and exponent < 0:
        raise ValueError("Integers to negative integer powers are not allowed.")
    return primitive("power", x, cast(exponent, x.dtype))


@lru_cache(maxsize=1024)
def loop_of(
    ufunc: np.ufunc, kinds: tuple[Any, ...], dtype: Any = None, casting: Any = "same_kind"
) -> tuple[DType, ...]:
    """The dtypes of the inputs and then the outputs, given theirs or a Python type or None."""
    if getattr(np, ufunc.__name__, None) is not ufunc:
        raise Unsupported
    if dtype is None:
        return ufunc.resolve_dtypes(kinds, casting=casting)
    signature = (None,) * ufunc.nin + (dtype,) * ufunc.nout
    return ufunc.resolve_dtypes(kinds, casting=casting, signature=signature)


def kind(operand: Any) -> Any:
    is_strong = is_traced(operand) and (not operand._is_weak or operand.dtype == BOOL)
    return operand.dtype if is_strong else operand.__class__


def _computed(name: str, values: Sequence[Any], loop: Sequence[DType]) -> tuple[Value, ...]:
    if name == "power" and type(values[1]) in (int, float):
        return (_constant_power(cast(values[0], loop[0]), values[1]),)
    operands = [cast(x, dtype) for x, dtype in zip(values, loop)]
    results = SPELLED_OUT[name](*operands) if name in SPELLED_OUT else primitive(name, *operands)
    return results if type(results) is tuple else (results,)


def _is_deep(number: Any, depth: int = 0) -> bool:
    if not is_symbolic(number) or not issubclass(number.__class__, np.floating):
        return False
    return depth > MOST_SUNK or any(_is_deep(x, depth + 1) for x in number.operands)


def _calls_a_ufunc(number: Any) -> bool:
    if not is_symbolic(number) or number.__class__ not in (np.float32, np.float64):
        return False
    if type(number.function) is np.ufunc:
        return number.function.__name__ in FUNCTIONS and number.function is not np.power
    return number.function in _OPERATORS and any(map(_calls_a_ufunc, number.operands))


def _sinks(operand: Any) -> bool:
    """A ufunc of numbers, as `np.sin(t)`, takes NumPy longer than all of a small program."""
    return not _is_deep(operand) and _calls_a_ufunc(operand) and operand.table.makes_arrays


def kind_of_number(operand: Any, kind: Any) -> Any:
    """For `fast_path_for`. A symbolic number is recorded in the same steps as a plain one."""
    return operand.__class__ if kind is Number and not _sinks(operand) else kind


def _in_the_trace(operand: Any) -> Any:
    if not _sinks(operand):
        return operand
    try:
        return call(_OPERATORS.get(operand.function) or operand.function, *operand.operands)
    except Unsupported:
        return operand


def call(
    ufunc: np.ufunc,
    *operands: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Any:
    if Number in map(type, operands):
        operands = tuple(map(_in_the_trace, operands))
    values = list(map(lift_unless_weak, operands))
    targets = [None if x is None else writable(x) for x in out or (None,) * ufunc.nout]
    kinds = (*map(kind, values), *(None if x is None else x.dtype for x in targets))
    loop = loop_of(ufunc, kinds, None if dtype is None else checked_dtype(dtype), casting)
    mask = None if where is True else lift_mask(where)
    if mask is not None and ufunc is np.power and loop[0].kind == "i":
        raise Unsupported  # An exponent that was not chosen must not raise.
    if ufunc is np.power and issubclass(type(operands[1]), np.floating) and loop[0].kind == "f":
        values[1] = float(operands[1]) if operands[1] in _FLOAT_POWERS else values[1]
    results = _computed(ufunc.__name__, values, loop)
    if any(result.dtype != dtype for result, dtype in zip(results, loop[ufunc.nin :])):
        raise Unsupported
    finished: list[Value] = []
    for result, target in zip(results, targets):
        if target is None:
            if mask is not None:
                raise Unsupported  # NumPy warns of the memory that is left as it was.
            finished.append(as_scalar(stored_like(result, values)))
            continue
        if target._is_read_only:
            raise ValueError("output array is read-only")
        result = spread(cast(result, target.dtype), target.shape)
        if mask is not None:
            result = select(spread(mask, target.shape), result, target)
        finished.append(result)
    if len(targets) > 1 and any(
        x is not None and (x._is_scalar or x._root()._is_exposed()) for x in targets
    ):
        raise Unsupported
    for position, target in enumerate(targets):
        if target is not None:
            current().write(target, finished[position])
            finished[position] = target
    return finished[0] if len(finished) == 1 else tuple(finished)


def scalar_root(x: Value, half: float) -> Value:
    """`x ** 0.5`, which for a scalar is C's `pow`, and differs from a root at -0.0 and -inf."""
    root = call(np.power, x, half) + 0
    return as_scalar(select(x == -np.inf, cast(np.inf, root.dtype), root))


def _conversion(operand: Type | type, dtype: DType) -> Operand | None:
    """None for an array that has the dtype. A number's bounds keep it from overflowing."""
    if isinstance(operand, Type):
        is_same = operand.dtype == dtype
        return None if is_same else Operand(typed_op("cast", operand.shape, dtype), None)
    typed = typed_op("constant", (), dtype)
    if dtype.kind in "iu" and operand is int:
        return Operand(typed, (np.iinfo(dtype).min, np.iinfo(dtype).max))
    if kind_of(dtype) not in "fc":
        raise Unsupported
    most = {2: 65504.0, 4: 3e38, 8: 1e308}[part_dtype(dtype).itemsize]
    most = min(most, 2**24) if operand is int else most  # Beyond it, float32 rounds integers.
    return Operand(typed, (-most, most))


@lru_cache(maxsize=1024)
def fast_path_for(ufunc: np.ufunc, *operands: Type | type) -> FastPath | None:
    """For arrays of these types, or numbers of these classes."""
    kinds: list[Any] = []
    for x in operands:
        if not isinstance(x, Type) and x not in (int, float, np.float64):
            return None
        kinds.append(x.dtype if isinstance(x, Type) else x if x in WEAK else np.dtype(x))
    try:
        if ufunc.nout > 1 or ufunc.nin != len(operands):
            return None
        *dtypes, result = loop_of(ufunc, (*kinds, None))
        name = ufunc.__name__
        if name in SPELLED_OUT or not _is_defined(name, dtypes):
            return None
        conversions = list(map(_conversion, operands, dtypes))
        shape = broadcast_shape(*[x.shape for x in operands if isinstance(x, Type)])
        op, type_ = typed_op(name, shape, result)
        return FastPath(op, type_, len(operands) == 2, conversions[0], conversions[-1])
    except (Unsupported, TypeError, ValueError):
        return None
