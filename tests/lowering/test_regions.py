"""Hand-written loops, branches and calls, from the text to machine code."""

from pathlib import Path

import numpy as np
import pytest
from checking import assert_same, floats, parse, run
from xdsl.context import Context

import meshwright as mw
from meshwright.lowering.pipelines import LEVELS, LowerToLLVM
from meshwright.lowering.trace.inline import InlinePass
from meshwright.scripts import mw_opt, mw_run
from meshwright.targets.interpreter.functions import interpret

SMOOTHING = Path(__file__).parents[2] / "examples" / "smoothing.mlir"
SPLIT = '!dist.tensor<10xf32, @mesh, "S[0]">'


def smoothing(trips, is_split):
    text = SMOOTHING.read_text().replace("constant 40 :", f"constant {trips} :")
    alone = text.replace("dist.mesh @mesh [4]", "").replace(SPLIT, "tensor<10xf32>")
    return text if is_split else alone


def smoothed(x, trips):
    u = np.exp(x)
    for _ in range(trips):
        u[1:-1] = (u[:-2] + u[2:]) * 0.5
    while u.max() <= 100:
        u = u + u
    return np.sqrt(u) if u[0] > 100 else u


@pytest.mark.parametrize("is_split", [False, True], ids=["alone", "split"])
def test_a_loop_has_one_code_for_any_number_of_trips(is_split, tmp_path):
    sizes, path, result = set(), tmp_path / "a.mlir", tmp_path / "y.npy"
    for trips, x in [(0, floats(10)), (40, np.linspace(1, 0, 10, dtype="f4")), (4000, floats(10))]:
        path.write_text(text := smoothing(trips, is_split))
        np.save(tmp_path / "x.npy", x)
        files = [path, "--input", tmp_path / "x.npy", "--output", result]
        assert mw_run.main([*map(str, files), "--check"]) == 0
        assert_same(np.load(result), smoothed(x, trips))
        LowerToLLVM().apply(Context(), module := parse(text))
        sizes.add(sum(op.name != "llvm.mlir.constant" for op in module.walk()))
    assert len(sizes) == 1


@pytest.mark.parametrize("level", LEVELS[1:])
def test_each_level_can_be_printed_read_and_checked(level, tmp_path):
    path = str(tmp_path / "a.mlir")
    assert mw_opt.main([str(SMOOTHING), "-p", f"lower-to-{level}", "-o", path]) == 0
    assert mw_run.main([path, "--check"]) == 0


TRANSPOSE = """
func.func @main(%x: tensor<3x3xi32>, %n: index) -> (tensor<3x3xi32>, i32, tensor<2xi32>) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %seven = arith.constant 7 : i32
  %blank = tensor.splat %seven : tensor<3x3xi32>
  %y, %total = scf.for %i = %zero to %n step %one iter_args(%a = %blank, %s = %seven)
      -> (tensor<3x3xi32>, i32) {
    %b, %t = scf.for %j = %zero to %n step %one iter_args(%c = %a, %u = %s)
        -> (tensor<3x3xi32>, i32) {
      %element = tensor.extract %x[%i, %j] : tensor<3x3xi32>
      %d = tensor.insert %element into %c[%j, %i] : tensor<3x3xi32>
      %v = arith.addi %u, %element : i32
      scf.yield %d, %v : tensor<3x3xi32>, i32
    }
    scf.yield %b, %t : tensor<3x3xi32>, i32
  }
  %pair = tensor.from_elements %seven, %total : tensor<2xi32>
  func.return %y, %total, %pair : tensor<3x3xi32>, i32, tensor<2xi32>
}
"""


@pytest.mark.parametrize("engine", [interpret, run])
def test_elements_are_read_and_written_and_their_indices_checked(engine):
    x, expected = np.arange(9, dtype=np.int32).reshape(3, 3), np.full((3, 3), 7, np.int32)
    expected[:2, :2] = x[:2, :2].T
    found = engine(parse(TRANSPOSE), [x, np.array(2)])
    assert_same(found, [expected, np.int32(15), np.int32([7, 15])])
    with pytest.raises(IndexError):
        engine(parse(TRANSPOSE), [x, np.array(4)])


def doubling_calls(depth, type_, first):
    """The last function applies the first one 2**depth times."""
    functions = [f"func.func private @f0(%x: {type_}) -> {type_} {{ {first} return %y : {type_} }}"]
    for n in range(depth):
        call = f"func.call @f{n}({{}}) : ({type_}) -> {type_}"
        body = f"%y = {call.format('%x')} %z = {call.format('%y')} return %z : {type_}"
        functions.append(f"func.func private @f{n + 1}(%x: {type_}) -> {type_} {{ {body} }}")
    main = f"%y = func.call @f{depth}(%x) : ({type_}) -> {type_} return %y : {type_}"
    return "\n".join(
        functions
    ), f"func.func @main(%x: {type_}, %t: tensor<i1>) -> {type_} {{ {main} }}"


def test_code_does_not_grow_with_the_calls_that_are_made():
    first = "%c = trace.constant 1 : tensor<i64> %y = trace.add %x, %c : tensor<2xi64>"
    module = parse("\n".join(doubling_calls(14, "tensor<2xi64>", first)))
    InlinePass(growth=32).apply(Context(), module)
    assert sum(1 for _ in module.walk()) < 300
    assert_same(run(module, [np.array([0, 5]), np.array(True)]), [np.array([0, 5]) + 2**14])


def test_calls_that_must_be_inlined_have_a_limit(monkeypatch):
    monkeypatch.setattr("meshwright.lowering.trace.inline.MOST_INLINED_OPS", 100)
    module = parse("\n".join(doubling_calls(40, "i64", "%y = arith.addi %x, %x : i64")))
    with pytest.raises(mw.CompileError, match="past the limit of 100 ops"):
        InlinePass().apply(Context(), module)


GRADIENT_IN_A_CALL = """
func.func private @slope(%a: tensor<f32>, %b: tensor<f32>) -> tensor<f32> ATTRIBUTES {
  %one = trace.constant 1.0 : tensor<f32>
  %product = trace.multiply %a, %b : tensor<f32>
  %slope = trace.pullback(%product) with(%one) to(%a) : tensor<f32>
  func.return %slope : tensor<f32>
}
func.func @main(%scalar: f32) -> tensor<f32> {
  %x = tensor.from_elements %scalar : tensor<f32>
  %0 = func.call @slope(%x, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  func.return %0 : tensor<f32>
}
"""


@pytest.mark.parametrize("attributes", ["", "attributes {no_inline}"])
@pytest.mark.parametrize("engine", [interpret, run])
def test_a_callees_arguments_stay_independent_variables(engine, attributes):
    module = parse(GRADIENT_IN_A_CALL.replace("ATTRIBUTES", attributes))
    assert_same(engine(module, [np.array(3, np.float32)]), [np.float32(3)])


@pytest.mark.parametrize(
    ("elements", "type_", "expected"),
    [
        ("-0.5", "2x2xf32", np.full((2, 2), -0.5, np.float32)),
        ("[true, false, true]", "3xi1", np.array([True, False, True])),
        ("[200, 1]", "2xui8", np.uint8([200, 1])),
        ("[[1.5], [2.0]]", "2x1xf16", np.float16([[1.5], [2]])),
        ("(1.0, 2.0)", "2xcomplex<f64>", np.full(2, 1 + 2j)),
    ],
)
def test_a_dense_constant(elements, type_, expected):
    body = f"%0 = arith.constant dense<{elements}> : tensor<{type_}> return %0 : tensor<{type_}>"
    assert_same(run(parse(f"func.func @main() -> tensor<{type_}> {{ {body} }}"), []), [expected])


def test_mlirs_short_result_types_and_printed_locations_are_read(tmp_path):
    path, printed = tmp_path / "a.mlir", str(tmp_path / "b.mlir")
    kernel = "kernel.func @nothing ins(%x: !kernel.buffer<f32>) outs(%y: !kernel.buffer<f32>) {}"
    text = SMOOTHING.read_text().replace("-> (tensor<10xf32>) {", "-> tensor<10xf32> {")
    path.write_text(text + kernel)
    assert mw_opt.main([str(path), "--print-debuginfo", "-o", printed]) == 0
    assert mw_run.main([printed, "--check"]) == 0


def test_a_function_that_another_calls_can_be_run_by_name(capsys):
    assert mw_run.main([str(SMOOTHING), "--function", "smooth", "--check"]) == 0
    assert "float32 (10,)" in capsys.readouterr().out


def test_a_main_function_on_scalars_alone():
    body = "%root = math.sqrt %a : f64 return %root : f64"
    module = parse(f"func.func @main(%a: f64) -> f64 {{ {body} }}")
    assert_same(run(module, [np.array(6.25)]), [np.float64(2.5)])
