"""What is on the lists of modelled Python replays, and what is not runs as it does without jit."""

import abc
import builtins
import collections
import dataclasses
import datetime
import dis
import enum
import functools
import itertools
import logging
import numbers
import operator
import sys
import threading
import types
import typing
from unittest import mock

import numpy as np
import pytest
from checking import assert_same
from ml_dtypes import bfloat16

import meshwright as mw
from meshwright.frontend.capture import instrument
from meshwright.runtime import platforms


class Weights(typing.NamedTuple):
    w: np.ndarray
    b: float = 1.0


class Activation(enum.Enum):
    RELU = "relu"
    TANH = "tanh"


class Module(abc.ABC):
    def __call__(self, x):
        return self.forward(x)

    @abc.abstractmethod
    def forward(self, x): ...


@dataclasses.dataclass
class Linear(Module):
    w: np.ndarray

    def forward(self, x):
        return x * self.w


class Stack(Module):
    def __init__(self, *layers):
        self.layers = list(layers)

    def __iter__(self):
        return iter(self.layers)

    def __len__(self):
        return len(self.layers)

    def forward(self, x):
        return functools.reduce(lambda x, layer: layer(x), self, x)


LAYER = Linear(np.arange(4.0))
STACK, WEIGHTS = Stack(LAYER, LAYER), Weights(np.ones(4))
FUNCTIONS = {Activation.RELU: lambda x: np.maximum(x, 0), Activation.TANH: np.tanh}
TABLE = {"a": np.ones(4), "b": np.arange(4.0)}

ORDINARY = {
    "modules": lambda x: STACK(x) * len(STACK) if STACK and LAYER in STACK.layers else x,
    "enums": lambda x: [FUNCTIONS[each](x) for each in Activation] + [len(Activation("relu").name)],
    "classes": lambda x: x * isinstance(LAYER, Linear | Stack) * isinstance(1, numbers.Real),
    "named tuples": lambda x: np.stack(WEIGHTS._replace(b=x)) + WEIGHTS._asdict()["w"],
    "dataclasses": lambda x: dataclasses.replace(LAYER, w=x)(x) + vars(LAYER)["w"],
    "dicts": lambda x: {**TABLE, "c": x} | dict.fromkeys("de", x) | dict(zip(sorted(TABLE), [x])),
    "sets and text": lambda x: x * len({1, 2} | {3}) * len(f"{x.ndim!r:>3}" + "a.b".split(".")[0]),
    "getters": lambda x: operator.itemgetter("a")(TABLE) * operator.attrgetter("w")(LAYER) * x,
    "itertools": lambda x: [x * n for n in itertools.accumulate(itertools.chain([1], [2]))],
    "index tricks": lambda x: x[np.s_[::-1]] * np.r_[1, 2, 3, 4] + np.mgrid[0:4],
    "other dtypes": lambda x: x.astype(bfloat16),
}


@pytest.mark.parametrize("function", ORDINARY.values(), ids=ORDINARY)
def test_ordinary_code_replays_and_none_of_it_runs_unwatched(function):
    jitted, x, entered = mw.jit(function), np.arange(4.0), []

    def note_entry(frame, event, _):
        code = frame.f_code
        is_watched = any("capture.hooks" in type(each).__module__ for each in code.co_consts)
        if event == "call" and code.co_filename == __file__ and not is_watched:
            entered.append(code.co_name)

    with mw.tracing(engine="interpreter"):
        sys.setprofile(note_entry)
        try:
            jitted(x)
        finally:
            sys.setprofile(None)
        assert_same(jitted(x + 1), function(x + 1))
    assert (jitted.stats.replays, entered) == (1, []), jitted.stats


def test_containers_and_functions_may_come_before_other_arguments():
    jitted = mw.jit(lambda p, g, part, x: g(x * p["w"][0])[part] + 1)
    for n in range(4):
        assert jitted({"w": [np.full(4, n)]}, abs, slice(2), np.ones(4)).tolist() == [n + 1] * 2
    assert jitted.stats.replays == 3


def test_every_instruction_that_a_function_can_have_is_on_a_list():
    known = {*instrument._INERT, *instrument._FILTERED, *instrument._REPLACED, "CALL", "KW_NAMES"}
    elsewhere = """
        ASYNC AITER ANEXT AWAITABLE _NAME LOAD_LOCALS FROM_DICT CLASSDEREF IMPORT_STAR PRINT_EXPR
        ANNOTATIONS _EG_ RERAISE_STAR CACHE EXTENDED_ARG RESERVED INSTRUMENTED INTERPRETER EXECUTOR
        INIT_CHECK INTRINSIC INTERPOLATION TEMPLATE
    """.split()
    real = (name for name, number in dis.opmap.items() if number < 256 and name not in known)
    assert [name for name in real if not any(part in name for part in elsewhere)] == []


def test_a_function_with_another_instruction_runs_as_it_is():
    def f(x):
        try:
            raise ExceptionGroup("", [KeyError()])
        except* KeyError:
            x = x * 2
        return x

    jitted = mw.jit(f)
    assert [jitted(np.ones(1))[0] for _ in range(2)] == [2, 2]
    assert jitted.stats.replays == 0 and "not watched" in str(jitted.stats)


@pytest.mark.parametrize("value", [None, 5, [1]])
def test_calling_what_is_not_callable_raises_pythons_error(value):
    with pytest.raises(TypeError, match=f"'{type(value).__name__}' object is not callable"):
        mw.jit(lambda x: value(x))(np.ones(1))


def test_a_generator_that_outlives_the_call_yields_what_python_would():
    def numbers(x):
        total, turned = x.sum(), 1j * x.sum()
        yield
        yield turned
        yield from (total, turned)

    def started(x):
        next(rest := numbers(x))
        return rest

    found, expected = list(mw.jit(started)(np.ones(3))), list(started(np.ones(3)))
    assert found == expected and list(map(type, found)) == list(map(type, expected))


def test_a_changed_builtin_or_module_is_seen(monkeypatch):
    def f(x):
        import pluggable

        return x * round(2.4) * pluggable.gain

    jitted = mw.jit(f)
    for gain, rounding in ((1, round), (1, round), (3, round), (3, lambda _: 5)):
        module = types.ModuleType("pluggable")
        module.gain = gain
        monkeypatch.setitem(sys.modules, "pluggable", module)
        monkeypatch.setattr(builtins, "round", rounding)
        found, expected = jitted(np.ones(1)), f(np.ones(1))
        monkeypatch.undo()
        assert found == expected


@typing.runtime_checkable
class Biased(typing.Protocol):
    bias: float


DAY, NEXT_DAY = datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)


@pytest.mark.parametrize(
    ("function", "first", "second"),
    [
        (lambda days: len(set(days)), [DAY, DAY.replace()], [DAY, NEXT_DAY]),
        (lambda days: len({day: 0 for day in days}), [DAY, DAY.replace()], [DAY, NEXT_DAY]),
        (lambda names: "a" in names, {"a": 1}.keys(), {"b": 1}.keys()),
        (lambda x: isinstance(x, Biased), types.SimpleNamespace(), types.SimpleNamespace(bias=1)),
        (lambda kinds: isinstance(1, kinds), int | str, float | str),
        (lambda pair: pair[0] is pair[1], [1e3, 1e3], [1e3, float("1e3")]),
        (lambda get: get([1, 2]), operator.itemgetter(0), operator.itemgetter(1)),
    ],
)
def test_objects_of_one_type_are_told_apart(function, first, second):
    jitted = mw.jit(lambda x, given: x * function(given))
    found = [jitted(np.ones(1), given)[0] for given in (first, first, second)]
    assert found == [function(first), function(first), function(second)]
    assert found[0] != found[2]


def test_a_finalizer_runs_on_each_call_and_at_its_time():
    log = []

    class Resource:
        def __del__(self):
            log.append("freed")

    def f(x, held):
        Resource()
        held.clear()
        return x * len(log)

    jitted = mw.jit(f)
    assert [jitted(np.ones(1), [Resource()])[0] for _ in range(3)] == [2, 4, 6]


def test_a_finalizer_that_writes_to_an_array_comes_between_the_right_ops():
    counts = np.zeros(2)

    class Counted:
        def __del__(self):
            counts[0] += 1

    def f():
        counted = Counted()
        before = counts * 1
        del counted
        return before, counts * 1

    jitted = mw.jit(f)
    assert [part[0] for part in jitted()] == [0, 1]
    assert jitted.stats.lengths.total() == 1, "recording goes on once the object has died"


def test_an_iterator_of_the_users_is_itself_and_is_not_restarted():
    class Batches:
        def __iter__(self):
            self.number = 0
            return self

        def __next__(self):
            self.number += 1
            return self.number

    batches = Batches()
    assert mw.jit(iter)(batches) is batches
    jitted = mw.jit(lambda x: x * next(batches))
    assert [jitted(np.ones(1))[0] for _ in range(3)] == [1, 2, 3]


def test_descriptors_follow_pythons_rules():
    class Odd:
        @property
        def absent(self):
            raise AttributeError

        def __getattr__(self, name):
            return 2

        __enter__ = classmethod(lambda cls: 3)
        __exit__ = staticmethod(lambda *error: False)

    def f(x, manager):
        with manager as k:
            return x * k * Odd().absent

    mocked = mock.MagicMock(**{"__enter__.return_value": 3})
    assert [mw.jit(f)(np.ones(1), manager)[0] for manager in (Odd(), mocked)] == [6, 6]


def test_a_named_tuple_is_an_index_like_any_tuple():
    point = collections.namedtuple("Point", "row column")(1, 0)
    assert mw.jit(lambda x: x[point])(np.arange(4).reshape(2, 2)) == 2


def test_a_library_sees_the_users_frame_and_recording_goes_on_after_it_raises(caplog):
    def step(x):
        logging.getLogger().warning("here")
        try:
            datetime.date(0, 0, 0)
        except ValueError:
            x = x * 2
        return x + 1

    jitted = mw.jit(step)
    assert jitted(np.ones(1)) == 3
    assert caplog.records[0].funcName == "step" and jitted.stats.lengths.total() == 1


def test_deep_recursion_and_deep_or_cyclic_containers():
    def depth(n):
        return n and 1 + depth(n - 1)

    def linked(x, _):
        node = None
        for _ in range(3000):
            node = (x, node)
        return node

    limit, cyclic = sys.getrecursionlimit(), {}
    cyclic["self"] = [cyclic, cyclic]
    sys.setrecursionlimit(10**5)
    try:
        assert mw.jit(lambda x: x * depth(60_000))(np.ones(1)) == 60_000
    finally:
        sys.setrecursionlimit(limit)
    for mesh in (None, mw.Mesh(2)):
        jitted = mw.jit(linked, mesh=mesh)
        assert [jitted(np.ones(2), cyclic)[1][1][0].tolist() for _ in range(2)] == [[1, 1]] * 2


def raises(x):
    raise KeyError(x * 2)


@pytest.mark.parametrize(
    ("function", "find"),
    [
        (lambda x: {v: 0 for v in x * 2}, lambda keys: np.array([*keys])),
        (lambda x: slice(x * 2), lambda part: part.stop),
        (lambda x: functools.partial(abs, x * 2), lambda later: later.args[0]),
        (lambda x: (lambda y: lambda: y)(x * 2), operator.call),
        (lambda x: (y for y in (x * 2,)), next),
        (lambda x: iter([x * 2]), next),
        (lambda x: enumerate(zip("a", (x * 2,))), lambda pairs: next(pairs)[1][1]),
        (lambda x: (x * 2).view, lambda method: method.__self__),
        (raises, lambda error: error.args[0]),
    ],
)
def test_no_traced_array_escapes(function, find):
    try:
        result = mw.jit(function)(np.arange(3.0))
    except KeyError as error:
        result = error
    found = find(result)
    assert type(found) is np.ndarray and found.tolist() == [0, 2, 4]
    assert not isinstance(result, dict) or {*map(type, result)} == {np.float64}


def test_an_array_that_is_stored_in_what_a_library_gave_is_plain():
    store = functools.cache(types.SimpleNamespace)

    def f(x):
        store().last = [x * 2]

    mw.jit(f)(np.ones(1))
    assert type(store().last[0]) is np.ndarray


def test_an_array_that_is_stored_within_a_very_long_list_is_plain():
    rows = [{} for _ in range(5000)]
    mw.jit(lambda x: rows[-1].update(last=x * 2))(np.ones(1))
    assert type(rows[-1]["last"]) is np.ndarray


def test_threads_may_record_and_replay_at_once():
    jitted, wrong = mw.jit(lambda x, k: x * k), []

    def work(first):
        for n in range(first, 300):
            wrong.extend([n] * int(jitted(np.ones(2 + n % 90), k=2).sum() != 4 + n % 90 * 2))

    threads = [threading.Thread(target=work, args=(n,)) for n in range(3)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert not wrong and jitted.stats.replays


def test_another_python_or_platform_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(platforms, "NEWEST_PYTHON", (3, 10))
    with pytest.raises(RuntimeError, match=rf"this is CPython 3\.{sys.version_info.minor}"):
        mw.jit(abs)(np.ones(1))
    monkeypatch.setattr(platforms, "os", types.SimpleNamespace(name="nt"))
    with pytest.raises(RuntimeError, match="needs a 64-bit little-endian Unix"):
        platforms.check_platform()
