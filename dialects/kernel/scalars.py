"""The `kernel` ops between buffers of one element and the scalars that steer control flow."""

from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, result_def, traits_def, var_operand_def
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect

from ..support.control_flow import is_scalar
from ..support.shaped import BufferType, dtype_of, element_type, shape_of
from ..support.syntax import INPUTS, RESULT, InputsOp
from .memory import check_writable


def _check_pair(buffer: SSAValue, scalar: SSAValue) -> None:
    if not isinstance(buffer.type, BufferType) or shape_of(buffer):
        raise ValueError(f"expected a buffer without dimensions, found {buffer.type}")
    if not is_scalar(scalar.type) or scalar.type != element_type(dtype_of(buffer)):
        raise ValueError(f"a scalar of type {scalar.type} does not fit {buffer.type}")


@irdl_op_definition
class ReadOp(InputsOp):
    """Between kernels, the element of a buffer without dimensions."""

    name = "kernel.read"
    inputs = var_operand_def(BufferType)
    result = result_def()
    traits = traits_def(MemoryReadEffect())
    assembly_format = f"{INPUTS} {RESULT}"

    def validate(self) -> None:
        self.expect_inputs(1)
        _check_pair(self.inputs[0], self.result)


@irdl_op_definition
class WriteOp(InputsOp):
    """`%scalar, %buffer`: between kernels, stores a scalar in a buffer without dimensions."""

    name = "kernel.write"
    traits = traits_def(MemoryWriteEffect())
    assembly_format = f"{INPUTS} attr-dict"

    def validate(self) -> None:
        if len(self.inputs) != 2:
            raise ValueError("expected a scalar and a buffer")
        _check_pair(self.inputs[1], self.inputs[0])
        check_writable(self.inputs[1])
