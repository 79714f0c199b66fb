"""Moves a collective out of a loop if it would bring the same elements on every trip.

In `u[1:-1] = u[:-2] + u[2:] + f[1:-1]`, only `u` changes, so the halo of `f` is exchanged once.
"""

from xdsl.ir import Block, Operation
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import Pure

from ...dialects.coll.ops import CollectiveOp
from ...dialects.interfaces import FactoredOp
from ...dialects.kernel.ops import RequireOp
from ...dialects.support.control_flow import LoopOp, nested_blocks
from ...dialects.support.extents import is_nonnegative
from ..dist.control_flow import defining_block


def _cannot_fail(op: Operation) -> bool:
    """So that it may run although the loop has no trips."""
    if isinstance(op, FactoredOp):
        return op.has_trait(Pure) and all(is_nonnegative(slack) for slack, _ in op.requirements())
    return isinstance(op, CollectiveOp)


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
        if op in needed or isinstance(op, CollectiveOp):
            needed.update((op, *(operand.owner for operand in op.operands)))
    for op in filter(needed.__contains__, invariant.values()):
        Rewriter.insert_op(body.detach_op(op), InsertPoint.before(loop))


def hoist_collectives(block: Block) -> None:
    """With the ops that compute their operands. Inner loops come first, so that they rise far."""
    for body in reversed(list(nested_blocks(block))):
        if isinstance(loop := body.parent_op(), LoopOp):
            _hoist_from(body, loop)
