"""Vector code leaves the memory and the exit that the scalar loop leaves, for every tail."""

import numpy as np
import pytest
from loop_functions import interpreted, native
from random_vector_loops import Fences, random_arguments, random_loop
from xdsl.context import Context

from meshwright.dialects.support.errors import CompileError
from meshwright.lowering.loop.dependences import Dependences
from meshwright.lowering.loop.vectorize.choice import VectorizeLoopsPass
from meshwright.lowering.loop.vectorize.jam import jam, may_jam
from meshwright.lowering.loop.vectorize.strips import HEAD_START

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(scope="module")
def fences():
    return Fences()


def bits(value):
    """All NaNs are alike, but the two zeros differ."""
    value = np.asarray(value)
    return (np.where(value != value, np.nan, value) if value.dtype.kind == "f" else value).tobytes()


def assert_alike(scalar, run, seed, counts, fences):
    for n in counts:
        arguments = random_arguments(seed, n)
        placed = fences.holding(arguments, at_end=(seed + n) % 2)
        expected, found = interpreted(scalar)(*arguments), run(*placed)
        assert (found.site, found.reason) == (expected.site, expected.reason), (seed, n)
        assert list(map(bits, found.values)) == list(map(bits, expected.values)), (seed, n)
        assert list(map(bits, placed)) == list(map(bits, arguments)), (seed, n)


def in_lanes(seed, scalar):
    module, lanes = scalar.clone(), [4, 2, 8][seed % 3]
    tail = ["overlapped", "masked"][seed % 2]
    VectorizeLoopsPass(lanes=lanes, tail=tail).apply(Context(), module)
    module.verify()
    return (module if "vector<" in str(module) else None), lanes


SEEDS = [range(12), *(pytest.param(range(n, n + 100), marks=pytest.mark.slow) for n in (12, 112))]


@pytest.mark.parametrize("seeds", SEEDS, ids=str)
@pytest.mark.parametrize("kind", ["for_loop", "loop_with_break"])
def test_machine_code_with_every_tail(kind, seeds, fences):
    tried = 0
    for seed in seeds:
        module, lanes = in_lanes(seed, scalar := random_loop(seed, kind))
        if module is not None:
            tried += 1
            counts = [1, lanes - 1, *range(lanes, 2 * lanes + 1), 3 * lanes + 1]
            counts = [n + HEAD_START * (kind == "loop_with_break") for n in counts]
            assert_alike(scalar, native(module), seed, counts, fences)
    assert tried >= len(seeds) / 2


@pytest.mark.parametrize("seeds", SEEDS, ids=str)
def test_more_loops_in_the_interpreter(seeds, fences):
    for seed in (1000 + 3 * seed + n for seed in seeds for n in range(3)):
        module, _ = in_lanes(seed, scalar := random_loop(seed))
        if module is not None:
            assert_alike(scalar, interpreted(module), seed, [8, 19], fences)


@pytest.mark.parametrize("seeds", SEEDS, ids=str)
@pytest.mark.parametrize("bits", [128, 256, 512])
def test_what_the_costs_choose(bits, seeds, fences):
    for seed in seeds[bits // 256 :: 3]:
        module = (scalar := random_loop(seed, "regular_nest" if seed % 2 else "for_loop")).clone()
        VectorizeLoopsPass(bits=bits).apply(Context(), module)
        assert_alike(scalar, native(module), seed, [5, 37], fences)


@pytest.mark.parametrize("seeds", SEEDS, ids=str)
def test_jammed_copies_may_repeat_the_last_trip(seeds, fences):
    tried = 0
    for seed in seeds:
        module = (scalar := random_loop(seed, "regular_nest")).clone()
        loop = next(op for op in module.walk() if op.name == "scf.for")
        if may_jam(loop, Dependences()):
            tried += 1
            jam(loop, 4)
            module.verify()
            assert_alike(scalar, interpreted(module), seed, range(4, 9), fences)
    assert tried >= len(seeds) / 2


@pytest.mark.parametrize("option", [{"lanes": 3}, {"tail": "none"}], ids=str)
def test_a_wrong_option_is_refused(option):
    with pytest.raises(CompileError, match="loop-vectorize takes"):
        VectorizeLoopsPass(**option).apply(Context(), random_loop(0))
