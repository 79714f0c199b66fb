"""Results are stored as NumPy stores them, so that the same reshapes are views."""

import numpy as np
import pytest
from checking import assert_same, floats
from layout_cases import CASES, laid_out, layout

import meshwright as mw


@pytest.mark.parametrize("case", CASES)
def test_a_result_is_laid_out_as_in_numpy(case):
    function, rng = eval(f"lambda x, y, i: {case}"), np.random.default_rng(0)
    for shape in [(2, 3, 4, 3), (3, 3, 2, 4), (4, 2, 3, 2), (2, 4, 2, 3), (3, 1, 2, 2)]:
        operands = [laid_out(rng, shape, dtype) for dtype in (float, float, int)]
        with mw.tracing(engine="interpreter"):
            found, expected = mw.jit(function)(*operands), function(*operands)
        assert_same(found, expected)
        assert layout(found) == layout(expected)
        assert np.shares_memory(found, operands[0]) == np.shares_memory(expected, operands[0])


@pytest.mark.parametrize(
    "make",
    [
        lambda x: np.einsum("ijk,ijk->ijk", x.T, x.T),
        lambda x: np.copy(np.broadcast_to(x[0, 0], (3, 4))),
        lambda x: x[None].repeat(2, 0).swapaxes(0, 1) @ x[0].T,
    ],
)
def test_compiled_code_writes_through_a_ravel_only_where_numpy_does(make):
    def function(x):
        made = make(x)
        made.ravel()[1] = 7
        made.ravel("K")[2] = 9
        return made

    jitted, x = mw.jit(function, strict=True), floats(2, 3, 4)
    for _ in range(2):
        assert_same(jitted(x), function(x))


def test_a_copy_of_a_dense_array_sets_no_pattern_for_a_broadcast_one():
    def copies(x):
        return np.copy(x).strides, np.copy(np.broadcast_to(x[0], x.shape)).strides

    assert mw.jit(copies)(floats(3, 4)) == copies(floats(3, 4))
