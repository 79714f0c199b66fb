"""Finds what a module can run, and compares results."""

import sys
from collections.abc import Sequence

import numpy as np
from xdsl.dialects import func, llvm
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ..dialects.support.abi import PREFIX
from ..dialects.support.dtypes import is_half, is_inexact, part_dtype
from ..dialects.support.mesh import Mesh, Placement
from ..lowering.rewriting import called_symbols, entry_functions
from ..targets.shards import Array, assemble

TOLERANCES = {2: 2e-2, 4: 1e-4, 8: 1e-10}
"""By the size of a float, relative to the largest finite magnitude in the expected result."""


def entries_of(module: ModuleOp) -> dict[str, Operation]:
    """The functions that can be run, at any level, and that no other calls."""
    called = set(called_symbols(module))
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
            kinds = [f"{x.dtype} of shape {x.shape}" for x in (found, wanted)]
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
