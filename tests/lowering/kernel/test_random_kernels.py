"""Random programs through every kernel pass, for each kind of CPU, with sizes fixed or open."""

import copy
import random

import numpy as np
import pytest
from checking import assert_same, slow
from random_kernels import SMALL_LIMITS, random_program
from xdsl.context import Context

import meshwright as mw
from meshwright.dialects.verify import verify_module
from meshwright.frontend.execution.build_ir import build_module
from meshwright.frontend.execution.generalize import Specialization
from meshwright.frontend.execution.programs import _Built
from meshwright.lowering.pipelines import LowerToLLVM
from meshwright.runtime.compiler import compile_module

CPUS = [(512, 32), (256, 16), (128, 32), (128, 16)]


def with_open_extents(samples, groups=()):
    """As if the longest axis had been seen to change."""
    numbers = samples[-1].numbers
    longest = max(numbers, default=0)
    opened = [(1, numbers.index(n)) if n == longest > 33 else (n, None) for n in numbers]
    return Specialization(tuple(opened), samples[-1].scalars)


def check_seed(seed):
    rng = random.Random(seed)
    program, arguments = random_program(rng)
    expected = program(*(changed := copy.deepcopy(arguments)))

    def compile_for_another_cpu(job, pattern, needed, *_):
        module = build_module(job, pattern, needed)
        for step in LowerToLLVM(*rng.choice(CPUS), cores=rng.choice([1, 2, 5])).passes()[:-1]:
            step.apply(Context(), module)
            verify_module(module)
        return _Built(compile_module(module), [])

    with pytest.MonkeyPatch.context() as patch:
        for name, value in SMALL_LIMITS.items() if seed % 4 else ():
            patch.setattr(f"meshwright.lowering.cpu.{name}", value)
        if seed % 3 == 0:
            patch.setattr(Specialization, "covering", with_open_extents)
        patch.setattr("meshwright.frontend.execution.programs._built", compile_for_another_cpu)
        found = mw.jit(program, strict=True)(*arguments)
    assert_same(
        [found, arguments], [expected, changed], 100 * np.finfo(arguments[0].dtype).resolution
    )


@pytest.mark.parametrize("seed", [*range(16), *map(slow, range(16, 40))])
def test_random_program(seed):
    check_seed(seed)
