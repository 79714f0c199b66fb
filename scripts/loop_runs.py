"""What `mw-run` does with a loop function, which has an exit in the place of results."""

import argparse
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Attribute

from ..dialects.loop.exits import SPECULATED
from ..dialects.loop.ops import CAREFUL, StateOp, is_loop_function, is_memory_type
from ..dialects.loop.signatures import ARGUMENTS
from ..dialects.support.building import refuse
from ..dialects.support.control_flow import LoopOp
from ..dialects.support.errors import location_of
from ..runtime.loop_compiler import compile_loops
from ..runtime.loops import LoopCode
from ..targets.interpreter.loops import interpret_loops
from ..targets.interpreter.scalars import scalar_dtype
from ..targets.loop_exit import Exit
from ..targets.shards import Array
from .array_files import is_archive, read_arrays
from .checks import difference
from .isolation import isolated


class _Outcome(NamedTuple):
    site: int
    reason: int
    results: list[Array]

    @property
    def exit(self) -> str:
        return f"site {self.site}, reason {self.reason}"


def loop_entry(module: ModuleOp, wanted: str | None) -> func.FuncOp | None:
    """The loop function to run, if the module has any."""
    for op in module.ops:
        if ARGUMENTS in op.attributes:
            raise refuse(op, "mw-run takes a loop function before convert-loop-to-llvm")
    functions = [op for op in module.ops if isinstance(op, func.FuncOp) and is_loop_function(op)]
    named = {function.sym_name.data: function for function in functions}
    name = wanted or (next(iter(named)) if len(named) == 1 else "main")
    if named and name not in named:
        raise refuse(module, f"there is no loop function @{name}; choose one of {', '.join(named)}")
    return named.get(name)


def _inputs(paths: Sequence[str], function: func.FuncOp) -> list[Array]:
    """Seeded numbers would not do, as nothing says which integers are the arrays' extents."""
    stored, types = [x for path in paths for x in read_arrays(path)], function.function_type.inputs
    if len(stored) != len(types):
        problem = f"the loop function takes {len(types)} inputs, not {len(stored)}"
        raise refuse(function, f"{problem}; give --input, with an array of shape () for a scalar")
    for entry, type_ in zip(stored, types):
        dtype = scalar_dtype(type_)
        if entry.array.dtype.newbyteorder("=") != dtype:
            problem = f"holds {entry.array.dtype}, but the function takes {dtype} there"
            raise refuse(function, f"{entry.origin} {problem}")
        if entry.array.ndim and not is_memory_type(type_):
            raise refuse(function, f"{entry.origin} is an array, but {type_} is a scalar")
    return [entry.array.astype(scalar_dtype(type_), "C") for entry, type_ in zip(stored, types)]


def _outcome(function: func.FuncOp, inputs: Sequence[Array], run: Any) -> _Outcome:
    types: Sequence[Attribute] = function.function_type.inputs.data
    arguments = [x.copy() if is_memory_type(t) else x.item() for x, t in zip(inputs, types)]
    exit_: Exit = run(arguments)
    if exit_.error is not None:
        raise exit_.error
    states = (op for op in function.walk() if isinstance(op, StateOp))
    held = next((state.operand_types for state in states if state.site.data == exit_.site), ())
    pairs = zip(exit_.values, held)
    results = [
        np.asarray(x, scalar_dtype(type_)) for x, type_ in pairs if not is_memory_type(type_)
    ]
    results += [argument for argument in arguments if isinstance(argument, np.ndarray)]
    return _Outcome(exit_.site, exit_.reason, results)


def _run_natively(module: ModuleOp, name: str, is_careful: bool, arguments: Sequence[Any]) -> Exit:
    module = module.clone()
    for op in module.walk() if is_careful else ():
        if isinstance(op, LoopOp):
            op.attributes[CAREFUL] = UnitAttr()
    code = LoopCode(compile_loops(module, name=name))
    return code.run([x.ctypes.data if isinstance(x, np.ndarray) else x for x in arguments])


def _checked_outcome(
    module: ModuleOp, function: func.FuncOp, inputs: Sequence[Array], is_checked: bool
) -> _Outcome:
    """The interpreter goes first, as it finds the accesses that would harm the machine code."""
    name = function.sym_name.data
    interpret = partial(interpret_loops, module, name=name)
    expected = _outcome(function, inputs, interpret) if is_checked else None
    found = _outcome(function, inputs, partial(_run_natively, module, name, False))
    if (
        found.reason == SPECULATED
    ):  # There is no Python to go on, so it starts again without guesses.
        found = _outcome(function, inputs, partial(_run_natively, module, name, True))
    if expected is None:
        return found
    if found.exit != expected.exit:
        raise refuse(function, f"it leaves at {found.exit}, but the interpreter at {expected.exit}")
    if problem := difference(found.results, expected.results, "the interpreter's"):
        raise refuse(function, problem)
    return found


def loop_results(
    options: argparse.Namespace, module: ModuleOp, function: func.FuncOp
) -> list[Array]:
    """Prints the exit, and gives the scalars of its state and then each memref argument."""
    inputs, paths = _inputs(options.input, function), options.output
    run = partial(_checked_outcome, module, function, inputs, options.check)
    outcome = isolated(run, f"@{function.sym_name.data}", location_of(function))
    if paths and not is_archive(paths) and len(paths) != (count := len(outcome.results)):
        raise refuse(function, f"the function has left {count} results, not {len(paths)}")
    print(f"exit: {outcome.exit}")
    return outcome.results
