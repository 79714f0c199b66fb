"""`mw-run`: compiles IR of any level, runs it, and can compare it with the interpreter."""

import argparse
import ctypes
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ..dialects.registry import new_context
from ..dialects.support.building import refuse
from ..dialects.support.errors import CompileError, Location, located_cause, location_of
from ..dialects.support.symbols import find_symbol
from ..lowering.rewriting import called_symbols, entry_functions
from ..runtime.collector import collector_paused
from ..runtime.compiler import compile_module
from ..runtime.executable import executable_on
from ..runtime.meshes import Mesh, mesh_on
from ..targets.shards import Array, assemble
from .array_files import is_archive, write_arrays
from .checks import agreed, difference, entries_of, is_checked, warn_of_blanks
from .inputs import GivenInputs
from .isolation import isolated
from .loop_runs import loop_entry, loop_results
from .options import add_inputs, add_plugins, add_version
from .plugins import blaming_plugins, load_plugins
from .reference import interpreted
from .source import Source, placed_at, run_command


def _arguments() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mw-run", description="Compile a module and run it.")
    add = parser.add_argument
    add("file", help="IR at any level, or - for standard input")
    listed = {"nargs": "+", "action": "extend", "default": []}
    add_inputs(parser)
    add("--output", metavar="B.npy", help="for each result, or one .npz (default: print)", **listed)
    add("--library", metavar="LIB.so", help="where external kernels are defined", **listed)
    add("--function", help="what to run (default: main, or the only function)")
    add("--check", action="store_true", help="compare with the interpreter")
    add_plugins(parser)
    add_version(parser)
    return parser


def _select(module: ModuleOp, wanted: str | None) -> tuple[str, Operation]:
    """Find the function to run, and drop the other entry functions."""
    entries = entries_of(module)
    name = wanted or (next(iter(entries)) if len(entries) == 1 else "main")
    entries |= {op.sym_name.data: op for op in entry_functions(module) if op.sym_name.data == name}
    if name not in entries:
        others = f"; choose one of {', '.join(entries)} with --function" if entries else ""
        raise refuse(module, f"there is no function @{name} on tensors or buffers{others}")
    used = [name]
    for caller in used:
        if (function := find_symbol(module, caller)) is not None:
            used += {*called_symbols(function)}.difference(used)
    for op in list(entry_functions(module)):
        if op.sym_name.data not in used:
            module.body.block.erase_op(op)
    return name, entries[name]


def _reported(error: Exception, place: Location | None) -> CompileError:
    if isinstance(cause := error.__cause__, CompileError):  # A core has raised it.
        return CompileError(f"{cause.message}: {error!r}", cause.location)
    return located_cause(error) or CompileError(str(error), place)


def _launchers_comm() -> Any:
    """If `mpiexec` has started several of this command, their communicator."""
    if not {"PMI_RANK", "PMI_ID", "PMIX_RANK"} & os.environ.keys():
        return None
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise CompileError(f"under mpiexec, mw-run needs mpi4py and an MPI: {error}") from None
    return MPI.COMM_WORLD if MPI.COMM_WORLD.size > 1 else None


def _results(
    options: argparse.Namespace,
    module: ModuleOp,
    name: str,
    place: Location | None,
    names: Sequence[str],
    comm: Any,
) -> list[Array]:
    given_inputs = GivenInputs(options.input, names)
    original = module.clone() if options.check else None
    world = None if comm is None else Mesh(comm.size, comm=comm)._world
    with collector_paused():
        artifact = compile_module(module, name, hosts=world and world.hosts)
    mesh, given = mesh_on(artifact.signature.mesh, world), dict(options.size)
    if comm is not None and (count := max(mesh.devices) + 1) != comm.size:
        raise CompileError(f"@{name} needs {count} ranks, but mpiexec started {comm.size}", place)
    executable = executable_on(mesh, artifact, None)
    signature, paths = executable.signature, options.output
    try:
        if paths and not is_archive(paths) and len(paths) != len(signature.outputs):
            raise ValueError(f"the function has {len(signature.outputs)} results, not {len(paths)}")
        inputs = given_inputs.for_call(signature, given)
        sizes = signature.bind([array.shape for array in inputs], given)
        gather = assemble if original is None else agreed
        results = executable.run_gathered(inputs, sizes, gather)
        if original is None or (comm is not None and comm.rank):
            return results
        expected = interpreted(original, name, inputs, sizes)
    except Exception as error:
        if not (isinstance(error, ValueError | IndexError | MemoryError) or located_cause(error)):
            raise
        raise _reported(error, place) from None
    if problem := difference(results, expected, "the interpreter's"):
        raise CompileError(problem, place)
    warn_of_blanks(name, expected)
    return results


def _tensor_results(
    options: argparse.Namespace, source: Source, module: ModuleOp, comm: Any
) -> list[Array]:
    name, function = _select(module, options.function)
    place, names = location_of(function), source.argument_names(function)
    # Plugins are blamed within the run, since a traceback does not leave an isolated process.
    run = partial(blaming_plugins()(_results), options, module, name, place, names, comm)
    is_here = comm is not None or is_checked(module)  # MPI's launcher reports a crash itself.
    with placed_at(function):
        return run() if is_here else isolated(run, f"@{name}", place)


def _run(options: argparse.Namespace, source: Source) -> int:
    for path in options.library:
        try:
            ctypes.CDLL(os.path.abspath(path), ctypes.RTLD_GLOBAL)
        except OSError as error:
            raise CompileError(f"cannot load a library: {error}") from None
    load_plugins(context := new_context(), options.load)
    comm, module = _launchers_comm(), source.parse(context)
    if (function := loop_entry(module, options.function)) is not None:
        results = loop_results(options, module, function)
    else:
        results = _tensor_results(options, source, module, comm)
    if comm is not None and comm.rank:
        return 0
    write_arrays(options.output, results)
    for number, result in enumerate(() if options.output else results):
        print(f"result {number}: {result.dtype} {result.shape}\n{result}")
    if options.check:
        print("check passed: the results match the interpreter's")
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    options = _arguments().parse_args(arguments)
    if options.file == "-" and _launchers_comm() is not None:
        _arguments().error("under mpiexec only one rank has standard input, so name a file")
    kept = [os.path.realpath(path) for path in options.output if path != os.devnull]
    if len(set(kept)) < len(kept):
        _arguments().error("two results cannot be saved in one .npy file")
    return run_command(options.file, partial(_run, options))
