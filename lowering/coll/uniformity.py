"""Checks that all ranks reach the same collectives.

A value is *uniform* if all ranks hold the same. Otherwise it *varies*: it is a shard, mentions the
rank's coordinates, or comes from a value that varies with no all-reduce or the like on the way.
If a varying scalar steered a loop or a branch around a collective, some ranks would wait for ever.

Replicas are uniform to the last bit: an all-reduce gives every rank the same bits, and the same
kernel on the same elements sums in one order, however many threads run it. That takes CPUs of one
kind, as the width of their vectors decides the order.
"""

from collections.abc import Iterator, Sequence

from xdsl.dialects import func, scf
from xdsl.ir import Operation, SSAValue

from ...dialects.coll.ops import CollectiveOp
from ...dialects.dist.ops import global_signature
from ...dialects.support.building import refuse
from ...dialects.support.control_flow import Operand, RegionOp
from ...dialects.support.extents import axis_name, symbols_of
from ...dialects.support.shaped import DistTensorType, is_shaped, shape_of
from ...dialects.support.syntax import ExtentAttr, ExtentsAttr
from ...dialects.verify import function_mesh, meets_other_ranks
from ..dist.control_flow import call_tree, defined_values, edges_in
from ..rewriting import with_nested


def _mentions(op: Operation, axis: int) -> bool:
    extents = [e for x in op.results if is_shaped(x.type) for e in shape_of(x)]
    for attribute in op.properties.values():
        if isinstance(attribute, ExtentAttr | ExtentsAttr):
            extents += attribute.data if isinstance(attribute, ExtentsAttr) else [attribute.data]
    return axis_name(axis) in symbols_of(*extents)


def _origins(root: func.FuncOp, ops: Sequence[Operation], axis: int) -> Iterator[SSAValue]:
    """The values that vary along the mesh axis whatever their operands are."""
    signature = global_signature(root)
    for argument, type_ in zip(root.args, () if signature is None else signature.inputs):
        if isinstance(type_, DistTensorType) and type_.data.placement.entries[axis] is not None:
            yield argument
    for op in (op for op in ops if not isinstance(op, RegionOp | func.CallOp)):
        if _mentions(op, axis) or (isinstance(op, CollectiveOp) and op.spreads(axis)):
            yield from op.results


def check_uniform_control(root: func.FuncOp) -> None:
    functions = call_tree(root)
    ops = list(with_nested(*functions))
    if not any(isinstance(op, RegionOp) for op in ops):
        return
    found = function_mesh(root)
    targets = {source: edge.targets for _, edge in edges_in(functions) for source in edge.sources}

    def influenced(use: Operand, axis: int) -> Sequence[SSAValue]:
        if use in targets:
            return targets[use]
        op = use.op.parent_op() if isinstance(use.op, scf.ConditionOp) else use.op
        assert op is not None
        if isinstance(op, RegionOp) and meets_other_ranks(op):
            raise refuse(
                op,
                f"ranks along mesh axis {axis} may disagree about this {op.name}, and then wait "
                "for ever in a collective inside it; all-reduce or broadcast what steers it",
            )
        is_unified = isinstance(op, CollectiveOp) and use.number == 0 and op.unifies(axis)
        return () if is_unified else defined_values(op)

    for axis, size in enumerate(found[1].shape if found else ()):
        pending, varying = list(_origins(root, ops, axis) if size > 1 else ()), set[SSAValue]()
        for value in pending:
            if value not in varying and not (is_shaped(value.type) and 0 in shape_of(value)):
                varying.add(value)
                for use in value.uses:
                    pending += influenced(Operand(use.operation, use.index), axis)
