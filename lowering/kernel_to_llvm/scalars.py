"""The patterns for the scalars that steer a function's loops and branches.

A user's IR may divide by anything and shift by any amount. LLVM leaves some of those cases
undefined, and the CPU ends the process at some, so each gets the value that the interpreter gives.
"""

from xdsl.dialects import arith, builtin, llvm, math
from xdsl.ir import Operation, SSAValue

from ...dialects.kernel.scalars import ReadOp, WriteOp
from ...dialects.simd.builder import bit_width
from ..llvm.arithmetic import SCALAR_PATTERNS
from ..llvm.converter import (
    ConversionPattern,
    Converter,
    Lowered,
    OneToOnePattern,
    Values,
    result_type,
)


class ReadLowering(ConversionPattern):
    """A boolean is stored as a byte."""

    def lower(self, op: ReadOp, operands: Values, build: Converter) -> Lowered:
        if op.result.type != builtin.i1:
            return build.word(operands[0], 0, result_type(op))
        byte = build.word(operands[0], 0, builtin.i8)
        return build.compare("ne", byte, build.number(0, builtin.i8))


class WriteLowering(ConversionPattern):
    def lower(self, op: WriteOp, operands: Values, build: Converter) -> Lowered:
        value, pointer = operands
        stored = build.cast("zext", value, builtin.i8) if value.type == builtin.i1 else value
        return build.insert(llvm.StoreOp(stored, pointer)).results


def _select(build: Converter, condition: SSAValue, chosen: SSAValue, other: SSAValue) -> SSAValue:
    return build.value(llvm.SelectOp, (condition, chosen, other), other.type)


def _safe_divisor(build: Converter, left: SSAValue, right: SSAValue, is_signed: bool) -> SSAValue:
    """1 in the place of 0, and of the -1 by which the least integer cannot be divided."""

    def equals(value: SSAValue, number: int) -> SSAValue:
        return build.compare("eq", value, build.number(number, value.type))

    traps = equals(right, 0)
    if is_signed:
        is_least = equals(left, -(1 << bit_width(left.type) - 1))
        traps = build.binary(
            llvm.OrOp, traps, build.binary(llvm.AndOp, is_least, equals(right, -1))
        )
    return _select(build, traps, build.number(1, right.type), right)


class DivisionLowering(OneToOnePattern):
    """A divisor of zero counts as 1, and a quotient that overflows wraps around."""

    def lower(self, op: Operation, operands: Values, build: Converter) -> Lowered:
        instruction, (left, right) = self.targets[type(op)], operands
        is_signed = instruction in (llvm.SDivOp, llvm.SRemOp)
        return build.binary(instruction, left, _safe_divisor(build, left, right, is_signed))


class RoundedDivisionLowering(OneToOnePattern):
    """Divides towards zero, and then takes one step if that has rounded the wrong way."""

    def lower(self, op: Operation, operands: Values, build: Converter) -> Lowered:
        (is_signed, direction), (left, right) = self.targets[type(op)], operands
        right, zero = _safe_divisor(build, left, right, is_signed), build.number(0, left.type)
        quotient = build.binary(llvm.SDivOp if is_signed else llvm.UDivOp, left, right)
        is_wrong = build.compare("ne", build.binary(llvm.MulOp, quotient, right), left)
        if is_signed:  # The exact quotient is negative if the operands' sign bits differ.
            signs = build.binary(llvm.XOrOp, left, right)
            lies_that_way = build.compare("slt" if direction < 0 else "sge", signs, zero)
            is_wrong = build.binary(llvm.AndOp, is_wrong, lies_that_way)
        stepped = build.binary(llvm.AddOp, quotient, build.number(direction, left.type))
        return _select(build, is_wrong, stepped, quotient)


class ShiftLowering(OneToOnePattern):
    """A shift by the width or more moves all bits out, as in NumPy."""

    def lower(self, op: Operation, operands: Values, build: Converter) -> Lowered:
        instruction, (value, amount) = self.targets[type(op)], operands
        most = build.number(bit_width(value.type) - 1, value.type)
        shifted = build.binary(instruction, value, build.overloaded("umin", amount, most))
        if instruction is llvm.AShrOp:
            return shifted
        return _select(
            build, build.compare("ugt", amount, most), build.number(0, value.type), shifted
        )


class TotalIntrinsicLowering(OneToOnePattern):
    """These intrinsics take a flag, without which zero or the least integer would give poison."""

    def lower(self, op: Operation, operands: Values, build: Converter) -> Lowered:
        return build.overloaded(self.targets[type(op)], *operands, build.number(0, builtin.i1))


STEERING_PATTERNS = (
    *SCALAR_PATTERNS,
    ReadLowering(),
    WriteLowering(),
    DivisionLowering(
        {arith.DivSIOp: llvm.SDivOp, arith.RemSIOp: llvm.SRemOp}
        | {arith.DivUIOp: llvm.UDivOp, arith.RemUIOp: llvm.URemOp}
    ),
    RoundedDivisionLowering(
        {
            arith.FloorDivSIOp: (True, -1),
            arith.CeilDivSIOp: (True, 1),
            arith.CeilDivUIOp: (False, 1),
        }
    ),
    ShiftLowering(
        {arith.ShLIOp: llvm.ShlOp, arith.ShRSIOp: llvm.AShrOp, arith.ShRUIOp: llvm.LShrOp}
    ),
    TotalIntrinsicLowering(
        {math.AbsIOp: "abs", math.CountLeadingZerosOp: "ctlz", math.CountTrailingZerosOp: "cttz"}
    ),
)
