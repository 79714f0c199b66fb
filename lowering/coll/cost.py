"""What a per-rank function costs each rank."""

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
from ...dialects.support.extents import Extent, evaluate, product, total
from ...dialects.support.mesh import (
    Mesh,
    coordinate_values,
    group_size,
    own_coordinates,
    position_in_group,
)
from ...dialects.support.shaped import dtype_of, shape_of

Sizes = Mapping[str, int]
PerRank = Mapping[int, Fraction | int]
"""By device id."""


def ops_run_by(function: func.FuncOp, mesh: Mesh) -> Iterator[tuple[Operation, Mesh]]:
    """With those of the functions that it runs, and the mesh of each."""
    for op in function.body.ops:
        if isinstance(op, coll.RunOp):
            stage = find_function(op, op.callee)
            yield from ops_run_by(stage, find_mesh(op, op.mesh.string_value()))
        else:
            yield op, mesh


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
) -> Iterator[tuple[coll.CollectiveOp, PerRank]]:
    """Each collective, with the bytes that it brings. Equal collectives share one table."""
    known: dict[object, PerRank] = {}
    for op, own in ops_run_by(function, mesh):
        if isinstance(op, coll.CollectiveOp):
            key = (own, op.name, op.result.type, op.inputs[0].type, *op.properties.items())
            if key not in known:
                elements = _elements_received(op, own, sizes)
                itemsize = dtype_of(op.result).itemsize
                known[key] = {device: n * itemsize for device, n in zip(own.devices, elements)}
            yield op, known[key]


def traffic(function: func.FuncOp, mesh: Mesh, sizes: Sizes) -> list[int]:
    """The bytes that each rank receives under bandwidth-optimal algorithms."""
    tables = [table for _, table in received(function, mesh, sizes)]
    counts, distinct = Counter(map(id, tables)), {id(table): table for table in tables}
    return [
        round(sum(count * distinct[key].get(device, 0) for key, count in counts.items()))
        for device in mesh.devices
    ]


def flops(function: func.FuncOp, mesh: Mesh, sizes: Sizes) -> list[int]:
    """Each rank's matrix-product operations, two for a multiply-add."""
    counts: dict[Mesh, list[Extent]] = {}
    for op, own in ops_run_by(function, mesh):
        counts.setdefault(own, []).append(2 * multiply_adds(op))
    done = Counter[int]()
    for own, listed in counts.items():
        done.update(dict(zip(own.devices, on_each_rank(total(listed), own, sizes))))
    return [done[device] for device in mesh.devices]
