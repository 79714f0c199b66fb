"""Calls of ufuncs on arrays, which give expressions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from ....dialects.support.dtypes import BOOL, INT64, DType
from ..builder import AlwaysLeaves, Unstageable
from ..scalars.casts import is_within, kind_of, limits, weakly
from ..scalars.limbs import is_long
from ..scalars.ufuncs import COMPARISONS, choose, element_function
from ..stage import Stage
from ..values import (
    DYNAMIC,
    NONE,
    Array,
    Constant,
    Expression,
    Number,
    Staged,
    Tuple,
    constant_of,
    described,
    int_number,
)
from .assignment import assign
from .broadcasting import combined, require_fit
from .conversion import dtype_named, elements, setting
from .layouts import asking_numpy
from .memory import as_result, converted, filled, in_memory, reusable
from .reductions import holds_for_all

_CHEAP = frozenset(
    """add subtract multiply negative positive conjugate absolute fabs square maximum minimum invert
    bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_not""".split()
) | set(COMPARISONS)
_DEAR = 8
"""The cost of any other function, in additions. All that counts is that it is not repeated."""

Operand = Expression | Number | Constant
"""A number is one of Python's, whose type yields to that of an array."""


def weak_operand(stage: Stage, value: Staged) -> Operand:
    if isinstance(value, Number) and value.kind in (int, float, complex):
        return value
    if isinstance(value, Number | Constant) and is_long(value):
        return value
    return elements(stage, value)


def _kind(operand: Operand) -> Any:
    if isinstance(operand, Expression):
        return operand.dtype
    return kind_of(operand)


def common_dtype(operands: Sequence[Operand]) -> DType:
    return np.result_type(*[x.dtype if isinstance(x, Expression) else _kind(x)() for x in operands])


def with_dtype(stage: Stage, operand: Operand, dtype: DType) -> Expression:
    if isinstance(operand, Expression):
        return converted(stage, operand, dtype)
    return filled(weakly(stage, operand, dtype))


@cache
def _loop(ufunc: np.ufunc, kinds: Any, dtype: Any, casting: Any) -> tuple[DType, ...]:
    chosen: dict[str, Any] = {} if dtype is None else {"signature": (None,) * ufunc.nin + (dtype,)}
    return ufunc.resolve_dtypes(kinds, casting=casting, **chosen)


def _by_value(stage: Stage, operand: Operand, other: Operand) -> Operand:
    """An int is compared with an array of integers by its value, even if it does not fit."""
    if isinstance(operand, Number) and operand.kind is int and isinstance(other, Expression):
        if other.dtype.kind in "iu":
            if not is_within(stage, stage.integer(operand.value), *limits(other.dtype.type)):
                return filled(Number(INT64.type, operand.parts))
    return operand


def applied(
    stage: Stage,
    ufunc: np.ufunc,
    values: Sequence[Staged],
    dtype: DType | None = None,
    stored_as: DType | None = None,
    casting: str = "same_kind",
) -> Expression:
    """Checks the operands, and that the result may be stored in an array of that dtype."""
    if ufunc.nout != 1 or ufunc.signature:
        raise Unstageable(f"a call of np.{ufunc.__name__} on arrays")
    operands = [weak_operand(stage, value) for value in values]
    if ufunc.__name__ in COMPARISONS:
        operands = [_by_value(stage, *operands), _by_value(stage, *operands[::-1])]
    with asking_numpy():
        *dtypes, result = _loop(ufunc, (*map(_kind, operands), stored_as), dtype, casting)
    function = partial(element_function(ufunc, dtypes, result), stage)
    inputs = [with_dtype(stage, *pair) for pair in zip(operands, dtypes)]
    if ufunc is np.power:
        inputs[1], function = _power(stage, inputs[1], function)
    return combined(stage, result, function, inputs, 1 if ufunc.__name__ in _CHEAP else _DEAR)


def _power(
    stage: Stage, exponent: Expression, power: Callable[..., Number]
) -> tuple[Expression, Callable[..., Number]]:
    dtype = exponent.dtype
    if dtype.kind == "i":
        exponent = reusable(stage, exponent)
        are_natural = applied(stage, np.greater_equal, [exponent, int_number(stage, 0)])
        stage.check(holds_for_all(stage, are_natural), "an integer to a negative power")

        def checked_power(x: Number, y: Number) -> Number:
            stage.assume(stage.compare("sge", y.value, stage.constant(0, y.value.type)))
            return power(x, y)

        return exponent, checked_power
    if dtype.kind != "f" or exponent.shape:
        return exponent, power
    number, root = exponent.element(()), element_function(np.sqrt, [dtype], dtype)
    if constant_of(number) is not DYNAMIC:
        return filled(number), power
    is_half = stage.compare("oeq", number.value, stage.constant(0.5, number.value.type))
    # For one exponent of 0.5 NumPy takes the root, which differs from `pow` at -0.0 and -inf.
    return filled(number), lambda x, y: choose(stage, is_half, root(stage, x), power(x, y))


def output(stage: Stage, out: Staged) -> Array | None:
    if isinstance(out, Tuple) and len(out.items) == 1:
        out = out.items[0]
    if out == NONE:
        return None
    if not isinstance(out, Array | Expression):
        raise Unstageable(f"{described(out)} as `out`")
    return in_memory(stage, out)


def call_ufunc(
    stage: Stage,
    ufunc: np.ufunc,
    *args: Staged,
    out: Staged = NONE,
    dtype: Staged = NONE,
    casting: Staged | str = "same_kind",
    **others: Staged,
) -> Staged:
    if len(args) == ufunc.nin + 1 and out == NONE:
        *inputs, out = args
    else:
        inputs = args
    if len(inputs) != ufunc.nin:
        raise Unstageable(f"np.{ufunc.__name__} with {len(args)} arguments")
    where = others.pop("where", None)
    target = output(stage, out)
    if others or (where is not None and target is None):
        raise Unstageable(f"np.{ufunc.__name__} with `{min(others, default='where')}`")
    stored_as = None if target is None else target.dtype
    chosen = dtype_named(stage, dtype)
    result = applied(stage, ufunc, inputs, chosen, stored_as, setting(stage, casting))
    if target is None:
        return as_result(stage, result)
    require_fit(stage, result.shape, target.shape)
    if where is not None:
        result = masked(stage, where, converted(stage, result, target.dtype), target)
        require_fit(stage, result.shape, target.shape)
    assign(stage, target, result)
    return target


def masked(stage: Stage, where: Staged, new: Expression, old: Array) -> Expression:
    mask = elements(stage, where)
    if mask.dtype != BOOL:
        raise AlwaysLeaves("a `where` that is not of booleans")
    return selected_by(stage, mask, new, elements(stage, old))


def selected_by(
    stage: Stage, mask: Expression, first: Expression, second: Expression
) -> Expression:
    def element(condition: Number, chosen: Number, other: Number) -> Number:
        return choose(stage, condition.value, chosen, other)

    return combined(stage, first.dtype, element, [mask, first, second])


def in_place(stage: Stage, ufunc: np.ufunc, left: Array | Expression, *right: Staged) -> Staged:
    """An expression has no other user, so nothing needs to be written."""
    if isinstance(left, Array):
        return call_ufunc(stage, ufunc, left, *right, out=left)
    result = applied(stage, ufunc, [left, *right], stored_as=left.dtype)
    require_fit(stage, result.shape, left.shape)
    return replace(converted(stage, result, left.dtype), order=left.order)
