"""Names from users' files stay text in every output."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from checking import floats

import meshwright as mw
from meshwright.scripts import mw_opt, mw_plan, mw_run

ODD = [
    '<script>&"</text>]]>',
    "a b\\22\\",
    "größe 函数",
    "'; %s {0} $x",
    "llvm.trap",
    "exp",
    "mw_fail",
]


def symbol(name):
    return '@"' + "".join(f"\\{byte:02X}" for byte in name.encode()) + '"'


def module(name):
    type_ = f'!dist.tensor<4xf32, {symbol(name + "!")}, "S[0]">'
    return f"""dist.mesh {symbol(name + "!")} [2] names [{symbol(name)[1:]}]
    func.func private {symbol(name)}(%x: f32) -> f32 {{
      %0 = math.exp %x : f32
      func.return %0 : f32
    }}
    func.func {symbol(name + "?")}(%x: {type_}) -> tensor<f32> {{
      %0 = trace.vectorize {symbol(name)}(%x) : tensor<4xf32>
      %1 = trace.reduce sum %0 axes [0] : tensor<f32> loc({symbol(name)[1:]}:1:1)
      func.return %1 : tensor<f32>
    }}"""


@pytest.mark.parametrize("name", [*ODD[:3], "llvm", "exp"])
def test_names_in_ir(name, tmp_path, capsys):
    (path := tmp_path / "a.mlir").write_text(module(name))
    np.save(tmp_path / "x.npy", x := floats(4))
    for passes in ("lower-to-chunk", "lower-to-llvm"):
        lowered, result = str(tmp_path / "b.mlir"), str(tmp_path / "y.npy")
        assert mw_opt.main([str(path), "-p", passes, "--print-debuginfo", "-o", lowered]) == 0
        assert mw_run.main([lowered, "--input", str(tmp_path / "x.npy"), "--output", result]) == 0
        assert np.load(result) == pytest.approx(np.exp(x).sum())
    assert mw_opt.main([str(path), "-p", "lower-to-chunk", "-t", "manifest"]) == 0
    (launch,) = json.loads(capsys.readouterr().out)["launches"]
    assert (launch["function"], launch["location"]) == (name + "?", f"{name}:1:1")


TASK = """func.func private {0}(%y: memref<?xf64>, %b: index, %e: index) {{
  %one = arith.constant 1.0 : f64
  %v = math.sinh %one : f64
  memref.store %v, %y[%b] : memref<?xf64>
  func.return
}}
func.func private @sinh(%x: f64) -> f64 {{ func.return %x : f64 }}
func.func private @mw_note_step(%x: f64) -> f64 {{ func.return %x : f64 }}
func.func @main() -> !kernel.buffer<1xf64> {{
  %y = kernel.alloc : !kernel.buffer<1xf64>
  kernel.launch {0}(%y) sizes [] items 1 work 1
  func.return %y : !kernel.buffer<1xf64>
}}"""


@pytest.mark.parametrize("name", [*ODD, "mw.main"])
def test_a_function_replaces_none_of_the_runtime(name, tmp_path, capsys):
    (path := tmp_path / "a.mlir").write_text(TASK.format(symbol(name)))
    assert mw_run.main([str(path)]) == 0
    assert "[1.17520119]" in capsys.readouterr().out


@pytest.mark.parametrize("name", ODD)
def test_names_of_plans(name, tmp_path):
    plan = mw.Plan.make("allgather", 2, "ring").to_dict() | {"name": name, "collective": name}
    del plan["gpus"][0]["threadblocks"][0]["ops"][0]
    (path := tmp_path / f"{name.replace('/', '')}.json").write_text(json.dumps(plan))
    assert mw_plan.main(["show", str(path), "-o", str(tmp_path / "a.svg")]) == 0
    picture = ElementTree.parse(tmp_path / "a.svg").getroot()
    assert name in "".join(picture.itertext())
    assert not any(own.tag.endswith("script") for own in picture.iter())

    mw.Plan.make("allgather", 2, "ring", name=name).save(path)
    assert mw_opt.main([str(path), "-o", str(tmp_path / "a.mlir")]) == 0
    assert mw.Plan.load(tmp_path / "a.mlir").to_dict()["name"] == name
    assert mw_plan.main(["run", str(path)]) == 0


def test_a_name_must_be_printable(tmp_path):
    text = mw.Plan.make("allgather", 2, "ring", name="x").ir().replace("@x", symbol("a\x01\x0b"))
    (path := tmp_path / "a.mlir").write_text(text)
    with pytest.raises(mw.CompileError, match=r"a.mlir:1:1: .*not printable"):
        mw.Plan.load(path)


def test_python_names_of_any_script(tmp_path):
    def größe(höhe, α):
        return höhe * α

    (path := tmp_path / "a.mlir").write_text(mw.jit(größe).lower(floats(3), floats(3)).ir("trace"))
    assert mw_run.main([str(path), "--check"]) == 0
