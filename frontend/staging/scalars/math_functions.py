"""The modules `math` and `cmath`, which raise where a ufunc would give a NaN or an infinity."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ....dialects.support.linear import Integer
from ..builder import Unstageable, Values
from ..program import Value
from ..stage import TOO_LARGE, Model, Stage
from ..values import Number, Staged, Tuple, int_number, staged_constant
from . import complexes, floats, integers
from .casts import cast, category, checked_integer, kind_of, require_within
from .floats import compare, compute, is_finite, magnitude, require_finite
from .operators import binary, index
from .ufuncs import call_ufunc

DOMAIN = "an argument outside the domain of a function"

GREATEST_FACTORIAL = 20
"""The last that fits in 64 bits."""


def real(stage: Stage, number: Staged) -> Value:
    """`float(number)`."""
    if category(number) == "c":
        raise Unstageable("a complex number in the place of a real one")
    return cast(stage, number, float).value


def _float(value: Value) -> Number:
    return Number(float, (value,))


def _external(stage: Stage, name: str, *operands: Value) -> Value:
    return stage.apply("loop.external", *operands, type_="f64", function=name)


# Functions of one float


def _require_above(stage: Stage, x: Value, bound: float, may_equal: bool = False) -> None:
    """A NaN passes, as Python gives a NaN for it."""
    least = floats.lower_bound(stage, x)
    if least < bound or (least == bound and not may_equal):
        stage.check(compare(stage, "uge" if may_equal else "ugt", x, bound), DOMAIN)


def _bounded_size(predicate: str, bound: float) -> Callable[[Stage, Value], None]:
    return lambda stage, x: stage.check(
        compare(stage, predicate, magnitude(stage, x), bound), DOMAIN
    )


_DOMAINS: dict[str, Callable[[Stage, Value], None] | None] = {
    "sqrt": lambda stage, x: _require_above(stage, x, 0, may_equal=True),
    "acosh": lambda stage, x: _require_above(stage, x, 1, may_equal=True),
    "log1p": lambda stage, x: _require_above(stage, x, -1),
    **dict.fromkeys(("log", "log2", "log10"), lambda stage, x: _require_above(stage, x, 0)),
    **dict.fromkeys(("sin", "cos", "tan"), _bounded_size("une", math.inf)),
    **dict.fromkeys(("asin", "acos"), _bounded_size("ule", 1)),
    "atanh": _bounded_size("ult", 1),
    **dict.fromkeys(("atan", "tanh", "asinh", "cbrt")),
}


def _on_domain(name: str) -> Model:
    def model(stage: Stage, x: Staged, /) -> Number:
        value = real(stage, x)
        if (require := _DOMAINS[name]) is not None:
            require(stage, value)
        return _float(stage.apply(f"math.{name}", value))

    return model


def _overflowing(name: str) -> Model:
    def model(stage: Stage, x: Staged, /) -> Number:
        value = real(stage, x)
        return _float(require_finite(stage, stage.apply(f"math.{name}", value), value))

    return model


def _from_library(name: str, may_raise: bool) -> Model:
    def model(stage: Stage, x: Staged, /) -> Number:
        result = _external(stage, name, real(stage, x))
        if may_raise:
            stage.check(is_finite(stage, result), DOMAIN)
        return _float(result)

    return model


def _as_ufunc(ufunc: np.ufunc, kind: type = float) -> Model:
    def model(stage: Stage, /, *numbers: Staged) -> Number:
        operands = [_float(real(stage, number)) for number in numbers]
        return Number(kind, call_ufunc(stage, ufunc, *operands).parts)

    return model


def _log(stage: Stage, x: Staged, base: Staged | None = None, /) -> Staged:
    natural = _on_domain("log")
    if base is None:
        return natural(stage, x)
    return binary(stage, "truediv", natural(stage, x), natural(stage, base))


def to_int(stage: Stage, name: str, x: Staged) -> Staged:
    """`floor`, `ceil`, `trunc` or `roundeven` of a float, as an int."""
    if kind_of(x) in (int, bool):
        return binary(stage, "add", x, int_number(stage, 0))
    value = real(stage, x)
    whole = value if name == "trunc" else stage.apply(f"math.{name}", value)
    return checked_integer(stage, _float(whole), int)


def _trunc(stage: Stage, x: Staged, /) -> Staged:
    if not hasattr(kind_of(x), "__trunc__"):
        raise Unstageable(f"math.trunc of a {kind_of(x).__name__}")
    return to_int(stage, "trunc", x)


def _modf(stage: Stage, x: Staged, /) -> Staged:
    stage.check(is_finite(stage, value := real(stage, x)), floats.NOT_FINITE)
    whole = stage.apply("math.trunc", value)
    fraction = stage.apply("math.copysign", stage.apply("arith.subf", value, whole), value)
    return Tuple((_float(fraction), _float(whole)))


def _frexp(stage: Stage, x: Staged, /) -> Staged:
    stage.check(is_finite(stage, value := real(stage, x)), floats.NOT_FINITE)
    is_zero = compare(stage, "oeq", value, 0)
    scale = stage.select(is_zero, stage.constant(-1, "f64"), _external(stage, "logb", value))
    exponent = stage.bounded(stage.apply("arith.fptosi", scale, type_="i64"), -1074, 1023) + 1
    fraction = call_ufunc(stage, np.ldexp, _float(value), _int64(stage, -exponent))
    return Tuple((_float(fraction.value), int_number(stage, exponent)))


def _int64(stage: Stage, form: Integer) -> Number:
    return Number(np.int64, (stage.value_of(form),))


def _ulp(stage: Stage, x: Staged, /) -> Staged:
    result = call_ufunc(stage, np.spacing, _float(magnitude(stage, real(stage, x)))).value
    stage.check(is_finite(stage, result), floats.NOT_FINITE)
    return _float(result)


# Functions of several floats


def _checked(function: Callable[..., Value], arity: int) -> Model:
    def model(stage: Stage, /, *numbers: Staged) -> Number:
        if len(numbers) != arity:
            raise Unstageable("a call with the wrong number of arguments")
        result = function(stage, *(real(stage, number) for number in numbers))
        stage.check(is_finite(stage, result), floats.NOT_FINITE)
        return _float(result)

    return model


def _pow(stage: Stage, base: Staged, exponent: Staged, /) -> Staged:
    return _float(floats.checked_power(stage, real(stage, base), real(stage, exponent)))


def _ldexp(stage: Stage, x: Staged, exponent: Staged, /) -> Staged:
    if kind_of(exponent) not in (int, bool):
        raise Unstageable("math.ldexp with an exponent that is not an int")
    value = real(stage, x)
    result = call_ufunc(stage, np.ldexp, _float(value), _int64(stage, index(stage, exponent)))
    return _float(require_finite(stage, result.value, value))


def _length(stage: Stage, sides: Values) -> Number:
    if len(sides) < 2:
        return _float(magnitude(stage, sides[0]) if sides else stage.constant(0, "f64"))
    return _float(reduce(lambda a, b: stage.apply("simd.hypot", a, b), sides))


def _dist(stage: Stage, first: Staged, second: Staged, /) -> Staged:
    points = [[real(stage, x) for x in stage.items(point)] for point in (first, second)]
    if len(points[0]) != len(points[1]):
        raise Unstageable("math.dist of points whose dimensions differ")
    return _length(stage, [compute(stage, "subf", *pair) for pair in zip(*points)])


def _isclose(
    stage: Stage, a: Staged, b: Staged, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0
) -> Staged:
    x, y, relative, absolute = (real(stage, staged(stage, v)) for v in (a, b, rel_tol, abs_tol))
    for tolerance in (relative, absolute):
        _require_above(stage, tolerance, 0, may_equal=True)
    gap = magnitude(stage, stage.apply("arith.subf", y, x))
    limits = [absolute, *(magnitude(stage, stage.apply("arith.mulf", relative, v)) for v in (x, y))]
    is_near = reduce(stage.either, (stage.compare("ole", gap, limit) for limit in limits))
    is_near = reduce(stage.both, (is_finite(stage, x), is_finite(stage, y), is_near))
    return Number(bool, (stage.either(stage.compare("oeq", x, y), is_near),))


def staged(stage: Stage, value: Any) -> Staged:
    """For a parameter whose default is a plain object."""
    return value if isinstance(value, Staged) else staged_constant(stage, value)


def _two_sum(stage: Stage, a: Value, b: Value) -> tuple[Value, Value]:
    """Knuth's: the rounded sum, and exactly what rounding has taken from it."""
    total = stage.apply("arith.addf", a, b)
    share = stage.apply("arith.subf", total, a)
    first = stage.apply("arith.subf", a, stage.apply("arith.subf", total, share))
    return total, stage.apply("arith.addf", first, stage.apply("arith.subf", b, share))


def _fsum(stage: Stage, numbers: Staged, /) -> Staged:
    """In twice the precision. Python decides where even that leaves the last bit in doubt."""
    length, item = stage.sequence(numbers)

    def add(position: Integer, carried: Values) -> Values:
        total, error = _two_sum(stage, carried[0], real(stage, item(position)))
        errors, lost = _two_sum(stage, carried[1], error)
        return total, errors, stage.apply("arith.addf", carried[2], magnitude(stage, lost))

    total, errors, doubt = stage.loop(0, length, [stage.constant(0, "f64")] * 3, add)
    doubt = stage.apply("arith.mulf", doubt, stage.constant(4, "f64"))
    low, high = (
        stage.apply("arith.addf", total, stage.apply(name, errors, doubt))
        for name in ("arith.subf", "arith.addf")
    )
    is_sure = stage.both(stage.compare("oeq", low, high), is_finite(stage, low))
    stage.check(is_sure, "a sum that is hard to round")
    return _float(low)


def _prod(stage: Stage, numbers: Staged, /, *, start: Any = 1) -> Staged:
    factors = stage.items(numbers)
    return reduce(lambda a, b: binary(stage, "mul", a, b), factors, staged(stage, start))


# Functions of ints


def _lcm(stage: Stage, a: Integer, b: Integer) -> Integer:
    if a == 1:
        return b
    return stage.exact("mul", stage.quotient(a, stage.maximum(integers.gcd(stage, a, b), 1)), b)


def _of_sizes(combine: Callable[[Stage, Integer, Integer], Integer], neutral: int) -> Model:
    def model(stage: Stage, /, *numbers: Staged) -> Number:
        sizes = [integers.absolute(stage, index(stage, number)) for number in numbers]
        return int_number(stage, reduce(lambda a, b: combine(stage, a, b), sizes, neutral))

    return model


def _isqrt(stage: Stage, number: Staged, /) -> Staged:
    stage.require(0, n := index(stage, number), DOMAIN)
    root = stage.apply("arith.fptosi", stage.apply("math.sqrt", real(stage, number)), type_="i64")
    # Rounding can make it one too great, and never too small.
    is_over = stage.compare("ugt", stage.apply("arith.muli", root, root), stage.value_of(n))
    root = stage.apply("arith.addi", root, stage.apply("arith.extsi", is_over, type_="i64"))
    stage.facts.assume(n - stage.bounded(root, 0, math.isqrt(integers.span(stage, n)[1])))
    return Number(int, (root,))


def _running(stage: Stage, count: Integer, step: Callable[[Integer, Integer], Integer]) -> Number:
    """From 1, `step(so_far, position)` so many times. No step gives a negative result."""

    def trip(position: Integer, carried: Values) -> Values:
        stage.facts.assume(so_far := stage.integer(carried[0]))
        return [stage.value_of(step(so_far, position))]

    (value,) = stage.loop(0, count, [stage.value_of(1)], trip)
    stage.facts.assume(stage.integer(value))
    return Number(int, (value,))


def _naturals(stage: Stage, *numbers: Staged) -> list[Integer]:
    forms = [index(stage, number) for number in numbers]
    for form in forms:
        stage.require(0, form, DOMAIN)
    return forms


def _perm(stage: Stage, total: Staged, taken: Staged | None = None, /) -> Staged:
    n, k = _naturals(stage, total, total if taken is None else taken)
    require_within(stage, k, 0, GREATEST_FACTORIAL, TOO_LARGE)
    return _running(stage, k, lambda x, i: stage.exact("mul", x, stage.maximum(n - i, 0)))


def _comb(stage: Stage, total: Staged, taken: Staged, /) -> Staged:
    n, k = _naturals(stage, total, taken)
    result = _running(
        stage,
        stage.minimum(k, n - k),
        lambda x, i: stage.quotient(stage.exact("mul", x, n - i), i + 1),
    )
    is_possible = stage.compare("sle", stage.value_of(k), stage.value_of(n))
    return Number(int, (stage.select(is_possible, result.value, stage.value_of(0)),))


# Complex numbers


def _complex(stage: Stage, z: Staged) -> Number:
    return cast(stage, z if category(z) == "c" else _float(real(stage, z)), complex)


def _finite(stage: Stage, *parts: Value) -> Number:
    complexes.require_finite_parts(stage, parts)
    return Number(complex, parts)


def _of_complex(ufunc: np.ufunc) -> Model:
    """Python's special values are not NumPy's, so only finite ones are modelled."""

    def model(stage: Stage, z: Staged, /) -> Number:
        operand = _finite(stage, *_complex(stage, z).parts)
        return _finite(stage, *call_ufunc(stage, ufunc, operand).parts)

    return model


def _rect(stage: Stage, radius: Staged, angle: Staged, /) -> Number:
    length, phase = real(stage, radius), real(stage, angle)
    parts = [stage.apply(name, phase) for name in ("math.cos", "math.sin")]
    return _finite(stage, *(compute(stage, "mulf", length, part) for part in parts))


def _complex_exp(stage: Stage, z: Staged, /) -> Staged:
    x, y = _complex(stage, z).parts
    return _rect(stage, _float(stage.apply("math.exp", x)), _float(y))


def _phase(stage: Stage, z: Staged, /) -> Number:
    x, y = _complex(stage, z).parts
    angle = stage.apply("math.atan2", y, x)
    # Before 3.13, Python raises where the angle underflows.
    is_usual = stage.either(compare(stage, "une", angle, 0), compare(stage, "oeq", y, 0))
    stage.check(is_usual, DOMAIN)
    return _float(angle)


def _polar(stage: Stage, z: Staged, /) -> Staged:
    return Tuple((_float(complexes.absolute(stage, _complex(stage, z).parts)), _phase(stage, z)))


def _complex_test(ufunc: np.ufunc) -> Model:
    return lambda stage, z, /: Number(bool, call_ufunc(stage, ufunc, _complex(stage, z)).parts)


_TESTS = ("isnan", "isinf", "isfinite")
_MATH: dict[str, Model] = {
    **{name: _on_domain(name) for name in _DOMAINS},
    **{name: _overflowing(name) for name in ("exp", "exp2", "expm1", "sinh", "cosh")},
    **{name: _from_library(name, may_raise=False) for name in ("erf", "erfc")},
    "gamma": _from_library("tgamma", may_raise=True),
    "lgamma": _from_library("lgamma", may_raise=True),
    **{name: _as_ufunc(getattr(np, name), bool) for name in _TESTS},
    **{name: _as_ufunc(getattr(np, name)) for name in ("fabs", "copysign", "nextafter")},
    **{name: _as_ufunc(getattr(np, name)) for name in ("degrees", "radians")},
    "atan2": _as_ufunc(np.arctan2),
    "floor": lambda stage, x, /: to_int(stage, "floor", x),
    "ceil": lambda stage, x, /: to_int(stage, "ceil", x),
    "fmod": _checked(floats.fmod, 2),
    "remainder": _checked(lambda stage, *xs: _external(stage, "remainder", *xs), 2),
    "fma": _checked(lambda stage, *xs: stage.apply("math.fma", *xs), 3),
    "hypot": lambda stage, /, *xs: _length(stage, [real(stage, x) for x in xs]),
    **{"log": _log, "pow": _pow, "trunc": _trunc, "modf": _modf, "frexp": _frexp, "ulp": _ulp},
    **{"ldexp": _ldexp, "dist": _dist, "isclose": _isclose, "fsum": _fsum, "prod": _prod},
    **{"gcd": _of_sizes(integers.gcd, 0), "lcm": _of_sizes(_lcm, 1), "isqrt": _isqrt},
    **{"comb": _comb, "perm": _perm, "factorial": lambda stage, n, /: _perm(stage, n)},
}
_CMATH: dict[str, Model] = {
    **{
        name: _of_complex(getattr(np, name))
        for name in "sqrt log log10 sin cos tan sinh cosh tanh".split()
    },
    **{name: _complex_test(getattr(np, name)) for name in _TESTS},
    **{"exp": _complex_exp, "rect": _rect, "phase": _phase, "polar": _polar},
}

MATH_FUNCTIONS: dict[Any, Model] = {
    getattr(module, name): model
    for module, models in ((math, _MATH), (cmath, _CMATH))
    for name, model in models.items()
    if hasattr(module, name)
}
UNBOUNDED = frozenset({math.factorial, math.comb, math.perm})
"""They may take any time, so they are not worked out for constants."""
