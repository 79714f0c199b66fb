"""Emits the collectives and local ops that move a tensor from one placement to another."""

from collections.abc import Sequence

from xdsl.dialects.builtin import SymbolRefAttr, UnitAttr
from xdsl.ir import SSAValue

from ...dialects.coll import ops as coll
from ...dialects.coll.exchange import ExchangeOp, LayoutAttr
from ...dialects.support.dtypes import neutral
from ...dialects.support.extents import Shape, total
from ...dialects.support.layouts import Exchange, Layout
from ...dialects.support.mesh import Box, Mesh, Placement, local_box, rank_coordinates
from ...dialects.support.shaped import Distributed, shape_of, tensor_type
from ...dialects.support.sizes import ranges_at
from ...dialects.support.syntax import NumberAttr, NumbersAttr, WordAttr
from ...dialects.trace import ops as trace
from ...dialects.trace.builder import TraceBuilder
from ..dist.moves import Move, plan_moves

_COLLECTIVES = {op.name.removeprefix("coll."): op for op in coll.GROUP_OPS}


def exchanged(
    build: TraceBuilder, operands: Sequence[SSAValue], exchange: Exchange, like: Distributed
) -> SSAValue:
    """Within the mesh of `like`."""
    source, target, reshapes = exchange
    return build.value(
        ExchangeOp,
        operands,
        tensor_type(target.held(rank_coordinates(target.mesh)).shape, like.tensor.dtype),
        source=LayoutAttr.of(source, like),
        target=LayoutAttr.of(target, like),
        reshape=UnitAttr() if reshapes else None,
    )


def _cut(shape: Shape, axes: Sequence[int], placement: Placement, mesh: Mesh) -> Box:
    only = placement.with_entry(set(range(len(mesh.shape))) - set(axes), None)
    return local_box(shape, only, mesh)


def _moved(build: TraceBuilder, x: SSAValue, held: Distributed, move: Move, mesh: Mesh) -> SSAValue:
    ((shape, dtype), mesh_name, before), (kind, axes, after) = held, move
    rank, local = rank_coordinates(mesh), local_box(shape, after, mesh).shape
    if kind == "slice":
        return build.slice(x, _cut(shape_of(x), axes, after, mesh))
    if kind == "exchange":
        exchange = Exchange(Layout.of(shape, before, mesh), Layout.of(shape, after, mesh))
        return exchanged(build, [x], exchange, held)
    if kind in _COLLECTIVES:
        old, new = before.entries[axes[0]], after.entries[axes[0]]
        return build.value(
            _COLLECTIVES[kind],
            (x,),
            tensor_type(local, dtype),
            mesh=SymbolRefAttr(mesh_name),
            axes=NumbersAttr(axes),
            reduction=WordAttr(old) if isinstance(old, str) else None,
            join=NumberAttr(old) if isinstance(old, int) else None,
            split=NumberAttr(new) if isinstance(new, int) else None,
        )
    assert after.reduction is not None
    nothing = build.constant(neutral(after.reduction, dtype))
    if kind == "embed":
        starts = _cut(local, axes, before, mesh).starts
        return build.update(build.broadcast(nothing, local), x, starts)
    is_first = build.apply("equal", build.extent(total(rank[a] for a in axes)), build.extent(0))
    return build.infer(trace.WhereOp, is_first, x, nothing)


def resharded(
    build: TraceBuilder, x: SSAValue, held: Distributed, wanted: Placement, mesh: Mesh
) -> SSAValue:
    """`x` is the running rank's shard of `held`."""
    held = held._replace(placement=held.placement.effective(mesh))
    shape = tuple(map(ranges_at(x.owner).typical, held.tensor.shape))
    for move in plan_moves(shape, mesh, held.placement, wanted):
        x, held = _moved(build, x, held, move, mesh), held._replace(placement=move.after)
    return x
