"""`dist-align`: widens the inside of a stencil, so that its shards end where its target's do."""

from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects.dist import ops as dist
from ...dialects.support.building import OpBuilder
from ...dialects.support.dtypes import kind_of
from ...dialects.support.extents import Shape
from ...dialects.support.layouts import Exchange, is_local
from ...dialects.support.literal import LiteralAttr
from ...dialects.support.mesh import Box
from ...dialects.support.shaped import (
    DistTensorType,
    Shaped,
    dist_type,
    dtype_of,
    held_as,
    placement_of,
    shape_of,
)
from ...dialects.support.syntax import ExtentsAttr, NumberAttr
from ...dialects.trace import ops as trace
from ..rewriting import apply_patterns
from .control_flow import call_tree, tensors_in
from .meshes import global_functions
from .patches import direct_patches

Margins = dict[int, tuple[int, int]]
"""For some dimensions, how many elements to add before and after."""
_Target = trace.UpdateOp | trace.ConcatenateOp


def _reshaped(value: SSAValue, shape: Shape) -> Attribute:
    tensor, mesh, placement = held_as(value)
    return dist_type(Shaped(shape, tensor.dtype), mesh, placement)


def _widened(shape: Shape, margins: Margins) -> Shape:
    return tuple(extent + sum(margins.get(dim, ())) for dim, extent in enumerate(shape))


def _margins(exchange: Exchange) -> Margins:
    """What pads the source to the target's split extents, if that adds at most a third."""
    (source, target, _), margins = exchange, Margins()
    for dim in target.placement.split_dims:
        first, length, whole = source.offsets[dim], source.shape[dim], target.shape[dim]
        if not (isinstance(first, int) and isinstance(length, int) and isinstance(whole, int)):
            return {}
        if source.steps[dim] != 1 or 4 * length < 3 * whole:
            return {}
        if length < whole:
            margins[dim] = (first, whole - length - first)
    return margins


def _formula(root: SSAValue, margins: Margins, block: Block | None) -> list[trace.TraceOp] | None:
    """In order, the slices and elementwise ops of the block that compute the value and no other.

    None for integers, some of whose functions could raise on the padding.
    """
    shape, found, waiting = shape_of(root), set[Operation](), [root]
    while waiting:
        value = waiting.pop()
        op, extents = value.owner, shape_of(value)
        if op in found or all(
            dim < len(shape) - len(extents) or extents[dim - len(shape)] == 1 for dim in margins
        ):
            continue
        if extents != shape or placement_of(value) != placement_of(root) or op.parent is not block:
            return None
        if isinstance(op, trace.ElementwiseOp) and kind_of(dtype_of(value)) in "fb":
            waiting += op.operands
        elif (
            not isinstance(op, trace.SliceOp)
            or op.steps is not None
            or not all(isinstance(extent, int) for extent in (*op.starts.data, *op.shapes[0]))
        ):
            return None
        found.add(op)
    inner = (op for op in found - {root.owner} if isinstance(op, trace.ElementwiseOp))
    others = (use.operation for op in inner for use in op.result.uses)
    if not found.issuperset(others) or root.has_more_than_one_use() or len(found) < 2:
        return None
    ordered, op = list[trace.TraceOp](), root.owner
    while len(ordered) < len(found):
        assert isinstance(op, Operation)
        ordered += [op] if op in found and isinstance(op, trace.TraceOp) else []
        op = op.prev_op
    return ordered[::-1]


def _padded(build: OpBuilder, value: SSAValue, margins: Margins) -> SSAValue:
    zero = LiteralAttr.of(np.zeros((), dtype_of(value)))
    for dim, widths in margins.items():
        box = Box.whole(shape_of(value))
        types = (_reshaped(value, box.with_range(dim, 0, width).shape) for width in widths)
        before, after = (build.value(trace.ConstantOp, (), type_, value=zero) for type_ in types)
        type_ = _reshaped(value, _widened(box.shape, {dim: widths}))
        pieces = (before, value, after)
        value = build.value(trace.ConcatenateOp, pieces, type_, axis=NumberAttr(dim))
    return value


def _widen(rewriter: PatternRewriter, ops: list[trace.TraceOp], margins: Margins) -> SSAValue:
    """The same value, as a slice of a wider one."""
    wide, padded = dict[SSAValue, SSAValue](), dict[SSAValue, SSAValue]()
    for op in ops:
        build = OpBuilder(rewriter, op.location)
        operands = [wide.get(operand, operand) for operand in op.operands]
        if isinstance(op, trace.SliceOp):
            base = op.inputs[0]
            operands = [padded.get(base) or padded.setdefault(base, _padded(build, base, margins))]
        type_ = _reshaped(op.result, _widened(shape_of(op.result), margins))
        wide[op.result] = build.value(type(op), operands, type_, **op.properties)
    root = ops[-1].result
    starts = ExtentsAttr(tuple(margins.get(dim, (0, 0))[0] for dim in range(len(shape_of(root)))))
    build = OpBuilder(rewriter, ops[-1].location)
    return build.value(trace.SliceOp, [wide[root]], root.type, starts=starts)


class AlignWithTarget(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: _Target, rewriter: PatternRewriter, /) -> None:
        for value, exchange in direct_patches(op, dist.find_mesh(op, held_as(op.result).mesh)):
            is_alike = placement_of(value) == placement_of(op.result).reduced()
            margins = _margins(exchange) if is_alike and not is_local(exchange) else {}
            if margins and (ops := _formula(value, margins, op.parent)) is not None:
                value.replace_all_uses_with(_widen(rewriter, ops, margins))
                for old in reversed(ops):
                    if old.result.first_use is None:
                        rewriter.erase(old)


@dataclass(frozen=True)
class AlignPass(ModulePass):
    """Computes the inside of a stencil on the ranks where it is then stored.

    In `v[1:-1] = u[:-2] + u[2:]` the sum is shorter than `v`, so its shards end elsewhere and it
    would have to be exchanged too. It becomes a slice of a sum as long as `v`, on a padded `u`. The
    pass takes elementwise formulas of floats and booleans on slices at constant offsets. It skips a
    function in which some value has no placement.
    """

    name = "dist-align"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in (callee for root, _ in global_functions(op) for callee in call_tree(root)):
            if all(isinstance(value.type, DistTensorType) for value in tensors_in(function)):
                apply_patterns(function, AlignWithTarget())
