"""`mw.lazy`: when the graph breaks, what runs them, and the switches."""

import itertools
import subprocess
import sys
import threading
from copy import deepcopy

import numpy as np
import pytest
from checking import assert_same, floats, peak_bytes

import meshwright as mw


@pytest.fixture
def grown():
    """Gives how much a statistic has grown during the test."""
    np.asarray(mw.lazy(0) + 1)
    before = deepcopy(mw.lazy.stats)
    return lambda name: getattr(mw.lazy.stats, name) - getattr(before, name)


MATERIALIZERS = [
    str,
    repr,
    bool,
    float,
    int,
    np.asarray,
    range(9).__getitem__,
    "{:d}".format,
    np.unique,
]


@pytest.mark.parametrize("materialize", MATERIALIZERS)
def test_only_materialising_flushes(materialize, grown):
    x = (mw.lazy([[1, 2], [3, 4]]).T * 2)[0].min()
    assert (x.shape, x.dtype, x.ndim, np.shape(x), np.result_type(x)) == ((), int, 0, (), int)
    assert grown("flushes") == 0
    assert str(materialize(x)) == str(materialize(np.int64(2)))
    assert grown("flushes") == 1
    assert "test_lazy.py" in str(mw.lazy.stats)


def test_dead_ops_are_dropped_but_writes_through_dead_views_are_not():
    x = mw.lazy(np.zeros(4))
    np.exp(x)
    x[1:][::2] += 1
    text = mw.lazy.pending()
    assert "trace.update" in text and "trace.exp" not in text
    assert x.tolist() == [0, 1, 0, 1]
    assert mw.lazy.pending() == ""


def test_plain_arrays_are_taken_as_they_were():
    plain = np.ones(3)
    x = mw.lazy(plain)
    y = x + plain
    plain[:] = 5
    z = y + plain
    assert (y.tolist(), z.tolist(), x.tolist()) == ([2] * 3, [7] * 3, [1] * 3)


def test_asarray_shares_memory_as_in_numpy():
    x = mw.lazy(np.ones(3)) * 2
    plain = np.asarray(x)
    before = x + 1
    plain[0] = 9
    x[1] = 7
    assert (plain.tolist(), before.tolist(), (x + 0).tolist()) == ([9, 7, 2], [3] * 3, [9, 7, 2])


def test_small_traces_are_interpreted_and_large_ones_compiled(grown):
    np.asarray(mw.lazy(np.ones(3)) * 17 - 1)
    assert (grown("interpreted"), grown("compiles")) == (1, 0)
    np.asarray(np.tanh(mw.lazy(np.ones((1200, 1200))) * 17 - 1))
    assert (grown("interpreted"), grown("compiles")) == (1, 1)


def test_tracing_goes_on_after_a_fallback(grown):
    plain = floats(4, 4, dtype=float)
    y = np.linalg.inv(mw.lazy(plain) + 3) * 2
    assert grown("fallbacks") == 1 and "trace.multiply" in mw.lazy.pending()
    assert_same(y, np.linalg.inv(plain + 3) * 2)


def test_masked_arrays_take_lazy_ones():
    assert np.ma.masked_greater(mw.lazy(np.arange(5.0)) * 2, 5).mean() == 2


def test_each_thread_has_its_own_trace():
    shared, found = mw.lazy(np.ones(50)) * 2, {}

    def work(n):
        found[n, "pending"] = mw.lazy.pending()
        x = shared + n
        for _ in range(300):
            x = x + shared
        found[n] = float(x[0])

    threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert found == {n: 602 + n for n in range(4)} | {(n, "pending"): "" for n in range(4)}


@pytest.mark.parametrize("wrap", [lambda f: lambda x: f(mw.lazy(x)), mw.jit])
def test_an_op_obeys_the_errstate_of_its_time(wrap):
    def inside(x):
        quiet = 1 / x
        with np.errstate(divide="raise"):
            assert np.isinf(quiet).all()
            return 2 / x

    with pytest.raises(FloatingPointError):
        wrap(inside)(np.zeros(2))
    divide = wrap(lambda x: 1 / x)
    divide(np.zeros(2))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        divide(np.zeros(2))


def test_a_loop_compiles_a_few_times_and_keeps_no_garbage(grown):
    def run(x, steps):
        for step in range(steps):
            x[step % 90 : step % 90 + 9] += 0.001 * step
            x = x * 0.5 + np.roll(x, 1, 1) * 0.25
        return np.asarray(x)

    with mw.tracing(engine="compiler"):
        assert_same(run(mw.lazy(np.ones((100, 100))), 500), run(np.ones((100, 100)), 500))
        compiles = grown("compiles")
        run(mw.lazy(np.ones((100, 100))), 1000)
        peak = peak_bytes(lambda: run(mw.lazy(np.ones((100, 100))), 500))
    assert compiles <= 6 and grown("compiles") <= compiles + 2
    assert peak < 4e6


def test_a_computed_bad_index_raises_and_leaves_earlier_values_whole():
    x = mw.lazy(np.arange(4))
    x[0] = 1
    with pytest.raises(IndexError, match=r"test_lazy.py.*index 4 is out of bounds"):
        x[x * 2]
    x[1] = 9
    assert x.tolist() == [1, 9, 2, 3]


@pytest.mark.parametrize(
    ("switch", "flushes"), [({"flush_until": 2}, 3), ({"flush_from": 4}, 4), ({"max_length": 5}, 3)]
)
def test_switches_break_the_graph(switch, flushes, grown):
    x = mw.lazy(np.zeros(2))
    with mw.tracing(**switch):
        for _ in range(6):
            x = x + 1
        assert x.tolist() == [6, 6]
    assert grown("flushes") == flushes


def test_switches_come_from_the_environment_and_are_checked(monkeypatch):
    monkeypatch.setenv("MESHWRIGHT_TRACING", "engine=interpreter, print_traces")
    script = (
        "import numpy as np, meshwright as mw; f = mw.jit(np.exp); f(np.ones(2)); print(f.stats)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "trace.exp" in done.stderr and "0 compiles, 0 hits, 1 interpreted" in done.stdout
    with pytest.raises(ValueError, match="no switch 'speed'"), mw.tracing(speed=1):
        pass


def test_lazy_arrays_go_in_and_out_of_jit():
    captured = mw.lazy(np.ones(2)) * 3

    @mw.jit
    def f(x):
        x += captured
        return x * 2

    x = mw.lazy(np.ones(2)) + 1
    assert [f(x).tolist(), x.tolist()] == [[10, 10], [5, 5]]
    captured += 1
    assert [f(x).tolist(), x.tolist()] == [[18, 18], [9, 9]]


def test_a_huge_trace_of_tiny_ops_is_not_compiled_on_hope():
    """The chain keeps its loop from being staged."""

    def pieces(a):
        return np.array([np.median(a[i : i + 3] * 2) for i in itertools.chain(range(1000))])

    f, x = mw.jit(pieces), floats(1003)
    for _ in range(5):
        assert_same(f(x), pieces(x))
    assert f.stats.compiles == 0 and max(f.stats.lengths) > 1500
