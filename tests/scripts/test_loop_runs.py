"""`mw-run` on loop functions."""

import numpy as np
import pytest

from meshwright.scripts import mw_opt, mw_run

PREFIX_SUMS = """
func.func @sums(%a: memref<?xf32>, %n: i64) attributes {loop.function} {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %none = arith.constant 0.0 : f32
  %view = loop.view %a, %zero, %one : !loop.view<1, f32>
  %total = scf.for %i = %zero to %n step %one iter_args(%sum = %none) -> (f32) : i64 {
    %x = loop.load %view, %i : f32
    %more = arith.addf %sum, %x : f32
    loop.store %view, %i, %more
    scf.yield %more : f32
  }
  %end = loop.state 3 (%total, %a)
  loop.leave %end reason 2
  func.return
}
"""
ARRAY = np.arange(4, dtype=np.float32)


@pytest.fixture(autouse=True)
def program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sums.mlir").write_text(PREFIX_SUMS)


def run(inputs, *options, file="sums.mlir"):
    np.savez("in.npz", *inputs)
    return mw_run.main([file, *(["--input", "in.npz"] if inputs else []), *options])


def test_the_results_are_the_state_and_the_arrays(capsys):
    assert run([ARRAY, 3], "--check", "--output", "total.npy", "a.npy") == 0
    assert capsys.readouterr().out.startswith("exit: site 3, reason 2\ncheck passed")
    assert (np.load("total.npy").tolist(), np.load("a.npy").tolist()) == (3, [0, 1, 3, 3])


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ([], [], "takes 2 inputs, not 0; give --input"),
        ([ARRAY, 3.0], [], "holds float64, but the function takes int64"),
        ([ARRAY, [3]], [], "is an array, but i64 is a scalar"),
        ([ARRAY, 5], ["--check"], "8:5: error: loop.load: the element 4 lies outside memory of 4"),
        ([ARRAY, 3], ["--function", "other"], "no loop function @other; choose one of sums"),
        ([ARRAY, 3], ["--output", "one.npy"], "has left 2 results, not 1"),
    ],
)
def test_refusals(capsys, inputs, options, message):
    assert run(inputs, *options) == 1
    assert message in capsys.readouterr().err


def test_the_levels_of_tensors_are_refused(capsys):
    assert mw_opt.main(["sums.mlir", "-p", "lower-to-dist"]) == 1
    assert "does not work on a loop function; run lower-loops" in capsys.readouterr().err
    assert mw_opt.main(["sums.mlir", "-p", "lower-to-llvm", "-o", "low.mlir"]) == 0
    assert run([ARRAY, 3], file="low.mlir") == 1
    assert "takes a loop function before convert-loop-to-llvm" in capsys.readouterr().err
