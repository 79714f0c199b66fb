"""Gradients where values overflow, underflow, tie or vanish, and where a branch is not chosen."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from checking import floats, slow
from numpy.testing import assert_allclose, assert_array_equal

import meshwright as mw

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
INF, NAN = np.inf, np.nan


def slopes(function, *args):
    found = mw.grad(lambda *xs: function(*xs).sum(), tuple(range(len(args))))(*args)
    return found[0] if len(args) == 1 else found


def exact_product_slopes(x, weights):
    """Of the weighted sum of the running products."""
    found = []
    for i in range(len(x)):
        total, running = Fraction(0), Fraction(1)
        for j, (factor, weight) in enumerate(zip(x.tolist(), weights.tolist())):
            running *= 1 if j == i else Fraction(factor)
            total += running * Fraction(weight) * (j >= i)
        found.append(float(total) if abs(total) < 1e308 else INF * (1 if total > 0 else -1))
    return np.array(found).astype(x.dtype)


@pytest.mark.parametrize(("dtype", "tiny"), [slow(np.float32, 1e-25), (np.float64, 1e-180)])
def test_products_that_leave_the_range_of_floats(dtype, tiny):
    huge = 1 / tiny
    x = np.array(
        [
            [tiny, -tiny, 3, 5, 1],
            [tiny, 1, huge, huge, -2],
            [tiny, tiny, huge, huge, 7],
            [0, 5, huge, huge, tiny],
            [huge, huge, 0, tiny, 3],
            [0, huge, huge, 0, 2],
        ],
        dtype,
    )
    last, weights = np.array([0, 0, 0, 0, 1], dtype), np.array([0, 2, 0, 1, 3], dtype)

    def at(x):
        table = np.ones(len(x), dtype)
        np.multiply.at(table, np.arange(x.size) // 5, x.ravel())
        return table

    rtol = 1e-6 if dtype is np.float32 else 1e-11
    for function, used in [
        (lambda x: x.prod(1), last),
        (at, last),
        (lambda x: x.cumprod(1)[:, -1], last),
        (lambda x: x.cumprod(1) * weights, weights),
    ]:
        assert_allclose(slopes(function, x), [exact_product_slopes(row, used) for row in x], rtol)


def test_a_factor_that_is_not_finite_has_a_finite_slope():
    x = np.array([[INF, -2, 3], [2, NAN, 3]])
    expected = [[-6, INF, -INF], [NAN, 6, NAN]]
    assert_array_equal(slopes(lambda x: x.prod(1), x), expected)
    assert_array_equal(slopes(lambda x: x.cumprod(1)[:, -1], x), expected)


EXTREMES = {
    "tanh": (np.tanh, [[12, -30]], [[4 * np.exp(-24), 4 * np.exp(-60)]]),
    "arctan": (lambda x: np.arctan(x) * 1e30, [[1e25, INF]], [[1e-20, 0]]),
    "log10": (lambda x: np.log10(x) * 1e10, [[3e38]], [[1e10 / 3e38 / np.log(10)]]),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), [[-500, 500]], [[0, 0]]),
    "hypot": (np.hypot, [[3e38, INF, 0], [3e38, 1, 0]], [[0.5**0.5, 1, 0], [0.5**0.5, 0, 0]]),
    "arctan2": (np.arctan2, [[INF, 1e-30], [1, 1e-30]], [[0, 5e29], [0, -5e29]]),
    "logaddexp": (
        np.logaddexp,
        [[3e9, -INF, INF, 1e6 + 1, 0], [3e9, -INF, 2, 1e6, -INF]],
        [[0.5, 0.5, 1, 1 / (1 + np.exp(-1)), 1], [0.5, 0.5, 0, 1 / (1 + np.e), 0]],
    ),
    "logaddexp2": (
        np.logaddexp2,
        [[-4e8, 1e6 + 1], [-4e8, 1e6]],
        [[0.5, 2 / 3], [0.5, 1 / 3]],
    ),
    "power": (np.power, [[1e-44, 0, INF, 0], [0, 0, -1, 2]], [[0] * 4, [np.log(1e-44), 0, 0, 0]]),
    "norm": (np.linalg.norm, [[0, 0]], [[0, 0]]),
    "deviation": (np.std, [[2, 2]], [[0, 0]]),
    "squared root": (lambda x: np.sqrt(x) ** 2, [[0, 4]], [[1, 1]]),
    "distances": (lambda x: np.sqrt((x[:, None] - x) ** 2), [[1, 5]], [[-2, 2]]),
    "maximum": (lambda x: np.maximum(x, 1), [[NAN, 0]], [[1, 0]]),
}


@pytest.mark.parametrize("name", EXTREMES)
def test_slopes_at_extremes(name):
    function, args, expected = EXTREMES[name]
    found = slopes(function, *np.array(args, np.float32))
    assert_allclose(np.reshape(found, np.shape(expected)), expected, 3e-4)


def test_an_overflow_does_not_pass_for_a_flat_function():
    x = np.float32([1e30])
    assert np.isnan(slopes(lambda x: np.log(1 + np.exp(x)), x))
    assert np.isnan(slopes(lambda x: np.log(np.exp(-x)), x))
    assert np.isnan(slopes(np.linalg.norm, x))


def test_second_derivatives_where_the_first_vanishes():
    def curvature(function):
        return slopes(mw.grad(lambda x: function(x).sum()), np.zeros(2)).tolist()

    assert curvature(lambda x: np.sin(x) ** 2) == [2, 2]
    assert curvature(lambda x: np.linalg.norm(x) ** 2) == [2, 2]
    assert curvature(lambda x: np.logaddexp(x, 0)) == [0.25, 0.25]
    assert mw.grad(mw.grad(mw.grad(np.tanh)))(0.0) == -2


def test_an_exponent_that_has_varied_gives_the_same_slopes():
    function = mw.jit(mw.grad(lambda x, p: (x**p + np.sqrt(x) ** (2 * p)).sum()))
    x = np.array([0, 1e-320, 2])
    for p, expected in [(3, [0, 0, 24]), (4, [0, 0, 64]), (1, [2, 2, 2]), (0, [0, 0, 0])]:
        assert_allclose(function(x, p), expected)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_counts_and_slopes_outgrow_halves(dtype):
    x = np.tile(np.array([1, -1], dtype), 2**16)
    for function, expected in [
        (lambda x: x.mean() * 256, 2.0**-9),
        (lambda x: x.var() * 256, x.astype(float) / 256),
        (lambda x: x.max() * 256, (x > 0) / 256),
        (lambda x: (x * 8192 / 8192 / 4096 * 4096).mean() * 256, 2.0**-9),
    ]:
        assert_array_equal(mw.grad(function)(x).astype(float), expected)


@mw.custom_vjp
def ruled_log(x):
    return np.log(x), lambda g: g / x


@mw.custom_vjp
def log_with_a_cut(x):
    def pullback(g):
        half = g / 2 / x
        return half * np.linalg.det(2 * np.eye(1) + 0 * x[-1, :1])

    return np.log(x), pullback


def looked_at(x):
    y = np.log(x)
    return y if x.max() > 0 else -y


LOGARITHMS = {
    "plain": np.log,
    "look": looked_at,
    "rule": ruled_log,
    "rule with a cut": log_with_a_cut,
    "recomputed": mw.recompute(np.log),
    "views": lambda x: np.log(x.T.reshape(-1)[::-1])[::-1].reshape(2, 3).T,
}
X = np.array([[0.0, 0], [2, 4], [1, 8]])
KEPT = np.array([False, True, True])


def overwritten(y):
    y[0] = 0
    return y


def masked(y):
    y[~KEPT] = 0
    return y


CHOICES = {
    "where": lambda y: np.where(KEPT[:, None], y, 0),
    "slice": lambda y: y[1:],
    "lookup": lambda y: y[[2, 1]],
    "selection": lambda y: y[KEPT],
    "assignment": overwritten,
    "masked assignment": masked,
    "maximum": lambda y: np.maximum(y, -5),
    "clip": lambda y: np.clip(y, -5, 5),
    "masked sum": lambda y: y.sum(where=KEPT[:, None]),
    "max": lambda y: np.stack([y, np.full_like(y, -5)]).max(0),
}
EXPECTED = [[0, 0], [0.5, 0.25], [1, 0.125]]


@pytest.mark.parametrize("name", LOGARITHMS)
def test_an_unchosen_branch_adds_nothing_however_it_was_computed(name):
    assert_allclose(slopes(lambda x: CHOICES["where"](LOGARITHMS[name](x)), X), EXPECTED)


@pytest.mark.parametrize(
    "name", [n if n in ("where", "lookup", "assignment", "clip") else slow(n) for n in CHOICES]
)
def test_an_unchosen_branch_adds_nothing_however_it_was_left_out(name):
    def loss(x, w):
        return CHOICES[name](np.log(x) @ w).sum()

    def kept_loss(x, w):
        return (np.log(x[1:]) @ w).sum()

    def curvature(function):
        return lambda x, w: sum((g * g).sum() for g in mw.grad(function, (0, 1))(x, w))

    w = np.array([[0.5, 0.25], [0.75, 1]])
    for ours, reference in [(loss, kept_loss), (curvature(loss), curvature(kept_loss))]:
        (at_x, at_w), expected = slopes(ours, X, w), slopes(reference, np.maximum(X, 1), w)
        assert_allclose(at_x, expected[0], equal_nan=False)
        assert_allclose(at_w, expected[1], equal_nan=False)


@pytest.mark.parametrize("options", [{}, {"mesh": mw.Mesh(2), "in_placements": ["R", "S[0]"]}])
@pytest.mark.parametrize("looks", [False, True])
def test_rows_of_missing_data_do_not_reach_the_weights(options, looks):
    def loss(weights, x):
        hidden = np.tanh(x @ weights[0]).reshape(2, 3, 4).transpose(1, 0, 2)
        hidden = hidden if not looks or weights.max() > 0 else -hidden
        errors = ((hidden @ weights[1]) ** 2).mean(-1).T.reshape(-1)
        return np.where(np.isnan(x[:, 0]), 0, errors).sum()

    def complete_loss(weights, x):
        return ((np.tanh(x @ weights[0]) @ weights[1]) ** 2).mean(-1).sum()

    weights, x = floats(2, 4, 4, dtype=float), floats(6, 4, dtype=float)
    x[[1, 4]] = NAN
    expected = mw.grad(complete_loss)(weights, x[[0, 2, 3, 5]])
    assert_allclose(mw.jit(mw.grad(loss), **options)(weights, x), expected, 1e-10, equal_nan=False)


def test_a_nan_that_was_chosen_shows():
    x = np.array([[NAN, 1], [2, 3]])
    found = mw.grad(lambda w: np.where([[True], [False]], x @ w, 0).sum())(np.eye(2))
    assert_array_equal(found, [[NAN, NAN], [1, 1]])
