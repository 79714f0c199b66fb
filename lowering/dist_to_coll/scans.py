"""A running reduction along a split dimension."""

from collections.abc import Sequence

from xdsl.dialects.builtin import SymbolRefAttr
from xdsl.ir import SSAValue

from ...dialects.coll import ops as coll
from ...dialects.support.dtypes import COMBINERS
from ...dialects.support.extents import minimum
from ...dialects.support.mesh import Box, Mesh, group_size, position_in_group
from ...dialects.support.shaped import dtype_of, shape_of, tensor_type
from ...dialects.support.syntax import NumbersAttr
from ...dialects.trace import ops as trace
from ...dialects.trace.builder import TraceBuilder
from .reshard import neutral_element


def carried(
    build: TraceBuilder, op: trace.ScanOp, own: SSAValue, axes: Sequence[int], name: str, mesh: Mesh
) -> SSAValue:
    """`own` is the scan of one shard. The ranks gather its last row, and add what came before."""
    dim, reduction, whole = op.axis.data, op.reduction.data, Box.whole(shape_of(own))
    length, count, row = whole.shape[dim], group_size(mesh, axes), whole.with_range(dim, 0, 1)
    nothing = build.broadcast(neutral_element(build, reduction, own), row.shape)
    present = minimum(length, 1)
    last = build.slice(own, whole.with_range(dim, length - present, present))
    totals = build.value(
        coll.AllGatherOp,
        (build.update(nothing, last, whole.starts),),
        tensor_type(whole.with_range(dim, 0, count).shape, dtype_of(own)),
        mesh=SymbolRefAttr(name),
        axes=NumbersAttr(tuple(axes)),
        join=op.axis,
    )
    shifted = build.concatenate([nothing, totals], dim)
    running = build.value(trace.ScanOp, (shifted,), shifted.type, **op.properties)
    before = build.slice(running, whole.with_range(dim, position_in_group(mesh, axes), 1))
    return build.apply(COMBINERS[reduction], before, own)
