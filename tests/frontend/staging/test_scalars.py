"""The models of numbers give the values, types and exceptions of Python and NumPy themselves."""

import itertools
import math
import operator
import random

import numpy as np
import pytest
from scalar_models import INTEGERS, LONGS, NUMPY, PYTHON, Bench, Case, Within, compare_with_python

from meshwright.frontend.staging.builder import AlwaysLeaves
from meshwright.frontend.staging.program import remove_dead_code, walk
from meshwright.frontend.staging.scalars import casts
from meshwright.frontend.staging.scalars.library import ATTRIBUTES, FUNCTIONS, METHODS
from meshwright.frontend.staging.scalars.operators import UFUNCS, binary
from meshwright.frontend.staging.scalars.ufuncs import call_ufunc
from meshwright.frontend.staging.values import staged_constant

KINDS = [*PYTHON, *NUMPY]
BINARY = [name for name, ufunc in UFUNCS.items() if ufunc.nin == 2]
UNARY = [name for name, ufunc in UFUNCS.items() if ufunc.nin == 1]
RANGES = [(0, 9), (1, 10), (-10, 10), (-9, -1), (0, 2**31), (-(2**31), 2**31), (0, 2**63 - 1)]
CONSTANTS = [0, 1, -1, 2, 3, -7, 8, 33, 63, 64, 255, 10**9 + 7, 2**53 + 1, 2**62, -(2**63)]
LONG_CONSTANTS = [2**63, 2**64 - 1, 2**64, 0x9E3779B97F4A7C15, -(2**70), 2**128 - 1, 10**30]


def is_complex(value):
    return isinstance(value, complex | np.complexfloating)


def has_complex(operands):
    return any(x in (complex, np.complex64, np.complex128) or is_complex(x) for x in operands)


def operation(name, *operands):
    function = getattr(operator, f"__{name}__")
    ulps = 4 if name == "pow" else 0
    if has_complex(operands):
        ulps = 1000 if name == "pow" else 4
    return Case(name, function, FUNCTIONS[function], operands, ulps)


def call(function, *operands, ulps=0):
    return Case(function.__name__, function, FUNCTIONS[function], operands, ulps)


def operators_on_all_kinds():
    yield from (operation(name, kind) for name in UNARY for kind in KINDS)
    yield from (
        operation(name, *pair) for name in BINARY for pair in itertools.product(KINDS, KINDS)
    )


def operators_on_known_ranges():
    for kind in (int, np.int64, np.int32, np.uint64):
        low, high = casts.limits(kind)
        ranges = [Within(kind, a, b) for a, b in RANGES if low <= a and b <= high]
        yield from (operation(name, x) for name in UNARY for x in ranges)
        for name in "add sub mul truediv floordiv mod lshift rshift and or xor lt eq".split():
            yield from (operation(name, x, y) for x in (kind, *ranges) for y in ranges)


def operators_with_constants():
    for name, constant in itertools.product(BINARY, [*CONSTANTS, *LONG_CONSTANTS]):
        for kind in (int, Within(int, 0, 2**31), float, np.uint8, np.int64, np.uint64):
            yield from (operation(name, kind, constant), operation(name, constant, kind))
    for name, constant in itertools.product(BINARY, [0.0, 0.5, 1.0, -2.5, 2.0**63, math.nan]):
        for kind in (int, float, np.float32, np.float64):
            yield from (operation(name, kind, constant), operation(name, constant, kind))


def whole_powers():
    for kind in (int, float, complex, np.float32, np.float64, np.complex128, np.int32):
        yield from (operation("pow", kind, n) for n in (*range(-9, 10), 16, -16, 17, 0.5, 1.5))


def long_ints():
    others = [*LONGS, int, Within(int, 0, 63), float, np.uint64, np.float32]
    for kind in LONGS:
        yield from (operation(name, kind) for name in UNARY)
        yield from (call(function, kind) for function in (bool, int, float, np.uint64, np.int32))
        for name in BINARY:
            yield from (operation(name, kind, x) for x in (*others, *CONSTANTS, *LONG_CONSTANTS))
            yield from (operation(name, x, kind) for x in (int, float, np.uint64, 1, 2**64))
    for base, modulus in itertools.product([int, LONGS[0]], [int, 1, 10**9 + 7, 2**61 - 1]):
        yield call(pow, base, Within(int, 0, 2**62), modulus)


def stored(dtype):
    def store(value):
        array = np.zeros(1, dtype)
        array[0] = value
        return array[0]

    return store


def conversions():
    for source, target in itertools.product([*KINDS, LONGS[0]], KINDS):
        yield call(target, source)
        if target in NUMPY:
            model = lambda stage, x, to=target: casts.for_storing(stage, x, np.dtype(to))  # noqa: E731
            yield Case(f"store in {target.__name__}", stored(target), model, (source,))


def ufuncs():
    for ufunc in sorted({x for x in vars(np).values() if isinstance(x, np.ufunc)}, key=str):
        model = lambda stage, *xs, ufunc=ufunc: call_ufunc(stage, ufunc, *xs)  # noqa: E731
        mixed = [(np.float32, float), (np.int64, np.uint64), (np.float64, int), (int, np.uint8)]
        for kinds in [(kind,) * ufunc.nin for kind in KINDS] + mixed * (ufunc.nin == 2):
            if ufunc.nout == 1 and not ufunc.signature:
                yield Case(ufunc.__name__, ufunc, model, kinds, 1000 if has_complex(kinds) else 4)


def library():
    two = {"atan2", "copysign", "fmod", "remainder", "pow", "hypot", "nextafter", "isclose"}
    of_ints = {"gcd": 2, "lcm": 2, "isqrt": 1, "comb": 2, "perm": 2, "factorial": 1}
    for function in FUNCTIONS:
        name, module = function.__name__, function.__module__
        if module == "cmath":
            yield call(function, *([float] * 2 if name == "rect" else [complex]), ulps=16)
        elif module != "math" or name in ("dist", "fsum", "prod"):
            continue
        elif name in of_ints:
            for kind in (Within(int, -2, 70), *[int, np.int32] * (name in ("gcd", "lcm", "isqrt"))):
                yield call(function, *[kind] * of_ints[name])
        else:
            ulps = {"gamma": 16, "lgamma": 2**20, "hypot": 1, "pow": 4}.get(name, 0)
            for kind in (float, int, np.float32, np.int64):
                rest = (
                    [int]
                    if name == "ldexp"
                    else [kind] * (name in two) + [kind] * 2 * (name == "fma")
                )
                yield call(function, kind, *rest, ulps=ulps)
    yield from (call(math.log, float, float), call(math.log, int, 2), call(complex, float, int))
    for kind in KINDS:
        yield from (call(round, kind), call(operator.index, kind), call(divmod, kind, kind))
        yield from (call(round, kind, digits) for digits in (0, 2, 7, -1))
        yield from (Case(x, operator.attrgetter(x), f, (kind,)) for x, f in ATTRIBUTES.items())
        for name, model in METHODS.items():
            if name != "astype":
                yield Case(name, operator.methodcaller(name), model, (kind,))


def is_fair(case, *values):
    """Leaves out what Python takes for ever on, and what NumPy leaves to the CPU or to C."""
    name = case.name
    if (
        name in ("pow", "lshift")
        and len(values) == 2
        and all(type(x) in (int, bool) for x in values)
    ):
        return values[1] <= 70
    if any(map(is_complex, values)) and (
        case.ulps > 16 or any(isinstance(x, np.generic) for x in values)
    ):
        parts = [abs(part) for x in values for part in (x.real, x.imag)]
        return all(part == 0 or 1e-3 < part < 8 for part in parts)
    target = getattr(np, name.removeprefix("store in "), None)
    if target in INTEGERS and isinstance(values[0], np.floating):
        is_checked = name.startswith("store in int")
        return (
            is_checked or casts.limits(target)[0] - 1 < float(values[0]) < casts.limits(target)[1]
        )
    if name == "power" and values[1] == 0.5:  # Whether NumPy takes the root depends on strides.
        return values[0] != -math.inf and values[0] != 0
    if name in ("maximum", "minimum", "fmax", "fmin", "reciprocal"):
        return any(values)
    return True


GROUPS = [
    *(operators_on_all_kinds, operators_on_known_ranges, operators_with_constants, whole_powers),
    *(long_ints, conversions, ufuncs, library),
]


LEFT_TO_PYTHON = {
    "an int of more than 64 bits",
    "a result of another type",
    "a result that is not finite",
    "an overflow or a domain error",
    "a divisor that is not positive",
    "a quotient of large ints that is hard to round",
    "a complex zero to a power",
    "a number that does not fit its dtype",
    "an argument outside the domain of a function",
    "round of a large number",
}
"""Why code may leave although Python raises nothing. Each takes extreme operands."""


def check(cases, guesses, trials):
    outcome = compare_with_python(cases, guesses, trials, is_fair=is_fair)
    assert not outcome.faults
    assert outcome.needless.keys() <= LEFT_TO_PYTHON
    return outcome


@pytest.mark.parametrize("guesses", [True, False])
@pytest.mark.parametrize("group", GROUPS)
def test_a_sample_of_the_models(group, guesses):
    cases = random.Random(guesses).sample(list(group()), 80)
    assert len(check(cases, guesses, trials=40).refused) < len(cases) // 3


@pytest.mark.slow
@pytest.mark.parametrize("guesses", [True, False])
@pytest.mark.parametrize("group", GROUPS)
def test_all_of_the_models(group, guesses):
    check(list(group()), guesses, trials=100)


def test_usual_operands_stay_in_native_code():
    small, names = (
        Within(int, -1000, 1000),
        [name for name in BINARY if name not in ("pow", "lshift")],
    )
    cases = [operation(name, small, x) for name in names for x in (small, float, np.int64)]
    for guesses in (True, False):
        outcome = check(cases, guesses, trials=40)
        assert not outcome.needless and not outcome.refused


def staged_on(model, *operands):
    bench = Bench(guesses=True)
    bench.add(0, Case("", None, model, operands))
    remove_dead_code(bench.program)
    return [instruction.name for instruction in walk(bench.program)], bench.results[1][1]


def test_a_periodic_index_needs_no_division_and_no_check():
    def following(stage, i, n):
        stage.facts.assume(stage.integer(n.value) - 1 - stage.integer(i.value))
        return binary(stage, "mod", binary(stage, "add", i, staged_constant(stage, 1)), n)

    names, claims = staged_on(following, Within(int, 0, 2**31), Within(int, 0, 2**31))
    assert not {"arith.remui", "arith.remsi", "loop.check", "loop.exact"} & set(names)
    assert claims == [(0, 2**31 - 1)]


def test_a_masked_product_is_one_multiplication():
    def hashed(stage, h):
        product = binary(stage, "mul", h, staged_constant(stage, 0xBF58476D1CE4E5B9))
        return binary(stage, "and", product, staged_constant(stage, 2**64 - 1))

    names, _ = staged_on(hashed, LONGS[0])
    assert names.count("arith.muli") == 1 and not {"loop.check", "loop.exact"} & set(names)


def test_the_root_of_a_sum_of_squares_has_no_check():
    def length(stage, x, y):
        squares = [binary(stage, "mul", side, side) for side in (x, y)]
        return FUNCTIONS[math.sqrt](stage, binary(stage, "add", *squares))

    assert "loop.check" not in staged_on(length, float, float)[0]


def test_no_index_lies_within_what_is_empty():
    for index in (-1, 0, Within(int, -5, 5)):
        with pytest.raises(AlwaysLeaves):
            staged_on(lambda stage, i: stage.require_index(stage.integer(i.value), 0, ""), index)
