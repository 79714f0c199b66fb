"""An error comes where NumPy raises it, undoes nothing else, and cannot hide a refusal."""

import itertools
import sys
import threading
import types
import warnings
from contextlib import suppress
from inspect import CO_GENERATOR

import numpy as np
import pytest

import meshwright as mw

MESH = mw.Mesh(2)


def looks_up(x):
    return x[(x * 9).astype(int)]


def test_no_side_effect_follows_a_bad_index_and_no_later_handler_sees_it():
    def catches(y):
        with suppress(IndexError):
            return float(y[0])

    def f(x, log, after):
        log.append(x * 2)
        after(looks_up(x))

    for after in (catches, print, lambda _: log.append("late")):
        with pytest.raises(IndexError):
            mw.jit(f)(np.ones(3), log := [], after)
        assert len(log) == 1 and log[0].tolist() == [2, 2, 2]


def test_a_bad_index_into_a_lazy_array_raises_at_once():
    x, total = mw.lazy(np.ones(3)), mw.lazy(np.zeros(3))
    total += 1
    with pytest.raises(IndexError):
        looks_up(x)
    total += 1
    assert total.tolist() == [2, 2, 2]


@pytest.mark.parametrize("how", ["mesh", "gradient"])
def test_the_writes_before_a_bad_index_stay_where_numpy_cannot_repeat_them(how):
    def f(x):
        x += mw.grad(np.sum)(x) if how == "gradient" else 1
        x += x[(x * 0).astype(int)]
        x[0] = looks_up(x)[0]
        x += 1

    x = mw.distribute(np.zeros(4), MESH, "S[0]") if how == "mesh" else np.zeros(4)
    with pytest.raises(IndexError):
        mw.jit(f)(x)
    assert x.tolist() == [2] * 4


def safe_log(x):
    with warnings.catch_warnings(action="error"):
        try:
            return np.log(x).sum()
        except RuntimeWarning:
            return (x * x).sum()


def test_a_warnings_filter_acts_as_in_numpy():
    bad, jitted = np.array([-1.0, 1]), mw.jit(lambda x: np.log(x))
    assert mw.jit(safe_log)(bad) == 2 and mw.grad(safe_log)(bad).tolist() == [-2, 2]
    assert all(np.isnan(jitted(bad)[0]) for _ in range(3)) and jitted.stats.replays == 2
    for run in (jitted, lambda x: np.log(mw.lazy(x))):
        with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
            run(bad)
        with pytest.warns(RuntimeWarning, match="invalid value"):
            run(bad)
    with warnings.catch_warnings(action="error", category=DeprecationWarning):
        jitted(bad)
    assert jitted.stats.replays == 3


def swallows(x):
    try:
        return np.linalg.cholesky(np.diag(x)).sum()
    except Exception:
        return x.sum() * 0


def test_a_handler_cannot_turn_a_refusal_into_a_result():
    for refused in (mw.grad(swallows), mw.jit(swallows, strict=True), mw.jit(swallows).lower):
        with pytest.raises(mw.CompileError, match="cholesky"):
            refused(np.ones(2))


def test_a_refusal_that_has_left_the_gradient_may_be_caught():
    def f(x):
        try:
            return mw.grad(swallows)(x)
        except mw.CompileError:
            return x * 2

    assert mw.jit(f)(np.ones(2)).tolist() == [2, 2]


def in_a_thread(x):
    results = []
    thread = threading.Thread(target=lambda: results.append((x * x).sum()))
    thread.start(), thread.join()
    return results[0]


BUFFER = np.zeros(2)


def through_a_global(x):
    BUFFER[:] = x
    return np.apply_along_axis(lambda _: (BUFFER**2).sum(), 0, np.ones(1))[()]


def through_an_own_array(x):
    holder = types.SimpleNamespace(buffer=np.zeros(2))
    holder.buffer[:] = x
    return np.vectorize(lambda held: (held.buffer**2).sum())(holder)[()]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.fromiter((v * v for v in x), float).sum(),
        lambda x: np.fromiter(map(lambda v: v * v, x), float).sum(),
        lambda x: sum(v * v for v in {v: 0 for v in x}),
        lambda x: sum(next(group) ** 2 for _, group in itertools.groupby(x)),
        lambda x: np.vectorize(lambda i: x[i] ** 2)([0, 1]).sum(),
        in_a_thread,
        through_a_global,
        through_an_own_array,
    ],
)
def test_a_gradient_is_not_lost_in_a_library(function):
    with pytest.raises(mw.CompileError, match="no gradient"):
        mw.grad(function)(np.array([1.0, 2.0]))


def test_an_interrupt_at_any_point_leaves_a_state_that_numpy_could():
    def f(u, log):
        for _ in range(2):
            u += 1
            log.append(np.sort(u * 2)[1:].sum())

    def interrupt(frame, event, _):
        # Python itself drops an exception that comes while it closes a generator.
        code = frame.f_code
        if event == "call" and code.co_filename != __file__ and not code.co_flags & CO_GENERATOR:
            if not next(countdown):
                raise KeyboardInterrupt

    with mw.tracing(engine="interpreter"):
        for point in itertools.count(0, 3):
            jitted, u, log, countdown = mw.jit(f), np.zeros(3), [], itertools.count(point, -1)
            sys.setprofile(interrupt)
            try:
                jitted(u, log)
                break
            except KeyboardInterrupt:
                pass
            finally:
                sys.setprofile(None)
            assert u[0] in (len(log), len(log) + 1), point
            assert [float(total) for total in log] == [4, 8][: len(log)], point
            assert type(mw.jit(abs)(u)) is np.ndarray
    assert point > 100
