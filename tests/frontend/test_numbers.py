"""Numbers that change are inputs of a replay, stores are its outputs, and sizes may grow."""

import collections
import copy
import dataclasses
import math
import operator
import sys
import threading
import types

import numpy as np
import pytest
from checking import assert_same, floats, leaves

import meshwright as mw
from meshwright.frontend.capture.kinds import Callee
from meshwright.frontend.execution.symbolic import value_of
from meshwright.frontend.numpy.active import state
from meshwright.frontend.recording.journal import Entry

MODULE = sys.modules[__name__]
RATE, STEPS, FIELD = 0.5, 0, None
X = np.array([1.0, -2.0, 3.0])
Options = collections.namedtuple("Options", "rate")


class Settings:
    rate = 0.5


@dataclasses.dataclass(slots=True)
class Slotted:
    rate: float


def recordings(jitted, calls):
    return calls - jitted.stats.replays


def in_a_cell():
    rate = 0.0

    def change(value):
        nonlocal rate
        rate = value
        return ()

    return lambda x: sum(x * rate for _ in "a"), change


def setting(holder, name):
    return lambda value: setattr(holder, name, value) or ()


SOURCES = {
    "an argument": (lambda x, t: x * t, lambda t: (t,)),
    "a NumPy scalar": (lambda x, t: x.astype(np.float16) * t, lambda t: (np.float32(t),)),
    "an int": (lambda x, n: x.astype(np.int8) + n, lambda t: (int(10 * t),)),
    "a global": (lambda x: x * RATE, setting(MODULE, "RATE")),
    "a module's attribute": (lambda x: x * MODULE.RATE, setting(MODULE, "RATE")),
    "a class's attribute": (
        lambda x: x * Settings().rate + Settings.rate,
        setting(Settings, "rate"),
    ),
    "a cell": in_a_cell(),
    "an attribute": (lambda x, o: x * o.rate, lambda t: (types.SimpleNamespace(rate=t),)),
    "a slot": (lambda x, o: x * o.rate, lambda t: (Slotted(t),)),
    "a dict": (lambda x, d: x * d["a"]["b"] + d["a"].get("b"), lambda t: ({"a": {"b": t}},)),
    "a tuple": (lambda x, p: (lambda a, b: x * a + b)(*p), lambda t: ((t, 2),)),
    "a named tuple": (lambda x, o: x * o.rate + o[0] + sum(o), lambda t: (Options(t),)),
}


@pytest.mark.parametrize(("function", "arguments"), SOURCES.values(), ids=SOURCES)
def test_a_number_that_changes_is_recorded_once_more(function, arguments):
    jitted = mw.jit(function)
    for step in range(8):
        given = arguments(0.3 * step)
        assert_same(jitted(X, *given), function(X, *given))
    assert recordings(jitted, 8) == 2, jitted.stats


USES = {
    "math": lambda t, n: X * math.sqrt(1 - 0.9**n) / max(t, 0.1, abs(-t)) + round(t) + int(t),
    "ufuncs": lambda t, n: X * (1 + 0.2 * np.sin(t)) + np.maximum(t, n) + np.clip(t, 0, 1),
    "a small array": lambda t, n: np.array([[np.cos(t), -t], [n, 1]]) @ X[:2] + np.arange(2) * t,
    "a fill": lambda t, n: np.where(t < X, t, np.full(3, n)) + X.clip(-t, n),
    "an exponent": lambda t, n: abs(X) ** (t + 3),
    "results": lambda t, n: (X, t + 1, [n // 2, {"t": np.float32(t)}], divmod(n, 3)),
    "types": lambda t, n: X * t * (type(t) is float) * isinstance(n, int) * (t is not None),
    "a custom rule": lambda t, n: mw.grad(lambda x: scaled(x, t).sum() * n)(X * 1),
    "a core": lambda t, n: core(X, t),
    "an inner function": lambda t, n: inner(X, t),
    "a gradient": lambda t, n: mw.grad(lambda x, s: (np.sin(x * s) * n).sum(), (0, 1))(X * 1, t),
}
inner = mw.jit(lambda x, t: x * t)
scaled = mw.custom_vjp(lambda x, t: (x * t, lambda g: (2 * g * t, None)))
core = mw.vectorize(lambda a, b: a * b + 1)


@pytest.mark.parametrize("function", USES.values(), ids=USES)
def test_expressions_are_computed_by_the_replay(function):
    jitted = mw.jit(function, strict=True)
    for n in range(1, 9):
        found, expected = jitted(0.37 * n, n), function(0.37 * n, n)
        assert_same(found, expected, 1e-6)
        assert types_in(found) == types_in(expected)
    assert recordings(jitted, 8) == 2, jitted.stats


def types_in(tree):
    if isinstance(tree, dict | list | tuple):
        return [*map(types_in, tree.values() if isinstance(tree, dict) else tree)]
    return type(tree)


def test_a_per_shard_function_takes_numbers():
    @mw.per_shard(in_placements=["S[0]", None], out_placements="R", mesh=mw.Mesh(2))
    def total(rank, x, t):
        return rank.all_reduce(x * np.cos(t) if t > 0 else x * np.array([t, 1]).max().item())

    for t in (1.0, 2.0, 3.0, 4.0, -1.0):
        assert_same(total(np.ones(4), t), np.full(2, 2 * np.cos(t) if t > 0 else 2.0))
    assert total.stats.replays == 2


def test_a_branch_is_a_guard_on_its_outcome():
    def f(x, t):
        return x * t if t % 2 < 1 else x - t

    jitted = mw.jit(f)
    for t in np.linspace(0, 6, 30).tolist():
        assert_same(jitted(X, t), f(X, t))
    assert recordings(jitted, 30) == 3
    assert "the argument 't' has changed, and steers a branch" in str(jitted.stats)


@pytest.mark.parametrize(
    ("use", "bad", "error"),
    [
        (lambda x, n: x + 1 // n, 0, ZeroDivisionError),
        (lambda x, n: x + int(math.sqrt(n)), -1, ValueError),
        (lambda x, n: x + n, 300, OverflowError),
        (lambda x, n: (1 / n, x)[1], 0, ZeroDivisionError),
        (lambda x, n: operator.setitem(x, 0, n), 300, OverflowError),
        (lambda x, n: np.repeat(x, 9)[n], 50, IndexError),
    ],
)
def test_an_exception_comes_in_its_place(use, bad, error):
    def f(counter, x, n):
        counter.before += 1
        x += 1
        result = use(x, n)
        counter.after += 1
        return result

    jitted, x, counter = mw.jit(f), np.zeros(2, np.int8), types.SimpleNamespace(before=0, after=0)
    for n in range(2, 8):
        jitted(counter, x, n)
    assert jitted.stats.replays >= 4
    with pytest.raises(error):
        jitted(counter, x, bad)
    assert (vars(counter), x[1]) == ({"before": 7, "after": 6}, 7)


def test_numpys_scalars_keep_to_the_functions_own_error_state(recwarn):
    def f(x, t):
        with np.errstate(all="ignore"):
            return x.astype(np.float32) * t + float(np.log(t - 3) > 0)

    jitted = mw.jit(f)
    for t in (0.5, 1.0, 1.5, 2.0):
        assert_same(jitted(X, t), f(X, t))
    assert (jitted.stats.replays, len(recwarn)) == (2, 0)


def test_a_small_function_that_is_never_replayed_comes_to_run_as_it_is():
    jitted = mw.jit(lambda x, n: x * len(str(n)))
    assert [jitted(X, n)[0] for n in range(256, 512)] == [3] * 256
    assert jitted.stats.lengths.total() < 150 and "run as it is" in str(jitted.stats)


def test_a_nan_is_found_by_its_identity():
    known, jitted = [math.nan], mw.jit(lambda t, known: (t in known, t in [t], t + 1 in [1, t]))
    for t in (1.0, math.nan, 2.0, float("nan"), math.nan, 3.0):
        assert jitted(t, known) == (t is math.nan, True, False)


def test_a_result_of_another_type_is_a_miss():
    jitted = mw.jit(lambda x, t, n: x * t**0.5 * 2**n)
    for t, n in [(1.0, 1), (4.0, 2), (9.0, 3), (-4.0, 4), (4.0, -1), (4.0, 70)]:
        assert_same(jitted(np.ones(2, np.float32), t, n), np.ones(2, np.float32) * t**0.5 * 2**n)


def test_no_stand_in_leaves_the_call():
    seen, holder = [], types.SimpleNamespace()
    look = eval("lambda *values: seen.append(repr([type(v) for v in eval('values')]))", locals())

    def f(t, n, is_leaving):
        holder.items, holder.t = [t + 1], t
        if is_leaving:
            look(t, n + 1, eval("holder", {"holder": holder}).items[0], holder.t)
            seen.append(f"{t:.1f} {n!r} {[t]} {type(n).__name__}")
            raise KeyError(t, [n])
        return lambda: t

    def calls(function):
        for n in range(3):
            function(n + 0.5, n, False)
        with pytest.raises(KeyError) as caught:
            function(7.5, 7, True)
        t, (n,) = caught.value.args
        return [*seen, type(t), type(n), type(holder.items[0]), seen.clear()]

    quiet = mw.jit(lambda t, n, is_leaving: f(t, n, is_leaving) and t)
    assert calls(quiet) == calls(f)


def test_other_threads_see_plain_numbers_in_the_callers_objects():
    holder, kinds, is_over = types.SimpleNamespace(count=0), set(), threading.Event()

    def watch():
        while not is_over.is_set():
            kinds.add(type(holder.count))

    def f(x):
        holder.count += 1
        for _ in "a" * 10:
            x = np.tanh(x) * holder.count
        return x

    (thread := threading.Thread(target=watch)).start()
    try:
        mw.jit(f)(X)
    finally:
        is_over.set()
        thread.join()
    assert kinds == {int}


def test_numbers_that_cost_the_replay_are_guarded_by_value_again():
    def f(x, t):
        return x * 2 if np.linalg.det(np.array([[t, 0], [0, 1]])) > 1 else x

    jitted = mw.jit(f, strict=True)
    for t in [0.5, 2.0, 2.0, 2.0, 0.5, 2.0]:
        assert_same(jitted(X, t), f(X, t))
    assert jitted.stats.replays == 3


def test_a_rare_side_effect_does_not_end_the_replays(capsys):
    def f(holder, x):
        holder.step += 1
        if holder.step % 10 == 0:
            print(holder.step)
        return x * holder.step

    jitted, holder = mw.jit(f), types.SimpleNamespace(step=0)
    assert [jitted(holder, X)[0] for _ in range(50)] == [*range(1, 51)]
    assert (capsys.readouterr().out.split(), jitted.stats.replays) == (
        ["10", "20", "30", "40", "50"],
        44,
    )


# Stores


class Trainer:
    def __init__(self):
        self.w, self.mean, self.count, self.log = floats(4, 4, dtype=float), None, 0, {"loss": 0}

    def step(self, x):
        self.count += 1
        slope = x.T @ np.tanh(x @ self.w)
        self.mean = slope if self.mean is None else 0.9 * self.mean + 0.1 * slope
        self.w -= self.mean / (1 - 0.9**self.count) / 100
        self.input, self.same, self.row = x, self.mean, self.mean[1]
        self.log["loss"], self.log["step"] = (slope**2).mean(), self.count
        return self.count


@pytest.mark.parametrize("mesh", [None, mw.Mesh(2)])
def test_stores_are_outputs_of_the_replay(mesh):
    ours, theirs, step = Trainer(), Trainer(), mw.jit(Trainer.step, mesh=mesh)
    for seed in range(8):
        x = floats(6, 4, dtype=float, seed=seed)
        assert step(ours, x) == theirs.step(x)
        assert list(vars(ours)) == list(vars(theirs))
        assert_same(vars(ours), vars(theirs), 1e-10)
    assert (type(ours.count), type(ours.log["step"])) == (int, int)
    assert ours.input is x and ours.same is ours.mean
    assert mesh or np.shares_memory(ours.row, ours.mean)
    assert step.stats.replays >= 4, step.stats


def test_a_training_step_is_one_native_call():
    def step(holder, x):
        holder.count += 1
        holder.mean = 0.9 * holder.mean + x / holder.count
        holder.w -= holder.mean

    jitted, ours = mw.jit(step), types.SimpleNamespace(count=0, mean=X * 0, w=X.copy())
    theirs, memory = copy.deepcopy(ours), np.ones(4)
    for _ in range(6):
        jitted(ours, X), step(theirs, X)
    assert (jitted.stats.compiles, jitted.stats._shortcuts[0]) == (1, 4)
    assert_same(vars(ours), vars(theirs))
    for holder, function in ((ours, jitted), (theirs, step)):
        holder.w = (overlapping := memory.copy())[1:]
        function(holder, overlapping[:3])
    assert_same(vars(ours), vars(theirs))


def advances(x):
    global STEPS, FIELD
    STEPS += 1
    FIELD = x if FIELD is None else FIELD + x * steps_so_far()
    return FIELD


def steps_so_far():
    return STEPS + MODULE.STEPS


def test_globals_and_nonlocals_are_stored(monkeypatch):
    monkeypatch.setattr(MODULE, "STEPS", 0), monkeypatch.setattr(MODULE, "FIELD", None)
    total = 0.0

    def add(amount):
        nonlocal total
        total += amount

    jitted = mw.jit(lambda x: (add(0.5), advances(x) * total)[1])
    results = [jitted(X) for _ in range(8)]
    assert (STEPS, total, type(STEPS), type(total)) == (8, 4.0, int, float)
    assert_same([FIELD, results[-1]], [X * 71, X * 71 * 4])
    assert jitted.stats.replays >= 5, jitted.stats


@pytest.mark.parametrize(
    "read",
    [
        lambda a, b: b.count,
        lambda a, b: vars(a)["count"],
        lambda a, b: copy.copy(a).count,
    ],
)
def test_a_store_is_seen_by_every_other_way_to_the_place(read):
    def f(a, b):
        a.count += 1
        return read(a, b)

    a, b, jitted = Settings(), Settings(), mw.jit(f)
    a.count, b.__dict__ = 0, vars(a)
    assert [jitted(a, b) for _ in range(6)] == [*range(1, 7)]


def test_a_replay_that_misses_late_has_stored_nothing():
    def f(holder, x):
        holder.count += 1
        holder.chosen = x[x > 0]

    jitted, holder = mw.jit(f), types.SimpleNamespace(count=0)
    for x in (X, X * 2, -X):
        jitted(holder, x)
    assert (holder.count, holder.chosen.tolist(), jitted.stats.replays) == (3, [2], 1)


# Sizes

GROWING = {
    "slices": lambda cache, n: cache[n - 2 : n].sum(0) + cache[:n].T @ cache[-n:, 0],
    "a view": lambda cache, n: cache[1:n, 1:].T,
    "creation": lambda cache, n: (
        np.tri(2, n, n - 2) @ cache[:n] + (np.arange(n) + np.zeros(n)).sum()
    ),
    "a mean": lambda cache, n: cache[:n].sum(0) / len(cache[:n]) - cache[:n].var(0),
    "reshapes": lambda cache, n: np.expand_dims(cache[:n].reshape(-1), 0).reshape(n, -1) * 2,
    "a write": lambda cache, n: operator.setitem(cache, slice(n - 1, n + 1), cache[:n].mean(0)),
    "a gradient": lambda cache, n: mw.grad(lambda c: np.tanh(c[:n] @ c[:n].T).mean())(cache),
}


@pytest.mark.parametrize("function", GROWING.values(), ids=GROWING)
def test_an_int_that_steers_sizes_is_an_input(function):
    jitted, ours = mw.jit(function), floats(40, 3, dtype=float)
    theirs = ours.copy()
    for n in range(5, 25):
        assert_same([jitted(ours, n), ours], [function(theirs, n), theirs], 1e-10)
    assert recordings(jitted, 20) == 2 and jitted.stats.compiles <= 2, jitted.stats
    with mw.tracing(engine="interpreter"):
        for n in (6, 2, 3, 39, 40, 7):
            assert_same([jitted(ours, n), ours], [function(theirs, n), theirs], 1e-10)


def test_a_reshape_is_a_view_for_just_the_sizes_where_numpys_is():
    def f(x, n):
        x[:, :n].reshape(-1)[0] += 1

    jitted, ours, theirs = mw.jit(f), np.zeros((3, 8)), np.zeros((3, 8))
    for n in (3, 4, 5, 8, 9, 6, 1, 8):
        jitted(ours, n), f(theirs, n)
        assert_same(ours, theirs)


@pytest.mark.parametrize("mesh", [None, mw.Mesh(2)])
def test_an_argument_that_grows_is_replayed(mesh):
    def attend(past, new):
        keys = np.concatenate([past, new[None]])
        return keys, np.exp(keys @ new / keys.shape[0]) @ keys

    jitted, past = mw.jit(attend, mesh=mesh), floats(2, 4)
    for seed in range(12):
        found, expected = jitted(past, floats(4, seed=seed)), attend(past, floats(4, seed=seed))
        assert_same(found, expected)
        past = expected[0]
    assert recordings(jitted, 12) == 3, jitted.stats


def test_sizes_that_have_stopped_changing_get_a_native_call():
    jitted = mw.jit(lambda x: x[1:] * 2)
    for size in (3, 4, 5, 6, *[7] * 30, 8, 7):
        assert_same(jitted(floats(size)), floats(size)[1:] * 2)
    assert recordings(jitted, 36) == 3 and jitted.stats._shortcuts[0] > 20


# Entries of the journal


class Halvings(Callee):
    """An entry that takes a number and gives one, as a compiled loop would."""

    _takes_symbols = True

    def _entry(self, t):
        def run(given):
            return [math.ceil(math.log2(given[0]))]

        journal = state.recorder.journal
        journal.add(Entry(run, [journal.slot_of(t)], [slot := journal.new_slot()], frozenset()))
        return journal.number_in(slot, *run([value_of(t)]))


def test_an_entry_takes_numbers_and_gives_late_ones():
    halvings = Halvings()

    def f(x, t):
        steps = halvings(t)
        return x * steps if steps < 6 else x, steps + 1

    jitted = mw.jit(f)
    for t, steps in [(2.0, 1), (4.0, 2), (8.0, 3), (30.0, 5), (100.0, 7), (200.0, 8)]:
        assert_same(jitted(X, t), (X * steps if steps < 6 else X, steps + 1))
    assert jitted.stats.replays == 3


# Statistics


def test_the_statistics_name_the_part_of_an_argument_that_changed():
    jitted = mw.jit(lambda x, options, *, mode: x * len(options.layers[1]["name"] + mode))
    for name, mode in ["aa", "ba", "bb"]:
        jitted(X, types.SimpleNamespace(layers=[{}, {"w": X, "name": name}]), mode=mode)
    assert "the argument 'options' has changed, at options.layers[1]['name']" in str(jitted.stats)
    assert "the argument 'mode' has changed" in str(jitted.stats)
    assert jitted.stats.record_seconds > 0 and "s recording" in str(jitted.stats)


@pytest.mark.parametrize("transform", [mw.grad, mw.value_and_grad])
def test_a_gradient_has_statistics_of_its_own(transform):
    slope, unused = (transform(lambda x, t: np.sin(x * t).sum()) for _ in range(2))
    for t in (1.0, 2.0, 3.0, 4.0):
        assert_same(leaves(slope(X, t))[-1], t * np.cos(X * t))
    assert (slope.stats.replays, unused.stats.replays) == (2, 0)
    assert "the argument 't' has changed" in str(slope.stats)


def test_a_function_with_graph_breaks_is_warm_after_two_calls():
    def f(x):
        for scale in (1, 2, 3):
            x = np.sort(np.tanh(x * scale) + np.cos(x) ** scale)
        return x

    jitted, x, compiles = mw.jit(f), floats(5000), []
    for _ in range(8):
        jitted(x)
        compiles.append(jitted.stats.compiles)
    assert compiles[1] == compiles[-1] > 0
