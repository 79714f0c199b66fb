"""A jitted function skips its body only when nothing that the body read has changed."""

import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import gc
import itertools
import math
import operator
import pickle
import sys
import types
import weakref

import numpy as np
import pytest
from checking import assert_same, floats

import meshwright as mw
from meshwright.frontend.replay import history, replay

SCALE = 2.0
TABLE = np.arange(4.0)
SHIFTS = np.array([1, -1])
SETTINGS = {"offset": 1, "weights": [0.5, 0.25]}
HIDDEN, WEIGHTS = {"gain": 2}, np.ones(4)
LOOK_UP, DOT = HIDDEN.get, WEIGHTS.dot
MODULE = sys.modules[__name__]


def helper(x, power=2):
    return x**power * SCALE + TABLE


class Mode(enum.Enum):
    UP = 1
    DOWN = -1


class Layer:
    gain = 3.0

    def __init__(self, w):
        self.w = w

    @property
    def doubled(self):
        return self.w * 2

    def __call__(self, x):
        return x * self.doubled * self.gain


class Shifted(Layer):
    def __call__(self, x):
        return super().__call__(x) + self.offset()

    @classmethod
    def offset(cls):
        return cls.gain


@dataclasses.dataclass(frozen=True)
class State:
    x: np.ndarray
    steps: int = 0

    def __add__(self, other):
        return State(self.x + other, self.steps + 1)


Pair = collections.namedtuple("Pair", "left right")
LAYER = Shifted(np.ones(4))
PAIR = Pair(np.ones(4), 2)


@contextlib.contextmanager
def quietly():
    with np.errstate(all="ignore"):
        yield


def local_import(x):
    from math import pi

    return x * pi


def with_a_manager(x):
    with quietly():
        return x / 0


def fills_its_own(x):
    out, big = np.zeros(4), np.empty((40, 40))
    out[1:] = x[:-1]
    big[...] = out.sum()
    return out, big[:2], np.ones(3)


def generator(x):
    for weight in SETTINGS["weights"]:
        yield x * weight


PURE = {
    "helpers and constants": lambda x: helper(x) * math.sqrt(SETTINGS["offset"]),
    "comprehensions": lambda x: [x * w for w in SETTINGS["weights"]] + [*generator(x)],
    "builtins": lambda x: sum(map(helper, (x, x))) * max(len(x), 2) + abs(x) * min(x.shape),
    "functools": lambda x: functools.reduce(operator.add, [x, functools.partial(helper, x)(3)]),
    "objects": lambda x: LAYER(x) + Layer(x)(x) * Mode.DOWN.value + PAIR.left * PAIR.right,
    "dataclasses": lambda x: (State(x) + 1).x + Pair(x, 1)._replace(right=x).right,
    "a table that steers": lambda x: [np.roll(x, shift) for shift in SHIFTS],
    "plain arrays that steer": lambda x: x.reshape(np.array([2, 2])) * int(np.prod(x.shape)),
    "NumPy's own": lambda x: np.sort(x) + np.linalg.solve(np.eye(4) * 2, x) + np.fft.fft(x).real,
    "types": lambda x: x * (type(x) is np.ndarray) * np.finfo(x.dtype).eps * np.float32(x[0]),
    "an import": local_import,
    "a context manager": with_a_manager,
    "its own arrays": fills_its_own,
}


@pytest.mark.parametrize("function", PURE.values(), ids=PURE)
def test_a_pure_function_replays(function):
    jitted = mw.jit(function)
    for seed in range(3):
        x = floats(4, dtype=float, seed=seed)
        found = jitted(x)
        assert_same(found, function(x))
        for array in found if isinstance(found, list | tuple) else [found]:
            array[...] = 9  # Each result is the caller's own.
    assert jitted.stats.replays == 2, jitted.stats


def everything(x):
    rolled = np.roll(x, SHIFTS[0])
    rolled = rolled * LOOK_UP("gain") + DOT(x) + Mode.UP.value
    return helper(rolled) + LAYER(x) * SETTINGS["offset"] + sum(generator(x)) + MODULE.SCALE


CHANGES = {
    "a global": lambda m: m.setattr(MODULE, "SCALE", -0.0),
    "a global's type": lambda m: m.setattr(MODULE, "SCALE", 2j),
    "a global array": lambda m: m.setattr(MODULE, "TABLE", np.ones(4, np.float32)),
    "its elements": lambda m: TABLE.__setitem__(0, TABLE[0] + 1),
    "a table that steers": lambda m: SHIFTS.__setitem__(0, SHIFTS[0] + 1),
    "a key": lambda m: m.setitem(SETTINGS, "offset", 5),
    "a bound method's dict": lambda m: m.setitem(HIDDEN, "gain", 5),
    "a bound method's array": lambda m: WEIGHTS.__setitem__(0, WEIGHTS[0] + 1),
    "a list": lambda m: m.setitem(SETTINGS, "weights", [0.5, 0.25, 1]),
    "a helper": lambda m: m.setattr(MODULE, "helper", lambda x: x),
    "its default": lambda m: m.setattr(helper, "__defaults__", (3,)),
    "its code": lambda m: m.setattr(helper, "__code__", (lambda x, power: x).__code__),
    "an attribute": lambda m: m.setattr(LAYER, "w", np.arange(4.0)),
    "a base's attribute": lambda m: m.setattr(Layer, "gain", 7),
    "a shadowed attribute": lambda m: m.setattr(LAYER, "gain", 7),
    "a property": lambda m: m.setattr(Layer, "doubled", property(lambda self: 5)),
    "a method under super": lambda m: m.setattr(Layer, "__call__", lambda self, x: x),
    "a builtin": lambda m: m.setattr(MODULE, "sum", lambda items: 0, raising=False),
    "NumPy": lambda m: m.setattr(np, "roll", lambda x, shift: x),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_replay_is_never_stale(change, monkeypatch):
    jitted, x = mw.jit(everything), floats(4, dtype=float)
    before = [jitted(x), jitted(x)][1]
    assert jitted.stats.replays == 1
    change(monkeypatch)
    assert not np.array_equal(everything(x), before)
    assert_same(jitted(x), everything(x))
    assert jitted.stats.replays == 2 or "no replay" in str(jitted.stats)


@pytest.mark.parametrize(
    "first",
    [
        lambda pair: next(enumerate(iterable=pair))[1],
        lambda pair: collections.deque(iterable=pair)[0],
        lambda pair: next(itertools.starmap(lambda a, _: a, [pair])),
        lambda pair: next(iter(dict([pair]))),
        lambda pair: next(iter(collections.defaultdict(int, [pair]))),
        lambda pair: (table := {}).update([pair]) or next(iter(table)),
        lambda pair: next(iter(operator.ior({}, [pair]))),
        lambda pair: Pair._make(pair).left,
    ],
)
def test_an_array_that_pythons_own_code_unpacks_is_read_again(first):
    jitted, pair = mw.jit(lambda: TABLE * first(pair)), np.ones(2)
    for value in (1, 2, 3):
        pair[0] = value
        assert_same(jitted(), TABLE * value)


@pytest.mark.parametrize(
    "counted",
    [
        lambda n: next(enumerate("a", start=n))[0],
        lambda n: len([*itertools.repeat(None, n)]),
        lambda n: [*itertools.islice(itertools.count(0, n), 2)][1],
        lambda n: [0, 1, 2, 3].pop(n),
    ],
)
def test_an_array_that_pythons_own_code_takes_for_a_number_is_read_again(counted):
    jitted, n = mw.jit(lambda: TABLE * counted(n)), np.array(0)
    for value in (1, 2, 3):
        n[()] = value
        assert_same(jitted(), TABLE * value)


def assigned_date(word):
    dates = np.zeros(1, "M8[s]")
    dates[0] = word
    return dates


def filled_date(word):
    dates = np.zeros(1, "M8[s]")
    dates.fill(word)
    return dates


@pytest.mark.parametrize("word", ["now", "Today", b"NOW", "2001-02-03"])
@pytest.mark.parametrize(
    "date",
    [
        np.datetime64,
        lambda word: np.array([[word]], dtype="M8[s]"),
        lambda word: np.asarray(word).astype("M8[s]"),
        lambda word: np.full(1, fill_value=word, dtype="M8[s]"),
        assigned_date,
        filled_date,
    ],
)
def test_a_function_that_reads_numpys_clock_is_not_replayed(date, word):
    jitted = mw.jit(lambda x: x + date(word).astype("M8[s]").astype(np.int64))
    for _ in range(2):
        before, found, after = date(word), jitted(np.zeros(1, np.int64)), date(word)
        assert before <= found.astype("M8[s]") <= after
    assert jitted.stats.replays == (word == "2001-02-03")


def test_the_statistics_name_what_changed(monkeypatch):
    jitted = mw.jit(everything)
    for change in (lambda _: None, CHANGES["a global"], CHANGES["a list"]):
        change(monkeypatch)
        jitted(np.ones(4))
    assert "'SCALE' has changed" in str(jitted.stats) and "'SETTINGS' has" in str(jitted.stats)


def test_a_function_replays_once_its_side_effects_have_stopped():
    log = []
    jitted = mw.jit(lambda x: x * 2 if len(log) > 5 else log.append(0))
    assert [jitted(np.ones(1)) for _ in range(30)][-1] == 2
    assert jitted.stats.replays > 10


def test_a_jitted_function_can_be_copied_and_pickled():
    jitted = mw.jit(LAYER)
    expected = jitted(TABLE)
    for other in (copy.deepcopy(jitted), pickle.loads(pickle.dumps(mw.jit(helper)))):
        assert other.stats.compiles == 0
    assert_same(copy.deepcopy(jitted)(TABLE), expected)


def test_the_signs_of_zeros_and_nans_are_not_taken_from_an_earlier_call():
    signed = mw.jit(lambda x, *, like: np.copysign(x, np.where(x > 0, like, x).real))
    for like, sign in ((math.nan, 1), (-math.nan, -1), (complex(-math.nan), -1), (math.nan, 1)):
        assert signed(np.ones(2), like=like).tolist() == [sign] * 2
    chosen = mw.jit(lambda x, z: np.where(x > 0, z, x))
    for imag in (0.0, -0.0):
        assert np.signbit(chosen(np.ones(2), complex(-4, imag)).imag[0]) == np.signbit(imag)


def test_cells_scalar_types_and_layouts_are_guarded():
    factor = 1

    def f(x, n):
        flat = x.reshape(-1)
        flat[0] = 5
        return x * factor * n

    jitted = mw.jit(f)
    for factor, n in [(1, 1), (1, 1.0), (1, True), (2, True), (0.0, 1), (-0.0, 1), (1, np.int8(1))]:  # noqa: B007
        for order in "CFC":
            ours, theirs = (np.ones((2, 2), np.int8, order) for _ in range(2))
            assert jitted(ours, n).tobytes() == f(theirs, n).tobytes()
            assert_same(ours, theirs)


def test_aliasing_is_guarded():
    def f(a, b):
        a += 1
        return b * (2 if a is b else 3)

    jitted = mw.jit(f)
    for second in [np.copy, np.copy, lambda a: a, lambda a: a[:], np.copy, lambda a: a]:
        ours, theirs = np.ones(3), np.ones(3)
        assert_same(jitted(ours, second(ours)), f(theirs, second(theirs)))
    assert jitted.stats.replays == 3


def test_writes_to_captured_arrays_are_replayed():
    total = types.SimpleNamespace(sum=np.zeros(3))

    @mw.jit
    def accumulate(x):
        total.sum[:] += x

    for _ in range(3):
        accumulate(np.ones(3))
    assert (total.sum.tolist(), accumulate.stats.replays) == ([3, 3, 3], 2)


def test_a_replay_that_meets_another_shape_or_a_bad_index_runs_the_body():
    positive, lookup = mw.jit(lambda x: x[x > 0] * 2), mw.jit(lambda x, at: x[at])
    for values in ([1, -1, 2], [3, -1, 2], [1, 1, 1]):
        assert positive(np.array(values)).tolist() == [2 * v for v in values if v > 0]
    assert positive.stats.replays == 1
    lookup(TABLE, np.array([1]))
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        lookup(TABLE, np.array([4]))


def test_results_that_are_objects_are_made_anew():
    jitted = mw.jit(lambda state: state + 1)
    first, second = jitted(State(np.zeros(2))), jitted(State(np.ones(2)))
    assert (type(first.x), first.x[0], second.x[0], second.steps) == (np.ndarray, 1, 2, 1)
    assert jitted.stats.replays == 1


def effects():
    log, rng, counter = [], np.random.default_rng(0), iter(range(9))
    queue = collections.deque()
    push = queue.append

    class Counted:
        calls = 0

    def counts(x):
        Counted.calls += 1
        return x * Counted.calls

    return {
        "list.append": lambda x: log.append(x * 2) or x * len(log),
        "deque.append": lambda x: push(x) or x * len(queue),
        "the attribute 'calls'": counts,
        "Generator.normal": lambda x: x + rng.normal(size=3),
        "iterator": lambda x: x * next(counter),
    }


@pytest.mark.parametrize("reason", effects())
def test_side_effects_are_never_skipped(reason):
    jitted, plain = mw.jit(effects()[reason]), effects()[reason]
    for _ in range(3):
        found = jitted(np.ones(3))
        assert type(found) is np.ndarray
        assert_same(found, plain(np.ones(3)))
    assert jitted.stats.replays == 0
    assert reason in str(jitted.stats) and "test_replay.py" in str(jitted.stats)


def test_printing_is_a_side_effect(capsys):
    shows = mw.jit(lambda x: print("step", [x + 1]))
    shows(np.ones(1)), shows(np.ones(1))
    assert capsys.readouterr().out == "step [array([2.])]\n" * 2


def test_code_that_is_not_watched_sees_plain_arrays_that_are_up_to_date():
    shared = np.zeros(3)
    raw = memoryview(shared)

    def f(x):
        shared[:] = x * 2
        seen = raw[1]
        before = shared + 1
        raw[1] = 7.0
        return seen, before, shared + 1, copy.deepcopy({"x": x * 3}), eval("x + 1")

    def g(x):
        return f(x), bytes(x * 2), sorted(x * -1), functools.lru_cache(lambda: shared * 2)()

    for function in (f, g):
        found = mw.jit(function)(np.arange(3.0))
        assert repr(found) == repr(function(np.arange(3.0)))


def test_a_loop_over_elements_is_run_as_it_is_unless_there_is_array_work():
    def smooth(x, rounds):
        for _ in range(rounds):
            x *= 0.5
        for i in itertools.chain(range(1, 100)):  # It is neither staged nor rolled.
            x[i] = 0.5 * (x[i] + x[i - 1])

    jitted = mw.jit(smooth)
    for size, rounds, is_recorded in [(100, 0, True), (100, 0, False), *[(300_000, 9, True)] * 2]:
        ours, theirs, before = floats(size), floats(size), jitted.stats.lengths.total()
        jitted(ours, rounds), smooth(theirs, rounds)
        assert_same(ours, theirs, 0)
        assert (jitted.stats.lengths.total() > before) == is_recorded
    assert "1 x run as it is" in str(jitted.stats)


def test_a_loop_that_branches_on_each_element_stops_recording_them():
    def total(x):
        return sum(x[i] for i in range(len(x)) if x[i] > 0)

    jitted, x = mw.jit(total), floats(2000)
    assert jitted(x) == total(x)
    assert jitted.stats.flushes < 100


def test_caches_are_bounded_and_keep_no_arguments():
    jitted, x = mw.jit(lambda x, layer, n: layer(x) * len(str(n))), np.ones(4)
    layer = Layer(np.ones(4))

    def count_replays():
        return sum(type(each) is replay.Replay for each in gc.get_objects())

    before = count_replays()
    for n in range(3 * history.MOST_REPLAYS):
        jitted(x, layer, n)
    gone = [weakref.ref(value) for value in (x, layer, layer.w)]
    del x, layer
    gc.collect()
    assert [ref() for ref in gone] == [None] * 3
    assert count_replays() - before <= history.MOST_REPLAYS
