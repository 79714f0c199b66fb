"""Adds and removes the values that loops and branches carry. The op stays the same object."""

from collections.abc import Callable, Collection

from xdsl.dialects import scf
from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue, SSAValues

from ...dialects.support.control_flow import DataFlowEdge, RegionOp, inner_blocks


def carry_through(
    op: Operation, first: SSAValue, block: Block, update: Callable[[SSAValue], SSAValue]
) -> SSAValue:
    """Have the op carry a variable that `update` changes in a block at any depth within it.

    `first` is the variable's value before the op, and the result is its value after the op.
    """
    assert isinstance(op, RegionOp)
    is_branch = isinstance(op, scf.IfOp)
    if not is_branch:
        op.operands = [*op.operands, first]
    for inner in inner_blocks(op):
        value = first if is_branch else inner.insert_arg(first.type, len(inner.args))
        value.name_hint = first.name_hint
        if inner is block:
            value = update(value)
        elif inner.is_ancestor(block):
            holder = next(nested for nested in inner.ops if nested.is_ancestor(block))
            value = carry_through(holder, value, block, update)
        end = inner.last_op
        assert end is not None
        end.operands = [*end.operands, value]
    op.results = SSAValues((*op.results, OpResult(first.type, op, len(op.results))))
    op.results[-1].name_hint = first.name_hint
    return op.results[-1]


def drop_sources(edges: Collection[DataFlowEdge]) -> None:
    """The first half of removing edges. What only they used is then unused."""
    sources = {source for edge in edges for source in edge.sources}
    for op in {source.op for source in sources}:
        op.operands = [x for n, x in enumerate(op.operands) if (op, n) not in sources]


def drop_targets(edges: Collection[DataFlowEdge]) -> None:
    """The second half, once nothing uses the edges' block arguments and results."""
    targets = {target for edge in edges for target in edge.targets}
    for target in targets:
        if isinstance(target, BlockArgument):
            target.block.erase_arg(target)
    for op in {target.op for target in targets if isinstance(target, OpResult)}:
        old, kept = op.results, list[OpResult]()
        for result in old:
            if result not in targets:
                kept.append(OpResult(result.type, op, len(kept)))
                kept[-1].name_hint = result.name_hint
                result.replace_all_uses_with(kept[-1])
        op.results = SSAValues(tuple(kept))
