"""`mw-opt` and `mw-run` as people use them."""

import codecs
import pickle
from pathlib import Path

import numpy as np
import pytest
from checking import assert_same, floats
from ml_dtypes import bfloat16

from meshwright.scripts import mw_opt, mw_run

MLP = Path(__file__).parents[2] / "examples" / "mlp.mlir"
TAKE = """func.func @pick(%t: !trace.tensor<[n]xf32>, %i: tensor<2xi64>) -> tensor<2xf32> {
  %0 = trace.take %t, %i axis 0 : tensor<2xf32>
  func.return %0 : tensor<2xf32>
}
"""


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.mlir").write_text(TAKE)


@pytest.mark.parametrize("main", [mw_opt.main, mw_run.main])
@pytest.mark.parametrize(
    ("old", "new", "first_line"),
    [
        ("axis 0", "axis 3", "a.mlir:2:3: error: trace.take: axis 3 is out of range"),
        ("axis 0", "axes 0", "a.mlir:2:26: error: Expected 'axis'"),
        ("%t, %i axis", "%t, %j axis", "a.mlir:2:23: error: %j is used before its definition"),
        ("trace.take", "trace.grab", "a.mlir:2:8: error: there is no op named trace.grab"),
        ("  func.return %0 : tensor<2xf32>\n", "", "a.mlir:2:3: error: trace.take: Operation"),
        ("%0 : tensor<2xf32>\n}", "%0 : tensor<2x", "a.mlir:3:29: error: "),
        ("%0 = ", '"a string that is not closed ', "a.mlir:2:3: error: End of file reached"),
        ("}\n", "}\nfunc.func private @pick()", 'a.mlir:5:1: error: a symbol named "pick" is'),
        ("func.func", "`", "a.mlir:1:1: error: Unexpected character"),
    ],
)
def test_a_fault_gets_its_place_its_line_and_status_1(main, old, new, first_line, capsys):
    text = TAKE.replace(old, new)
    Path("a.mlir").write_text(text)
    assert main(["a.mlir"]) == 1
    message, line, caret = capsys.readouterr().err.splitlines()
    assert message.startswith(first_line)
    _, row, column, *_ = message.split(":")
    assert (line, caret) == (text.splitlines()[int(row) - 1], " " * (int(column) - 1) + "^")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["missing.mlir"], 1, "cannot read missing.mlir"),
        (["a.mlir", "-p", "kernel-fuze"], 1, "did you mean kernel-fuse"),
        (["a.mlir", "-p", "kernel-fuse{"], 1, "-p takes passes and their options"),
        (["a.mlir", "-p", "lower-to-kernel,kernel-vectorize{bits=7}"], 1, "bits=128, 256 or 512"),
        (["a.mlir", "-p", "convert-kernel-to-llvm"], 1, "run lower-to-kernel first"),
        ([str(MLP), "-t", "plan"], 1, "run lower-to-chunk first"),
    ],
)
def test_a_failed_command_leaves_its_output_file_alone(arguments, status, message, capsys):
    Path("out").write_text("precious")
    assert mw_opt.main([*arguments, "-o", "out"]) == status
    assert message in capsys.readouterr().err
    assert Path("out").read_text() == "precious"


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + TAKE.encode(),
        TAKE.replace("\n", "\r\n").replace("  ", "\t").encode(),
        ("// größe\n" + TAKE).replace("\n", "\r").encode("cp1252"),
        TAKE.encode("utf-16"),
    ],
)
def test_files_as_editors_save_them(saved, capsys):
    Path("b c.txt").write_bytes(saved)
    assert mw_opt.main(["a.mlir"]) == 0
    clean = capsys.readouterr().out
    assert mw_opt.main(["b c.txt"]) == 0
    assert capsys.readouterr().out == clean


@pytest.mark.parametrize(
    ("name", "shown"),
    [("größe.mlir",) * 2, ("gr\udcf6.mlir", "gr\ufffd.mlir")],
    ids=["utf-8", "latin-1"],
)
def test_locations_in_files_of_any_name_come_back(name, shown, capsys):
    Path(name).write_text(TAKE)
    assert mw_opt.main([name, "-p", "lower-to-llvm", "--print-debuginfo", "-o", "b"]) == 0
    assert mw_run.main(["b", "--size", "n=0"]) == 1
    assert capsys.readouterr().err.startswith(f"{shown}:2:3: error: an index is out of bounds")


def test_a_call_of_nothing_is_refused_at_its_line(capsys):
    body = "{\n  kernel.call @absent(%b)\n  func.return\n}"
    Path("a.mlir").write_text(f"func.func @f(%b: !kernel.buffer<f32>) {body}")
    assert mw_run.main(["a.mlir"]) == 1
    assert capsys.readouterr().err.startswith("a.mlir:2:3: error: @absent is called, but is not")


def test_run_binds_symbols_from_inputs_of_any_byte_order(capsys):
    table = floats(5)
    np.save("t.npy", table.astype(">f4"))
    np.save("i.npy", np.array([4, -5]))
    assert mw_run.main(["a.mlir", "--input", "t.npy", "i.npy", "--output", "y.npy", "--check"]) == 0
    assert "check passed" in capsys.readouterr().out
    assert_same(np.load("y.npy"), table[[4, 0]])


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        (np.array([0, 5]), "a.mlir:2:3: error: an index is out of bounds"),
        (np.array([0, 1, 2]), "input 1 has shape (3,), not (2,)"),
        (np.array([0.0, 1.0]), "i.npy holds float64, but the function takes int64"),
        (np.array([None, 1]), "i.npy is not a whole .npy or .npz file of numbers: it holds pick"),
    ],
)
def test_run_refuses_wrong_inputs(indices, message, capsys):
    np.save("t.npy", floats(5))
    np.save("i.npy", indices)
    assert mw_run.main(["a.mlir", "--input", "t.npy", "--input", "i.npy"]) == 1
    assert message in capsys.readouterr().err


def test_run_makes_inputs_up_when_it_knows_their_sizes(capsys):
    assert mw_run.main([str(MLP), "--check"]) == 0
    assert mw_run.main(["a.mlir", "--size", "n=4", "--check"]) == 0
    assert mw_run.main(["a.mlir"]) == 1
    assert "give --input, or --size for n" in capsys.readouterr().err


def test_check_notices_a_wrong_result(monkeypatch, capsys):
    honest = mw_run.interpreted
    monkeypatch.setattr(mw_run, "interpreted", lambda *args: [honest(*args)[0] + 0.01])
    assert mw_run.main([str(MLP), "--check"]) == 1
    assert "result 0 differs from the interpreter's" in capsys.readouterr().err


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_fills_the_arguments_by_name_or_in_order(save):
    table, indices = floats(10)[::2].astype(">f4"), np.array([3, 0], ">i8")
    save("named.npz", i=indices, t=table)
    save("in order.npz", table, indices)
    for name in ("named.npz", "in order.npz"):
        assert mw_run.main(["a.mlir", "--input", name, "--output", "out.npz"]) == 0
        assert_same(np.load("out.npz")["arr_0"], floats(10)[[6, 0]])


def test_names_in_an_archive_are_never_guessed_at(capsys):
    body = "%0 = trace.subtract %w_2, %w_1 : tensor<i64> return %0 : tensor<i64>"
    Path("a.mlir").write_text(
        f"func.func @f(%w_2: tensor<i64>, %w_1: tensor<i64>) -> tensor<i64> {{ {body} }}"
    )
    np.savez("both.npz", w_1=1, w_2=5)
    np.savez("one.npz", w_1=1, w=5)
    assert mw_run.main(["a.mlir", "--input", "both.npz"]) == 0
    assert capsys.readouterr().out.endswith("\n4\n")
    assert mw_run.main(["a.mlir", "--input", "one.npz"]) == 1
    assert "name them all after w_2, w_1, or none" in capsys.readouterr().err


@pytest.mark.parametrize(("element", "dtype"), [("f32", np.float32), ("bf16", bfloat16)])
def test_any_layout_comes_back_as_it_was(element, dtype):
    type_, x = f"tensor<2x3x{element}>", np.asfortranarray(floats(2, 3).astype(dtype))
    Path("a.mlir").write_text(f"func.func @f(%x: {type_}) -> {type_} {{ return %x : {type_} }}")
    np.save("x.npy", x)
    assert mw_run.main(["a.mlir", "--input", "x.npy", "--output", "y"]) == 0
    assert_same(np.load("y").view(dtype), x)


class Witness:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_a_pickle_is_never_loaded(capsys):
    np.savez("a.npz", np.array([Witness()]), np.zeros(2, int))
    Path("b.npy").write_bytes(pickle.dumps(Witness()))
    for name in ("a.npz", "b.npy"):
        assert mw_run.main(["a.mlir", "--input", name]) == 1
        assert f"{name} is not a whole .npy or .npz file of numbers" in capsys.readouterr().err
    assert not Path("unpickled").exists()


def test_no_result_is_saved_unless_all_can_be(capsys):
    two = TAKE.replace("-> tensor<2xf32>", "-> (tensor<2xf32>, tensor<2xi64>)")
    Path("a.mlir").write_text(
        two.replace("return %0 : tensor<2xf32>", "return %0, %i : tensor<2xf32>, tensor<2xi64>")
    )
    Path("y.npy").write_text("precious")
    assert mw_run.main(["a.mlir", "--size", "n=3", "--output", "y.npy", "absent/z.npy"]) == 1
    assert "cannot write absent/z.npy" in capsys.readouterr().err
    assert sorted(map(str, Path().iterdir())) == ["a.mlir", "y.npy"]
    assert Path("y.npy").read_text() == "precious"


def test_timing_reports_each_step_and_leaves_the_output_alone(capsys):
    assert mw_opt.main([str(MLP), "-p", "lower-to-coll"]) == 0
    plain = capsys.readouterr().out
    assert mw_opt.main([str(MLP), "-p", "lower-to-coll", "--timing"]) == 0
    timed = capsys.readouterr()
    steps = [line.partition(":")[0] for line in timed.err.splitlines()]
    assert timed.out == plain and {"parsing", "dist-partition", "verifying"} < set(steps)
    assert steps[-1] == "total"


def test_assembly_is_written_for_the_llvm_level_only(capsys):
    assert mw_opt.main(["a.mlir", "-p", "lower-to-llvm", "-t", "asm"]) == 0
    assert "mw.pick:" in capsys.readouterr().out
    assert mw_opt.main(["a.mlir", "-t", "asm"]) == 1
    assert "run lower-to-llvm first" in capsys.readouterr().err
