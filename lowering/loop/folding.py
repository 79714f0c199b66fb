"""Local rules for ops that only compute. Each gives a simpler value, or None."""

import operator
from collections.abc import Callable

from xdsl.dialects import builtin
from xdsl.ir import Operation, SSAValue

from .editing import Emitter
from .forms import predicate_of
from .structure import constant_of, maker_of

_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    **{"arith.addi": operator.add, "arith.subi": operator.sub, "arith.muli": operator.mul},
    **{"arith.andi": operator.and_, "arith.ori": operator.or_, "arith.xori": operator.xor},
    **{"arith.minsi": min, "arith.maxsi": max},
}
_NEUTRAL = {"arith.addi": 0, "arith.subi": 0, "arith.muli": 1, "arith.ori": 0, "arith.xori": 0}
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


def _comparison(op: Operation) -> SSAValue | None:
    left, right = op.operands
    first, second = (0, 0) if left is right else (constant_of(left), constant_of(right))
    if first is None or second is None or left.type == builtin.i1:
        return None
    predicate = predicate_of(op)
    if predicate[0] == "u":
        first, second = first % 2**64, second % 2**64
    return Emitter(op).constant(getattr(operator, predicate[-2:])(first, second), builtin.i1)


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
    "arith.select": _selection,
}
"""They hold for scalars. A new constant goes before the op."""
