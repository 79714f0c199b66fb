"""The `trace` ops between tensors without dimensions and the scalars that steer control flow.

They take any of our tensor types, which `tensor.extract` and `tensor.from_elements` do not.
"""

from abc import ABC

from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, result_def, traits_def
from xdsl.traits import Pure

from ..support.control_flow import SCALAR_TYPES
from ..support.shaped import BufferType, element_type, shaped
from ..support.syntax import INPUTS, RESULT, InputsOp, format_list


class _ConversionOp(InputsOp, ABC):
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = f"{INPUTS} {RESULT}"


def _check_pair(tensor: SSAValue, scalar: SSAValue) -> None:
    shape, dtype = shaped(tensor)
    if shape or isinstance(tensor.type, BufferType):
        raise ValueError(f"expected a tensor without dimensions, found {tensor.type}")
    if element_type(dtype) not in SCALAR_TYPES:
        raise ValueError(f"a scalar is one of {format_list(SCALAR_TYPES)}; use trace.cast")
    if scalar.type != element_type(dtype):
        raise ValueError(f"expected a scalar of type {element_type(dtype)}, found {scalar.type}")


@irdl_op_definition
class ItemOp(_ConversionOp):
    """The element of a tensor without dimensions, as a scalar. Every rank must hold the same."""

    name = "trace.item"

    def validate(self) -> None:
        self.expect_inputs(1)
        _check_pair(self.inputs[0], self.result)


@irdl_op_definition
class FromScalarOp(_ConversionOp):
    """A scalar, as a tensor without dimensions."""

    name = "trace.from_scalar"

    def validate(self) -> None:
        self.expect_inputs(1)
        _check_pair(self.result, self.inputs[0])
