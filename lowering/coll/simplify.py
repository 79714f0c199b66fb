"""`coll-simplify`: drops, shares and replaces collectives, so that each rank receives less."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from ...dialects.coll import ops as coll
from ...dialects.dist.ops import find_mesh
from ...dialects.interfaces import RAISES
from ...dialects.support.control_flow import nested_ops
from ...dialects.support.extents import axis_name, symbols_of
from ...dialects.support.mesh import Box, rank_coordinates
from ...dialects.support.shaped import dtype_of, shape_of, tensor_type
from ...dialects.support.syntax import NumberAttr, NumbersAttr
from ...dialects.trace import ops as trace
from ...dialects.trace.builder import TraceBuilder
from ..rewriting import apply_patterns, replace_with, tensor_functions
from ..trace.redundancy import share_equal_ops
from .hoisting import hoist_collectives

GroupT = TypeVar("GroupT", bound=coll.GroupOp)


def _local_piece(op: coll.GroupOp, whole: SSAValue, dim: int, axes: tuple[int, ...]) -> Box:
    mesh = find_mesh(op, op.mesh_name())
    return Box.whole(shape_of(whole)).cut(dim, axes, mesh, rank_coordinates(mesh))


def _erase_unused(block: Block) -> None:
    """xDSL keeps a collective for its peers' sake, but they all drop it from this one program."""
    for op in reversed(list(nested_ops(block))):
        if is_trivially_dead(op) or (isinstance(op, coll.CollectiveOp) and not op.result.uses):
            Rewriter.erase_op(op)


class FormReduceScatter(RewritePattern):
    """An all-reduce of which each rank keeps only its own piece of one dimension."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        whole = op.operands[0].owner if isinstance(op, trace.SliceOp) else None
        if not isinstance(op, trace.SliceOp) or not isinstance(whole, coll.AllReduceOp):
            return
        if (
            whole.result.has_more_than_one_use()
            or op.steps is not None
            or whole.parent is not op.parent
        ):
            return
        kept, axes = Box(op.starts.data, op.counts()), whole.axes.data
        for dim, (first, count) in enumerate(zip(*kept)):
            used = symbols_of(first, count)
            cutting = tuple(axis for axis in axes if axis_name(axis) in used)
            piece = _local_piece(whole, whole.result, dim, cutting)
            if cutting and (piece.starts[dim], piece.shape[dim]) == (first, count):
                build, dtype = TraceBuilder(rewriter, whole.location), dtype_of(op.result)
                common = {"mesh": whole.mesh, "reduction": whole.reduction}
                type_ = tensor_type(piece.shape, dtype)
                value = build.value(
                    coll.ReduceScatterOp,
                    whole.inputs,
                    type_,
                    axes=NumbersAttr(cutting),
                    split=NumberAttr(dim),
                    **common,
                )
                if rest := tuple(axis for axis in axes if axis not in cutting):
                    value = build.value(
                        coll.AllReduceOp, [value], type_, axes=NumbersAttr(rest), **common
                    )
                if kept != piece:
                    value = build.slice(value, kept.with_range(dim, 0, count))
                replace_with(rewriter, op, value)
                rewriter.erase(whole)
                return


def _siblings(op: coll.GroupOp, kind: type[GroupT]) -> Iterator[GroupT]:
    """Collectives of this kind that do the same to the same operand, but for a split."""
    for use in op.inputs[0].uses:
        if isinstance(other := use.operation, kind):
            is_alike = all(
                op.properties.get(name) == value for name, value in other.properties.items()
            )
            if is_alike and other.parent is op.parent:
                yield other


class CutFromWhole(RewritePattern):
    """A reduce-scatter beside an all-reduce, or an all-to-all beside an all-gather, is a slice."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, coll.ReduceScatterOp | coll.AllToAllOp):
            return
        kind = coll.AllReduceOp if isinstance(op, coll.ReduceScatterOp) else coll.AllGatherOp
        if (whole := next(_siblings(op, kind), None)) is None:
            return
        if op.is_before_in_block(whole):
            whole.detach()
            Rewriter.insert_op(whole, InsertPoint.before(op))
        piece = _local_piece(op, whole.result, op.split.data, op.axes.data)
        replace_with(rewriter, op, TraceBuilder(rewriter, op.location).slice(whole.result, piece))


class FormAllReduce(RewritePattern):
    """A reduce-scatter whose pieces are only gathered again."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        piece = op.operands[0].owner if isinstance(op, coll.AllGatherOp) else None
        if not isinstance(op, coll.AllGatherOp) or not isinstance(piece, coll.ReduceScatterOp):
            return
        is_inverse = (op.mesh, op.axes, op.join) == (piece.mesh, piece.axes, piece.split)
        if is_inverse and piece.parent is op.parent and not piece.result.has_more_than_one_use():
            common = {"mesh": op.mesh, "axes": op.axes, "reduction": piece.reduction}
            build = TraceBuilder(rewriter, piece.location)
            replace_with(
                rewriter, op, build.value(coll.AllReduceOp, piece.inputs, op.result.type, **common)
            )
            rewriter.erase(piece)


@dataclass(frozen=True)
class SimplifyPass(ModulePass):
    """Drops unused collectives, shares repeated ones, and replaces others by cheaper ones.

    An all-reduce of which each rank keeps only its own slice becomes a reduce-scatter. A
    reduce-scatter beside an all-reduce of the same operand, or an all-to-all beside an all-gather,
    becomes a slice. A reduce-scatter that is only gathered again becomes an all-reduce. A
    collective whose operands are the same on every trip of a loop moves before the loop. The pass
    works on tensors, so it must run before `convert-coll-to-kernel`.
    """

    name = "coll-simplify"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in tensor_functions(op):
            if any(
                isinstance(nested, coll.CollectiveOp) for nested in nested_ops(function.body.block)
            ):
                _erase_unused(function.body.block)
                hoist_collectives(function.body.block)
                share_equal_ops(function.body.block, {}, RAISES | coll.COMMUNICATES)
                patterns = (FormReduceScatter(), CutFromWhole(), FormAllReduce())
                apply_patterns(function, *patterns, repeat=True)
                share_equal_ops(function.body.block, {}, RAISES | coll.COMMUNICATES)
