"""Hashes, long ints and random draws in jitted loops: Python's own results, from native code."""

import copy
import math
import random
from types import SimpleNamespace

import numpy as np
import pytest
from outcomes import picture

import meshwright as mw

MASK = 2**64 - 1
TRIPS = 700
"""More than the words of a Mersenne Twister."""


def check_native(function, *args):
    """Twice, as a second call finds a generator in the middle of a pair or a word."""
    ours, theirs, jitted = copy.deepcopy(args), copy.deepcopy(args), mw.jit(function)
    for _ in range(2):
        assert picture([jitted(*ours), ours]) == picture([function(*theirs), theirs])
    assert jitted.stats.compiles and not jitted.stats._loops


def fnv(data):
    h = 0xCBF29CE484222325
    for byte in data:
        h = ((h ^ int(byte)) * 0x100000001B3) & 0xFFFFFFFFFFFFFFFF
    return h, type(h)


def splitmix(data):
    state, out, kept = 0, np.zeros(len(data), np.uint64), []
    for i in range(len(data)):
        state = (state + 0x9E3779B97F4A7C15) & MASK
        z = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9 & MASK
        z = (z ^ (z >> 27)) * 0x94D049BB133111EB % 2**64
        out[i] = z ^ (z >> 31)
        kept.append(z)
    return out, kept


def xorshift(data):
    x, total = 88172645463325252, 0.0
    for _ in data:
        x ^= (x << 13) & MASK
        x ^= x >> 7
        x ^= (x << 17) & MASK
        total += (x >> 11) * 2.0**-53 + x / 2**64 + x / MASK + data[x % len(data)]
    return x, total


def rolling_hash(data):
    modulus, base, h = 2**61 - 1, 1_000_003, 0
    leaving = pow(base, 8, modulus)
    for i in range(8, len(data)):
        h = ((h - int(data[i - 8]) * leaving) * base + int(data[i])) % modulus
    return h


def fermat(data):
    return [n for n in range(2**40 + 1, 2**40 + len(data), 2) if pow(3, n - 1, n) == 1]


def sum_of_powers(data):
    total = 0
    for i in range(len(data)):
        total += i**7
    return total


def halving(data):
    return [(2**-i, (-1) ** (i - 5)) for i in range(len(data))]


@pytest.mark.parametrize(
    "function", [fnv, splitmix, xorshift, rolling_hash, fermat, sum_of_powers, halving]
)
def test_ints_whose_intermediates_pass_64_bits(function):
    check_native(function, np.random.default_rng(0).integers(0, 256, TRIPS, np.uint8))


def test_the_state_of_a_generator_is_an_input_whatever_its_highest_bit():
    def advance(holder, count):
        for _ in range(count):
            holder.state = (6364136223846793005 * holder.state + 1442695040888963407) & MASK

    jitted, ours, theirs = mw.jit(advance), SimpleNamespace(state=1), SimpleNamespace(state=1)
    for _ in range(20):
        jitted(ours, TRIPS), advance(theirs, TRIPS)
        assert ours == theirs and type(ours.state) is int
    assert jitted.stats.compiles == 2


def test_an_int_that_keeps_growing_is_not_compiled_for_each_value():
    def fibonacci(count):
        a, b = 0, 1
        for _ in range(count):
            a, b = b, a + b
        return a

    jitted = mw.jit(fibonacci)
    assert [jitted(3000) for _ in range(4)] == [fibonacci(3000)] * 4
    assert jitted.stats.compiles <= 4


def test_a_loop_is_entered_again_once_more_variables_have_values():
    def powers(count, log):
        log.append(repr(count))  # So only the loop is staged.
        for i in range(count):
            last = i**4
        return last

    jitted = mw.jit(powers)
    assert [jitted(70_000, []) for _ in range(3)] == [powers(70_000, [])] * 3
    assert "not compiled" not in repr(jitted.stats)


def test_fsum_and_its_like():
    def sums(table):
        out = []
        for row in table:
            point = (row[0], row[1])
            out.append((math.fsum(row), math.prod(point), round(math.dist(point, (1, 2)), 6)))
        return out

    check_native(sums, np.random.default_rng(0).standard_normal((TRIPS, 9)) * 10.0 ** np.arange(9))


SHARED = """rng.random() | rng.uniform(-1, x) | rng.normal() | rng.normal(x, scale=2)
    rng.standard_normal() | rng.exponential(x) | rng.poisson(x) | rng.lognormal(0, 0.5)
    rng.laplace() | rng.choice(i + 1) | rng.choice(a) | rng.choice([-1, 1]) | rng.random(3)
    rng.choice(4, p=[0.1, 0.0, 0.6, 0.3]) | rng.normal(size=(2, 5)) | rng.permutation(6)
    rng.choice(a, 3) | rng.permutation(a) | rng.shuffle(a)"""
GENERATOR = """rng.integers(i + 1) | rng.integers(-5, 2**40) | rng.integers(7, size=5)
    rng.integers(1, 6, endpoint=True) | rng.integers(9, dtype=np.int32) | rng.integers(2**32)
    rng.integers(9, dtype=int) | rng.random(dtype=np.float32) | rng.standard_exponential()
    rng.standard_normal(3, np.float32) | rng.binomial(i, 0.3) | rng.gamma(x, 2) | rng.beta(x, 2)
    rng.geometric(0.2) | rng.chisquare(3) | rng.standard_t(x) | rng.weibull(x) | rng.zipf(2)
    rng.vonmises(0, x) | rng.standard_cauchy() | rng.rayleigh() | rng.pareto(3) | rng.f(2, x)
    rng.gumbel() | rng.logistic() | rng.power(x) | rng.wald(x, 1) | rng.standard_gamma(x)"""
LEGACY = """rng.rand() | rng.randn() | rng.rand(2, 3) | rng.randn(5) | rng.randint(i + 1)
    rng.randint(-5, 2**40) | rng.randint(3, size=4) | rng.randint(9, dtype=np.int32)
    rng.random_sample() | rng.binomial(i % 60, i % 11 / 10) | rng.binomial(1, 0.3, 4)"""
PYTHON = """rng.random() | rng.uniform(-1, x) | rng.randint(1, 6) | rng.randrange(i + 1)
    rng.randrange(-4, 2**40, 3) | rng.getrandbits(i % 63 + 1) | rng.choice((-1, 1)) | rng.choice(a)
    rng.expovariate(x) | rng.gauss(0, x) | rng.normalvariate(x, 1) | rng.shuffle(a)"""


def drawing(draws):
    """A loop that keeps all that these draws give."""
    calls = ", ".join(filter(None, map(str.strip, draws.replace("\n", "|").split("|"))))
    source = f"""
def f(rng, a):
    out = []
    for i in range({TRIPS}):
        x = 0.5 + i % 20
        out.append(({calls}))
    return out"""
    exec(source, space := {"np": np})
    return space["f"]


@pytest.mark.parametrize("bits", ["PCG64", "MT19937", "Philox"])
@pytest.mark.parametrize("draws", [SHARED, GENERATOR], ids=["shared", "generator"])
def test_draws_from_a_generator(draws, bits):
    check_native(drawing(draws), np.random.Generator(getattr(np.random, bits)(1)), np.arange(5.0))


@pytest.mark.parametrize("draws", [SHARED, LEGACY], ids=["shared", "legacy"])
def test_draws_from_a_random_state(draws):
    check_native(drawing(draws), np.random.RandomState(1), np.arange(5.0))


def test_draws_from_pythons_generator():
    check_native(drawing(PYTHON), random.Random(1), np.arange(5.0))


def test_draws_by_the_functions_of_a_module():
    def walk(count):
        x = 0.0
        for _ in range(count):
            x += np.random.randn() * np.random.randint(3) + np.random.random()
            x -= random.gauss(0, 1) * random.randint(0, 2) + random.random()
        return x

    def history(function):
        np.random.seed(3), random.seed(4)
        return [function(TRIPS + 1) for _ in range(3)], np.random.randn(), random.getstate()

    assert history(jitted := mw.jit(walk)) == history(walk)
    assert jitted.stats.compiles and not jitted.stats._loops


@pytest.mark.parametrize(
    "draw", ["rng.normal(0, 600 - i)", "rng.integers(600 - i)", "rng.choice(2, p=[i // 600, 1])"]
)
def test_a_bad_parameter_raises_before_anything_is_drawn(draw):
    function, states = drawing(f"rng.random() | {draw}"), []
    for run in (function, mw.jit(function)):
        with pytest.raises(ValueError):
            run(rng := np.random.default_rng(0), None)
        states.append(rng.bit_generator.state)
    assert states[0] == states[1]
