"""Gradients, halves and complex numbers in and around loops and branches."""

import numpy as np
import pytest
from checking import assert_same, floats, parse, run
from xdsl.context import Context

from meshwright.lowering.grad.vjp import VjpPass
from meshwright.targets.interpreter.functions import interpret

COUNTS = """
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index"""


def check(text, inputs, expected):
    assert_same(interpret(parse(text), inputs), expected)
    assert_same(run(parse(text), inputs), expected)


def on_mesh(element, placement):
    """The mesh, and the type of a vector that is split on it."""
    if placement is None:
        return "", f"tensor<5x{element}>"
    return "dist.mesh @m [3]", f'!dist.tensor<5x{element}, @m, "{placement}">'


@pytest.mark.parametrize("placement", [None, "S[0]"])
def test_gradient_descent_in_a_loop(placement):
    mesh, placed = on_mesh("f64", placement)
    hint = f"dist.annotate %v : {placed}" if mesh else "trace.again %v : tensor<5xf64>"
    text = f"""{mesh}
    func.func @main(%x: tensor<5xf64>, %rate: tensor<5xf64>) -> tensor<5xf64> {{{COUNTS}
      %r = scf.for %i = %c0 to %c3 step %c1 iter_args(%w = %x) -> (tensor<5xf64>) {{
        %v = trace.variable %w : tensor<5xf64>
        %placed = {hint}
        %loss = trace.sin %placed : tensor<5xf64>
        %g = trace.pullback (%loss) with (%rate) to (%v) : tensor<5xf64>
        scf.yield %g : tensor<5xf64>
      }}
      func.return %r : tensor<5xf64>
    }}"""
    x, rate = floats(2, 5, dtype=np.float64)
    check(text, [x, rate], [rate * np.cos(rate * np.cos(rate * np.cos(x)))])


def test_a_pullback_in_a_loop_reaches_a_variable_before_it():
    text = f"""
    func.func @main(%x: tensor<5xf64>, %y: tensor<5xf64>) -> tensor<5xf64> {{{COUNTS}
      %outer = trace.sin %x : tensor<5xf64>
      %r = scf.for %i = %c0 to %c3 step %c1 iter_args(%a = %y) -> (tensor<5xf64>) {{
        %inner = trace.multiply %outer, %y : tensor<5xf64>
        %g = trace.pullback (%inner) with (%a) to (%x) : tensor<5xf64>
        scf.yield %g : tensor<5xf64>
      }}
      func.return %r : tensor<5xf64>
    }}"""
    x, y = floats(2, 5, dtype=np.float64)
    check(text, [x, y], [y * (y * np.cos(x)) ** 3])


STEERED = """
func.func @main(%x: tensor<f64>) -> tensor<f64> {
  %one = trace.constant 1.0 : tensor<f64>
  %scale = scf.while (%s = %one) : (tensor<f64>) -> tensor<f64> {
    %is_small = trace.less %s, %x : tensor<i1>
    %c = trace.item %is_small : i1
    scf.condition(%c) %s : tensor<f64>
  } do {
  ^bb0(%s: tensor<f64>):
    %doubled = trace.add %s, %s : tensor<f64>
    scf.yield %doubled : tensor<f64>
  }
  %r = trace.divide %x, %scale : tensor<f64>
  func.return %r : tensor<f64>
}"""


@pytest.mark.parametrize("recompute", [False, True])
def test_a_variable_may_steer_a_loop(recompute):
    module = parse(STEERED)
    VjpPass(recompute=recompute).apply(Context(), module)
    value, *residuals = interpret(module, [np.array(5.0)], name="main.forward")
    (gradient,) = interpret(module, [*residuals, np.array(1.0)], name="main.backward")
    assert (value, gradient) == (5 / 8, 1 / 8)


@pytest.mark.parametrize("placement", [None, "S[0]"])
@pytest.mark.parametrize(("element", "dtype"), [("f16", np.float16), ("complex<f64>", complex)])
def test_loops_carry_halves_and_complex_numbers(element, dtype, placement):
    mesh, type_ = on_mesh(element, placement)
    hint = "dist.annotate" if mesh else "trace.again"
    text = f"""{mesh}
    func.func @main(%x: {type_}) -> {type_} {{{COUNTS}
      %r = scf.for %i = %c0 to %c3 step %c1 iter_args(%z = %x) -> ({type_}) {{
        %square = trace.square %z : tensor<5x{element}>
        %next = trace.add %square, %x : tensor<5x{element}>
        %placed = {hint} %next : {type_}
        scf.yield %placed : {type_}
      }}
      func.return %r : {type_}
    }}"""
    z = x = (floats(5) * (0.3 + 0.4j if dtype is complex else 0.5)).astype(dtype)
    for _ in range(3):
        z = z * z + x
    check(text, [x], [z])
