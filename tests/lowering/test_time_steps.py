"""Time-step loops: a NumPy function's trace is the body, and calling it in Python the reference."""

import re
import signal
import threading

import numpy as np
import pytest
from checking import assert_same, floats, parse, run, slow
from xdsl.context import Context
from xdsl.passes import PassPipeline

import meshwright as mw
from meshwright.dialects.kernel.ops import LoadOp, MapOp
from meshwright.dialects.support.extents import product
from meshwright.dialects.support.sizes import ranges_at
from meshwright.lowering.kernel.copies import is_in_loop
from meshwright.lowering.pipelines import LowerToLLVM
from meshwright.runtime.compiler import compile_module
from meshwright.runtime.executable import Executable


def looped(step, arrays, ranks=1, in_place=False, gradient=False):
    """`@main` takes the arrays and a count, and gives `step` of them that many times over."""
    body = mw.jit(step).lower(*arrays).ir("trace")
    body = body[body.index("func.func") : body.rindex("}")].replace("@main", "private @step")
    plain = re.findall(r"tensor<.*?>", body.partition("->")[0])
    stated = [f'!dist.{type_[:-1]}, @mesh, "S[0]">' if ranks > 1 else type_ for type_ in plain]

    def listed(template, separator=", "):
        rows = enumerate(zip(plain, stated))
        return separator.join(template.format(n=n, plain=x, stated=y) for n, (x, y) in rows)

    types, results = listed("{plain}"), listed("%y{n}")
    pullback = f"trace.pullback ({results}) with ({results}) to ({listed('%x{n}')})"
    attributes = f"attributes {{abi.in_place = #trace<numbers [{listed('{n}')}]>}}"
    return (
        f"""dist.mesh @mesh [{ranks}]\n""" * (ranks > 1)
        + f"""{body}
    func.func @main({listed("%x{n}: {stated}")}, %n: i64) -> ({listed("{stated}")})
        {attributes * in_place} {{
      %zero = arith.constant 0 : i64
      %one = arith.constant 1 : i64
      {listed("%first{n} = trace.reshape %x{n} : {plain}", " ")}
      {results} = scf.for %i = %zero to %n step %one iter_args({listed("%a{n} = %first{n}")})
          -> ({types}) : i64 {{
        {listed("%b{n}")} = func.call @step({listed("%a{n}")}) : ({types}) -> ({types})
        scf.yield {listed("%b{n}")} : {types}
      }}
      {f"{listed('%g{n}')} = {pullback} : {types}" * gradient}
      {listed("%r{n} = trace.reshape %" + "yg"[gradient] + "{n} : {stated}", " ")}
      func.return {listed("%r{n}")} : {listed("{stated}")}
    }}"""
    )


def repeated(step, arrays, trips):
    for _ in range(trips):
        arrays = step(*arrays)
    return list(arrays)


def kernels_in_loops(text):
    passes = LowerToLLVM(cores=2).passes()
    count = [step.name for step in passes].index("kernel-peel-edges") + 1
    PassPipeline(passes[:count]).apply(Context(), module := parse(text))
    return [op for op in module.walk() if isinstance(op, MapOp) and is_in_loop(op.parent)]


def passes_over(size, kernels):
    return [op for op in kernels if 2 * ranges_at(op).typical(product(op.loops)) > size]


def laplacian(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def diffuse(old):
    u = old.copy()
    u[1:-1, 1:-1] += 0.2 * laplacian(old)
    return (u,)


def insulated(old, change):
    (u,) = diffuse(old)
    u[:, -1] = u[:, -2]
    return u, change + np.abs(u - old).max()


def wave(u, before):
    new = before.copy()
    new[1:-1, 1:-1] = 2 * u[1:-1, 1:-1] - before[1:-1, 1:-1] + 0.1 * laplacian(u)
    return new, u


def flow(u):
    for axis in (0, 1):
        flux = 0.5 * u * u
        right = 0.5 * (flux + np.roll(flux, -1, axis)) - 0.6 * (np.roll(u, -2, axis) - u)
        u = u - 0.01 * (right - np.roll(right, 1, axis))
    return (u,)


def padded(u):
    return (u + 0.1 * laplacian(np.pad(u, 1)),)


def particles(x, v):
    v = v - 0.01 * x
    return x + 0.01 * v, v


def normalised(x):
    return (x / np.abs(x).sum(1, keepdims=True) + 0.5,)


def centred(x):
    return (x - x.mean(0) / 2,)


def arguments(step, shape=(67, 70)):
    arrays = [floats(*shape, dtype=np.float64, seed=n) for n in range(step.__code__.co_argcount)]
    return [arrays[0], np.zeros(4)] if step is insulated else arrays


@pytest.mark.parametrize("in_place", [False, True], ids=["pure", "in_place"])
@pytest.mark.parametrize("ranks", [1, slow(3)])
@pytest.mark.parametrize("step", [insulated, wave, flow, slow(padded)])
def test_a_stencil_at_even_and_odd_trips(step, ranks, in_place):
    arrays = arguments(step, (401, 300) if step is insulated else (67, 70))
    executable = Executable(compile_module(parse(looped(step, arrays, ranks, in_place))))
    for trips in range(4):
        found = executable.run_gathered([*arrays, np.array(trips)], {})
        assert_same(found, repeated(step, arrays, trips), tolerance=0)


@pytest.mark.parametrize("ranks", [1, slow(3)])
@pytest.mark.parametrize("step", [diffuse, slow(wave), slow(flow), slow(insulated)])
def test_the_gradient_of_a_stencil(step, ranks):
    def objective(*arrays):
        return sum((x * x).sum() for x in repeated(step, arrays, 2)) / 2

    arrays = arguments(step)
    found = run(parse(looped(step, arrays, ranks, gradient=True)), [*arrays, np.array(2)])
    assert_same(found, mw.grad(objective, tuple(range(len(arrays))))(*arrays))


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("step", [diffuse, insulated, wave])
def test_a_trip_writes_an_argument_in_one_pass(step, ranks):
    arrays = arguments(step, (301, 300))
    kernels = kernels_in_loops(looped(step, arrays, ranks, in_place=True))
    assert len(passes_over(arrays[0].size / ranks, [x for x in kernels if not x.core.data])) == 1


def test_the_interior_of_a_periodic_stencil_has_no_lookups_and_no_array_of_fluxes():
    arrays = arguments(flow)
    interiors = passes_over(arrays[0].size, kernels_in_loops(looped(flow, arrays)))
    assert [len(op.outs) for op in interiors] == [1] * 4
    assert not any(isinstance(inner, LoadOp) for op in interiors for inner in op.body.ops)


@pytest.mark.parametrize(("step", "loops"), [(particles, 3), (normalised, 2), (centred, 1)])
def test_trips_share_a_pass_over_memory_if_rows_are_independent(step, loops):
    arrays = arguments(step, (1100, 64))
    text = looped(step, arrays)
    kernels = passes_over(arrays[0].size, kernels_in_loops(text))
    assert len({op.parent for op in kernels}) == loops
    assert len(kernels) == loops or step is centred
    executable = Executable(compile_module(parse(text)))
    for trips in (-1, 3, 16, 39):
        found = executable.run_gathered([*arrays, np.array(trips)], {})
        assert_same(found, repeated(step, arrays, trips))


class Stop(Exception):
    pass


def interrupt(call, inputs):
    def stop(*_):
        raise Stop

    before, main = signal.signal(signal.SIGUSR1, stop), threading.main_thread().ident
    try:
        with pytest.raises(Stop):
            threading.Timer(0.2, signal.pthread_kill, (main, signal.SIGUSR1)).start()
            call(inputs)
    finally:
        signal.signal(signal.SIGUSR1, before)


def counting(u, a, b):
    """Each trip adds 1 to all of `a`, and to the inside of `u` by a stencil; then `b` follows."""
    new = u.copy()
    new[1:-1] = np.maximum(np.maximum(u[:-2], u[2:]), u[1:-1]) + 1
    return new, a + 1, b + 1 + 0 * new.min(0)


@pytest.mark.parametrize("ranks", [1, 3])
def test_an_interrupted_loop_leaves_its_arguments_as_after_a_whole_trip(ranks):
    arrays = [np.zeros((300, 500)) for _ in range(3)]
    call = Executable(compile_module(parse(looped(counting, arrays, ranks, True)))).bind({})
    for _ in range(3):
        held = [mw.distribute(x, mw.Mesh(ranks), "S[0]") if ranks > 1 else x.copy() for x in arrays]
        interrupt(call, [*held, np.array(2**60)])
        assert len(np.unique([np.asarray(x)[1:-1] for x in held])) == 1
        assert np.asarray(held[1]).all()


ENDLESS_TRIP = """
func.func @main(%x: tensor<f64>) -> tensor<f64> attributes {abi.in_place = #trace<numbers [0]>} {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %many = arith.constant 1000000000000000 : i64
  %y = scf.for %i = %zero to %many step %one iter_args(%a = %x) -> (tensor<f64>) : i64 {
    %b = scf.for %j = %zero to %many step %one iter_args(%c = %a) -> (tensor<f64>) : i64 {
      %d = trace.cos %c : tensor<f64>
      scf.yield %d : tensor<f64>
    }
    scf.yield %b : tensor<f64>
  }
  func.return %y : tensor<f64>
}
"""


def test_a_signal_does_not_wait_for_a_long_trip():
    interrupt(Executable(compile_module(parse(ENDLESS_TRIP))).bind({}), [np.array(1.0)])
