"""`mw.grad` and its kin, as programs use them."""

import collections
import math
import pickle
import re

import numpy as np
import pytest
from checking import assert_same, collectives, floats, kept_array_bytes
from differences import check_gradient, check_second_order

import meshwright as mw

X, W = floats(3, 4, dtype=np.float64), floats(4, 4, dtype=np.float64)
Layer = collections.namedtuple("Layer", "w b")


def test_nested_parameters_and_other_results():
    def loss(params, x, scale=1.0):
        layer = params["layers"][0]
        y = x @ layer.w + layer.b
        return scale * y.sum() * params["gain"], {"y": y, "name": "out"}

    params = {"layers": [Layer(W, W[0]), None], "gain": 2.0, "unused": X}
    (value, aux), found = mw.value_and_grad(loss, has_aux=True)(params, X, scale=3.0)
    y = X @ W + W[0]
    assert_same([value, aux["y"]], [6 * y.sum(), y])
    assert type(found["layers"][0]) is Layer and found["layers"][1] is None
    assert_same(found["layers"][0], [6 * X.T @ np.ones((3, 4)), np.full(4, 18.0)])
    assert type(found["gain"]) is np.float64 and found["gain"] == pytest.approx(3 * y.sum())
    assert_same(found["unused"], np.zeros((3, 4)))
    assert mw.grad(loss, -1, has_aux=True)(params, X)[1]["name"] == "out"


def test_an_argument_is_distinct_from_other_uses_of_its_array():
    assert_same(mw.grad(lambda a, b: (a * b * b).sum(), (0, 1))(X, X), [X * X, 2 * X * X])
    assert_same(mw.jit(lambda x: mw.grad(lambda a: (a * x).sum())(x))(X), X)
    # The inner derivative must not take in the outer variable.
    assert mw.grad(lambda x: x * mw.grad(lambda y: x + y)(1.0))(3.0) == 1


def test_writes_to_a_differentiated_argument_stay_inside():
    def function(x, log):
        x *= x
        log[...] = x
        return x.sum()

    x, log = X.copy(), np.zeros_like(X)
    assert_same([mw.grad(function)(x, log), x, log], [2 * X, X, X * X])


def test_a_cached_gradient_follows_its_arguments_and_their_sizes():
    scale = [1.0]
    f = mw.jit(mw.grad(lambda x: (np.cumsum(x[1:] * scale[0]) ** 2).mean()))
    for size in (5, 5, 6, 7, 9, 9):
        scale[0] += size != 5
        x = floats(size, dtype=np.float64)
        tails = np.cumsum(np.cumsum(x[1:])[::-1])[::-1]
        assert_same(f(x), np.append(0, 2 * scale[0] ** 2 * tails / (size - 1)))
    assert (f.stats.compiles, f.stats.replays) == (2, 3)


def test_higher_derivatives():
    derivative = np.sin
    for expected in (math.cos(0.7), -math.sin(0.7), -math.cos(0.7), math.sin(0.7)):
        derivative = mw.grad(derivative)
        assert derivative(0.7) == pytest.approx(expected)


def branching(x, w):
    history = np.zeros(4)
    for step in (0, 1, 2, 3):
        x = np.tanh(x @ w) if x.sum() > 0 else x @ w.T * 0.5
        history[step] = x[0, 0] * history[step - 1] + x[1, int(x[0].argmax())]
    picked = x[x > 0]
    x[x < 0] = np.arange(x.size - len(picked)) * picked[0]
    return x, history, picked * 2, x.ravel()[np.argsort(x, None)]


def test_branches_on_values_and_other_graph_breaks():
    assert check_gradient(branching, X, W, strict=False).stats.flushes > 4
    check_second_order(branching, X, W, strict=False)


def test_graph_breaks_on_a_mesh():
    options = {"mesh": mw.Mesh(2), "in_placements": ["S[0]", "S[1]"]}
    check_gradient(branching, X, W, strict=False, **options)


def test_a_long_loop_is_compiled_a_few_times_and_keeps_one_copy_of_what_it_reads():
    table = floats(200, 200, dtype=np.float64) / 30

    def evolved(x):
        for dt in [0.01] * 600:  # A loop over a list is not rolled.
            x = x + dt * np.sin(table @ x)
        return x

    x, d = floats(200, dtype=np.float64), floats(200, dtype=np.float64, seed=1)
    f = mw.jit(mw.grad(lambda x: evolved(x).sum()))
    slope = (evolved(x + 1e-6 * d).sum() - evolved(x - 1e-6 * d).sum()) / 2e-6
    assert [f(x) @ d, f(x) @ d] == pytest.approx([slope] * 2, rel=1e-6)
    assert f.stats.compiles < 10 < f.stats.flushes and f.stats.replays == 1
    assert sum(residual.size == table.size for residual in mw.vjp(evolved, x)[1].residuals) == 1


def test_an_array_that_changes_between_graph_breaks_is_kept_as_it_was():
    def function(x, factor):
        for _ in range(3):
            x = np.sin(x) * factor
            if x.sum() < 100:
                factor += 1
        return x.sum()

    expected = mw.grad(lambda x: (np.sin(np.sin(np.sin(x)) * 2) * 3).sum())(X)
    assert_same(mw.grad(function)(X, np.ones(4)), expected)


def test_a_pullback_can_be_called_later_and_again():
    x = X.copy()
    (y, count), pullback = mw.vjp(lambda x, w: (np.tanh(x @ w), (x > 0).sum()), x, W)
    x[...] = 0
    assert count == (X > 0).sum()
    assert [residual.shape for residual in pullback.residuals] == [(3, 4), (4, 4), (3, 4)]
    for g in (np.ones((3, 4)), X):
        inner = g * (1 - y * y)
        assert_same(pullback((g, None)), [inner @ W.T, X.T @ inner])
        assert_same(mw.jit(lambda g: pullback((g, None))[0])(g), inner @ W.T)
    assert_same(mw.grad(lambda g: pullback((g, 0))[0].sum())(X), (1 - y * y) * W.sum(0))
    with pytest.raises(ValueError, match=r"cotangent\[0\] has shape \(4, 4\), not \(3, 4\)"):
        pullback((W, None))
    with pytest.raises(ValueError, match="must be a tuple with 2 entries"):
        pullback(X)


@mw.custom_vjp
def erf(x):
    value = np.frompyfunc(math.erf, 1, 1)(mw.stop_gradient(x)).astype(float)
    return value, lambda g: g * np.exp(-x * x) * (2 / math.sqrt(math.pi))


@mw.custom_vjp
def solve(a, b):
    x = np.linalg.solve(a, b)

    def pullback(g):
        back = np.linalg.solve(a.T, g)
        return -np.outer(back, x), back

    return x, pullback


def test_rules_for_functions_that_do_not_compile():
    check_gradient(lambda x, w: erf(x @ w) * solve(w, erf(x[0])) * x, X, W, strict=False)
    check_second_order(lambda x, w: erf(x @ w) ** 2 * x, X, W, strict=False)


def test_a_rule_replaces_the_derivative_of_its_body():
    @mw.custom_vjp
    def clipped(tree, limit):
        return tree, lambda g: ({k: np.clip(v, -limit, limit) for k, v in g.items()}, None)

    f = mw.jit(mw.grad(lambda x: (clipped({"a": x}, 0.5)["a"] * X + x).sum()), strict=True)
    assert_same(f(W[:3]), np.clip(X, -0.5, 0.5) + 1)
    assert clipped(X, 1) is X


def test_a_core_is_differentiated_by_its_rule():
    cube = mw.vectorize(lambda x: x * x * x)
    ruled = mw.custom_vjp(lambda x: (cube(x), lambda g: 3 * g * x * x))
    check_gradient(lambda x: np.sin(ruled(x)), X)
    with pytest.raises(mw.CompileError, match=r"trace.vectorize .* no gradient(.|\n)*cube\(x\)"):
        mw.grad(lambda x: cube(x).sum())(X)
    assert_same(mw.grad(lambda x: (cube(mw.stop_gradient(x)) * x).sum())(X), X**3)


def through_a_plain_array(x):
    plain = np.zeros(4)
    plain[:] = x[0]
    return np.float64(math.fsum(plain))


def through_a_library(x):
    out = np.zeros(4)
    out[:] = x[0]
    return np.polynomial.Polynomial([1, 2])(out).sum()


LOSSES = {
    "np.sort": lambda x: np.sort(x).sum(),
    "np.linalg.det": lambda x: np.linalg.det(x[:, :3]),
    "float() of an array": lambda x: math.exp(x.sum()) * x.sum(),
    "ndarray.item": lambda x: x.sum() * x[0, 0].item(),
    "ndarray.tolist": lambda x: np.sum(x.tolist()),
    "ndarray.sort": lambda x: (x.sort(), x.sum())[1],
    "float() of an ": through_a_plain_array,
    "__call__, which is not watched,": through_a_library,
}


@pytest.mark.parametrize("what", LOSSES)
def test_what_would_lose_a_gradient_is_an_error_at_its_line(what):
    with pytest.raises(mw.CompileError, match=re.escape(what) + ".* has no gradient") as caught:
        mw.grad(LOSSES[what])(X)
    assert caught.value.location.file == __file__


def test_values_can_be_materialised_where_no_gradient_is_lost(capsys):
    def function(x):
        print(f"{x.sum():.2f}")
        return (x * float(mw.stop_gradient(x.sum())) * int(x.max() + 2)).sum()

    assert_same(mw.grad(function)(X), np.full(X.shape, X.sum() * int(X.max() + 2)))
    assert capsys.readouterr().out == f"{X.sum():.2f}\n"


@pytest.mark.parametrize(
    "call, kind, message",
    [
        (lambda: mw.grad(np.sin)(X), TypeError, r"one real float, not float64 of shape \(3, 4\)"),
        (lambda: mw.grad(lambda x: 1)(X), TypeError, "one real float, not int"),
        (
            lambda: mw.grad(np.sin)(1),
            TypeError,
            "test_gradients.py:.*x has type int, but a gradient needs floats",
        ),
        (
            lambda: mw.grad(lambda p: 0.0)({"n": np.arange(2)}),
            TypeError,
            r"p\['n'\] has type int64",
        ),
        (lambda: mw.grad(np.sum, 1)(X), TypeError, "argnums has 1, but the call has 1"),
        (lambda: mw.grad(np.sum, (0, -1))(X), ValueError, "repeats an argument"),
        (lambda: mw.grad(np.sum, has_aux=True)(X), TypeError, "must return a pair"),
        (lambda: mw.grad(3), TypeError, "grad takes a function"),
        (lambda: mw.grad(mw.custom_vjp(np.sum))(X), TypeError, "its value and its pullback"),
        (
            lambda: mw.grad(mw.custom_vjp(lambda x: (x.sum(), lambda g: g)))(X),
            ValueError,
            r"pullback of .* gives has shape \(\), not \(3, 4\)",
        ),
        (
            lambda: mw.grad(lambda x: mw.custom_vjp(lambda y: (x * y, abs))(x))(1.0),
            mw.CompileError,
            "not a positional argument",
        ),
    ],
)
def test_misuse(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_a_bad_index_raises_and_the_next_call_works():
    f = mw.jit(mw.grad(lambda x, i: x[i + 1].sum()))
    with pytest.raises(IndexError):
        f(X[0], np.array([3]))
    assert f(X[0], np.array([1])).tolist() == [0, 0, 1, 0]


def layers(wrap):
    def layer(x, w):
        return np.tanh(np.tanh(x @ w) @ w.T) * w[0, 0]

    def function(x, w):
        for _ in range(6):
            x = x + wrap(lambda x: layer(x, w))(x)
        return x

    return function


def test_recomputing_gives_the_same_gradient_in_less_memory():
    check_gradient(layers(mw.recompute), X, W / 3)
    check_second_order(layers(mw.recompute), X, W / 3)
    x, w, arenas = floats(4096, 8), floats(8, 256), []
    for wrap in (lambda f: f, mw.recompute):
        low = mw.jit(mw.grad(lambda x, w: layers(wrap)(x, w).sum(), 1)).lower(x, w)  # noqa: B023
        arenas.append(int(re.search(r"abi.arena = #trace<extent (\d+)", low.ir("llvm"))[1]))
    assert arenas[1] < arenas[0] / 2


def test_a_gradient_keeps_no_memory():
    f, x = mw.grad(lambda x: np.sin(x).sum() if x[0] < 100 else x[0]), floats(100_000)
    f(x)
    assert kept_array_bytes(lambda: f(x).sum()) < 10_000


def test_a_gradient_lies_as_its_argument_does():
    mesh = mw.Mesh((2, 2))
    w = mw.distribute(W, mesh, "S[1], R")
    x = mw.distribute(X, mesh, "R, S[0]")
    found = mw.grad(lambda w, x: (x @ w).sum())(w, x)
    assert found.placement == "S[1], R"
    assert_same(found, X.T @ np.ones((3, 4)))
    y, pullback = mw.vjp(np.matmul, x, w)
    assert_same(pullback(y), [X @ W @ W.T, X.T @ X @ W])


def test_a_gradient_takes_the_mesh_of_its_function():
    f = mw.jit(lambda x: (x * x).sum(), mesh=mw.Mesh(3), in_placements=["S[0]"])
    assert_same(mw.grad(f)(X), 2 * X)


def test_a_gradient_comes_back_from_another_mesh():
    first, second = mw.Mesh(2), mw.Mesh(3, devices=[2, 3, 4])

    def function(x, w):
        return np.sin(mw.redistribute(np.tanh(x @ w), "S[1]", mesh=second))

    reference = lambda x, w: np.sin(np.tanh(x @ w))  # noqa: E731
    check_gradient(function, X, W, reference=reference, mesh=first, in_placements=["S[0]", "R"])


def test_each_rank_can_take_its_own_gradient():
    mesh, x = mw.Mesh(3), floats(6, 4, dtype=np.float64)

    def loss(w, x):
        return (erf_like(x @ w) * (w * 2).sum()).sum()

    erf_like = mw.custom_vjp(lambda x: (np.tanh(x), lambda g: g / np.cosh(x) ** 2))

    def step(w, x):
        def local(rank, x):
            return rank.all_reduce(mw.grad(loss)(w, x))

        return mw.per_shard(local, in_placements="S[0]", out_placements="R")(x)

    f = mw.jit(step, mesh=mesh)
    assert_same(f(W, x), mw.grad(loss)(W, x))
    assert collectives(f.lower(W, x)) == ["all_reduce"]
    with pytest.raises(mw.CompileError, match="give the rule to all of that"):
        inner = mw.per_shard(lambda _, x: erf_like(x), in_placements="S[0]", out_placements="S[0]")
        mw.jit(mw.grad(lambda x: inner(x).sum()), mesh=mesh)(x)


@mw.recompute
def doubled(x):
    return 2 * x


def test_a_decorated_function_pickles_by_name():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert pickle.loads(pickle.dumps(mw.grad(doubled)))(1.0) == 2
