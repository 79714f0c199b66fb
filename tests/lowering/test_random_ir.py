"""Random loops, branches and calls give one result at every level, interpreted and compiled."""

import pytest
from checking import assert_same, parse, run, slow
from random_ir import Module
from xdsl.context import Context
from xdsl.passes import PassPipeline

from meshwright.lowering.pipelines import LEVELS, steps
from meshwright.targets.interpreter.functions import interpret


def check_seed(seed):
    generated = Module(seed)
    module, inputs = parse(generated.text), generated.inputs
    expected = interpret(module, inputs)
    for level in LEVELS[1:-1]:
        PassPipeline(steps(level)).apply(Context(), module)
        module = parse(str(module))
        assert_same(interpret(module, inputs), expected)
    assert_same(run(module, [array.copy() for array in inputs]), expected)


@pytest.mark.parametrize("seed", [*range(60), *map(slow, range(60, 400))])
def test_a_random_module(seed):
    check_seed(seed)
