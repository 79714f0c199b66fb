"""The vector functions: 4 ULP over the whole range, special values, and exact cases."""

import itertools

import numpy as np
import pytest

import meshwright as mw

UNARY = """
    exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan arcsin arccos arctan
    sinh cosh tanh arcsinh arccosh arctanh
""".split()
BINARY = ["power", "arctan2", "hypot"]
DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])
COUNT = 4000


def specials(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, 3 * info.smallest_subnormal, info.tiny, info.eps, 0.5, 1]
    sizes += [1 - info.epsneg, 1 + info.eps, 1.5, 2, 3, 1 / info.eps + 1, 1e30, info.max, np.inf]
    return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype)


def anywhere(dtype, rng, count):
    """Every exponent is as likely, and then the places where algorithms change their course."""
    info = np.finfo(dtype)
    logs = np.log(np.array([info.max, info.tiny, info.smallest_subnormal], float))
    edges = [0, 0.17, 0.35, 0.41, 0.71, 0.79, 1, 1.41, 2.41, 20, *logs, *(logs / np.log(2))]
    near = [rng.uniform(e - w, e + w, count) for e in edges for w in (1e-3, 0.2, 25)]
    turns = np.rint(2 ** rng.uniform(0, 45, 10 * count)) * (np.pi / 2)
    x = np.concatenate([*near, turns]).astype(dtype)
    return np.concatenate([np.frombuffer(rng.bytes(20 * count * x.itemsize), dtype), x, -x])


def operands(name, dtype, count=COUNT):
    rng = np.random.default_rng(0)
    x = anywhere(dtype, rng, count)
    if name in UNARY:
        return [np.concatenate([x, specials(dtype)])]
    if name == "power":  # Exponents that spread the results over the whole range.
        related = rng.uniform(-1.2, 1.2, x.size) * np.log(np.finfo(dtype).max) / np.log(abs(x))
    else:
        related = x * rng.uniform(-3, 3, x.size)
    y = np.concatenate([rng.permutation(x), related, np.rint(related)]).astype(dtype)
    pairs = np.array(list(itertools.product(specials(dtype), repeat=2))).T
    return [np.concatenate(parts) for parts in zip((np.tile(x, 3), y), pairs)]


def ulps(function, arguments):
    """A signalling NaN, which NumPy never makes, counts as a quiet one."""
    arguments = [np.where(np.isnan(x), np.nan, x) for x in arguments]
    found = mw.jit(function, strict=True)(*arguments)
    exact = function(*(x.astype(np.longdouble if x.itemsize == 8 else float) for x in arguments))
    rounded = exact.astype(found.dtype)
    assert np.array_equal(np.isnan(found), np.isnan(exact))
    assert np.array_equal(*(np.signbit(x[~np.isnan(x)]) for x in (found, exact)))
    assert (found[exact == 0] == 0).all() and np.isinf(found[np.isinf(exact)]).all()
    largest = np.finfo(found.dtype).max
    found, exact = np.clip(found, -largest, largest), np.clip(exact, -largest, largest)
    spacing = np.spacing(np.minimum(np.abs(rounded), np.nextafter(largest, 0 * largest)))
    return np.nan_to_num(np.abs(found - exact) / spacing)


@pytest.mark.parametrize("name", UNARY + BINARY)
@DTYPES
def test_accuracy_over_the_whole_range(name, dtype):
    with np.errstate(all="ignore"):
        assert ulps(getattr(np, name), operands(name, dtype)).max() <= 4


@DTYPES
def test_results_that_users_expect_to_be_exact(dtype):
    def exact(n, twos, tens, cubes, zero):
        powers = [n ** (zero + 2), (zero + 10) ** n[:10], np.exp2(n), np.cbrt(cubes)]
        ones = [np.exp(zero), np.cos(zero), np.cosh(zero), np.sin(zero + np.pi / 2)]
        return [np.log2(twos), np.log10(tens), np.hypot(3 * n, 4 * n), *powers, *ones]

    n = np.arange(100).astype(dtype)
    twos, tens = 2.0 ** np.arange(100), 10.0 ** np.arange(10)
    arguments = [x.astype(dtype) for x in (n, twos, tens, np.arange(100) ** 3, np.zeros(1))]
    expected = [n, n[:10], 5 * n, n * n, tens, twos, n, 1, 1, 1, 1]
    for found, wanted in zip(mw.jit(exact, strict=True)(*arguments), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_a_lane_does_not_depend_on_its_neighbours():
    f, x = mw.jit(np.sin), np.linspace(0, 50, 64)
    beside_huge = np.where(np.arange(64) % 2, 1e300, x)
    np.testing.assert_array_equal(f(beside_huge)[::2], f(x)[::2])
