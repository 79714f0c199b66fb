"""The contract between generated code and the runtime.

An entry point is `i32 (ptr context)` and returns a status: zero, or one more than an index into
`Signature.failures`. `runtime/native/context.ll` declares the whole context. Generated code reads
only its first words, and reaches the rest through the `mw_*` functions of that folder.
"""

import struct
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from .dtypes import DType
from .errors import Location
from .extents import Extent, Shape, evaluate_all, substitute, symbols_of, terms_of
from .mesh import Mesh, Placement

PREFIX = "mw."
"""Starts an entry point's symbol, so that a function named `log` cannot replace the C library's."""

ALIGNMENT = 64
"""Of each allocation in the arena, in bytes."""

STEP_NAME_BYTES = 64

ARGUMENT_NAMES = "abi.arguments"
"""A function's attribute with the names that its arguments had, where its text has lost them."""

OUT_OF_MEMORY = -1
"""The one status that the runtime itself gives on threads."""

CARRIERS = ("mw_mpi_send", "mw_mpi_receive", "mw_mpi_complete", "mw_mpi_collective")
"""The functions that carry data between hosts. Only MPI ranks have them."""
MPI_COLLECTIVES = ("allreduce", "reducescatter", "allgather", "alltoall")
MPI_TYPES = {
    "uint8": "UINT8_T",
    "float32": "FLOAT",
    "float64": "DOUBLE",
    "int32": "INT32_T",
    "int64": "INT64_T",
    "uint32": "UINT32_T",
    "uint64": "UINT64_T",
}
"""`mw_mpi_collective` takes a position in each of these two."""


def step_name(category: str, name: str, place: str) -> tuple[int, ...]:
    """A step of a profile, packed into words for `mw_note_step`. Each field ends with a tab."""
    raw = f"{category}\t{name[:18]}\t{place[-32:]}\t".encode(errors="replace")
    return struct.unpack("8q", raw[: STEP_NAME_BYTES - 1].ljust(STEP_NAME_BYTES, b"\0"))


class ContextWord(IntEnum):
    RANK = 0
    ARENA = 1
    BUFFERS = 2
    """Points to the addresses of the rank's inputs and then outputs, each C-contiguous."""
    SYMBOLS = 3
    """Points to the values of `Signature.symbols`."""
    ABORT_FLAG = 6
    """Points to the call's status so far, as a word."""


class TensorSpec(NamedTuple):
    """An argument or result as the caller sees it, with its global shape."""

    shape: Shape
    dtype: DType
    placement: Placement
    mesh: Mesh


class Failure(NamedTuple):
    exception: str
    message: str
    location: Location | None


EXCEPTIONS: dict[str, type[Exception]] = {"IndexError": IndexError, "ValueError": ValueError}

FROM_CORE, FROM_NUMBA = "core", "numba"
"""Failures of a core function. Their detail is its code, or the address of numba's exception."""
UNRECORDED = 1
"""In the place of that address, if numba has no record of the exception."""


class Signature(NamedTuple):
    """All that a caller needs to know of an entry point."""

    name: str
    mesh: Mesh
    """All the ranks that run it."""
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    symbols: tuple[str, ...]
    arena_bytes: Extent = 0
    failures: tuple[Failure, ...] = ()
    in_place: tuple[tuple[int, int], ...] = ()
    """Pairs of a result and the input whose memory it is."""
    shared: tuple[int, ...] = ()
    """The inputs, and after them the results, that other ranks may touch."""
    groups: tuple[tuple[tuple[int, ...], ...], ...] = ()
    """For each communicator that it uses, the devices of all its groups."""

    def bind(self, shapes: Sequence[Sequence[int]], given: Mapping[str, int]) -> dict[str, int]:
        """Solve for the symbols from the inputs' shapes, and check every shape against them."""
        if len(shapes) != len(self.inputs):
            raise ValueError(f"@{self.name} takes {len(self.inputs)} inputs, not {len(shapes)}")
        values = dict(given)
        if negative := [name for name, value in values.items() if value < 0]:
            raise ValueError(f"the symbol {negative[0]} cannot be negative")
        for spec, shape in zip(self.inputs, shapes):
            for extent, size in zip(spec.shape, shape):
                values |= _solve(substitute(extent, values), size)
        for number, (spec, shape) in enumerate(zip(self.inputs, shapes)):
            known = symbols_of(*spec.shape) <= values.keys()
            expected = evaluate_all(spec.shape, values) if known else spec.shape
            if expected != tuple(shape):
                raise ValueError(f"input {number} has shape {tuple(shape)}, not {expected}")
        if missing := [name for name in self.symbols if name not in values]:
            raise ValueError(f"the inputs' shapes do not give the value of {', '.join(missing)}")
        return values


def _solve(extent: Extent, size: int) -> dict[str, int]:
    """Solve `a*symbol + b == size`, if the extent has that form."""
    terms = dict(terms_of(extent))
    rest = size - terms.pop((), 0)
    match list(terms.items()):
        case [((str(name),), coefficient)] if rest % coefficient == 0 and rest * coefficient >= 0:
            return {name: rest // coefficient}
        case _:
            return {}
