"""The `kernel` ops whose core loops run in order, because each step builds on an earlier one."""

from abc import ABC
from typing import Self

from xdsl.irdl import irdl_op_definition, prop_def
from xdsl.parser import Parser
from xdsl.printer import Printer

from ..support.dtypes import INT64, OVERWRITE, check_reduction, is_half
from ..support.shaped import dtype_of
from ..support.syntax import WordAttr
from .ops import KernelOp, root_of


class OrderedOp(KernelOp, ABC):
    reduction = prop_def(WordAttr)

    def combining(self, reduction: str) -> Self:
        self.reduction = WordAttr(reduction)
        return self

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        reduction = parser.parse_identifier()
        return super().parse(parser).combining(reduction)

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.reduction.data}")
        super().print(printer)

    def check_elements(self) -> None:
        *ins, out = self.operands
        if dtype_of(ins[-1]) != dtype_of(out):
            raise ValueError("the values and the output must have one dtype")
        if root_of(out) in map(root_of, ins):
            raise ValueError("the output cannot be an input too")
        if any(None in access.at for access in self.ins):
            raise ValueError("an input cannot have a ':' index")
        if self.reduction.data != OVERWRITE:
            check_reduction(self.reduction.data)
            if is_half(dtype_of(out)) and self.reduction.data != "prod":
                raise ValueError(f"cannot combine {dtype_of(out)}; convert it to f32")


@irdl_op_definition
class ScanOp(OrderedOp):
    """Writes the running reduction along the one core loop.

    An output whose index ignores that loop is left with the last value.
    """

    name = "kernel.scan"

    def validate(self) -> None:
        if (len(self.core.data), len(self.ins), len(self.outs)) != (1, 1, 1):
            raise ValueError("expected one core loop, one input and one output")
        check_reduction(self.reduction.data)
        self.check_accesses()
        self.check_elements()


@irdl_op_definition
class ScatterOp(OrderedOp):
    """`ins(indices, values)`: each step sets or combines one element of the output's `:`.

    An index outside that dimension is skipped.
    """

    name = "kernel.scatter"

    def validate(self) -> None:
        if (len(self.ins), len(self.outs)) != (2, 1) or None not in self.outs[0].at:
            raise ValueError("expected indices, values, and one output with a ':' index")
        self.check_accesses(writes_columns=True)
        self.check_elements()
        _, strides = self.ins[0].strided(len(self.loops))
        if dtype_of(self.operands[0]) != INT64 or any(strides[: len(self.batch.data)]):
            raise ValueError("the indices must be i64, and use only the core loops")
