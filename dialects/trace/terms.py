"""Runs a formula, which is NumPy code, on values of the IR."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from xdsl.ir import SSAValue

from ..interfaces import TensorBuilder
from ..support.dtypes import DType
from ..support.extents import Shape
from ..support.shaped import dtype_of, shape_of


class Term(NDArrayOperatorsMixin):
    """A tensor of the IR that acts as an array: `np.exp(x) + 1` emits three ops.

    It has the ufuncs, `np.where`, `np.full_like` and `astype`. No dtype is promoted.
    """

    def __init__(self, build: TensorBuilder, value: SSAValue) -> None:
        self.build, self.value = build, value

    @property
    def dtype(self) -> DType:
        return dtype_of(self.value)

    def astype(self, dtype: Any) -> Term:
        return Term(self.build, self.build.cast(self.value, np.dtype(dtype)))

    def apply(self, function: str, other: Any) -> Term:
        """A function of the IR that NumPy lacks."""
        return Term(self.build, self.build.apply(function, *self._values([self, other])))

    def spread(self, shape: Shape) -> SSAValue:
        is_whole = shape_of(self.value) == shape
        return self.value if is_whole else self.build.broadcast(self.value, shape)

    def _values(self, operands: Sequence[Any]) -> list[SSAValue]:
        dtype = next(x.dtype for x in operands if isinstance(x, Term))
        return [
            x.value if isinstance(x, Term) else self.build.constant(np.array(x, dtype))
            for x in operands
        ]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> Term:  # pyright: ignore[reportIncompatibleMethodOverride]
        return Term(self.build, self.build.apply(ufunc.__name__, *self._values(operands)))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Term:
        if function is np.full_like:
            return Term(self.build, self._values(args)[1])
        assert function is np.where
        choices = self._values(args[1:])
        return Term(self.build, self.build.where(args[0].value, *choices))
