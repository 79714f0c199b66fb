"""The models of numbers in loops over arrays, which run on vectors and may leave in the middle."""

import cmath
import itertools
import math
import random
import warnings

import numpy as np
import pytest
from scalar_models import NUMPY, is_same, sample

import meshwright as mw

LENGTH = 301

OPERATORS = "+ - * / // % << >> & | ^ < == >=".split()
EXPRESSIONS = [
    *(f"x {name} y" for name in OPERATORS),
    *(f"x.item() {name} y.item()" for name in OPERATORS if name != "<<"),
    *(f"x {name} 3" for name in OPERATORS),
    *(f"i {name} x.item()" for name in ("+", "*", "/", "//", "%", "<", "==")),
    *(f"np.{name}(x, y)" for name in "maximum fmin gcd fmod logical_xor heaviside ldexp".split()),
    *(f"np.{name}(x)" for name in "sign abs floor sqrt isnan bitwise_count square".split()),
    *(f"math.{name}(x)" for name in "sqrt floor isfinite isqrt erf trunc".split()),
    *(f"{name}(x)" for name in "int float bool round abs np.float32 cmath.isnan".split()),
    *"""x ** 2; x ** -7; x.item() ** 3; -x; max(x, y); x if y else i; round(x.item(), 2)
    math.gcd(x, y); int(x).bit_length(); (int(x) * 0x9E3779B97F4A7C15 & 2**64 - 1) >> 7
    int(x) * 2**40 % 1000003; pow(int(x), i, 97); divmod(i - 100, 7)[1]; x.is_integer()
    (i + 1) % len(a); (-1) ** i * x""".replace("\n    ", "; ").split("; "),
]
CASES = list(itertools.product(EXPRESSIONS, NUMPY))
SOURCE = """
def f(a, b, out):
    for i in range(len(a)):
        x, y = a[i], b[i]
        out[i] = {}
"""


def operands(rng, kind, is_wild):
    """A few are extreme, or none."""
    numbers = [
        sample(rng, kind) if is_wild and rng.random() < 0.02 else None for _ in range(LENGTH)
    ]
    is_real = np.dtype(kind).kind in "fc"
    usual = [rng.uniform(0.1, 9) if is_real else rng.randint(1, 9) for _ in numbers]
    return np.array([kind(y) if x is None else x for x, y in zip(numbers, usual)], kind)


def outcome(function, a, b, dtype):
    out = np.zeros(LENGTH, dtype)
    try:
        function(a, b, out)
    except (ArithmeticError, ValueError) as error:
        return out, type(error)
    return out, None


def check_case(expression, kind):
    space = {"np": np, "math": math, "cmath": cmath, "x": kind(1), "y": kind(1), "i": 1, "a": [0]}
    try:
        dtype = np.asarray(eval(expression, space)).dtype
    except (TypeError, AttributeError, ValueError, OverflowError):
        return
    exec(SOURCE.format(expression), space)
    rng, jitted = random.Random(expression), mw.jit(space["f"])
    is_complex = np.dtype(kind).kind == "c"
    for is_wild in (False, False) if is_complex else (False, True, True):
        a, b = (operands(rng, kind, is_wild) for _ in range(2))
        (ours, error), (theirs, expected) = (outcome(f, a, b, dtype) for f in (jitted, space["f"]))
        assert error is expected, (expression, kind)
        ulps = 4 if is_complex or "**" in expression else 0
        for x, y, found, wanted in zip(a, b, ours, theirs):
            assert is_same(found, wanted, ulps) or found == wanted, (
                expression,
                x,
                y,
                found,
                wanted,
            )
    assert not jitted.stats._refused, jitted.stats


def check_cases(cases):
    with warnings.catch_warnings(action="ignore"), mw.tracing(engine="compiler"):
        for case in cases:
            check_case(*case)


def test_a_sample():
    check_cases(random.Random(0).sample(CASES, 20))


@pytest.mark.slow
@pytest.mark.parametrize("kind", NUMPY)
def test_every_expression(kind):
    check_cases((expression, kind) for expression in EXPRESSIONS)
