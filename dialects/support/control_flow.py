"""How values flow through loops, branches and calls, in a function on tensors or buffers.

Such a function may hold `scf.for`, `scf.while`, `scf.if` and `func.call`, and `arith` ops on
scalars to steer them. Every region has one block, and may use the values from around it.
"""

from collections.abc import Iterator
from typing import NamedTuple

from xdsl.dialects import builtin, func, scf
from xdsl.ir import Attribute, Block, Operation, SSAValue

LoopOp = scf.ForOp | scf.WhileOp
RegionOp = scf.ForOp | scf.WhileOp | scf.IfOp
RegionTerminator = scf.YieldOp | scf.ConditionOp

SCALAR_TYPES = (
    builtin.IndexType(),
    *map(builtin.IntegerType, (1, 8, 16, 32, 64)),
    builtin.f32,
    builtin.f64,
)


def is_scalar(type_: Attribute) -> bool:
    return type_ in SCALAR_TYPES


def is_scalar_op(op: Operation) -> bool:
    """Arithmetic on scalars. Every rank computes it alike, and no level changes it."""
    types = (*op.operand_types, *op.result_types)
    return op.dialect_name() in ("arith", "math") and all(map(is_scalar, types))


def inner_blocks(op: Operation) -> list[Block]:
    """Those of a loop, a branch or a function. A kernel's body does not count."""
    holds_ops = op.regions and isinstance(op, RegionOp | func.FuncOp)
    return [block for region in op.regions for block in region.blocks] if holds_ops else []


def nested_blocks(block: Block) -> Iterator[Block]:
    """The block, and then those of its loops and branches at any depth. Not kernels' bodies."""
    yield block
    for op in block.ops:
        for inner in inner_blocks(op):
            yield from nested_blocks(inner)


def nested_ops(block: Block) -> Iterator[Operation]:
    """Its ops in the order of the text, with those inside its loops and branches."""
    for op in block.ops:
        yield op
        for inner in inner_blocks(op):
            yield from nested_ops(inner)


def used_values(op: Operation) -> list[SSAValue]:
    """Its operands, and the values from outside it that its regions capture."""
    used = list(op.operands)
    for block in inner_blocks(op):
        defined: set[SSAValue] = {*block.args, *(x for inner in block.ops for x in inner.results)}
        used += dict.fromkeys(
            x for inner in block.ops for x in used_values(inner) if x not in defined
        )
    return used


class Operand(NamedTuple):
    op: Operation
    number: int

    @property
    def value(self) -> SSAValue:
        return self.op.operands[self.number]


class DataFlowEdge(NamedTuple):
    """Operands that become the same block arguments or results, and so must have their type.

    In an `scf.for`, an initial value and the yielded one both become the body's argument and the
    loop's result.
    """

    sources: tuple[Operand, ...]
    targets: tuple[SSAValue, ...]


def _yields(op: RegionOp) -> list[Operation]:
    ends = (block.last_op for block in inner_blocks(op))
    return [end for end in ends if end is not None]


def data_flow_edges(op: RegionOp) -> list[DataFlowEdge]:
    ends = _yields(op)
    if isinstance(op, scf.IfOp):
        return [
            DataFlowEdge(tuple(Operand(end, n) for end in ends), (result,))
            for n, result in enumerate(op.results)
        ]
    if isinstance(op, scf.ForOp):
        first = len(op.operands) - len(op.results)
        return [
            DataFlowEdge((Operand(op, first + n), Operand(ends[0], n)), targets)
            for n, targets in enumerate(zip(op.body.block.args[1:], op.results))
        ]
    condition, end = ends
    carried = [
        DataFlowEdge((Operand(op, n), Operand(end, n)), (argument,))
        for n, argument in enumerate(op.before_region.block.args)
    ]
    return carried + [
        DataFlowEdge((Operand(condition, 1 + n),), targets)
        for n, targets in enumerate(zip(op.after_region.block.args, op.results))
    ]
