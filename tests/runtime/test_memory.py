"""What results own, what a call needs beside them, and arguments that are not dense."""

import copy
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from checking import assert_same, check, floats, parse, peak_bytes

import meshwright as mw
from meshwright.runtime.compiler import compile_module

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))
from workloads import WORKLOADS


def arena_bytes(function, *arguments):
    return compile_module(
        parse(mw.jit(function).lower(*arguments).ir("trace"))
    ).signature.arena_bytes


@pytest.mark.parametrize("name", WORKLOADS)
def test_each_workload_is_right_and_keeps_few_intermediates(name):
    function, arguments = WORKLOADS[name].function, WORKLOADS[name].arguments()
    found = mw.jit(function, strict=True)(*arguments)
    assert_same(found, function(*arguments))
    held = sum(x.nbytes for x in (*arguments, *(found if type(found) is tuple else [found])))
    assert arena_bytes(function, *arguments) <= 0.25 * held


def test_what_accumulates_is_never_stored_for_the_whole_batch():
    outer = mw.vectorize(
        lambda x: np.outer(x, x), signature="(n)->(n,n)", out_broadcast=[(True, False)]
    )
    x = floats(3001, 2, 16, dtype=np.float64)
    assert_same(outer(x), np.einsum("bki,bkj->kij", x, x)[None])
    assert arena_bytes(lambda x: outer(x), x) < x.nbytes / 2


def test_a_large_result_is_the_callers_own_and_its_memory_is_used_again():
    f, x = mw.jit(lambda x: x + 1), np.arange(100_000.0)
    first, second = f(x), f(2 * x)
    assert first.flags.owndata and first.flags.writeable and first.ctypes.data % 64 == 0
    address, view = first.ctypes.data, first[5:]
    del first
    assert_same([f(3 * x), view, second], [3 * x + 1, x[5:] + 1, 2 * x + 1])
    del view
    assert address in [result.ctypes.data for result in [f(x) for _ in range(40)]]
    second.resize(300_000, refcheck=False)
    assert_same(second, np.concatenate([2 * x + 1, np.zeros(200_000)]))


def test_numpy_keeps_its_own_allocator():
    name = np._core.multiarray.get_handler_name
    assert name(mw.jit(lambda x: x + 1)(np.zeros(100_000))) == "meshwright"
    assert name(np.zeros(100_000)) == "default_allocator"


def test_too_large_a_result_is_a_memory_error():
    f = mw.jit(lambda x: x[:, None, None] + x[:, None] + x, strict=True)
    with pytest.raises(MemoryError):
        f(np.zeros(2**17))
    assert_same(f(np.ones(2)), np.full((2, 2, 2), 3.0))


VIEWS = {
    "columns": lambda x: x[:, 3:290],
    "every other": lambda x: x[::2, 1::2],
    "transposed": lambda x: x.T[5:, :-7],
    "broadcast": lambda x: np.broadcast_to(x[1], x.shape),
    "windows": lambda x: np.lib.stride_tricks.sliding_window_view(x[0], 100),
    "backwards": lambda x: x[::-1, 2:],
}


@pytest.mark.parametrize("engine", ["compiler", "interpreter"])
@pytest.mark.parametrize("view", VIEWS)
def test_arguments_with_gaps_or_repeats(view, engine):
    def program(x):
        return x.reshape(-1)[5:9] * 2, x @ x.T, (x * x).sum(0), x[[3, 1]]

    f = mw.jit(program)
    with mw.tracing(engine=engine):
        for seed, width in enumerate([300, 300, 300, 310, 322]):
            x = VIEWS[view](floats(400, width, seed=seed))
            assert_same(f(x), program(x))
    assert f.stats.replays == 2


@pytest.mark.parametrize("dtype", [np.float64, ml_dtypes.bfloat16, np.bool_])
def test_a_write_to_an_argument_with_gaps_leaves_them_alone(dtype):
    def program(x):
        x[1:] = x[:-1] * x[1:]

    f, ours = mw.jit(program), (floats(400, 300) > 0).astype(dtype)
    theirs = copy.deepcopy(ours)
    for _ in range(3):
        f(ours[:, 2:250]), program(theirs[:, 2:250])
    assert_same(ours, theirs)


def test_an_argument_with_gaps_is_not_copied():
    f, x = check(lambda x: x.sum(1), floats(8, 8)), floats(1000, 1000)[:, 10:900]
    f(x)
    assert peak_bytes(lambda: f(x)) < x.nbytes / 10
