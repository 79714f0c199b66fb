"""The patterns for integer ops on scalars that may have any operands.

A user's IR may divide by anything and shift by any amount. LLVM leaves some of those cases
undefined, and the CPU ends the process at some, so each gets the value that the interpreter gives.
"""

from xdsl.dialects import arith, builtin, llvm, math
from xdsl.ir import Operation, SSAValue

from ...dialects.simd.builder import bit_width
from .converter import Converter, Lowered, Patterns, Values

TOTAL_PATTERNS = Patterns()


def _safe_divisor(build: Converter, left: SSAValue, right: SSAValue, is_signed: bool) -> SSAValue:
    """1 in the place of 0, and of the -1 by which the least integer cannot be divided."""

    def equals(value: SSAValue, number: int) -> SSAValue:
        return build.compare("eq", value, build.number(number, value.type))

    traps = equals(right, 0)
    if is_signed:
        is_least = equals(left, -(1 << bit_width(left.type) - 1))
        overflows = build.binary(llvm.AndOp, is_least, equals(right, -1))
        traps = build.binary(llvm.OrOp, traps, overflows)
    return build.select(traps, build.number(1, right.type), right)


@TOTAL_PATTERNS.add_family(
    {arith.DivSIOp: llvm.SDivOp, arith.RemSIOp: llvm.SRemOp}
    | {arith.DivUIOp: llvm.UDivOp, arith.RemUIOp: llvm.URemOp}
)
def lower_division(
    instruction: type[Operation], op: Operation, operands: Values, build: Converter
) -> Lowered:
    """A divisor of zero counts as 1, and a quotient that overflows wraps around."""
    left, right = operands
    is_signed = instruction in (llvm.SDivOp, llvm.SRemOp)
    return build.binary(instruction, left, _safe_divisor(build, left, right, is_signed))


@TOTAL_PATTERNS.add_family({arith.FloorDivSIOp: -1, arith.CeilDivSIOp: 1, arith.CeilDivUIOp: 1})
def lower_rounded_division(
    direction: int, op: Operation, operands: Values, build: Converter
) -> Lowered:
    """Divides towards zero, and then takes one step if that has rounded the wrong way."""
    (left, right), is_signed = operands, not isinstance(op, arith.CeilDivUIOp)
    right, zero = _safe_divisor(build, left, right, is_signed), build.number(0, left.type)
    quotient = build.binary(llvm.SDivOp if is_signed else llvm.UDivOp, left, right)
    is_wrong = build.compare("ne", build.binary(llvm.MulOp, quotient, right), left)
    if is_signed:  # The exact quotient is negative if the operands' sign bits differ.
        signs = build.binary(llvm.XOrOp, left, right)
        lies_that_way = build.compare("slt" if direction < 0 else "sge", signs, zero)
        is_wrong = build.binary(llvm.AndOp, is_wrong, lies_that_way)
    stepped = build.binary(llvm.AddOp, quotient, build.number(direction, left.type))
    return build.select(is_wrong, stepped, quotient)


@TOTAL_PATTERNS.add_family(
    {arith.ShLIOp: llvm.ShlOp, arith.ShRSIOp: llvm.AShrOp, arith.ShRUIOp: llvm.LShrOp}
)
def lower_shift(
    instruction: type[Operation], op: Operation, operands: Values, build: Converter
) -> Lowered:
    """A shift by the width or more moves all bits out, as in NumPy."""
    value, amount = operands
    most = build.number(bit_width(value.type) - 1, value.type)
    shifted = build.binary(instruction, value, build.overloaded("umin", amount, most))
    if instruction is llvm.AShrOp:
        return shifted
    is_too_far = build.compare("ugt", amount, most)
    return build.select(is_too_far, build.number(0, value.type), shifted)


@TOTAL_PATTERNS.add_family(
    {math.AbsIOp: "abs", math.CountLeadingZerosOp: "ctlz", math.CountTrailingZerosOp: "cttz"}
)
def lower_total_intrinsic(name: str, op: Operation, operands: Values, build: Converter) -> Lowered:
    """These intrinsics take a flag, without which zero or the least integer would give poison."""
    return build.overloaded(name, *operands, build.number(0, builtin.i1))
