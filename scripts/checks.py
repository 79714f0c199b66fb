"""Runs modules on seeded inputs, and compares their results."""

import itertools
import math
import sys
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from xdsl.context import Context
from xdsl.dialects import func, llvm
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ..dialects.abi import Signature
from ..dialects.building import location_of, refuse
from ..dialects.dtypes import is_half, is_inexact, kind_of, part_dtype
from ..dialects.entry_points import PREFIX
from ..dialects.errors import CompileError, located_cause
from ..dialects.extents import evaluate_all, symbols_of
from ..dialects.mesh import Mesh, Placement
from ..lowering.pipelines import LEVELS, OPTIMISATIONS, LowerToLLVM
from ..lowering.rewriting import entry_functions
from ..runtime.compiler import compile_module
from ..runtime.executable import Executable
from ..runtime.room import check_room
from ..runtime.support import support_addresses
from ..targets.interpreter import can_interpret, interpret, signature_of
from ..targets.shards import Array, assemble
from .array_files import as_inputs, read_arrays
from .isolation import end_after, isolated

TOLERANCES = {2: 2e-2, 4: 1e-4, 8: 1e-10}
"""By the size of a float, relative to the largest finite magnitude in the expected result."""

PATIENCE_SECONDS = 60
"""For compiled code after a pass, beyond ten times what its first run took."""

SOME_SIZES = (13, 7, 10, 5)
"""For symbols that are given no value."""


def entries_of(module: ModuleOp) -> dict[str, Operation]:
    """The functions that can be run, at any level, and that no other calls."""
    called = {
        own.string_value()
        for op in module.walk()
        if isinstance(own := op.properties.get("callee"), SymbolRefAttr)
    }
    entries: dict[str, Operation] = {
        f.sym_name.data: f for f in entry_functions(module) if f.sym_name.data not in called
    }
    for op in module.ops:
        if isinstance(op, llvm.FuncOp) and op.sym_name.data.startswith(PREFIX):
            entries[op.sym_name.data.removeprefix(PREFIX)] = op
    return entries


def is_checked(module: ModuleOp) -> bool:
    """Whether we generate all its code. Scalar code can divide by zero, or call anything."""
    ours = ("builtin", "func", "trace", "dist", "coll", "chunk")
    return all(
        op.dialect_name() in ours and not (isinstance(op, func.FuncOp) and op.is_declaration)
        for op in module.walk()
    )


def _seeded_inputs(signature: Signature, sizes: Mapping[str, int]) -> list[Array]:
    generator = np.random.default_rng(0)
    arrays: list[Array] = []
    shapes = [evaluate_all(spec.shape, sizes) for spec in signature.inputs]
    check_room(16 * sum(map(math.prod, shapes)), "making the random inputs")
    for spec, shape in zip(signature.inputs, shapes):
        kind = kind_of(spec.dtype)
        values = (
            generator.standard_normal(shape) if kind in "fc" else generator.integers(0, 2, shape)
        )
        if kind == "c":
            values = values + 1j * generator.standard_normal(shape)
        arrays.append(np.asarray(values, spec.dtype))
    return arrays


class GivenInputs:
    """The arrays of `--input`. The names of the function's arguments may not survive a pass."""

    def __init__(self, paths: Sequence[str], function: Operation) -> None:
        self.stored = [own for path in paths for own in read_arrays(path)] if paths else None
        arguments = function.args if isinstance(function, func.FuncOp) else ()
        self.names = [own.name_hint for own in arguments]

    def for_call(self, signature: Signature, sizes: Mapping[str, int]) -> list[Array]:
        specs = signature.inputs
        if self.stored is not None:
            return as_inputs(self.stored, specs, self.names or [None] * len(specs))
        if missing := symbols_of(*(e for spec in specs for e in spec.shape)) - sizes.keys():
            raise ValueError(f"give --input, or --size for {', '.join(sorted(missing))}")
        return _seeded_inputs(signature, sizes)


def _mismatches(found: Array, expected: Array) -> Array:
    if not is_inexact(expected.dtype):
        return found != expected
    tolerance = TOLERANCES[part_dtype(expected.dtype).itemsize]
    if is_half(expected.dtype):
        found, expected = found.astype(np.float32), expected.astype(np.float32)
    tolerance *= float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    return ~np.isclose(found, expected, rtol=0, atol=tolerance, equal_nan=True)


def difference(results: Sequence[Array], expected: Sequence[Array], whose: str) -> str | None:
    """The first, in words."""
    if len(results) != len(expected):
        return f"there are {len(results)} results, not {len(expected)}"
    for number, (found, wanted) in enumerate(zip(results, expected)):
        if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
            kinds = [f"{own.dtype} of shape {own.shape}" for own in (found, wanted)]
            return f"result {number} is {kinds[0]}, not {kinds[1]}"
        if (wrong := np.asarray(_mismatches(found, wanted))).any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            return (
                f"result {number} differs from {whose} in {wrong.sum()} of {wrong.size} "
                f"elements; at {at} it is {found[at]}, not {wanted[at]}"
            )
    return None


def agreed(
    shards: Sequence[Array], shape: tuple[int, ...], placement: Placement, mesh: Mesh
) -> Array:
    """The whole result. Raises ValueError if ranks differ that are said to hold the same."""
    replicas = placement.axes_of(None)
    held = dict(zip(mesh.coordinates(), shards))
    for number, (rank, shard) in enumerate(held.items()):
        first = held[tuple(0 if axis in replicas else at for axis, at in enumerate(rank))]
        if shard is not first and np.any(_mismatches(shard, first)):
            raise ValueError(
                f"a result is '{placement}', but rank {number} differs from its replica"
            )
    return assemble(shards, shape, placement, mesh)


def warn_of_blanks(name: str, results: Sequence[Array]) -> None:
    for number, result in enumerate(results):
        if result.size and is_inexact(result.dtype) and np.isnan(result).all():
            message = f"result {number} of @{name} is all NaN, and so shows little; give --input"
            print(f"warning: {message}", file=sys.stderr)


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

    def __init__(self, module: ModuleOp, sizes: Mapping[str, int], paths: Sequence[str]) -> None:
        self._sizes, self._paths, self._text = sizes, paths, str(module)
        self._passes = [own for own in LowerToLLVM().passes() if own.name not in OPTIMISATIONS]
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
        # A faulty pass is just what could make its code crash.
        return (
            run() if can_interpret(function) else isolated(run, f"@{name}", location_of(function))
        )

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
                inputs = GivenInputs(self._paths, function).for_call(signature, sizes)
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
            if untried := [own for own in run.helpers if own not in (before or ())]:
                message += f"\nnote: its output was compiled by {', '.join(untried)}, "
                message += "which may be at fault instead"
            raise refuse(function, message)
