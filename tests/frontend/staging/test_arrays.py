"""The models of arrays give NumPy's values, dtypes, layouts, aliases and errors."""

import itertools
import random
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from array_models import (
    LEFT,
    SIZES,
    Sizes,
    compare_with_numpy,
    function_of,
    prepared,
    staged,
)

import meshwright as mw
from meshwright.frontend.staging.arrays.library import FUNCTIONS
from meshwright.frontend.staging.builder import Unstageable
from meshwright.frontend.staging.program import walk

TEXT = Path(__file__).with_name("array_lines.txt").read_text()
LINES = [line for line in TEXT.splitlines() if line and not line.startswith("#")]


def cases():
    """Each line runs with one kind of extents by default."""
    for number, line in enumerate(LINES):
        for turn, sizes in enumerate(SIZES):
            marks = [pytest.mark.slow] * (turn != number % len(SIZES))
            yield pytest.param(line, sizes, marks=marks, id=f"{sizes}-{line[:40]}")


@pytest.mark.parametrize(("line", "sizes"), list(cases()))
def test_a_line_acts_as_in_numpy(line, sizes):
    assert compare_with_numpy(line.removeprefix("! "), SIZES[sizes]) == line.startswith("!")


@pytest.mark.slow
@pytest.mark.parametrize("line", LINES, ids=lambda line: line[:40])
def test_a_line_acts_so_in_machine_code_with_whole_vectors(line):
    compare_with_numpy(line.removeprefix("! "), Sizes(19, 22, True), is_native=True)


@pytest.mark.parametrize(
    ("line", "construct"),
    [
        ("x[t]", "a float in the place of an integer"),
        ("x[True]", "a bool in the place of an integer"),
        ("x[:] = z", "discards imaginary parts"),
        ("x.astype('f2')", "an array of float16"),
        ("x[b] = x[:4]", "whose operands overlap"),
        ("F.reshape(2, -1)", "not contiguous"),
        ("np.modf(x)", "np.modf"),
        ("x.sum(where=b)", "these arguments of sum"),
        ("np.sort(A)", "a sort of a matrix"),
    ],
)
def test_what_is_not_modelled_is_named(line, construct):
    with pytest.raises(Unstageable, match=construct):
        staged(*prepared(line, SIZES["fixed"]))


def instructions(source):
    """Those of a loop over `c` on a square matrix, in which no guess may fail."""
    function = function_of(f"for c in range(1, len(a) - 1): {source}", ["a", "v", "g"])
    rng = np.random.default_rng(0)

    def make_arguments():
        return rng.random((6, 6)), rng.random(6), rng.random((6, 3))

    result, _, (program,) = staged(function, make_arguments, are_symbolic=True)
    assert result is not LEFT
    return Counter(instruction.name for instruction in walk(program))


@pytest.mark.parametrize(
    "source",
    [
        "a[c, :] -= v[c] * a[0, :]",
        "a[c + 1 :, c + 1 :] -= np.outer(a[c + 1 :, c], a[c, c + 1 :])",
        "a[1:-1, c] = v[1:-1] * a[1:-1, c + 1]",
        "a[c, c] -= a[c, :c] @ a[:c, c]",
        "v[c] = np.sqrt(np.abs(a[c, :c] - a[:c, c]).max())",
        "a[c, ::2] = a[c, 1::2][0]",
        "a[c - 1, c:] += a[c, c:] * a[c:, c]",
    ],
)
def test_the_usual_statements_need_no_temporary_and_no_clamp(source):
    counts = instructions(source)
    assert not counts["loop.alloc"] + counts["arith.select"] + counts["arith.minsi"]


def test_an_index_that_is_seen_to_wrap_is_not_guessed():
    assert instructions("v[c] = v[c - 2] + a[c, : c + 3].sum()")["loop.check"] <= 3


def test_arrays_that_a_loop_swaps_need_no_copy():
    counts = instructions("a[1:] = g[:-1, :1]; a, g = g, a")
    assert counts["loop.same"] and not counts["loop.alloc"]


def test_a_short_dimension_is_unrolled():
    function, make_arguments = prepared("v = A[i] - A[j]; A[i] += v * (v @ v)", SIZES["tiny"])
    (program,) = staged(function, make_arguments)[2]
    assert "scf.for" not in {instruction.name for instruction in walk(program)}


@pytest.mark.parametrize(("length", "step"), [(4, 1), (4, 3), (4, -2), (0, -1)])
def test_all_slices_of_a_short_vector(length, step):
    def summary(x, start, stop, step):
        part = x[start:stop:step]
        return len(part) + 10 * (part @ (1 + np.arange(len(part))))

    def slices(x, bounds, steps):
        found = []
        for start, stop, step in zip(*bounds, steps):
            found.append(summary(x, start, stop, step))
            found.append(summary(x, start, None, step))
            found.append(summary(x, None, stop, step))
        return found

    bounds = np.array(list(itertools.product((-6, -5, -4, -1, 0, 2, 3, 4, 5), repeat=2))).T
    arguments = np.arange(length) + 5, tuple(bounds), np.full(bounds.shape[1], step)
    assert staged(slices, lambda: arguments)[0] == slices(*arguments)


def random_view(rng, extents):
    """Of the matrix `S`, with these extents, and with offsets that are known only at run time."""
    entries = []
    for extent in extents:
        step = rng.choice([1, 1, 1, -1, 2])
        start = rng.randrange(6 - abs(step) * (extent - 1))
        base = rng.choice(["", "zero + ", "p[0] - p[0] + ", "int(q[2]) + "])
        piece = f"{base}{start}:{base}{start + abs(step) * (extent - 1) + 1}:{abs(step)}"
        entries.append((piece, step))
    if len(extents) == 1:
        entries.insert(rng.randrange(2), (rng.choice(["i", "j", "3", "p[1]"]), None))
    flips = ", ".join("::-1" if step == -1 else ":" for _, step in entries if step)
    return f"S{rng.choice(['', '', '.T'])}[{', '.join(x for x, _ in entries)}][{flips}]"


@pytest.mark.parametrize(
    "seed", [*range(40), *(pytest.param(n, marks=pytest.mark.slow) for n in range(40, 600))]
)
def test_random_assignments_within_one_matrix(seed):
    rng = random.Random(seed)
    extents = [rng.choice([2, 3, 3]) for _ in range(rng.choice([1, 2]))]
    target, first, second = (random_view(rng, x) for x in (extents, extents, extents[-1:]))
    value = rng.choice([first, f"{first} * {second}", f"{target} - {second}", f"{first}.copy()"])
    source = f"{target} {rng.choice(['=', '=', '+='])} {value}"
    assert not compare_with_numpy(source, SIZES["symbolic"]), source


def test_long_sums_are_as_accurate_as_numpys():
    def sums(single, double):
        return (
            single.sum(),
            single @ np.ones_like(single),
            double.sum(),
            double.reshape(8, -1).mean(),
        )

    arguments = np.full(2**21 + 8, 0.1, np.float32), np.full(2**21 + 8, 0.1)
    got, count = staged(sums, lambda: arguments, is_native=True)[0], len(arguments[0])
    np.testing.assert_allclose(got[:2], 0.1 * count, rtol=1e-6)
    np.testing.assert_allclose(got[2:], (0.1 * count, 0.1), rtol=1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_products_go_to_blas_whatever_their_strides_and_extents(dtype):
    def products(a, b):
        total = np.zeros(5)
        for n in range(0, len(a), 13):
            total[0] += (a[:n, :n] @ b[:n, 1 : n + 1]).sum()
            total[1] += (a[:, :n].T @ b[:, n:]).sum()
            total[2] += (a[::-1, :n] @ b[:n, ::2]).sum()
            total[3] += ((a + 1) @ b.T[: len(a)])[n, 0]
            total[4] += (np.stack((a, b))[:, None, :n] @ np.stack((b, a, b)))[1, 2].sum()
        return total

    arguments = tuple(np.random.default_rng(0).random((2, 40, 40), dtype))
    got, _, programs = staged(products, lambda: arguments, is_native=True)
    np.testing.assert_allclose(got, products(*arguments), rtol=1e-5)
    assert [x.name for x in walk(programs[-1])].count("loop.matmul") >= 5


def test_an_error_leaves_the_earlier_writes_done():
    def spread(rows, picks):
        for n in range(len(picks)):
            rows[n, :2] += 1
            rows[n, picks[n]] -= rows[0, :3]

    picks = np.tile(np.arange(3), (400, 1))
    picks[300, 2] = 50
    got, want = np.ones((2, 400, 50))
    for function, rows in ((mw.jit(spread), got), (spread, want)):
        with pytest.raises(IndexError, match="index 50 is out of bounds"):
            function(rows, picks)
    np.testing.assert_array_equal(got, want)


def test_the_manual_names_every_modelled_function():
    page = (Path(__file__).parents[3] / "docs" / "arrays-in-loops.md").read_text()
    named = set(re.findall(r"`(?:linalg\.)?(\w+)`", page))
    assert {function.__name__ for function in FUNCTIONS} <= named


OF_ANY_DTYPE = [
    "v.sum(), v.prod(0), v.mean(1), v.var(), v.cumsum(1), v.any(0), v @ v.T, np.trace(v)",
    "v * v, v + 1, v / 2, v * t, v**2, abs(v), v == u, v + h, np.where(M, v, 1), v.astype(bool)",
    "np.linalg.norm(v), np.outer(v[0], u), np.diff(v), np.count_nonzero(v), np.nonzero(v), v.imag",
    "np.array([v[0, 0], 1]), np.full_like(v, 3), np.vstack((v, N)), np.isclose(v, v[0])",
    "v[0] = 1; v[1] = b; v[M] = 0; v[2] *= v[0]; v[:, q] += v[0, 0]; v, np.triu(v)",
]
OF_REAL_DTYPES = [
    "v.max(), v.min(0), v.argmax(1), v.argmin(), np.sort(v[0]), np.median(v[0]), v > i",
    "np.clip(v, 1, 5), v // 3, v % 3, np.maximum(v, 2), np.maximum.accumulate(v), v.astype('f')",
]


def dtype_cases():
    for code in "?bBhHiIlLfdFD":
        marks = [pytest.mark.slow] * (code not in "?LF")
        for line in OF_ANY_DTYPE + OF_REAL_DTYPES * (code not in "FD"):
            yield pytest.param(code, line, marks=marks, id=f"{code}-{line[:30]}")


@pytest.mark.parametrize(("code", "line"), list(dtype_cases()))
def test_each_dtype(code, line):
    assert not compare_with_numpy(f"v = (N // 9).astype('{code}'); {line}", SIZES["symbolic"])


OF_ANY_LENGTH = [
    "x[:c] * y[:c] + A[:c, :1], x[:c] + y[:1], x[c - 1 :], x[c - 2 : c + 2], x[c::-1], x[-c:]",
    "x[:c].sum(), A[:c, :c].sum(0), A[:c, : c + 1].max(1), x[:c] @ y[:c], A[:c, :c] @ A[:c, :c].T",
    "np.zeros((c, 2)), np.eye(c), np.arange(c), x[:c].cumsum(), np.roll(x[:c], c - 2)",
    "x[:c][x[:c] > 0], x[p[:c]], A[:c][M[:c]], np.sort(x[:c]), np.concatenate((x[:c], y[c:]))",
    "A[:c].reshape(-1), A[:c, :2].flatten(), np.diag(A[:c]), np.tile(x[:c], c), np.diff(x[:c])",
    "np.searchsorted(np.arange(c), x), np.convolve(x[: c + 1], y[:3]), x[:c] + y[: min(c, 1)]",
    "x[:c] += x[:c][::-1]; y[c:] = y[: n - c]; A[c, :c] = A[:c, c]; B[c:, c:] -= B[c, c:]; c",
    "x[c - 1] += x[c - 2]; A[[c, 0]] = A[[0, c]]; h[-c:] = c; S[c] = S[:, c]; B[:c] = B[c - 1]; c",
]


@pytest.mark.parametrize("line", OF_ANY_LENGTH, ids=lambda line: line[:40])
def test_extents_that_a_counter_takes_through_0_and_1(line):
    *statements, result = line.split("; ")
    body = "; ".join([*statements, f"found.append(({result}))"])
    source = f"found = []\nfor c in range(m): {body}\nfound"
    assert not compare_with_numpy(source, SIZES["symbolic"])
