"""Finds the values that depend differentiably on some variables, which are called *active*.

Of those, the *useful* ones lead to a value that has a cotangent.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence

from xdsl.dialects.builtin import AnyFloat
from xdsl.ir import Operation, SSAValue

from ...dialects.stack.ops import is_stack
from ...dialects.support.control_flow import RegionOp, data_flow_edges, is_scalar, is_scalar_op
from ...dialects.support.dtypes import is_inexact
from ...dialects.support.shaped import dtype_of, is_shaped
from ...dialects.trace.gradients import DetachOp
from ...dialects.trace.scalars import FromScalarOp
from ..rewriting import with_nested


def can_be_active(value: SSAValue) -> bool:
    """Integers and booleans cannot."""
    if is_shaped(value.type):
        return is_inexact(dtype_of(value))
    return isinstance(value.type, AnyFloat) or is_stack(value)


def active_operands(op: Operation, active: Container[SSAValue]) -> list[int]:
    """The numbers of those that a gradient can reach through the op."""
    first = int(isinstance(op, DetachOp))
    return [number for number, x in enumerate(op.operands) if number >= first and x in active]


def _dependences(op: RegionOp) -> Iterator[tuple[SSAValue, SSAValue]]:
    """At any depth: each value, with one that is directly computed from it."""
    for inner in with_nested(op):
        if isinstance(inner, RegionOp):
            for sources, targets in data_flow_edges(inner):
                yield from ((source.value, target) for source in sources for target in targets)
        else:
            operands = inner.operands[isinstance(inner, DetachOp) :]
            yield from ((operand, result) for operand in operands for result in inner.results)


def _closure(
    starts: Iterable[SSAValue],
    neighbours: Mapping[SSAValue, Sequence[SSAValue]],
    may_enter: Callable[[SSAValue], bool],
) -> dict[SSAValue, None]:
    """In a fixed order, so that the same program gives the same code."""
    pending = list(starts)
    reached = dict.fromkeys(pending)
    for value in pending:
        for neighbour in neighbours.get(value, ()):
            if neighbour not in reached and may_enter(neighbour):
                reached[neighbour] = None
                pending.append(neighbour)
    return reached


def _active_within(op: RegionOp, active: Container[SSAValue]) -> dict[SSAValue, None]:
    dependents = defaultdict[SSAValue, list[SSAValue]](list)
    for source, target in _dependences(op):
        dependents[source].append(target)
    return _closure((x for x in dependents if x in active), dependents, can_be_active)


def activated_by(op: Operation, active: Container[SSAValue]) -> list[SSAValue]:
    """The op's results that are active, and of a loop also its active block arguments."""
    if not isinstance(op, RegionOp):
        return list(filter(can_be_active, op.results)) if active_operands(op, active) else []
    within = _active_within(op, active)
    return [x for edge in data_flow_edges(op) for x in edge.targets if x in within]


def useful_within(
    op: RegionOp, active: Container[SSAValue], reached: Iterable[SSAValue]
) -> dict[SSAValue, None]:
    """Of the values that the op uses or holds, if the `reached` results have cotangents.

    A useful stack stays useful to the end, so that its cotangent starts outside the op.
    """
    origins = defaultdict[SSAValue, list[SSAValue]](list)
    for source, target in _dependences(op):
        origins[target].append(source)
        if is_stack(source) and is_stack(target):
            origins[source].append(target)
    return _closure(reached, origins, _active_within(op, active).__contains__)


def first_obstacle(op: Operation, active: Container[SSAValue]) -> Operation:
    """Of an op that has no gradient. For a scalar, it is the op that took that from a tensor."""
    while isinstance(op, FromScalarOp) or is_scalar_op(op):
        scalar = next(x for x in op.operands if x in active and is_scalar(x.type))
        owner = scalar.owner if isinstance(scalar.owner, Operation) else scalar.owner.parent_op()
        assert owner is not None
        op = owner
    return op
