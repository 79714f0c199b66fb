"""What a per-rank function costs each rank."""

from collections.abc import Mapping
from fractions import Fraction

from xdsl.dialects import func

from ...dialects import coll, trace
from ...dialects.extents import evaluate, product, total
from ...dialects.mesh import Mesh, coordinate_values, group_members
from ...dialects.shaped import dtype_of, shape_of


def _elements_received(
    op: coll.CollectiveOp, mesh: Mesh, rank: tuple[int, ...], values: Mapping[str, int]
) -> Fraction | int:
    members = group_members(mesh, op.group_axes(), rank)
    result = evaluate(product(shape_of(op.result)), values)
    if isinstance(op, coll.AllReduceOp):
        return Fraction(2 * (len(members) - 1) * result, len(members))
    if isinstance(op, coll.ReduceScatterOp):
        return (len(members) - 1) * result
    if (root := op.optional("root")) is not None:
        return 0 if members[root] == rank else result
    _, kept = op.transfer(mesh, rank, rank)
    return result - evaluate(product(kept.shape), values)


def traffic(function: func.FuncOp, mesh: Mesh, sizes: Mapping[str, int]) -> list[int]:
    """The bytes that each rank receives under bandwidth-optimal algorithms."""
    ops = [op for op in function.body.ops if isinstance(op, coll.CollectiveOp)]
    received: list[int] = []
    for rank in mesh.coordinates():
        values = {**sizes, **coordinate_values(rank)}
        costs = (
            _elements_received(op, mesh, rank, values) * dtype_of(op.result).itemsize for op in ops
        )
        received.append(round(sum(costs)))
    return received


def flops(function: func.FuncOp, mesh: Mesh, sizes: Mapping[str, int]) -> list[int]:
    """Each rank's matrix-product operations, two for a multiply-add."""
    count = total(
        2 * product(op.rule().sizes(op.shapes).values())
        for op in function.body.ops
        if isinstance(op, trace.MatmulOp)
    )
    return [evaluate(count, {**sizes, **coordinate_values(rank)}) for rank in mesh.coordinates()]
