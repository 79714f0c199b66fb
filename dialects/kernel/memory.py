"""The `kernel` ops that give buffers, and which memory a buffer lies in.

A buffer's *root* is what it is a view of. Buffers with different roots do not overlap, unless a
loop or a branch carries one of them.
"""

from collections.abc import Iterator, Sequence

from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import IsTerminator, MemoryWriteEffect, Pure

from ..support.control_flow import RegionOp, data_flow_edges
from ..support.in_place import in_place_arguments
from ..support.literal import LiteralAttr
from ..support.requirements import Requirement, check_requirements
from ..support.shaped import BufferType, shaped
from ..support.syntax import INPUTS, RESULT, InputsOp, NumberAttr, ValidatedOp


@irdl_op_definition
class AllocOp(IRDLOperation):
    """Fresh memory: in the rank's arena, or the caller's if the function returns it."""

    name = "kernel.alloc"
    result = result_def(BufferType)
    assembly_format = RESULT


@irdl_op_definition
class ConstantOp(ValidatedOp):
    """Read-only memory with these elements."""

    name = "kernel.constant"
    value = prop_def(LiteralAttr)
    result = result_def(BufferType)
    traits = traits_def(Pure())
    assembly_format = f"$value {RESULT}"

    def validate(self) -> None:
        if self.value.is_splat:
            raise ValueError("expected a list of all elements")
        self.value.array(*shaped(self.result))


@irdl_op_definition
class ViewOp(InputsOp):
    """The start of a buffer, seen with another shape or dtype."""

    name = "kernel.view"
    inputs = var_operand_def(BufferType)
    result = result_def(BufferType)
    traits = traits_def(Pure())
    assembly_format = f"{INPUTS} {RESULT}"

    def requirements(self) -> Iterator[Requirement]:
        source, view = shaped(self.inputs[0]), shaped(self.result)
        yield source.bytes - view.bytes, f"a view of {view} does not fit in {source}"

    def validate(self) -> None:
        self.expect_inputs(1)
        check_requirements(self.requirements())


def root_of(buffer: SSAValue) -> SSAValue:
    """What a buffer is a view of: an allocation, a constant, an argument or a carried buffer."""
    while isinstance(buffer, OpResult) and isinstance(buffer.op, ViewOp):
        buffer = buffer.op.inputs[0]
    return buffer


def carrier_of(root: SSAValue) -> RegionOp | None:
    """The loop or branch that has this buffer as a result, or as an argument of a region."""
    owner = root.block.parent_op() if isinstance(root, BlockArgument) else root.owner
    return owner if isinstance(owner, RegionOp) else None


def possible_roots(*buffers: SSAValue) -> list[SSAValue]:
    """The allocations, constants and arguments that these buffers may lie in.

    A buffer has one, unless it is carried: of two that a loop swaps, each may be either.
    """
    pending, found, seen = list(buffers), dict[SSAValue, None](), set[SSAValue]()
    for root in map(root_of, pending):
        if (carrier := carrier_of(root)) is None:
            found[root] = None
        elif root not in seen:
            edge = next(edge for edge in data_flow_edges(carrier) if root in edge.targets)
            seen.update(edge.targets)
            pending += (source.value for source in edge.sources)
    return list(found)


def input_count_of(op: Operation | None) -> int | None:
    """For an op whose operands are `ins` and then `outs`."""
    count = None if op is None else op.properties.get("input_count")
    return count.data if isinstance(count, NumberAttr) else None


def is_writable(buffer: SSAValue) -> bool:
    return all(map(_is_writable_root, possible_roots(buffer)))


def _is_writable_root(root: SSAValue) -> bool:
    if isinstance(root, BlockArgument):
        owner = root.block.parent_op()
        if (count := input_count_of(owner)) is not None:
            return root.index >= count
        return root.index in in_place_arguments(owner)
    return not isinstance(root.owner, ConstantOp)


def check_writable(buffer: SSAValue) -> None:
    if not is_writable(buffer):
        raise ValueError("arguments and constants are read-only; write to a kernel.alloc")


def written_buffers(op: Operation) -> Sequence[SSAValue]:
    """The buffers that an op of a function may write.

    One that has results writes no operand, unless it declares that it does.
    For a loop or a branch, these are the roots from outside it that its regions may write.
    """
    if (count := input_count_of(op)) is not None:
        return op.operands[count:]
    if isinstance(op, RegionOp):
        blocks = (block for region in op.regions for block in region.blocks)
        steps = (step for block in blocks for step in block.ops)
        written = (buffer for step in steps for buffer in written_buffers(step))
        return [root for root in possible_roots(*written) if not op.is_ancestor(root.owner)]
    if op.has_trait(IsTerminator) or (op.results and not op.has_trait(MemoryWriteEffect)):
        return ()
    return [operand for operand in op.operands if isinstance(operand.type, BufferType)]
