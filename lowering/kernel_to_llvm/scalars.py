"""The patterns for the scalars that steer a function's loops and branches."""

from xdsl.dialects import builtin

from ...dialects.kernel.scalars import ReadOp, WriteOp
from ..llvm.converter import Converter, Lowered, Patterns, Values, result_type
from ..llvm.total import TOTAL_PATTERNS

STEERING_PATTERNS = Patterns(TOTAL_PATTERNS)


@STEERING_PATTERNS.add
def lower_read(op: ReadOp, operands: Values, build: Converter) -> Lowered:
    """A boolean is stored as a byte."""
    if op.result.type != builtin.i1:
        return build.word(operands[0], 0, result_type(op))
    byte = build.word(operands[0], 0, builtin.i8)
    return build.compare("ne", byte, build.number(0, builtin.i8))


@STEERING_PATTERNS.add
def lower_write(op: WriteOp, operands: Values, build: Converter) -> Lowered:
    value, pointer = operands
    stored = build.cast("zext", value, builtin.i8) if value.type == builtin.i1 else value
    return build.store(pointer, stored).results
