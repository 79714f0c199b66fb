"""The table of elementwise functions. One row makes an op, its verifier, recording and kernel.

`_row("add", f="arith.addf", iu="arith.addi")` says what computes one element: for floats, and for
signed and unsigned integers. That is a scalar op, a function that emits several, or a `Formula`.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..support.dtypes import BOOL, BYTE, DType, is_half, kind_of, part_dtype
from . import complex_formulas, formulas


class Scalars(Protocol):
    """What a scalar body may emit."""

    def apply(self, name: str, *operands: Any) -> Any: ...
    def compare(self, predicate: str, left: Any, right: Any) -> Any: ...
    def select(self, condition: Any, chosen: Any, other: Any) -> Any: ...
    def constant_like(self, value: float, like: Any) -> Any: ...
    def width(self, value: Any) -> int: ...
    def low_byte(self, value: Any) -> Any: ...
    def check(self, condition: Any, message: str, exception: str) -> None: ...


Body = Callable[..., Any]


class Formula(NamedTuple):
    """NumPy code that defines a function by other rows, in the place of a scalar body."""

    expand: Callable[..., Any]


class Function(NamedTuple):
    name: str
    """The name in NumPy and, after `trace.`, in the IR."""
    definitions: Mapping[str, Body | Formula]
    """For each group of real dtype kinds (`b`, `i`, `u`, `f`)."""
    gives: DType | None = None
    """The result's dtype, if it is not the operands'."""
    variant_of: np.ufunc | None = None
    """The ufunc whose types it has, if NumPy lacks the function itself."""

    @property
    def ufunc(self) -> np.ufunc:
        return self.variant_of or getattr(np, self.name)

    @property
    def arity(self) -> int:
        return self.ufunc.nin

    def definition(self, dtype: DType) -> Body | Formula | None:
        if dtype.kind == "c":
            formula = complex_formulas.FORMULAS.get(self.name)
            return None if formula is None else Formula(formula)
        if is_half(dtype) and self.name in ("nextafter", "spacing"):
            return None  # They depend on the format, so float32 cannot stand in for it.
        kind = kind_of(dtype)
        return next((found for kinds, found in self.definitions.items() if kind in kinds), None)

    def scalar_body(self, dtype: DType) -> Body:
        body = self.definition(dtype)
        assert body is not None and not isinstance(body, Formula)
        return body

    def result_dtype(self, dtype: DType) -> DType:
        if self.gives is not None:
            return self.gives
        return part_dtype(dtype) if self.name == "absolute" else dtype


def _op(name: str) -> Body:
    return lambda emit, *operands: emit.apply(name, *operands)


def _row(name: str, gives: DType | None = None, **given: str | Body | Formula) -> Function:
    return Function(name, {k: _op(d) if isinstance(d, str) else d for k, d in given.items()}, gives)


def _comparison(name: str, floats: str, signed: str, unsigned: str) -> Function:
    def body(predicate: str) -> Body:
        return lambda emit, left, right: emit.compare(predicate, left, right)

    return _row(name, BOOL, f=body(floats), i=body(signed), ub=body(unsigned))


_SAME = Formula(lambda x: x)


def _negate(emit: Scalars, x: Any) -> Any:
    return emit.apply("arith.subi", emit.constant_like(0, x), x)


def _magnitude(emit: Scalars, x: Any) -> Any:
    return emit.apply("arith.maxsi", x, _negate(emit, x))


def _invert(emit: Scalars, x: Any) -> Any:
    return emit.apply("arith.xori", x, emit.constant_like(-1, x))


def _unless_by_zero(emit: Scalars, quotient: Any, divisor: Any) -> Any:
    return emit.select(
        emit.compare("eq", divisor, emit.constant_like(0, divisor)), divisor, quotient
    )


def _signed_floor_divide(emit: Scalars, a: Any, b: Any) -> Any:
    zero, quotient = emit.constant_like(0, a), emit.apply("arith.divsi", a, b)
    inexact = emit.compare("ne", emit.apply("arith.muli", quotient, b), a)
    negative = emit.compare("slt", emit.apply("arith.xori", a, b), zero)
    lower = emit.apply("arith.subi", quotient, emit.constant_like(1, a))
    floored = emit.select(emit.apply("arith.andi", inexact, negative), lower, quotient)
    return _unless_by_zero(emit, floored, b)


def _unsigned_floor_divide(emit: Scalars, a: Any, b: Any) -> Any:
    return _unless_by_zero(emit, emit.apply("arith.divui", a, b), b)


def _signed_power(emit: Scalars, x: Any, exponent: Any) -> Any:
    allowed = emit.compare("sge", exponent, emit.constant_like(0, exponent))
    emit.check(allowed, "Integers to negative integer powers are not allowed.", "ValueError")
    return emit.apply("math.ipowi", x, exponent)


def _signed_gcd(emit: Scalars, a: Any, b: Any) -> Any:
    return emit.apply("simd.gcd", _magnitude(emit, a), _magnitude(emit, b))


def _shift_in_zeros(name: str) -> Body:
    def body(emit: Scalars, x: Any, count: Any) -> Any:
        inside = emit.compare("ult", count, emit.constant_like(emit.width(x), x))
        return emit.select(inside, emit.apply(name, x, count), emit.constant_like(0, x))

    return body


def _shift_in_sign(emit: Scalars, x: Any, count: Any) -> Any:
    most = emit.constant_like(emit.width(x) - 1, x)
    return emit.apply("arith.shrsi", x, emit.apply("arith.minui", count, most))


def _count_bits(emit: Scalars, x: Any) -> Any:
    return emit.low_byte(emit.apply("math.ctpop", x))


_ROWS = (
    _row("add", f="arith.addf", iu="arith.addi", b="arith.ori"),
    _row("subtract", f="arith.subf", iu="arith.subi"),
    _row("multiply", f="arith.mulf", iu="arith.muli", b="arith.andi"),
    _row("divide", f="arith.divf"),
    _row(
        "floor_divide",
        f=Formula(formulas.floor_divide),
        i=_signed_floor_divide,
        u=_unsigned_floor_divide,
    ),
    _row(
        "remainder",
        f=Formula(formulas.remainder),
        i=Formula(formulas.integer_remainder),
        u="arith.remui",
    ),
    _row("fmod", f="simd.fmod", i="arith.remsi", u="arith.remui"),
    _row("power", f="math.powf", i=_signed_power, u="math.ipowi"),
    _row("square", fiu=Formula(lambda x: x * x)),
    _row("reciprocal", f=Formula(lambda x: 1 / x), iu=Formula(formulas.integer_reciprocal)),
    _row("maximum", f="arith.maximumf", i="arith.maxsi", ub="arith.maxui"),
    _row("minimum", f="arith.minimumf", i="arith.minsi", ub="arith.minui"),
    _row("fmax", f=Formula(formulas.fmax), iub=Formula(np.maximum)),
    _row("fmin", f=Formula(formulas.fmin), iub=Formula(np.minimum)),
    _row("positive", fiu=_SAME),
    _row("conjugate", fiu=_SAME),
    _row("negative", f="arith.negf", iu=_negate),
    _row("absolute", f="math.absf", i=_magnitude, ub=_SAME),
    _row("fabs", f="math.absf"),
    _row("sign", f=Formula(formulas.sign), iu=Formula(formulas.integer_sign)),
    _row("copysign", f="math.copysign"),
    _row("heaviside", f=Formula(formulas.heaviside)),
    *(_row(name, f=f"math.{name}", iub=_SAME) for name in ("floor", "ceil", "trunc")),
    _row("rint", f="math.roundeven"),
    *(_row(name, f=f"math.{name}") for name in ("sqrt", "cbrt", "exp", "exp2", "expm1")),
    *(_row(name, f=f"math.{name}") for name in ("log", "log2", "log10", "log1p")),
    *(_row(name, f=f"math.{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")),
    *(
        _row(f"arc{name}", f=f"math.a{name}")
        for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
    ),
    _row("hypot", f="simd.hypot"),
    _row("nextafter", f="simd.nextafter"),
    _row("spacing", f=Formula(formulas.spacing)),
    _row("logaddexp", f=Formula(formulas.logaddexp)),
    _row("logaddexp2", f=Formula(formulas.logaddexp2)),
    _row("deg2rad", f=Formula(lambda x: x * (math.pi / 180))),
    _row("rad2deg", f=Formula(lambda x: x * (180 / math.pi))),
    _row("gcd", i=_signed_gcd, u="simd.gcd"),
    _row("lcm", iu=Formula(formulas.lcm)),
    _row("bitwise_and", iub="arith.andi"),
    _row("bitwise_or", iub="arith.ori"),
    _row("bitwise_xor", iub="arith.xori"),
    _row("invert", iub=_invert),
    _row("left_shift", iu=_shift_in_zeros("arith.shli")),
    _row("right_shift", i=_shift_in_sign, u=_shift_in_zeros("arith.shrui")),
    _row("bitwise_count", BYTE, i=lambda e, x: _count_bits(e, _magnitude(e, x)), u=_count_bits),
    _row("isnan", BOOL, fiub=Formula(lambda x: x != x)),
    _row("isinf", BOOL, f=Formula(lambda x: abs(x) == np.inf), iub=Formula(lambda x: x != x)),
    _row("isfinite", BOOL, f=Formula(lambda x: abs(x) < np.inf), iub=Formula(lambda x: x == x)),
    _row("signbit", BOOL, f=Formula(lambda x: np.copysign(1, x) < 0)),
    _comparison("equal", "oeq", "eq", "eq"),
    _comparison("not_equal", "une", "ne", "ne"),
    _comparison("less", "olt", "slt", "ult"),
    _comparison("less_equal", "ole", "sle", "ule"),
    _comparison("greater", "ogt", "sgt", "ugt"),
    _comparison("greater_equal", "oge", "sge", "uge"),
)

FUNCTIONS = {row.name: row for row in _ROWS}


STRONG_ZEROS = {
    "strong_multiply": (np.multiply, 1),
    "strong_divide": (np.divide, 1),
    "absorbing_multiply": (np.multiply, 2),
}
"""The functions of gradients: each is a ufunc, but zero where one of so many first operands is."""


def _with_strong_zeros(name: str) -> Function:
    ufunc, count = STRONG_ZEROS[name]
    usual = FUNCTIONS[ufunc.__name__].definitions["f"]
    assert not isinstance(usual, Formula)

    def body(emit: Scalars, *operands: Any) -> Any:
        result, zero = usual(emit, *operands), emit.constant_like(0, operands[0])
        for operand in operands[:count]:
            result = emit.select(emit.compare("une", operand, zero), result, zero)
        return result

    return Function(name, {"f": body}, variant_of=ufunc)


GRADIENT_FUNCTIONS = {name: _with_strong_zeros(name) for name in STRONG_ZEROS}
