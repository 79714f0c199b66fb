"""Python's operators on arrays, and the calls and methods of ufuncs."""

import inspect
from typing import Any

import numpy as np

from ..builder import Unstageable
from ..program import Value
from ..scalars import casts
from ..scalars.ufuncs import element_function
from ..stage import Stage
from ..values import NONE, Array, Expression, Number, Staged, constant_of, int_number
from . import products, statistics, ufuncs
from .assignment import require_writeable
from .broadcasting import require_fit
from .conversion import elements, is_sequence
from .extents import require_equal
from .gathers import Selection, scatter
from .indexing import selected
from .layouts import asking_numpy
from .memory import as_result, converted, reading

_UFUNCS: dict[str, np.ufunc] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.true_divide},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power},
    **{"lshift": np.left_shift, "rshift": np.right_shift},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal},
    **{"neg": np.negative, "pos": np.positive, "invert": np.invert, "abs": np.absolute},
}


def _quick_power(stage: Stage, base: Staged, exponent: Staged) -> np.ufunc | None:
    """What NumPy's `**` calls in the place of `np.power`, where that is not the same."""
    if not isinstance(base, Array | Expression) or not isinstance(exponent, Number):
        return None
    known = constant_of(exponent)
    if base.dtype.kind == "b" and exponent.kind is int:  # The dtype depends on the exponent.
        known = stage.static(exponent)
    if exponent.kind is int and known == 2:
        return np.square
    if base.dtype.kind not in "fc":
        return None
    return {(int, -1): np.reciprocal, (float, 0.5): np.sqrt}.get((exponent.kind, known))


def binary(stage: Stage, name: str, left: Staged, right: Staged, in_place: bool) -> Staged:
    if in_place and is_sequence(left):
        raise Unstageable("an array added to a list in place")
    if name == "matmul":
        is_written = in_place and isinstance(left, Array | Expression)
        return products.matmul(stage, left, right, left if is_written else NONE)
    if name not in _UFUNCS:
        raise Unstageable(f"{name} of arrays")
    ufunc, others = _UFUNCS[name], [right]
    if name == "pow" and (quick := _quick_power(stage, left, right)):
        ufunc, others = quick, []
    if in_place and isinstance(left, Array | Expression):
        return ufuncs.in_place(stage, ufunc, left, *others)
    return as_result(stage, ufuncs.applied(stage, ufunc, [left, *others]))


def unary(stage: Stage, name: str, operand: Staged) -> Staged:
    return as_result(stage, ufuncs.applied(stage, _UFUNCS[name], [operand]))


def only_element(stage: Stage, array: Array | Expression) -> Number:
    for extent in array.shape:
        require_equal(stage, extent, 1, "an array in the place of one number")
    return reading(stage, array).element((0,) * len(array.shape))


def truth(stage: Stage, array: Array | Expression) -> Value:
    return casts.truth(stage, only_element(stage, array))


def call_ufunc(stage: Stage, ufunc: np.ufunc, *args: Staged, **kwargs: Staged) -> Staged:
    if ufunc is np.matmul:
        return _called(products.matmul, "np.matmul", stage, *args, **kwargs)
    return ufuncs.call_ufunc(stage, ufunc, *args, **kwargs)


def call_ufunc_method(
    stage: Stage, ufunc: np.ufunc, name: str, *args: Staged, **kwargs: Staged
) -> Staged:
    what = f"np.{ufunc.__name__}.{name}"
    if name not in _METHODS or ufunc.nin != 2 or ufunc.nout != 1 or ufunc.signature:
        raise Unstageable(f"a call of {what}")
    if name in ("reduce", "accumulate") and len(args) < 2:
        kwargs.setdefault("axis", int_number(stage, 0))
    if name == "accumulate" and NONE in (kwargs.get("axis"), *args[1:2]):
        raise Unstageable(f"{what} with no axis")
    return _called(_METHODS[name], what, ufunc, stage, *args, **kwargs)


def _called(model: Any, what: str, *args: Any, **kwargs: Staged) -> Staged:
    try:
        inspect.signature(model).bind(*args, **kwargs)
    except TypeError:
        raise Unstageable(f"these arguments of {what}") from None
    return model(*args, **kwargs)


def _outer(ufunc: np.ufunc, stage: Stage, a: Staged, b: Staged, /) -> Staged:
    return as_result(stage, products.outer_by(stage, ufunc, elements(stage, a), elements(stage, b)))


def _at(ufunc: np.ufunc, stage: Stage, a: Staged, indices: Staged, b: Staged, /) -> Staged:
    """An element that is named several times is updated as often."""
    if not isinstance(a, Array) or ufunc is np.power:
        raise Unstageable(f"this call of np.{ufunc.__name__}.at")
    require_writeable(a)
    value = elements(stage, b)
    with asking_numpy():
        *dtypes, result = ufunc.resolve_dtypes((a.dtype, value.dtype, a.dtype), casting="unsafe")
    if result.kind == "c" and a.dtype.kind != "c":
        raise Unstageable("a cast that discards imaginary parts")
    if not isinstance(picked := selected(stage, a, indices), Selection):
        ufuncs.call_ufunc(stage, ufunc, picked, value, out=picked, casting="unsafe")
        return NONE
    require_fit(stage, value.shape, picked.shape)
    function = element_function(ufunc, dtypes, result)

    def update(old: Number, number: Number) -> Number:
        new = function(stage, casts.cast(stage, old, dtypes[0].type), number)
        return casts.cast(stage, new, a.dtype.type)

    scatter(stage, picked, [converted(stage, value, dtypes[1])], update)
    return NONE


_METHODS = {
    "reduce": statistics.reduce,
    "accumulate": statistics.accumulate,
    "outer": _outer,
    "at": _at,
}
