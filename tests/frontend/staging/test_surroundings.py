"""Staged loops among what surrounds them: the recorder, signals, threads and NumPy's errors."""

import gc
import signal
import threading
import traceback
import weakref
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import meshwright as mw


def data(*shape):
    return np.random.default_rng(0).random(shape)


def running_sums(a):
    for i in range(1, len(a)):
        a[i] += 0.5 * a[i - 1]


@contextmanager
def alarm(handler):
    """It goes off once the loop has begun, and again until the block ends."""
    previous = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def test_a_loop_between_traced_operations():
    def mixed(x, holder):
        holder.y = np.sort(x * 2) + 1
        view, small = holder.y[::2], np.zeros(3)
        before = holder.y * 3
        for i in range(len(view)):
            holder.y[i] -= view[i] * x[i]
            small[i % 3] += view[i]
        return before + holder.y, view, small, i

    jitted = mw.jit(mixed)
    for _ in range(3):
        ours, theirs = SimpleNamespace(), SimpleNamespace()
        got, want = jitted(data(9000), ours), mixed(data(9000), theirs)
        for pair in zip((*got, ours.y), (*want, theirs.y)):
            np.testing.assert_allclose(*pair, strict=True)
        assert got[1].base is ours.y


def test_the_loop_of_a_helper_is_staged_on_every_call():
    def outer(x):
        y = np.fft.irfft(np.fft.rfft(x))
        running_sums(y)
        return y

    jitted = mw.jit(outer)
    for _ in range(8):
        np.testing.assert_allclose(jitted(data(5000)), outer(data(5000)))
    assert (jitted.stats.compiles, jitted.stats.hits) == (1, 7)
    assert "only its loops are compiled, for a call of np.fft.rfft" in str(jitted.stats)


def test_a_loop_that_cannot_be_staged_is_not_recorded_for_long():
    def count(a):
        seen = {}
        for x in a:
            seen[int(x * 9)] = seen.get(int(x * 9), 0) + 1
        return seen

    jitted = mw.jit(count)
    assert jitted(data(20_000)) == count(data(20_000))
    assert jitted.stats.flushes < 200
    assert "not compiled, for the attribute 'get' of a dict" in str(jitted.stats)


def test_larger_arrays_go_to_the_tensor_passes():
    def steps(u, count):
        for _ in range(count):
            u = u + 0.1 * (np.roll(u, 1) - u)
        return u

    jitted = mw.jit(steps)
    for size in (100, 2_000_000, 2_000_000):
        assert not jitted.stats.lengths
        jitted(data(size), 200)
    assert jitted.stats.lengths


def test_an_error_names_the_line_that_raised_it():
    def read(a, at):
        return a[at]

    def total(a):
        return sum([read(a, 2 * i) for i in range(len(a))])

    with pytest.raises(IndexError, match="index 500 is out of bounds") as caught:
        mw.jit(total)(data(500))
    assert traceback.extract_tb(caught.tb)[-1].line == "return a[at]"


def test_numpy_reports_errors_where_it_is_asked_to():
    def invert(a, mode):
        with np.errstate(divide=mode):
            for i in range(len(a)):
                a[i] = 1 / a[i]

    jitted, a = mw.jit(invert), np.arange(1.0, 2001.0)[::-1] - 500
    for _ in range(3):
        jitted(a.copy(), "ignore")
    with pytest.raises(FloatingPointError):
        jitted(a, "raise")
    assert jitted.stats.compiles and (a[1499], a[1500], a[1501]) == (1, 0, -1)


def test_an_interrupt_is_caught_with_the_variables_of_a_whole_trip():
    def spin(a, count):
        done = 0
        try:
            for _ in range(count):
                a[0] = a[0] % 1e9 + 1
                done += 1
        except KeyboardInterrupt:
            pass
        return done

    def interrupt(*_):
        signal.setitimer(signal.ITIMER_REAL, 0)
        raise KeyboardInterrupt

    jitted, a = mw.jit(spin), np.zeros(1)
    jitted(a.copy(), 2**10), jitted(a.copy(), 2**11)
    with alarm(interrupt):
        done = jitted(a, 2**31 - 1)
    assert 0 < done < 2**31 - 1 and (done - 1) % 10**9 + 1 == a[0]


def test_a_flag_that_a_handler_sets_ends_the_loop():
    state = SimpleNamespace(is_stopped=False)

    def spin(a):
        for _ in range(10**12):
            if state.is_stopped:
                return "stopped"
            running_sums(a)

    with alarm(lambda *_: setattr(state, "is_stopped", True)):
        assert mw.jit(spin)(data(1000)) == "stopped"


def test_threads_share_one_function():
    jitted, arrays = mw.jit(running_sums), [data(3000 + n) for n in range(4)]
    threads = [threading.Thread(target=jitted, args=(a,)) for a in arrays]
    for thread in threads:
        thread.start()
    for n, (thread, got) in enumerate(zip(threads, arrays)):
        thread.join()
        running_sums(want := data(3000 + n))
        np.testing.assert_array_equal(got, want)


def test_no_argument_is_kept_alive():
    class Holder:
        pass

    def fill(holder, a):
        for i in range(len(a)):
            holder.total += a[i]
            if a[i] > holder.limit:
                holder.seen = {*holder.seen, i}

    jitted = mw.jit(fill)
    for limit in (2.0, 0.99):
        holder, a = Holder(), data(2000)
        holder.total, holder.limit, holder.seen = 0.0, limit, set()
        jitted(holder, a)
        assert len(holder.seen) == (a > limit).sum()
        references = weakref.ref(holder), weakref.ref(a)
        del holder, a
        gc.collect()
        assert jitted.stats.compiles and not any(alive() is not None for alive in references)
