"""The `trace` ops that ask for gradients. `trace-differentiate` replaces them all."""

from __future__ import annotations

from xdsl.ir import BlockArgument, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    result_def,
    var_operand_def,
    var_result_def,
)

from ..interfaces import Differentiable, Mask, TensorBuilder
from ..support.dtypes import is_inexact
from ..support.shaped import dtype_of, shaped
from ..support.syntax import INPUTS, RESULT, Values, format_list, verifying
from .base import check_tensors


class MarkerOp(Differentiable):
    """Its value is its first operand's. It is not pure, so that no pass merges two."""

    inputs = var_operand_def()
    result = result_def()
    custom_directives = (Values,)

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        return cotangent

    def operand_mask(self, build: TensorBuilder, g: SSAValue, number: int, mask: Mask) -> Mask:
        return mask

    def check(self, most_operands: int) -> None:
        with verifying():
            check_tensors(self)
            if not 1 <= len(self.inputs) <= most_operands:
                wanted = "one operand" if most_operands == 1 else "one or two operands"
                raise ValueError(f"expected {wanted}, found {len(self.inputs)}")
            for operand in self.inputs:
                if shaped(operand) != shaped(self.result):
                    raise ValueError(
                        f"an operand is {shaped(operand)}, but the result {shaped(self.result)}"
                    )


@irdl_op_definition
class VariableOp(MarkerOp):
    """A value to take gradients at, as distinct from the other uses of its operand."""

    name = "trace.variable"
    assembly_format = f"{INPUTS} {RESULT}"

    def verify_(self) -> None:
        self.check(1)


@irdl_op_definition
class DetachOp(MarkerOp):
    """No gradient reaches its first operand. It goes to the second, if there is one."""

    name = "trace.detach"
    assembly_format = f"{INPUTS} {RESULT}"

    def verify_(self) -> None:
        self.check(2)


def _listed(name: str) -> str:
    return f"`(` custom<Values>(${name}, type(${name})) `)`"


@irdl_op_definition
class PullbackOp(IRDLOperation):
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

    def verify_(self) -> None:
        with verifying():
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


GRADIENT_OPS = (VariableOp, DetachOp, PullbackOp)
