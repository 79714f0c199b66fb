"""The interpreter gives NumPy's results at every level, down to the `llvm` dialect."""

import numpy as np
import pytest
from checking import assert_same, floats, parse

import meshwright as mw
from meshwright.lowering.pipelines import LEVELS
from meshwright.scripts import mw_run
from meshwright.scripts.reference import interpreted


def layers(x, w):
    h = np.tanh(x @ w)
    return h / np.exp(h).sum(1, keepdims=True), h.argmax(0)


def lookups(table, rows):
    table = table.copy()
    np.add.at(table, rows, table[rows[::-1]])
    return np.cumsum(table, 0), table.prod(1)


def narrow_types(x, bits):
    return (x * x).max(), bits // 3 >> 1, (bits > 100).any(), bits.max(), bits.astype(np.float32)


def waves(z):
    return abs(z * z.conj() + 1j), z[::-1]


CASES = [
    (layers, [floats(5, 19), floats(19, 6)]),
    (lookups, [floats(5, 3), np.array([4, 0, -1, 2])]),
    (narrow_types, [floats(37, dtype=np.float16), np.arange(3, 250, 7, np.uint8)]),
    (waves, [floats(9) + 1j * floats(9, seed=1)]),
]


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(("function", "inputs"), CASES, ids=[f.__name__ for f, _ in CASES])
def test_every_level_gives_numpys_results(function, inputs, ranks):
    placed = {"mesh": mw.Mesh(ranks), "in_placements": ["S[0]", None][: len(inputs)]}
    lowered = mw.jit(function, **placed if ranks > 1 else {}).lower(*inputs)
    for level in LEVELS:
        assert_same(interpreted(parse(lowered.ir(level)), "main", inputs, {}), function(*inputs))


@pytest.mark.parametrize("level", ["kernel", "llvm"])
def test_a_bad_index_raises_at_the_low_levels(level):
    text = mw.jit(lambda x, i: x[i]).lower(floats(4), np.array([1])).ir(level)
    with pytest.raises(IndexError, match="out of bounds"):
        interpreted(parse(text), "main", [floats(4), np.array([4])], {})


CORE = """
func.func private @reverse(%x: memref<?xf32>, %y: memref<?xf32>, %n: index) -> i64 {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %last = arith.subi %n, %one : index
  scf.for %i = %zero to %n step %one {
    %j = arith.subi %last, %i : index
    %element = memref.load %x[%j] : memref<?xf32>
    memref.store %element, %y[%i] : memref<?xf32>
  }
  %fine = arith.constant 0 : i64
  func.return %fine : i64
}
func.func @main(%x: tensor<3x4xf32>) -> tensor<3x4xf32> {
  %0 = trace.vectorize @reverse(%x) as "(n)->(n)" : tensor<3x4xf32>
  func.return %0 : tensor<3x4xf32>
}
"""


def test_a_core_on_arrays_is_lowered_until_it_can_be_interpreted(tmp_path):
    assert_same(interpreted(parse(CORE), "main", [floats(3, 4)], {}), floats(3, 4)[:, ::-1])
    (path := tmp_path / "a.mlir").write_text(CORE)
    assert mw_run.main([str(path), "--check"]) == 0
