"""Threads, ranks and failures."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checking import assert_same, floats

import meshwright as mw
from meshwright.runtime import cache
from meshwright.runtime.native.machine_code import assembly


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


def test_sums_are_the_same_on_any_number_of_threads(monkeypatch):
    def sums(x):
        return x.sum(), x.var(0), x.T @ x

    x, results = floats(40_001, 24), []
    for threads in ("1", "2", "5"):
        monkeypatch.setenv("MESHWRIGHT_NUM_THREADS", threads)
        f = mw.jit(sums)
        results += [f(x) for _ in range(5)]
    assert_same(results[0], [total.astype(np.float32) for total in sums(x.astype(float))])
    assert_same(results, results[:1] * len(results), tolerance=0)


def test_calls_without_a_mesh_from_several_python_threads():
    def program(x):
        return np.tanh(x @ x) - x.mean()

    f, inputs = mw.jit(program), [floats(400, 400, seed=seed) / 20 for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(f, inputs * 10)), list(map(program, inputs)) * 10)


def test_the_disk_cache_is_private_and_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("MESHWRIGHT_CACHE_DIR", str(folder := tmp_path / "cache"))
    monkeypatch.setattr(cache, "MAX_BYTES", 5000)
    for number in range(10):
        assert cache.remembered(f"key {number}", lambda: bytes(1000)) == bytes(1000)
    assert 0 < sum(path.stat().st_size for path in folder.iterdir()) <= 5000
    assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir()))
    folder.chmod(0o777)
    assert [cache.remembered("shared", lambda n=n: n) for n in (1, 2)] == [1, 2]


def test_an_entry_in_anothers_place_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("MESHWRIGHT_CACHE_DIR", str(tmp_path))
    for key in "ab":
        cache.remembered(key, lambda key=key: key)
    first, second = tmp_path.iterdir()
    second.write_bytes(first.read_bytes())
    assert [cache.remembered(key, lambda key=key: key) for key in "ab"] == ["a", "b"]


def test_the_assembly_of_a_module_with_cores_has_their_loops_vectorised():
    fill = """define void @count(ptr %out) {
    entry:
      br label %step
    step:
      %i = phi i64 [ 0, %entry ], [ %next, %step ]
      %at = getelementptr i64, ptr %out, i64 %i
      store i64 %i, ptr %at
      %next = add i64 %i, 1
      %more = icmp ult i64 %next, 4096
      br i1 %more, label %step, label %done
    done:
      ret void
    }"""
    haswell = ("x86_64-unknown-linux-gnu", "haswell", "")
    assert "ymm" in assembly(fill, haswell, has_cores=True)
    assert "ymm" not in assembly(fill, haswell)
