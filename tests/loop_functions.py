"""Runs loop functions that are written as text, natively and in the interpreter."""

import numpy as np
from checking import parse
from xdsl.context import Context

from meshwright.lowering.loop.pipeline import LOOP_OPTIMISATIONS, LOOP_STEPS
from meshwright.lowering.registry import configured_passes
from meshwright.runtime.loop_compiler import compile_loops
from meshwright.runtime.loops import LoopCode
from meshwright.targets.interpreter.loops import interpret_loops


def loop_module(parameters, body):
    """The body may use `%c0` to `%c3`, and `%zero` and `%one` as doubles."""
    constants = [f"%c{n} = arith.constant {n} : i64" for n in range(4)]
    constants += ["%zero = arith.constant 0.0 : f64", "%one = arith.constant 1.0 : f64"]
    head = f"func.func @main({parameters}) attributes {{loop.function}} {{"
    return parse("\n".join([head, *constants, body, "func.return", "}"]))


def native(module):
    """A function from the arguments, with arrays for memrefs, to the exit.

    The module is not optimised, so that it leaves with just the states that it names.
    """
    module = module.clone()
    for step in configured_passes(LOOP_STEPS[len(LOOP_OPTIMISATIONS) :], {}):
        step.apply(Context(), module)
    code = LoopCode(compile_loops(module))
    return lambda *arguments: code.run(
        [x.ctypes.data if isinstance(x, np.ndarray) else x for x in arguments]
    )


def interpreted(module):
    return lambda *arguments: interpret_loops(module, arguments)
