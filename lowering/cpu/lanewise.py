"""Turns the scalar ops of a kernel's body into the same ops on vectors."""

from xdsl.dialects import arith, builtin
from xdsl.dialects.arith import CMPF_COMPARISON_OPERATIONS, CMPI_COMPARISON_OPERATIONS
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.utils.type import get_element_type_or_self

from ...dialects.simd.builder import CONVERSIONS, bit_width
from ...dialects.simd.ops import with_lanes
from .code import TaskBuilder
from .loops import Values

FASTMATH = arith.FastMathFlagsAttr(
    frozenset(map(FastMathFlag, ("arcp", "contract", "afn", "reassoc", "nsz")))
)


def lanewise(
    code: TaskBuilder, op: Operation, operands: Values, lanes: int | None, fastmath: bool
) -> SSAValue:
    match op:
        case arith.CmpfOp():
            return code.compare(CMPF_COMPARISON_OPERATIONS[op.predicate.value.data], *operands)
        case arith.CmpiOp():
            return code.compare(CMPI_COMPARISON_OPERATIONS[op.predicate.value.data], *operands)
        case arith.SelectOp():
            return code.select(*operands)
        case arith.DivSIOp() | arith.DivUIOp() | arith.RemSIOp() | arith.RemUIOp():
            return code.apply(op.name, operands[0], _harmless_divisor(code, op.name, *operands))
        case _ if op.name in CONVERSIONS:
            return code.convert(CONVERSIONS[op.name], operands[0], op.results[0].type)
        case _:
            properties, type_ = dict(op.properties), with_lanes(op.results[0].type, lanes)
            if fastmath and "fastmath" in properties:
                properties["fastmath"] = FASTMATH
            return code.value(type(op), operands, type_, **properties)


def _harmless_divisor(
    code: TaskBuilder, name: str, dividend: SSAValue, divisor: SSAValue
) -> SSAValue:
    """1 where the division would end the process, as it can even in a lane beyond the tail."""
    traps = code.compare("eq", divisor, code.constant_like(0, divisor))
    if name.endswith("si"):
        lowest = code.constant_like(1 << (bit_width(dividend.type) - 1), dividend)
        flips = code.compare("eq", divisor, code.constant_like(-1, divisor))
        overflows = code.apply("arith.andi", code.compare("eq", dividend, lowest), flips)
        traps = code.apply("arith.ori", traps, overflows)
    return code.select(traps, code.constant_like(1, divisor), divisor)


def to_memory(code: TaskBuilder, value: SSAValue) -> SSAValue:
    is_bool = get_element_type_or_self(value.type) == builtin.i1
    return code.convert("zext", value, builtin.i8) if is_bool else value


def from_memory(code: TaskBuilder, stored: SSAValue, type_: Attribute) -> SSAValue:
    is_bool = type_ == builtin.i1
    return code.compare("ne", stored, code.constant_like(0, stored)) if is_bool else stored
