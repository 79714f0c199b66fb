"""Random loops, branches and calls give one result at every level, interpreted and compiled."""

import numpy as np
import pytest
from checking import assert_same, parse, run, slow
from random_ir import Module
from xdsl.context import Context
from xdsl.passes import PassPipeline

from meshwright.lowering.pipelines import LEVELS, steps
from meshwright.targets.interpreter.functions import interpret


def check_levels(generated, tolerance=None):
    module, inputs = parse(generated.text), generated.inputs
    expected = interpret(module, inputs)
    for level in LEVELS[1:-1]:
        PassPipeline(steps(level)).apply(Context(), module)
        module = parse(str(module))
        assert_same(interpret(module, inputs), expected, tolerance)
    assert_same(run(module, [array.copy() for array in inputs]), expected, tolerance)


def check_seed(seed):
    check_levels(Module(seed))


@pytest.mark.parametrize("seed", [*range(60), *map(slow, range(60, 400))])
def test_a_random_module(seed):
    check_seed(seed)


def check_gradients(generated, step=1e-6):
    """Differentiates the module, and compares that with a central difference in one direction."""
    function, inputs = parse(generated.text), list(generated.inputs)
    generated.differentiate()
    cotangents = generated.inputs[len(inputs) :]
    directions = [generated.random_array(1000 + number) for number in range(len(inputs))]

    def objective(distance):
        results = interpret(function, [x + distance * way for x, way in zip(inputs, directions)])
        return sum(map(np.vdot, cotangents, results)).real

    gradients = interpret(parse(generated.text), generated.inputs)
    slope = sum(map(np.vdot, gradients, directions)).real
    scale = 1 + sum(map(np.linalg.norm, gradients))
    difference = (objective(step) - objective(-step)) / (2 * step)
    assert slope == pytest.approx(difference, abs=1e-5 * scale)


def check_smooth_seed(seed):
    """Every third is of second order."""
    generated = Module(seed, is_smooth=True)
    for _ in range(1 + (seed % 3 == 0)):
        check_gradients(generated)
    check_levels(generated, tolerance=1e-9)


@pytest.mark.parametrize("seed", [*range(4), *map(slow, range(4, 200))])
def test_the_gradients_of_a_random_module(seed):
    check_smooth_seed(seed)
