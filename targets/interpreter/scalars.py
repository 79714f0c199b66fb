"""What the ops on scalars mean in NumPy. They apply alike to arrays of many iterations or lanes.

Integers have no sign in the IR, and are held as signed ones. An `i1` is a boolean, and an index
or an address a 64-bit integer.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from xdsl.dialects import arith, builtin, llvm
from xdsl.ir import Attribute, Operation
from xdsl.utils.type import get_element_type_or_self

from ...dialects.simd import ops as simd
from ...dialects.support.dtypes import INT64, DType
from ...dialects.support.shaped import dtype_of_element
from ..shards import Array

Function = Callable[..., Any]


@lru_cache(maxsize=256)
def scalar_dtype(type_: Attribute) -> DType:
    """Of a scalar, or of a vector's lanes. Raises ValueError for any other type."""
    element = get_element_type_or_self(type_)
    is_word = isinstance(element, builtin.IndexType | llvm.LLVMPointerType)
    return INT64 if is_word else dtype_of_element(element)


def converted(value: Any, dtype: DType) -> Array:
    """Integers are truncated, also to an `i1`."""
    value = np.asarray(value)
    return np.asarray(value & 1 if dtype.kind == "b" and value.dtype.kind in "iu" else value, dtype)


def unsigned(x: Array) -> Array:
    return x.view(f"u{x.itemsize}")


def _signed(x: Array) -> Array:
    return -x.astype(np.int8) if x.dtype.kind == "b" else x


def _on(read: Function, function: Function) -> Function:
    return lambda *operands: function(*map(read, operands))


def _dividing(function: Function) -> Function:
    """A divisor of zero counts as 1."""
    return lambda x, y: function(x, np.where(y == 0, y.dtype.type(1), y))


def _power(x: Array, exponent: Array) -> Array:
    return np.power(unsigned(x), unsigned(exponent))


def _round(x: Array) -> Array:
    """Halves go away from zero."""
    whole = np.floor(np.abs(x))
    return np.copysign(whole + (np.abs(x) - whole >= 0.5), x)


def _count_zeros(x: Array, from_top: bool) -> Array:
    """The zero bits before the first one that is set."""
    positions = range(1 if x.dtype.kind == "b" else 8 * x.itemsize)
    bits = [unsigned(x) >> n & 1 for n in (reversed(positions) if from_top else positions)]
    return (np.cumsum(bits, axis=0) == 0).sum(axis=0)


def _numpy(names: str) -> dict[str, Function]:
    """Each word is `op=function`, or the name of both."""
    pairs = (word.partition("=") for word in names.split())
    return {name: getattr(np, function or name) for name, _, function in pairs}


_OF_SIGNED = {
    **_numpy("addi=add subi=subtract muli=multiply maxsi=maximum minsi=minimum shrsi=right_shift"),
    **_numpy("andi=bitwise_and ori=bitwise_or xori=bitwise_xor absi=abs"),
    **dict.fromkeys(("extsi", "sext", "sitofp", "index_cast"), np.asarray),
    "divsi": _dividing(lambda x, y: (x - np.fmod(x, y)) // y),
    "remsi": _dividing(np.fmod),
    "floordivsi": _dividing(np.floor_divide),
    "ceildivsi": _dividing(lambda x, y: x // y + (x % y != 0)),
}
_OF_UNSIGNED = {
    **_numpy("maxui=maximum minui=minimum shli=left_shift shrui=right_shift gcd"),
    **dict.fromkeys(("extui", "zext", "uitofp", "index_castui"), np.asarray),
    "ctpop": np.bitwise_count,
    "divui": _dividing(np.floor_divide),
    "remui": _dividing(np.remainder),
    "ceildivui": _dividing(lambda x, y: x // y + (x % y != 0)),
}
FUNCTIONS: dict[str, Function] = {
    **{name: _on(_signed, function) for name, function in _OF_SIGNED.items()},
    **{name: _on(unsigned, function) for name, function in _OF_UNSIGNED.items()},
    **_numpy(
        "addf=add subf=subtract mulf=multiply divf=divide negf=negative absf=abs powf=power "
        "maximumf=maximum minimumf=minimum maxnumf=fmax minnumf=fmin roundeven=rint select=where "
        "exp exp2 expm1 log log2 log10 log1p sqrt cbrt floor ceil trunc copysign fmod hypot "
        "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh nextafter"
    ),
    **dict.fromkeys(("extf", "truncf", "fpext", "fptrunc", "fptosi", "trunci"), np.asarray),
    "fptoui": lambda x: x.astype(np.uint64),
    "fma": lambda x, y, z: np.longdouble(x) * y + z,
    "ipowi": _power,
    "round": _round,
    "ctlz": partial(_count_zeros, from_top=True),
    "cttz": partial(_count_zeros, from_top=False),
}
"""By the name of an `arith`, `math` or `simd` op without its dialect, or of an LLVM cast."""

_RELATIONS = _numpy("eq=equal ne=not_equal lt=less le=less_equal gt=greater ge=greater_equal")


def compare(predicate: str, x: Array, y: Array) -> Array:
    """A prefix says signed or unsigned; of floats, whether a NaN makes it false or true."""
    relation = _RELATIONS.get(predicate[-2:])
    if x.dtype.kind in "bi":
        return _on(unsigned if predicate[0] == "u" else _signed, _RELATIONS[predicate[-2:]])(x, y)
    holds = predicate in ("ord", "true") if relation is None else relation(x, y)
    return np.where(np.isnan(x) | np.isnan(y), predicate[0] in "ut", holds)


def cast(conversion: str, dtype: DType) -> Function:
    if conversion == "bitcast":
        return lambda x: x.view(dtype)
    return np.asarray if conversion in ("trunc", "inttoptr", "ptrtoint") else FUNCTIONS[conversion]


def scalar_function(op: Operation) -> Function | None:
    """None if the op is not one of those that this module knows."""
    dialect, _, name = op.name.partition(".")
    match op:
        case arith.ConstantOp(value=builtin.IntegerAttr() | builtin.FloatAttr() as number):
            return lambda: number.value.data
        case arith.CmpiOp():
            return partial(compare, arith.CMPI_COMPARISON_OPERATIONS[op.predicate.value.data])
        case arith.CmpfOp():
            return partial(compare, arith.CMPF_COMPARISON_OPERATIONS[op.predicate.value.data])
        case simd.CompareOp():
            return partial(compare, op.predicate.data)
        case simd.ConvertOp():
            return cast(op.conversion.data, scalar_dtype(op.result.type))
        case arith.BitcastOp():
            return cast(name, scalar_dtype(op.result.type))
        case _:
            return FUNCTIONS.get(name) if dialect in ("arith", "math", "simd") else None


def run_scalar_op(op: Operation, operands: Sequence[Array]) -> Array:
    function = scalar_function(op)
    assert function is not None
    return converted(function(*operands), scalar_dtype(op.results[0].type))
