"""The usual spellings reach the vectoriser in a form that it takes, and give Python's results."""

import math

import numpy as np
import pytest

import meshwright as mw
from meshwright.lowering.loop.vectorize.choice import VectorizeLoopsPass

N = 20_003


def greatest(a):
    best = 0
    for x in a:
        best = max(best, x)
    return best


def greatest_the_other_way(a):
    best = -math.inf
    for x in a:
        best = max(x, best)
    return best


def nearest_unvisited(a):
    best, position = math.inf, -1
    for i in range(1, len(a)):
        if a[i - 1] > -0.5 and a[i] < best:
            best, position = a[i], i
    return best, position


def crossings(a):
    count, previous = 0, a[0]
    for x in a:
        if previous * x < 0:
            count += 1
        previous = x
    return count


def first_large(a):
    for i in range(len(a)):
        if a[i] > 5:
            return i
    return None


def roots(a):
    for i in range(len(a)):
        a[i] = math.sqrt(5 - a[i])


def periodic_difference(a):
    n, out = len(a), a.copy()
    for i in range(n):
        a[i] = out[(i + 1) % n] - out[i - 1]


def escape(a):
    for i in range(len(a)):
        x = a[i]
        for k in range(len(a) // 1000):  # noqa: B007
            x = x * x - 0.5
            if x > 4:
                break
        a[i] = k


def relax_from_one(a):
    for i in range(len(a)):
        a[i] = min(a[i], a[len(a) // 3] - 1)


def inputs():
    rng = np.random.default_rng(0)
    plain, zeros = rng.normal(size=N), rng.choice([0.0, -0.0], N)
    with_nan, with_large = plain.copy(), plain.copy()
    with_nan[[N // 2, N - 40]], with_large[[N - 1000, N - 999]] = np.nan, 9
    return plain, zeros, -zeros, with_nan, with_large


def outcome(function, array):
    """As text, which tells the types and the zeros apart."""
    array = array.copy()
    try:
        result = function(array)
    except ValueError as error:
        result = error
    return repr(result), repr(array.tolist())


@pytest.mark.parametrize(
    "function",
    [
        *(greatest, greatest_the_other_way, nearest_unvisited, crossings, first_large),
        *(roots, periodic_difference, escape, relax_from_one),
    ],
)
def test_idiom(function, monkeypatch, tmp_path):
    texts, apply = [], VectorizeLoopsPass.apply

    def watched(_, context, module):
        apply(VectorizeLoopsPass(bits=512), context, module)
        texts.append(str(module))

    monkeypatch.setattr(VectorizeLoopsPass, "apply", watched)
    monkeypatch.setenv("MESHWRIGHT_CACHE_DIR", str(tmp_path))
    jitted = mw.jit(function)
    for array in inputs():
        is_same = outcome(jitted, array) == outcome(function, array)
        assert is_same
    assert any("simd.compare" in text for text in texts)
