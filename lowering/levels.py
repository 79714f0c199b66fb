"""The level that a module is at, and whether a pass has anything to do there."""

from collections.abc import Iterator
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ..dialects.chunk.ops import LaunchOp, ProgramOp
from ..dialects.loop.ops import is_loop_function
from ..dialects.support.building import refuse
from ..dialects.support.control_flow import nested_ops
from ..dialects.support.shaped import DistTensorType
from ..dialects.verify import function_meshes, is_per_rank
from .rewriting import entry_functions, uses_buffers

LEVELS = ("trace", "dist", "coll", "kernel", "chunk", "llvm")
TRACE, DIST, COLL, KERNEL, CHUNK, LLVM = range(len(LEVELS))

_WORKS_AT = {
    "trace-inline": (TRACE, CHUNK),
    "trace-": (TRACE, COLL),
    "dist-": (TRACE, DIST),
    "coll-": (COLL, COLL),
    "cpu-unroll-loops": (COLL, COLL),
    "convert-coll-to-kernel": (COLL, COLL),
    "convert-coll-to-chunk": (KERNEL, CHUNK),
    "kernel-": (KERNEL, CHUNK),
    "convert-kernel-to-llvm": (KERNEL, CHUNK),
    "chunk-": (CHUNK, CHUNK),
    "convert-chunk-to-llvm": (CHUNK, CHUNK),
    **{f"lower-to-{name}": (TRACE, level) for level, name in enumerate(LEVELS)},
}
"""By the start of a pass's name: the highest and the lowest level that it takes."""


class _Part(NamedTuple):
    """Of a module. Without a mesh or a collective, a function is at several levels at once."""

    op: Operation
    highest: int
    lowest: int


def _parts(module: ModuleOp) -> Iterator[_Part]:
    entries = list(entry_functions(module))
    for function in entries:
        ops = list(nested_ops(function.body.block))
        if uses_buffers(function):
            has_collectives = any(op.dialect_name() == "coll" for op in ops)
            is_launching = any(isinstance(op, LaunchOp) for op in ops)
            lowest = KERNEL if has_collectives else CHUNK
            yield _Part(function, lowest if is_launching else KERNEL, lowest)
        elif is_per_rank(function):
            yield _Part(function, COLL, COLL)
        elif not function_meshes(function):
            yield _Part(function, TRACE, COLL)
        else:
            values = (*function.args, *(value for op in ops for value in op.results))
            is_placed = any(isinstance(value.type, DistTensorType) for value in values)
            yield _Part(function, TRACE, DIST if is_placed else COLL)
    for op in module.ops:
        if isinstance(op, ProgramOp):
            yield _Part(op, CHUNK, CHUNK)
        elif op.name == "llvm.func" and not entries:
            yield _Part(op, LLVM, LLVM)


def has_loop_functions(module: ModuleOp) -> bool:
    return any(map(is_loop_function, module.ops))


def is_loop_pass(name: str) -> bool:
    """Loop functions stand beside the levels, and have a pipeline of their own down to `llvm`."""
    return name.startswith(("loop-", "convert-loop-", "lower-loops"))


def _check_loop_level(name: str, module: ModuleOp) -> None:
    if functions := list(filter(is_loop_function, module.ops)):
        if not is_loop_pass(name) and name != "lower-to-llvm":
            raise refuse(functions[0], f"{name} does not work on a loop function; run lower-loops")
    elif (part := next(_parts(module), None)) is not None:
        raise refuse(
            part.op, f"{name} works on loop functions, but this is {LEVELS[part.highest]} IR"
        )


def levels_of_pass(name: str) -> tuple[int, int]:
    return next(levels for start, levels in _WORKS_AT.items() if name.startswith(start))


def check_level(name: str, module: ModuleOp) -> None:
    """Refuse one of our passes where it would pass over all of the module."""
    if is_loop_pass(name) or has_loop_functions(module):
        return _check_loop_level(name, module)
    highest, lowest = levels_of_pass(name)
    parts = list(_parts(module))
    takes_programs = "chunk" in name.partition("-to-")[0] or name.startswith("lower-")
    for op, first, last in parts:
        if (
            first <= lowest
            and highest <= last
            and (takes_programs or not isinstance(op, ProgramOp))
        ):
            return
    if not parts:
        return
    op, first, last = parts[0]
    if last < highest:
        problem = f"is {LEVELS[last]} IR; run lower-to-{LEVELS[highest]} first"
    elif first > lowest:
        problem = f"is {LEVELS[first]} IR already"
    else:
        problem = "is a chunk program"
    wanted = " or ".join(LEVELS[highest : lowest + 1])
    raise refuse(op, f"{name} works at the level {wanted}, but this {problem}")
