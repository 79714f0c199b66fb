"""What a per-rank function costs each rank.

A loop counts once for each trip if its bounds are constant, and else as one trip. Both arms of a
branch count.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from fractions import Fraction
from functools import lru_cache

from xdsl.dialects import func
from xdsl.ir import Operation

from ...dialects.coll import ops as coll
from ...dialects.coll.exchange import ExchangeOp
from ...dialects.dist.calls import multiply_adds
from ...dialects.dist.ops import find_mesh
from ...dialects.support.building import find_function
from ...dialects.support.control_flow import LoopOp, nested_ops
from ...dialects.support.extents import Extent, evaluate, product, total
from ...dialects.support.mesh import (
    Mesh,
    coordinate_values,
    group_size,
    own_coordinates,
    position_in_group,
)
from ...dialects.support.shaped import dtype_of, shape_of
from ..dist.control_flow import call_tree, run_counts, trip_count

Sizes = Mapping[str, int]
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
    for op in (op for callee in functions for op in nested_ops(callee.body.block)):
        assert op.parent is not None
        if isinstance(op, coll.RunOp):
            stage, stage_mesh = find_function(op, op.callee), find_mesh(op, op.mesh.string_value())
            yield from ops_run_by(stage, stage_mesh, calls * runs[op.parent])
        else:
            yield op, mesh, calls * runs[op.parent]


@lru_cache(maxsize=256)
def _ranks(mesh: Mesh) -> list[dict[str, int]]:
    return list(map(coordinate_values, mesh.coordinates()))


def on_each_rank(extent: Extent, mesh: Mesh, sizes: Sizes) -> list[int]:
    return [evaluate(extent, {**sizes, **rank}) for rank in _ranks(mesh)]


def _elements_received(
    op: coll.CollectiveOp, mesh: Mesh, sizes: Sizes
) -> list[Fraction] | list[int]:
    axes, own = op.group_axes(), own_coordinates(mesh)
    count, positions = group_size(mesh, axes), on_each_rank(position_in_group(mesh, axes), mesh, {})
    if isinstance(op, ExchangeOp):
        geometry = op.geometry()
        lacking = [
            0 if target is None else evaluate(geometry.lacking(target, source), sizes)
            for source, target, _ in op.members(mesh)
        ]
        return [lacking[position] for position in positions]
    assert isinstance(op, coll.GroupOp)
    results = on_each_rank(product(shape_of(op.result)), mesh, sizes)
    if isinstance(op, coll.AllReduceOp):
        return [Fraction(2 * (count - 1) * result, count) for result in results]
    if isinstance(op, coll.ReduceScatterOp):
        return [(count - 1) * result for result in results]
    if (root := op.optional("root")) is not None:
        return [result * (position != root) for result, position in zip(results, positions)]
    kept = on_each_rank(product(op.transfer(mesh, own, own)[1].shape), mesh, sizes)
    return [result - held for result, held in zip(results, kept)]


def received(
    function: func.FuncOp, mesh: Mesh, sizes: Sizes
) -> Iterator[tuple[coll.CollectiveOp, PerRank, int]]:
    """Each collective, the bytes that it brings, and how often. Equal ones share one table."""
    known: dict[object, PerRank] = {}
    for op, own, runs in ops_run_by(function, mesh):
        if isinstance(op, coll.CollectiveOp):
            key = (own, op.name, op.result.type, op.inputs[0].type, *op.properties.items())
            if key not in known:
                elements = _elements_received(op, own, sizes)
                itemsize = dtype_of(op.result).itemsize
                known[key] = {device: n * itemsize for device, n in zip(own.devices, elements)}
            yield op, known[key], runs


def traffic(function: func.FuncOp, mesh: Mesh, sizes: Sizes) -> list[int]:
    """The bytes that each rank receives under bandwidth-optimal algorithms."""
    counts, distinct = Counter[int](), dict[int, PerRank]()
    for _, table, runs in received(function, mesh, sizes):
        counts[id(table)] += runs
        distinct[id(table)] = table
    return [
        round(sum(count * distinct[key].get(device, 0) for key, count in counts.items()))
        for device in mesh.devices
    ]


def flops(function: func.FuncOp, mesh: Mesh, sizes: Sizes) -> list[int]:
    """Each rank's matrix-product operations, two for a multiply-add."""
    counts: dict[Mesh, list[Extent]] = {}
    for op, own, runs in ops_run_by(function, mesh):
        counts.setdefault(own, []).append(2 * runs * multiply_adds(op))
    done = Counter[int]()
    for own, listed in counts.items():
        done.update(dict(zip(own.devices, on_each_rank(total(listed), own, sizes))))
    return [done[device] for device in mesh.devices]
