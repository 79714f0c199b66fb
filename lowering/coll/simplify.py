"""`coll-simplify`: drops, shares and replaces collectives, so that each rank receives less."""

from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import Pure
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from ...dialects.coll import ops as coll
from ...dialects.dist.ops import find_mesh
from ...dialects.interfaces import RAISES, FactoredOp
from ...dialects.kernel.ops import RequireOp
from ...dialects.support.control_flow import LoopOp, nested_blocks, nested_ops
from ...dialects.support.extents import axis_name, is_nonnegative, symbols_of
from ...dialects.support.mesh import Box, rank_coordinates
from ...dialects.support.shaped import dtype_of, shape_of, tensor_type
from ...dialects.support.syntax import NumberAttr, NumbersAttr
from ...dialects.trace import ops as trace
from ...dialects.trace.builder import TraceBuilder
from ..dist.control_flow import defining_block
from ..rewriting import apply_patterns, replace_with, tensor_functions
from ..trace.redundancy import share_equal_ops

_Splitting = coll.ReduceScatterOp | coll.AllToAllOp


def _local_piece(op: coll.GroupOp, whole: SSAValue, dim: int, axes: tuple[int, ...]) -> Box:
    mesh = find_mesh(op, op.mesh_name())
    return Box.whole(shape_of(whole)).cut(dim, axes, mesh, rank_coordinates(mesh))


def _erase_unused(block: Block) -> None:
    """xDSL keeps a collective for its peers' sake, but they all drop it from this one program."""
    for op in reversed(list(nested_ops(block))):
        if is_trivially_dead(op) or (isinstance(op, coll.CollectiveOp) and not op.result.uses):
            Rewriter.erase_op(op)


def _cannot_fail(op: Operation) -> bool:
    """So that it may run although the loop has no trips."""
    if isinstance(op, FactoredOp):
        return op.has_trait(Pure) and all(is_nonnegative(slack) for slack, _ in op.requirements())
    return isinstance(op, coll.CollectiveOp)


def _hoist_from(body: Block, loop: Operation) -> None:
    invariant: dict[object, Operation] = {}
    for op in body.ops:
        if isinstance(op, RequireOp):  # The collectives after it may rely on what it checks.
            break
        if all(defining_block(x) is not body or x.owner in invariant for x in op.operands):
            if _cannot_fail(op):
                invariant[op] = op
    needed: set[object] = set()
    for op in reversed(invariant.values()):
        if op in needed or isinstance(op, coll.CollectiveOp):
            needed.update((op, *(operand.owner for operand in op.operands)))
    for op in filter(needed.__contains__, invariant.values()):
        Rewriter.insert_op(body.detach_op(op), InsertPoint.before(loop))


def _hoist_collectives(block: Block) -> None:
    """Move those that would bring the same on every trip before their loop, with their operands.

    In `u[1:-1] = u[:-2] + u[2:] + f[1:-1]`, only `u` changes, so the halo of `f` is exchanged once.
    Inner loops come first, so that a collective rises as far as it can.
    """
    for body in reversed(list(nested_blocks(block))):
        if isinstance(loop := body.parent_op(), LoopOp):
            _hoist_from(body, loop)


def _reduced(
    rewriter: PatternRewriter, like: coll.GroupOp, x: SSAValue, type_: Attribute, **changes: Any
) -> SSAValue:
    """Another reduction as `like`: a reduce-scatter if it has a `split`, or else an all-reduce."""
    properties = like.properties | changes
    kind = coll.AllReduceOp if properties.get("split") is None else coll.ReduceScatterOp
    return TraceBuilder(rewriter, like.location).value(kind, [x], type_, **properties)


class FormReduceScatter(RewritePattern):
    """An all-reduce of which each rank keeps only its own piece of one dimension."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: trace.SliceOp, rewriter: PatternRewriter, /) -> None:
        whole = op.inputs[0].owner
        if not isinstance(whole, coll.AllReduceOp) or whole.parent is not op.parent:
            return
        if whole.result.has_more_than_one_use() or op.steps is not None:
            return
        kept, axes = Box(op.starts.data, op.counts()), whole.axes.data
        for dim, (first, count) in enumerate(zip(*kept)):
            used = symbols_of(first, count)
            cutting = tuple(axis for axis in axes if axis_name(axis) in used)
            piece = _local_piece(whole, whole.result, dim, cutting)
            if cutting and (piece.starts[dim], piece.shape[dim]) == (first, count):
                type_ = tensor_type(piece.shape, dtype_of(op.result))
                scatter = {"axes": NumbersAttr(cutting), "split": NumberAttr(dim)}
                value = _reduced(rewriter, whole, whole.inputs[0], type_, **scatter)
                if rest := tuple(axis for axis in axes if axis not in cutting):
                    value = _reduced(rewriter, whole, value, type_, axes=NumbersAttr(rest))
                if kept != piece:
                    build = TraceBuilder(rewriter, whole.location)
                    value = build.slice(value, kept.with_range(dim, 0, count))
                replace_with(rewriter, op, value)
                rewriter.erase(whole)
                return


class CutFromWhole(RewritePattern):
    """A reduce-scatter beside an all-reduce, or an all-to-all beside an all-gather, is a slice."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: _Splitting, rewriter: PatternRewriter, /) -> None:
        kind = coll.AllReduceOp if isinstance(op, coll.ReduceScatterOp) else coll.AllGatherOp
        for whole in (use.operation for use in op.inputs[0].uses):
            is_alike = all(op.properties.get(k) == value for k, value in whole.properties.items())
            if isinstance(whole, kind) and is_alike and whole.parent is op.parent:
                if op.is_before_in_block(whole):
                    whole.detach()
                    Rewriter.insert_op(whole, InsertPoint.before(op))
                piece = _local_piece(op, whole.result, op.split.data, op.axes.data)
                build = TraceBuilder(rewriter, op.location)
                replace_with(rewriter, op, build.slice(whole.result, piece))
                return


class FormAllReduce(RewritePattern):
    """A reduce-scatter whose pieces are only gathered again."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: coll.AllGatherOp, rewriter: PatternRewriter, /) -> None:
        piece = op.inputs[0].owner
        if not isinstance(piece, coll.ReduceScatterOp) or piece.parent is not op.parent:
            return
        is_inverse = (op.mesh, op.axes, op.join) == (piece.mesh, piece.axes, piece.split)
        if is_inverse and not piece.result.has_more_than_one_use():
            whole = _reduced(rewriter, piece, piece.inputs[0], op.result.type, split=None)
            replace_with(rewriter, op, whole)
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
            block = function.body.block
            if any(isinstance(nested, coll.CollectiveOp) for nested in nested_ops(block)):
                _erase_unused(block)
                _hoist_collectives(block)
                share_equal_ops(block, {}, RAISES | coll.COMMUNICATES)
                patterns = (FormReduceScatter(), CutFromWhole(), FormAllReduce())
                apply_patterns(function, *patterns, repeat=True)
                share_equal_ops(block, {}, RAISES | coll.COMMUNICATES)
