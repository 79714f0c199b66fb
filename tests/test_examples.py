"""The solver and the n-body step: NumPy's answer, a few compiles, and flat memory."""

import heat
import nbody
import numpy as np
from checking import assert_same, kept_array_bytes, peak_bytes

import meshwright as mw


def test_the_solver_converges_in_numpys_steps():
    ours, theirs = heat.plate(24), heat.plate(24)
    with mw.tracing(engine="compiler"):
        assert mw.jit(heat.solve)(ours, tolerance=0.1) == heat.solve(theirs, tolerance=0.1)
    np.testing.assert_array_equal(ours, theirs)


def test_a_thousand_steps_of_the_solver_need_no_more_than_twenty():
    solve, ours, theirs = mw.jit(heat.solve), heat.plate(300), heat.plate(300)
    solve(ours, tolerance=0, max_steps=20)
    few, many = (peak_bytes(lambda n=n: solve(ours, tolerance=0, max_steps=n)) for n in (20, 1000))
    heat.solve(theirs, tolerance=0, max_steps=1040)
    np.testing.assert_array_equal(ours, theirs)
    assert solve.stats.compiles == 1
    assert solve.stats.hits <= 2 and not solve.stats.flushes
    assert many < few + ours.nbytes


def test_a_thousand_steps_of_the_bodies_are_replays():
    step, ours, theirs = mw.jit(nbody.step), nbody.cloud(40), nbody.cloud(40)

    def run(move, cloud, count):
        for _ in range(count):
            move(*cloud, 1e-4)

    run(step, ours, 1)
    assert kept_array_bytes(lambda: run(step, ours, 1000)) < ours[0].nbytes
    run(nbody.step, theirs, 1001)
    assert_same(ours, theirs, 1e-10)
    assert (step.stats.compiles, step.stats.replays) == (1, 1000)
