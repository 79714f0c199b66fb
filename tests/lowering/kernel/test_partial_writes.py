"""Native code stores to an argument only the elements that the function writes."""

import ctypes
import mmap
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from checking import assert_same

import meshwright as mw

ROWS = 4
"""Each is one page. The functions write only to rows 1 and 2."""


def by_mask(x, mask):
    x[mask] = 7
    x[mask] += x[mask]


def by_keyword(x, mask):
    np.copyto(x, x[0] + 1, where=mask)
    np.multiply(x, 3, out=x, where=mask)
    return x.sum(0)


def through_views(x, mask):
    x.T[mask.T] = 2
    x[::-1, 1::3][mask[::-1, 1::3]] = 3
    x.reshape(-1, 4)[mask.reshape(-1, 4)] *= 2
    x.reshape(2, 2, -1).transpose(1, 2, 0)[1, 3:, 0] = 5


def by_indices(x, mask):
    rows = np.array([2, 1, 2])
    x[:3][rows] = 1
    x.T[np.array([3, 1, 0]), rows] = 2
    np.add.at(x, rows, x[0])
    x[:, 2:][rows, rows] += 3


def beside_copies(x, mask):
    before, changed = x.copy(), x.copy()
    changed[0] = 9
    x[1] = changed[0]
    x[mask] = 4
    x[2, 1:] = x[1, :-1]
    return before, changed


def by_rows(x, mask):
    np.copyto(x, x.sum(1, keepdims=True).astype(x.dtype), where=mask)


def diagonal(x, mask):
    np.fill_diagonal(x.reshape(2, -1)[:, x.shape[1] :][:1], 3)
    np.fill_diagonal(x[1:3], 2)


FUNCTIONS = [by_mask, by_keyword, through_views, by_indices, beside_copies, by_rows, diagonal]


def write_beside_protected_pages(function, dtype):
    """A store to the first or the last row ends the process."""
    x = np.frombuffer(mmap.mmap(-1, ROWS * mmap.PAGESIZE), dtype).reshape(ROWS, -1)
    x[...] = np.arange(x.size).reshape(x.shape) % 3
    mask = np.zeros(x.shape, bool)
    mask[1:3, ::3] = True
    expected = x.copy()
    for row in (x[0], x[-1]):
        address = ctypes.c_void_p(row.ctypes.data)
        assert not ctypes.CDLL(None).mprotect(address, mmap.PAGESIZE, mmap.PROT_READ)
    print(function.__name__, dtype, flush=True)
    found, wanted = mw.jit(function, strict=True)(x, mask), function(expected, mask)
    assert_same(x, expected)
    if wanted is not None:
        assert_same(found, wanted)


def write_at_offsets_that_vary():
    def fill(x, mask, first):
        x[first : first + 3][mask[first : first + 3]] = first

    function = mw.jit(fill, strict=True)
    for rows, first in [(4, 0), (5, 1), (7, 2), (9, 5), (6, 1), (8, 4)]:
        x = np.frombuffer(mmap.mmap(-1, rows * mmap.PAGESIZE)).reshape(rows, -1)
        mask = np.zeros(x.shape, bool)
        mask[first + 1] = True
        address = ctypes.c_void_p(x.ctypes.data)
        assert not ctypes.CDLL(None).mprotect(address, (first + 1) * mmap.PAGESIZE, mmap.PROT_READ)
        function(x, mask, first)
        assert_same(x, mask * float(first))


@pytest.mark.parametrize(
    "dtype",
    ["float32", *(pytest.param(d, marks=pytest.mark.slow) for d in ("f8", "f2", "i1", "c16"))],
)
def test_unwritten_pages_may_be_read_only(dtype):
    paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, __file__, dtype]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | paths)
    assert done.returncode == 0, done.stdout + done.stderr


def test_threads_that_each_own_rows_lose_nothing():
    @mw.jit
    def count(x, is_mine):
        np.add(x, 1, out=x, where=is_mine)

    x, owners = np.zeros((64, 4096)), np.arange(64)[:, None] % 4
    threads = [
        threading.Thread(target=lambda n=n: [count(x, owners == n) for _ in range(100)])
        for n in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (x == 100).all()


if __name__ == "__main__":
    for function in FUNCTIONS:
        write_beside_protected_pages(function, sys.argv[1])
    write_at_offsets_that_vary()
