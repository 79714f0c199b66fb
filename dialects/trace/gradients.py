"""The `trace` ops that ask for gradients. `trace-differentiate` replaces them all."""

from typing import ClassVar

from xdsl.ir import BlockArgument, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    irdl_op_definition,
    result_def,
    var_operand_def,
    var_result_def,
)

from ..interfaces import Differentiable, Mask, TensorBuilder
from ..support.dtypes import is_inexact
from ..support.shaped import dtype_of, shaped
from ..support.syntax import INPUTS, RESULT, InputsOp, ValidatedOp, Values, format_list
from .base import check_tensors


class MarkerOp(InputsOp, Differentiable):
    """Its value is its first operand's. It is not pure, so that no pass merges two."""

    OPERAND_COUNTS: ClassVar[tuple[int, ...]] = (1,)
    result = result_def()
    assembly_format = f"{INPUTS} {RESULT}"

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        return cotangent

    def operand_mask(self, build: TensorBuilder, g: SSAValue, number: int, mask: Mask) -> Mask:
        return mask

    def validate(self) -> None:
        check_tensors(self)
        self.expect_inputs(*self.OPERAND_COUNTS)
        for operand in self.inputs:
            if shaped(operand) != shaped(self.result):
                raise ValueError(
                    f"an operand is {shaped(operand)}, but the result {shaped(self.result)}"
                )


@irdl_op_definition
class VariableOp(MarkerOp):
    """A value to take gradients at, as distinct from the other uses of its operand."""

    name = "trace.variable"


@irdl_op_definition
class DetachOp(MarkerOp):
    """No gradient reaches its first operand. It goes to the second, if there is one."""

    name = "trace.detach"
    OPERAND_COUNTS: ClassVar[tuple[int, ...]] = (1, 2)


def _listed(name: str) -> str:
    return f"`(` custom<Values>(${name}, type(${name})) `)`"


@irdl_op_definition
class PullbackOp(ValidatedOp):
    """The gradients at `variables` of the sum of `values`, each weighted by its cotangent.

    The variables count as independent. For a complex one, the parts of the gradient are the
    gradients at its parts.
    """

    name = "trace.pullback"
    values = var_operand_def()
    cotangents = var_operand_def()
    variables = var_operand_def()
    gradients = var_result_def()
    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    custom_directives = (Values,)
    assembly_format = (
        f"{_listed('values')} `with` {_listed('cotangents')} `to` {_listed('variables')} "
        "attr-dict `:` type($gradients)"
    )

    def validate(self) -> None:
        check_tensors(self)
        if not self.values or not self.variables:
            raise ValueError("expected one or more values and variables")
        for what, found, wanted in (
            ("cotangents", self.cotangents, self.values),
            ("results", self.gradients, self.variables),
        ):
            if list(map(shaped, found)) != list(map(shaped, wanted)):
                raise ValueError(f"the {what} must be {format_list(map(shaped, wanted))}")
        for value in (*self.values, *self.variables):
            if not is_inexact(dtype_of(value)):
                raise ValueError(f"a tensor of {dtype_of(value)} has no gradient")
        for value in self.variables:
            if not isinstance(value, BlockArgument) and not isinstance(value.owner, VariableOp):
                raise ValueError("each variable must be an argument or a trace.variable")


def is_variable(value: SSAValue) -> bool:
    """Whether a pullback takes gradients at it."""
    users = (use.operation for use in value.uses)
    return any(isinstance(user, PullbackOp) and value in user.variables for user in users)


GRADIENT_OPS = (VariableOp, DetachOp, PullbackOp)
