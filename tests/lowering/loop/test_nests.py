"""Nests that are large enough for threads, bands and panels give exactly what Python gives."""

import copy

import numpy as np
import pytest

import meshwright as mw
from meshwright.frontend.staging import variants
from meshwright.frontend.staging.build_ir import build_module
from meshwright.lowering.loop.optimize import OptimizePass
from meshwright.lowering.loop.structure import EXITS, FOR, LOOPS, loop_functions, ops_within

RNG = np.random.default_rng(0)


@pytest.fixture
def optimised(monkeypatch):
    """The ops of each program that is compiled."""
    programs, artifact = [], variants._artifact

    def record(program, fastmath):
        (function,) = loop_functions(build_module(program))
        OptimizePass().transform(function)
        programs.append(ops_within(function))
        return artifact(program, fastmath)

    monkeypatch.setattr(variants, "_artifact", record)
    return programs


def names(ops):
    return {op.name for op in ops}


def has_checks_within(ops):
    loops = [op for op in ops if op.name == FOR and names(ops_within(op)).isdisjoint(LOOPS)]
    return any(names(ops_within(loop)) & EXITS for loop in loops)


def assert_identical(function, *arguments, raises=None):
    outcomes = []
    for call in (function, mw.jit(function)):
        copies = copy.deepcopy(arguments)
        if raises is None:
            result = call(*copies)
        else:
            with pytest.raises(raises) as raised:
                call(*copies)
            result = raised.value.args
        values = [result, *copies]
        outcomes.append([(type(x), x.tobytes() if hasattr(x, "dtype") else x) for x in values])
    assert outcomes[1] == outcomes[0]


def sparse_rows(starts, columns, x, y):
    for row in range(len(y)):
        for k in range(starts[row], starts[row + 1]):
            y[row] += x[columns[k]]


@pytest.mark.parametrize("wrong_row", [0, 20_000, 39_999])
def test_an_index_fails_at_its_trip_on_threads(optimised, wrong_row):
    starts, columns = np.arange(40_001) * 3, RNG.integers(0, 100, 120_000)
    columns[3 * wrong_row + 1] = 100
    x, y = np.arange(100.0), np.ones(40_000)
    assert_identical(sparse_rows, starts, columns, x, y, raises=IndexError)
    assert "loop.parallel" in names(optimised[0])


def test_a_hoisted_check_raises_at_its_trip(optimised):
    def shifted(a, b):
        for i in range(len(a)):
            for j in range(len(a)):
                a[i, j] = b[i + j]

    assert_identical(shifted, np.zeros((200, 200)), np.arange(300.0), raises=IndexError)
    assert not has_checks_within(optimised[0])


def test_a_check_that_is_hoisted_for_nothing_costs_only_a_compile(optimised):
    def picked(flags, x, out):
        for i in range(len(flags)):
            if flags[i]:
                out[i] = x[i]

    assert_identical(picked, np.arange(5000) < 3000, np.arange(3000.0), np.zeros(5000))
    assert list(map(has_checks_within, optimised)) == [False, True]


def test_a_sum_whose_checks_are_hoisted_does_not_wrap(optimised):
    def grown(total, n):
        for i in range(n):
            for j in range(n):
                total += i + j
        return total

    assert_identical(grown, 2**63 - 10**6, 150)
    assert not has_checks_within(optimised[0])


@pytest.mark.parametrize(
    ("first", "values"),
    [
        (-1.0, [-0.0, 0.0, np.nan]),
        (-1.0, [np.nan, 0.0, -0.0]),
        (np.nan, [1.0, 2.0, 3.0]),
        (5.0, [1.0, 5.0, -np.inf]),
    ],
)
def test_a_maximum_on_threads_is_pythons(optimised, first, values):
    def greatest(x, most):
        for i in range(len(x)):
            most = max(most, x[i])
        return np.array([most]), type(most)

    x = np.repeat(values, 50_000)
    found, expected = mw.jit(greatest)(x, first), greatest(x, first)
    assert (found[0].tobytes(), found[1]) == (expected[0].tobytes(), expected[1])
    assert "loop.parallel" in names(optimised[0])


def test_a_product_in_float32_keeps_its_order_in_panels(optimised):
    def product(a, b, c):
        for i in range(len(a)):
            for k in range(len(b)):
                for j in range(b.shape[1]):
                    c[i, j] += a[i, k] * b[k, j]

    a, b = RNG.random((2, 700), "f"), RNG.random((700, 130), "f")
    assert_identical(product, a, b, np.zeros((2, 130), "f"))
    assert any(op.name == FOR and op.results for op in optimised[0])


@pytest.mark.parametrize("shape", [(42, 300), (301, 35)])
def test_a_skewed_sweep_is_exact(optimised, shape):
    def sweep(u):
        worst = 0.0
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                step = (u[i - 1, j + 1] + u[i, j - 1] + u[i + 1, j - 1]) / 3 - u[i, j]
                u[i, j] += step
                worst = max(worst, abs(step))
        return worst

    assert_identical(sweep, RNG.random(shape))
    assert any("loop.short" in op.attributes for op in optimised[0])


def test_trips_on_threads_have_their_own_scratch(optimised):
    def reversed_sums(a):
        sums = np.empty(a.shape[1])
        for i in range(len(a)):
            sums[0] = a[i, 0]
            for j in range(1, a.shape[1]):
                sums[j] = sums[j - 1] + a[i, j]
            for j in range(a.shape[1]):
                a[i, j] = sums[a.shape[1] - 1 - j]

    assert_identical(reversed_sums, RNG.random((600, 100)))
    assert "loop.parallel" in names(optimised[0])


@pytest.mark.parametrize("source", [0, 1])
def test_a_guess_that_rows_differ(optimised, source):
    def shifted(u, target, source):
        for j in range(1, u.shape[1]):
            u[target, j] = u[source, j - 1] + 1

    assert_identical(shifted, RNG.random((2, 100_000)), 1, source)
    assert ["loop.parallel" in names(ops) for ops in optimised] == [True, False][: 1 + source]


def test_a_lack_of_memory_on_threads_is_raised(optimised):
    def rows(out, sizes):
        for i in range(len(out)):
            t = np.empty(sizes[i] & (2**56 - 1))
            t[:] = i
            out[i] = t.sum()

    sizes = np.full(4000, 100)
    sizes[3000] = 2**55
    with pytest.raises(MemoryError):
        mw.jit(rows)(np.zeros(4000), sizes)
    assert "loop.parallel" in names(optimised[0])
