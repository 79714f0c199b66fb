"""A write reaches its array by every way, and touches no other element."""

import ctypes
import functools
import mmap

import numpy as np
import pytest
import scipy.ndimage
from checking import assert_same, floats, peak_bytes

import meshwright as mw

MESH = mw.Mesh(2)


def by_slice(out, row):
    out[1] = row * 2


def by_mask(out, row):
    out[np.arange(len(out)) + row[0].real > len(out) - 1] = 5


def by_lookup(out, row):
    out[row[:1].real.astype(int)] += 1


def before_a_lookup(out, row):
    out[1] = row * 2
    return row[row.real.argmax()]


def by_ufunc(out, row):
    np.add(out, row, out=out, where=(np.arange(len(out)) == 1)[:, None])


@pytest.mark.parametrize("function", [by_slice, by_mask, by_lookup, before_a_lookup, by_ufunc])
@pytest.mark.parametrize("how", ["dense", "gaps", "complex", "interpreter", "mesh"])
def test_the_rows_that_are_not_written_are_never_stored_to(function, how):
    """They lie in pages that cannot be written, so a stray store ends the process."""
    dtype = np.dtype(complex if how == "complex" else float)
    length, memory = 8 * mmap.PAGESIZE // dtype.itemsize, mmap.mmap(-1, 32 * mmap.PAGESIZE)
    whole = np.frombuffer(memory, dtype).reshape(4, length)
    out = whole[:, 1:-1] if how == "gaps" else whole
    expected, row = np.zeros(out.shape, dtype), np.ones(out.shape[1], dtype)
    for locked in whole[::2]:
        address = ctypes.c_void_p(locked.ctypes.data)
        assert not ctypes.CDLL(None).mprotect(address, locked.nbytes, mmap.PROT_READ)
    jitted = mw.jit(function, mesh=MESH if how == "mesh" else None)
    with mw.tracing(engine="interpreter" if how == "interpreter" else "compiler"):
        for _ in range(2):
            jitted(out, row), function(expected, row)
    assert_same(out, expected)


def test_a_write_through_windows_that_overlap():
    def f(x):
        np.lib.stride_tricks.sliding_window_view(x, 3, writeable=True)[2] = 0
        return x * 2

    assert mw.jit(f)(x := np.ones(6)).tolist() == [2, 2, 0, 0, 0, 2] == (2 * x).tolist()


@pytest.mark.parametrize("parts", [list, lambda x: list(x.T), lambda x: [x[1:], *x, x[:, 3]]])
def test_many_views_of_one_array(parts):
    def halve(views):
        for view in views:
            view *= 0.5

    jitted, ours, theirs = mw.jit(halve), floats(40, 30), floats(40, 30)
    with mw.tracing(engine="interpreter"):
        for chosen in (parts, parts, lambda x: [*parts(x)[:-1], parts(x)[0][:]]):
            jitted(chosen(ours)), halve(chosen(theirs))
    assert_same(ours, theirs, 0)


@mw.jit(mesh=MESH, in_placements="S[0]")
def placed_bump(state):
    state["u"] += 1
    state["last"] = state["u"] * 2


def through_shard(u):
    placed = mw.shard(u, "S[0]")
    placed += 1
    u[0] = 7
    mw.redistribute(placed[1:], "R")[0] = placed[0]


def through_nested_calls(u):
    state = {"u": u}
    for _ in range(2):
        placed_bump(state)
    assert state["u"] is u
    u += state["last"]


def through_a_library(u):
    scipy.ndimage.uniform_filter(u * 2, 3, output=u)
    u += 1


def through_a_view_that_a_library_gave(u):
    tail = functools.cache(lambda: np.asarray(u)[2:])()
    u += 1
    tail *= u[-1]
    u[0] = u[3] + tail[0]


def through_numpy(u):
    u[::-1].sort()
    np.put(u, 1, 9)
    np.add.at(u, [0, 0], 1)


@pytest.mark.parametrize("is_sharded", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        through_shard,
        through_nested_calls,
        through_a_library,
        through_a_view_that_a_library_gave,
        through_numpy,
    ],
)
def test_a_write_on_a_mesh_reaches_its_array(function, is_sharded):
    expected, jitted = np.arange(6.0), mw.jit(function, mesh=MESH)
    u = mw.distribute(expected, MESH, "S[0]") if is_sharded else expected.copy()
    for _ in range(2):
        jitted(u), function(expected)
        assert_same(u, expected)


def test_a_sharded_step_learns_within_a_jitted_loop():
    @mw.jit(mesh=MESH, strategy=mw.data_parallel("x"))
    def step(params, x):
        params["w"] -= 0.1 * mw.grad(lambda w: ((x @ w) ** 2).mean())(params["w"])

    x, w = floats(4, 3), np.ones(3, np.float32)
    (params,) = step.distribute({"w": w})
    mw.jit(lambda params, x: [step(params, x) for _ in range(2)], mesh=MESH)(params, x)
    for _ in range(2):
        w = w - 0.1 * (x @ w) @ x / 2
    assert_same(params["w"], w)


@pytest.mark.parametrize("is_sharded", [False, True])
def test_a_view_that_a_mesh_returns_stays_one(is_sharded):
    def bump(v):
        v += 1

    bumped, tail_of = mw.jit(bump, mesh=MESH), mw.jit(lambda u: u[2:], mesh=MESH)
    for _ in range(2):
        u = mw.distribute(np.zeros(4), MESH, "S[0]") if is_sharded else np.zeros(4)
        tail = tail_of(u)
        bumped(tail)
        assert u.tolist() == [0, 0, 1, 1]
        bumped(u)
        del u
        assert type(tail) is mw.ShardedArray and tail.tolist() == [2, 2]
        assert tail._alias is None, "nothing else can see the array now"
    assert tail_of.stats.replays == 1


def test_a_sharded_array_that_is_given_in_two_placements_is_one_array():
    def f(a, b):
        a += 1
        b[0] = 5
        return a + b

    u, jitted = (
        mw.distribute(np.zeros(4), MESH, "R"),
        mw.jit(f, mesh=MESH, in_placements=["S[0]", "R"]),
    )
    assert jitted(u, u).tolist() == [10, 2, 2, 2] and u.tolist() == [5, 1, 1, 1]


def test_a_value_that_is_stored_and_returned_on_a_mesh_stays_one_sharded_array():
    def f(state):
        state["w"] = state["w"].T * 2
        assert state["w"].sum() > 0
        return state["w"]

    state = {"w": mw.distribute(np.ones((4, 4)), MESH, "S[0]")}
    assert mw.jit(f)(state) is state["w"] and type(state["w"]) is mw.ShardedArray


def test_results_on_a_mesh_alias_as_in_numpy():
    u = mw.distribute(np.zeros(4), MESH, "S[0]")
    same, whole, tail = mw.jit(lambda u: (u, y := u + 1, y[2:]))(u)
    mw.jit(lambda v: v.fill(5))(tail)
    assert same is u and whole.tolist() == [1, 1, 5, 5]


@pytest.mark.parametrize(
    "write",
    [
        lambda u: np.add.at(u, [0], 1),
        lambda u: np.copyto(u, 1),
        lambda u: np.put(u, 0, 1),
        lambda u: np.cumsum(np.ones(4), out=u),
        lambda u: np.random.default_rng().shuffle(u),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_write_to_a_sharded_array_outside_jit_is_refused(write):
    with pytest.raises((TypeError, ValueError), match=r"immutable|read-only"):
        write(mw.distribute(np.arange(4.0), MESH, "S[0]"))


def test_a_sharded_mask_is_gathered_and_a_callback_keeps_its_values():
    mask, values = mw.distribute(np.arange(4) > 1, MESH, "S[0]"), [0, 0, 0.5, 1]
    assert np.sum(np.arange(4), where=mask) == 5
    with pytest.raises(TypeError, match="pass dtype="):
        mw.distribute(lambda index: values[index[0]], MESH, "S[0]", shape=(4,))


def test_a_mesh_keeps_numpys_layouts():
    def f(a, fortran):
        c = a.copy(order="F")
        c.ravel("F")[1] = 9
        return c, (a.T * 2).ravel("K"), (fortran + 1).ravel("K")

    a = floats(2, 3)
    assert_same(mw.jit(f, mesh=MESH)(a, np.asfortranarray(a)), f(a, np.asfortranarray(a)))


@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_loop_over_a_stream_holds_few_of_its_arrays(is_lazy):
    def total(rng, wrap):
        return sum((wrap(rng.random(2**20)) ** 2).sum() for _ in range(30))

    run = functools.partial(total, wrap=mw.lazy) if is_lazy else mw.jit(lambda r: total(r, abs))
    with mw.tracing(engine="interpreter"):
        assert peak_bytes(lambda: float(run(np.random.default_rng(0)))) < 10 * 2**23
