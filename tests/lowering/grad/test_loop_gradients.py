"""Gradients through hand-written loops, against those of the unrolled NumPy program."""

import ctypes

import numpy as np
import pytest
from checking import assert_same, floats, parse, run
from xdsl.context import Context
from xdsl.passes import PassPipeline

import meshwright as mw
from meshwright.lowering.grad.vjp import VjpPass
from meshwright.lowering.trace.scalars import LegalizeScalarsPass
from meshwright.runtime.compiler import compile_module
from meshwright.runtime.executable import Executable
from meshwright.runtime.native.library import support_addresses
from meshwright.targets.interpreter.functions import interpret

RECURRENCE = """
func.func @main(%y: TABLE, %w: ROW, %n: i64, %g: TABLE) -> (RESULTS) {
  %one = arith.constant 1 : i64
  %last = scf.for %i = %one to %n step %one iter_args(%a = %y) -> (TABLE) : i64 {
    %before = arith.subi %i, %one : i64
    %from = trace.from_scalar %before : tensor<i64>
    %to = trace.from_scalar %i : tensor<i64>
    %row = trace.take %a, %from axis 0 : ROW
    %push = trace.take %y, %to axis 0 : ROW
    %scaled = trace.multiply %row, %w : ROW
    %sum = trace.add %scaled, %push : ROW
    %new = trace.sin %sum : ROW
    %b = trace.scatter set %a, %to, %new axis 0 : TABLE
    scf.yield %b : TABLE
  }
  ENDING
}
"""


def recurrence(rows, order, dtype="f64"):
    """Each order after the first differentiates the table's gradient of the one before."""
    lines, value = [], "%last"
    for n in range(order):
        lines.append(f"%y{n}, %w{n} = trace.pullback ({value}) with (%g) to (%y, %w) : TABLE, ROW")
        value = f"%y{n}"
    results, types = (f"{value}, %w{order - 1}", "TABLE, ROW") if order else (value, "TABLE")
    text = RECURRENCE.replace("ENDING", "\n".join([*lines, f"return {results} : {types}"]))
    text = text.replace("RESULTS", types).replace("TABLE", f"tensor<{rows}x3x{dtype}>")
    return parse(text.replace("ROW", f"tensor<3x{dtype}>"))


def unrolled(y, w, trips):
    a = y.copy()
    for t in range(1, trips):
        a[t] = np.sin(a[t - 1] * w + y[t])
    return a


def arguments(rows, trips, dtype=np.float64):
    y, w, g = floats(rows, 3), floats(3) / 3, floats(rows, 3, seed=1)
    return [y.astype(dtype), w.astype(dtype), np.array(trips), g.astype(dtype)]


def expected_gradients(order, y, w, trips, g):
    def gradients(order, y, w):
        def objective(y, w):
            value = gradients(order - 1, y, w)[0] if order > 1 else unrolled(y, w, int(trips))
            return (value * g).sum()

        return mw.grad(objective, (0, 1))(y, w)

    return gradients(order, y, w)


@pytest.mark.parametrize(("order", "trips"), [(1, 0), (1, 5), (2, 4), (3, 3)])
def test_gradients_of_any_order(order, trips):
    inputs = arguments(5, trips)
    assert_same(run(recurrence(5, order), inputs), expected_gradients(order, *inputs), 1e-10)


def test_halves_have_wide_cotangents():
    inputs = arguments(5, 5, np.float16)
    assert_same(run(recurrence(5, 1, "f16"), inputs), expected_gradients(1, *inputs))


@pytest.mark.parametrize("recompute", [False, True])
def test_the_backward_function_runs_the_loop_again(recompute):
    module, (y, w, trips, g) = recurrence(5, 0), arguments(5, 4)
    PassPipeline((LegalizeScalarsPass(), VjpPass(recompute=recompute))).apply(Context(), module)
    module = parse(str(module))
    value, *residuals = interpret(module, [y, w, trips, g], name="main.forward")
    found = interpret(module, [*residuals, g], name="main.backward")
    assert_same([value, *found[:2]], [unrolled(y, w, 4), *expected_gradients(1, y, w, trips, g)])


@pytest.fixture
def stacks_of_one_mebibyte():
    most = ctypes.c_int64.from_address(support_addresses()["mw_most_stacked"])
    usual, most.value = most.value, 2**20
    yield
    most.value = usual


@pytest.mark.usefixtures("stacks_of_one_mebibyte")
def test_a_trip_saves_a_row_and_too_many_are_a_memory_error():
    """The table has 2.4 MB. What a call has taken is free again afterwards, even if it fails."""
    executable = Executable(compile_module(recurrence(100_000, 1)))
    first = executable.run_gathered(arguments(100_000, 5_000), {})
    with pytest.raises(MemoryError):
        executable.run_gathered(arguments(100_000, 100_000), {})
    for _ in range(4):
        assert_same(executable.run_gathered(arguments(100_000, 5_000), {}), first)
    assert np.array_equal(first[0][5_000:], arguments(100_000, 0)[3][5_000:])


STACKS = """
func.func @main(%x: tensor<3xi8>) -> (tensor<3xi8>, tensor<3xi8>, tensor<3xi8>) {
  %empty = stack.empty
  %first = stack.push %empty, %x
  %y = trace.negative %x : tensor<3xi8>
  %second = stack.push %empty, %y
  %rest, %a = stack.pop %first : tensor<3xi8>
  %0, %b = stack.pop %second : tensor<3xi8>
  %1, %c = stack.pop %rest : tensor<3xi8>
  return %a, %b, %c : tensor<3xi8>, tensor<3xi8>, tensor<3xi8>
}
"""


@pytest.mark.parametrize("engine", [interpret, run])
def test_no_op_changes_a_stack_and_an_empty_one_gives_zeros(engine):
    x = np.int8([1, 2, 3])
    assert_same(engine(parse(STACKS), [x]), [x, -x, 0 * x])
