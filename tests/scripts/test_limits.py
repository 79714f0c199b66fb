"""Past each stated limit comes a refusal with its place, before any great work."""

import io
import re
from pathlib import Path

import numpy as np
import pytest
from checking import check_interpreted

import meshwright as mw
from meshwright.dialects.support import limits, text_files
from meshwright.lowering.dist.moves import sample_ranks
from meshwright.scripts import mw_opt, mw_plan, mw_run


def taking(type_, head=""):
    return f"{head}\nfunc.func @f(%x: {type_}) -> {type_} {{ func.return %x : {type_} }}"


def nested(depth):
    return "builtin.module {" * depth + "}" * depth


def spread(ranks, size):
    whole = f'!dist.tensor<{size}xf32, @m, "R">'
    return f"""dist.mesh @m [{ranks}]
    func.func @f(%x: tensor<f32>) -> {whole} {{
      %0 = trace.broadcast %x : {whole}
      func.return %0 : {whole}
    }}"""


ALIASES = "#a0 = [1]\n" + "".join(f"#a{n + 1} = [#a{n}, #a{n}]\n" for n in range(60))
SUMS = [f"a{n} + b{n}" for n in range(40)]


@pytest.mark.parametrize(
    ("main", "text", "message"),
    [
        (mw_opt.main, nested(limits.MOST_NESTING + 1), "nest deeper than the limit of 64"),
        (mw_opt.main, "[" * 10**5, "nest deeper than the limit of 64"),
        (mw_opt.main, taking(f"!trace.tensor<[{'-' * 10**4}n]xf32>"), "nests too deeply"),
        (mw_opt.main, ALIASES, "passes the limit of 128 MiB"),
        (mw_opt.main, "#a = dense<0> : tensor<99999999999xi8>", "passes the limit of 128 MiB"),
        (mw_opt.main, "#a = 1 : i99999999999", "at most 4096 bits"),
        (mw_opt.main, taking(f"tensor<{'1x' * 65}f32>"), "at most 64 dimensions"),
        (mw_opt.main, taking("tensor<4294967296x0x4294967296xf32>"), "fewer than 2**59 elements"),
        (mw_opt.main, taking(f"!trace.tensor<[({')*('.join(SUMS)})]xf32>"), "terms"),
        (mw_opt.main, taking(f"!trace.tensor<[{']x['.join(SUMS)}]xf32>"), "terms"),
        (mw_opt.main, taking("vector<2147483648xi1>"), "1 to 1024 lanes"),
        (mw_opt.main, "dist.mesh @m [1024, 1025]", "at most 1048576 ranks and 8 axes"),
        (mw_opt.main, f"dist.mesh @m {[1] * 9}", "at most 1048576 ranks and 8 axes"),
        (mw_run.main, spread(1025, 4), "at most 1024 ranks can run as threads"),
        (mw_run.main, spread(1000, 2**32), "results and intermediate arrays would take"),
        (mw_run.main, taking(f"tensor<{2**50}xf32>"), "random inputs would take"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_file_past_a_limit(main, text, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("a.mlir").write_text(text)
    assert main(["a.mlir"]) == 1
    assert re.match(rf"a.mlir:\d+:\d+: error: .*{re.escape(message)}", capsys.readouterr().err)


def test_the_deepest_file_works(tmp_path):
    (path := tmp_path / "a.mlir").write_text(nested(limits.MOST_NESTING))
    assert mw_opt.main([str(path), "-p", "lower-to-dist", "--print-op-generic"]) == 0


@pytest.mark.parametrize("arguments", [["check", "/dev/zero"], ["show", "-"]])
def test_an_endless_file_is_not_read_to_its_end(arguments, monkeypatch, capsys):
    monkeypatch.setattr(text_files, "MOST_FILE_BYTES", 2**20)
    with open("/dev/zero", "rb") as zeros:
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(zeros))
        assert mw_plan.main(arguments) == 1
    assert "is larger than the limit of 1 MiB" in capsys.readouterr().err


def test_the_most_axes_are_planned_at_few_ranks():
    assert len(sample_ranks(mw.Mesh((4,) * limits.MOST_MESH_AXES))) < 64
    x = np.arange(36.0).reshape(6, 6)
    f = mw.jit(lambda x: x @ x, mesh=mw.Mesh((3, 2, 3, 2)), in_placements="S[0], S[1], S[1], R")
    check_interpreted(f.lower(x), [x], x @ x)


def test_python_meets_the_same_limits():
    x = np.ones(4)
    with pytest.raises(ValueError, match="at most 1048576 ranks"):
        mw.Mesh((10**6, 10**6))
    wide = mw.jit(np.tanh, mesh=mw.Mesh(2000))
    assert "tanh" in wide.lower(x).ir("coll")
    with pytest.raises(ValueError, match="at most 1024 ranks can run as threads"):
        wide(x)
    with pytest.raises(MemoryError, match="would take"):
        mw.jit(lambda x: x[:, None] + np.arange(2.0**42), strict=True)(x)
