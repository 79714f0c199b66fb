"""Makes a kernel that is written for whole tensors work on one rank's shards."""

from xdsl.ir import Attribute, SSAValue

from ...dialects.dist.calls import CallOp
from ...dialects.kernel import ops as kernel
from ...dialects.kernel.factors import KernelFactors
from ...dialects.kernel.functions import KernelFuncOp, retype_buffers
from ...dialects.support.extents import Shape, loop_indices
from ...dialects.support.factors import Factors
from ...dialects.support.mesh import Box, Mesh, rank_coordinates
from ...dialects.support.shaped import buffer_type, placement_of, shaped
from ...dialects.support.syntax import ExtentsAttr
from ..kernel.parts import reindex


def localized_kernel(op: CallOp, name: str, mesh: Mesh) -> KernelFuncOp:
    """With smaller buffers and shorter loops."""
    function = op.bound_kernel(name)
    assert function is not None
    factors, body = KernelFactors(function), function.body.block
    axes = {
        factor: placement_of(value).axes_of(dim)
        for value, argument in zip((*op.operands, *op.results), body.args)
        for dim, factor in enumerate(factors.of(argument))
    }

    def local_box(extents: Shape, listed: Factors) -> Box:
        box = Box.whole(extents)
        for dim, factor in enumerate(listed):
            box = box.cut(dim, axes.get(factor, ()), mesh, rank_coordinates(mesh))
        return box

    for loop in body.ops:
        if not isinstance(loop, kernel.KernelOp):
            continue
        (starts, extents), split = local_box(loop.loops, factors.of(loop)), len(loop.batch.data)
        loop.batch, loop.core = ExtentsAttr(extents[:split]), ExtentsAttr(extents[split:])
        places = tuple(first + i for first, i in zip(starts, loop_indices(len(starts))))
        for nested in loop.walk():
            reindex(nested, places)

    def shrunk(buffer: SSAValue) -> Attribute:
        if buffer.owner not in (body, *body.ops):
            return buffer.type
        shape, dtype = shaped(buffer)
        return buffer_type(local_box(shape, factors.of(buffer)).shape, dtype)

    retype_buffers(function, shrunk)
    return function
