"""Interval arithmetic: the least and the greatest result of an op on integers."""

from collections.abc import Callable

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation, SSAValue

from ...dialects.loop.ops import ExactOp
from ...dialects.support.linear import GREATEST, LEAST

Range = tuple[int, int]
_ALL: Range = (LEAST, GREATEST)


def _bits(type_: Attribute) -> int:
    return type_.bitwidth if isinstance(type_, builtin.IntegerType) else 64


def range_of_type(type_: Attribute) -> Range:
    half = 1 << (_bits(type_) - 1)
    return -half, half - 1


def _product(left: Range, right: Range) -> Range:
    corners = [a * b for a in left for b in right]
    return min(corners), max(corners)


def _quotient(left: Range, right: Range) -> Range:
    if right[0] < 0:
        return _ALL
    divisor = max(right[0], 1)
    return min(left[0] // divisor, 0), max(left[1] // divisor, 0)


def _remainder(left: Range, right: Range) -> Range:
    most = max(right[1], -right[0], 1) - 1
    return (0 if left[0] >= 0 else -most), most


def _masked(left: Range, right: Range) -> Range:
    masks = [high for low, high in (left, right) if low >= 0]
    return (0, min(masks)) if masks else _ALL


def _merged_bits(left: Range, right: Range) -> Range:
    is_natural = min(left[0], right[0]) >= 0
    return (0, (1 << max(left[1], right[1]).bit_length()) - 1) if is_natural else _ALL


def _shifted(left: Range, right: Range) -> Range:
    if not 0 <= right[0] <= right[1] < 64:
        return _ALL
    return min(left[0] >> x for x in right), max(left[1] >> x for x in right)


_RULES: dict[str, Callable[[Range, Range], Range]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "sub": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "mul": _product,
    "arith.muli": _product,
    "arith.maxsi": lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    "arith.minsi": lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    "arith.divsi": _quotient,
    "arith.floordivsi": _quotient,
    "arith.divui": lambda a, b: _quotient(a, b) if a[0] >= 0 else _ALL,
    "arith.remsi": _remainder,
    "arith.remui": lambda a, b: (0, max(b[1] - 1, 0)) if b[0] >= 0 else _ALL,
    "arith.andi": _masked,
    "arith.ori": _merged_bits,
    "arith.xori": _merged_bits,
    "arith.shrsi": _shifted,
    "arith.shrui": lambda a, b: _shifted(a, b) if a[0] >= 0 else _ALL,
}


def range_of_result(op: Operation, range_of: Callable[[SSAValue], Range]) -> Range:
    """Of an op that gives an `i64`."""
    if op.name == "arith.extsi":
        return range_of_type(op.operands[0].type)
    if op.name == "arith.extui":
        return 0, (1 << _bits(op.operands[0].type)) - 1
    if (rule := _RULES.get(op.operation.data if isinstance(op, ExactOp) else op.name)) is None:
        return _ALL
    low, high = rule(range_of(op.operands[-2]), range_of(op.operands[-1]))
    if isinstance(op, ExactOp) and low <= GREATEST and high >= LEAST:
        return max(low, LEAST), min(high, GREATEST)
    return (low, high) if low >= LEAST and high <= GREATEST else _ALL
