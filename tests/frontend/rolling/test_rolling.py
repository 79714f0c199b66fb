"""A loop over whole arrays is one loop of the trace, and does just what Python's does."""

import copy
import dataclasses
import gc
import math
import signal
import types

import numpy as np
import pytest
from checking import assert_same, slow
from outcomes import assert_rolled, check_calls, without_staging

import meshwright as mw
from meshwright.frontend.recording.traced import is_traced

X = np.random.default_rng(0).random((12, 10))
ROWS = np.random.default_rng(1).random((30, 10))


@pytest.fixture(autouse=True)
def only_rolling():
    with without_staging():
        yield


def jacobi(a, b, steps):
    for _ in range(1, steps):
        b[1:-1, 1:-1] = 0.25 * (a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:])
        a[1:-1, 1:-1] = 0.25 * (b[:-2, 1:-1] + b[2:, 1:-1] + b[1:-1, :-2] + b[1:-1, 2:])


def forced_wave(e, h, source):
    for t in range(len(source)):
        e[0, :] = source[t, 0]
        e[1:, :] -= 0.5 * (h[1:, :] - h[:-1, :])
        h[:-1, :] -= 0.7 * (e[1:, :] - e[:-1, :])


def swapped(u, v, steps):
    for _ in range(steps):
        v[1:-1] = 0.5 * (u[:-2] + u[2:])
        u, v = v, u
    return u, v


def rotated(u, steps):
    old, new = u.copy(), np.zeros_like(u)
    for _ in range(steps):
        new[1:-1] = 2 * u[1:-1] - old[1:-1] + 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])
        old, u, new = u, new, old
    return u


def until_small(u, tolerance):
    while np.abs(u).max() > tolerance:
        u = 0.5 * u
    return u


def swapped_until_small(u, v, tolerance):
    change, count = np.inf, 0
    while change > tolerance:
        v[...] = 0.5 * u
        change = np.abs(v - u).max()
        u, v, count = v, u, count + 1
    return u, change, count


def breaks(u, tolerance):
    for sweep in range(40):  # noqa: B007
        new = 0.5 * (u + np.roll(u, 1, 0))
        if np.abs(new - u).max() < tolerance:
            converged = True
            break
        u = new
    else:
        converged = False
    return u, sweep, converged


def returns_early(u, limit):
    for step in range(20):
        if u[0, 0] > limit:
            return "large", step
        if step % 3 == 0:
            continue
        u *= 1.5
    return "small", u


def adaptive(u, end):
    t, steps = 0.0, 0
    while t < end:
        dt = min(0.3, 0.2 / np.abs(u).max())
        if t + dt > end:
            dt = end - t
        u = u - dt * (u - np.roll(u, 1, 1))
        t += dt
        steps += 1
    return u, t, steps


def pressure_in_time(u, steps):
    def pressure(p, b):
        change = 1.0
        while change > 1e-2:
            old = p.copy()
            p[1:-1] = 0.25 * (old[2:] + old[:-2]) - b[1:-1]
            change = np.abs(p - old).max()
        return p

    p = np.zeros_like(u)
    for _ in range(steps):
        p = pressure(p, 0.1 * u)
        for _ in range(10):
            u = u + 0.01 * p
    return u, p


def guarded_inner_loop(u, scales):
    """The inner loop would never end for the trips that skip it."""
    for scale in scales:
        if scale < 1:
            v = u
            while v.max() > 0.1:
                v = v * scale
            u = u + v
    return u


def fills_rows(xs, weights):
    out, state = np.zeros_like(xs), xs[0] * 0
    for t, (x, w) in enumerate(zip(xs, reversed(weights))):
        state = 0.5 * state + x * w
        out[t] = state
        out[t - 1, 1:-1] += t
    return out, t


def windows(xs):
    total = 0
    for start in range(0, len(xs), 3):
        total = total + xs[start : start + 3]
    return total


def looks_up(table, indices):
    total = table[:, 0].copy()
    for index in indices:
        total += table[:, index]
        table[0, 0] += 1
    return total


def appends(u, steps):
    states, peaks, times, t = [u], [], [], 0.0
    for step in range(steps):
        u = 0.9 * u + step
        t += 0.25
        states.append(u)
        peaks.append((step, u.max()))
        times.append(t)
    return np.array(states), states, peaks, times, u


def keeps_its_errors(u, tolerance):
    u, errors, peaks = u.copy(), [], [1.0]
    while (error := float(np.abs(u).max())) > tolerance:
        u *= 0.5
        errors.append(error)
    for step in range(30):
        if u.max() > 1:
            break
        u *= 1.5
        peaks.append((step, u.max()))
        if u.min() > tolerance:
            break
    return errors, peaks


def starts_as_none(u, steps):
    mean, total = None, 0
    for step in range(steps):
        u = u * 0.9 + 1
        mean = u if mean is None else 0.5 * (mean + u)
        total += u.max() / (step + 1)
    return mean, total


def weak_numbers(u, steps):
    t, k = 0.0, 1
    for step in range(steps):
        u = u * (1 - 0.5 / (step + 1)) + t + k + math.sqrt(t) + (step > 3)
        t, k = t + 0.125, (3 * k + step) % 7
    return u, t, k


def outgrows_64_bits(u, steps):
    k = 1
    for _ in range(steps):
        u += 1
        k = 10 * k
    return k


def divides(u, first):
    for step in range(first, 20):
        u += 1
        u *= 1 / step
    return u


def overflows_its_dtype(u, steps):
    for step in range(steps):
        u[1:] += step * 10


def trees(params, steps):
    moments = [np.zeros_like(x) for x in params.values()]
    for _ in range(steps):
        for at, x in enumerate(params.values()):
            moments[at] = 0.5 * moments[at] + x
        params = {key: x - 0.1 * m for (key, x), m in zip(params.items(), moments)}
    return params, moments


@dataclasses.dataclass
class Flow:
    u: np.ndarray
    t: float = 0.0

    def advance(self):
        self.u = self.u + self.t
        self.t += 0.5


def attributes(flow, steps):
    for _ in range(steps):
        flow.advance()


def new_objects(u, steps):
    flow = Flow(u)
    for _ in range(steps):
        flow = Flow(flow.u + flow.t, flow.t + 1)
    return flow


def nonlocals(u, steps):
    def step():
        nonlocal u
        u = 0.5 * u + 1

    for _ in range(steps):
        step()
    return u


def small_arrays(u, steps):
    counts, others = np.zeros(3), np.zeros(3)
    for _ in range(steps):
        scratch = np.zeros(3)
        scratch[1] += u[0, 0]
        counts[0] += 1
        counts += scratch + others
        u = u + counts[0]
    return u, counts, others


def views_of_one_array(u, steps):
    inner, edge = u[1:-1], u[0]
    for _ in range(steps):
        inner += edge
        edge[...] = 0.5 * u[1]


ROLLED = [
    (jacobi, (X, X + 1, 12)),
    (forced_wave, (X, X + 1, ROWS)),
    (swapped, (X, X + 1, 11), (X, X + 1, 12)),
    (rotated, (X, 10), (X, 11)),
    (until_small, (X, 1e-3), (X, 2.0)),
    (swapped_until_small, (X, X + 1, 1e-3), (X, X + 1, 2e-3)),
    (breaks, (X, 0.05), (X, 0.0), (X, 9.0)),
    (returns_early, (X, 3.0), (X, 1e9)),
    (adaptive, (X, 4.0), (X / 9, 4.0)),
    (pressure_in_time, (X, 10)),
    (guarded_inner_loop, (X, np.array([0.5, 2, 1, 0.25, 3] * 3))),
    (fills_rows, (ROWS, ROWS[:, 0].copy())),
    (windows, (ROWS,)),
    (looks_up, (X, np.arange(-10, 10))),
    (appends, (X, 12)),
    (keeps_its_errors, (X, 1e-3)),
    (starts_as_none, (X, 12)),
    (weak_numbers, (X.astype(np.float32), 12)),
    (outgrows_64_bits, (X, 15)),
    (divides, (X, 1)),
    (overflows_its_dtype, (np.zeros(5, np.int8), 12)),
    (trees, ({"w": X, "b": X[0].copy()}, 12)),
    (attributes, (Flow(X), 40), (Flow(X, 3.0), 40)),
    (new_objects, (X, 40)),
    (nonlocals, (X, 40)),
    (small_arrays, (X, 12)),
    (views_of_one_array, (X, 12)),
]


def named(case):
    return getattr(case, "__name__", "")


OFTEN = (swapped_until_small, adaptive, pressure_in_time, fills_rows, appends, breaks)
"""These are compiled in every run of the tests. All are interpreted."""


@pytest.mark.parametrize(
    ("function", "calls"),
    [(f, calls) if f in OFTEN else slow(f, calls) for f, *calls in ROLLED],
    ids=named,
)
def test_it_rolls_and_is_replayed(function, calls):
    with mw.tracing(engine="compiler"):
        jitted = check_calls(function, *calls, strict=True)
    assert_rolled(jitted)
    assert jitted.stats.replays >= len(calls), jitted.stats


@pytest.mark.parametrize(("function", "calls"), [(f, calls) for f, *calls in ROLLED], ids=named)
def test_the_interpreter_runs_it(function, calls):
    with mw.tracing(engine="interpreter"):
        stats = check_calls(function, *calls).stats
    assert not (stats._loops or stats.flushes) and stats.replays >= len(calls)


ON_A_MESH = [case for case in ROLLED if case[0] not in (attributes, keeps_its_errors)]


@pytest.mark.parametrize(
    ("function", "calls"),
    [(f, calls[:1]) if f in OFTEN[:2] else slow(f, calls) for f, *calls in ON_A_MESH],
    ids=named,
)
def test_on_a_mesh(function, calls):
    placements = ["S[0]", *[None] * (len(calls[0]) - 1)]
    tolerance = 1e-15 if function is windows else 0  # Each rank sums the rows that it has.
    options = {"mesh": mw.Mesh(3), "in_placements": placements, "tolerance": tolerance}
    assert_rolled(check_calls(function, *calls, **options))


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (outgrows_64_bits, (X, 30)),
        (divides, (X, -3)),
        (overflows_its_dtype, (np.zeros(5, np.int8), 20)),
        (looks_up, (X, np.arange(20))),
    ],
    ids=named,
)
def test_what_fails_in_a_trip_is_left_to_python(function, args):
    with mw.tracing(engine="interpreter"):
        assert check_calls(function, args).stats._loops


def test_a_replay_that_fails_has_written_nothing():
    jitted = check_calls(looks_up, (X, np.arange(-10, 10)), (X, np.arange(20)))
    assert jitted.stats.replays == 1


def test_a_first_trip_that_raises():
    check_calls(forced_wave, (X, X[:5], ROWS))


def test_arguments_that_alias():
    check_calls(lambda u, n: jacobi(u, u, n), (X, 12))
    check_calls(lambda u, n: jacobi(u[1:], u[:-1], n), (X, 12))
    check_calls(jacobi, (X, X, 12))


LOG = []


def prints(u):
    for step in range(12):
        u += 1
        if step == 5:
            print("half")


def logs(u):
    for step in range(12):
        u += 1
        LOG.append(step)


def assigns_a_global(u):
    global COUNT
    COUNT = 0
    for _ in range(12):
        u += 1
        COUNT += 1
    return COUNT


def takes_from_an_iterator(u):
    numbers = iter(list(range(99)))
    for _ in range(12):
        u += next(numbers)
    return next(numbers)


def shrinks(u):
    for _ in range(9):
        u = u[1:] + 1
    return u


def indexes_a_list(u):
    layers = [u + n for n in range(12)]
    for at in range(12):
        u = u * layers[at]
    return u


def reads_its_list(u):
    states = [u]
    for _ in range(12):
        states.append(states[-1] + len(states))
    return states


def appends_and_overwrites(u):
    states = []
    for _ in range(12):
        u = u + 1
        states.append(u)
        u[0] = 0
        u += 1
    for _ in range(12):
        u += 1
        states.append(u)
    return states


def draws(u):
    rng = np.random.default_rng(0)
    for _ in range(12):
        u += rng.random(u.shape)


def branches_often(u):
    for _ in range(12):
        for column in (0, 1, 2, 3, 4, 5, 6, 7, 8):
            if u[0, column] > 0.5:
                u = u[::-1] * 0.9
    return u


def adds_to_a_set(u):
    seen = types.SimpleNamespace(steps=set())
    for _ in range(12):
        u += len(seen.steps)
        seen.steps.add(len(seen.steps))
    return len(seen.steps)


@pytest.mark.parametrize(
    ("function", "reason", "line"),
    [
        (prints, "it calls print", 4),
        (logs, "a list that others know", 1),
        (assigns_a_global, "assigns the global 'COUNT'", 3),
        (takes_from_an_iterator, "iterator", 3),
        (shrinks, "'u' keeps changing", 1),
        (indexes_a_list, "an index of a list", 3),
        (reads_its_list, "reads a list", 3),
        (appends_and_overwrites, "appends an array that others know", 7),
        (draws, "calls Generator.random", 3),
        (adds_to_a_set, "set.add", 4),
        (branches_often, "too many ways", 1),
    ],
    ids=named,
)
def test_a_loop_that_declines_is_named(function, reason, line, capsys):
    LOG.clear()
    stats = check_calls(function, (X,)).stats
    ((found, location),) = stats._loops
    assert reason in found
    assert location.line == function.__code__.co_firstlineno + line
    assert capsys.readouterr().out == "half\n" * 3 * (function is prints)
    assert [*range(12)] * 3 * (function is logs) == LOG


def test_an_attempt_leaves_small_arrays_plain():
    def function(u):
        sizes = np.array([2, 3])
        for at in range(12):
            u = u + sizes[0] * [1, 2, 3][at % 3]
        return u[: (sizes * 2).sum()]

    assert check_calls(function, (X,), strict=True).stats.replays == 1


def test_few_trips_are_unrolled():
    def counts_down(u, n):
        while n:
            u, n = u @ u.T @ u, n - 1
        return u

    for function, args in ((jacobi, (X, X + 1, 5)), (counts_down, (X, 3))):
        assert "scf." not in mw.jit(function).lower(*args).ir("trace")


def test_another_count_needs_no_compile():
    jitted = check_calls(jacobi, (X, X + 1, 11), (X, X + 1, 2000), (X, X + 1, 40))
    assert jitted.stats.compiles == 1
    assert len(jitted.stats.lengths) == 1


def test_the_copies_of_an_inner_loop_share_their_code():
    def function(a, b, rounds):
        for shift in [1] * rounds:
            jacobi(a, b, 12)
            a += shift

    with mw.tracing(engine="compiler"):
        stats = check_calls(function, (X, X + 1, 20)).stats
    assert stats.compiles == 2 and stats.replays == 1


def test_branches_share_what_follows_them():
    text = mw.jit(lambda u: adaptive(u, 4.0)[0]).lower(X).ir("trace")
    assert text.count("scf.while") == text.count("trace.concatenate") == 1, text


@pytest.mark.parametrize(
    ("function", "args"),
    [(until_small, (X, 1e-3)), (until_small, (X, 2.0)), (pressure_in_time, (X, 10))],
    ids=named,
)
def test_it_is_lowered_without_running(function, args):
    trace = mw.Trace.of(function, *args)
    assert "scf.while" in str(trace)
    assert_same(trace(*args), function(*args))


def test_a_per_shard_function_within_it():
    def shifted(rank, u, dt):
        return u + dt * rank.shift(u) + rank.index() + rank.all_reduce(u.max(), "max")

    def function(u, steps):
        for step in range(steps):
            dt = 0.25 if u.min() > step else 0.125
            u = 0.25 * mw.per_shard(shifted, in_placements=["S[0]", None], out_placements="S[0]")(
                u, dt
            )
        return u

    expected = X
    for step in range(12):
        moved = (0.25 if expected.min() > step else 0.125) * np.roll(expected, 6, 0)
        expected = 0.25 * (expected + moved + np.arange(12)[:, None] // 6 + expected.max())
    jitted = mw.jit(function, mesh=mw.Mesh(2))
    assert_same(jitted(X, 12), expected)
    assert_rolled(jitted)


@pytest.mark.parametrize(
    "case",
    [ROLLED[8], ROLLED[9], ROLLED[14], (prints, (X,)), (outgrows_64_bits, (X, 30))],
    ids=lambda x: named(x[0]),
)
def test_no_array_waits_for_the_collector(case):
    """It would be computed or not by chance, and MPI ranks must record the same."""
    function, args, *_ = case
    with mw.tracing(engine="interpreter"):
        mw.jit(function)(*copy.deepcopy(args))
        gc.collect()
        gc.set_debug(gc.DEBUG_SAVEALL)
        try:
            mw.jit(function)(*copy.deepcopy(args))
            gc.collect()
            assert not any(map(is_traced, gc.garbage))
        finally:
            gc.set_debug(0)
            gc.garbage.clear()


def test_large_rows_are_read_where_they_lie():
    def layers(x, weights):
        for w in weights:
            x = np.tanh(x @ w)
        return x

    for width, is_rolled in ((8, True), (200, False)):
        text = mw.jit(layers).lower(np.ones(width), np.ones((12, width, width))).ir("trace")
        assert ("scf.for" in text) == is_rolled


def test_numbers_that_change_between_calls_are_inputs():
    calls = [(X, tolerance) for tolerance in (1e-2, 1e-3, 1e-4, 1e-5)]
    assert check_calls(until_small, *calls).stats.replays == 6


def counts_up(a, b, c):
    while a.min() >= 0:
        a += 1
        b[1:] += 1
        c[...] = np.roll(c, 1) + 1


def counts_up_and_goes_on(a, b, c):
    counts_up(a, b, c)
    a[0] = -5


def counts_up_by_turns(a, b, c):
    while a.min() >= 0:
        b[1:] = a[1:] + 1
        c += 1
        a, b = b, a


@pytest.mark.parametrize("ranks", [0, slow(2)])
@pytest.mark.parametrize("function", [counts_up, counts_up_and_goes_on, counts_up_by_turns])
def test_an_interrupt_leaves_the_arrays_as_after_a_whole_trip(function, ranks):
    mesh = mw.Mesh(ranks) if ranks else None
    jitted = mw.jit(function, mesh=mesh)

    def filled(value):
        arrays = [np.full(5000, value) for _ in range(3)]
        return [mw.distribute(x, mesh, "S[0]") for x in arrays] if mesh else arrays

    jitted(*filled(-1.0))
    arrays, before = filled(0.0), signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            jitted(*arrays)
    finally:
        signal.signal(signal.SIGALRM, before)
    a, b, c = (np.unique(np.asarray(x)[1:]) for x in arrays)
    assert len(a) == 1 and a == b == c
    assert (a[0] > 0) == (function is counts_up)


@pytest.mark.parametrize("limit", [0.0, 50.0, 1e9])
def test_an_inner_loop_appends_to_the_list_of_the_outer(limit):
    def nested(x):
        kept = []
        for _ in range(20):
            j = 0
            while not (x.sum() < limit) and j < 9:
                j += 1
                x[:-1] = x[1:] * 0.99
                kept.append(j // 2)
            if x.max() > 0.5:
                x = x * 0.9
        return x, kept

    assert_same(mw.jit(nested)(X.copy()), nested(X.copy()))
