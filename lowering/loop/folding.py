"""Local rules for ops that only compute. Each gives a simpler value, or None."""

import math
import operator
from collections.abc import Callable, Sequence

from xdsl.dialects import builtin
from xdsl.ir import Operation, SSAValue

from .editing import Emitter
from .forms import predicate_of
from .structure import constant_of, maker_of, sources_of

MOST_VISITED = 50
"""Values in one search for the sign of a float."""

_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    **{"arith.addi": operator.add, "arith.subi": operator.sub, "arith.muli": operator.mul},
    **{"arith.andi": operator.and_, "arith.ori": operator.or_, "arith.xori": operator.xor},
    **{"arith.minsi": min, "arith.maxsi": max},
}
_NEUTRAL = {"arith.addi": 0, "arith.subi": 0, "arith.muli": 1, "arith.ori": 0, "arith.xori": 0}
_KEEPING_SIGNS = ("arith.addf", "arith.mulf", "arith.extf", "arith.truncf")
_INVERSES = {"arith.truncf": ("arith.extf",), "arith.trunci": ("arith.extsi", "arith.extui")}


def _arithmetic(op: Operation) -> SSAValue | None:
    left, right = op.operands
    first, second = constant_of(left), constant_of(right)
    if first is None and second is None:
        return left if left is right and op.name[6:9] in ("and", "ori", "min", "max") else None
    is_boolean = left.type == builtin.i1
    if first is not None and second is not None:
        if is_boolean and op.name[6:9] in ("min", "max"):
            return None
        return Emitter(op).constant(_ARITHMETIC[op.name](first, second), left.type)
    if second is None:
        if op.name == "arith.subi":
            return None
        left, right, second = right, left, first
    if second == _NEUTRAL.get(op.name) or (is_boolean and (op.name, second) == ("arith.andi", 1)):
        return left
    is_absorbing = second == 0 and op.name in ("arith.muli", "arith.andi")
    return right if is_absorbing or (is_boolean and (op.name, second) == ("arith.ori", 1)) else None


def computed(op: Operation, numbers: Sequence[int]) -> int:
    """The result of a `select`, a `cmpi` or one of `_ARITHMETIC`, before it wraps around."""
    if op.name == "arith.select":
        return numbers[1] if numbers[0] else numbers[2]
    if op.name != "arith.cmpi":
        return _ARITHMETIC[op.name](*numbers)
    predicate = predicate_of(op)
    if predicate[0] == "u":
        numbers = [number % 2**64 for number in numbers]
    elif op.operands[0].type == builtin.i1:
        numbers = [-number for number in numbers]
    return int(getattr(operator, predicate[-2:])(*numbers))


def _comparison(op: Operation) -> SSAValue | None:
    """Of constants, or of a constant with a choice between two: a tag, or the number of a path."""
    left, right = op.operands
    first, second = (0, 0) if left is right else (constant_of(left), constant_of(right))
    if second is None:
        return None
    if first is not None:
        return Emitter(op).constant(computed(op, (first, second)), builtin.i1)
    if (choice := maker_of(left, "arith.select", "arith.extui")) is None:
        return None
    options = [constant_of(value) for value in choice.operands[1:]] or [1, 0]
    answers = [computed(op, (x, second)) for x in options if x is not None]
    if len(answers) < 2 or (condition := choice.operands[0]).type != builtin.i1:
        return None
    if answers[0] == answers[1]:
        return Emitter(op).constant(answers[0], builtin.i1)
    return condition if answers[0] else Emitter(op).negation(condition)


def _is_not_negative(value: SSAValue, seen: set[SSAValue]) -> bool:
    """Of a float, which may be a NaN. What is carried is assumed to be so until the next trip."""
    if value in seen:
        return True
    if len(seen) > MOST_VISITED:
        return False
    seen.add(value)
    operands, maker = sources_of(value), maker_of(value)
    if maker is not None and not operands:
        if maker.name == "arith.constant":
            return _float_of(value) >= 0
        is_square = maker.name == "arith.mulf" and maker.operands[0] is maker.operands[1]
        if is_square or maker.name in ("math.absf", "math.sqrt", "math.exp", "arith.uitofp"):
            return True
        operands = maker.operands if maker.name in _KEEPING_SIGNS else ()
    return bool(operands) and all(_is_not_negative(operand, seen) for operand in operands)


def _float_of(value: SSAValue) -> float:
    """NaN unless it is a constant."""
    attribute = (maker := maker_of(value, "arith.constant")) and maker.properties["value"]
    return attribute.value.data if isinstance(attribute, builtin.FloatAttr) else math.nan


def _domain_test(op: Operation) -> SSAValue | None:
    """That of the square root of a sum of squares."""
    left, right = op.operands
    if predicate_of(op) == "uge" and _float_of(right) == 0 and _is_not_negative(left, set()):
        return Emitter(op).constant(True, builtin.i1)
    return None


def _selection(op: Operation) -> SSAValue | None:
    condition, chosen, other = op.operands
    if (truth := constant_of(condition)) is not None or chosen is other:
        return other if truth == 0 else chosen
    is_copy = chosen.type == builtin.i1 and (constant_of(chosen), constant_of(other)) == (1, 0)
    return condition if is_copy else None


def _narrowing(op: Operation) -> SSAValue | None:
    widening = maker_of(op.operands[0], *_INVERSES[op.name])
    is_undone = widening is not None and widening.operands[0].type == op.results[0].type
    return widening.operands[0] if widening is not None and is_undone else None


RULES: dict[str, Callable[[Operation], SSAValue | None]] = {
    **dict.fromkeys(_ARITHMETIC, _arithmetic),
    **dict.fromkeys(_INVERSES, _narrowing),
    "arith.cmpi": _comparison,
    "arith.cmpf": _domain_test,
    "arith.select": _selection,
}
"""They hold for scalars. New ops go before the op."""
