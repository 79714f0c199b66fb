"""Computes extents in generated code."""

from xdsl.dialects import builtin, llvm
from xdsl.ir import SSAValue

from ...dialects.support.abi import ContextWord
from ...dialects.support.entry_points import symbol_position
from ...dialects.support.extents import Evaluator, Extent, Operator, axis_number, product
from ...dialects.support.mesh import Mesh
from .builder import POINTER, WORD, FunctionBuilder

_INSTRUCTIONS = {"add": llvm.AddOp, "sub": llvm.SubOp, "mul": llvm.MulOp, "div": llvm.SDivOp}
_PREDICATES = {"lt": "slt", "eq": "eq"}


class ExtentValues(Evaluator[SSAValue]):
    """Extents as `i64` values. It reuses them, so each must dominate all that is built later."""

    def __init__(self, build: FunctionBuilder, mesh: Mesh) -> None:
        super().__init__()
        self.build, self.mesh = build, mesh

    def constant(self, number: int) -> SSAValue:
        return self.build.number(number)

    def symbol(self, name: str) -> SSAValue:
        build, axis = self.build, axis_number(name)
        if axis is None:
            table = build.word(build.context, ContextWord.SYMBOLS, POINTER)
            return build.word(table, symbol_position(build.declarations.module, name))
        if axis >= len(self.mesh.shape):
            raise ValueError(f"{name} is not an axis of the mesh {self.mesh.shape}")
        rank = build.word(build.context, ContextWord.RANK)
        major = build.binary(llvm.UDivOp, rank, self(product(self.mesh.shape[axis + 1 :])))
        return build.binary(llvm.URemOp, major, self(self.mesh.shape[axis]))

    def binary(self, operator: Operator, left: SSAValue, right: SSAValue) -> SSAValue:
        if operator in _INSTRUCTIONS:
            return self.build.binary(_INSTRUCTIONS[operator], left, right)
        if operator in _PREDICATES:
            return self.build.compare(_PREDICATES[operator], left, right)
        return self.build.overloaded(f"s{operator}", left, right)

    def select(self, condition: SSAValue, chosen: SSAValue, other: SSAValue) -> SSAValue:
        return self.build.select(condition, chosen, other)

    def pick(self, index: Extent, *choices: Extent) -> SSAValue:
        """Constant choices are looked up in a table."""
        numbers = tuple(choice for choice in choices if isinstance(choice, int))
        if len(numbers) < len(choices):
            return super().pick(index, *choices)
        bounded = self.build.overloaded("umin", self(index), self(len(choices) - 1))
        return self.build.word(self.build.table(numbers, WORD), bounded)


class SaturatingExtentValues(ExtentValues):
    """Sums and products saturate, so that an overflow cannot pass a check of bounds."""

    def constant(self, number: int) -> SSAValue:
        return super().constant(min(max(number, -(2**63)), 2**63 - 1))

    def binary(self, operator: Operator, left: SSAValue, right: SSAValue) -> SSAValue:
        if operator == "add":
            return self.build.overloaded("sadd.sat", left, right)
        if operator == "mul":
            scale = self.build.number(0, builtin.i32)
            return self.build.overloaded("smul.fix.sat", left, right, scale)
        return super().binary(operator, left, right)
