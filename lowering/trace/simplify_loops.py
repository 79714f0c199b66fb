"""`trace-simplify-loops`: has loops and branches carry and compute only what they must."""

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.transforms.dead_code_elimination import would_be_trivially_dead

from ...dialects.support.control_flow import (
    DataFlowEdge,
    LoopOp,
    Operand,
    RegionOp,
    data_flow_edges,
)
from ...dialects.trace.gradients import is_variable
from ..dist.meshes import global_functions
from ..rewriting import tensor_functions, with_nested
from .carrying import drop_sources, drop_targets
from .hoist import hoist_invariants
from .redundancy import drop_unused_ops, share_equal_ops


def _edges_within(op: Operation) -> Iterator[DataFlowEdge]:
    for inner in with_nested(op):
        if isinstance(inner, RegionOp):
            yield from data_flow_edges(inner)


def _forward_unchanged(op: RegionOp) -> None:
    """Where one value from outside is all that ever flows along an edge, use it directly."""
    edge_to = {target: edge for edge in _edges_within(op) for target in edge.targets}
    for edge in data_flow_edges(op):
        reached, origins = [edge], set[SSAValue]()
        for earlier in reached:
            for value in (source.value for source in earlier.sources):
                if value not in edge_to:
                    origins.add(value)
                elif edge_to[value] not in reached:
                    reached.append(edge_to[value])
        origin, *others = origins
        # To a pullback, a block argument is independent of where it comes from.
        is_independent = any(map(is_variable, edge.targets))
        if not others and not op.is_ancestor(origin.owner) and not is_independent:
            for target in edge.targets:
                target.replace_all_uses_with(origin)


def _drop_dead_edges(function: func.FuncOp) -> None:
    """A value that only feeds itself on the next trip is dead, although it has a use."""
    edges = list(_edges_within(function))
    edge_to = {target: edge for edge in edges for target in edge.targets}
    sources = {source for edge in edges for source in edge.sources}
    pending = [
        operand
        for op in with_nested(function)
        if op.regions or not would_be_trivially_dead(op)
        for number, operand in enumerate(op.operands)
        if Operand(op, number) not in sources
    ]
    live: set[SSAValue] = set()
    for value in pending:
        if value in live:
            continue
        live.add(value)
        if value in edge_to:
            pending += (source.value for source in edge_to[value].sources)
        elif isinstance(value.owner, Operation):
            pending += value.owner.operands
    dead = [edge for edge in edges if live.isdisjoint(edge.targets)]
    drop_sources(dead)
    drop_unused_ops(function.body.block)
    drop_targets(dead)


@dataclass(frozen=True)
class SimplifyLoopsPass(ModulePass):
    """Removes carried values that never change or are never needed, and hoists invariant ops.

    An op leaves a loop only if it has no effect, and if it cannot fail or is sure to run. Cheap
    arithmetic that makes a large array of small ones stays, as it fuses with its users. On a
    mesh nothing is hoisted until `dist-partition` has run, as shards are aligned within a block.
    """

    name = "trace-simplify-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in tensor_functions(op):
            holders = [inner for inner in with_nested(function) if isinstance(inner, RegionOp)]
            if not holders:
                continue
            for holder in holders:
                _forward_unchanged(holder)
            for holder in () if global_functions(op) else reversed(holders):
                if isinstance(holder, LoopOp):
                    hoist_invariants(holder)
            share_equal_ops(function.body.block, {})
            _drop_dead_edges(function)
