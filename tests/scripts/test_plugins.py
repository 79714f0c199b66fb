"""Users' passes in `mw-opt`, ours in `xdsl-opt`, and `--check-each`."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from checking import slow
from xdsl.dialects import arith

from meshwright.lowering.kernel.fuse import FusePass
from meshwright.scripts import mw_opt

MLP = str(Path(__file__).parents[2] / "examples" / "mlp.mlir")
PLUGIN = """
from dataclasses import dataclass
import numpy as np
import meshwright as mw

@dataclass(frozen=True)
class Expand(mw.Substitution):
    one: int = 1

    def substitute(self, op):
        if op.name == "trace.tanh":
            return op.trace(lambda x: self.one - 2 / (np.exp(2 * x) + 1))
"""
FILE = """
from dataclasses import dataclass
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import DiagnosticException
import meshwright as mw

@dataclass(frozen=True)
class Spoil(ModulePass):
    name = "spoil"
    what: str
    how: str = "drop"

    def apply(self, ctx, module):
        for op in [op for op in module.walk() if op.name == self.what]:
            if self.how == "refuse":
                raise mw.CompileError("forbidden", op)
            if self.how == "emit":
                op.emit_error("forbidden", DiagnosticException("forbidden"))
            assert self.how == "drop"
            for result in op.results:
                result.replace_all_uses_with(op.operands[0])
            op.parent.erase_op(op)
"""
SMALL = """func.func @f(%x: !trace.tensor<[n]xf32>, %y: tensor<5xf32>)
    -> (tensor<f32>, tensor<5xf32>) {
  %0 = trace.var %x axes [0] : tensor<f32>
  %1 = trace.tanh %y : tensor<5xf32>
  %2 = trace.add %1, %y : tensor<5xf32>
  func.return %0, %2 : tensor<f32>, tensor<5xf32>
}
"""


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    (tmp_path / "my_passes.py").write_text(PLUGIN)
    (record := tmp_path / "my_passes-1.0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: my-passes\nVersion: 1.0\n")
    points = "expand-tanh = my_passes:Expand\nbroken = my_passes:Absent\nodd = my_passes:np"
    (record / "entry_points.txt").write_text(f"[meshwright.passes]\n{points}\n")
    (tmp_path / "spoil.py").write_text(FILE)
    (tmp_path / "small.mlir").write_text(SMALL)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)


def test_a_pass_from_an_entry_point(capsys):
    assert mw_opt.main(["small.mlir", "-p", "expand-tanh", "--check-each"]) == 0
    assert "trace.exp" in (printed := capsys.readouterr().out) and "tanh" not in printed
    for name, message in (("broken", "cannot load the pass broken"), ("odd", "not a class")):
        assert mw_opt.main(["small.mlir", "-p", name]) == 1
        assert message in capsys.readouterr().err


def test_stock_xdsl_opt_has_our_dialects_and_passes():
    command = [Path(sys.executable).with_name("xdsl-opt"), MLP, "-p", "lower-to-coll"]
    assert "coll.all_reduce" in subprocess.check_output(command, text=True)


@pytest.mark.slow
def test_every_pass_of_the_pipeline_keeps_the_result():
    assert mw_opt.main([MLP, "-p", "lower-to-llvm", "--check-each", "-o", "out.mlir"]) == 0


def test_check_each_names_a_wrong_rewrite_of_a_trace(capsys):
    passes = "trace-decompose,expand-tanh{one=2},lower-to-llvm"
    assert mw_opt.main(["small.mlir", "-p", passes, "--check-each", "-o", "out.mlir"]) == 1
    assert "small.mlir:1:1: error: expand-tanh changes the result of @f: result 1 differs" in (
        capsys.readouterr().err
    )
    assert not Path("out.mlir").exists()


def test_check_each_names_a_wrong_rewrite_of_a_kernel(capsys, monkeypatch):
    def wrongly(self, context, module, right=FusePass.apply):
        right(self, context, module)
        last = [op for op in module.walk() if isinstance(op, arith.AddfOp)][-1]
        last.operands = [last.lhs, last.lhs]

    monkeypatch.setattr(FusePass, "apply", wrongly)
    assert mw_opt.main(["small.mlir", "-p", "lower-to-llvm", "--check-each", "--size", "n=3"]) == 1
    printed = capsys.readouterr().err
    assert "error: kernel-fuse changes the result of @f" in printed and "note" not in printed


def test_check_each_refuses_what_it_cannot_run(capsys):
    Path("a.mlir").write_text(
        SMALL.replace(
            "var %x axes [0] : tensor<f32>", "argreduce max %x axes [0] : tensor<i64>"
        ).replace("tensor<f32>", "tensor<i64>")
    )
    assert mw_opt.main(["a.mlir", "--check-each", "--size", "n=0"]) == 1
    assert "a.mlir:3:3: error: --check-each cannot run @f" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("refuse", "forbidden"),
        ("emit", "forbidden"),
        ("x", "spoil raised AssertionError at spoil.py:19"),
    ],
)
def test_the_error_of_a_loaded_pass_is_at_its_op(how, message, capsys):
    passes = f'spoil{{what="trace.tanh" how={how}}}'
    assert mw_opt.main(["small.mlir", "--load", "spoil.py", "-p", passes]) == 1
    assert f"small.mlir:4:3: error: {message}" in capsys.readouterr().err


REPLICATED = """dist.mesh @m [2]
func.func @f(%x: tensor<2xf32>) -> tensor<2xf32> attributes
    {dist.signature = (!dist.tensor<4xf32, @m, "S[0]">) -> !dist.tensor<2xf32, @m, "R">} {
  %0 = coll.broadcast %x over @m [0] root 0 : tensor<2xf32>
  func.return %0 : tensor<2xf32>
}"""


@pytest.mark.parametrize(
    ("text", "first", "dropped", "message"),
    [
        (SMALL, "lower-to-kernel", "kernel.map", "spoil changes the result of @f"),
        slow(SMALL, "lower-to-llvm", "llvm.store", "spoil"),
        (REPLICATED, "cse", "coll.broadcast", "rank 1 differs from its replica"),
    ],
    ids=["unwritten", "crash or hang", "replicas"],
)
def test_check_each_notices_what_is_left_out(text, first, dropped, message, capsys, monkeypatch):
    monkeypatch.setattr("meshwright.scripts.each_pass.PATIENCE_SECONDS", 0)
    Path("a.mlir").write_text(text)
    assert mw_opt.main(["a.mlir", "-p", first, "-o", "b.mlir"]) == 0
    passes = f'spoil{{what="{dropped}"}}'
    assert mw_opt.main(["b.mlir", "--load", "spoil.py", "-p", passes, "--check-each"]) == 1
    assert message in capsys.readouterr().err


def test_check_each_takes_inputs_and_says_when_they_show_nothing(capsys):
    np.savez("in.npz", y=np.ones(5, np.float32), x=np.full(3, np.nan, np.float32))
    assert mw_opt.main(["small.mlir", "-p", "cse", "--check-each", "--input", "in.npz"]) == 0
    assert "warning: result 0 of @f is all NaN" in capsys.readouterr().err
