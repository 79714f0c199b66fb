"""Random nests keep Python's results, memory and exceptions, whichever passes have run."""

import random
from functools import partial

import numpy as np
import pytest
from random_nests import nest_arguments, nest_function, nest_source
from xdsl.context import Context

import meshwright as mw
from meshwright.dialects.loop.ops import INDEPENDENT
from meshwright.frontend.staging import native, variants
from meshwright.frontend.staging.build_ir import build_module
from meshwright.lowering.loop import skew, threads, tile, undo
from meshwright.lowering.loop.pipeline import LOOP_OPTIMISATIONS, LOOP_STEPS
from meshwright.lowering.loop.recurrences import start_of_trip
from meshwright.lowering.loop.structure import EXITS, counter_of, ops_within, parent_of, state_of
from meshwright.lowering.registry import configured_passes, pass_named
from meshwright.runtime.loop_compiler import compile_loops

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


def reverse_independent_loops(module):
    """So that a wrong claim shows, which threads would hide by running few trips in order."""
    for loop in [op for op in ops_within(module) if INDEPENDENT in op.attributes]:
        is_launched = parent_of(loop).name == "loop.parallel"
        has_exits = any(op.name in EXITS for op in ops_within(loop))
        if loop.results or (has_exits and not is_launched):
            continue
        build, counter = start_of_trip(loop), counter_of(loop)
        uses = [use for use in counter.uses if use.operation is not state_of(loop)]
        last = build.apply("arith.subi", loop.operands[1], build.value_of(1))
        trip = build.apply("arith.subi", counter, loop.operands[0])
        mirrored = build.apply("arith.subi", last, trip)
        for use in uses:
            use.operation.operands[use.index] = mirrored


def compiled_with(names, program, fastmath):
    module = build_module(program)
    for name in names:
        pass_named(f"loop-{name}")().apply(Context(), module)
    reverse_independent_loops(module)
    module.verify()
    for step in configured_passes(LOOP_STEPS[len(LOOP_OPTIMISATIONS) :], {}):
        step.apply(Context(), module)
    return compile_loops(module, fastmath)


def outcome(function, arguments):
    try:
        return function(*arguments)
    except (IndexError, ValueError, ZeroDivisionError) as error:
        return type(error)


def compare_with_python(seed):
    plain = nest_function(seed)
    jitted = mw.jit(plain)
    for call in range(CALLS):
        (expected_memory, first), (memory, second) = (nest_arguments(seed, call) for _ in "ab")
        with np.errstate(divide="ignore"):
            expected, found = outcome(plain, first), outcome(jitted, second)
        if isinstance(expected, tuple):
            assert list(map(type, found)) == list(map(type, expected)), nest_source(seed)
            expected = tuple(x if isinstance(x, int) else pytest.approx(x, 1e-12) for x in expected)
        assert found == expected, nest_source(seed)
        for ours, theirs in zip(memory, expected_memory):
            np.testing.assert_allclose(ours, theirs, rtol=1e-12, err_msg=nest_source(seed))
    assert "internal error" not in str(jitted.stats), nest_source(seed)
    assert not jitted.stats._refused, nest_source(seed)
    if not jitted.stats.compiles:
        pytest.skip("this nest cannot be staged")


@pytest.mark.parametrize("seed", seeds(40, 600))
def test_with_independent_loops_reversed(seed, monkeypatch):
    """Half of the seeds get the whole pipeline, and the others a part of its passes."""
    rng = random.Random(seed)
    chosen = [name for name in PASSES if rng.random() < 0.7]
    some = [x for name in chosen for x in (name, "simplify")[: rng.randint(1, 2)]]
    names = some if seed % 2 else ["optimize"]
    monkeypatch.setattr(variants, "_artifact", partial(compiled_with, names))
    compare_with_python(seed)


@pytest.mark.parametrize("seed", seeds(8, 100))
def test_with_the_vectoriser(seed):
    compare_with_python(10_000 + seed)
