"""Collectives on this rank's own arrays, bound to their shapes."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

from ...dialects.support.abi import MPI_COLLECTIVES, step_name
from ...dialects.support.dtypes import BYTE, DType, part_dtype
from ...dialects.support.mesh import Mesh, group_size
from ...targets.shards import Array
from .. import cache as disk
from ..cpython.headers import ALIGNED, CONTIGUOUS, WRITEABLE
from ..cpython.objects import Tables
from ..entry_point import Artifact
from ..native.library import Library
from ..native.machine_code import machine_code
from . import links
from .executable import RankExecutable
from .window import STAGE_BYTES
from .world import World

Shape = tuple[int, ...]

LEAST_FOR_MPI = {"allgather": 1 << 17, "alltoall": 1 << 16}
"""The bytes of a part from which MPI's own collective is used. It can have Linux copy between
private arrays once, where a stage takes two copies, but each such copy costs a system call. An
all-gather gains later, as it fills the stage only once for all its readers."""


class Operation(NamedTuple):
    """All that the code depends on."""

    kind: str
    mesh: Mesh
    axes: tuple[int, ...]
    dtype: DType
    reduction: str | None
    root: int | None

    @property
    def parts(self) -> tuple[int, int]:
        """Of the input and of the output."""
        ranks = group_size(self.mesh, self.axes)
        splits, joins = (self.kind in (kind, "alltoall") for kind in ("reducescatter", "allgather"))
        return ranks if splits else 1, ranks if joins else 1


class Bound(NamedTuple):
    quick: Callable[[Any, Any], int]
    """From an input and an output to a status. It does nothing unless it can do all."""
    finish: Callable[[Array, Array, int], None]
    """Does the rest, for dense arrays that lie apart, given the last status."""


def _staged_code(operation: Operation) -> bytes:
    from ...lowering.chunk.staged import staged_program
    from ...lowering.chunk_to_llvm.staged import staged_module
    from ...targets.llvm_ir import to_llvm_ir

    kind, mesh, axes, *settings = operation
    program = staged_program(kind, group_size(mesh, axes), *settings)  # pyright: ignore[reportArgumentType]
    return machine_code(to_llvm_ir(staged_module(program, mesh, axes)))


def _program(operation: Operation, hosts: tuple[int, ...]) -> Artifact:
    from ...dialects.coll.builder import one_collective
    from ..compiler import compile_module

    return compile_module(one_collective(*operation, operation.parts), level="kernel", hosts=hosts)


@lru_cache(maxsize=256)
def _staged(operation: Operation) -> Library:
    make = partial(_staged_code, operation)
    code = disk.remembered(f"staged {operation}", make, is_contended=True)
    return Library(code, "mw.main", (), links.addresses())


@lru_cache(maxsize=256)
def _general(operation: Operation, world: World) -> RankExecutable:
    make = partial(_program, operation, world.hosts)
    artifact = disk.remembered(f"direct {operation} {world.hosts}", make, is_contended=True)
    return RankExecutable(artifact, None, world)


def _as_plain(operation: Operation) -> Operation:
    """What only moves data takes bytes, and a sum takes a complex number as two."""
    dtype = BYTE if operation.reduction is None else part_dtype(operation.dtype)
    return operation._replace(dtype=dtype)


def _suits_mpi(operation: Operation, part_bytes: int) -> bool:
    mesh, least = operation.mesh, LEAST_FOR_MPI.get(operation.kind, math.inf)
    is_everyone = mesh.devices == range(group_size(mesh, operation.axes))
    return is_everyone and least <= part_bytes < 2**31 // mesh.size


def _quick(
    tables: Tables, operation: Operation, shapes: tuple[Shape, Shape], may_alias: bool
) -> int:
    dtype, dense = operation.dtype, CONTIGUOUS | ALIGNED
    flags = zip(shapes, (dense, dense | WRITEABLE))
    layouts = [tables.layout(dtype, shape, None, wanted, wanted) for shape, wanted in flags]
    sizes = (math.prod(shape) * dtype.itemsize for shape in shapes)
    return tables.words((*layouts, *sizes, may_alias))


def bind(
    operation: Operation,
    shapes: tuple[Shape, Shape],
    world: World,
    description: str,
    is_resident: bool,
) -> Bound:
    """`is_resident` promises arrays in shared memory, and an all-reduce."""
    plain, tables, mesh = _as_plain(operation), Tables(), operation.mesh
    size = math.prod(shapes[0]) * operation.dtype.itemsize
    count = size // plain.dtype.itemsize // plain.parts[0]
    if world.is_one_host and not is_resident:
        if _suits_mpi(plain, count):
            name = step_name("collective", plain.kind, "")
            symbols = (MPI_COLLECTIVES.index(plain.kind), count, tables.words(name))
            entry = links.addresses()["mw_by_mpi"]
        else:
            tables.pointer(library := _staged(plain))
            symbols = (count, STAGE_BYTES // plain.parts[0] // plain.dtype.itemsize)
            entry = library.entry
        place = mesh.devices.index(world.rank), tables.words(mesh.devices)
        comms = tables.words([links.handle_of(world.messages)])
        quick = _quick(tables, operation, shapes, operation.kind in ("allreduce", "broadcast"))
        job = world.job(description, (entry, tables.words(symbols), *place, comms, quick), tables)

        def finish(x: Array, out: Array, status: int) -> None:
            world.run(job, partial(job.run, x, out), refused=status == links.DISAGREED)

        return Bound(job.run, finish)
    executable = _general(plain, world)
    sizes = executable.sizes((("n", count),))
    quick = _quick(tables, operation, shapes, False) if world.is_one_host else 0
    job = executable.job(sizes, description, quick, tables)

    def finish_shared(x: Array, out: Array, status: int) -> None:
        is_direct = is_resident or world.window is None
        result = out if is_direct else world.empty(out.shape, out.dtype, out.nbytes, is_shared=True)
        executable.run_job(job, sizes, (world.shared(x), result), status == links.DISAGREED)
        if result is not out:
            out[...] = result

    return Bound(job.run if quick else lambda x, out: links.UNSUITED, finish_shared)
