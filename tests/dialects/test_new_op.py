"""The manual's structural op works from one file, and an op that lacks a rule is refused."""

import re
from pathlib import Path

import numpy as np
import pytest
from checking import assert_same, floats, run
from xdsl.ir import Dialect
from xdsl.irdl import irdl_op_definition
from xdsl.parser import Parser

import meshwright as mw
from meshwright import extend as ext
from meshwright.dialects.registry import new_context
from meshwright.dialects.verify import verify_module
from meshwright.lowering.grad.vjp import VjpPass
from meshwright.lowering.pipelines import LowerToColl
from meshwright.scripts import mw_run
from meshwright.targets.interpreter.functions import interpret

PAGE = (Path(__file__).parents[2] / "docs" / "writing-passes.md").read_text()
(ROLL,) = re.findall(r"(?s)```python\n(# roll\.py\n.*?)```", PAGE)
exec(ROLL, EXAMPLE := {"__name__": "roll"})


@irdl_op_definition
class BareOp(ext.TraceOp):
    name = "test_ops.bare"
    assembly_format = f"{ext.INPUTS} {ext.RESULT}"

    def factor_map(self):
        return ext.factors.along(self.ndim, [])


@irdl_op_definition
class ReverseOp(ext.TraceOp, ext.Evaluable, ext.Bufferizable):
    """It has a window factor, and no rule for that."""

    name = "test_ops.reverse"
    assembly_format = f"{ext.INPUTS} {ext.RESULT}"
    meaning = staticmethod(lambda shape, dtype, x: x[::-1])

    def factor_map(self):
        return ext.factors.along(1, [0])

    def bufferize(self, buffers):
        (i,), (length,) = ext.loop_indices(1), self.shapes[0]
        return buffers.view(self.inputs[0]).indexed([length - 1 - i])


def module_of(op, shape="5x7xf64", placement=None):
    """`op * x`. With a placement, `x` and the result lie so on three ranks."""
    plain = f"tensor<{shape}>"
    type_ = f'!dist.tensor<{shape}, @mesh, "{placement}">' if placement else plain
    plain = f"!trace.{plain}" if "n" in shape else plain
    type_ = type_ if placement else plain
    context = new_context()
    context.load_dialect(EXAMPLE["Cyclic"])
    context.load_dialect(Dialect("test_ops", [BareOp, ReverseOp]))
    text = f"""{"dist.mesh @mesh [3]" if placement else ""}
    func.func @main(%x: {type_}) -> {type_} {{
      %0 = {op} : {plain}
      %1 = trace.multiply %0, %x : {type_}
      func.return %1 : {type_}
    }}"""
    verify_module(module := Parser(context, text).parse_module())
    return module


def check(module, inputs, expected):
    assert_same(interpret(module, inputs), expected)
    assert_same(run(module.clone(), inputs), expected)


def only(module, name):
    """A copy with just this function, as its `main`."""
    module = module.clone()
    for op in [op for op in module.ops if op.name == "func.func"]:
        if op.sym_name.data == name:
            op.sym_name = type(op.sym_name)("main")
        else:
            module.body.block.erase_op(op)
    return module


@pytest.mark.parametrize("placement", [None, "S[0]", "S[1]"])
def test_it_runs_and_has_a_gradient(placement):
    module = module_of("cyclic.roll %x by 2 axis 1", placement=placement)
    x, cotangent = floats(2, 5, 7, dtype=np.float64)
    check(module, [x], [np.roll(x, 2, 1) * x])
    VjpPass().apply(new_context(), module)
    _, *residuals = run(only(module, "main.forward"), [x])
    gradient = cotangent * np.roll(x, 2, 1) + np.roll(cotangent * x, -2, 1)
    check(only(module, "main.backward"), [*residuals, cotangent], [gradient])


def test_only_a_split_along_its_axis_needs_communication():
    for placement, communicates in (("S[0]", False), ("S[1]", True)):
        module = module_of("cyclic.roll %x by 2 axis 1", placement=placement)
        LowerToColl().apply(new_context(), module)
        assert ("coll." in str(module)) == communicates


@pytest.mark.parametrize(
    ("element", "dtype"), [("f16", np.float16), ("complex<f32>", np.complex64)]
)
def test_it_moves_every_dtype(element, dtype):
    x = (floats(5, 7) * (1 + 2j if dtype is np.complex64 else 1)).astype(dtype)
    check(module_of("cyclic.roll %x by 4 axis 0", f"5x7x{element}"), [x], [np.roll(x, 4, 0) * x])


def test_its_requirements_are_checked():
    with pytest.raises(mw.CompileError, match=r"cyclic\.roll: the shift is longer than the axis"):
        module_of("cyclic.roll %x by 6 axis 0")
    module, x = module_of("cyclic.roll %x by 3 axis 0", "[n]xf32"), floats(4)
    check(module, [x], [np.roll(x, 3) * x])
    with pytest.raises(ValueError, match="the shift is longer than the axis"):
        run(module, [x[:2]])


def test_it_comes_from_an_entry_point(tmp_path, monkeypatch):
    (tmp_path / "roll.py").write_text(ROLL)
    (tmp_path / "roll.mlir").write_text(str(module_of("cyclic.roll %x by 1 axis 0")))
    (record := tmp_path / "roll-1.0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: roll\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text("[meshwright.dialects]\ncyclic = roll:Cyclic\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert mw_run.main([str(tmp_path / "roll.mlir"), "--check"]) == 0


def test_a_window_without_a_rule_is_gathered():
    x = floats(7)
    check(module_of("test_ops.reverse %x", "7xf32", "S[0]"), [x], [x[::-1] * x])


@pytest.mark.parametrize(
    ("attempt", "element", "message"),
    [
        (interpret, "f32", "the interpreter cannot run test_ops.bare"),
        (run, "f32", "convert-coll-to-kernel cannot handle test_ops.bare"),
        (run, "complex<f32>", "test_ops.bare has no rule for complex numbers"),
        (lambda m, _: VjpPass().apply(new_context(), m), "f32", "test_ops.bare has no gradient"),
    ],
)
def test_an_op_that_lacks_a_rule_is_refused_by_name(attempt, element, message):
    with pytest.raises(mw.CompileError, match=message):
        attempt(module_of("test_ops.bare %x", f"3x{element}"), [floats(3)])


def test_an_interface_needs_its_method():
    @irdl_op_definition
    class ForgetfulOp(ext.PrimitiveOp):
        name = "test_ops.forgetful"

    with pytest.raises(TypeError, match=r"bufferize.*vjp"):
        ForgetfulOp.create()


ROLLED_GRADIENT = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = cyclic.roll %x by 1 axis 0 : tensor<4xf32>
  %g = trace.pullback(%y) with(%x) to(%x) : tensor<4xf32>
  %z = trace.add %y, %g : tensor<4xf32>
  func.return %z : tensor<4xf32>
}"""


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("self.axes", "a rule of cyclic.roll raised AttributeError at "),
        ("build.extent(0)", "the vjp of cyclic.roll for operand 0 has shape ()"),
    ],
)
def test_a_slip_in_a_rule_is_reported_at_its_op(body, message, tmp_path, capsys):
    slip = f"RollOp.vjp = lambda self, build, *_: {body}\n"
    (plugin := tmp_path / "roll.py").write_text(ROLL + slip)
    (path := tmp_path / "a.mlir").write_text(ROLLED_GRADIENT)
    assert mw_run.main([str(path), "--load", str(plugin)]) == 1
    assert f"a.mlir:2:3: error: {message}" in capsys.readouterr().err
