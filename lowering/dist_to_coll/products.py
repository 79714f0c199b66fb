"""Keeps NumPy's order in a product of floats over ranks, by gathering the factors."""

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ...dialects.coll import ops as coll
from ...dialects.dist import ops as dist
from ...dialects.support.dtypes import is_ordered
from ...dialects.support.mesh import Box, group_size, rank_coordinates
from ...dialects.support.shaped import shaped, tensor_type
from ...dialects.support.syntax import NumberAttr
from ...dialects.trace.builder import TraceBuilder
from ..rewriting import replace_with


class GatherFactors(RewritePattern):
    """A ring or a tree would begin elsewhere, and could overflow before it met a zero."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, coll.AllReduceOp | coll.ReduceScatterOp):
            return
        (shape, dtype), mesh = shaped(op.inputs[0]), dist.find_mesh(op, op.mesh_name())
        count = group_size(mesh, op.axes.data)
        if count <= 2 or not is_ordered(op.reduction.data, dtype):
            return
        build = TraceBuilder(rewriter, op.location)
        factors = build.value(
            coll.AllGatherOp,
            [build.keepdims(op.inputs[0], [0])],
            tensor_type((count, *shape), dtype),
            mesh=op.mesh,
            axes=op.axes,
            join=NumberAttr(0),
        )
        result = build.reduce("prod", factors, [0])
        if (dim := op.optional("split")) is not None:
            piece = Box.whole(shape).cut(dim, op.axes.data, mesh, rank_coordinates(mesh))
            result = build.slice(result, piece)
        replace_with(rewriter, op, result)
