"""`mw-run`: compiles IR of any level, runs it, and can compare it with the interpreter."""

import argparse
import ctypes
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.ir import Operation

from ..dialects.abi import Signature, TensorSpec
from ..dialects.building import location_of, refuse
from ..dialects.errors import CompileError, Location, located_cause
from ..dialects.extents import symbols_of
from ..dialects.registry import new_context
from ..lowering.rewriting import entry_functions
from ..runtime.compiler import compile_module
from ..runtime.executable import executable_on
from ..runtime.meshes import Mesh
from ..targets.interpreter import can_interpret, interpret
from ..targets.shards import Array
from .checks import difference, entries_of, seeded_inputs, size
from .source import Source, run_command


def _arguments() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mw-run", description="Compile a module and run it.")
    add = parser.add_argument
    add("file", help="IR at any level, or - for standard input")
    listed = {"nargs": "+", "action": "extend", "default": []}
    add("--input", metavar="A.npy", help="whole arrays, in order (default: random)", **listed)
    add("--output", metavar="B.npy", help="where to save the results (default: print)", **listed)
    add("--size", metavar="N=8", type=size, help="a symbol that no input determines", **listed)
    add("--library", metavar="LIB.so", help="where external kernels are defined", **listed)
    add("--function", help="what to run (default: main, or the only function)")
    add("--check", action="store_true", help="compare with the interpreter")
    return parser


def _select(module: ModuleOp, wanted: str | None) -> tuple[str, Operation]:
    """Find the function to run, and drop the other entry functions."""
    entries = entries_of(module)
    name = wanted or (next(iter(entries)) if len(entries) == 1 else "main")
    if name not in entries:
        others = f"; choose one of {', '.join(entries)} with --function" if entries else ""
        raise refuse(module, f"there is no function @{name} on tensors or buffers{others}")
    used = {op.properties.get("callee") for op in entries[name].walk()}
    for op in list(entry_functions(module)):
        if op is not entries[name] and SymbolRefAttr(op.sym_name) not in used:
            module.body.block.erase_op(op)
    return name, entries[name]


def _load(path: str, spec: TensorSpec) -> Array:
    try:
        with open(path, "rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, SyntaxError) as error:
        raise CompileError(f"{path} is not a .npy file of numbers: {error}") from None
    if array.dtype.newbyteorder("=") != spec.dtype:
        raise CompileError(f"{path} holds {array.dtype}, but the function takes {spec.dtype} there")
    return array.astype(spec.dtype, copy=False)


def _inputs(paths: Sequence[str], signature: Signature, sizes: dict[str, int]) -> list[Array]:
    if paths:
        if len(paths) != len(signature.inputs):
            raise ValueError(f"the function takes {len(signature.inputs)} inputs, not {len(paths)}")
        return list(map(_load, paths, signature.inputs))
    if missing := symbols_of(*(e for spec in signature.inputs for e in spec.shape)) - sizes.keys():
        raise ValueError(f"give --input, or --size for {', '.join(sorted(missing))}")
    return seeded_inputs(signature, sizes)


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


def _run(options: argparse.Namespace, source: Source) -> int:
    for path in options.library:
        try:
            ctypes.CDLL(os.path.abspath(path), ctypes.RTLD_GLOBAL)
        except OSError as error:
            raise CompileError(f"cannot load a library: {error}") from None
    comm = _launchers_comm()
    world = None if comm is None else Mesh(comm.size, comm=comm)._world
    module = source.parse(new_context())
    name, function = _select(module, options.function)
    if options.check and not can_interpret(function):
        raise refuse(function, "--check needs trace, dist or coll IR, which the interpreter runs")
    original, place = module.clone() if options.check else None, location_of(function)
    artifact = compile_module(module, name, hosts=world and world.hosts)
    mesh = Mesh.of(artifact.signature.mesh, world)
    if comm is not None and (count := max(mesh.devices) + 1) != comm.size:
        raise CompileError(f"@{name} needs {count} ranks, but mpiexec started {comm.size}", place)
    executable = executable_on(mesh, artifact, None)
    signature = executable.signature
    try:
        if options.output and len(options.output) != len(signature.outputs):
            raise ValueError(
                f"the function has {len(signature.outputs)} results, not {len(options.output)}"
            )
        inputs = _inputs(options.input, signature, dict(options.size))
        sizes = signature.bind([array.shape for array in inputs], dict(options.size))
        results = executable.run_gathered(inputs, sizes)
        if comm is not None and comm.rank:
            return 0
        expected = [] if original is None else interpret(original, inputs, sizes, name)
    except (ValueError, IndexError, MemoryError) as error:
        raise _reported(error, place) from None
    except Exception as error:
        raise _reported(error, place) if located_cause(error) else error from None

    if options.check and (problem := difference(results, expected, "the interpreter's")):
        raise CompileError(problem, place)
    for number, result in enumerate(results):
        if options.output:
            with open(options.output[number], "wb") as file:
                np.save(file, result)
        else:
            print(f"result {number}: {result.dtype} {result.shape}\n{result}")
    if options.check:
        print("check passed: the results match the interpreter's")
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    options = _arguments().parse_args(arguments)
    if options.file == "-" and _launchers_comm() is not None:
        _arguments().error("under mpiexec only one rank has standard input, so name a file")
    return run_command(options.file, partial(_run, options))
