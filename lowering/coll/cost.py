"""What a per-rank function costs each rank.

A loop counts once for each trip if its bounds are constant, and else as one trip. Both arms of a
branch count.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from fractions import Fraction

from xdsl.dialects import func
from xdsl.ir import Operation

from ...dialects.coll import ops as coll
from ...dialects.dist.calls import multiply_adds
from ...dialects.dist.ops import find_mesh
from ...dialects.support.building import find_function
from ...dialects.support.control_flow import LoopOp
from ...dialects.support.extents import Extent, total
from ...dialects.support.mesh import Mesh, on_each_rank
from ...dialects.support.shaped import dtype_of
from ..dist.control_flow import call_tree, run_counts, trip_count
from ..rewriting import with_nested

SymbolValues = Mapping[str, int]
PerRank = Mapping[int, Fraction | int]
"""By device id."""


def _counted_trips(loop: LoopOp) -> int:
    trips = trip_count(loop)
    return 1 if trips is None else trips


def ops_run_by(
    function: func.FuncOp, mesh: Mesh, calls: int = 1
) -> Iterator[tuple[Operation, Mesh, int]]:
    """Each op, its mesh and how often it runs, also in the functions that it calls or runs."""
    functions = call_tree(function)
    runs = run_counts(functions, _counted_trips)
    for op in with_nested(*functions):
        if isinstance(op, coll.RunOp):
            stage, stage_mesh = find_function(op, op.callee), find_mesh(op, op.mesh.string_value())
            yield from ops_run_by(stage, stage_mesh, calls * runs[op.parent])
        else:
            yield op, mesh, calls * runs[op.parent]


def received(
    function: func.FuncOp, mesh: Mesh, sizes: SymbolValues
) -> Iterator[tuple[coll.CollectiveOp, PerRank, int]]:
    """Each collective, the bytes that it brings, and how often. Equal ones share one table."""
    known: dict[object, PerRank] = {}
    for op, op_mesh, runs in ops_run_by(function, mesh):
        if isinstance(op, coll.CollectiveOp):
            key = (op_mesh, op.name, op.result.type, op.inputs[0].type, *op.properties.items())
            if key not in known:
                elements = op.elements_received(op_mesh, sizes)
                itemsize = dtype_of(op.result).itemsize
                known[key] = {device: n * itemsize for device, n in zip(op_mesh.devices, elements)}
            yield op, known[key], runs


def traffic(function: func.FuncOp, mesh: Mesh, sizes: SymbolValues) -> list[int]:
    """The bytes that each rank receives under bandwidth-optimal algorithms."""
    counts, distinct = Counter[int](), dict[int, PerRank]()
    for _, table, runs in received(function, mesh, sizes):
        counts[id(table)] += runs
        distinct[id(table)] = table
    return [
        round(sum(count * distinct[key].get(device, 0) for key, count in counts.items()))
        for device in mesh.devices
    ]


def flops(function: func.FuncOp, mesh: Mesh, sizes: SymbolValues) -> list[int]:
    """Each rank's matrix-product operations, two for a multiply-add."""
    counts: dict[Mesh, list[Extent]] = {}
    for op, op_mesh, runs in ops_run_by(function, mesh):
        counts.setdefault(op_mesh, []).append(2 * runs * multiply_adds(op))
    done = Counter[int]()
    for op_mesh, listed in counts.items():
        done.update(dict(zip(op_mesh.devices, on_each_rank(total(listed), op_mesh, sizes))))
    return [done[device] for device in mesh.devices]
