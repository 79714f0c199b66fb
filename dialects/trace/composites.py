"""The ops of the `trace` dialect that are defined by their decomposition into primitives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING

from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    opt_prop_def,
    prop_def,
)

from ..support import factors
from ..support.dtypes import FLOAT16, INT64, DType, is_half, kind_of, neutral
from ..support.extents import Extent, maximum, product
from ..support.factors import FactorMap
from ..support.shaped import dtype_of
from ..support.syntax import INPUTS, RESULT, NumberAttr, NumbersAttr, WordAttr
from .ops import (
    OVERWRITE,
    FunctionOp,
    MatmulOp,
    ReduceOp,
    Requirement,
    ScanOp,
    ScatterOp,
    TraceOp,
    WhereOp,
    check_combines,
)

if TYPE_CHECKING:
    from .builder import TraceBuilder


class CompositeOp(TraceOp, ABC):
    """An op that works along `axes` and is defined by its decomposition into primitives."""

    axes = prop_def(NumbersAttr)

    @abstractmethod
    def decompose(self, build: TraceBuilder, x: SSAValue) -> SSAValue: ...

    def factor_map(self) -> FactorMap:
        return factors.reduce(self.ndim, self.axes.data, None)

    def infer_dtype(self) -> DType:
        dtype = dtype_of(self.operands[0])
        if kind_of(dtype) != "f":
            raise ValueError(f"expected a float operand, found {dtype}; use trace.cast")
        return dtype

    def count(self) -> Extent:
        return product(self.shapes[0][axis] for axis in self.axes.data)


@irdl_op_definition
class MeanOp(CompositeOp):
    """`np.mean`."""

    name = "trace.mean"
    assembly_format = f"{INPUTS} `axes` $axes {RESULT}"

    def decompose(self, build: TraceBuilder, x: SSAValue) -> SSAValue:
        count = build.extent(self.count(), dtype_of(x))
        return build.apply("divide", build.reduce("sum", x, self.axes.data), count)


@irdl_op_definition
class VarOp(CompositeOp):
    """`np.var`."""

    name = "trace.var"
    ddof = opt_prop_def(NumberAttr)
    assembly_format = f"{INPUTS} `axes` $axes (`ddof` $ddof^)? {RESULT}"

    def decompose(self, build: TraceBuilder, x: SSAValue) -> SSAValue:
        axes = self.axes.data
        mean = build.infer(MeanOp, x, axes=self.axes)
        centred = build.apply("subtract", x, build.keepdims(mean, axes))
        squares = build.reduce("sum", build.apply("multiply", centred, centred), axes)
        freedom = maximum(self.count() - (0 if self.ddof is None else self.ddof.data), 0)
        return build.apply("divide", squares, build.extent(freedom, dtype_of(x)))


@irdl_op_definition
class SoftmaxOp(CompositeOp):
    """`exp(x - max(x))`, divided by its sum."""

    name = "trace.softmax"
    assembly_format = f"{INPUTS} `axes` $axes {RESULT}"

    def factor_map(self) -> FactorMap:
        super().factor_map()
        return factors.elementwise(self.shapes)

    def decompose(self, build: TraceBuilder, x: SSAValue) -> SSAValue:
        axes = self.axes.data
        peak = build.keepdims(build.reduce("max", x, axes), axes)
        weights = build.apply("exp", build.apply("subtract", x, peak))
        return build.apply(
            "divide", weights, build.keepdims(build.reduce("sum", weights, axes), axes)
        )


@irdl_op_definition
class ArgReduceOp(CompositeOp):
    """`np.argmax` or `np.argmin` along one axis: the first extreme, or the first NaN."""

    name = "trace.argreduce"
    reduction = prop_def(WordAttr)
    assembly_format = f"$reduction {INPUTS} `axes` $axes {RESULT}"

    def infer_dtype(self) -> DType:
        if self.reduction.data not in ("max", "min") or len(self.axes.data) != 1:
            raise ValueError("expected max or min, and one axis")
        check_combines(self.reduction.data, dtype_of(self.operands[0]))
        return INT64

    def requirements(self) -> Iterator[Requirement]:
        yield self.count() - 1, f"attempt to get arg{self.reduction.data} of an empty sequence"

    def decompose(self, build: TraceBuilder, x: SSAValue) -> SSAValue:
        axes = self.axes.data
        extreme = build.keepdims(build.reduce(self.reduction.data, x, axes), axes)
        found = build.apply("equal", x, extreme)
        if kind_of(dtype_of(x)) == "f":
            found = build.apply("bitwise_or", found, build.apply("not_equal", x, x))
        positions = build.keepdims(build.iota(self.count()), range(1, self.ndim - axes[0]))
        candidates = build.infer(WhereOp, found, positions, build.constant(neutral("min", INT64)))
        return build.reduce("min", candidates, axes)


def needs_widening(op: TraceOp) -> bool:
    """Whether it computes on halves in float32.

    NumPy rounds each step of a product of float16, unless it is reducing the last axis.
    """
    if not computes(op) or not is_half(dtype := dtype_of(op.inputs[0])):
        return False
    is_product = isinstance(op, ScanOp | ScatterOp | ReduceOp) and op.reduction.data == "prod"
    if dtype != FLOAT16 or not is_product:
        return True
    return isinstance(op, ReduceOp) and {*op.shapes[0][max(op.axes.data, default=0) + 1 :]} <= {1}


def computes(op: TraceOp) -> bool:
    """Whether the op does arithmetic on its operands, and does not just move or convert them."""
    if isinstance(op, ScatterOp):
        return op.reduction.data != OVERWRITE
    return isinstance(op, FunctionOp | ReduceOp | ScanOp | MatmulOp | CompositeOp)


COMPOSITE_OPS = (MeanOp, VarOp, SoftmaxOp, ArgReduceOp)
