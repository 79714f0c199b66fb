"""Finds the values that depend differentiably on some variables, which are called *active*."""

from collections import defaultdict
from collections.abc import Container

from xdsl.dialects.builtin import AnyFloat
from xdsl.ir import Operation, SSAValue

from ...dialects.support.control_flow import RegionOp, data_flow_edges, is_scalar, is_scalar_op
from ...dialects.support.dtypes import is_inexact
from ...dialects.support.shaped import dtype_of, is_shaped
from ...dialects.trace.gradients import DetachOp
from ...dialects.trace.scalars import FromScalarOp


def can_be_active(value: SSAValue) -> bool:
    """Integers and booleans cannot."""
    return (
        is_inexact(dtype_of(value)) if is_shaped(value.type) else isinstance(value.type, AnyFloat)
    )


def active_operands(op: Operation, active: Container[SSAValue]) -> list[int]:
    """The numbers of those that a gradient can reach through the op."""
    first = int(isinstance(op, DetachOp))
    return [number for number, x in enumerate(op.operands) if number >= first and x in active]


def activated_by(op: Operation, active: Container[SSAValue]) -> list[SSAValue]:
    """The op's results that are active, and of a loop also its active block arguments."""
    if not isinstance(op, RegionOp):
        return list(filter(can_be_active, op.results)) if active_operands(op, active) else []
    dependents = defaultdict[SSAValue, list[SSAValue]](list)
    for inner in op.walk():
        if isinstance(inner, RegionOp):
            for sources, targets in data_flow_edges(inner):
                for source in sources:
                    dependents[source.value] += targets
        else:
            for operand in inner.operands[isinstance(inner, DetachOp) :]:
                dependents[operand] += inner.results
    pending, reached = [x for x in dependents if x in active], set[SSAValue]()
    while pending:
        found = {x for x in dependents[pending.pop()] if x not in reached and can_be_active(x)}
        reached |= found
        pending += found
    return [x for edge in data_flow_edges(op) for x in edge.targets if x in reached]


def first_obstacle(op: Operation, active: Container[SSAValue]) -> Operation:
    """Of an op that has no gradient. For a scalar, it is the op that took that from a tensor."""
    while isinstance(op, FromScalarOp) or is_scalar_op(op):
        scalar = next(x for x in op.operands if x in active and is_scalar(x.type))
        owner = scalar.owner if isinstance(scalar.owner, Operation) else scalar.owner.parent_op()
        assert owner is not None
        op = owner
    return op
