"""Threads, ranks and failures."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checking import assert_same, floats

import meshwright as mw


def centred(x):
    for _ in range(10):
        x = x - x.mean(0) * 0.5
    return x


@pytest.mark.parametrize("ranks", [8, 19])
def test_more_ranks_than_cores_make_progress(ranks):
    f, x = mw.jit(centred, mesh=mw.Mesh(ranks), in_placements=["S[0]"]), floats(40, 50)
    first = np.asarray(f(x))
    assert_same(first, centred(x))
    for _ in range(50):
        np.testing.assert_array_equal(f(x), first)


@pytest.mark.parametrize(("threads", "ranks"), [(1, 1), (3, 1), (7, 2)])
def test_any_thread_count(threads, ranks, monkeypatch):
    monkeypatch.setenv("MESHWRIGHT_NUM_THREADS", str(threads))
    x, w = floats(301, 500), floats(500, 257) / 20
    f = mw.jit(lambda x, w: np.tanh(x @ w) + 1, mesh=mw.Mesh(ranks), in_placements=["S[1]", "S[0]"])
    assert_same(f(x, w), np.tanh(x @ w) + 1)


def test_a_bad_thread_count_is_refused(monkeypatch):
    monkeypatch.setenv("MESHWRIGHT_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="MESHWRIGHT_NUM_THREADS must be a positive integer"):
        mw.jit(np.exp)(floats(2))


def test_a_failure_on_one_rank_cancels_the_others_and_the_mesh_stays_usable():
    f = mw.jit(lambda t, i: t[i + 1].sum(0), mesh=mw.Mesh(4), in_placements=["R", "S[0]"])
    table, good = floats(9, 3), np.arange(8)
    for position in range(8):
        with pytest.raises(IndexError, match="out of bounds"):
            f(table, np.where(good == position, 99, good))
        assert_same(f(table, good), table[1:].sum(0))


def test_calls_from_several_python_threads():
    f = mw.jit(centred, mesh=mw.Mesh(2), in_placements=["S[0]"])
    inputs = [floats(6, 5, seed=seed) for seed in range(40)]
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(f, inputs)), list(map(centred, inputs)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_threads_of_its_own(tmp_path):
    script = """
import os, numpy as np, meshwright as mw
f = mw.jit(lambda x: x.sum(), mesh=mw.Mesh(3), in_placements=["S[0]"])
assert float(f(np.ones(9))) == 9
if (child := os.fork()) == 0:
    raise SystemExit(int(f(np.ones(9) * 2)))
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, timeout=120)
        == b"18\n"
    )
