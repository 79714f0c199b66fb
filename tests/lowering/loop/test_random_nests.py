"""Random nests keep Python's results, memory and exceptions, whichever passes have run."""

import random
from functools import partial

import numpy as np
import pytest
from random_nests import nest_arguments, nest_function, nest_source
from xdsl.context import Context

import meshwright as mw
from meshwright.frontend.staging import native, variants
from meshwright.frontend.staging.build_ir import build_module
from meshwright.lowering.loop import skew, threads, tile, undo
from meshwright.lowering.registry import pass_named
from meshwright.targets.interpreter.loops import interpret_loops

PASSES = """simplify forward-loads hoist-checks solve-recurrences solve-tags hoist-loads
hoist-checks unroll fuse forward-loads privatize interchange skew tile promote hoist-loads
mark-independent parallelize""".split()
CALLS = 3


def seeds(quick, slow):
    return [*range(quick), *(pytest.param(x, marks=pytest.mark.slow) for x in range(quick, slow))]


@pytest.fixture(autouse=True)
def small_nests_are_transformed(monkeypatch):
    monkeypatch.setattr(native.Verdict, "is_small", property(lambda verdict: not verdict.cost))
    monkeypatch.setattr(threads, "STRIP_SLOTS", 4)
    monkeypatch.setattr(threads, "FEWEST_STRIP_TRIPS", 3)
    monkeypatch.setattr(skew, "ROWS", 3)
    monkeypatch.setattr(tile, "PANEL_ELEMENTS", 4)
    monkeypatch.setattr(tile, "COLUMN_MULTIPLE", 1)
    monkeypatch.setattr(undo, "LEAST_COST", 0)


class Interpreted:
    """Stands for machine code. It checks the bounds of the arrays that it knows."""

    def __init__(self, names, owners, program):
        self.module, self.owners = build_module(program), owners
        for name in names:
            pass_named(f"loop-{name}")().apply(Context(), self.module)
        self.module.verify()

    def run(self, arguments):
        arrays = {owner.ctypes.data: owner for owner in self.owners}
        return interpret_loops(self.module, [arrays.get(x, x) for x in arguments])


def outcome(function, arguments):
    try:
        return function(*arguments)
    except (IndexError, ValueError, ZeroDivisionError) as error:
        return type(error)


def compare_with_python(seed, known_owners):
    plain = nest_function(seed)
    jitted = mw.jit(plain)
    for call in range(CALLS):
        (expected_memory, first), (memory, second) = (nest_arguments(seed, call) for _ in "ab")
        known_owners[:] = [*memory, *second[5:7]]
        with np.errstate(divide="ignore"):
            expected, found = outcome(plain, first), outcome(jitted, second)
        if isinstance(expected, tuple):
            assert list(map(type, found)) == list(map(type, expected)), nest_source(seed)
            expected = tuple(x if isinstance(x, int) else pytest.approx(x, 1e-12) for x in expected)
        assert found == expected, nest_source(seed)
        for ours, theirs in zip(memory, expected_memory):
            np.testing.assert_allclose(ours, theirs, rtol=1e-12, err_msg=nest_source(seed))
    if not jitted.stats.compiles:
        pytest.skip("this nest cannot be staged")


@pytest.mark.parametrize("seed", seeds(48, 600))
def test_in_the_interpreter(seed, monkeypatch):
    """Half of the seeds get the whole pipeline, and the others a part of its passes."""
    rng, owners = random.Random(seed), []
    some = [
        x for name in PASSES if rng.random() < 0.7 for x in (name, "simplify")[: rng.randint(1, 2)]
    ]
    names = some if seed % 2 else ["optimize"]
    monkeypatch.setattr(variants, "_artifact", lambda program, _: program)
    monkeypatch.setattr(variants, "LoopCode", partial(Interpreted, names, owners))
    compare_with_python(seed, owners)


@pytest.mark.parametrize("seed", seeds(8, 100))
def test_as_machine_code(seed):
    compare_with_python(10_000 + seed, [])
