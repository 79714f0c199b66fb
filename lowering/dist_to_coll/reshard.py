"""Emits the collectives and local ops that move a tensor from one placement to another."""

from collections.abc import Sequence

from xdsl.dialects.builtin import SymbolRefAttr, UnitAttr
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects.coll import ops as coll
from ...dialects.coll.exchange import ExchangeOp, LayoutAttr
from ...dialects.dist.ops import find_mesh
from ...dialects.support.dtypes import is_ordered, neutral
from ...dialects.support.extents import Shape, total
from ...dialects.support.layouts import Exchange, Layout
from ...dialects.support.mesh import Box, Mesh, Placement, group_size, local_box, rank_coordinates
from ...dialects.support.shaped import Distributed, shape_of, shaped, tensor_type
from ...dialects.support.sizes import ranges_at
from ...dialects.support.syntax import NumberAttr, NumbersAttr, WordAttr
from ...dialects.trace import ops as trace
from ...dialects.trace.builder import TraceBuilder
from ..dist.moves import Move, plan_moves
from ..rewriting import replace_with

_COLLECTIVES = {op.name.removeprefix("coll."): op for op in coll.GROUP_OPS}
_Reducing = coll.AllReduceOp | coll.ReduceScatterOp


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


def gathered(
    build: TraceBuilder, x: SSAValue, mesh: str, axes: tuple[int, ...], count: int, dim: int
) -> SSAValue:
    """`x`, of one shape on the `count` ranks along these axes, joined along `dim`."""
    shape, dtype = shaped(x)
    type_ = tensor_type((*shape[:dim], count * shape[dim], *shape[dim + 1 :]), dtype)
    properties = {"mesh": SymbolRefAttr(mesh), "axes": NumbersAttr(axes), "join": NumberAttr(dim)}
    return build.value(coll.AllGatherOp, [x], type_, **properties)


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


class GatherFactors(RewritePattern):
    """Keeps NumPy's order in a product of floats over ranks.

    A ring or a tree would begin elsewhere, and could overflow before it met a zero.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: _Reducing, rewriter: PatternRewriter, /) -> None:
        (shape, dtype), mesh = shaped(op.inputs[0]), find_mesh(op, op.mesh_name())
        count = group_size(mesh, axes := op.axes.data)
        if count <= 2 or not is_ordered(op.reduction.data, dtype):
            return
        build = TraceBuilder(rewriter, op.location)
        factors = gathered(build, build.keepdims(op.inputs[0], [0]), op.mesh_name(), axes, count, 0)
        result = build.reduce("prod", factors, [0])
        if (dim := op.optional("split")) is not None:
            piece = Box.whole(shape).cut(dim, axes, mesh, rank_coordinates(mesh))
            result = build.slice(result, piece)
        replace_with(rewriter, op, result)
