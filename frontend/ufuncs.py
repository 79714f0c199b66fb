"""Records NumPy's elementwise operations, with its promotion rules."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ..dialects import factors
from ..dialects.dtypes import BOOL, DType, compiles
from ..dialects.elementwise import FUNCTIONS
from .recorder import Recorder
from .traced import Traced, Unsupported

Shape = tuple[int, ...]


@lru_cache(maxsize=4096)
def inferred(rule: Callable[..., factors.Rule], arguments: tuple[Any, ...], *shapes: Shape) -> Any:
    """The result shape that an op's factors give."""
    return rule(*arguments).result_shape(shapes)


def scalar_if_0d(value: Traced) -> Traced:
    value._is_scalar = not value._shape
    return value


def cast(recorder: Recorder, operand: Any, dtype: DType) -> Traced:
    if not compiles(dtype):
        raise Unsupported
    if type(operand) in (bool, int, float):
        try:
            return recorder.constant(operand, dtype)
        except OverflowError:  # NumPy knows which ops accept a Python integer this large.
            raise Unsupported from None
    value = recorder.lift(operand)
    return value if value.dtype == dtype else recorder.record("cast", [value], value.shape, dtype)


def elementwise(recorder: Recorder, name: str, operands: Sequence[Traced], dtype: DType) -> Traced:
    shapes = tuple([operand.shape for operand in operands])
    return recorder.record(name, operands, inferred(factors.elementwise, (shapes,), *shapes), dtype)


def _check_defined(name: str, dtypes: Sequence[DType]) -> None:
    if len(set(dtypes)) > 1 or FUNCTIONS[name].definition(dtypes[0]) is None:
        raise Unsupported


def _primitive(recorder: Recorder, name: str, *operands: Traced) -> Traced:
    _check_defined(name, [operand.dtype for operand in operands])
    return elementwise(recorder, name, operands, FUNCTIONS[name].result_dtype(operands[0].dtype))


def _logical(name: str) -> Callable[..., Traced]:
    return lambda r, *operands: _primitive(r, name, *(cast(r, x, BOOL) for x in operands))


def _reciprocal(recorder: Recorder, x: Traced) -> Traced:
    return _primitive(recorder, "divide", recorder.constant(1, x.dtype), x)


def _power(recorder: Recorder, x: Traced, exponent: Traced) -> Traced:
    """NumPy computes these constant powers another way, which differs at -0.0 and -inf."""
    number = np.asarray(exponent._data).item() if exponent._is_constant else None
    if number == 0.5:
        return _primitive(recorder, "sqrt", x)
    return _primitive(recorder, *(("multiply", x, x) if number == 2 else ("power", x, exponent)))


SPELLED_OUT: dict[str, Callable[..., Traced]] = {
    "square": lambda r, x: _primitive(r, "multiply", x, x),
    "positive": lambda r, x: r.copy(x),
    "isnan": lambda r, x: _primitive(r, "not_equal", x, x),
    "reciprocal": _reciprocal,
    "power": _power,
    "logical_and": _logical("bitwise_and"),
    "logical_or": _logical("bitwise_or"),
    "logical_xor": _logical("bitwise_xor"),
    "logical_not": _logical("invert"),
}


@lru_cache(maxsize=1024)
def _loop(ufunc: np.ufunc, *kinds: Any) -> tuple[DType, ...]:
    try:
        return ufunc.resolve_dtypes((*kinds, None))
    except TypeError:
        raise Unsupported from None


def _lift_arrays(recorder: Recorder, operands: Sequence[Any]) -> list[Any]:
    """Python numbers stay as they are, because they adapt to the other operands' dtypes."""
    return [x if type(x) in (int, float) else recorder.lift(x) for x in operands]


def promoted(recorder: Recorder, ufunc: np.ufunc, operands: Sequence[Any]) -> list[Traced]:
    """The operands in the dtypes of the loop that NumPy would choose."""
    values = _lift_arrays(recorder, operands)
    kinds = [x.dtype if isinstance(x, Traced) else type(x) for x in values]
    return [cast(recorder, x, dtype) for x, dtype in zip(values, _loop(ufunc, *kinds))]


@lru_cache(maxsize=4096)
def _plan(ufunc: np.ufunc, *operands: Any) -> tuple[str, tuple[DType, ...], Any, DType] | None:
    """For a row of the table: its name, its operands' dtypes, and its result's shape and dtype."""
    name = ufunc.__name__
    if (name not in FUNCTIONS and name not in SPELLED_OUT) or getattr(np, name) is not ufunc:
        raise Unsupported
    if name in SPELLED_OUT:
        return None
    kinds, shapes = operands[::2], operands[1::2]
    *dtypes, result = _loop(ufunc, *kinds)
    _check_defined(name, dtypes)
    return name, tuple(dtypes), inferred(factors.elementwise, (shapes,), *shapes), result


def apply_ufunc(recorder: Recorder, ufunc: np.ufunc, *operands: Any) -> Traced:
    values: list[Any] = []
    key: list[Any] = []
    for operand in operands:
        if type(operand) is float or type(operand) is int:
            key += (type(operand), ())
        else:
            operand = recorder.lift(operand)
            key += (operand._dtype, operand._shape)
        values.append(operand)
    if (plan := _plan(ufunc, *key)) is None:
        return scalar_if_0d(
            SPELLED_OUT[ufunc.__name__](recorder, *promoted(recorder, ufunc, values))
        )
    name, dtypes, shape, result = plan
    for position, dtype in enumerate(dtypes):
        if key[2 * position] is not dtype:
            values[position] = cast(recorder, values[position], dtype)
    return scalar_if_0d(recorder.record(name, values, shape, result))


def _common_dtype(recorder: Recorder, *operands: Any) -> tuple[list[Any], DType]:
    values = _lift_arrays(recorder, operands)
    return values, np.result_type(*(x.dtype if isinstance(x, Traced) else x for x in values))


def where(recorder: Recorder, condition: Any, x: Any, y: Any, /) -> Traced:
    choices, dtype = _common_dtype(recorder, x, y)
    operands = [cast(recorder, condition, BOOL), *(cast(recorder, v, dtype) for v in choices)]
    return elementwise(recorder, "where", operands, dtype)


def clip(recorder: Recorder, a: Any, a_min: Any = None, a_max: Any = None) -> Traced:
    bounds = {f: v for f, v in ((np.maximum, a_min), (np.minimum, a_max)) if v is not None}
    if not bounds:
        raise Unsupported
    (result, *limits), dtype = _common_dtype(recorder, recorder.lift(a), *bounds.values())
    for ufunc, limit in zip(bounds, limits):
        result = apply_ufunc(recorder, ufunc, *(cast(recorder, v, dtype) for v in (result, limit)))
    return result


def astype(recorder: Recorder, x: Any, dtype: Any, /, *, copy: bool = True) -> Traced:
    value = recorder.lift(x)
    result = cast(recorder, value, np.dtype(dtype))
    if result is value and copy:
        result = recorder.copy(value)
    result._is_scalar = value._is_scalar
    return result
