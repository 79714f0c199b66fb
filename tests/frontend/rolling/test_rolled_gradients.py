"""Gradients through rolled loops, and within them."""

import numpy as np
import pytest
from checking import assert_same, slow
from outcomes import assert_rolled, check_calls, without_staging

import meshwright as mw

X = np.random.default_rng(0).random((12, 10))


@pytest.fixture(autouse=True)
def only_rolling():
    with without_staging():
        yield


def simulated(k, u, steps):
    t = 0.0
    for step in range(steps):
        u = u + 0.01 * np.sin(k * np.roll(u, 1, 0) + t) + 1e-3 * (u @ np.outer(k, k))
        t += 0.1
        if step % 2:
            u = u * 0.99
    return (u * u).sum() * float(t)


def relaxed(k, u):
    total = 0.0
    while (u * u).sum() > 0.1:
        u = u * 0.8 * np.cos(k)
        total += mw.stop_gradient(u).max() * 0 + u.sum()
    return total


def differences(function, k, *rest):
    steps = 1e-6 * np.eye(k.size)
    return np.array([(function(k + h, *rest) - function(k - h, *rest)) / 2e-6 for h in steps])


@pytest.mark.parametrize(
    ("function", "rest"), [slow(simulated, (X, 30)), (relaxed, (X,))], ids=["simulated", "relaxed"]
)
def test_a_gradient_passes_through_it(function, rest):
    jitted = mw.jit(mw.grad(function), strict=True)
    for _ in range(2):
        assert_same(jitted(X[0], *rest), differences(function, X[0], *rest), 1e-6)
    assert_rolled(jitted)
    assert jitted.stats.replays == 1


def test_a_gradient_is_taken_within_it():
    def loss(params, x):
        return ((np.tanh(x @ params["w"]) + params["b"] - 1) ** 2).mean()

    def train(params, x, tolerance):
        for step in range(60):  # noqa: B007
            value, gradients = mw.value_and_grad(loss)(params, x)
            if value < tolerance:
                break
            params = {key: params[key] - 0.5 * gradients[key] for key in params}
        return params, step

    params = {"w": X.T - 0.5, "b": X[:, 0].copy()}
    assert_rolled(check_calls(train, (params, X, 0.01), (params, X, 0.0), tolerance=1e-12))
