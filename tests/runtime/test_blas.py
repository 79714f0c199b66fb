"""The private BLAS: its threads, its callers and its 32 bits."""

import ctypes
import itertools
import mmap

import numpy as np
import pytest
from checking import assert_same, floats
from processes import output_of

import meshwright as mw
from meshwright.runtime.native.library import support_addresses


def test_threadpoolctl_does_not_find_it_and_it_starts_no_threads():
    pytest.importorskip("threadpoolctl")
    script = """
import threadpoolctl
def seen():
    return len(threadpoolctl.threadpool_info()), len(os.listdir("/proc/self/task"))
mw.jit(np.cos, strict=True)(np.ones(3))
[thread.join() for thread in threading.enumerate()[1:]]
before = seen()
assert mw.jit(np.matmul, strict=True)(np.ones((300, 200)), np.ones(200))[0] == 200
[thread.join() for thread in threading.enumerate()[1:]]
print(seen()[0] == before[0], seen()[1] <= before[1])
"""
    assert output_of(script, MESHWRIGHT_NUM_THREADS="1") == "True True"


@pytest.mark.slow
def test_more_ranks_than_it_has_buffers():
    f = mw.jit(np.matmul, mesh=mw.Mesh(600), in_placements="R", out_placements="R")
    assert all((x == 4000).all() for x in f(np.ones((8000, 4000)), np.ones(4000)).shards)


def far_apart(matrix):
    """With rows more than 2**31 elements apart, in pages that are otherwise untouched."""
    step = (2**31 + 64) * matrix.itemsize
    flags = mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0x4000)
    try:
        memory = mmap.mmap(-1, step * len(matrix), flags)
    except OSError:
        pytest.skip("there is too little address space")
    spread = np.ndarray(matrix.shape, matrix.dtype, memory, strides=(step, matrix.itemsize))
    spread[...] = matrix
    return spread


@pytest.mark.parametrize(("name", "dtype"), [("sgemm", np.float32), ("dgemm", np.float64)])
@pytest.mark.parametrize(("vector", "m", "n"), [(0, 3, 2), (1, 1, 3), (2, 3, 1)])
def test_rows_further_apart_than_it_can_count(name, dtype, vector, m, n):
    a, b = floats(m, 5, dtype=dtype), floats(5, n, dtype=dtype)
    assert_same(mw.jit(np.matmul, executors=["blas"])(a, b), a @ b)  # It loads the library.
    product = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 11)(
        support_addresses()[f"mw_cblas_{name}"]
    )
    for flips, wide in itertools.product(range(4), range(3)):
        stored = [a.T if flips & 1 else a, b.T if flips & 2 else b, np.full((m, n), np.nan, dtype)]
        stored = [far_apart(x) if at == wide else x.copy() for at, x in enumerate(stored)]
        places = [(x.ctypes.data, x.strides[0] // x.itemsize) for x in stored]
        product(vector, flips, m, n, 5, *itertools.chain(*places))
        assert_same(stored[2], a @ b)


@pytest.mark.parametrize(
    ("rows", "columns", "dtype"), [(9001, 256, np.float32), (67, 16384, float), (4100, 260, float)]
)
def test_a_large_matrix_times_a_vector(rows, columns, dtype):
    """It has a routine of its own, whose last stream of rows is short."""
    rng = np.random.default_rng(0)
    matrix, x = (rng.integers(-9, 9, n).astype(dtype) for n in ((rows, columns + 8), columns))
    matrix[-1, 3] = np.nan
    for product in (lambda a, x: a[:, 1:-7] @ x, lambda a, x: x @ a[:, :-8].T):
        np.testing.assert_array_equal(mw.jit(product)(matrix, x), product(matrix, x))


@pytest.mark.parametrize("dtype", [np.float32, float])
def test_a_vector_times_a_large_matrix(dtype):
    """Threads share the products, so that each reads whole rows."""
    rng = np.random.default_rng(0)
    matrix, x = (rng.integers(-9, 9, n).astype(dtype) for n in ((2, 8200, 64), (2, 1, 8200)))
    for columns in (64, 48):
        operands = x, matrix[..., :columns].copy()
        np.testing.assert_array_equal(mw.jit(np.matmul)(*operands), np.matmul(*operands))
