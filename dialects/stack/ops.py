"""The `stack` dialect: stacks of tensors, whose memory grows at run time.

A stack is a value, as a linked list is: no op changes one, and loops carry it as they do a scalar.
All the stacks that descend from one `stack.empty` are a *family*. They hold tensors of one shape
and dtype, on a mesh in one placement, and their memory lasts until that op runs again or the
function returns. So a family stays within the block of its `stack.empty`.
"""

from typing import NamedTuple

from xdsl.ir import Dialect, Operation, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition, irdl_op_definition, result_def, traits_def
from xdsl.traits import (
    EffectInstance,
    MemoryEffect,
    MemoryEffectKind,
    MemoryReadEffect,
    MemoryWriteEffect,
    Pure,
)

from ..kernel.memory import check_writable
from ..support.control_flow import Operand, RegionOp, RegionTerminator, data_flow_edges
from ..support.shaped import BufferType, is_shaped, shaped
from ..support.syntax import INPUTS, InputsOp, ValidatedOp


@irdl_attr_definition
class StackType(ParametrizedAttribute, TypeAttribute):
    """A stack of tensors: `!stack.stack`."""

    name = "stack.stack"


STACK = StackType()


def is_stack(value: SSAValue) -> bool:
    return isinstance(value.type, StackType)


def _check_operands(op: InputsOp, count: int) -> None:
    op.expect_inputs(count)
    if not is_stack(op.inputs[0]):
        raise ValueError(f"expected a stack, found {op.inputs[0].type}")


class _AllocatesResult(MemoryEffect):
    """So that an unused op is dropped, but two are never merged."""

    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance]:
        return {EffectInstance(MemoryEffectKind.ALLOC, op.results[0])}


@irdl_op_definition
class EmptyOp(ValidatedOp):
    """A stack that holds nothing, and the first of a new family."""

    name = "stack.empty"
    result = result_def(StackType)
    traits = traits_def(_AllocatesResult())
    assembly_format = "attr-dict"

    def validate(self) -> None:
        family = family_of(self)
        elements = [op.element for op in (*family.pushes, *family.pops)]
        if len(kinds := list(dict.fromkeys(map(shaped, elements)))) > 1:
            raise ValueError(f"a stack cannot hold both {kinds[0]} and {kinds[1]}")


@irdl_op_definition
class PushOp(InputsOp):
    """`%stack, %x`: the stack with a tensor, or with what a buffer holds now, on top of it.

    It ends the call with a MemoryError if the stacks would outgrow the machine's memory.
    """

    name = "stack.push"
    result = result_def(StackType)
    traits = traits_def(MemoryReadEffect())
    assembly_format = f"{INPUTS} attr-dict"

    @property
    def element(self) -> SSAValue:
        return self.inputs[1]

    def validate(self) -> None:
        _check_operands(self, 2)
        shaped(self.element)


@irdl_op_definition
class PopOp(InputsOp):
    """A stack without its top, and that top. An empty stack gives itself, and zeros."""

    name = "stack.pop"
    rest = result_def(StackType)
    element = result_def()
    traits = traits_def(Pure())
    assembly_format = f"{INPUTS} attr-dict `:` type($element)"

    def validate(self) -> None:
        _check_operands(self, 1)
        if not is_shaped(self.element.type) or isinstance(self.element.type, BufferType):
            raise ValueError(f"expected a tensor, found {self.element.type}")


@irdl_op_definition
class PopIntoOp(InputsOp):
    """`%stack, %buffer`: a `stack.pop` that writes the top to a buffer."""

    name = "stack.pop_into"
    rest = result_def(StackType)
    traits = traits_def(MemoryWriteEffect())
    assembly_format = f"{INPUTS} attr-dict"

    @property
    def element(self) -> SSAValue:
        return self.inputs[1]

    def validate(self) -> None:
        _check_operands(self, 2)
        if not isinstance(self.element.type, BufferType):
            raise ValueError(f"expected a buffer, found {self.element.type}")
        check_writable(self.element)


StackOp = EmptyOp | PushOp | PopOp | PopIntoOp


class Family(NamedTuple):
    pushes: list[PushOp]
    pops: list[PopOp | PopIntoOp]


def family_of(empty: EmptyOp) -> Family:
    """The ops on the stacks that descend from this one. Raises ValueError if any goes astray."""
    family, sources = Family([], []), list[Operand]()
    stacks: list[SSAValue] = [empty.result]
    for stack in stacks:
        for use in stack.uses:
            op = use.operation
            holder = op.parent_op() if isinstance(op, RegionTerminator) else op
            if isinstance(op, PushOp):
                family.pushes.append(op)
                stacks.append(op.result)
            elif isinstance(op, PopOp | PopIntoOp):
                family.pops.append(op)
                stacks.append(op.rest)
            elif isinstance(holder, RegionOp) and not holder.is_ancestor(empty):
                for edge in data_flow_edges(holder):
                    if Operand(op, use.index) in edge.sources and edge.targets[0] not in stacks:
                        sources += edge.sources
                        stacks += edge.targets
            else:
                raise ValueError(f"a stack cannot leave its block through {op.name}")
    if any(source.value not in stacks for source in sources):
        raise ValueError("a loop or a branch mixes this stack with one from another stack.empty")
    return family


Stack = Dialect("stack", [EmptyOp, PushOp, PopOp, PopIntoOp], [StackType])
