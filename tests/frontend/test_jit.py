"""The front end: arguments, segments, fallbacks, caching and errors."""

import collections
import functools
import inspect
import itertools
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.special
from checking import assert_same, check, floats

import meshwright as mw

MESHES = [None, mw.Mesh(2)]
Pair = collections.namedtuple("Pair", "left right")


def test_nested_arguments_and_results():
    def f(p, scale=2, *, shift):
        return {"a": [p["w"][0] * scale, Pair(p["w"][1].left + shift, None)], "n": len(p["w"][0])}

    p, shift = {"w": [floats(4), Pair(floats(2), "text")]}, floats(2, seed=1)
    found = mw.jit(f)(p, shift=shift)
    assert (found["n"], found["a"][1].right) == (4, None)
    assert_same([found["a"][0], found["a"][1].left], [p["w"][0] * 2, p["w"][1].left + shift])
    assert type(found["a"][0]) is np.ndarray


def test_decorator_method_keyword_and_nesting():
    mesh = mw.Mesh(2)

    @mw.jit(mesh=mesh, in_placements=["R", "S[1]"])
    def project(x, w, scale=2):
        return x @ w * scale

    class Model:
        @mw.jit(mesh=mesh)
        def forward(self, x, w):
            return np.tanh(project(x, w=w))

    x, w = floats(3, 4), floats(4, 6)
    assert Model().forward(x, w).placement == "S[1]"
    assert_same(Model().forward(x, w), np.tanh(x @ w * 2))
    assert (project.__name__, project.stats.compiles) == ("project", 0)


def test_scalars_and_isinstance_behave_as_in_numpy():
    def f(x):
        total = alias = x.sum()
        total += 1
        return total, alias, np.array([isinstance(x, np.ndarray), isinstance(total, np.floating)])

    found = mw.jit(f)(np.ones(3))
    assert [type(v) for v in found[:2]] == [np.float64] * 2
    assert_same(found, f(np.ones(3)))


def test_sizes_offsets_and_scalars_become_run_time_values():
    def f(x, at, rate):
        window = x[at : at + 4].reshape(-1, x.shape[-1])
        return np.concatenate([window, x[0]]).mean(0) * rate

    jitted = mw.jit(f, mesh=mw.Mesh(2), in_placements=["S[2]", None, None])
    for step in range(12):
        x = floats(20, 3 + step, 5 + step % 3)
        assert_same(jitted(x, step, 0.1 * step), f(x, step, 0.1 * step))
    assert jitted.stats.compiles <= 4


def test_extents_that_were_equal_by_chance_are_separated():
    f = mw.jit(lambda a, b: a @ b)
    for m, k, n in [(2, 2, 2), (3, 3, 3), (4, 8, 4), (5, 3, 7), (1, 3, 1), (6, 0, 2), (9, 2, 5)]:
        assert_same(f(floats(m, k), floats(k, n)), floats(m, k) @ floats(k, n))


def test_the_cache_is_never_stale():
    state = {"table": np.ones(3), "zero": 0.0}
    f = mw.jit(lambda x: x * state["table"] * state["zero"])
    assert not np.signbit(f(np.ones(3))).any()
    state["zero"] = -0.0
    assert np.signbit(f(np.ones(3))).all()
    state["zero"], state["table"][1] = 2, 5
    assert_same(f(np.ones(3)), np.array([2.0, 10, 2]))


def branches(x):
    y = np.tanh(x) * 3
    return y + 1 if y.sum() > 0 else y - 1


@pytest.mark.parametrize("mesh", MESHES, ids=str)
def test_materialising_breaks_the_call_into_segments(mesh):
    options = {"mesh": mesh, "in_placements": ["S[0]"]} if mesh else {}
    for x in (abs(floats(5)), -abs(floats(5))):
        with mw.tracing(engine="compiler"):
            f = check(branches, x, strict=False, **options)
        assert (f.stats.flushes, f.stats.fallbacks, f.stats.compiles) == (1, 0, 2)
        assert f"test_jit.py:{inspect.getsourcelines(branches)[1] + 2}" in str(f.stats)
    assert mesh is None or f(x).placement == "S[0]"


def test_strict_and_lower_name_the_line_of_the_graph_break():
    for attempt in (mw.jit(branches, strict=True), mw.jit(branches).lower):
        with pytest.raises(
            mw.CompileError, match=r"(?s)test_jit.py:\d+:\d+: error: a branch.*y.sum"
        ):
            attempt(floats(5))


def test_strict_lets_a_library_call_pass_only_if_it_can_miss_nothing():
    table = np.ones(3)

    def f(x, step):
        y = x * table
        step(x)
        return y * len(textwrap.fill("abc"))

    assert mw.jit(f, strict=True)(np.ones(3), lambda x: None).tolist() == [3, 3, 3]
    unseen = functools.cache(lambda: table.fill(5))
    for step in (lambda x: x.fill(2), lambda x: memoryview(table), lambda x: unseen()):
        with pytest.raises(mw.CompileError, match="strict=True"):
            mw.jit(f, strict=True)(np.ones(3), step)


def test_a_long_call_is_broken_and_its_pieces_are_reused():
    def loop(x):
        for half in itertools.repeat(0.5, 200):  # It is neither staged nor rolled.
            x = x * half + 1
        return x

    with mw.tracing(max_length=21):
        stats = check(loop, floats(3), strict=False).stats
    assert stats.flushes > 30
    assert stats.compiles <= 3


def sorts(x):
    return np.sort(x * 2, axis=0)[1:] + np.cumsum(x, axis=0)[:-1] + x.clip(0, 1).round(1)[0]


def writes_argument(x):
    before = x * 2
    x += 1
    x[0] = 7
    return before, x * 3


def writes_through_views(x):
    y = x + 1
    row, flat, copied = y[1], y.reshape(-1), y.T.reshape(-1)
    early = row * 1
    y *= 2
    row[0] = -5
    return early, row + 0, flat + 0, copied + 0, y


def changes_a_plain_array(x):
    plain = np.ones(3, np.float32)
    first = x * plain
    plain[:] = 4
    return first + x * plain


def writes_through_asarray(x):
    y = x * 2
    plain = np.asarray(y)
    view = y[0]
    first = view + 1
    plain[0] = 9
    second = view + 1
    plain[0] = 3
    return first, second, y + 1


def fills_a_plain_array(x):
    out = np.zeros((4, 3), np.float32)
    out[1:] = x[:3] * 2
    out += x
    np.multiply(x, out, out=out)
    return out


def views_a_plain_array(x):
    plain = np.ones(3, np.float32)
    _, spread = np.broadcast_arrays(x, plain)
    first = spread * x
    plain[0] = 5
    return first, spread * x


def writes_through_a_computed_index(x):
    row = x[x.sum(1).argmax()]
    row[0] = 9
    return x[: x[0].argmin() + 1] * 2


def writes_to_a_ravel_that_is_a_copy(x):
    column = x[:, 0].ravel()
    column[0] = 9
    return x[::-1, ::-2] + 1, x[3:0:-2], column


def other_dtypes(x):
    return (x.astype(np.float16) * 2).astype(np.float32) + (x * 1j).imag + x[x > 0].sum()


@pytest.mark.parametrize("mesh", MESHES, ids=str)
@pytest.mark.parametrize(
    "function",
    [
        sorts,
        writes_argument,
        writes_through_views,
        changes_a_plain_array,
        writes_through_asarray,
        fills_a_plain_array,
        views_a_plain_array,
        writes_through_a_computed_index,
        writes_to_a_ravel_that_is_a_copy,
        other_dtypes,
    ],
)
def test_writes_views_and_fallbacks_give_numpys_answer(function, mesh):
    options = {"mesh": mesh, "in_placements": ["S[0]"]} if mesh else {}
    stats = check(function, floats(4, 3), strict=False, **options).stats
    assert (stats.fallbacks > 0) == (function in (sorts, views_a_plain_array))


def test_updates_of_intermediates_compile():
    def f(x):
        y = alias = x * 2
        y += np.ones(3)
        y /= 3
        return alias

    check(f, floats(4, 3))


def test_results_alias_as_in_numpy():
    x = floats(4, 3)
    view, same, first, second = mw.jit(lambda x: (x[1:], x, x.copy(), x.copy()))(x)
    assert same is x
    assert np.shares_memory(view, x)
    assert not np.shares_memory(first, x) and not np.shares_memory(first, second)


def test_changes_to_containers_and_objects_reach_the_caller():
    class Holder:
        pass

    def f(state, log, holder):
        state["x"] = state["x"] * 2
        log.append(state["x"].sum())
        holder.value = state["x"] + 1

    state, log, holder = {"x": np.ones(2)}, [], Holder()
    for _ in range(2):
        mw.jit(f)(state, log, holder)
    assert_same([state["x"], *log], [np.full(2, 4.0), np.float64(4), np.float64(8)])
    assert type(state["x"]) is np.ndarray
    assert_same(holder.value * 2, np.full(2, 10.0))
    assert_same(mw.jit(lambda y: y * holder.value)(holder.value), np.full(2, 25.0))


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    ("kind", "function"),
    [
        (ValueError, lambda x: x + x.T),
        (ValueError, lambda x: x @ x),
        (ValueError, lambda x: x.reshape(5, -1)),
        (ValueError, lambda x: x[:0].max()),
        (ValueError, lambda x: np.concatenate([x, x.T])),
        (np.exceptions.AxisError, lambda x: x.sum(axis=2)),
        (IndexError, lambda x: x[4]),
        (IndexError, lambda x: x[[0, 9]]),
        (IndexError, lambda x: x[x.argmax(0) + 4]),
    ],
)
def test_errors_have_numpys_type_and_the_users_line(kind, function, strict):
    with pytest.raises(kind, match=rf"test_jit.py:{function.__code__.co_firstlineno}:\d+: error"):
        mw.jit(function, strict=strict)(floats(4, 3))


def test_locations_survive_to_the_lowest_level():
    def f(x, w):
        return np.exp(x @ w)

    lowered = mw.jit(f, mesh=mw.Mesh(2), in_placements=["S[1]", "S[0]"]).lower(
        floats(3, 4), floats(4, 5)
    )
    for level in ("trace", "dist", "coll", "kernel", "chunk", "llvm"):
        lines = lowered.ir(level, locations=True).splitlines()
        ops = [line for line in lines if " = " in line and line.endswith(")")]
        assert ops
        assert all(f'test_jit.py":{f.__code__.co_firstlineno + 1}:' in line for line in ops), level


def sets_a_shape(x):
    y = x * 2
    row = y[1]
    y.shape = (2, 6)
    y[0, 3] = 7
    x.shape = (12,)
    grown = y[0] + 1
    grown.resize(8, refcheck=False)
    return y + 1, row + 1, x + 1, grown + 1


def reinterprets(x):
    bits = x.view(np.int32)
    before = x + 1
    bits[0] &= 0x7FFFFFFF
    x.flat[5] = 3
    return before, x * 2, bits + 0, x.astype(">f4") + 1


def uses_other_arrays(x):
    masked, objects = np.ma.masked_less(x * 2, 0), np.empty(2, object)
    objects[0] = x[0] + 1
    records = np.zeros(4, [("a", "f4"), ("b", "i4")])
    records["a"] = x[:, 0]
    return (
        (masked + x).filled(9),
        (x * masked).sum(),
        objects[0],
        records["a"] * 2,
        np.asarray(x.astype(str) == "1"),
    )


def asks_what_it_has(x):
    total = x.sum()
    answers = [
        hasattr(total, "__len__"),
        isinstance(total, collections.abc.Iterable),
        np.isscalar(total),
    ]
    return np.array(
        [*answers, x.T.flags.f_contiguous, *(x.T + 1).strides, len([0] * (total > 0).astype(int))]
    )


def catches_a_bad_index(x):
    x[0] = 1
    try:
        x[1] = x[x.argmax(0) + 4].sum()
    except IndexError:
        x[2] = 2
    return x * 2


def makes_large_arrays_in_a_helper(x):
    def grid():
        out = np.ndarray((40, 40))
        out[...] = np.eye(40) + np.arange(1600).reshape(40, 40)
        return out

    whole = grid()
    whole[:4, :3] += x
    return whole, collections.deque([x, x])[1], np.vstack(collections.deque([x, x + 1]))


@pytest.mark.parametrize(
    "function",
    [
        sets_a_shape,
        reinterprets,
        uses_other_arrays,
        asks_what_it_has,
        catches_a_bad_index,
        makes_large_arrays_in_a_helper,
    ],
)
def test_unusual_numpy_gives_numpys_answer(function):
    jitted = check(function, floats(4, 3), strict=False)
    assert_same(jitted(floats(4, 3, seed=1)), function(floats(4, 3, seed=1)))


@pytest.mark.parametrize("wrap", [mw.jit, lambda f: lambda x: f(mw.lazy(x))])
@pytest.mark.parametrize("step", [1, 2])
def test_views_of_views_can_go_on_without_end(wrap, step):
    def f(x):
        rest = x
        for _ in range(700):
            rest = rest.reshape(-1, 2, 2)[1:].reshape(-1)
            rest[:9] += 1
        return x, rest

    with mw.tracing(engine="interpreter"):
        assert_same(wrap(f)(np.zeros(3000 * step)[::step]), f(np.zeros(3000)))


def test_writes_before_an_exception_reach_the_caller():
    def f(x):
        x += 1
        x[x.astype(int) * 9] = 5
        x += 1

    def g(x):
        x += 1
        raise KeyError

    for function, kind in ((f, IndexError), (g, KeyError)):
        with pytest.raises(kind):
            mw.jit(function)(x := np.zeros(3))
        assert x.tolist() == [1, 1, 1]


def test_an_array_that_is_made_read_only_refuses_writes():
    def f(x):
        y = x + 1
        y.flags.writeable = False
        y[0] = 1

    with pytest.raises(ValueError, match="read-only"):
        mw.jit(f)(np.zeros(3))


def test_numpy_stays_as_it_is_for_other_threads_and_afterwards():
    seen, zeros = [], np.zeros

    def f(x):
        local = np.zeros(5000)
        worker = threading.Thread(target=lambda: seen.append((np.zeros, type(np.zeros(5000)))))
        worker.start()
        worker.join()
        return local + x

    assert type(mw.jit(f)(1.0)) is np.ndarray
    assert seen == [(zeros, np.ndarray)] and np.zeros is zeros


def test_threads_share_a_jitted_function():
    f = mw.jit(lambda x, n: np.sort(x * n) if x.sum() > 0 or n % 2 else x * n)
    g = mw.jit(lambda x, n: x * n)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda n: g(f(np.ones(9), n), n % 99)[0], range(400)))
    assert found == [n * (n % 99) for n in range(400)]


def test_a_write_to_a_sharded_argument_stays_on_its_ranks():
    def f(x, row):
        x[:, 1] = row
        x *= 2

    x, jitted = mw.distribute(np.ones((4, 3)), mw.Mesh(2), "S[0]"), mw.jit(f, strict=True)
    for _ in range(2):
        jitted(x, np.arange(4.0))
    assert (x.placement, np.asarray(x)[3].tolist()) == ("S[0]", [4, 6, 4])


def test_large_results_are_the_callers_own():
    f, x = mw.jit(lambda x, y: x + y), np.zeros(2**18)
    kept = [f(x, x + n)[n:] for n in range(4)]
    assert [float(view[0]) for view in kept] == [0, 1, 2, 3]


SCRIPT = """
import sys, numpy as np, meshwright as mw
x = np.arange(6.0).reshape(2, 3)
print(np.asarray(mw.jit(lambda x: (x @ x.T).sum(), mesh=mw.Mesh(2), in_placements=["S[1]"])(x)))
print("xdsl" in sys.modules)
"""


def test_a_disk_hit_does_not_import_xdsl_and_a_damaged_entry_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("MESHWRIGHT_CACHE_DIR", str(tmp_path))

    def output():
        return subprocess.check_output(
            [sys.executable, "-c", SCRIPT], text=True, cwd=tmp_path
        ).split()

    assert output() == ["83.0", "True"]
    assert output() == ["83.0", "False"]
    for entry in tmp_path.iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    assert output() == ["83.0", "True"]


def test_a_ufunc_of_scipys_is_reported_by_its_name():
    with pytest.raises(mw.CompileError, match=r"scipy\.special\.erf"):
        mw.jit(scipy.special.erf, strict=True)(floats(3))
