"""An op that can raise does so even if nothing uses its result."""

import numpy as np
import pytest

import meshwright as mw


@mw.vectorize
def small(x):
    if x > 2:
        raise IndexError("too large")
    return x


def lookup(x, i):
    x[i + 1]
    return x * 2


def no_results(x, i):
    (x * 1)[i + 1] = 0


def core(x, i):
    small(x)
    return x * 2


def per_shard(x, i):
    local = mw.per_shard(
        lambda rank, x, i: lookup(x, i), in_placements=["S[0]", "R"], out_placements="S[0]"
    )
    local(x, i)


OPTIONS = {
    "alone": {"strict": True},
    "mesh": {"mesh": mw.Mesh(2), "in_placements": ["S[0]", "R"]},
    "executor": {"executors": ["numpy"]},
}


@pytest.mark.parametrize("where", OPTIONS)
@pytest.mark.parametrize("function", [lookup, no_results, core, per_shard])
def test_an_unused_op_raises(function, where):
    jitted = mw.jit(function, **OPTIONS[where])
    jitted(np.zeros(8), np.array([1, 2]))
    with pytest.raises(IndexError):
        jitted(np.arange(8.0), np.array([1, 7]))


def test_a_check_adds_no_result():
    lowered = mw.jit(no_results).lower(np.zeros(8), np.array([1, 2])).ir("trace")
    assert "trace.scatter" in lowered and "func.return\n" in lowered
