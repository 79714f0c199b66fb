"""`--check-each`: runs a module after every pass, and names the one that changes a result."""

import itertools
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ..dialects.support.building import refuse
from ..dialects.support.errors import CompileError, located_cause, location_of
from ..lowering.pipelines import LEVELS, essential_passes
from ..runtime.compiler import compile_module
from ..runtime.executable import Executable
from ..runtime.native.library import support_addresses
from ..targets.interpreter.functions import can_interpret, interpret, signature_of
from ..targets.shards import Array
from .checks import agreed, difference, entries_of, warn_of_blanks
from .inputs import GivenInputs
from .isolation import end_after, isolated
from .source import Source

PATIENCE_SECONDS = 60
"""For compiled code after a pass, beyond ten times what its first run took."""

SOME_SIZES = (13, 7, 10, 5)
"""For symbols that are given no value."""


class _Run(NamedTuple):
    inputs: list[Array]
    sizes: dict[str, int]
    outcome: list[Array] | Exception
    helpers: list[str]
    """The passes that changed the module on its way to machine code, unless it was interpreted."""


def _compiled(
    module: ModuleOp, name: str, passes: Sequence[ModulePass]
) -> tuple[Executable, list[str]]:
    """With no optimisation, so that a fault in one is not blamed on an earlier pass."""
    module, helpers = module.clone(), list[str]()
    before = str(module)
    for step in passes:
        step.apply(Context(), module)
        helpers += [step.name] * (before != (before := str(module)))
    return Executable(compile_module(module, name, level=LEVELS[-1])), helpers


class EachPass:
    """Checks that every function gives, after each pass, what it gave when it first appeared."""

    def __init__(
        self, module: ModuleOp, sizes: Mapping[str, int], paths: Sequence[str], source: Source
    ) -> None:
        self._sizes, self._paths, self._source, self._text = sizes, paths, source, str(module)
        self._passes = essential_passes()
        support_addresses()  # Loaded once, and not by each isolated run.
        started = time.monotonic()
        self._first = {name: self._run(module, name) for name in entries_of(module)}
        self._most_seconds = PATIENCE_SECONDS + 10 * (time.monotonic() - started)
        self._helpers = {name: run.helpers for name, run in self._first.items()}
        if not self._first:
            raise refuse(module, "--check-each needs a function on tensors or buffers")
        for name, run in self._first.items():
            if isinstance(run.outcome, Exception):
                cause = located_cause(run.outcome)
                problem = cause.message if cause else run.outcome
                which = "these" if paths else "seeded"
                message = f"--check-each cannot run @{name} on {which} inputs: {problem}"
                place = cause and cause.location
                raise CompileError(message, place or location_of(entries_of(module)[name]))
            warn_of_blanks(name, run.outcome)

    def _run(self, module: ModuleOp, name: str, first: _Run | None = None) -> _Run:
        function = entries_of(module)[name]
        run = partial(self._run_here, module, name, function, first)
        if can_interpret(function):
            return run()
        return isolated(run, f"@{name}", location_of(function))  # A faulty pass can make it crash.

    def _run_here(
        self, module: ModuleOp, name: str, function: Operation, first: _Run | None
    ) -> _Run:
        executable, helpers = None, []
        if can_interpret(function):
            signature = signature_of(function)  # pyright: ignore[reportArgumentType]
        else:
            executable, helpers = _compiled(module, name, self._passes)
            signature = executable.signature
        sizes = dict(zip(signature.symbols, itertools.cycle(SOME_SIZES)))
        sizes = {**sizes, **self._sizes} if first is None else sizes | first.sizes
        inputs = [] if first is None else first.inputs
        try:
            if first is None:
                names = self._source.argument_names(function)
                inputs = GivenInputs(self._paths, names).for_call(signature, sizes)
            if first is None and self._paths:
                sizes = signature.bind([array.shape for array in inputs], self._sizes)
            if executable is None:
                return _Run(inputs, sizes, interpret(module, inputs, sizes, name, agreed), helpers)
            if first is not None:
                end_after(self._most_seconds)
            return _Run(inputs, sizes, executable.run_gathered(inputs, sizes, agreed), helpers)
        except (ValueError, IndexError) as error:
            return _Run(inputs, sizes, error, helpers)

    def after(self, step: str, module: ModuleOp) -> None:
        if self._text == (text := str(module)):
            return
        self._text = text
        for name, function in entries_of(module).items():
            first = self._first.get(name)
            try:
                run = self._run(module, name, first)
            except CompileError as error:
                raise CompileError(f"{error.message} (after {step})", error.location) from None
            before, self._helpers[name] = self._helpers.get(name), run.helpers
            if first is None or isinstance(first.outcome, Exception):
                self._first[name] = run
                continue
            if isinstance(run.outcome, Exception):
                cause = located_cause(run.outcome)
                problem = f"it fails with: {cause.message if cause else run.outcome}"
            elif (problem := difference(run.outcome, first.outcome, "the first run's")) is None:
                continue
            message = f"{step} changes the result of @{name}: {problem}"
            if untried := [helper for helper in run.helpers if helper not in (before or ())]:
                message += f"\nnote: its output was compiled by {', '.join(untried)}, "
                message += "which may be at fault instead"
            raise refuse(function, message)
