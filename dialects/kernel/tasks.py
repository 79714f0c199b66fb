"""The `kernel` ops that remain once loops have become task functions.

A *task function* is a `func.func` on memrefs that does a range of a kernel's iterations.
"""

from xdsl.dialects import builtin, func
from xdsl.dialects.builtin import FlatSymbolRefAttrConstr, StringAttr
from xdsl.ir import Attribute
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def, var_operand_def

from ..support.dtypes import BYTE, FLOAT32, FLOAT64, DType
from ..support.shaped import BufferType, dtype_of, element_type
from ..support.symbols import find_symbol
from ..support.syntax import (
    INPUTS,
    ExtentAttr,
    ExtentsAttr,
    InputsOp,
    NumbersAttr,
    ValidatedOp,
    WordAttr,
    format_list,
)
from .ops import exception_name, scalar_type


@irdl_op_definition
class LaunchOp(InputsOp):
    """Runs a task function on the rank's threads, each taking ranges of `items`.

    The function gets the buffers as flat memrefs, then `sizes`, then the range's two ends.
    `work` estimates the whole launch in elementary operations, so that small ones stay serial.
    """

    name = "kernel.launch"
    inputs = var_operand_def(BufferType)
    callee = prop_def(FlatSymbolRefAttrConstr)
    sizes = prop_def(ExtentsAttr)
    items = prop_def(ExtentAttr)
    work = prop_def(ExtentAttr)
    assembly_format = (
        f"$callee `(` {INPUTS} `)` `sizes` $sizes `items` $items `work` $work attr-dict"
    )

    def validate(self) -> None:
        task = find_symbol(self, self.callee)
        expected = [flat_memref(dtype_of(buffer)) for buffer in self.inputs]
        expected += [builtin.IndexType()] * (len(self.sizes.data) + 2)
        if not isinstance(task, func.FuncOp) or list(task.function_type.inputs) != expected:
            raise ValueError(f"{self.callee} must be a function of {format_list(expected)}")


def flat_memref(dtype: DType) -> Attribute:
    stored = BYTE if dtype.kind == "b" else dtype
    element = element_type(stored) if stored.kind == "c" else scalar_type(stored)
    return builtin.MemRefType(element, [builtin.DYNAMIC_INDEX])


@irdl_op_definition
class CallOp(InputsOp):
    """Calls an `llvm.func` with the context and the buffers, and passes on a failing status."""

    name = "kernel.call"
    inputs = var_operand_def(BufferType)
    callee = prop_def(FlatSymbolRefAttrConstr)
    assembly_format = f"$callee `(` {INPUTS} `)` attr-dict"


@irdl_op_definition
class GemmOp(InputsOp):
    """In a task function, one row-major BLAS product.

    The operands are a memref, an offset and a leading dimension for each of the left operand, the
    right and the output, and then m, n and k.
    """

    name = "kernel.gemm"
    transposed = prop_def(NumbersAttr)
    assembly_format = f"{INPUTS} `transposed` $transposed attr-dict"

    def validate(self) -> None:
        index, types = builtin.IndexType(), list(self.operand_types)
        if len(self.transposed.data) != 2 or types != [*types[:1], index, index] * 3 + [index] * 3:
            raise ValueError("expected three (memref, offset, leading), m, n, k and two flags")
        if types[0] not in (flat_memref(FLOAT32), flat_memref(FLOAT64)):
            raise ValueError("expected memrefs of type memref<?xf32> or memref<?xf64>")


@irdl_op_definition
class FailOp(ValidatedOp):
    """In a task function, makes the launch end the call as `kernel.check` does."""

    name = "kernel.fail"
    message = prop_def(StringAttr)
    exception = opt_prop_def(WordAttr)
    assembly_format = "$message (`as` $exception^)? attr-dict"

    def validate(self) -> None:
        exception_name(self.exception)
