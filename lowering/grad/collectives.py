"""What the ops that involve several ranks pass back.

In a per-rank function each rank has a cotangent of its own, and the objective is their sum.
"""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import Attribute, Operation, SSAValue

from ...dialects.coll import ops as coll
from ...dialects.coll.exchange import ExchangeOp
from ...dialects.dist import ops as dist
from ...dialects.interfaces import Cotangent
from ...dialects.support.mesh import Placement, position_in_group
from ...dialects.support.shaped import (
    DistTensorType,
    dist_type,
    dtype_of,
    held_as,
    shaped,
    tensor_type,
)
from ...dialects.support.syntax import WordAttr
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.cotangents import cotangent_dtype, no_gradient
from ...dialects.trace.reduction_derivatives import reduction_vjp
from ...dialects.trace.terms import Term
from ...dialects.trace.windows import WindowCotangent
from ..dist.meshes import nearest_mesh

AcrossRanksOp = (
    coll.GroupOp | ExchangeOp | dist.AnnotateOp | dist.RedistributeOp | dist.ReplicaToShardOp
)


def _alike(
    build: TraceBuilder,
    op: coll.GroupOp,
    kind: type[coll.GroupOp],
    x: SSAValue,
    **properties: Attribute | None,
) -> SSAValue:
    """A collective in the same groups, whose result has the shape of the op's operand."""
    type_ = tensor_type(shaped(op.inputs[0]).shape, shaped(x).dtype)
    return build.value(kind, [x], type_, mesh=op.mesh, axes=op.axes, **properties)


def _of_group(build: TraceBuilder, op: coll.GroupOp, g: SSAValue) -> SSAValue:
    split, join, total = op.properties.get("split"), op.properties.get("join"), WordAttr("sum")
    if isinstance(op, coll.AllGatherOp):
        return _alike(build, op, coll.ReduceScatterOp, g, reduction=total, split=join)
    if isinstance(op, coll.AllToAllOp):
        return _alike(build, op, coll.AllToAllOp, g, split=join, join=split)
    if split is None:
        whole = _alike(build, op, coll.AllReduceOp, g, reduction=total)
    else:
        whole = _alike(build, op, coll.AllGatherOp, g, join=split)
    if (root := op.optional("root")) is not None:
        position = position_in_group(dist.find_mesh(op, op.mesh_name()), op.axes.data)
        is_root = build.apply("equal", build.extent(position), build.extent(root))
        return build.where(is_root, whole, build.full((), shaped(g).dtype, 0))
    if (reduction := op.reduction_name()) in (None, "sum"):
        return whole

    def totals(name: str, parts: Sequence[Any]) -> list[Any]:
        value = _alike(build, op, coll.AllReduceOp, parts[0].value, reduction=WordAttr(name))
        return [Term(build, value)]

    parts = [Term(build, op.inputs[0]).astype(cotangent_dtype(op.inputs[0]))]
    results = totals(reduction, parts)
    return reduction_vjp(reduction, [Term(build, whole)], parts, results, totals)[0].value


def _of_exchange(build: TraceBuilder, op: ExchangeOp, g: SSAValue, number: int) -> SSAValue:
    source, target, reshapes = op.geometry()
    # Otherwise one element may go to several ranks, and an exchange adds nothing up.
    if target.halo is not None or source.placement.split_axes != target.placement.split_axes:
        raise no_gradient(op)
    g, zeros = build.cast(g, dtype_of(op.result)), build.full(*shaped(op.inputs[0]), 0)
    if number == 1:
        return build.value(ExchangeOp, [zeros, g], op.result.type, **op.properties)
    back = op.properties | {"source": op.target, "target": op.source}
    return build.value(ExchangeOp, [g] if reshapes else [g, zeros], zeros.type, **back)


def placed_like(build: TraceBuilder, g: SSAValue, like: Attribute) -> SSAValue:
    """A cotangent lies as its value does, once that is reduced."""
    if not isinstance(like, DistTensorType):
        return g
    _, mesh, placement = like.data
    return build.value(dist.AnnotateOp, [g], dist_type(shaped(g), mesh, placement.reduced()))


def _of_redistribute(build: TraceBuilder, op: dist.RedistributeOp, g: SSAValue) -> SSAValue:
    """Within a mesh, the search is left to find where the cotangent should lie."""
    source = nearest_mesh(op.inputs[0]) if dist.declared_meshes(op)[1:] else None
    if source is None or dist.mesh_name(op, source) == dist.mesh_name(op, held_as(op.result).mesh):
        return g
    stated = op.inputs[0].type
    placement = Placement.replicated(dist.find_mesh(op, source))
    if isinstance(stated, DistTensorType):
        placement = stated.data.placement.reduced()
    return build.value(dist.RedistributeOp, [g], dist_type(shaped(g), source, placement))


def vjp_across_ranks(build: TraceBuilder, op: AcrossRanksOp, g: SSAValue, number: int) -> Cotangent:
    match op:
        case coll.GroupOp():
            return _of_group(build, op, g)
        case ExchangeOp():
            return _of_exchange(build, op, g, number)
        case dist.AnnotateOp():
            return placed_like(build, g, op.result.type)
        case dist.RedistributeOp():
            return _of_redistribute(build, op, g)
        case dist.ReplicaToShardOp():
            is_global = isinstance(op.result.type, DistTensorType)
            return g if is_global else WindowCotangent(g, op.piece().starts)


def dual_type(op: Operation, value: SSAValue, mesh: str) -> Attribute:
    """Of the cotangent of a per-shard function's operand or result.

    Copies are each given a term of it, and the terms of a sum are each given all of it.
    """
    stated = value.type.data.placement if isinstance(value.type, DistTensorType) else None
    placement = stated or Placement.replicated(dist.find_mesh(op, mesh))
    if placement.reduction not in (None, "sum"):
        raise no_gradient(op)
    dual = placement.reduced().with_entry(placement.axes_of(None), "sum")
    return dist_type(shaped(value), mesh, dual)
