"""Arithmetic of Python's `complex`, which takes an `np.float64` for a float.

So `1j * x.max()` is no NumPy scalar: it takes its dtype from the arrays that it meets, and
dividing it by zero raises.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ...dialects.support.dtypes import FLOAT64
from ...targets.shards import Array
from ..execution.steps import Shape, StepList
from ..locations import CallSite
from ..recording.index_maps import IndexMap
from ..recording.traced import is_traced

_RECORDED = (operator.add, operator.sub, operator.mul, operator.truediv, operator.neg)


class AsNumber(IndexMap):
    """The view of a scalar that is Python's number, also in a replay."""

    def read(self, segment: StepList, site: CallSite, base: int, starts: Shape) -> int:
        return base

    def apply(self, array: Array, starts: Shape) -> Any:
        return complex(array)


def _is_number(x: Any) -> bool:
    return x._is_weak if is_traced(x) else type(x) in (bool, int, float, complex)


def takes(left: Any, right: Any) -> bool:
    """Whether `complex` has the operator, given that one operand is traced."""
    if _is_number(left) and _is_number(right):
        return True
    is_float = type(right) is np.float64 or (
        is_traced(right) and right._is_scalar and right.dtype == FLOAT64
    )
    return is_float and left.__class__ is complex


def is_recorded(function: Callable[..., Any], operands: tuple[Any, ...]) -> bool:
    """Others give a float or a bool, or have errors of their own."""
    if function is operator.pow:  # Up to 100, CPython takes a power by multiplying.
        return type(operands[1]) is int and 0 <= operands[1] <= 100
    if function is operator.truediv and operands[1] == 0:
        return False
    return function in _RECORDED
