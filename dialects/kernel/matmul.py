"""The `kernel` op for matrix products."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from xdsl.dialects.builtin import UnitAttr
from xdsl.irdl import irdl_op_definition, opt_prop_def
from xdsl.parser import Parser
from xdsl.printer import Printer

from ..support.dtypes import FLOAT32, FLOAT64
from ..support.extents import Extent, is_nonnegative, maximum, unless_empty
from ..support.requirements import Requirement
from ..support.shaped import dtype_of
from .ops import KernelOp, format_index, root_of


class Matrix(NamedTuple):
    """How BLAS reads an operand of a product."""

    transposed: bool
    leading: Extent
    """The stride from one row to the next, in elements."""
    slack: Extent
    """Negative if rows overlap."""


def blas_matrix(extents: Sequence[Extent], strides: Sequence[Extent]) -> Matrix | None:
    """Describe a strided matrix for BLAS, or give None if BLAS cannot read it."""
    for transposed, outer, inner in ((False, 0, 1), (True, 1, 0)):
        if extents[inner] != 1 and strides[inner] != 1:
            continue
        if extents[outer] == 1:
            return Matrix(transposed, maximum(extents[inner], 1), 0)
        gap = strides[outer] - extents[inner]
        if strides[outer] != 0 and is_nonnegative(strides[outer]) and not is_nonnegative(-gap - 1):
            leading = maximum(maximum(strides[outer], extents[inner]), 1)
            return Matrix(transposed, leading, unless_empty(gap, [maximum(extents[outer] - 1, 0)]))
    return None


@irdl_op_definition
class MatmulOp(KernelOp):
    """A batch of float matrix products. The three core loops are m, n and k, in that order.

    With `blas`, no code is generated for it.
    """

    name = "kernel.matmul"
    blas = opt_prop_def(UnitAttr)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        blas = UnitAttr() if parser.parse_optional_keyword("blas") else None
        op = super().parse(parser)
        op.blas = blas
        return op

    def print(self, printer: Printer) -> None:
        printer.print_string("" if self.blas is None else " blas")
        super().print(printer)

    def matrices(self) -> list[Matrix]:
        """The left operand as m by k, the right as k by n, and the output as m by n."""
        matrices: list[Matrix] = []
        sizes = self.core.data
        for access, (row, column) in zip(self.accesses, ((0, 2), (2, 1), (0, 1))):
            strides = access.strided(len(self.loops))[1][-3:]
            matrix = blas_matrix((sizes[row], sizes[column]), (strides[row], strides[column]))
            if matrix is None or strides[3 - row - column] != 0 or None in access.at:
                raise ValueError(
                    f"index {format_index(access.at)} must use its two core loops only, "
                    "one with stride 1 and without overlap"
                )
            matrices.append(matrix)
        return matrices

    def requirements(self) -> Iterator[Requirement]:
        yield from super().requirements()
        for matrix in self.matrices():
            yield unless_empty(matrix.slack, self.loops), "the rows of a matrix overlap"

    def validate(self) -> None:
        if (len(self.core.data), len(self.ins), len(self.outs)) != (3, 2, 1):
            raise ValueError("expected core [m, n, k], two ins and one out")
        dtypes = set(map(dtype_of, self.operands))
        if len(dtypes) != 1 or dtypes.pop() not in (FLOAT32, FLOAT64):
            raise ValueError("expected buffers that are all f32 or all f64")
        self.check_accesses()
        if self.matrices()[2].transposed:
            raise ValueError("the output must have stride 1 along n")
        if root_of(self.operands[2]) in map(root_of, self.operands[:2]):
            raise ValueError("a product cannot be computed in place")
