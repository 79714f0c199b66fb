"""Loop-invariant code motion on tensors."""

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import IsTerminator, is_side_effect_free

from ...dialects.interfaces import FactoredOp
from ...dialects.support.control_flow import LoopOp
from ...dialects.support.extents import is_nonnegative
from ...dialects.support.shaped import is_shaped, shape_of
from ...dialects.trace import ops as trace
from ...dialects.trace.indexing import IN_BOUNDS
from ..dist.control_flow import trip_count
from ..rewriting import with_nested
from .costs import elements, is_cheap

MOST_GROWTH = 2
"""A cheap result that is this many times as large as its operands is better not stored."""


def _cannot_fail(op: Operation) -> bool:
    """Sizes may not fit an op, and indices may be in bounds only where it runs."""
    if IN_BOUNDS in op.attributes:
        return False
    slacks = [slack for slack, _ in op.requirements()] if isinstance(op, FactoredOp) else []
    slacks += (extent for x in op.results if is_shaped(x.type) for extent in shape_of(x))
    return all(map(is_nonnegative, slacks))


def _is_sure_to_run(op: Operation, loop: LoopOp) -> bool:
    runs = isinstance(loop, scf.WhileOp) or bool(trip_count(loop))
    return runs and op.parent is loop.regions[0].block


def _invariant_ops(loop: LoopOp) -> list[Operation]:
    """Those that may run before the loop: they have no effect, and fail only where it would."""
    _, *ops = with_nested(loop)
    found: dict[object, None] = {}
    for op in ops:
        if op.regions or op.has_trait(IsTerminator) or not is_side_effect_free(op):
            continue
        if all(x.owner in found or not loop.is_ancestor(x.owner) for x in op.operands):
            if _cannot_fail(op) or _is_sure_to_run(op, loop):
                found[op] = None
    return [op for op in ops if op in found]


def _stored_elements(value: SSAValue) -> int:
    while isinstance(value.owner, trace.BroadcastOp):
        value = value.owner.inputs[0]
    return 1 if trace.splat_of(value) is not None else elements(value)


def _is_better_fused(op: Operation, fused: set[object]) -> bool:
    """As for the sum of a row and a column, which a kernel computes faster than it could load."""
    takes_fused = any(operand.owner in fused for operand in op.operands)
    if not is_cheap(op):
        return takes_fused and isinstance(op, trace.BroadcastOp | trace.SliceOp | trace.ReshapeOp)
    stored = sum(map(_stored_elements, op.operands))
    return takes_fused or elements(op.results[0]) > MOST_GROWTH * stored


def hoist_invariants(loop: LoopOp) -> None:
    """Also from the loop's branches. What is better fused stays, unless a hoisted op needs it."""
    ops, fused = _invariant_ops(loop), set[object]()
    for op in ops:
        if _is_better_fused(op, fused):
            fused.add(op)
    for op in reversed(ops):
        if op not in fused:
            fused.difference_update(operand.owner for operand in op.operands)
    for op in ops:
        if op not in fused:
            op.detach()
            Rewriter.insert_op(op, InsertPoint.before(loop))
